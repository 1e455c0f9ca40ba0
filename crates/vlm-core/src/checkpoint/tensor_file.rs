//! Small safetensors files.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;

use burn::tensor::{DType, TensorData};
use safetensors::tensor::{Dtype, TensorView};

use super::Weights;
use crate::LoadError;

/// The bytes of a file of f32 and bf16 tensors, with notes about them.
pub fn serialize_tensors(
    tensors: &BTreeMap<String, TensorData>,
    notes: &[(&str, &str)],
) -> Vec<u8> {
    let views = tensors.iter().map(|(name, tensor)| {
        let dtype = if tensor.dtype == DType::BF16 { Dtype::BF16 } else { Dtype::F32 };
        Ok((name, TensorView::new(dtype, tensor.shape.to_vec(), tensor.as_bytes())?))
    });
    let notes: HashMap<_, _> =
        notes.iter().map(|&(key, note)| (key.to_owned(), note.to_owned())).collect();
    let bytes = views
        .collect::<Result<Vec<_>, _>>()
        .and_then(|views| safetensors::serialize(views, Some(notes)));
    bytes.expect("each tensor's bytes fill its shape")
}

/// A file of what [`serialize_tensors`] gave.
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

    /// Refuses a file with tensors that have not been read.
    pub fn check_all_read(&self) -> Result<(), LoadError> {
        self.0.check_all_used()
    }
}
