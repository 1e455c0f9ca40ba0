//! Passages and figures, printed for a person.

use std::io;

use vlm_api::{Figure, Passage, Sources};

use crate::output;

pub(crate) const NOTHING_FOUND: &str =
    "No relevant passage was found in the documents, so nothing is cited.";

/// Prints the passages under their headings.
pub(crate) fn print(passages: &[Passage], figures: &[Figure]) -> io::Result<()> {
    let out = output::Stdout;
    if passages.is_empty() {
        return writeln!(out, "{NOTHING_FOUND}");
    }
    for (number, section) in (1..).zip(Passage::by_section(passages)) {
        let Passage { document, heading, .. } = section[0];
        let separator = if heading.is_empty() { "" } else { ": " };
        writeln!(out, "[{number}] {}{separator}{}", one_line(document), one_line(heading))?;
        for Passage { page, start, end, text, .. } in section {
            let place = match page {
                Some(page) => format!(" (page {page})"),
                None if is_quoted_by_bytes(document) => format!(" (bytes {start}-{end})"),
                None => String::new(),
            };
            writeln!(out, "    {}{place}", one_line(text))?;
        }
    }
    for Figure { path, caption, .. } in figures {
        writeln!(out, "[figure] {} {}", one_line(path), one_line(caption))?;
    }
    Ok(())
}

/// Prints the rules that an answer rests on, after an empty line. What the answer quotes whole is not repeated.
pub(crate) fn print_cited(answer: &str, sources: &Sources) -> io::Result<()> {
    /// The nearest headings hold the rule's number and its subject.
    const HEADINGS: usize = 2;
    let out = output::Stdout;
    let cited: Vec<Passage> =
        sources.passages.iter().filter(|passage| passage.cited).cloned().collect();
    if !cited.is_empty() {
        writeln!(out)?;
    }
    for (number, section) in (1..).zip(Passage::by_section(&cited)) {
        let Passage { document, heading, page, .. } = section[0];
        let headings: Vec<&str> = heading.split(" > ").collect();
        let title = headings[headings.len().saturating_sub(HEADINGS)..].join(" > ");
        let page = page.map(|page| format!(", page {page}")).unwrap_or_default();
        writeln!(out, "[{number}] {}", one_line(&format!("{title} ({document}{page})")))?;
        let lines = || section.iter().flat_map(|passage| passage.prose.lines());
        if !lines().all(|line| answer.contains(line)) {
            lines().try_for_each(|line| writeln!(out, "    {}", one_line(line)))?;
        }
    }
    let illustrates = |figure: &&Figure| {
        !figure.caption.is_empty()
            && cited.iter().any(|passage| {
                passage.document == figure.document && passage.prose.contains(&figure.caption)
            })
    };
    for Figure { path, .. } in sources.figures.iter().filter(illustrates) {
        writeln!(out, "[figure] {}", one_line(path))?;
    }
    Ok(())
}

fn is_quoted_by_bytes(document: &str) -> bool {
    let name = document.to_lowercase();
    [".md", ".markdown", ".txt", ".text"].iter().any(|ending| name.ends_with(ending))
}

/// Without line ends or other control characters.
fn one_line(text: &str) -> String {
    let words = text.split(|c: char| c.is_whitespace() || c.is_control());
    words.filter(|word| !word.is_empty()).collect::<Vec<_>>().join(" ")
}
