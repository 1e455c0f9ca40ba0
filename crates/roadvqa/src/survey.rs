//! Asks the same questions of every picture and clip in some folders, into one table.
//!
//! ```no_run
//! use roadvqa::Assistant;
//! use roadvqa::survey::Survey;
//!
//! let survey = Survey::new(&["photos/".into()], vec!["How many buses are there?".into()], "buses.csv".as_ref())?;
//! let outcome = survey.run(&Assistant::builder().build()?, &mut |_| {})?;
//! println!("{} files, of which {} failed", outcome.files, outcome.failed);
//! # Ok::<(), roadvqa::Error>(())
//! ```

use std::collections::BTreeMap;
use std::io::Write;
use std::num::NonZero;
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};

use road_scene::SceneConfig;
use safekeep::{Digest, Journal};
use serde::{Deserialize, Serialize};
use serde_json::json;
use vlm_api::{GenerateOptions, Image, Passage, Prompt, Status, Value, Video, Vlm};
pub use vqa_eval::Shard;

use crate::files::{self, Listing};
use crate::table::{Format, csv_header, csv_line, json_line};
use crate::{Error, Report};

/// After so many files in a row of which the model answers nothing, it is taken to be out of order.
const MOST_FAILURES: usize = 20;

/// Questions, the files that they are asked of, and the table to write.
#[non_exhaustive]
pub struct Survey {
    /// What each prompt starts from: any system message and options.
    pub prompt: Prompt,
    /// How the model writes. Its switch stops the survey, which then resumes.
    pub generate: GenerateOptions,
    /// The words by which a bare model's reply is read as a count, a yes or a no.
    pub config: SceneConfig,
    /// Take only this share of the files.
    pub shard: Option<Shard>,
    /// How many files are asked about at once.
    pub concurrency: NonZero<usize>,
    listing: Listing,
    questions: Vec<String>,
    out: PathBuf,
    format: Format,
}

/// News of a survey.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Event<'a> {
    /// These files are neither pictures nor clips by their names, and are left out.
    Ignored(&'a [PathBuf]),
    /// So many files were answered by an earlier run.
    Resumed(usize),
    /// So many of so many files are done.
    Progress(usize, usize),
    /// A file got no answers, and why. The survey goes on.
    Failed(&'a Path, &'a str),
}

/// How a survey ended.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Outcome {
    /// The rows of the table.
    pub files: usize,
    /// Those that hold an error in place of answers.
    pub failed: usize,
}

#[derive(Serialize, Deserialize)]
struct Cell {
    question: String,
    value: Option<Value>,
    answer: String,
    status: Status,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    passages: Vec<Passage>,
}

/// A file's answers, after the hash of the content that they are about.
type Saved = (String, Vec<Cell>);

enum Failure {
    File(String),
    Model(String),
}

impl Survey {
    /// Finds the files. `out` ends in `.csv` or `.jsonl`, and is replaced once every file has been asked about.
    pub fn new(paths: &[PathBuf], questions: Vec<String>, out: &Path) -> Result<Self, Error> {
        let (format, listing) = (Format::of(out)?, files::list(paths)?);
        safekeep::protect_inputs([out], &listing.media)?;
        safekeep::check_writable(out)?;
        if listing.media.is_empty() {
            let paths = crate::error::listed(paths);
            return Err(Error::Survey(format!("found no picture or clip in {paths}")));
        }
        if questions.is_empty()
            || (1..questions.len()).any(|place| questions[..place].contains(&questions[place]))
        {
            return Err(Error::Survey("a survey needs questions, and each only once".into()));
        }
        Ok(Self {
            prompt: Prompt::new(),
            generate: GenerateOptions::default(),
            config: SceneConfig::default(),
            shard: None,
            concurrency: NonZero::<usize>::MIN,
            listing,
            questions,
            out: out.to_owned(),
            format,
        })
    }

    /// Answers are saved beside the table as they come. After a kill, or failures, the same survey asks only what is left.
    pub fn run(&self, model: &dyn Vlm, on_event: &mut dyn FnMut(Event)) -> Result<Outcome, Error> {
        let Listing { media, others, unreadable } = &self.listing;
        let own = media
            .iter()
            .enumerate()
            .filter(|&(place, _)| self.shard.is_none_or(|shard| shard.holds(place)));
        let files: Vec<&PathBuf> = own.map(|(_, file)| file).collect();
        let asked = json!([
            self.questions,
            self.prompt.options,
            self.prompt.history.first().map(|system| system.text())
        ]);
        let identity =
            model.identity().with("questions", asked).with("decoding", json!(self.generate));
        let mut journal = Journal::<Saved>::beside(&self.out, identity)?;
        if !others.is_empty() {
            on_event(Event::Ignored(others));
        }
        unreadable.iter().for_each(|(path, cause)| on_event(Event::Failed(path, cause)));

        let is_done = |file: &&PathBuf| {
            journal.get(&key(file)).is_some_and(|(saved, _)| {
                Digest::of_file(file).is_ok_and(|now| now.to_string() == *saved)
            })
        };
        let left: Vec<&PathBuf> = files.iter().copied().filter(|file| !is_done(file)).collect();
        let (mut done, mut in_a_row, mut errors) = (files.len() - left.len(), 0, BTreeMap::new());
        if done > 0 {
            on_event(Event::Resumed(done));
        }
        on_event(Event::Progress(done, files.len()));
        vlm_api::concurrently(
            left.into_iter(),
            self.concurrency,
            |file| (file, self.ask(model, file)),
            |(file, outcome)| {
                if self.generate.cancel.is_cancelled() {
                    return Err(Error::Survey("the survey was cancelled".into()));
                }
                in_a_row = match outcome {
                    Ok(_) => 0,
                    Err(Failure::File(_)) => in_a_row,
                    Err(Failure::Model(_)) => in_a_row + 1,
                };
                match outcome {
                    Ok(saved) => journal.add(key(file), saved)?,
                    Err(Failure::Model(cause)) if in_a_row == MOST_FAILURES => {
                        return Err(Error::Survey(format!(
                            "the model answered none of {MOST_FAILURES} files in a row: {cause}"
                        )));
                    }
                    Err(Failure::File(cause) | Failure::Model(cause)) => {
                        on_event(Event::Failed(file, errors.entry(file).or_insert(cause)))
                    }
                }
                done += 1;
                on_event(Event::Progress(done, files.len()));
                Ok(())
            },
        )?;

        safekeep::replace(&self.out, |table| {
            table.write_all(&self.header())?;
            files.iter().try_for_each(|file| {
                let error = errors.get(file);
                let cells = journal
                    .get(&key(file))
                    .filter(|_| error.is_none())
                    .map_or(&[][..], |(_, cells)| cells);
                table.write_all(&self.row(file, cells, error))
            })
        })?;
        if errors.is_empty() && unreadable.is_empty() {
            journal.remove()?;
        }
        Ok(Outcome { files: files.len(), failed: errors.len() + unreadable.len() })
    }

    fn ask(&self, model: &dyn Vlm, file: &Path) -> Result<Saved, Failure> {
        let open = || -> Result<_, Box<dyn std::error::Error>> {
            let prompt = self.prompt.clone();
            let prompt = match Video::is_named_as_one(file) {
                true => prompt.video(Video::open(file)?),
                false => prompt.image(Image::open_file(file)?),
            };
            Ok((Digest::of_file(file)?.to_string(), prompt))
        };
        let (digest, prompt) = open().map_err(|error| Failure::File(error.to_string()))?;
        let cell = |question: &String| {
            let report =
                Report::ask(model, &prompt.clone().text(question), &self.generate, &mut |_| {
                    ControlFlow::Continue(())
                });
            let Report { answer, value, status, sources, choices, .. } =
                report.map_err(|error| match error {
                    vlm_api::Error::Image(_) | vlm_api::Error::Video(_) => {
                        Failure::File(error.to_string())
                    }
                    _ => Failure::Model(error.to_string()),
                })?;
            let value = value.or_else(|| {
                self.config
                    .value_of(question, &answer)
                    .filter(|_| status == Status::Answered && choices.is_empty())
            });
            let passages = sources.passages.into_iter().filter(|passage| passage.cited).collect();
            Ok(Cell {
                question: question.clone(),
                value,
                answer: answer.trim().to_owned(),
                status,
                passages,
            })
        };
        Ok((digest, self.questions.iter().map(cell).collect::<Result<_, _>>()?))
    }

    fn header(&self) -> Vec<u8> {
        let of_questions = self.questions.iter().flat_map(|question| {
            ["", " (status)", " (answer)"].map(|part| json!(format!("{question}{part}")))
        });
        let columns = [json!("file")].into_iter().chain(of_questions).chain([json!("error")]);
        if self.format == Format::Csv { csv_header(columns) } else { Vec::new() }
    }

    fn row(&self, file: &Path, cells: &[Cell], error: Option<&String>) -> Vec<u8> {
        let file = json!(file.to_string_lossy());
        if self.format == Format::JsonLines {
            return json_line(&json!({"file": file, "answers": cells, "error": error}));
        }
        let columns = |place: usize| match cells.get(place) {
            Some(Cell { value, answer, status, .. }) => {
                let text = matches!(status, Status::Answered | Status::Quoted).then_some(answer);
                [
                    value.map_or_else(|| json!(text), |value| json!(value)),
                    json!(status),
                    json!(answer),
                ]
            }
            None => Default::default(),
        };
        csv_line(
            [file]
                .into_iter()
                .chain((0..self.questions.len()).flat_map(columns))
                .chain([json!(error)]),
        )
    }
}

impl std::fmt::Debug for Survey {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter
            .debug_struct("Survey")
            .field("questions", &self.questions)
            .field("out", &self.out)
            .finish_non_exhaustive()
    }
}

/// Unlike a lossy name, this tells apart files whose names are not UTF-8.
fn key(file: &Path) -> String {
    format!("{file:?}")
}
