//! The prompts, thresholds and words of a language that searching and answering use.

use std::path::Path;
use std::sync::{Arc, LazyLock};

use phrasebook::{Classifier, settings};
pub(crate) use phrasebook::{Phrases, Tokens};
use serde::Deserialize;

use crate::Error;

static DEFAULT: LazyLock<Arc<Config>> =
    LazyLock::new(|| Arc::new(Config::parse("").expect("the built-in configuration is valid")));

/// The prompts, thresholds and words of a language that searching and answering use.
///
/// ```
/// # let folder = tempfile::tempdir()?;
/// # let path = folder.path().join("german.toml");
/// std::fs::write(&path, "messages.not_covered = 'Dazu sagen die Dokumente nichts.'")?;
/// let mut options = kg_rag::SearchOptions::default();
/// options.config = kg_rag::Config::read(&path)?.into();
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Config {
    pub(crate) messages: Messages,
    pub(crate) prompts: Prompts,
    pub(crate) search: Search,
    pub(crate) graph: Graph,
    pub(crate) thresholds: Thresholds,
    pub(crate) weights: Weights,
    pub(crate) words: Words,
    pub(crate) follow_ups: FollowUps,
    pub(crate) topics: Topics,
    pub(crate) conduct: Conduct,
    /// A hash of all the values.
    #[serde(skip)]
    digest: String,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Messages {
    pub not_covered: String,
    pub cannot_tell: String,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Prompts {
    pub write: String,
    pub evidence: String,
    pub evidence_reply_start: String,
    pub seen: String,
    pub figure: String,
    pub scene: String,
    pub weather: String,
    pub bad_weather: String,
    pub reader_question: String,
    pub reader_refusal: String,
    pub reader_choice: String,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Search {
    pub words: f32,
    pub section_words: f32,
    pub temperature: f32,
    pub clauses: f32,
    pub main_clause: f32,
    pub options: f32,
    pub reranker: f32,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Graph {
    pub section: f32,
    pub references: f32,
    pub with_exceptions: usize,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Thresholds {
    pub writer_parameters: u64,
    pub covered: f32,
    pub worth_asking: f32,
    pub further_rule: f32,
    pub backed_words: f32,
    pub ground: f32,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Weights {
    pub with_reader: crate::cite::RuleFeatures,
    pub with_reranker: crate::cite::RuleFeatures,
    pub with_embedder: crate::cite::RuleFeatures,
    pub choice: crate::cite::OptionFeatures,
    pub choice_with_reader: crate::cite::OptionFeatures,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Words {
    pub vague: Vec<String>,
    pub fair_weather: Vec<String>,
    pub asks_number: Phrases,
    pub circumstances: Phrases,
    pub exception_starts: Phrases,
    pub exceptions: Phrases,
    pub conditions: Phrases,
    pub forbids: Phrases,
    pub permits: Phrases,
    pub requires: Phrases,
    pub waives: Phrases,
    pub yes: Phrases,
    pub no: Phrases,
    pub declines: Phrases,
    pub addresses: Phrases,
    pub parties: Vec<Phrases>,
    pub numbers: Vec<String>,
    pub units: Vec<Phrases>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct FollowUps {
    pub openers: Phrases,
    pub verbs: Vec<String>,
    pub conjunctions: Vec<String>,
    pub prepositions: Vec<String>,
    pub articles: Vec<String>,
    pub pronouns: Vec<String>,
    pub pointers: Vec<String>,
    pub dummies: Vec<String>,
    pub relates: Vec<String>,
    pub aspects: Vec<String>,
    pub plurals: Vec<String>,
    pub alike_in_shape: f32,
    pub alike: f32,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Topics {
    pub picture: Vec<String>,
    pub rules: Vec<String>,
    pub both: Vec<String>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Conduct {
    pub careful: Vec<String>,
    pub careless: Vec<String>,
}

impl Config {
    /// The text of the built-in configuration, to save and edit.
    pub const BUILT_IN: &str = concat!(include_str!("answers.toml"), include_str!("topics.toml"));

    /// Reads a TOML file like [`BUILT_IN`](Self::BUILT_IN). A key that it leaves out keeps its built-in value.
    pub fn read(path: impl AsRef<Path>) -> Result<Self, Error> {
        let path = path.as_ref();
        let config = settings::read(path).and_then(|text| Self::parse(&text));
        config.map_err(|cause| Error::Config { path: path.to_owned(), cause })
    }

    pub(crate) fn built_in() -> Arc<Self> {
        DEFAULT.clone()
    }

    pub(crate) fn digest(&self) -> &str {
        &self.digest
    }

    fn parse(text: &str) -> Result<Self, String> {
        const MAX_EXAMPLES: usize = Classifier::<()>::MAX_EXAMPLES;
        // That table is road-scene's, so that one file can hold all the settings.
        let (config, digest): (Self, _) =
            settings::overlay(Self::BUILT_IN, text, |table| table != "scene")?;

        let Topics { picture, rules, both } = &config.topics;
        if picture.len() + rules.len() + both.len() > MAX_EXAMPLES {
            return Err(format!("`topics` has over {MAX_EXAMPLES} examples"));
        }
        if config.search.temperature <= 0.0 {
            return Err("`search.temperature` is not above 0".into());
        }
        let Prompts { write, evidence, .. } = &config.prompts;
        for (key, prompt) in [("write", write), ("evidence", evidence)] {
            if !prompt.contains("{rules}") {
                return Err(format!("`prompts.{key}` lacks {{rules}}"));
            }
        }
        Ok(Self { digest, ..config })
    }
}

impl Default for Config {
    fn default() -> Self {
        Self::clone(&DEFAULT)
    }
}
