use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Write};
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::Error;

const VERSION: u64 = 1;

/// Results on their way into a dataset, saved as they come so that a rerun goes on after a kill.
///
/// It lies beside the dataset, with `.partial` after the name, and is locked while it is open.
///
/// ```
/// # let folder = tempfile::tempdir()?;
/// # let out = folder.path().join("quiz.jsonl");
/// let mut journal = datasets::Journal::beside(&out, "model-a")?;
/// journal.add("q1".into(), 7)?;
/// drop(journal);
/// assert_eq!(datasets::Journal::beside(&out, "model-a")?.get("q1"), Some(&7));
/// assert!(datasets::Journal::<i32>::beside(&out, "model-b").is_err());
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug)]
pub struct Journal<T> {
    path: PathBuf,
    file: File,
    entries: HashMap<String, T>,
}

#[derive(Serialize, Deserialize)]
struct Header {
    version: u64,
    setup: String,
}

impl<T: Serialize + DeserializeOwned> Journal<T> {
    /// Opens the journal of a dataset. `setup` names the model and the settings, and results of another are refused.
    pub fn beside(dataset: &Path, setup: &str) -> Result<Self, Error> {
        let path = dataset.with_added_extension("partial");
        let open = || {
            fs::create_dir_all(path.with_file_name(""))?;
            File::options().read(true).append(true).create(true).open(&path)
        };
        let file = open().map_err(Error::io(&path))?;
        file.try_lock().map_err(|_| Error::file(&path, "another run is using it"))?;

        let (mut reader, mut line, mut whole) = (BufReader::new(&file), Vec::new(), 0);
        let (mut header, mut entries) = (None::<Header>, HashMap::new());
        // A last line without its end was cut off by a kill.
        while reader.read_until(b'\n', &mut line).map_err(Error::io(&path))? > 0
            && line.ends_with(b"\n")
        {
            let damaged = |error| {
                Error::file(&path, format!("it is damaged ({error}); delete it to start again"))
            };
            match &header {
                None => header = Some(serde_json::from_slice(&line).map_err(damaged)?),
                Some(Header { version: newer @ 2.., .. }) => {
                    return Err(Error::file(
                        &path,
                        format!("a newer release wrote it, in version {newer}"),
                    ));
                }
                Some(old) if old.setup != setup => {
                    let reason = format!(
                        "it holds the work of {}, not of {setup}; delete it to start again",
                        old.setup
                    );
                    return Err(Error::file(&path, reason));
                }
                Some(_) => {
                    entries.extend([serde_json::from_slice::<(String, T)>(&line).map_err(damaged)?])
                }
            }
            whole += std::mem::take(&mut line).len() as u64;
        }

        file.set_len(if entries.is_empty() { 0 } else { whole }).map_err(Error::io(&path))?;
        let journal = Self { path, file, entries };
        if journal.entries.is_empty() {
            journal.append(&Header { version: VERSION, setup: setup.to_owned() })?;
        }
        Ok(journal)
    }

    /// The result that was added under this key, in this run or an earlier one.
    pub fn get(&self, key: &str) -> Option<&T> {
        self.entries.get(key)
    }

    /// Saves a result.
    pub fn add(&mut self, key: String, result: T) -> Result<(), Error> {
        self.append(&(&key, &result))?;
        self.entries.insert(key, result);
        Ok(())
    }

    /// Deletes the journal, once the dataset is written.
    pub fn remove(self) -> Result<(), Error> {
        fs::remove_file(&self.path).map_err(Error::io(&self.path))
    }

    fn append(&self, value: &impl Serialize) -> Result<(), Error> {
        let line = serde_json::to_string(value).map_err(io::Error::from);
        line.and_then(|line| (&self.file).write_all((line + "\n").as_bytes()))
            .map_err(Error::io(&self.path))
    }
}
