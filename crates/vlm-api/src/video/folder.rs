use std::path::{Path, PathBuf};

use super::Cause;
use crate::Image;

/// The pictures in a folder, with `frame9` before `frame10`.
pub(super) fn frames_in(folder: &Path) -> Result<Vec<PathBuf>, Cause> {
    let mut files = Vec::new();
    for entry in folder.read_dir()? {
        let entry = entry?;
        let is_hidden = entry.file_name().as_encoded_bytes().starts_with(b".");
        if !is_hidden && Image::is_named_as_one(&entry.path()) {
            Image::check_name(&entry.path())?;
            files.push(entry.path());
        }
    }
    if files.is_empty() {
        return Err(Cause::Refused("the folder holds no pictures".into()));
    }
    files.sort_by_cached_key(|file| with_numbers_padded(&file.to_string_lossy().to_lowercase()));
    Ok(files)
}

fn with_numbers_padded(name: &str) -> Vec<u8> {
    const DIGITS: usize = 24;
    let runs = name.as_bytes().chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit());
    let padded = |run: &[u8]| {
        let zeros = if run[0].is_ascii_digit() { DIGITS.saturating_sub(run.len()) } else { 0 };
        [&[b'0'; DIGITS][..zeros], run].concat()
    };
    runs.flat_map(padded).collect()
}
