//! A query, turned into the terms and vectors that a mode compares with the corpus.

use unicode_segmentation::UnicodeSegmentation;
use vlm_api::{Embedder, Error, Prompt};

use super::{Mode, SearchOptions};
use crate::Config;
use crate::analyse::{phrases, references};
use crate::query::{Query, main_clause, named_words};
use crate::vectors::{self, Vector};
use crate::words::{self, Term};

/// Limits on the work that one query can cause.
const MAX_CLAUSES: usize = 8;
const MAX_QUESTIONS: usize = 3;
const MAX_KEYWORDS: usize = 32;

/// The whole query's share of the evidence, beside those of its clauses and its options.
const WHOLE_WEIGHT: f32 = 2.0;
/// What was asked matters more than what a model saw in the picture.
const WITHOUT_SCENE_WEIGHT: f32 = 2.0;
const KEYWORDS_WEIGHT: f32 = 0.7;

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
    /// The probe that decides whether anything is relevant. A road in the picture does not make
    /// traffic rules relevant to a question that names some other subject.
    pub(super) subject: usize,
    /// The vectors of its phrases, in the paper's mode.
    pub(super) keywords: Vec<Vector>,
    /// The sections that it may name, such as "Article 12".
    pub(super) labels: Vec<String>,
    /// The things that it asks, each put as a question for a reranker.
    pub(super) questions: Vec<String>,
    pub(super) question: String,
}

impl Probes {
    /// `sign` is the caption of a figure that its pictures show, or empty.
    pub(crate) fn new(
        query: &Query,
        sign: &str,
        embedder: &dyn Embedder,
        options: &SearchOptions,
    ) -> Result<Self, Error> {
        let (mode, config) = (options.mode, &*options.config);
        let asked = words::tidy(&format!("{} {}", query.question, query.options.join("; ")));
        let whole = words::tidy(&format!("{asked} {sign} {}", query.scene));
        let mut parts = vec![(whole.clone(), WHOLE_WEIGHT)];
        if whole != asked && query.named_words(config) > 0 {
            parts.push((asked, WITHOUT_SCENE_WEIGHT));
        }
        let subject = parts.len() - 1;
        if mode == Mode::Graph {
            for (text, weight) in parts_of(query, sign, config) {
                match parts.iter_mut().find(|(known, _)| *known == text) {
                    Some((_, total)) => *total += weight,
                    None => parts.push((text, weight)),
                }
            }
        }
        let mut texts: Vec<String> = parts.iter().map(|(text, _)| text.clone()).collect();
        if mode == Mode::Paper {
            let keywords = phrases::phrases(&whole).into_iter().take(MAX_KEYWORDS);
            texts.extend(keywords.map(|phrase| phrases::name(&whole[phrase])));
            texts.extend(query.keywords.iter().take(MAX_KEYWORDS).cloned());
        }
        let vectors = if mode == Mode::Bm25 {
            Vec::new()
        } else {
            vectors::embed(embedder, vectors::Role::Query, &texts)?
        };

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
            subject,
            keywords: vectors.collect(),
            labels: references::asked_labels(&query.question),
            questions: questions(query, config),
            question: query.question.clone(),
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
fn parts_of(query: &Query, sign: &str, config: &Config) -> Vec<(String, f32)> {
    let seen = if sign.is_empty() { &query.scene } else { sign };
    let text = if query.named_words(config) > 0 { &query.question } else { seen };
    let options = query.options.iter().map(String::as_str);
    let weights = &config.search;
    // "Which is true?" leaves its subject to the options.
    let (mut parts, for_options) = match named_words(text, config) {
        ..=1 if !query.options.is_empty() => (Vec::new(), WHOLE_WEIGHT + weights.options),
        _ => (share(clauses(text), weights.clauses, config), weights.options),
    };
    let main = main_clause(&query.question, config).filter(|_| query.options.is_empty());
    parts.extend(share(main.into_iter(), weights.main_clause, config));
    parts.extend(share(options.take(Prompt::MAX_OPTIONS), for_options, config));
    parts.extend(share(
        query.keywords.iter().map(String::as_str).take(MAX_KEYWORDS),
        KEYWORDS_WEIGHT,
        config,
    ));
    parts
}

fn clauses(text: &str) -> impl Iterator<Item = &str> {
    text.unicode_sentences().flat_map(|sentence| sentence.split(", and ")).take(MAX_CLAUSES)
}

/// A reranker puts the answer to one thing first, so a question that asks two is put as two.
fn questions(query: &Query, config: &Config) -> Vec<String> {
    if named_words(&query.question, config) == 0 || !query.scene.is_empty() {
        return Vec::new();
    }
    let sentences: Vec<&str> = query.question.unicode_sentences().collect();
    let (asking, telling): (Vec<&str>, Vec<&str>) =
        sentences.into_iter().partition(|sentence| sentence.trim_end().ends_with('?'));
    let asked: Vec<&str> = asking.into_iter().flat_map(clauses).take(MAX_QUESTIONS).collect();
    let options = query.options.join("; ");
    match asked.len() {
        0 | 1 => vec![words::tidy(&format!("{} {options}", query.question))],
        _ => asked
            .iter()
            .map(|clause| words::tidy(&format!("{} {clause}", telling.join(" "))))
            .collect(),
    }
}

/// Divides `weight` among the texts that name anything.
fn share<'a>(
    texts: impl Iterator<Item = &'a str>,
    weight: f32,
    config: &Config,
) -> Vec<(String, f32)> {
    let texts: Vec<&str> = texts.filter(|text| named_words(text, config) > 0).collect();
    texts.iter().map(|text| (words::tidy(text), weight / texts.len() as f32)).collect()
}
