//! A read-only map from text to text, on disk. Only its index is loaded, so a corpus costs only the
//! entries for its own words.
//!
//! The file holds records of `key TAB value`; then a slot for each record, sorted, of the key's
//! CRC-32, the record's offset and its length; then the number of slots, the version and a
//! signature. Numbers take four bytes, highest first.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use crate::Error;

const VERSION: u32 = 1;
const SIGNATURE: u32 = u32::from_be_bytes(*b"RVQT");
/// The size of a slot, and of the footer.
const TRIPLE: usize = 12;

pub(super) struct Dictionary {
    path: PathBuf,
    file: File,
    slots: Vec<u8>,
}

impl Dictionary {
    /// `None` if the file is missing, cut short or out of date, and so must be made again.
    pub(super) fn open(path: &Path) -> Result<Option<Self>, Error> {
        let Ok((mut file, slots, version)) = read_footer(path) else { return Ok(None) };
        safekeep::check_version(version.into(), VERSION.into())
            .map_err(|cause| Error::file(path, cause))?;
        let mut slots = vec![0; slots * TRIPLE];
        let start = SeekFrom::End(-((slots.len() + TRIPLE) as i64));
        let read = file.seek(start).and_then(|_| file.read_exact(&mut slots));
        read.map_err(|cause| Error::file(path, cause))?;
        Ok(Some(Self { path: path.to_owned(), file, slots }))
    }

    pub(super) fn is_whole(path: &Path) -> bool {
        read_footer(path).is_ok()
    }

    /// The key's values in the order of their writing, joined by line breaks.
    pub(super) fn get(&self, key: &str) -> Result<Option<String>, Error> {
        let wanted = checksum(key);
        let (slots, _) = self.slots.as_chunks();
        let first = slots.partition_point(|slot| decode(slot)[0] < wanted);
        let mut values = Vec::new();
        for [_, offset, length] in
            slots[first..].iter().map(decode).take_while(|slot| slot[0] == wanted)
        {
            let record = self.read(offset, length).map_err(|cause| self.damaged(cause))?;
            match record.split_once('\t') {
                Some((found, value)) if found == key => values.push(value.to_owned()),
                Some((found, _)) if checksum(found) == wanted => {}
                _ => return Err(self.damaged("a record is out of place")),
            }
        }
        Ok((!values.is_empty()).then(|| values.join("\n")))
    }

    fn read(&self, offset: u32, length: u32) -> io::Result<String> {
        let mut record = vec![0; length as usize];
        (&self.file).seek(SeekFrom::Start(offset.into()))?;
        (&self.file).read_exact(&mut record)?;
        String::from_utf8(record).map_err(io::Error::other)
    }

    fn damaged(&self, cause: impl std::fmt::Display) -> Error {
        Error::file(&self.path, format!("it is damaged ({cause}); delete it to have it made again"))
    }
}

/// The open file, its number of slots and its version.
fn read_footer(path: &Path) -> io::Result<(File, usize, u32)> {
    let mut file = File::open(path)?;
    let before = file.seek(SeekFrom::End(-(TRIPLE as i64)))?;
    let mut footer = [0; TRIPLE];
    file.read_exact(&mut footer)?;
    match decode(&footer) {
        [slots, version @ (VERSION..), SIGNATURE] if u64::from(slots) * TRIPLE as u64 <= before => {
            Ok((file, slots as usize, version))
        }
        _ => Err(io::ErrorKind::InvalidData.into()),
    }
}

fn decode(bytes: &[u8; TRIPLE]) -> [u32; 3] {
    let (numbers, _) = bytes.as_chunks();
    [0, 1, 2].map(|index| u32::from_be_bytes(numbers[index]))
}

fn checksum(key: &str) -> u32 {
    let mut crc = flate2::Crc::new();
    crc.update(key.as_bytes());
    crc.sum()
}

/// Writes the records as they come, and then what finds them.
pub(super) struct DictionaryWriter<'a> {
    file: &'a mut dyn Write,
    slots: Vec<[u32; 3]>,
    written: u32,
}

impl<'a> DictionaryWriter<'a> {
    pub(super) fn new(file: &'a mut dyn Write) -> Self {
        Self { file, slots: Vec::new(), written: 0 }
    }

    /// A key may be given several values.
    pub(super) fn insert(&mut self, key: &str, value: &str) -> io::Result<()> {
        let end = u32::try_from(self.written as usize + key.len() + 1 + value.len());
        let end = end.map_err(|_| io::Error::other("it holds more than 4 GiB"))?;
        self.slots.push([checksum(key), self.written, end - self.written]);
        self.written = end;
        write!(self.file, "{key}\t{value}")
    }

    pub(super) fn finish(mut self) -> io::Result<()> {
        if self.slots.is_empty() {
            return Err(io::Error::other("it holds no entries"));
        }
        self.slots.sort_unstable();
        let footer = [self.slots.len() as u32, VERSION, SIGNATURE];
        for number in self.slots.iter().flatten().chain(&footer) {
            self.file.write_all(&number.to_be_bytes())?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const VERSION_1: &[u8] = b"a\tb\xE8\xB7\xBE\x43\0\0\0\0\0\0\0\x03\0\0\0\x01\0\0\0\x01RVQT";

    fn open(bytes: &[u8]) -> Result<Option<Dictionary>, Error> {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, bytes).unwrap();
        Dictionary::open(file.path())
    }

    #[test]
    fn version_1_opens_and_a_newer_one_is_refused() {
        let dictionary = open(VERSION_1).unwrap().unwrap();
        assert_eq!(dictionary.get("a").unwrap().as_deref(), Some("b"));
        assert_eq!(dictionary.get("b").unwrap(), None);

        let mut newer = VERSION_1.to_vec();
        newer[VERSION_1.len() - 5] = 2;
        assert!(open(&newer).err().unwrap().to_string().contains("a newer release"));
    }

    #[test]
    fn a_file_cut_short_is_made_again() {
        for length in 0..VERSION_1.len() {
            assert!(open(&VERSION_1[..length]).unwrap().is_none());
        }
    }

    #[test]
    fn keys_with_one_checksum_keep_their_own_values() {
        assert_eq!(checksum("plumless"), checksum("buckeroo"));
        let mut bytes = Vec::new();
        let mut writer = DictionaryWriter::new(&mut bytes);
        for (key, value) in [("plumless", "1"), ("buckeroo", "2"), ("plumless", "3")] {
            writer.insert(key, value).unwrap();
        }
        writer.finish().unwrap();
        let dictionary = open(&bytes).unwrap().unwrap();
        assert_eq!(dictionary.get("plumless").unwrap().as_deref(), Some("1\n3"));
        assert_eq!(dictionary.get("buckeroo").unwrap().as_deref(), Some("2"));
    }
}
