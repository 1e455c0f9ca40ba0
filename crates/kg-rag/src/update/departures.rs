//! What becomes of documents whose files are no longer where they were.
//!
//! A file that is missing may have been deleted, or moved, or be on a disk that is not mounted. Only the first is a
//! reason to remove its document.

use std::path::{Path, PathBuf};

use rustc_hash::{FxHashMap, FxHashSet};

use super::Listing;
use crate::error::{DocumentError, Unreadable};
use crate::read;
use crate::store::{Fault, Record, Source, Store};

/// How many documents a warning names.
const NAMED: usize = 10;

fn has_vanished(file: &Path) -> bool {
    matches!(file.try_exists(), Ok(false))
}

/// The documents whose files are missing, each with the path that it had.
fn missing(records: &[Record]) -> Vec<(&Record, &Path)> {
    let files = records.iter().filter_map(|record| Some((record, record.source.file()?)));
    files.filter(|(_, file)| has_vanished(file)).collect()
}

/// Gives a new source to each missing document that is listed elsewhere with the same name and content.
///
/// Where most of a folder's documents are found in another, it is the folder that has moved, with all the rest.
pub(super) fn follow_moves(store: &Store, listing: &Listing) -> Result<(), Fault> {
    let records = store.records()?;
    let mut missing = missing(&records);
    let mut taken: FxHashSet<PathBuf> =
        records.iter().filter_map(|record| record.source.file()).map(Path::to_owned).collect();
    let mut moves: FxHashMap<(PathBuf, PathBuf), usize> = FxHashMap::default();
    for file in &listing.files {
        let above = |path: &Path| {
            path.ancestors().nth(file.name_parts).map(Path::to_owned).unwrap_or_default()
        };
        let name = file.source.strip_prefix(above(&file.source)).unwrap_or(&file.source);
        if taken.contains(&file.source) || !missing.iter().any(|(_, old)| old.ends_with(name)) {
            continue;
        }
        let Ok(digest) = read::file(&file.path).map(|bytes| blake3::hash(&bytes)) else { continue };
        if let Some(found) =
            missing.iter().position(|(record, old)| old.ends_with(name) && digest == record.digest)
        {
            let (record, old) = missing.swap_remove(found);
            store.relocate(&record.name, &Source::File(file.source.clone()))?;
            taken.insert(file.source.clone());
            *moves.entry((above(old), above(&file.source))).or_default() += 1;
        }
    }

    for ((old, new), found) in moves {
        let files = records.iter().filter_map(|record| record.source.file());
        if listing.roots.contains(&new)
            && 2 * found > files.filter(|file| file.starts_with(&old)).count()
        {
            for (record, file) in missing.extract_if(.., |(_, file)| file.starts_with(&old)) {
                let moved = new.join(file.strip_prefix(&old).unwrap_or(file));
                if taken.insert(moved.clone()) {
                    store.relocate(&record.name, &Source::File(moved))?;
                }
            }
        }
    }
    Ok(())
}

/// The names of the documents that have left the listed folders. The report is told of missing ones that are kept.
pub(super) fn find_deleted(store: &Store, listing: &mut Listing) -> Result<Vec<String>, Fault> {
    let records = store.records()?;
    let is_under =
        |file: &Path, places: &[PathBuf]| places.iter().any(|place| file.starts_with(place));
    let leads_outside = |record: &&Record| {
        record.source.file().is_some_and(|file| is_under(file, &listing.outside))
    };
    let mut deleted: Vec<String> =
        records.iter().filter(leads_outside).map(|record| record.name.clone()).collect();

    let (mut elsewhere, mut by_folder) = (Vec::new(), Vec::<(&Path, Vec<&str>)>::new());
    for (record, file) in missing(&records) {
        let Some(root) = listing.roots.iter().find(|root| file.starts_with(root)) else {
            elsewhere.push(record.name.as_str());
            continue;
        };
        if is_under(file, &listing.unreachable) || is_under(file, &listing.outside) {
            continue;
        }
        let has_documents = listing.files.iter().any(|listed| listed.source.starts_with(root));
        let nearest = file
            .ancestors()
            .find(|folder| folder.exists())
            .filter(|_| has_documents)
            .unwrap_or(root);
        match by_folder.iter_mut().rev().find(|(folder, _)| *folder == nearest) {
            Some((_, names)) => names.push(&record.name),
            None => by_folder.push((nearest, vec![&record.name])),
        }
    }

    for (folder, names) in by_folder {
        let looks_unmounted = match listing.roots.iter().any(|root| root == folder) {
            true => !listing.files.iter().any(|listed| listed.source.starts_with(folder)),
            // A folder is also left empty when its only document is deleted.
            false => {
                names.len() > 1
                    && folder.read_dir().is_ok_and(|mut entries| entries.next().is_none())
            }
        };
        if looks_unmounted {
            listing
                .report
                .failed
                .push(DocumentError::new(folder, Unreadable::Emptied(names.len())));
        } else {
            deleted.extend(names.into_iter().map(String::from));
        }
    }
    if !elsewhere.is_empty() {
        let (named, rest) = elsewhere.split_at(elsewhere.len().min(NAMED));
        let rest =
            if rest.is_empty() { String::new() } else { format!(" and {} more", rest.len()) };
        listing.report.warnings.push(format!(
            "the index still cites documents whose files have moved or gone: {}{rest}; remove any that no longer hold",
            named.join(", ")
        ));
    }
    Ok(deleted)
}
