//! What a search gives.

use serde::Serialize;
use vlm_api::{Figure, Passage};

/// The evidence for a query, best first. It is empty when nothing is relevant.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Found {
    /// Pieces of the documents' text, within the budget.
    pub passages: Vec<Passage>,
    /// The figures that the query's pictures show, and then those that belong to the passages.
    pub figures: Vec<Figure>,
    /// The entities in those passages that are nearest to the query.
    pub entities: Vec<String>,
    /// The best few matches, each made whole. Each is within the budget by itself.
    #[serde(skip)]
    pub rules: Vec<Rule>,
    /// The passages without markup, in reading order within each section.
    #[serde(skip)]
    pub(crate) sections: Vec<String>,
    /// Each sentence of the passages after its headings and lead-ins, with its score.
    #[serde(skip)]
    pub(crate) statements: Vec<(String, f32)>,
    /// How many of the figures are shown by the query's pictures.
    #[serde(skip)]
    pub(crate) recognised: usize,
    /// The words of the question that no document has.
    #[serde(skip)]
    pub(crate) unknown_words: Vec<String>,
}

/// A match with what it would be misread without: its lead-in, its neighbours and its exceptions, or
/// for a cell of a table its row and column.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Rule {
    /// The documents' own words, without markup. Each item of a list has a line that starts with a dash.
    pub text: String,
    /// Where they stand, in reading order. All are under one heading.
    pub passages: Vec<Passage>,
    /// The headings that say what it is about, without their numbering.
    pub(crate) subject: String,
    /// Its score as a share of the best rule's.
    pub(crate) share: f32,
    /// The share of the question's words that it has, each weighed by its rarity.
    pub(crate) coverage: Option<f32>,
    /// The other rules found that it refers to.
    pub(crate) refers_to: Vec<usize>,
    /// Whether it is a table's row of figures.
    pub(crate) is_row: bool,
    /// Whether it is the caption of a figure that the query's pictures show.
    pub(crate) is_seen: bool,
}

impl Found {
    /// The result of a [`Retriever`](crate::Retriever) of your own: passages, best first, that are each a whole rule.
    pub fn new(mut passages: Vec<Passage>) -> Self {
        for passage in passages.iter_mut().filter(|passage| passage.prose.is_empty()) {
            passage.prose.clone_from(&passage.text);
        }
        // Another retriever's scores have no known scale, so only their order counts.
        let rule = |(passage, place): (&Passage, u16)| Rule {
            text: passage.prose.clone(),
            subject: passage.heading.clone(),
            share: 1.0 / f32::from(place),
            passages: vec![passage.clone()],
            ..Rule::default()
        };
        let mut rules: Vec<Rule> = passages.iter().zip(1..u16::MAX).map(rule).collect();
        let statements = rules.iter().map(|rule| (rule.statement(), rule.share)).collect();
        let sections = rules.iter().map(|rule| rule.text.clone()).collect();
        rules.truncate(super::rules::MAX_RULES);
        Self { passages, rules, sections, statements, ..Self::default() }
    }
}

impl Rule {
    /// The headings that it stands under.
    pub fn heading(&self) -> &str {
        self.passages.first().map_or("", |passage| &passage.heading)
    }

    /// Its subject and its text on one line, as a ranking model reads it.
    pub(crate) fn statement(&self) -> String {
        crate::words::tidy(&format!("{} {}", self.subject, self.text.replace("\n- ", " ")))
    }
}
