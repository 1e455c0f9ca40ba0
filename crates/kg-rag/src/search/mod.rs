//! Ranks a corpus for a query, in one of four modes.

mod cells;
mod found;
mod fused;
mod paper;
mod probes;
mod rerank;
mod rules;
mod selection;
mod texts;

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use rustc_hash::FxHashSet;
use vlm_api::{Image, Reranker};

pub use found::{Found, Rule};
use probes::Probe;
pub(crate) use probes::Probes;
use rules::Rules;
use selection::Selection;
use texts::Texts;

use crate::corpus::Corpus;
use crate::{Config, words};

/// A passage with this share of a query's words is relevant, whatever the embedder makes of it.
const MIN_COVERAGE: f32 = 0.6;

/// How evidence is ranked.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Mode {
    /// Words, meaning and the graph together. It finds the most.
    #[default]
    Graph,
    /// SafeDriveRAG's multi-scale subgraph retrieval, which returns up to three chunks.
    Paper,
    /// Passages by meaning alone.
    Dense,
    /// Passages by their words alone.
    Bm25,
}

impl Mode {
    /// Every mode.
    pub const ALL: &[Self] = &[Self::Graph, Self::Paper, Self::Dense, Self::Bm25];

    /// Its name in lower case, which [`FromStr`] reads.
    pub fn name(self) -> &'static str {
        match self {
            Self::Graph => "graph",
            Self::Paper => "paper",
            Self::Dense => "dense",
            Self::Bm25 => "bm25",
        }
    }
}

impl fmt::Display for Mode {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(self.name())
    }
}

impl FromStr for Mode {
    type Err = vlm_api::Error;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        let mode = Self::ALL.iter().find(|mode| mode.name().eq_ignore_ascii_case(name));
        mode.copied().ok_or_else(|| {
            vlm_api::Error::invalid(format!("{name} is not graph, paper, dense or bm25"))
        })
    }
}

/// How to search.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct SearchOptions {
    /// How evidence is ranked.
    pub mode: Mode,
    /// The most words that the passages may hold together.
    pub budget: usize,
    /// Nothing is found unless some passage has this cosine with the query, or most of its words.
    /// The default suits all-MiniLM-L6-v2.
    pub min_similarity: f32,
    /// A model that reorders the best passages of [`Mode::Graph`]. It finds more, and takes longer.
    pub reranker: Option<Arc<dyn Reranker>>,
    /// The prompts, thresholds and words of a language.
    pub config: Arc<Config>,
}

impl Default for SearchOptions {
    fn default() -> Self {
        Self {
            mode: Mode::default(),
            budget: 300,
            min_similarity: 0.3,
            reranker: None,
            config: Config::built_in(),
        }
    }
}

/// The figures that the pictures show, best first, with their likenesses.
pub(crate) fn recognise(corpus: &Corpus, images: &[Image], mode: Mode) -> Vec<(usize, f32)> {
    let images = images.iter().filter(|_| matches!(mode, Mode::Graph | Mode::Paper));
    let mut signs = best_of(
        images
            .flat_map(|image| corpus.matcher.find(image))
            .map(|found| (found.figure, found.likeness)),
        usize::MAX,
    );
    let mut seen = FxHashSet::default();
    signs.retain(|&(figure, _)| seen.insert(figure));
    signs
}

pub(crate) fn search(
    corpus: &Corpus,
    probes: &Probes,
    signs: &[(usize, f32)],
    options: &SearchOptions,
) -> Result<Found, vlm_api::Error> {
    let matches = Matches::of_each(corpus, &probes.probes);
    let texts = Texts { corpus };
    let mut selection = Selection::new(corpus, options.budget);
    let is_named = probes.labels.iter().any(|label| corpus.named_chunks.contains_key(label));
    let (whole, subject) = (&matches[0], probes.subject);
    let is_relevant =
        || matches[subject].is_relevant(corpus, &probes.probes[subject], options.min_similarity);
    // No more passages than words can fit.
    let candidates = options.budget;
    let ranked = match options.mode {
        Mode::Bm25 => best(&whole.lexical, candidates),
        _ if !is_named && signs.is_empty() && !is_relevant() => Vec::new(),
        Mode::Dense => best(&whole.dense, candidates),
        Mode::Graph => {
            let mut ranked =
                fused::rank(corpus, probes, &matches, signs, candidates, &options.config);
            // A reranker cannot see what the picture adds to the question.
            if let Some(reranker) =
                options.reranker.as_deref().filter(|_| signs.is_empty() && !is_named)
            {
                ranked = rerank::rerank(
                    &texts,
                    reranker,
                    &probes.questions,
                    ranked,
                    options.config.search.reranker,
                )?;
            }
            ranked
        }
        Mode::Paper => {
            let captions =
                signs.iter().take(1).map(|&(figure, _)| (corpus.figures[figure].passage, 1.0));
            selection.fill(captions);
            paper::select(corpus, probes, &whole.dense, &mut selection);
            best_of(selection.passages().map(|passage| (passage, whole.dense[passage])), candidates)
        }
    };

    let mut asked = words::terms(&probes.question);
    asked.sort_unstable();
    asked.dedup();
    let scores = if whole.dense.is_empty() { &whole.lexical } else { &whole.dense };
    let rules = Rules {
        texts: &texts,
        words: &options.config.words,
        asked: &asked,
        scores,
        budget: options.budget,
    };
    let cited = if options.mode == Mode::Graph { fused::worth_citing(&ranked) } else { &ranked };
    for (place, &(passage, score)) in cited.iter().enumerate() {
        selection.fill([(passage, score)]);
        if options.mode == Mode::Graph
            && place < options.config.graph.with_exceptions
            && selection.has(passage)
        {
            let exceptions = rules.exceptions(passage, passage);
            selection.fill(exceptions.into_iter().map(|exception| (exception, score / 2.0)));
        }
    }

    let mut found = selection.finish(&texts, signs, probes.sample_vector());
    let seen = signs.first().map(|&(figure, _)| corpus.figures[figure].passage);
    found.rules = rules.around(&ranked, seen);
    let is_unknown =
        |word: &String| words::terms(word).iter().any(|&term| !corpus.chunk_lexicon.knows(term));
    let asked_words = words::content_words(&probes.question).map(|word| word.text);
    if !found.rules.is_empty() {
        found.unknown_words = asked_words.filter(is_unknown).collect();
    }
    Ok(found)
}

/// How well each passage matches a probe.
struct Matches {
    /// Cosines. Empty in a mode that uses no vectors.
    dense: Vec<f32>,
    /// BM25 scores.
    lexical: Vec<f32>,
    /// The BM25 score of each chunk.
    chunks: Vec<f32>,
}

impl Matches {
    fn of_each(corpus: &Corpus, probes: &[Probe]) -> Vec<Self> {
        let vectors: Vec<_> = probes.iter().filter_map(|probe| probe.vector.as_ref()).collect();
        let by_words = |probe: &Probe| Self {
            dense: Vec::new(),
            lexical: corpus.passage_lexicon.scores(&probe.terms),
            chunks: corpus.chunk_lexicon.scores(&probe.terms),
        };
        let by_meaning = || corpus.passage_vectors.similarities_of_each(&vectors);
        let by_words = || probes.iter().map(by_words).collect::<Vec<_>>();
        let (dense, mut matches) = if corpus.is_large() {
            rayon::join(by_meaning, by_words)
        } else {
            (by_meaning(), by_words())
        };
        matches.iter_mut().zip(dense).for_each(|(matches, dense)| matches.dense = dense);
        matches
    }

    fn is_relevant(&self, corpus: &Corpus, probe: &Probe, min_similarity: f32) -> bool {
        let is_near = |(&cosine, passage): (&f32, &crate::corpus::Passage)| {
            passage.searchable && cosine >= min_similarity
        };
        let covers =
            |(passage, _)| corpus.passage_lexicon.coverage(&probe.terms, passage) >= MIN_COVERAGE;
        !probe.terms.is_empty()
            && (self.dense.iter().zip(&corpus.passages).any(is_near)
                || best(&self.lexical, 10).into_iter().any(covers))
    }
}

/// The positions of the `count` highest positive scores, with those scores.
fn best(scores: &[f32], count: usize) -> Vec<(usize, f32)> {
    best_of(scores.iter().copied().enumerate(), count)
}

/// The `count` items with the highest positive scores, best first; of equals, the lowest first.
fn best_of(items: impl IntoIterator<Item = (usize, f32)>, count: usize) -> Vec<(usize, f32)> {
    let order = |a: &(usize, f32), b: &(usize, f32)| b.1.total_cmp(&a.1).then(a.0.cmp(&b.0));
    let (mut kept, mut floor) = (Vec::new(), f32::MIN_POSITIVE);
    for item in items {
        if item.1 >= floor {
            kept.push(item);
            if kept.len() > count.saturating_mul(2) {
                floor = kept.select_nth_unstable_by(count, order).1.1;
                kept.truncate(count);
            }
        }
    }
    kept.sort_unstable_by(order);
    kept.truncate(count);
    kept
}
