//! Asks a model for one field of a question at a time, and again if the field is malformed.

use std::ops::{ControlFlow, RangeInclusive};

use datasets::Kind;
use rand::RngExt;
use rand::rngs::Xoshiro256PlusPlus;
use vlm_api::{Finish, GenerateOptions, Prompt, Vlm, fill};

use crate::draft::{are_nearly_the_same, overlap, words};
use crate::prompts::{Category, Requests};

const QUESTION_WORDS: RangeInclusive<usize> = 4..=30;
const OPEN_ANSWER_WORDS: RangeInclusive<usize> = 3..=60;
const OPTION_WORDS: RangeInclusive<usize> = 1..=14;
const OPTIONS: usize = 4;
/// With fewer, a guess is right too often. A question of yes or no has its two.
const FEWEST_OPTIONS: usize = 3;

pub(super) enum Fault {
    Malformed(&'static str),
    Model(vlm_api::Error),
}

impl From<vlm_api::Error> for Fault {
    fn from(error: vlm_api::Error) -> Self {
        Self::Model(error)
    }
}

/// A question, its right answers, and for a choice its wrong ones.
#[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
pub(super) struct Written {
    pub(super) question: String,
    pub(super) right: Vec<String>,
    pub(super) wrong: Vec<String>,
}

pub(super) struct Writer<'a> {
    pub(super) model: &'a dyn Vlm,
    pub(super) requests: &'a Requests,
    /// The picture, the clip and its description, or the passage. It comes first, so a local model reads it once.
    pub(super) subject: Prompt,
    pub(super) attempts: usize,
    pub(super) random: Xoshiro256PlusPlus,
}

impl Writer<'_> {
    pub(super) fn write(
        &mut self,
        category: &Category,
        kind: Kind,
        earlier: &[&str],
    ) -> Result<Written, Fault> {
        let question = self.question(category, kind, earlier)?;
        let right = match kind {
            Kind::Open => {
                return Ok(Written {
                    right: vec![self.answer(
                        &question,
                        &self.requests.answer,
                        OPEN_ANSWER_WORDS,
                    )?],
                    question,
                    wrong: Vec::new(),
                });
            }
            Kind::SingleChoice => vec![as_option(&self.answer(
                &question,
                &self.requests.short_answer,
                OPTION_WORDS,
            )?)],
            Kind::MultipleChoice => self.several_answers(&question)?,
        };
        let (right, wrong) = match (kind, words(&right[0])[0].as_str()) {
            (Kind::SingleChoice, "yes") => (vec!["Yes".into()], vec!["No".into()]),
            (Kind::SingleChoice, "no") if !question.starts_with(['W', 'H']) => {
                (vec!["No".into()], vec!["Yes".into()])
            }
            _ => (right.clone(), self.wrong_answers(&question, &right)?),
        };
        Ok(Written { question, right, wrong })
    }

    fn question(
        &mut self,
        category: &Category,
        kind: Kind,
        earlier: &[&str],
    ) -> Result<String, Fault> {
        let examples = if kind == Kind::MultipleChoice {
            &category.examples_with_several
        } else {
            &category.examples
        };
        let is_on_text = self.subject.images().count() + self.subject.videos().count() == 0;
        let request =
            if is_on_text { &self.requests.question_on_text } else { &self.requests.question };
        let mut prompt = self
            .subject
            .clone()
            .text(fill(request, &[("topic", &category.topic), ("examples", &examples.join("\n"))]));
        self.until_sound(|writer, _| {
            let example = &examples[writer.random.random_range(0..examples.len())];
            let opening = example.split(' ').next().unwrap_or_default();
            prompt.reply_start = format!("Question: {opening}");
            let reply = writer.line(&prompt, 0.7, &['?'])?;
            // A server cannot continue a reply, and writes the whole question.
            let whole = if reply.starts_with(' ') { format!("{opening}{reply}") } else { reply };
            let question = whole
                .trim()
                .trim_start_matches("Question:")
                .trim_matches([' ', '"', '*'])
                .to_owned();
            match words(&question).len() {
                _ if !question.ends_with('?') || !question.starts_with(char::is_uppercase) => {
                    Err(Fault::Malformed("the model wrote no question"))
                }
                count if !QUESTION_WORDS.contains(&count) => {
                    Err(Fault::Malformed("the question is too short or too long"))
                }
                _ if earlier.iter().any(|other| are_nearly_the_same(other, &question)) => {
                    Err(Fault::Malformed(REPEATED))
                }
                _ if is_on_text
                    && examples.iter().any(|other| are_nearly_the_same(other, &question)) =>
                {
                    Err(Fault::Malformed("the question is an example's"))
                }
                _ => Ok(question),
            }
        })
    }

    /// The likeliest answer comes first. Only a malformed one is drawn again.
    fn answer(
        &mut self,
        question: &str,
        request: &str,
        length: RangeInclusive<usize>,
    ) -> Result<String, Fault> {
        let prompt = self.subject.clone().text(fill(request, &[("question", question)]));
        self.until_sound(|writer, attempt| {
            let answer = writer.sentence(&prompt, if attempt == 0 { 0.0 } else { 0.7 })?;
            match words(&answer).len() {
                count if !length.contains(&count) => {
                    Err(Fault::Malformed("the answer is too short or too long"))
                }
                _ if answer.ends_with('?') => Err(Fault::Malformed("the answer is a question")),
                _ => Ok(answer),
            }
        })
    }

    fn several_answers(&mut self, question: &str) -> Result<Vec<String>, Fault> {
        let prompt = self
            .subject
            .clone()
            .text(fill(&self.requests.several_answers, &[("question", question)]));
        self.until_sound(|writer, attempt| {
            let (list, mut right) =
                (writer.sentence(&prompt, if attempt == 0 { 0.0 } else { 0.7 })?, Vec::new());
            items(&list).for_each(|item| add_if_new(&mut right, item, &[]));
            right.truncate(OPTIONS / 2);
            if right.len() > 1 && items(&list).all(|item| words(&item).len() < 5) {
                Ok(right)
            } else {
                Err(Fault::Malformed("the model named fewer than two answers"))
            }
        })
    }

    /// The model does not see the subject, so its guesses fit the question and are seldom true.
    fn wrong_answers(&mut self, question: &str, right: &[String]) -> Result<Vec<String>, Fault> {
        let (mut wrong, requests) = (Vec::new(), &self.requests.wrong_answer);
        let is_number = |text: &str| text.parse::<f64>().is_ok();
        for request in requests.iter().cycle().take(self.attempts * OPTIONS) {
            let taken = [right, &wrong].concat().join("; ");
            let prompt =
                Prompt::new().text(fill(request, &[("question", question), ("taken", &taken)]));
            let guess = match self.sentence(&prompt, 1.1) {
                Err(Fault::Malformed(_)) => continue,
                guess => guess?,
            };
            let guess = if right.len() > 1 {
                items(&guess).next().unwrap_or_default()
            } else {
                as_option(&guess)
            };
            let is_bare = matches!(words(&guess).first().map(String::as_str), Some("yes" | "no"));
            // An option of another form or length gives the right one away.
            if !is_bare
                && is_number(&guess) == is_number(&right[0])
                && words(&guess).len() <= 2 * words(&right[0]).len() + 2
            {
                add_if_new(&mut wrong, guess, right);
            }
            if right.len() + wrong.len() == OPTIONS {
                break;
            }
        }
        if right.len() + wrong.len() >= FEWEST_OPTIONS {
            Ok(wrong)
        } else {
            Err(Fault::Malformed("the model found too few wrong answers"))
        }
    }

    fn until_sound<T>(
        &mut self,
        mut attempt: impl FnMut(&mut Self, usize) -> Result<T, Fault>,
    ) -> Result<T, Fault> {
        (1..self.attempts).fold(attempt(self, 0), |outcome, number| match outcome {
            Err(Fault::Malformed(_)) => attempt(self, number),
            done => done,
        })
    }

    fn sentence(&mut self, prompt: &Prompt, temperature: f32) -> Result<String, Fault> {
        let line = self.line(prompt, temperature, &[])?;
        let line = line.trim().trim_start_matches("Answer:").trim_matches([' ', '"', '*']);
        Ok(line.split_inclusive(". ").next().unwrap_or_default().trim().to_owned())
    }

    /// The reply up to the end of its first line or sentence, or up to one of `ends`.
    fn line(&mut self, prompt: &Prompt, temperature: f32, ends: &[char]) -> Result<String, Fault> {
        let mut options = GenerateOptions::default().with_max_tokens(64);
        (options.temperature, options.top_p, options.seed) =
            (temperature, 0.9, self.random.random::<u32>().into());
        let end_of = |text: &str| {
            let start = text.len() - text.trim_start().len();
            let marked = text[start..].find(ends).map(|at| at + 1);
            marked
                .into_iter()
                .chain(text[start..].find('\n'))
                .chain(text[start..].find(". ").map(|at| at + 1).filter(|_| ends.is_empty()))
                .min()
                .map(|at| start + at)
        };
        let mut seen = String::new();
        let answer = self.model.stream(prompt, &options, &mut |piece| {
            seen += piece;
            if end_of(&seen).is_some() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        })?;
        match end_of(&answer.text) {
            Some(end) => Ok(answer.text[..end].to_owned()),
            None if answer.finish == Finish::Length => Err(Fault::Malformed("the model ran on")),
            None => Ok(answer.text),
        }
    }
}

pub(super) const REPEATED: &str = "the question is nearly the same as an earlier one";

fn as_option(text: &str) -> String {
    let mut letters = text.trim().trim_end_matches('.').chars();
    letters.next().into_iter().flat_map(char::to_uppercase).chain(letters).collect()
}

fn items(list: &str) -> impl Iterator<Item = String> {
    list.split([',', ';'])
        .flat_map(|part| part.split(" and "))
        .map(as_option)
        .filter(|item| !item.is_empty())
}

fn add_if_new(options: &mut Vec<String>, option: String, others: &[String]) {
    if OPTION_WORDS.contains(&words(&option).len())
        && !options.iter().chain(others).any(|other| overlap(other, &option))
    {
        options.push(option);
    }
}
