//! Small safetensors files, which appear whole or not at all.

use std::collections::{BTreeMap, HashMap};
use std::io::{self, Write};
use std::path::Path;

use burn::tensor::{DType, TensorData};
use safetensors::tensor::{Dtype, TensorView};

use super::Weights;
use crate::LoadError;

/// Puts `contents` in place of the file, and of no part of it if that fails.
pub fn replace_file(path: &Path, contents: &[u8]) -> io::Result<()> {
    let folder = path.parent().ok_or(io::ErrorKind::InvalidInput)?;
    std::fs::create_dir_all(folder)?;
    let mut draft = tempfile::Builder::new()
        .prefix(".draft")
        .make_in(folder, |path| std::fs::File::create_new(path))?;
    draft.write_all(contents)?;
    draft.as_file().sync_all()?;
    draft.persist(path)?;
    Ok(())
}

/// Writes f32 and bf16 tensors, with notes about them.
pub fn write_tensors(
    path: &Path,
    tensors: &BTreeMap<String, TensorData>,
    notes: &[(&str, &str)],
) -> io::Result<()> {
    let views = tensors.iter().map(|(name, tensor)| {
        let dtype = if tensor.dtype == DType::BF16 { Dtype::BF16 } else { Dtype::F32 };
        Ok((name, TensorView::new(dtype, tensor.shape.to_vec(), tensor.as_bytes())?))
    });
    let notes: HashMap<_, _> =
        notes.iter().map(|&(key, note)| (key.to_owned(), note.to_owned())).collect();
    let bytes = views
        .collect::<Result<Vec<_>, _>>()
        .and_then(|views| safetensors::serialize(views, Some(notes)));
    replace_file(path, &bytes.map_err(io::Error::other)?)
}

/// What [`write_tensors`] wrote.
pub struct TensorFile(Weights);

impl TensorFile {
    /// Reads the header.
    pub fn open(path: &Path) -> Result<Self, LoadError> {
        Weights::from_file(path).map(Self)
    }

    /// The note under this key.
    pub fn note(&self, key: &str) -> Option<&str> {
        self.0.note(key)
    }

    /// The tensor of this name in f32, which must have this shape.
    pub fn read(&self, name: &str, shape: &[usize]) -> Result<TensorData, LoadError> {
        Ok(self.0.read(name, shape)?.convert::<f32>())
    }

    /// The same, in whatever shape it has.
    pub fn read_any(&self, name: &str) -> Result<TensorData, LoadError> {
        self.read(name, self.0.tensors().get(name).map_or(&[], |info| &info.shape))
    }
}
