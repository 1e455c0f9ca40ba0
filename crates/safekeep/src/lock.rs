//! Locks between processes. The system frees one when its process dies.
//!
//! Some cluster and network file systems have no locks, which is no reason to refuse to work there.

use std::fs::{self, File, TryLockError};
use std::path::Path;

use crate::replace::DRAFT_PREFIX;
use crate::{Cause, Error};

/// Held until it is dropped.
#[derive(Debug)]
pub struct Lock {
    file: File,
    is_held: bool,
}

impl Lock {
    /// Takes a folder for one run, or fails if another has it. Drafts that a killed run left there are deleted.
    pub fn folder(path: &Path) -> Result<Self, Error> {
        let file = create(&path.join(".lock")).map_err(Error::io(path))?;
        let lock = Self::try_new(file).map_err(|_| Error::new(path, Cause::Busy))?;
        for entry in fs::read_dir(path).map_err(Error::io(path))?.flatten() {
            if entry.file_name().as_encoded_bytes().starts_with(DRAFT_PREFIX.as_bytes()) {
                let _ = fs::remove_file(entry.path());
            }
        }
        Ok(lock)
    }

    /// Takes the lock that the file at `path` stands for. If another process has it, this calls `on_wait` and waits.
    pub fn wait(path: &Path, on_wait: impl FnOnce()) -> Result<Self, Error> {
        Self::try_new(create(path).map_err(Error::io(path))?).or_else(|file| {
            on_wait();
            file.lock().map_err(Error::io(path))?;
            Ok(Self { file, is_held: true })
        })
    }

    /// Gives the file back if another process has locked it.
    pub(crate) fn try_new(file: File) -> Result<Self, File> {
        match file.try_lock() {
            Err(TryLockError::WouldBlock) => Err(file),
            outcome => Ok(Self { file, is_held: outcome.is_ok() }),
        }
    }

    /// False on a file system without locks, where others are not kept out.
    pub fn is_held(&self) -> bool {
        self.is_held
    }
}

impl Drop for Lock {
    /// Closing is not enough: a process that another thread is starting shares the file for a moment.
    fn drop(&mut self) {
        let _ = self.file.unlock();
    }
}

fn create(path: &Path) -> std::io::Result<File> {
    fs::create_dir_all(path.with_file_name(""))?;
    File::options().write(true).create(true).truncate(false).open(path)
}

/// Whether files in the folder of `path` can be locked.
pub fn has_locks(path: &Path) -> bool {
    let folder = File::open(Path::new(".").join(path).with_file_name(""));
    !folder.is_ok_and(|folder| matches!(folder.try_lock_shared(), Err(TryLockError::Error(_))))
}
