//! Runs of scripted models, from the dataset's file to the page.

mod asking;
mod comparing;
mod page;
mod resuming;
mod scoring;

use std::fs;
use std::path::PathBuf;
use std::sync::Mutex;

use datasets::ReadOptions;
use serde_json::{Value, json};
use tempfile::TempDir;
use vlm_api::{Answer, GenerateOptions, OnText, OptionScores, Prompt, Vlm};
use vqa_eval::{Dataset, Error, Prediction, ReportOptions, Run, RunOptions, Scores};
use vqa_metrics::Metric;

type Reply = Box<dyn Fn(&Prompt) -> Result<Answer, vlm_api::Error> + Send + Sync>;

/// A model that replies by a rule, and keeps what it was asked.
struct Scripted {
    name: &'static str,
    reply: Reply,
    logits: Option<fn(&Prompt) -> Vec<f32>>,
    asked: Mutex<Vec<Prompt>>,
}

impl Scripted {
    fn new(
        reply: impl Fn(&Prompt) -> Result<Answer, vlm_api::Error> + Send + Sync + 'static,
    ) -> Self {
        Self { name: "scripted", reply: Box::new(reply), logits: None, asked: Mutex::default() }
    }

    fn saying(text: &'static str) -> Self {
        Self::new(move |_| Ok(Answer::new(text)))
    }

    /// Replies with the question itself, or fails if that is "fail".
    fn echo() -> Self {
        Self::new(|prompt| match prompt.question() {
            question if question == "fail" => Err(vlm_api::Error::other("the server is down")),
            question => Ok(Answer::new(question)),
        })
    }

    fn questions(&self) -> Vec<String> {
        self.asked.lock().unwrap().iter().map(Prompt::question).collect()
    }
}

impl Vlm for Scripted {
    fn name(&self) -> &str {
        self.name
    }

    fn stream(
        &self,
        prompt: &Prompt,
        _: &GenerateOptions,
        _: OnText,
    ) -> Result<Answer, vlm_api::Error> {
        self.asked.lock().unwrap().push(prompt.clone());
        (self.reply)(prompt)
    }

    fn score_options(&self, prompt: &Prompt) -> Result<OptionScores, vlm_api::Error> {
        let unable =
            vlm_api::Error::Unsupported { model: self.name.into(), ability: "score options" };
        Ok(OptionScores::from_logits(&self.logits.ok_or(unable)?(prompt)))
    }
}

/// A scratch folder with `data.jsonl`, `red.png` and `blue.png` in it.
struct Bench(TempDir);

impl Bench {
    fn new(samples: impl IntoIterator<Item = Value>) -> Self {
        let bench = Self(tempfile::tempdir().unwrap());
        bench.write_samples(samples);
        bench.paint("red.png", 40, [200, 0, 0]);
        bench.paint("blue.png", 800, [0, 0, 200]);
        bench
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    fn write_samples(&self, samples: impl IntoIterator<Item = Value>) {
        let lines: String = samples.into_iter().map(|sample| format!("{sample}\n")).collect();
        fs::write(self.path("data.jsonl"), lines).unwrap();
    }

    fn paint(&self, name: &str, width: u32, colour: [u8; 3]) {
        image::RgbImage::from_pixel(width, width / 2, colour.into()).save(self.path(name)).unwrap();
    }

    fn dataset(&self) -> Dataset {
        Dataset::open(self.path("data.jsonl"), &ReadOptions::default()).unwrap()
    }

    fn predict(
        &self,
        out: &str,
        model: &Scripted,
        options: &RunOptions,
    ) -> Result<Vec<Prediction>, Error> {
        let dataset = self.dataset();
        let run = Run::predict(self.path(out), &dataset, model, options, &mut |_| {})?;
        Ok(run.predictions().cloned().collect())
    }

    /// Predicts with the default options, and reports.
    fn evaluate(&self, out: &str, model: &Scripted, options: &ReportOptions) -> Scores {
        self.predict(out, model, &RunOptions::default()).unwrap();
        self.report(out, options).unwrap()
    }

    fn report(&self, out: &str, options: &ReportOptions) -> Result<Scores, Error> {
        Run::open(self.path(out), &self.dataset())?.report(options, &mut |_| {})
    }
}

/// A question with three options. [`Scripted::echo`] replies to it with `question`.
fn choice(id: impl ToString, question: &str, right: &[&str]) -> Value {
    json!({"id": id.to_string(), "question": question, "options": ["Stop", "Go", "Wait"], "answers": right})
}

fn with(mut sample: Value, more: Value) -> Value {
    sample.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    sample
}

fn run_options(change: impl FnOnce(&mut RunOptions)) -> RunOptions {
    let mut options = RunOptions::default();
    change(&mut options);
    options
}

/// With no metric that would download a table.
fn offline<'a>() -> ReportOptions<'a> {
    let mut options = ReportOptions::default();
    options.open.metrics = vec![Metric::Rouge1F, Metric::RougeLF, Metric::Bleu4];
    options
}

#[track_caller]
fn assert_fails_with<T>(result: Result<T, Error>, expected: &str) {
    let message = result.err().expect("it fails").to_string();
    assert!(message.contains(expected), "{message}");
}
