//! A run's files, written so that a kill at any moment leaves them usable.

use std::io::Write;
use std::path::{Path, PathBuf};

use safekeep::{Cause, Lock, Replacement};

use crate::setup::SETUP_FILE;
use crate::{Dataset, Error, Prediction, Scores, Setup};

pub(crate) const PREDICTIONS_FILE: &str = "predictions.jsonl";
const SCORES_FILE: &str = "scores.json";
const REPORT_FILE: &str = "report.html";
const JUDGE_FILE: &str = "judge.jsonl";

/// A prediction, or none yet, for each row of a dataset.
pub(crate) type Predictions = Vec<Option<Box<Prediction>>>;

/// A folder that no other process is writing to.
#[derive(Debug)]
pub(crate) struct Folder {
    pub(crate) path: PathBuf,
    _lock: Lock,
}

pub(crate) fn judge_log(run: &Path) -> PathBuf {
    run.join(JUDGE_FILE)
}

impl Folder {
    /// Refuses a folder in which the run's files would replace the dataset, or files that no run wrote.
    pub(crate) fn lock(path: &Path, dataset: &Dataset) -> Result<Self, Error> {
        let names = [SETUP_FILE, PREDICTIONS_FILE, SCORES_FILE, REPORT_FILE, JUDGE_FILE];
        safekeep::protect_inputs(names.map(|name| path.join(name)), &dataset.files)?;
        let lock = Lock::folder(path)?;
        if !path.join(SETUP_FILE).exists()
            && let Some(name) = names.iter().find(|name| path.join(name).exists())
        {
            let reason = format!(
                "it has a {name} and no {SETUP_FILE} to say whose it is; choose another folder"
            );
            return Err(Error::unusable(path, reason));
        }
        Ok(Self { path: path.to_owned(), _lock: lock })
    }

    /// Leaves the setup, and one line for each prediction in the dataset's order.
    pub(crate) fn save(&self, setup: &Setup, predictions: &Predictions) -> Result<(), Error> {
        let mut files = Replacement::default();
        files.stage_bytes(
            &self.path.join(SETUP_FILE),
            format!("{:#}\n", serde_json::json!(setup)),
        )?;
        files.stage(&self.path.join(PREDICTIONS_FILE), |file| {
            predictions.iter().flatten().try_for_each(|prediction| {
                serde_json::to_writer(&mut *file, prediction)?;
                writeln!(file)
            })
        })?;
        Ok(files.commit()?)
    }

    pub(crate) fn save_report(&self, scores: &Scores, page: &str) -> Result<(), Error> {
        let mut files = Replacement::default();
        files.stage_bytes(
            &self.path.join(SCORES_FILE),
            format!("{:#}\n", serde_json::json!(scores)),
        )?;
        files.stage_bytes(&self.path.join(REPORT_FILE), page)?;
        Ok(files.commit()?)
    }
}

/// The saved predictions, less any line that was cut short.
pub(crate) fn read_predictions(folder: &Path) -> Result<Vec<Prediction>, Error> {
    safekeep::read_log(&folder.join(PREDICTIONS_FILE)).map_err(|failure| match &failure.cause {
        Cause::Line { line, error } => Error::unusable(
            &failure.path,
            format!("line {line} is not a prediction; delete it to have its sample asked again (within that line: {error})"),
        ),
        _ => failure.into(),
    })
}

/// Puts predictions from `folder` in their rows. An answer beats a failure and any later answer.
pub(crate) fn place(
    saved: Vec<Prediction>,
    folder: &Path,
    dataset: &Dataset,
    rows: &mut Predictions,
) -> Result<(), Error> {
    for prediction in saved {
        let Some(row) = dataset.row_of(&prediction.id) else {
            let reason = format!("the dataset has no sample {:?}", prediction.id);
            return Err(Error::unusable(&folder.join(PREDICTIONS_FILE), reason));
        };
        if rows[row].as_ref().is_none_or(|earlier| earlier.has_failed()) {
            rows[row] = Some(Box::new(prediction));
        }
    }
    Ok(())
}
