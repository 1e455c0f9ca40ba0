//! Checks that come before any work, so that no output lands on a file that is still needed.

use std::path::{Path, PathBuf};

use same_file::is_same_file;

use crate::{Cause, Error};

/// Refuses an output that is one of the inputs under any name, or another of the outputs.
///
/// An input that is a folder stands for every file in it.
pub fn protect_inputs(
    outputs: impl IntoIterator<Item: AsRef<Path>>,
    inputs: impl IntoIterator<Item: AsRef<Path>>,
) -> Result<(), Error> {
    let (mut existing, mut places) = (Vec::new(), Vec::new());
    for output in outputs {
        let output = output.as_ref();
        let place = place_of(output);
        if places.contains(&place) {
            return Err(Error::new(output, Cause::WrittenTwice));
        }
        places.push(place);
        if output.is_file() {
            existing.push(output.to_owned());
        }
    }
    if existing.is_empty() {
        return Ok(());
    }
    for input in inputs {
        let input = input.as_ref();
        let covers = |output: &&PathBuf| match input.is_file() {
            true => is_same_file(input, output).unwrap_or(false),
            false => is_inside(output, [input]),
        };
        if let Some(output) = existing.iter().find(covers) {
            return Err(Error::new(output, Cause::IsInput));
        }
    }
    Ok(())
}

/// Refuses to replace a file that holds anything.
pub fn protect_existing(output: &Path) -> Result<(), Error> {
    match output.metadata() {
        Ok(file) if file.is_file() && file.len() > 0 => Err(Error::new(output, Cause::Exists)),
        _ => Ok(()),
    }
}

/// Whether `path` exists and lies in one of the folders, once `..` and symbolic links are followed.
pub fn is_inside(path: &Path, folders: impl IntoIterator<Item: AsRef<Path>>) -> bool {
    let Ok(path) = path.canonicalize() else { return false };
    let real = |folder: &Path| Path::new(".").join(folder).canonicalize();
    folders.into_iter().any(|folder| real(folder.as_ref()).is_ok_and(|real| path.starts_with(real)))
}

/// One spelling of a file's path, whether or not it exists yet.
fn place_of(path: &Path) -> PathBuf {
    let beside = || {
        let folder = Path::new(".").join(path.parent()?).canonicalize().ok()?;
        Some(folder.join(path.file_name()?))
    };
    path.canonicalize().ok().or_else(beside).unwrap_or_else(|| path.to_owned())
}
