//! Meteor 1.5 for English, as pycocoevalcap runs it.

mod align;
mod matcher;
mod normalize;
mod phrases;

use rayon::prelude::*;

use crate::corpus::{Pair, Texts, Word};
use crate::tables::{Paraphrases, Synsets};
use crate::{Error, Item, Series};
use matcher::{Match, Matcher, Stage, TooLong};

const ALPHA: f64 = 0.85;
const BETA: f64 = 0.2;
const GAMMA: f64 = 0.6;
/// The weight of a content word. A function word has the rest.
const DELTA: f64 = 0.75;

/// The words that Meteor's parameters were tuned to weigh less.
const FUNCTION_WORDS: &str = "a about after all also an and are as at be been but by can could \
    first for from had has have he her his i if in into is it its last more new no not of on one \
    or other out over people s said she so some than that the their there they this time to two up \
    was we were what when which who will with would year years you \
    's 't -lrb- -rrb- \" ' $ ( ) , - -- . : ? — ’ “ ”";

/// Which stages ran, as a paper should state it.
pub(crate) fn describe_stages(synonyms: bool, paraphrases: bool) -> String {
    let synonyms = if synonyms { ", synonym" } else { "" };
    let paraphrases = if paraphrases { ", paraphrase" } else { "" };
    format!("stages: exact, stem{synonyms}{paraphrases}")
}

pub(crate) fn meteor(
    items: &[Item],
    tokens: &Texts,
    synsets: Option<&Synsets>,
    paraphrases: Option<&Paraphrases>,
) -> Result<Series, Error> {
    let texts = tokens.map(normalize::normalize);
    let corpus = texts.split(str::split_whitespace);
    let matcher = Matcher::new(&corpus, synsets, paraphrases)?;
    let mut weights = vec![DELTA; corpus.vocabulary.spellings().len()];
    for word in FUNCTION_WORDS.split(' ').filter_map(|word| corpus.vocabulary.get(word)) {
        weights[word as usize] = 1.0 - DELTA;
    }

    let rows = corpus.pairs.par_iter().zip(items).map(|(pair, item)| {
        best_counts(pair, &matcher, &weights)
            .map_err(|cause| Error::Item { id: item.id.clone(), cause: cause.to_string() })
    });
    let rows: Vec<Counts> = rows.collect::<Result<_, _>>()?;
    Ok(Series::from_counts(rows.as_flattened().into(), WIDTH, score))
}

const WIDTH: usize = 6;
/// The weighted length and the weighted matches of the candidate, the same of the reference, the
/// chunks, and the mean of the two sides' matched words.
type Counts = [f64; WIDTH];

/// The counts for the first of the best references.
fn best_counts(pair: &Pair, matcher: &Matcher, weights: &[f64]) -> Result<Counts, TooLong> {
    let candidate = matcher.sentence(&pair.candidate);
    let mut best = (-1.0, Counts::default());
    for reference in &pair.references {
        let matches = matcher.matches(&candidate, &matcher.sentence(reference))?;
        let alignment = align::align(&matches, pair.candidate.len());
        let counts = count(&alignment, &pair.candidate, reference, weights);
        if score(&counts) > best.0 {
            best = (score(&counts), counts);
        }
    }
    Ok(best.1)
}

fn count(alignment: &[Match], candidate: &[Word], reference: &[Word], weights: &[f64]) -> Counts {
    let weigh = |words: &[Word]| words.iter().map(|&word| weights[word as usize]).sum::<f64>();
    let (mut in_candidate, mut in_reference, mut matched_words) = (0.0, 0.0, 0);
    for found in alignment {
        let stage_weight = match found.stage {
            Stage::Exact => 1.0,
            Stage::Stem | Stage::Paraphrase => 0.6,
            Stage::Synonym => 0.8,
        };
        in_candidate += stage_weight * weigh(&candidate[found.candidate.range()]);
        in_reference += stage_weight * weigh(&reference[found.reference.range()]);
        matched_words += found.candidate.range().len() + found.reference.range().len();
    }
    let continues = |first: &Match, second: &Match| {
        first.candidate.end == second.candidate.start
            && first.reference.end == second.reference.start
    };
    let chunks = match alignment.chunk_by(continues).count() {
        1 if matched_words == candidate.len() + reference.len() => 0,
        chunks => chunks,
    };
    let matched_words = matched_words as f64 / 2.0;
    [weigh(candidate), in_candidate, weigh(reference), in_reference, chunks as f64, matched_words]
}

fn score(counts: &[f64]) -> f64 {
    let &[candidate, in_candidate, reference, in_reference, chunks, matched_words] = counts else {
        unreachable!("a row holds {WIDTH} counts");
    };
    if matched_words == 0.0 {
        return 0.0;
    }
    let (precision, recall) = (in_candidate / candidate, in_reference / reference);
    let mean = precision * recall / (ALPHA * precision + (1.0 - ALPHA) * recall);
    mean * (1.0 - GAMMA * (chunks / matched_words).powf(BETA))
}
