//! Asks one question and prints its answer, for `ask` and `chat`.

use std::io;
use std::ops::ControlFlow;

use anyhow::Context;
use serde::Serialize;
use vlm_api::{
    Answer, Finish, GenerateOptions, Observation, Prompt, Seconds, Sources, Status, Step, Tokens,
    Vlm, option_letter,
};

use crate::{citations, output};

#[derive(Serialize)]
pub(crate) struct Report {
    pub(crate) answer: String,
    pub(crate) status: Status,
    choices: Vec<char>,
    probabilities: Vec<f32>,
    finish: Finish,
    #[serde(flatten)]
    sources: Sources,
    pub(crate) observations: Vec<Observation>,
    tokens: Tokens,
    pub(crate) seconds: Times,
    warnings: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    steps: Vec<Step>,
}

impl From<Answer> for Report {
    fn from(answer: Answer) -> Self {
        let Answer {
            text,
            status,
            finish,
            sources,
            observations,
            tokens,
            seconds,
            warnings,
            steps,
            ..
        } = answer;
        Self {
            answer: text,
            status,
            choices: Vec::new(),
            probabilities: Vec::new(),
            finish,
            sources,
            observations,
            tokens,
            seconds: Times { load: 0.0, answering: seconds },
            warnings,
            steps,
        }
    }
}

#[derive(Serialize)]
pub(crate) struct Times {
    pub(crate) load: f64,
    #[serde(flatten)]
    pub(crate) answering: Seconds,
}

/// Prints an answer as it is written, and then its sources; or all as one line of JSON.
pub(crate) struct Printer {
    pub(crate) json: bool,
    pub(crate) bare: bool,
}

impl Printer {
    pub(crate) fn ask(
        &self,
        model: &dyn Vlm,
        prompt: &Prompt,
        options: &GenerateOptions,
    ) -> anyhow::Result<Report> {
        let waiting = output::spinner("Looking");
        let show = |text: &str| -> io::Result<()> {
            // Clearing it again would wipe the line that the answer is on.
            if !waiting.is_finished() {
                waiting.finish_and_clear();
            }
            if self.json { Ok(()) } else { write!(output::Stdout, "{text}") }
        };
        let report = if prompt.options.is_empty() {
            let mut shown = Ok(());
            let answer = model.stream(prompt, options, &mut |text| {
                shown = show(text);
                if shown.is_ok() { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
            })?;
            shown?;
            answer.into()
        } else {
            let scores = model.score_options(prompt)?;
            let best = scores.best().context("the model scored no option")?;
            let probabilities = scores.probabilities.clone();
            let answer = scores.into_answer(&prompt.options);
            show(&answer.text)?;
            Report { choices: vec![option_letter(best)], probabilities, ..answer.into() }
        };
        show("\n")?;
        output::warn(&report.warnings);
        Ok(report)
    }

    /// Prints what follows the answer's text.
    pub(crate) fn finish(&self, report: &Report) -> anyhow::Result<()> {
        let is_choice = !report.choices.is_empty();
        if report.status == Status::CannotTell && is_choice {
            output::note("The picture does not settle this, so the choice is a guess.");
        }
        // A choice, or an unchecked reply, does not say so itself.
        if report.status == Status::NotCovered && (self.bare || is_choice) {
            output::note(citations::NOTHING_FOUND);
        }
        if self.json {
            return output::json_line(report);
        }
        if report.finish == Finish::Length {
            output::note(
                "warning: the answer was cut short by --max-tokens, --sentences or the model's context",
            );
        }
        citations::print_cited(&report.answer, &report.sources)?;
        for Step { name, detail, .. } in &report.steps {
            output::note(format_args!("\n{name}: {}", detail.replace('\n', "\n    ")));
        }
        Ok(())
    }
}
