//! From pieces of text to lines, and from lines to paragraphs.

use rustc_hash::{FxHashMap, FxHashSet};

use super::geometry::{Page, Rect, Text};
use crate::{numbering, words};

/// Gaps, as shares of a line's height: the least that is a space, the most within a line, and the
/// most after a bullet.
const SPACE: f32 = 0.1;
const WORD_GAP: f32 = 0.9;
const BULLET_GAP: f32 = 4.0;
/// The most space between two lines of a paragraph, as a share of their height.
const LINE_GAP: f32 = 0.6;
const MAX_SIZE_RATIO: f32 = 1.2;
/// The shares of a page's height in which a header or a footer stands, and a page's number.
const MARGIN: f32 = 0.12;
const NUMBER_MARGIN: f32 = 0.075;

/// Falsely bold and shadowed type is printed again, a hair away, at any later time.
pub(super) fn without_overprints(pieces: impl Iterator<Item = Text>) -> impl Iterator<Item = Text> {
    let mut places = FxHashMap::<String, Vec<Rect>>::default();
    pieces.filter(move |Text { rect, text, .. }| {
        let places = places.entry(text.trim().to_owned()).or_default();
        let hair = (0.15 * rect.height()).min(0.3 * rect.width());
        let is_same =
            |other: &Rect| (other.left - rect.left).abs().max((other.top - rect.top).abs()) <= hair;
        let is_new = !places.iter().rev().take(OPEN_PARAGRAPHS).any(is_same);
        places.push(*rect);
        is_new
    })
}

/// Adds a piece to the latest line, or starts a new one.
pub(super) fn push(lines: &mut Vec<Text>, mut piece: Text) {
    if piece.text.trim().is_empty() {
        return;
    }
    if let Some(line) = lines.last_mut().filter(|line| line.rect.is_level_with(piece.rect)) {
        // Outlined and falsely bold type is printed twice.
        let is_repeat = line.text.trim_end().ends_with(piece.text.trim());
        if is_repeat && line.rect.shared_width(piece.rect) > 0.8 * piece.rect.width() {
            return;
        }
        let gap = (piece.rect.left - line.rect.right) / line.rect.height().max(piece.rect.height());
        if gap.abs() < WORD_GAP {
            line.bold &= piece.bold;
            let is_raised = piece.rect.bottom < line.rect.bottom - 0.2 * line.rect.height();
            if is_raised && piece.size < 0.85 * line.size {
                piece.text = words::superscript(&piece.text);
            }
            return line.append(&piece, if gap > SPACE { " " } else { "" });
        }
    }
    lines.push(piece);
}

/// Joins each bullet or number that stands alone to the text on its right.
pub(super) fn attach_bullets(lines: &mut Vec<Text>) {
    let is_bullet = |line: &Text| {
        let label = format!("{} ", line.text.trim());
        numbering::item_label(&label) == Some(label.len())
    };
    let bullets: Vec<Text> = lines.extract_if(.., |line| is_bullet(line)).collect();
    for bullet in bullets.into_iter().rev() {
        let reach = bullet.rect.left..bullet.rect.right + BULLET_GAP * bullet.rect.height();
        let beside = lines
            .iter_mut()
            .filter(|line| line.rect.is_level_with(bullet.rect) && reach.contains(&line.rect.left));
        match beside.min_by(|a, b| a.rect.left.total_cmp(&b.rect.left)) {
            Some(line) => {
                line.text = format!("{} {}", bullet.text.trim(), line.text);
                line.rect = line.rect.union(bullet.rect);
            }
            None => lines.push(bullet),
        }
    }
}

/// Within a cell, pieces at one height are one line however far apart they are set.
pub(super) fn push_in_cell(lines: &mut Vec<Text>, piece: Text) {
    match lines
        .last_mut()
        .filter(|line| line.rect.is_level_with(piece.rect) && line.rect.left < piece.rect.left)
    {
        Some(line) => line.append(&piece, " "),
        None => lines.push(piece),
    }
}

impl Text {
    pub(super) fn append(&mut self, next: &Self, separator: &str) {
        if next.text.len() > self.text.len() {
            self.size = next.size;
        }
        self.rect = self.rect.union(next.rect);
        self.text.extend([separator, &next.text]);
    }
}

/// Removes headers, footers and page numbers: what recurs at one height in the margins.
pub(super) fn drop_running_text(pages: &mut [Page]) {
    let key = |line: &Text, height: f32| {
        let (_, y) = line.rect.centre();
        let from_edge = y.min(height - y) / height;
        let text = match from_edge {
            ..NUMBER_MARGIN if !line.bold => line.text.replace(char::is_numeric, ""),
            ..MARGIN => line.text.clone(),
            _ => return None,
        };
        Some((words::tidy(&text), (y / 6.0) as i32))
    };
    let mut counts = FxHashMap::<_, usize>::default();
    for page in pages.iter() {
        for key in
            page.lines.iter().filter_map(|line| key(line, page.height)).collect::<FxHashSet<_>>()
        {
            *counts.entry(key).or_default() += 1;
        }
    }
    let often = (pages.len() / 5).max(3);
    for Page { lines, height, .. } in pages {
        let recurs = |line: &Text| {
            key(line, *height).is_some_and(|key| key.0.is_empty() || counts[&key] >= often)
        };
        if !lines.iter().all(recurs) {
            lines.retain(|line| !recurs(line));
        }
    }
}

/// Joins each line to the one that it goes on from.
pub(super) fn paragraphs(mut lines: Vec<Text>, spelling: &Spelling) -> Vec<Text> {
    lines.sort_by(|a, b| a.rect.top.total_cmp(&b.rect.top));
    let mut paragraphs: Vec<(Text, Rect)> = Vec::new();
    for line in lines {
        let continues = |(paragraph, last): &&mut (Text, Rect)| {
            let height = last.height().min(line.rect.height());
            let (small, large) = (paragraph.size.min(line.size), paragraph.size.max(line.size));
            (-0.5 * height..LINE_GAP * height).contains(&(line.rect.top - last.bottom))
                && last.shared_width(line.rect) > 0.5 * last.width().min(line.rect.width())
                && paragraph.bold == line.bold
                && large <= MAX_SIZE_RATIO * small
        };
        let starts_item = numbering::item_label(line.text.trim_start()).is_some();
        let opens_division = numbering::division(line.text.trim()).is_some();
        match paragraphs.iter_mut().rev().take(OPEN_PARAGRAPHS).find(continues) {
            Some((paragraph, last))
                if !(starts_item || opens_division && words::ends_sentence(&paragraph.text)) =>
            {
                spelling.join(&mut paragraph.text, &line.text);
                (paragraph.rect, *last) = (paragraph.rect.union(line.rect), line.rect);
            }
            _ => paragraphs.push((line.clone(), line.rect)),
        }
    }
    paragraphs.into_iter().map(|(paragraph, _)| paragraph).collect()
}

/// How many of the latest paragraphs a line may continue, which bounds the work on a crowded page.
const OPEN_PARAGRAPHS: usize = 200;

/// The hyphenated words of a document, which tell a real hyphen from one that only ends a line.
pub(super) struct Spelling(FxHashSet<String>);

impl Spelling {
    pub(super) fn of(pages: &[Page]) -> Self {
        let words = pages.iter().flat_map(|page| &page.lines).flat_map(|line| line.text.split(' '));
        Self(words.filter(|word| word.contains('-')).map(bare).collect())
    }

    pub(super) fn join(&self, text: &mut String, next: &str) {
        text.truncate(text.trim_end().len());
        let next = next.trim_start();
        let head = text.rsplit(' ').next().unwrap_or_default();
        match head.strip_suffix(['-', '\u{ad}']) {
            Some(stem) if stem.ends_with(char::is_alphabetic) => {
                let tail = next.split(' ').next().unwrap_or_default();
                let is_known = self.0.contains(&bare(&format!("{head}{tail}")));
                if next.starts_with(char::is_lowercase)
                    && !is_known
                    && !is_compound(&bare(stem), &bare(tail))
                {
                    text.pop();
                }
            }
            _ if text.ends_with(words::is_unspaced) && next.starts_with(words::is_unspaced) => {}
            _ => text.push(' '),
        }
        text.push_str(next);
    }
}

/// Whether a line ends at a word's own hyphen, as in "right-of-/way", "give-/and-take" and "U-/turn".
fn is_compound(head: &str, tail: &str) -> bool {
    let inner =
        [head.rsplit_once('-').map(|parts| parts.1), tail.split_once('-').map(|parts| parts.0)];
    head.chars().count() == 1 || inner.into_iter().flatten().any(words::is_stop_word)
}

fn bare(word: &str) -> String {
    word.trim_matches(|c: char| !c.is_alphanumeric()).to_lowercase()
}
