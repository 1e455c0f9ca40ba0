//! Passages and figures, printed for a person.

use std::io::{self, Write};

use vlm_api::{Figure, Passage};

pub(crate) const NOTHING_FOUND: &str =
    "No relevant passage was found in the documents, so nothing is cited.";

/// Prints the passages under their headings: the best section first, each in reading order, so
/// that the items of a list follow their lead-in.
pub(crate) fn print(passages: &[Passage], figures: &[Figure]) -> io::Result<()> {
    let mut out = io::stdout().lock();
    if passages.is_empty() {
        return writeln!(out, "{NOTHING_FOUND}");
    }
    for (number, section) in (1..).zip(by_section(passages)) {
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

fn is_quoted_by_bytes(document: &str) -> bool {
    let name = document.to_lowercase();
    [".md", ".markdown", ".txt", ".text"].iter().any(|ending| name.ends_with(ending))
}

fn by_section(passages: &[Passage]) -> Vec<Vec<&Passage>> {
    let mut sections: Vec<Vec<&Passage>> = Vec::new();
    for passage in passages {
        let is_its = |section: &&mut Vec<&Passage>| {
            section[0].document == passage.document && section[0].heading == passage.heading
        };
        match sections.iter_mut().find(is_its) {
            Some(section) => section.push(passage),
            None => sections.push(vec![passage]),
        }
    }
    for section in &mut sections {
        section.sort_by_key(|passage| (passage.page, passage.start));
    }
    sections
}

/// Without line ends, or the control characters by which a document could drive the terminal.
fn one_line(text: &str) -> String {
    let words = text.split(|c: char| c.is_whitespace() || c.is_control());
    words.filter(|word| !word.is_empty()).collect::<Vec<_>>().join(" ")
}
