use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use serde::Deserialize;

use crate::Error;

const MAX_FILE_BYTES: u64 = 1 << 20;

/// What a model is told when it writes and judges questions: the requests, and each category with its examples.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Prompts {
    pub(crate) requests: Requests,
    #[serde(rename = "category")]
    pub(crate) categories: Vec<Category>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Requests {
    pub(crate) describe: String,
    pub(crate) question: String,
    pub(crate) question_on_text: String,
    pub(crate) answer: String,
    pub(crate) short_answer: String,
    pub(crate) several_answers: String,
    pub(crate) wrong_answer: Vec<String>,
    pub(crate) judge: String,
    pub(crate) score: String,
    pub(crate) score_levels: Vec<String>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Category {
    pub(crate) source: Source,
    pub(crate) task: String,
    pub(crate) name: String,
    pub(crate) topic: String,
    pub(crate) examples: Vec<String>,
    /// Of questions that have several right answers.
    #[serde(default)]
    pub(crate) examples_with_several: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Source {
    Picture,
    Clip,
    Document,
}

impl Prompts {
    /// The text of the built-in prompts, to save and edit.
    pub const BUILT_IN: &str = include_str!("prompts.toml");

    /// Reads a TOML file like [`BUILT_IN`](Self::BUILT_IN). Any request that it leaves out is the built-in one, and
    /// so are the categories if it has none.
    pub fn read(path: impl AsRef<Path>) -> Result<Self, Error> {
        let path = path.as_ref();
        let text =
            File::open(path).and_then(|file| io::read_to_string(file.take(MAX_FILE_BYTES + 1)));
        let text = text.map_err(|error| Error::file(path, error))?;
        if text.len() as u64 > MAX_FILE_BYTES {
            return Err(Error::file(path, "it is over 1 MiB, and so no file of prompts"));
        }
        Self::parse(&text).map_err(|reason| Error::file(path, reason))
    }

    fn parse(text: &str) -> Result<Self, String> {
        let mut merged: toml::Table =
            Self::BUILT_IN.parse().expect("the built-in prompts are TOML");
        for (key, value) in text.parse::<toml::Table>().map_err(|error| error.to_string())? {
            match (merged.get_mut(&key), value) {
                (Some(toml::Value::Table(requests)), toml::Value::Table(given)) => {
                    requests.extend(given)
                }
                (_, value) => drop(merged.insert(key, value)),
            }
        }
        let prompts: Self =
            merged.try_into().map_err(|error| error.to_string().trim().replace('\n', " "))?;
        match prompts.categories.iter().find(|category| category.examples.is_empty()) {
            Some(category) => Err(format!("the category {} has no example", category.name)),
            None if prompts.requests.wrong_answer.is_empty() => {
                Err("wrong_answer has no request".into())
            }
            None if prompts.requests.score_levels.len() < 2 => {
                Err("score_levels needs two levels or more".into())
            }
            None => Ok(prompts),
        }
    }
}

impl Default for Prompts {
    fn default() -> Self {
        Self::parse("").expect("the built-in prompts are valid")
    }
}

#[cfg(test)]
mod tests {
    use datasets::Benchmark;

    use super::*;

    #[test]
    fn every_category_of_both_papers_has_a_prompt() {
        let prompts = Prompts::default();
        for task in Benchmark::ALL.iter().flat_map(|benchmark| benchmark.tasks()) {
            for name in task.categories {
                assert!(
                    prompts.categories.iter().any(|own| own.task == task.name && own.name == *name),
                    "{name}"
                );
            }
        }
    }
}
