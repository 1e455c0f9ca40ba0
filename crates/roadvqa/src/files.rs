//! The pictures and clips in some files and folders.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use vlm_api::{Image, Video};
use walkdir::WalkDir;

use crate::Error;

#[derive(Default)]
pub(crate) struct Listing {
    /// In the order of the paths given, and within a folder by name.
    pub media: Vec<PathBuf>,
    /// What the folders hold besides.
    pub others: Vec<PathBuf>,
    /// The folders and links that could not be read, and why.
    pub unreadable: Vec<(PathBuf, String)>,
}

/// A file that is named outright is taken whatever its name, and none is taken twice.
pub(crate) fn list(paths: &[PathBuf]) -> Result<Listing, Error> {
    let (mut listing, mut known) = (Listing::default(), HashSet::new());
    for root in paths {
        root.metadata()
            .map_err(|cause| Error::Survey(format!("cannot read {}: {cause}", root.display())))?;
        let entries = WalkDir::new(root).sort_by_file_name().into_iter();
        for entry in entries.filter_entry(|entry| {
            entry.depth() == 0 || !entry.file_name().as_encoded_bytes().starts_with(b".")
        }) {
            match entry {
                Err(error) => listing
                    .unreadable
                    .push((error.path().unwrap_or(root).to_owned(), error.to_string())),
                Ok(entry)
                    if entry.file_type().is_dir()
                        || (entry.depth() == 0 && entry.path().is_dir()) => {}
                Ok(entry) if entry.depth() > 0 && !is_named_as_media(entry.path()) => {
                    listing.others.push(entry.into_path())
                }
                Ok(entry) => {
                    let folder =
                        entry.path().with_file_name(".").canonicalize().unwrap_or_default();
                    listing.media.extend(
                        known.insert(folder.join(entry.file_name())).then(|| entry.into_path()),
                    );
                }
            }
        }
    }
    Ok(listing)
}

fn is_named_as_media(path: &Path) -> bool {
    Image::is_named_as_one(path) || Video::is_named_as_one(path)
}
