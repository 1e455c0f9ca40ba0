//! Names by which one part of the documents refers to another.

use std::sync::LazyLock;

use percent_encoding::percent_decode_str;
use regex::Regex;

use crate::{numbering, words};

/// A word and a number, as in "Article 12", "§ 5" or "Tables A2 and A3".
static LABEL: LazyLock<Regex> = LazyLock::new(|| {
    let number = r"[A-Z]?[0-9]+(?:\.[0-9]+)*[a-z]?\b";
    Regex::new(&format!(r"(\p{{L}}{{3,}}|§)\s*\b({number}(?:(?:,|, and| and| or| to) {number})*)"))
        .expect("the pattern is valid")
});

/// The labels in `text` that pass `accept`, which is given the place where each starts.
fn labels_where(text: &str, accept: impl Fn(usize) -> bool) -> Vec<String> {
    let han = numbering::han_labels(text).filter(|&(start, _)| accept(start));
    let mut labels: Vec<String> = han.map(|(_, label)| label).collect();
    for captures in LABEL.captures_iter(text) {
        let Some(word) = captures.get(1).filter(|word| accept(word.start())) else { continue };
        let kind = words::stem(&words::fold_case(word.as_str()));
        let numbers = captures[2].split([',', ' ']).filter(|part| part.contains(char::is_numeric));
        labels.extend(numbers.map(|number| format!("{kind} {}", number.to_lowercase())));
    }
    labels
}

/// The labels that a question may mean. People type them in any case.
pub(crate) fn asked_labels(question: &str) -> Vec<String> {
    labels_where(&question.to_uppercase(), |_| true)
}

/// The labels that a passage cites.
pub(super) fn cited_labels(prose: &str) -> Vec<String> {
    labels_where(prose, |start| !prose[start..].starts_with(char::is_lowercase))
}

/// The names of the section under `heading`: its address, and the label that it starts with.
pub(super) fn section_names(document: &str, heading: &str) -> Vec<String> {
    let kept = heading.chars().filter(|&c| c.is_alphanumeric() || matches!(c, ' ' | '-' | '_'));
    let anchor = kept.collect::<String>().to_lowercase().replace(' ', "-");
    let label = labels_where(heading, |start| start == 0).into_iter().take(1);
    label.chain([format!("{document}#{anchor}")]).collect()
}

/// A heading without its numbering, which says nothing of what the section is about.
pub(super) fn subject(heading: &str) -> String {
    static NUMBERING: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"^(\p{L}+ |§ ?)?[A-Z]?[0-9][0-9.]*[a-z]?([.:)]\s*|\s+[-–—]\s+|$)|\([^()]*[0-9][^()]*\)")
            .expect("the pattern is valid")
    });
    let heading = &heading[numbering::division(heading).map_or(0, |division| division.rest)..];
    NUMBERING.replace_all(heading, "").trim().trim_end_matches('.').to_owned()
}

/// The section that a link in `document` leads to, if it stays among the documents.
pub(super) fn link_target(document: &str, address: &str) -> Option<String> {
    let (path, anchor) = address.split_once('#').filter(|_| !address.contains(':'))?;
    let target = if path.is_empty() { document.to_owned() } else { resolve(document, path) };
    Some(format!("{target}#{}", percent_decode_str(anchor).decode_utf8_lossy().to_lowercase()))
}

/// An address in `document`, made relative to the indexed folder.
pub(super) fn resolve(document: &str, address: &str) -> String {
    if address.contains(':') || address.starts_with('/') {
        return address.to_owned();
    }
    let address = percent_decode_str(address).decode_utf8_lossy();
    let mut parts: Vec<&str> = document.split('/').collect();
    parts.pop();
    for part in address.split('/') {
        match part {
            "" | "." => {}
            ".." if parts.last().is_some_and(|&last| last != "..") => _ = parts.pop(),
            _ => parts.push(part),
        }
    }
    parts.join("/")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_citation_and_a_heading_agree_on_the_label() {
        let names = section_names("law.md", "Article 12. Speed");
        assert_eq!(names, ["articl 12", "law.md#article-12-speed"]);
        assert_eq!(cited_labels("under 50 (see Articles 12 and 3a)"), ["articl 12", "articl 3a"]);
        assert!(asked_labels("what is in article 12?").contains(&names[0]));
    }

    #[test]
    fn numbering_is_no_part_of_a_subject() {
        assert_eq!(subject("Article 12. Speed (sections 3 to 9)"), "Speed");
        assert_eq!(subject("Article 12"), "");
        assert_eq!(subject("30 km/h zones"), "30 km/h zones");
    }

    #[test]
    fn addresses_are_relative_to_the_folder() {
        assert_eq!(resolve("a/b/c.md", "../pictures/no%20entry.png"), "a/pictures/no entry.png");
        assert_eq!(resolve("c.md", "../../x.png"), "../../x.png");
        assert_eq!(link_target("a/c.md", "d.md#Speed").unwrap(), "a/d.md#speed");
        assert_eq!(link_target("c.md", "https://example.org/#top"), None);
    }
}
