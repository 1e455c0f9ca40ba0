//! The flags and the progress of `ask --each`.

use std::path::{Path, PathBuf};

use anyhow::ensure;
use roadvqa::survey::{Event, Shard, Survey};
use safekeep::Journal;
use vlm_api::Vlm;

use crate::commands::ask::not_blank;
use crate::output::{self, Meter};

/// How many of the files that are left out are named.
const NAMED: usize = 3;

#[derive(clap::Args)]
#[command(next_help_heading = "Many files")]
pub(crate) struct SurveyFlags {
    /// Ask of every picture and clip in these files and folders, into a table; a rerun resumes
    #[arg(long, value_name = "PATH", num_args = 1.., requires_all = ["questions", "out"], conflicts_with_all = ["images", "video", "draw", "anchors", "json"])]
    each: Vec<PathBuf>,
    /// What to ask of each; repeat for several
    #[arg(long = "question", value_name = "TEXT", num_args = 1.., requires = "each", conflicts_with = "question", value_parser = not_blank)]
    questions: Vec<String>,
    /// The table, as .csv or .jsonl
    #[arg(long, value_name = "FILE", requires = "each", conflicts_with = "question")]
    out: Option<PathBuf>,
    /// Take only share I of N of the files, counted from 1
    #[arg(long, value_name = "I/N", requires = "each", conflicts_with = "question")]
    shard: Option<Shard>,
    /// Replace a finished table
    #[arg(long, requires = "each", conflicts_with = "question")]
    force: bool,
}

impl SurveyFlags {
    fn out(&self) -> &Path {
        self.out.as_deref().expect("clap requires it with --each")
    }

    pub(crate) fn open<'a>(
        &self,
        inputs: impl Iterator<Item = &'a PathBuf>,
    ) -> anyhow::Result<Survey> {
        safekeep::protect_inputs([self.out()], inputs)?;
        let mut survey = Survey::new(&self.each, self.questions.clone(), self.out())?;
        if !self.force {
            Journal::<()>::protect_finished(self.out())?;
        }
        survey.shard = self.shard;
        Ok(survey)
    }

    pub(crate) fn run(&self, survey: &Survey, model: &dyn Vlm) -> anyhow::Result<()> {
        let mut meter = Meter::default();
        let outcome = survey.run(model, &mut |event| match event {
            Event::Ignored(files) => {
                let named =
                    Vec::from_iter(files.iter().take(NAMED).map(|file| file.display().to_string()))
                        .join(", ");
                meter.note(format_args!(
                    "warning: left out, as neither picture nor clip: {named} ({} in all)",
                    files.len()
                ));
            }
            Event::Resumed(done) => meter.note(format_args!("Resuming after {done} files")),
            Event::Progress(done, total) => meter.show("Asking", done, total, ""),
            Event::Failed(file, cause) => {
                meter.note(format_args!("warning: {}: {cause}", file.display()))
            }
            _ => {}
        })?;
        output::note(format_args!("Wrote {} rows to {}", outcome.files, self.out().display()));
        ensure!(
            outcome.failed == 0,
            "{} of the files got no answers; a rerun tries only those again",
            outcome.failed
        );
        Ok(())
    }
}
