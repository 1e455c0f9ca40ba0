//! Plain text, whose headings and lists are told by how the lines look.

use std::sync::LazyLock;

use regex::Regex;

use super::divisions::GUESSED;
use super::{Block, Kind};
use crate::{numbering, words};

const MAX_HEADING_WORDS: usize = 8;

static LINE: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"([^\r\n]*)(\r\n|\r|\n|$)").expect("the pattern is valid"));

pub(super) fn blocks(source: &str) -> Vec<Block> {
    let lines = LINE.captures_iter(source).filter_map(|captures| captures.get(1));
    let mut lines = lines
        .map(|line| (line.end() - line.as_str().trim_start().len(), line.as_str().trim()))
        .peekable();
    let mut blocks: Vec<Block> = Vec::new();
    let mut continues = false;

    while let Some((start, line)) = lines.next() {
        if !line.contains(char::is_alphanumeric) {
            continues = false;
            continue;
        }
        let end = start + line.len();
        let bullet = numbering::item_label(line).unwrap_or(0);
        let next = lines.peek().map_or("", |&(_, next)| next);

        if let Some(block) = blocks.last_mut().filter(|_| continues && bullet == 0) {
            let is_unspaced = block.prose.text().ends_with(words::is_unspaced)
                && line.starts_with(words::is_unspaced);
            block.prose.push(if is_unspaced { "" } else { " " }, source, block.span.end..start);
            block.prose.push(line, source, start..end);
            block.span.end = end;
        } else {
            let kind = match bullet {
                0 if is_heading(line, next) => heading(next),
                0 => Kind::Text { depth: 0 },
                _ => Kind::Text { depth: 1 },
            };
            let mut block = Block::new(kind, start..end);
            block.prose.push(&line[bullet..], source, start + bullet..end);
            blocks.push(block);
        }
        let in_text = blocks.last().is_some_and(|block| matches!(block.kind, Kind::Text { .. }));
        // An item need not end with a stop. Wrapped prose may only happen to break before a reference.
        let opens_division =
            (bullet > 0 || words::ends_clause(line)) && numbering::division(next).is_some();
        continues =
            in_text && !(words::ends_sentence(line) && starts_afresh(next)) && !opens_division;
    }
    keep_lead_ins(&mut blocks);
    blocks
}

fn starts_afresh(line: &str) -> bool {
    !line.starts_with(char::is_lowercase)
}

fn is_heading(line: &str, next: &str) -> bool {
    words::count(line) <= MAX_HEADING_WORDS
        && !words::ends_clause(line)
        && starts_afresh(line)
        && starts_afresh(next)
}

fn heading(underline: &str) -> Kind {
    match underline.get(..3) {
        Some("===") => Kind::Heading { level: 1 },
        Some("---") => Kind::Heading { level: 2 },
        _ => GUESSED,
    }
}

/// A short line before a list whose items go on in lower case, such as "Do not", is the start of
/// their sentence and no heading.
fn keep_lead_ins(blocks: &mut [Block]) {
    for index in 1..blocks.len() {
        let item = &blocks[index];
        let goes_on = item.kind == (Kind::Text { depth: 1 }) && !starts_afresh(item.prose.text());
        if goes_on && blocks[index - 1].kind == GUESSED {
            blocks[index - 1].kind = Kind::Text { depth: 0 };
        }
    }
}
