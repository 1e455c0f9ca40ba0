//! The archive that holds a Word document's parts.

use std::io::{Cursor, Read};

use rustc_hash::FxHashMap;
use zip::ZipArchive;
use zip::result::ZipError;

use crate::error::Unreadable;
use crate::read::xml::{self, Xml};

/// What one part may unpack to, and what all that is read may.
const MAX_PART_BYTES: u64 = 128 << 20;
const MAX_UNPACKED_BYTES: u64 = 1 << 30;
/// Word wraps an encrypted document in the container of its older format.
const OLD_CONTAINER: &[u8] = b"\xD0\xCF\x11\xE0";

impl From<ZipError> for Unreadable {
    fn from(error: ZipError) -> Self {
        match error {
            ZipError::UnsupportedArchive(ZipError::PASSWORD_REQUIRED) => Self::Encrypted,
            other => Self::Damaged(other.to_string()),
        }
    }
}

pub(super) struct Package<'a> {
    archive: ZipArchive<Cursor<&'a [u8]>>,
    unpacked: u64,
}

impl<'a> Package<'a> {
    pub(super) fn open(bytes: &'a [u8]) -> Result<Self, Unreadable> {
        if bytes.starts_with(OLD_CONTAINER) {
            return Err(Unreadable::Damaged(
                "it is encrypted, or an old .doc file; save it as .docx without a password"
                    .to_owned(),
            ));
        }
        Ok(Self { archive: ZipArchive::new(Cursor::new(bytes))?, unpacked: 0 })
    }

    /// A part that is absent is empty.
    pub(super) fn bytes(&mut self, name: &str) -> Result<Vec<u8>, Unreadable> {
        let part = match self.archive.by_name(name) {
            Err(ZipError::FileNotFound) => return Ok(Vec::new()),
            part => part?,
        };
        let limit = MAX_PART_BYTES.min(MAX_UNPACKED_BYTES.saturating_sub(self.unpacked));
        let (declared, mut bytes) = (part.size(), Vec::new());
        if declared <= limit {
            let read = part.take(limit + 1).read_to_end(&mut bytes);
            read.map_err(|error| Unreadable::Damaged(format!("{name}: {error}")))?;
        }
        self.unpacked += bytes.len() as u64;
        if declared.max(bytes.len() as u64) > limit {
            let limit = limit >> 20;
            return Err(Unreadable::PastLimit(format!("its {name} unpacks to over {limit} MiB")));
        }
        Ok(bytes)
    }

    pub(super) fn text(&mut self, name: &str) -> Result<String, Unreadable> {
        Ok(encoding_rs::UTF_8.decode(&self.bytes(name)?).0.into_owned())
    }
}

/// The part that each relationship leads to.
pub(super) fn targets(part: &str) -> Result<FxHashMap<String, String>, Unreadable> {
    let mut targets = FxHashMap::default();
    xml::walk(part, |event| {
        if let Xml::Open("Relationship", attributes) = event
            && let (Some(id), Some(target)) = (attributes.get("Id"), attributes.get("Target"))
        {
            let name = target.strip_prefix('/').map_or(format!("word/{target}"), str::to_owned);
            targets.insert(id.into_owned(), name);
        }
    })?;
    Ok(targets)
}
