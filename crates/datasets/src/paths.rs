//! The parts of a path as text.

use std::borrow::Cow;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};

pub(crate) fn name(path: &Path) -> Cow<'_, str> {
    path.file_name().map(OsStr::to_string_lossy).unwrap_or_default()
}

pub(crate) fn stem(path: &Path) -> Cow<'_, str> {
    path.file_stem().map(OsStr::to_string_lossy).unwrap_or_default()
}

/// In lower case, and empty if there is none.
pub(crate) fn extension(path: &Path) -> String {
    path.extension().unwrap_or_default().to_string_lossy().to_lowercase()
}

/// The folder that holds `path`: empty for the current one, so that joining to it adds nothing.
pub(crate) fn folder(path: &Path) -> &Path {
    path.parent().unwrap_or(path)
}

/// The folder `levels` above a folder, even where the path does not spell that many.
pub(crate) fn above(folder: &Path, levels: usize) -> PathBuf {
    let up = |path: PathBuf, _| match path.file_name() {
        Some(_) => self::folder(&path).to_owned(),
        None => path.join(".."),
    };
    (0..levels).fold(folder.to_owned(), up)
}

/// The name of a folder that may be given as `.` or as nothing.
pub(crate) fn folder_name(folder: &Path) -> String {
    let absolute = std::path::absolute(Path::new(".").join(folder)).unwrap_or_default();
    name(&absolute).into_owned()
}
