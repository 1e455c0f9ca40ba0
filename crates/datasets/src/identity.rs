//! What makes two samples too alike to be in different splits.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use blake3::{Hash, Hasher};
use safekeep::Digest;

use crate::{Picture, Sample};

/// Enough of a picture to tell nearly any two apart.
const START_BYTES: usize = 4096;

/// Something that samples can have in common.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Tie {
    Scene(String),
    /// A picture or a video, by its number in [`Identities`].
    Media(usize),
    /// The question, its options in any order, and its pictures.
    Content(Hash),
}

pub(crate) struct Identity {
    pub(crate) content: Hash,
    /// The scene, the media and the content, in that order.
    pub(crate) ties: Vec<Tie>,
    /// Why files that the sample is the first to name cannot be used.
    pub(crate) faults: Vec<String>,
}

/// Numbers pictures and videos so that copies get the same number, whatever their names.
///
/// A file is read whole only if another has the same length and the same start.
#[derive(Default)]
pub(crate) struct Identities {
    by_path: HashMap<PathBuf, usize>,
    /// Holds the first file with each start, until a second makes it worth reading.
    by_start: HashMap<Hash, Option<(PathBuf, usize)>>,
    by_content: HashMap<Digest, usize>,
    count: usize,
}

impl Identities {
    pub(crate) fn of(&mut self, sample: &Sample) -> Identity {
        let mut faults = Vec::new();
        let mut media = Vec::new();
        for picture in &sample.images {
            media.push(match picture {
                Picture::File(path) => self.file(path, true, &mut faults),
                Picture::Embedded(bytes) => self.embedded(bytes, &mut faults),
            });
        }
        media.extend(sample.video.iter().map(|path| self.file(path, false, &mut faults)));

        let mut options: Vec<_> = sample.options.iter().map(|option| plain(option)).collect();
        options.sort();
        let history = sample.extra.get(Sample::HISTORY);
        let content = (plain(&sample.full_question()), options, &media, &sample.regions, history);
        let content = blake3::hash(serde_json::json!(content).to_string().as_bytes());

        let scene = sample.scene.clone().map(Tie::Scene);
        let media = media.into_iter().map(Tie::Media);
        let ties = scene.into_iter().chain(media).chain([Tie::Content(content)]).collect();
        Identity { content, ties, faults }
    }

    fn file(&mut self, path: &Path, is_picture: bool, faults: &mut Vec<String>) -> usize {
        if let Some(&number) = self.by_path.get(path) {
            return number;
        }
        let number = self.new_file(path, is_picture).unwrap_or_else(|cause| {
            faults.push(format!("{}: {cause}", path.display()));
            self.new_number()
        });
        self.by_path.insert(path.to_owned(), number);
        number
    }

    fn new_file(&mut self, path: &Path, is_picture: bool) -> io::Result<usize> {
        let metadata = path.metadata()?;
        if !metadata.is_file() {
            return Err(io::Error::other("it is not a file"));
        }
        let mut start = Vec::with_capacity(START_BYTES);
        File::open(path)?.take(START_BYTES as u64).read_to_end(&mut start)?;
        if start.is_empty() {
            return Err(io::Error::other("it is empty"));
        }
        if is_picture && !looks_like_a_picture(&start) {
            return Err(io::Error::other(NOT_A_PICTURE));
        }

        let number = self.new_number();
        let key = start_key(metadata.len(), &start);
        if let Entry::Vacant(first) = self.by_start.entry(key) {
            first.insert(Some((path.to_owned(), number)));
            return Ok(number);
        }
        Ok(self.number_by_content(key, Digest::of_file(path)?, number))
    }

    fn embedded(&mut self, bytes: &[u8], faults: &mut Vec<String>) -> usize {
        if !looks_like_a_picture(bytes) {
            faults.push(format!("its embedded picture: {NOT_A_PICTURE}"));
        }
        let number = self.new_number();
        let key = start_key(bytes.len() as u64, &bytes[..bytes.len().min(START_BYTES)]);
        self.number_by_content(key, Digest::of(bytes), number)
    }

    fn number_by_content(&mut self, start: Hash, content: Digest, number_if_new: usize) -> usize {
        if let Some((path, number)) = self.by_start.entry(start).or_default().take()
            && let Ok(content) = Digest::of_file(&path)
        {
            self.by_content.insert(content, number);
        }
        *self.by_content.entry(content).or_insert(number_if_new)
    }

    fn new_number(&mut self) -> usize {
        self.count += 1;
        self.count
    }
}

const NOT_A_PICTURE: &str =
    "it is not a JPEG, PNG, WebP, GIF, BMP or TIFF file; convert it to one of those";

fn looks_like_a_picture(start: &[u8]) -> bool {
    image::guess_format(start).is_ok_and(|format| format.reading_enabled())
}

fn start_key(length: u64, start: &[u8]) -> Hash {
    Hasher::new().update(&length.to_le_bytes()).update(start).finalize()
}

/// A text without its letter case and spacing.
pub(crate) fn plain(text: &str) -> String {
    text.split_whitespace().collect::<Vec<_>>().join(" ").to_lowercase()
}
