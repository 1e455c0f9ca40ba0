//! A question with its answers, and the rules that it must pass.

use std::collections::HashSet;

use datasets::Sample;
use serde::{Deserialize, Serialize};
use vlm_api::{Prompt, option_letter};

/// Two texts are nearly the same if this share of their words is.
const NEARLY: f64 = 0.8;

/// The part of a sample that a model writes and a person revises.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Draft {
    /// The question, without its options.
    pub question: String,
    /// None for an open question.
    pub options: Vec<String>,
    /// The right options' letters, or the reference texts.
    pub answers: Vec<String>,
    /// The broad group of questions.
    pub task: Option<String>,
    /// The narrow group of questions.
    pub category: Option<String>,
}

impl Draft {
    pub(crate) fn of(sample: &Sample) -> Self {
        let Sample { question, options, answers, task, category, .. } = sample.clone();
        Self { question, options, answers, task, category }
    }

    pub(crate) fn onto(self, mut sample: Sample) -> Sample {
        Self {
            question: sample.question,
            options: sample.options,
            answers: sample.answers,
            task: sample.task,
            category: sample.category,
        } = self;
        sample
    }

    /// The rules for any sample, whoever wrote it.
    pub(crate) fn check(&self) -> Result<(), &'static str> {
        let is_blank = |text: &String| text.trim().is_empty();
        let letters: Vec<String> =
            (0..self.options.len()).map(|index| option_letter(index).into()).collect();
        let distinct = |texts: &[String]| {
            texts
                .iter()
                .map(|text| text.trim().trim_end_matches('.').to_lowercase())
                .collect::<HashSet<_>>()
                .len()
        };
        let is_choice = !self.options.is_empty();
        let faults = [
            (is_blank(&self.question), "the question is empty"),
            (self.options.iter().any(is_blank), "an option is empty"),
            (self.options.len() == 1, "there is only one option"),
            (self.options.len() > Prompt::MAX_OPTIONS, "there are more options than letters"),
            (distinct(&self.options) < self.options.len(), "two options are the same"),
            (self.answers.is_empty() || self.answers.iter().any(is_blank), "there is no answer"),
            (
                is_choice && !self.answers.iter().all(|answer| letters.contains(answer)),
                "an answer is not the letter of an option",
            ),
            (
                is_choice && !self.answers.is_sorted_by(|a, b| a < b),
                "the right letters are repeated or out of order",
            ),
        ];
        faults.into_iter().find(|&(is_there, _)| is_there).map_or(Ok(()), |(_, fault)| Err(fault))
    }
}

pub(crate) fn words(text: &str) -> Vec<String> {
    text.split(|c: char| !c.is_alphanumeric())
        .filter(|word| !word.is_empty())
        .map(str::to_lowercase)
        .collect()
}

pub(crate) fn are_nearly_the_same(first: &str, second: &str) -> bool {
    let [first, second] = [first, second].map(|text| HashSet::<_>::from_iter(words(text)));
    first.intersection(&second).count() as f64 >= NEARLY * first.union(&second).count() as f64
}

/// Whether one says all that the other does, so that both cannot be options of one question.
pub(crate) fn overlap(first: &str, second: &str) -> bool {
    let stems = |text| {
        words(text).iter().map(|word| word.trim_end_matches('s').to_owned()).collect::<HashSet<_>>()
    };
    stems(first).is_subset(&stems(second))
        || stems(second).is_subset(&stems(first))
        || are_nearly_the_same(first, second)
}
