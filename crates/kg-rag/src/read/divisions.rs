//! Makes headings of the chapters and articles that a document only numbers, whatever its format.

use super::{Block, Content, Kind};
use crate::numbering::{self, ARTICLE_LEVEL, Division};
use crate::words;

/// A heading that is known by its looks, and so has no rank of its own.
pub(super) const GUESSED: Kind = Kind::Heading { level: ARTICLE_LEVEL };
const MAX_TITLE_WORDS: usize = 12;

pub(super) fn mark(content: &mut Content) {
    let Content { source, blocks, .. } = content;
    let divisions: Vec<Option<Division>> = blocks.iter().map(division_of).collect();
    // Where the divisions have headings, text that opens like one is a table of contents or a quotation.
    let is_in_text: [bool; ARTICLE_LEVEL + 1] = std::array::from_fn(|level| {
        let own = blocks
            .iter()
            .zip(&divisions)
            .filter(|(_, division)| division.is_some_and(|division| division.level == level));
        let (texts, headings): (Vec<_>, Vec<_>) =
            own.partition(|(block, _)| matches!(block.kind, Kind::Text { .. }));
        2 * texts.len() > 3 * headings.len()
    });

    let mut wants_title = false;
    for (mut block, division) in std::mem::take(blocks).into_iter().zip(divisions) {
        let is_text = matches!(block.kind, Kind::Text { .. });
        let division = division
            .filter(|division| block.kind == GUESSED || is_text && is_in_text[division.level]);
        let follows_label = std::mem::take(&mut wants_title);
        match (division, blocks.last_mut()) {
            (Some(Division { level, label_end, rest }), _) => {
                let text = block.prose.text();
                wants_title = rest == text.len();
                if is_text && !is_title(&text[rest..]) {
                    let mut label = Block::new(Kind::Heading { level }, block.span.clone());
                    label.prose = block.prose.part(0..label_end, source);
                    let start = block.prose.source_of(rest..text.len()).start;
                    (label.span.end, label.page) = (start, block.page);
                    blocks.push(label);
                    block.prose = block.prose.part(rest..text.len(), source);
                    (block.kind, block.span.start) = (Kind::Text { depth: 0 }, start);
                } else {
                    block.kind = Kind::Heading { level };
                }
            }
            (None, Some(label))
                if follows_label && block.kind == GUESSED && block.pictures.is_empty() =>
            {
                label.prose.push(" ", source, label.span.end..block.span.start);
                label.prose.push(block.prose.text(), source, block.span.clone());
                label.span.end = block.span.end;
                continue;
            }
            _ => {}
        }
        blocks.push(block);
    }
}

fn division_of(block: &Block) -> Option<Division> {
    let may_head = matches!(block.kind, Kind::Text { .. } | Kind::Heading { .. });
    numbering::division(block.prose.text()).filter(|_| may_head && block.pictures.is_empty())
}

fn is_title(text: &str) -> bool {
    words::count(text) <= MAX_TITLE_WORDS && !words::ends_clause(text)
}
