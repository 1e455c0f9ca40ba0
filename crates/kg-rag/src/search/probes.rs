//! A query, turned into the terms and vectors that a mode compares with the corpus.

use unicode_segmentation::UnicodeSegmentation;
use vlm_api::{Embedder, Error, Prompt};

use super::Mode;
use crate::Query;
use crate::analyse::{phrases, references};
use crate::vectors::{self, Vector};
use crate::words::{self, Term};

/// Limits on the work that one query can cause.
const MAX_CLAUSES: usize = 8;
const MAX_KEYWORDS: usize = 32;

/// One way to put the query.
pub(super) struct Probe {
    pub terms: Vec<Term>,
    /// Absent in a mode that uses no vectors.
    pub vector: Option<Vector>,
    /// Its share of the evidence.
    pub weight: f32,
}

pub(crate) struct Probes {
    /// The whole query first, then any parts of it.
    pub(super) probes: Vec<Probe>,
    /// The vectors of its phrases, in the paper's mode.
    pub(super) keywords: Vec<Vector>,
    /// The sections that it may name, such as "Article 12".
    pub(super) labels: Vec<String>,
}

impl Probes {
    pub(crate) fn new(query: &Query, embedder: &dyn Embedder, mode: Mode) -> Result<Self, Error> {
        let whole = format!("{} {} {}", query.question, query.options.join("; "), query.scene);
        let mut parts = vec![(whole.trim().to_owned(), 1.0)];
        if mode == Mode::Graph {
            parts.extend(parts_of(query));
        }
        let mut texts: Vec<String> = parts.iter().map(|(text, _)| text.clone()).collect();
        if mode == Mode::Paper {
            let keywords = phrases::phrases(&whole).into_iter().take(MAX_KEYWORDS);
            texts.extend(keywords.map(|phrase| phrases::name(&whole[phrase])));
        }
        let vectors =
            if mode == Mode::Bm25 { Vec::new() } else { vectors::embed(embedder, &texts)? };

        let mut vectors = vectors.into_iter();
        let probe = |(text, weight): (String, f32)| {
            let mut terms = words::terms(&text);
            terms.sort_unstable();
            terms.dedup();
            Probe { terms, vector: vectors.next(), weight }
        };
        let probes = parts.into_iter().map(probe).collect();
        Ok(Self {
            probes,
            keywords: vectors.collect(),
            labels: references::asked_labels(&query.question),
        })
    }

    pub(super) fn whole(&self) -> &Probe {
        &self.probes[0]
    }

    pub(crate) fn sample_vector(&self) -> Option<&Vector> {
        self.whole().vector.as_ref()
    }
}

/// The parts of a query that may each need evidence of their own, with their weights.
fn parts_of(query: &Query) -> Vec<(String, f32)> {
    let question = &query.question;
    let clauses = question.unicode_sentences().flat_map(|sentence| sentence.split(", and "));
    let clauses = clauses.filter(|clause| words::content_words(clause).next().is_some());
    let clauses = clauses.take(MAX_CLAUSES).map(str::to_owned).collect();
    let options = query.options.iter().take(Prompt::MAX_OPTIONS);
    let options = options.map(|option| format!("{question} {option}")).collect();

    let share = |texts: Vec<String>| {
        let weight = 1.0 / texts.len() as f32;
        texts.into_iter().map(move |text| (text, weight))
    };
    share(clauses).chain(share(options)).collect()
}
