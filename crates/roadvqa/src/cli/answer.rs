//! Asks one question and prints its answer, for `ask` and `chat`.

use std::io;
use std::ops::ControlFlow;

use roadvqa::Report;
use vlm_api::{Finish, GenerateOptions, Prompt, Status, Step, Vlm};

use crate::{citations, output};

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
        let mut shown = Ok(());
        let report = Report::ask(model, prompt, options, &mut |text| {
            shown = show(text);
            if shown.is_ok() { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        })?;
        shown?;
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
