//! Finds the documents under some paths.

use std::path::{Path, PathBuf};

use walkdir::WalkDir;

use super::Report;
use crate::error::{DocumentError, Unreadable};
use crate::read::Format;

#[derive(Default)]
pub(crate) struct Listing {
    pub(super) roots: Vec<PathBuf>,
    pub(super) files: Vec<File>,
    pub(super) report: Report,
}

pub(super) struct File {
    /// As the caller would write it.
    pub path: PathBuf,
    /// Under the canonical path of what was added.
    pub source: PathBuf,
    /// How many parts of `source`, from its end, make the document's name.
    pub name_parts: usize,
    pub format: Format,
    pub bytes: u64,
}

impl Listing {
    pub(crate) fn extend(&mut self, path: &Path) -> Result<(), DocumentError> {
        let root = path.canonicalize().map_err(|error| DocumentError::new(path, error))?;
        let is_hidden = |entry: &walkdir::DirEntry| {
            let name = entry.file_name().to_string_lossy();
            // Word's lock files, and what a browser saves beside a page, are no documents either.
            let is_litter =
                name.starts_with("~$") || (name.ends_with("_files") && has_page(entry.path()));
            entry.depth() > 0 && (name.starts_with('.') || is_litter)
        };
        let walk = WalkDir::new(path).follow_links(true).sort_by_file_name();
        for entry in walk.into_iter().filter_entry(|entry| !is_hidden(entry)) {
            match entry {
                Ok(entry) if entry.file_type().is_dir() => {}
                Ok(entry) => self.file(entry, path, &root),
                Err(error) if error.loop_ancestor().is_some() => {}
                Err(error) => {
                    let path = error.path().unwrap_or(path).to_owned();
                    let cause = error.into_io_error().map_or(Unreadable::Format, Unreadable::Io);
                    self.report.failed.push(DocumentError::new(path, cause));
                }
            }
        }
        self.roots.push(root);
        Ok(())
    }

    fn file(&mut self, entry: walkdir::DirEntry, given: &Path, root: &Path) {
        let (path, depth) = (entry.path(), entry.depth());
        let unreadable = || DocumentError::new(path, Unreadable::Format);
        match Format::of(path).filter(|_| entry.file_type().is_file()) {
            None | Some(Format::Unsupported) if depth == 0 => self.report.failed.push(unreadable()),
            None => {}
            Some(Format::Picture) if depth > 0 => {}
            Some(Format::Unsupported) => self.report.skipped.push(unreadable()),
            Some(format) => self.files.push(File {
                path: path.to_owned(),
                source: root.iter().chain(path.strip_prefix(given).unwrap_or(path)).collect(),
                name_parts: depth.max(1),
                format,
                bytes: entry.metadata().map_or(0, |metadata| metadata.len()),
            }),
        }
    }
}

fn has_page(folder: &Path) -> bool {
    let page = folder.to_string_lossy();
    ["html", "htm"]
        .iter()
        .any(|kind| Path::new(&format!("{}.{kind}", page.trim_end_matches("_files"))).exists())
}
