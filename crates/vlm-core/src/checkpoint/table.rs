//! A vocabulary's embeddings, read a row at a time.
//!
//! They are up to a fifth of a small model, and a conversation uses a few hundred of them.

use std::fs::File;
use std::io::{self, Cursor, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use burn::tensor::{DType, TensorData};

use crate::LoadError;

trait Source: Read + Seek + Send {}

impl<T: Read + Seek + Send> Source for T {}

pub(crate) struct Table {
    /// A file is held open, so the model outlives its being deleted or replaced.
    source: Mutex<Box<dyn Source>>,
    path: PathBuf,
    start: u64,
    width: usize,
    dtype: DType,
}

impl Table {
    pub(super) fn in_file(
        path: &Path,
        start: u64,
        width: usize,
        dtype: DType,
    ) -> Result<Self, LoadError> {
        let file = File::open(path).map_err(|error| LoadError::bad_file(path, error))?;
        Ok(Self { source: Mutex::new(Box::new(file)), path: path.to_owned(), start, width, dtype })
    }

    pub(super) fn in_memory(rows: TensorData) -> Self {
        let (width, dtype) = (rows.shape[1], rows.dtype);
        let source = Box::new(Cursor::new(rows.as_bytes().to_vec()));
        Self { source: Mutex::new(source), path: PathBuf::new(), start: 0, width, dtype }
    }

    /// `[ids, width]` in f32.
    pub(crate) fn rows(&self, ids: &[u32]) -> Result<TensorData, LoadError> {
        let row_bytes = self.width * self.dtype.size();
        let mut bytes = vec![0; ids.len() * row_bytes];
        let mut source = self.source.lock().unwrap_or_else(PoisonError::into_inner);
        let read = |(&id, row): (&u32, &mut [u8])| -> io::Result<()> {
            source.seek(SeekFrom::Start(self.start + u64::from(id) * row_bytes as u64))?;
            source.read_exact(row)
        };
        ids.iter().zip(bytes.chunks_mut(row_bytes)).try_for_each(read).map_err(|error| {
            LoadError::bad_file(&self.path, format!("it can no longer be read: {error}"))
        })?;
        Ok(TensorData::from_bytes_vec(bytes, [ids.len(), self.width], self.dtype).convert::<f32>())
    }
}
