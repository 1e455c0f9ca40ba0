//! Files that appear whole or not at all.

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use tempfile::TempPath;

use crate::{Cause, Error};

/// Starts the name of a file that is not yet in place.
pub(crate) const DRAFT_PREFIX: &str = ".draft";

/// New contents for several files. All of them are replaced, or none.
#[derive(Debug, Default)]
#[must_use = "nothing is replaced before `commit`"]
pub struct Replacement {
    /// Each draft, and the file that it will replace.
    staged: Vec<(TempPath, PathBuf)>,
}

impl Replacement {
    /// Writes a draft beside `path`, and any folders above it. A replaced file keeps its permissions.
    pub fn stage(
        &mut self,
        path: &Path,
        write: impl FnOnce(&mut BufWriter<File>) -> io::Result<()>,
    ) -> Result<(), Error> {
        let target = check_writable(path)?;
        let draft = || {
            let (file, draft) = draft_of(&target, |name| File::create_new(name))?;
            if let Ok(old) = target.metadata() {
                // Some file systems have no permissions to keep.
                let _ = file.set_permissions(old.permissions());
            }
            let mut writer = BufWriter::new(file);
            write(&mut writer)?;
            writer.into_inner()?.sync_all()?;
            Ok(draft)
        };
        self.staged.push((draft().map_err(Error::io(path))?, target));
        Ok(())
    }

    /// [`stage`](Self::stage), for contents that are in memory.
    pub fn stage_bytes(&mut self, path: &Path, contents: impl AsRef<[u8]>) -> Result<(), Error> {
        self.stage(path, |file| file.write_all(contents.as_ref()))
    }

    /// Puts the drafts in place, in order. If one cannot be, the files before it are put back.
    pub fn commit(self) -> Result<(), Error> {
        let last = self.staged.len().saturating_sub(1);
        let mut replaced: Vec<(PathBuf, io::Result<TempPath>)> = Vec::new();
        for (index, (draft, target)) in self.staged.into_iter().enumerate() {
            let keep = || draft_of(&target, |name| fs::hard_link(&target, name));
            let backup = (index < last).then(|| keep().map(|((), backup)| backup));
            if let Err(failure) = draft.persist(&target) {
                replaced.into_iter().for_each(put_back);
                return Err(Error::new(&target, failure.error));
            }
            replaced.extend(backup.map(|backup| (target, backup)));
        }
        Ok(())
    }
}

fn put_back((target, backup): (PathBuf, io::Result<TempPath>)) {
    let _ = match backup {
        Ok(backup) => backup.persist(target).map_err(io::Error::from),
        Err(error) if error.kind() == io::ErrorKind::NotFound => fs::remove_file(target),
        // The file system has no hard links.
        Err(error) => Err(error),
    };
}

/// tempfile's own way to create a file would leave it readable by its owner alone.
pub(crate) fn draft_of<T>(
    target: &Path,
    make: impl FnMut(&Path) -> io::Result<T>,
) -> io::Result<(T, TempPath)> {
    let folder = target.parent().ok_or(io::ErrorKind::InvalidInput)?;
    fs::create_dir_all(folder)?;
    Ok(tempfile::Builder::new().prefix(DRAFT_PREFIX).make_in(folder, make)?.into_parts())
}

/// The file that writing to `path` would replace, past any symbolic link. It must be a regular one, or absent.
pub fn check_writable(path: &Path) -> Result<PathBuf, Error> {
    match path.metadata() {
        Ok(existing) if existing.is_file() => path.canonicalize().map_err(Error::io(path)),
        Ok(_) => Err(Error::new(path, Cause::NotAFile)),
        Err(_) => std::path::absolute(path).map_err(Error::io(path)),
    }
}

/// Replaces one file with what `write` writes.
pub fn replace(
    path: &Path,
    write: impl FnOnce(&mut BufWriter<File>) -> io::Result<()>,
) -> Result<(), Error> {
    let mut replacement = Replacement::default();
    replacement.stage(path, write)?;
    replacement.commit()
}

/// Replaces one file with these bytes.
pub fn write(path: &Path, contents: impl AsRef<[u8]>) -> Result<(), Error> {
    replace(path, |file| file.write_all(contents.as_ref()))
}
