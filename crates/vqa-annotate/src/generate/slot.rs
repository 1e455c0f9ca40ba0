//! One try at a question: its subject, category and kind all follow from its number.

use datasets::{Kind, Sample};
use rand::SeedableRng;
use rand::rngs::Xoshiro256PlusPlus;
use serde::{Deserialize, Serialize};
use serde_json::json;
use vlm_api::{Image, Prompt, Video, option_letter};

use super::fields::{Fault, Writer, Written};
use super::judge::Judge;
use super::{Author, GenerateOptions};
use crate::material::{Content, Subject};
use crate::{Draft, Error};

#[derive(Clone, Copy)]
pub(super) struct Slot<'a> {
    pub(super) number: usize,
    pub(super) subject: &'a Subject,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Outcome {
    Made(Box<Made>),
    /// Why no attempt was sound.
    Malformed(String),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Made {
    pub(super) written: Written,
    task: String,
    category: String,
    description: Option<String>,
    pub(super) objection: Option<String>,
    pub(super) score: Option<f32>,
}

pub(super) fn random(seed: u64, purpose: &str) -> Xoshiro256PlusPlus {
    Xoshiro256PlusPlus::from_seed(blake3::hash(format!("{seed} {purpose}").as_bytes()).into())
}

impl Slot<'_> {
    pub(super) fn id(self) -> String {
        format!("{}-{}", self.subject.name, self.number + 1)
    }

    /// What its outcome is saved under. A file that has changed under its name is another subject.
    pub(super) fn key(self) -> String {
        format!("{} {}", self.id(), self.subject.digest())
    }

    pub(super) fn fill(
        self,
        author: Author,
        options: &GenerateOptions,
        earlier: &[&str],
        is_scored: bool,
    ) -> Result<Outcome, Error> {
        let (requests, source) = (&options.prompts.requests, self.subject.source());
        let kind = options.kinds[self.number % options.kinds.len()];
        let categories =
            options.prompts.categories.iter().filter(|category| category.source == source);
        let categories: Vec<_> = categories
            .filter(|category| {
                kind != Kind::MultipleChoice || !category.examples_with_several.is_empty()
            })
            .collect();
        if categories.is_empty() {
            return Ok(Outcome::Malformed(format!(
                "the prompts have no category with {kind} questions for this source"
            )));
        }
        // The second term keeps a category from always meeting the same kind.
        let category = categories[(self.number
            + self.number / (categories.len() * options.kinds.len()))
            % categories.len()];

        let (subject, description) = self.shown(author, &requests.describe)?;
        let random = random(options.seed, &self.id());
        let mut writer = Writer {
            model: author.writer,
            requests,
            subject,
            attempts: options.attempts.get(),
            random,
        };
        let written = match writer.write(category, kind, earlier) {
            Ok(written) => written,
            Err(Fault::Malformed(reason)) => return Ok(Outcome::Malformed(reason.into())),
            Err(Fault::Model(error)) => return Err(error.into()),
        };
        let judge = Judge { model: author.judge, requests, subject: &writer.subject };
        let (objection, score) =
            (judge.objection(&written)?, is_scored.then(|| judge.score(&written)).transpose()?);
        Ok(Outcome::Made(Box::new(Made {
            written,
            task: category.task.clone(),
            category: category.name.clone(),
            description,
            objection,
            score,
        })))
    }

    /// The start of every prompt, and for a clip the description in it.
    fn shown(
        self,
        author: Author,
        describe: &str,
    ) -> Result<(Prompt, Option<String>), vlm_api::Error> {
        Ok(match &self.subject.content {
            Content::Picture => (Prompt::new().image(Image::open(&self.subject.path)?), None),
            Content::Passage { text, .. } => {
                (Prompt::new().text(format!("Text: {text}\n\n")), None)
            }
            Content::Clip => {
                let clip = Prompt::new().video(Video::open(&self.subject.path)?);
                let options = vlm_api::GenerateOptions::default().with_max_tokens(80);
                let text = author.writer.generate(&clip.clone().text(describe), &options)?.text;
                let description =
                    text.rfind('.').map_or(&text[..], |end| &text[..=end]).trim().to_owned();
                (clip.text(format!("{description}\n\n")), Some(description))
            }
        })
    }
}

impl Made {
    /// The right answers go to the places in `right`, which are in order.
    pub(super) fn draft(&self, right: &[usize]) -> Draft {
        let Written { question, right: answers, wrong } = self.written.clone();
        let mut draft = Draft {
            question,
            options: wrong,
            answers,
            task: Some(self.task.clone()),
            category: Some(self.category.clone()),
        };
        if !draft.options.is_empty() {
            for (&place, answer) in right.iter().zip(&mut draft.answers) {
                draft.options.insert(place, std::mem::replace(answer, option_letter(place).into()));
            }
        }
        draft
    }

    /// Notes where the sample is from, and what was checked.
    pub(super) fn record(&self, sample: &mut Sample, author: Author) {
        let verdict = if self.objection.is_some() { "objected" } else { "agreed" };
        let mut checks =
            json!({"rules": "passed", "judge": verdict, "judge_model": author.judge.name()});
        if let Some(objection) = &self.objection {
            checks["objection"] = json!(objection);
        }
        sample
            .extra
            .extend([("model".into(), json!(author.writer.name())), ("checks".into(), checks)]);
        if let Some(description) = &self.description {
            sample.extra["source"]["description"] = json!(description);
        }
    }
}
