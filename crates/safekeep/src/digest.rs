//! Hashes of content.

use std::fmt;
use std::fs::{File, Metadata};
use std::io;
use std::path::Path;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use crate::{Cause, Error, cache};

/// A smaller file is hashed in a millisecond, so its digest is not worth remembering.
const LEAST_REMEMBERED_BYTES: u64 = 2 << 20;

/// A BLAKE3 hash of 128 bits. It prints as 32 hexadecimal digits.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Digest([u8; 16]);

impl Digest {
    /// The digest of some bytes, which is also that of a file that holds them.
    pub fn of(bytes: impl AsRef<[u8]>) -> Self {
        Self::finish(blake3::Hasher::new().update(bytes.as_ref()))
    }

    /// The digest of this one followed by more bytes.
    #[must_use]
    pub fn and(self, more: impl AsRef<[u8]>) -> Self {
        Self::finish(blake3::Hasher::new().update(&self.0).update(more.as_ref()))
    }

    /// The digest of a file's content. That of a large file is remembered in the cache, until the file changes.
    pub fn of_file(path: &Path) -> Result<Self, Error> {
        let before = path.metadata().map_err(Error::io(path))?;
        if !before.is_file() {
            return Err(Error::new(path, Cause::NotAFile));
        }
        let memo = Self::stamp(path, &before)
            .filter(|_| before.len() >= LEAST_REMEMBERED_BYTES)
            .and_then(|stamp| Some((stamp, cache::section("digests")?.join(stamp.to_string()))));
        let mut digest = Self::default();
        if memo.as_ref().is_some_and(|(_, entry)| cache::read_into(entry, &mut digest.0)) {
            return Ok(digest);
        }

        let memo = memo.filter(|_| wait_until_settled(&before));
        let hash = || {
            io::Result::Ok(Self::finish(blake3::Hasher::new().update_reader(File::open(path)?)?))
        };
        let digest = hash().map_err(Error::io(path))?;
        let after = || Self::stamp(path, &path.metadata().ok()?);
        if let Some((_, entry)) = memo.filter(|(stamp, _)| after() == Some(*stamp)) {
            // Without the entry, the next call is only slower.
            let _ = cache::write(&entry, &digest.0);
        }
        Ok(digest)
    }

    /// The digest as a number.
    pub fn to_u128(self) -> u128 {
        u128::from_le_bytes(self.0)
    }

    /// What changes whenever the file does.
    fn stamp(path: &Path, file: &Metadata) -> Option<Self> {
        let times = (file.modified().ok()?, changed(file)?, file.created().ok());
        Some(Self::of(format!("{:?} {} {times:?}", path.canonicalize().ok()?, file.len())))
    }

    fn finish(hasher: &blake3::Hasher) -> Self {
        let mut digest = Self::default();
        hasher.finalize_xof().fill(&mut digest.0);
        digest
    }
}

/// Unlike the time of modification, no program can set this one back.
#[cfg(unix)]
fn changed(file: &Metadata) -> Option<SystemTime> {
    use std::os::unix::fs::MetadataExt;
    UNIX_EPOCH.checked_add(Duration::new(file.ctime().try_into().ok()?, file.ctime_nsec() as u32))
}

#[cfg(not(unix))]
fn changed(file: &Metadata) -> Option<SystemTime> {
    file.modified().ok()
}

/// A second write within one tick of the file system's clock would leave the times as they are. This lets a fine
/// clock tick, and says whether the next write is sure to show.
fn wait_until_settled(file: &Metadata) -> bool {
    const FINE_TICK: Duration = Duration::from_millis(20);
    const COARSE_TICK: Duration = Duration::from_secs(2);
    let Some(changed) = changed(file) else { return false };
    let age = changed.elapsed().unwrap_or_default();
    if changed.duration_since(UNIX_EPOCH).is_ok_and(|time| time.subsec_nanos() == 0) {
        return age > COARSE_TICK;
    }
    std::thread::sleep(FINE_TICK.saturating_sub(age));
    true
}

impl AsRef<[u8]> for Digest {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{:032x}", self.to_u128())
    }
}
