//! Reads the numbers and their labels inside charts and diagrams. These facts often stand nowhere else.

use std::cell::OnceCell;
use std::collections::BTreeSet;

use rayon::prelude::*;
use unicode_segmentation::UnicodeSegmentation;

use crate::analyse::{Analysis, Chunk, Figure, Passage};
use crate::read::{Lettered, Ocr, recognise_lines};
use crate::words;

/// A shorter line is a label, which says nothing without its place in the drawing.
const MIN_WORDS: usize = 3;
/// Of 100. A number, or a word that the document does not use, must be this sure: a misread fact is worse than none.
const MIN_CONFIDENCE: f32 = 85.0;
const MIN_SIGN_CONFIDENCE: f32 = 50.0;
/// A shorter word is one letter away from too many others to be corrected.
const MIN_CORRECTED_LETTERS: usize = 4;

/// Adds a section for each figure that has text, after the document's own. Returns a warning if any was not read.
pub(super) fn read(analysis: &mut Analysis, ocr: &Ocr) -> Option<String> {
    let recognise = |figure: &mut Figure| {
        let chart = figure.drawing.as_mut().and_then(|drawing| drawing.chart.take());
        chart.map_or(Ok(Vec::new()), |chart| recognise_lines(&chart, ocr))
    };
    let results: Vec<_> = analysis.figures.par_iter_mut().map(recognise).collect();
    let mut failures = Vec::new();
    let vocabulary = OnceCell::new();
    for (figure, result) in results.into_iter().enumerate() {
        match result {
            Ok(lines) if lines.is_empty() => {}
            Ok(lines) => {
                let vocabulary = vocabulary.get_or_init(|| vocabulary_of(analysis));
                add_section(
                    analysis,
                    figure,
                    lines.iter().map(|line| sure_start(line, vocabulary)).collect(),
                );
            }
            Err(cause) => failures.push(cause),
        }
    }
    let cause = failures.first()?;
    Some(format!("any text inside {} of its figures is not read: {cause}", failures.len()))
}

fn vocabulary_of(analysis: &Analysis) -> BTreeSet<String> {
    let words = analysis.passages.iter().flat_map(|passage| passage.prose.unicode_words());
    words.map(words::fold_case).collect()
}

/// A line up to its first doubtful word. Leaving out only that word could join a number to the wrong thing.
fn sure_start(line: &[Lettered], vocabulary: &BTreeSet<String>) -> String {
    let sure = |Lettered { text, confidence }: &Lettered| {
        let core = text.trim_matches(|c: char| !c.is_alphanumeric());
        let word = words::fold_case(core);
        if core.is_empty() {
            return (*confidence >= MIN_SIGN_CONFIDENCE).then(|| text.clone());
        }
        if !core.contains(char::is_numeric) {
            if vocabulary.contains(&word) {
                return Some(text.clone());
            }
            let letters = word.chars().count();
            let mut near = vocabulary.iter().filter(|known| strsim::hamming(known, &word) == Ok(1));
            if let (Some(known), None, MIN_CORRECTED_LETTERS..) =
                (near.next(), near.next(), letters)
            {
                return Some(text.replace(core, known));
            }
        }
        (*confidence >= MIN_CONFIDENCE).then(|| text.clone())
    };
    let text = line.iter().map_while(sure).collect::<Vec<_>>().join(" ");
    let open_bracket = text.rfind(['(', '{']).filter(|&start| !text[start..].contains(')'));
    words::tidy(&text[..open_bracket.unwrap_or(text.len())])
}

fn add_section(analysis: &mut Analysis, figure: usize, mut lines: Vec<String>) {
    let Analysis { passages, chunks, figures } = analysis;
    let Figure { path, caption, passage: anchor, .. } = &figures[figure];
    let chunk = &chunks[chunks.partition_point(|chunk| chunk.passages.end <= *anchor)];
    let (page, place) = (passages[*anchor].page, passages[*anchor].span.start);

    // A PDF has the text of a vector drawing already.
    let section = &passages[chunk.passages.clone()];
    lines.retain(|line| {
        words::count(line) >= MIN_WORDS && !section.iter().any(|known| known.prose.contains(line))
    });
    let title = lines
        .first()
        .filter(|line| !line.contains(char::is_numeric))
        .map(|line| format!("{line}."));
    // The words alone are mostly those of a sign, which its caption explains better.
    lines.retain(|line| line.contains(char::is_numeric));
    if lines.is_empty() {
        return;
    }
    let context = words::tidy(&format!(
        "{} {}",
        passages[*anchor].context,
        title.as_ref().unwrap_or(caption)
    ));
    let heading = [chunk.heading.as_str(), path].join(" > ").trim_start_matches(" > ").to_owned();

    let first = passages.len();
    for line in lines {
        passages.push(Passage {
            page,
            span: place..place,
            text: line.clone(),
            gap: "\n".into(),
            context: context.clone(),
            prose: line,
            lead: None,
            mentions: Vec::new(),
            references: Vec::new(),
        });
    }
    chunks.push(Chunk { heading, passages: first..passages.len(), names: Vec::new() });
}
