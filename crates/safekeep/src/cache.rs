//! The cache folder, and entries in it that are checksummed and bounded in all.
//!
//! A damaged or deleted entry reads as absent, so it costs only the time to make it again.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{Read, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use walkdir::WalkDir;

use crate::Error;
use crate::replace::draft_of;

/// The folders that are trimmed. Anything else beside them may be the user's.
const SECTIONS: [&str; 6] = ["digests", "extractions", "features", "indexes", "kernels", "weights"];
const DEFAULT_LIMIT_GIB: f64 = 20.0;
/// How often a folder is trimmed, and how exactly an entry's last use is kept.
const HOUR: Duration = Duration::from_secs(3600);
/// What was used more recently may belong to a run that is still going, and is never deleted.
const IN_USE: Duration = Duration::from_secs(24 * 3600);

/// The folder in `ROADVQA_CACHE`, or else `roadvqa` in the user's cache folder. Anything in it may be deleted.
pub fn folder() -> Option<PathBuf> {
    let named = std::env::var_os("ROADVQA_CACHE").filter(|folder| !folder.is_empty());
    named.map(PathBuf::from).or_else(|| Some(dirs::cache_dir()?.join("roadvqa")))
}

/// The part of the cache folder for one kind of entry, such as `weights`.
pub fn section(name: &str) -> Option<PathBuf> {
    debug_assert!(SECTIONS.contains(&name), "{name} would never be trimmed");
    let folder = folder()?;
    keep_bounded(&folder);
    Some(folder.join(name))
}

/// Trims a cache to the gibibytes in `ROADVQA_CACHE_GIB`, or 20, unless that was done within the hour.
pub fn keep_bounded(folder: &Path) {
    let stamp = folder.join(".trimmed");
    if age(&stamp).is_none_or(|age| age > HOUR) && fs::write(&stamp, "\n").is_ok() {
        let named = std::env::var("ROADVQA_CACHE_GIB").ok().and_then(|text| text.parse().ok());
        trim(folder, (named.unwrap_or(DEFAULT_LIMIT_GIB) * f64::from(1 << 30)) as u64);
    }
}

/// Deletes the entries that were used longest ago, until they take at most `limit` bytes.
///
/// Only the sections count, and folders that are named by a [`Digest`](crate::Digest).
pub fn trim(folder: &Path, limit: u64) {
    let is_ours = |name: &OsStr| {
        let is_digest =
            name.len() == 32 && name.as_encoded_bytes().iter().all(u8::is_ascii_hexdigit);
        is_digest || SECTIONS.iter().any(|&section| name == section)
    };
    let walk = WalkDir::new(folder).min_depth(1).into_iter();
    let walk = walk.filter_entry(|entry| entry.depth() > 1 || is_ours(entry.file_name()));
    let mut entries: Vec<(SystemTime, u64, PathBuf)> = (walk.flatten())
        .filter(|entry| entry.depth() > 1 && entry.file_type().is_file())
        .filter_map(|entry| {
            let file = entry.metadata().ok()?;
            Some((file.modified().ok()?, file.len(), entry.into_path()))
        })
        .collect();
    entries.sort();
    let mut total: u64 = entries.iter().map(|(_, bytes, _)| bytes).sum();
    for (used, bytes, path) in entries {
        if total <= limit || used.elapsed().unwrap_or_default() < IN_USE {
            break;
        }
        if fs::remove_file(&path).is_ok() {
            total -= bytes;
            // This fails until the folder is empty.
            let _ = fs::remove_dir(path.with_file_name(""));
        }
    }
}

/// Notes that a file in the cache is still wanted. Reading an entry does so.
pub fn mark_used(path: &Path) {
    if age(path).is_some_and(|age| age > HOUR) {
        let file = File::options().write(true).open(path);
        let _ = file.and_then(|file| file.set_modified(SystemTime::now()));
    }
}

fn age(path: &Path) -> Option<Duration> {
    Some(path.metadata().ok()?.modified().ok()?.elapsed().unwrap_or_default())
}

/// Writes an entry. It is not synced to the disk, as the checksum shows what a crash damaged.
pub fn write(path: &Path, contents: &[u8]) -> Result<(), Error> {
    let write = || {
        let (mut file, draft) = draft_of(path, |name| File::create_new(name))?;
        file.write_all(contents)?;
        file.write_all(&checksum(contents))?;
        Ok(draft.persist(path)?)
    };
    write().map_err(Error::io(path))
}

/// An entry's contents, if it is there and as it was written.
pub fn read(path: &Path) -> Option<Vec<u8>> {
    let length = (path.metadata().ok()?.len() as usize).checked_sub(size_of::<u32>())?;
    let mut contents = vec![0; length];
    read_into(path, &mut contents).then_some(contents)
}

/// Fills `contents` from an entry of just that length, and says whether it could.
pub fn read_into(path: &Path, contents: &mut [u8]) -> bool {
    let mut stored = Vec::new();
    let read = File::open(path).and_then(|mut file| {
        file.read_exact(contents)?;
        file.take(8).read_to_end(&mut stored)
    });
    let is_sound = read.is_ok() && stored == checksum(contents);
    if is_sound {
        mark_used(path);
    }
    is_sound
}

/// Inverted, so that a file of zeros does not pass for an empty entry.
fn checksum(contents: &[u8]) -> [u8; 4] {
    (!crc32fast::hash(contents)).to_le_bytes()
}
