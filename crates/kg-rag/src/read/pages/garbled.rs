//! Finds the pages whose text layer says something else than the page shows, as when a font has no map to Unicode.

use std::collections::BTreeMap;

use rustc_hash::FxHashSet;
use unicode_segmentation::UnicodeSegmentation;

use super::ocr::Scan;
use super::poppler::Layer;
use crate::words;

const MIN_WORDS: usize = 8;
/// Each font that is in doubt costs one page of recognition.
const MAX_FONTS_CHECKED: usize = 8;
/// Of 100. Recognition in the wrong language is less sure.
const MIN_CONFIDENCE: f32 = 80.0;

/// Whether each page is garbled. `recognise` reads the page at an index, if that can be done.
pub(super) fn find(layers: &[Layer], recognise: impl Fn(usize) -> Option<Scan>) -> Vec<bool> {
    let texts: Vec<String> = layers.iter().map(|layer| layer.page.text()).collect();
    let mut garbled: Vec<bool> = texts.iter().map(|text| has_no_meaning(text)).collect();
    let mut doubtful = BTreeMap::<&str, Vec<usize>>::new();
    for (index, layer) in layers.iter().enumerate() {
        if !garbled[index] && is_doubtful(&texts[index]) {
            doubtful.entry(&layer.font).or_default().push(index);
        }
    }
    for pages in doubtful.values().take(MAX_FONTS_CHECKED) {
        let differs =
            |&index: &usize| recognise(index).is_some_and(|scan| contradicts(&scan, &texts[index]));
        if pages.iter().max_by_key(|&&index| texts[index].len()).is_some_and(differs) {
            pages.iter().for_each(|&index| garbled[index] = true);
        }
    }
    garbled
}

fn share(text: &str, counts: impl Fn(char) -> bool) -> f32 {
    let letters = || text.chars().filter(|c| !c.is_whitespace());
    letters().filter(|&c| counts(c)).count() as f32 / letters().count().max(1) as f32
}

fn has_no_meaning(text: &str) -> bool {
    let is_void = |c: char| c.is_control() || matches!(c, '\u{e000}'..='\u{f8ff}' | '\u{fffd}');
    text.chars().count() >= 4 * MIN_WORDS && share(text, is_void) > 0.5
}

/// Latin text without the small words of English is garbled, or only in another language.
fn is_doubtful(text: &str) -> bool {
    let words: Vec<String> = text.unicode_words().map(words::fold_case).collect();
    let small = words.iter().filter(|word| word.len() > 1 && words::is_stop_word(word)).count();
    text.chars().count() >= 4 * MIN_WORDS
        && 12 * small <= words.len()
        && share(text, |c| c < '\u{370}') > 0.5
}

fn contradicts(scan: &Scan, layer: &str) -> bool {
    let layer: String = words::fold_case(layer).split_whitespace().collect();
    let seen = scan.page.text();
    let seen: FxHashSet<String> =
        seen.unicode_words().filter(|word| word.len() > 2).map(words::fold_case).collect();
    let shared = seen.iter().filter(|word| layer.contains(*word)).count();
    scan.confidence >= MIN_CONFIDENCE && seen.len() >= MIN_WORDS / 2 && 4 * shared < seen.len()
}
