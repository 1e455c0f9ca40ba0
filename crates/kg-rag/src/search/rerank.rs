//! Has a cross-encoder read the best passages beside the question.

use vlm_api::{Error, Reranker};

use super::best_of;
use super::texts::Texts;

const CANDIDATES: usize = 40;
const TEMPERATURE: f32 = 3.0;

/// `weight` is the reranker's, where the ranking's own is 1.
pub(super) fn rerank(
    texts: &Texts,
    reranker: &dyn Reranker,
    questions: &[String],
    mut ranked: Vec<(usize, f32)>,
    weight: f32,
) -> Result<Vec<(usize, f32)>, Error> {
    let candidates = ranked.iter().take(CANDIDATES).map(|&(passage, _)| texts.get(passage));
    let texts: Vec<String> = candidates.map(|text| text.statement()).collect();
    let texts: Vec<&str> = texts.iter().map(String::as_str).collect();
    let weight = ranked.iter().map(|(_, weight)| weight).sum::<f32>() * weight;

    for question in questions.iter().filter(|_| !texts.is_empty()) {
        let logits = reranker.relevance(question, &texts)?;
        let best = logits.iter().copied().fold(f32::MIN, f32::max);
        let odds: Vec<f32> =
            logits.iter().map(|logit| ((logit - best) / TEMPERATURE).exp()).collect();
        let total = odds.iter().sum::<f32>() * questions.len() as f32;
        for ((_, value), odds) in ranked.iter_mut().zip(odds) {
            *value += weight * odds / total;
        }
    }
    let count = ranked.len();
    Ok(best_of(ranked, count))
}
