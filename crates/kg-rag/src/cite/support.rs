//! How far the evidence itself backs each option. A small model often picks the wrong letter with
//! the right sentence in front of it.

use rustc_hash::FxHashSet;

use crate::Found;
use crate::words::{self, Term};

/// What an option that the best sentence spells out gains, as the logarithm of its odds. A model
/// that is sure of its answer outweighs this.
const FULL_SUPPORT: f32 = 4.0;

/// For each option, its best match with one sentence: the square of the share of its words that
/// the sentence has, times that sentence's score as a share of the best score.
pub(super) fn of_options(options: &[String], found: &Found) -> Vec<f32> {
    let terms = |text: &str| words::terms(text).into_iter().collect::<FxHashSet<Term>>();
    let best = found.statements.iter().map(|&(_, score)| score).fold(f32::MIN_POSITIVE, f32::max);
    let sentences: Vec<_> =
        found.statements.iter().map(|(text, score)| (terms(text), score / best)).collect();
    let support = |option: &String| {
        let option = terms(option);
        let share =
            |sentence| option.intersection(sentence).count() as f32 / option.len().max(1) as f32;
        let matches = sentences.iter().map(|(sentence, weight)| weight * share(sentence).powi(2));
        FULL_SUPPORT * matches.fold(0.0, f32::max)
    };
    options.iter().map(support).collect()
}
