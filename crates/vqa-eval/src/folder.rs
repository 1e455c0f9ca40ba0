//! A run's files, written so that a kill at any moment leaves them usable.

use std::fs::{self, File, TryLockError};
use std::io::{self, BufRead, BufReader, BufWriter, Write};
use std::path::{Path, PathBuf};

use serde::Serialize;

use crate::{Dataset, Error, Prediction};

pub(crate) const PREDICTIONS_FILE: &str = "predictions.jsonl";

/// A prediction, or none yet, for each row of a dataset.
pub(crate) type Predictions = Vec<Option<Box<Prediction>>>;

/// A folder that no other process is writing to. The system frees the lock if this one dies.
#[derive(Debug)]
pub(crate) struct Folder {
    pub(crate) path: PathBuf,
    lock: File,
}

impl Drop for Folder {
    /// Closing is not enough: a process that another thread is starting shares the file for a moment.
    fn drop(&mut self) {
        let _ = self.lock.unlock();
    }
}

impl Folder {
    pub(crate) fn lock(path: &Path) -> Result<Self, Error> {
        fs::create_dir_all(path).map_err(Error::io(path))?;
        let lock = File::create(path.join(".lock")).map_err(Error::io(path))?;
        match lock.try_lock() {
            Err(TryLockError::WouldBlock) => Err(Error::Busy { folder: path.to_owned() }),
            // Some cluster file systems have no locks, which is no reason to refuse to run there.
            Ok(()) | Err(TryLockError::Error(_)) => Ok(Self { path: path.to_owned(), lock }),
        }
    }

    /// Replaces a file in one step.
    pub(crate) fn replace(
        &self,
        name: &str,
        write: impl FnOnce(&mut BufWriter<File>) -> io::Result<()>,
    ) -> Result<(), Error> {
        let (path, draft) = (self.path.join(name), self.path.join(format!(".{name}.part")));
        let written = File::create(&draft).and_then(|file| {
            let mut writer = BufWriter::new(file);
            write(&mut writer)?;
            writer.into_inner()?.sync_all()?;
            fs::rename(&draft, &path)
        });
        written.map_err(Error::io(&path))
    }

    pub(crate) fn replace_json(&self, name: &str, value: &impl Serialize) -> Result<(), Error> {
        self.replace(name, |file| {
            serde_json::to_writer_pretty(&mut *file, value)?;
            writeln!(file)
        })
    }

    /// Leaves one line for each prediction, in the dataset's order.
    pub(crate) fn replace_predictions(&self, predictions: &Predictions) -> Result<(), Error> {
        self.replace(PREDICTIONS_FILE, |file| {
            predictions.iter().flatten().try_for_each(|prediction| write_line(file, prediction))
        })
    }

    /// A function that adds a prediction to the file at once.
    pub(crate) fn appender(
        &self,
    ) -> Result<impl FnMut(&Prediction) -> Result<(), Error> + use<>, Error> {
        let path = self.path.join(PREDICTIONS_FILE);
        let mut file = File::options().append(true).open(&path).map_err(Error::io(&path))?;
        Ok(move |prediction: &Prediction| {
            write_line(&mut file, prediction).map_err(Error::io(&path))
        })
    }
}

fn write_line(file: &mut impl Write, prediction: &Prediction) -> io::Result<()> {
    let mut line = serde_json::to_vec(prediction)?;
    line.push(b'\n');
    file.write_all(&line)
}

/// The saved predictions, less a last line that was cut short.
pub(crate) fn read_predictions(folder: &Path) -> Result<Vec<Prediction>, Error> {
    let path = folder.join(PREDICTIONS_FILE);
    let file = match File::open(&path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
        opened => opened.map_err(Error::io(&path))?,
    };
    let mut reader =
        BufReader::new(encoding_rs_io::DecodeReaderBytesBuilder::new().strip_bom(true).build(file));
    let (mut predictions, mut line) = (Vec::new(), Vec::new());
    for number in 1.. {
        line.clear();
        reader.read_until(b'\n', &mut line).map_err(Error::io(&path))?;
        match serde_json::from_slice(&line) {
            Ok(prediction) => predictions.push(prediction),
            Err(_) if !line.ends_with(b"\n") => break,
            Err(_) if line.trim_ascii().is_empty() => {}
            Err(error) => {
                let reason = format!(
                    "line {number} is not a prediction; delete it to have its sample asked again \
                     (within that line: {error})"
                );
                return Err(Error::unusable(&path, reason));
            }
        }
    }
    Ok(predictions)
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
