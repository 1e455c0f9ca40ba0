//! Finds the documents under some paths.

use std::path::{Path, PathBuf};

use rustc_hash::FxHashSet;
use walkdir::WalkDir;

use super::Report;
use crate::error::{DocumentError, Unreadable};
use crate::read::Format;

#[derive(Default)]
pub(crate) struct Listing {
    /// The canonical paths of what was added.
    pub(super) roots: Vec<PathBuf>,
    pub(super) files: Vec<File>,
    /// The sources of files and folders that could not be looked into, and of links that lead outside the roots.
    pub(super) unreachable: Vec<PathBuf>,
    pub(super) outside: Vec<PathBuf>,
    /// Pictures in the folders, which count only if a document links to them, and files of other kinds.
    pub(super) pictures: Vec<PathBuf>,
    pub(super) others: Vec<PathBuf>,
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
    pub(crate) fn new(paths: &[&Path]) -> Result<Self, DocumentError> {
        let resolve =
            |path: &&Path| path.canonicalize().map_err(|error| DocumentError::new(path, error));
        let mut listing =
            Self { roots: paths.iter().map(resolve).collect::<Result<_, _>>()?, ..Self::default() };
        for (path, root) in paths.iter().zip(listing.roots.clone()) {
            listing.walk(path, &root);
        }
        let mut seen = FxHashSet::default();
        listing.files.retain(|file| seen.insert(file.source.clone()));
        Ok(listing)
    }

    /// The folders that documents may link into: those that were added, and those of the files that were.
    pub(super) fn folders(&self) -> Vec<PathBuf> {
        self.roots
            .iter()
            .map(|root| if root.is_dir() { root.clone() } else { root.with_file_name("") })
            .collect()
    }

    fn walk(&mut self, path: &Path, root: &Path) {
        let source = |found: &Path| {
            root.iter().chain(found.strip_prefix(path).unwrap_or(found)).collect::<PathBuf>()
        };
        let is_hidden = |entry: &walkdir::DirEntry| {
            let name = entry.file_name().to_string_lossy();
            // Word's lock files, and what a browser saves beside a page, are no documents either.
            let is_litter =
                name.starts_with("~$") || (name.ends_with("_files") && has_page(entry.path()));
            entry.depth() > 0 && (name.starts_with('.') || is_litter)
        };
        let walk = WalkDir::new(path).follow_links(true).sort_by_file_name();
        let mut walk = walk.into_iter().filter_entry(|entry| !is_hidden(entry));
        while let Some(entry) = walk.next() {
            match entry {
                Ok(entry)
                    if entry.path_is_symlink()
                        && !safekeep::is_inside(entry.path(), &self.roots) =>
                {
                    let (link, is_folder) = (entry.path(), entry.file_type().is_dir());
                    if is_folder {
                        walk.skip_current_dir();
                    }
                    if is_folder || Format::of(link).is_some_and(|format| format != Format::Picture)
                    {
                        let target = link.canonicalize().unwrap_or_default();
                        self.report
                            .skipped
                            .push(DocumentError::new(link, Unreadable::Outside(target)));
                    }
                    self.outside.push(source(link));
                }
                Ok(entry) if entry.file_type().is_dir() => {}
                Ok(entry) => self.file(&entry, source(entry.path())),
                Err(error) if error.loop_ancestor().is_some() => {}
                Err(error) => {
                    let path = error.path().unwrap_or(path).to_owned();
                    let cause = error.into_io_error().map_or(Unreadable::Format, Unreadable::Io);
                    self.unreachable.push(source(&path));
                    self.report.failed.push(DocumentError::new(path, cause));
                }
            }
        }
    }

    fn file(&mut self, entry: &walkdir::DirEntry, source: PathBuf) {
        let (path, depth) = (entry.path(), entry.depth());
        let unreadable = || DocumentError::new(path, Unreadable::Format);
        match Format::of(path).filter(|_| entry.file_type().is_file()) {
            None | Some(Format::Unsupported) if depth == 0 => self.report.failed.push(unreadable()),
            None => self.others.push(path.to_owned()),
            Some(Format::Picture) if depth > 0 => self.pictures.push(path.to_owned()),
            Some(Format::Unsupported) => self.report.skipped.push(unreadable()),
            Some(format) => self.files.push(File {
                path: path.to_owned(),
                source,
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
