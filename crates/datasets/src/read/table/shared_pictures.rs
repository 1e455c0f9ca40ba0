//! VLMEvalKit stores a picture once: other rows give that row's `index` in its place.

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use super::Headings;
use super::delimited::Layout;
use crate::error::quoted;
use crate::record::MAX_NAME_BYTES;
use crate::{Error, Place};

pub(super) struct SharedPictures {
    columns: Columns,
    /// Made when a row first needs it, as that takes two more passes over the file.
    store: Option<Result<Store, Error>>,
}

struct Columns {
    path: PathBuf,
    layout: Layout,
    index: usize,
    image: usize,
}

/// The shared cells, in a temporary file: together they can be most of a gigabyte.
#[derive(Default)]
struct Store {
    file: Option<File>,
    /// The offset and the length of each row's cell, by the row's index.
    spans: HashMap<Vec<u8>, (u64, u64)>,
}

impl SharedPictures {
    /// `None` if the table lacks the columns for it.
    pub(super) fn new(path: &Path, layout: Layout, headings: &Headings) -> Option<Self> {
        let (index, image) = (headings.position("index")?, headings.position("image")?);
        Some(Self { columns: Columns { path: path.to_owned(), layout, index, image }, store: None })
    }

    /// Replaces another row's index with its picture. A short cell may also be a plain path.
    pub(super) fn fill_in(&mut self, cells: &mut [String], place: &Place) -> Result<(), Error> {
        let cell = &mut cells[self.columns.image];
        let name = cell.trim();
        if !is_name(name.as_bytes()) {
            return Ok(());
        }
        let store = self.store.get_or_insert_with(|| Store::gather(&self.columns));
        let picture = store
            .as_mut()
            .map_err(|cause| place.error(format!("cannot gather the shared pictures: {cause}")))?
            .get(name)
            .map_err(Error::io(&std::env::temp_dir()))?;
        match picture {
            Some(picture) => *cell = picture,
            None if name.bytes().all(|byte| byte.is_ascii_digit()) => {
                let name = quoted(name);
                return Err(place.error(format!("no row with the index {name} has a picture")));
            }
            None => {}
        }
        Ok(())
    }
}

fn is_name(cell: &[u8]) -> bool {
    (1..=MAX_NAME_BYTES).contains(&cell.len())
}

impl Columns {
    /// Visits each row's index and picture. A broken row is left for the main pass to report.
    fn visit(&self, mut visit: impl FnMut(&[u8], &[u8]) -> io::Result<()>) -> Result<(), Error> {
        let mut rows = self.layout.rows(&self.path)?;
        while let Ok(Some(_)) = rows.advance() {
            let cell = |column| rows.cells.get(column).unwrap_or_default().trim_ascii();
            visit(cell(self.index), cell(self.image)).map_err(Error::io(&std::env::temp_dir()))?;
        }
        Ok(())
    }
}

impl Store {
    fn gather(columns: &Columns) -> Result<Self, Error> {
        let mut wanted = HashSet::new();
        columns.visit(|_, image| {
            wanted.extend(is_name(image).then(|| image.to_owned()));
            Ok(())
        })?;
        let mut store = Self::default();
        columns.visit(|index, image| {
            let is_wanted = image.len() > MAX_NAME_BYTES && wanted.remove(index);
            if is_wanted { store.add(index, image) } else { Ok(()) }
        })?;
        Ok(store)
    }

    fn add(&mut self, index: &[u8], picture: &[u8]) -> io::Result<()> {
        let file = match &mut self.file {
            Some(file) => file,
            none => none.insert(tempfile::tempfile()?),
        };
        self.spans.insert(index.to_owned(), (file.stream_position()?, picture.len() as u64));
        file.write_all(picture)
    }

    fn get(&mut self, index: &str) -> io::Result<Option<String>> {
        let (Some(file), Some(&(offset, length))) =
            (&mut self.file, self.spans.get(index.as_bytes()))
        else {
            return Ok(None);
        };
        file.seek(SeekFrom::Start(offset))?;
        io::read_to_string(file.take(length)).map(Some)
    }
}
