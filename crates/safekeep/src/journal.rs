use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{Cause, Error, Identity, Lock, Log, RELEASE, from_versioned_json, protect_existing};

const VERSION: u64 = 2;

/// Results on their way into a file, saved as they come so that a rerun goes on after a kill.
///
/// It lies beside that file, with `.partial` after the name, and is locked while it is open.
///
/// ```
/// use safekeep::{Identity, Journal};
///
/// # let folder = tempfile::tempdir()?;
/// # let out = folder.path().join("quiz.jsonl");
/// let mut journal = Journal::beside(&out, Identity::named("model-a"))?;
/// journal.add("q1".into(), 7)?;
/// drop(journal);
/// assert_eq!(Journal::beside(&out, Identity::named("model-a"))?.get("q1"), Some(&7));
/// assert!(Journal::<i32>::beside(&out, Identity::named("model-b")).is_err());
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug)]
pub struct Journal<T> {
    log: Log,
    entries: HashMap<String, T>,
    _lock: Lock,
}

/// Says whose the results after it are. A run that saved none is followed by another header.
#[derive(Serialize, Deserialize)]
struct Header {
    version: u64,
    /// Version 1 has only the model's name, which does not tell whether it is still the same.
    #[serde(default)]
    identity: Identity,
}

impl<T: Serialize + DeserializeOwned> Journal<T> {
    /// Opens the journal of `output`. Results of a run with another identity are refused.
    pub fn beside(output: &Path, identity: Identity) -> Result<Self, Error> {
        let (path, identity) = (path_beside(output), identity.with("release", RELEASE));
        let mut log = Log::open(&path)?;
        let file = log.file.try_clone().map_err(Error::io(&path))?;
        let lock = Lock::try_new(file).map_err(|_| Error::new(&path, Cause::Busy))?;

        let (mut saved, mut entries) = (Identity::default(), HashMap::new());
        for line in log.entries::<Value>()? {
            let refuse = |cause| Error::new(&path, cause);
            if line.is_object() {
                saved = from_versioned_json::<Header>(line, VERSION).map_err(refuse)?.identity;
            } else if saved != identity {
                return Err(refuse(Cause::OtherRun(saved.differences(&identity))));
            } else {
                let entry = serde_json::from_value::<(String, T)>(line);
                entries.extend([entry.map_err(|error| refuse(error.into()))?]);
            }
        }
        if saved != identity {
            log.append(&Header { version: VERSION, identity })?;
        }
        Ok(Self { log, entries, _lock: lock })
    }

    /// Refuses to replace `output`, unless an unfinished run has its journal beside it.
    pub fn protect_finished(output: &Path) -> Result<(), Error> {
        if path_beside(output).exists() { Ok(()) } else { protect_existing(output) }
    }

    /// The result that was added under this key, in this run or an earlier one.
    pub fn get(&self, key: &str) -> Option<&T> {
        self.entries.get(key)
    }

    /// Saves a result.
    pub fn add(&mut self, key: String, result: T) -> Result<(), Error> {
        self.log.append(&(&key, &result))?;
        self.entries.insert(key, result);
        Ok(())
    }

    /// Deletes the journal, once its file is written.
    pub fn remove(self) -> Result<(), Error> {
        fs::remove_file(&self.log.path).map_err(Error::io(&self.log.path))
    }
}

fn path_beside(output: &Path) -> PathBuf {
    output.with_added_extension("partial")
}
