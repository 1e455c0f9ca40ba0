//! Names the files in a folder that went into no document.

use std::path::{Path, PathBuf};

use rustc_hash::FxHashSet;

const MAX_NAMED: usize = 5;
/// Nobody expects these to be read: the parts of a web page, an index, and what systems leave behind.
const BY_THE_WAY: [&str; 9] =
    ["css", "js", "ico", "woff2", "db", "db-wal", "db-shm", "ini", "lock"];

/// `linked` are the canonical paths of the files that documents show.
pub(super) fn warnings(
    mut pictures: Vec<PathBuf>,
    mut others: Vec<PathBuf>,
    linked: &FxHashSet<PathBuf>,
) -> Vec<String> {
    let is_unlinked =
        |path: &PathBuf| path.canonicalize().is_ok_and(|path| !linked.contains(&path));
    let is_by_the_way = |path: &Path| {
        path.extension()
            .is_some_and(|own| BY_THE_WAY.iter().any(|kind| own.eq_ignore_ascii_case(kind)))
    };
    pictures.retain(is_unlinked);
    others.retain(|path| !is_by_the_way(path) && is_unlinked(path));
    let groups = [
        (pictures, "left out, as no document links to them; add a scanned page by its own name"),
        (
            others,
            "left out, as they are no documents; save what should be read as PDF, DOCX, HTML or text",
        ),
    ];
    let warning = |(paths, cause): (Vec<PathBuf>, &str)| {
        let names: Vec<String> =
            paths.iter().take(MAX_NAMED).map(|path| path.display().to_string()).collect();
        let more = match paths.len() - names.len() {
            0 => String::new(),
            more => format!(" and {more} more"),
        };
        format!("{}{more}: {cause}", names.join(", "))
    };
    groups.into_iter().filter(|(paths, _)| !paths.is_empty()).map(warning).collect()
}
