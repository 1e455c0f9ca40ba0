//! A tower's features on disk, so that a picture is encoded once over many runs.

use std::path::{Path, PathBuf};

use burn::tensor::{DType, Tensor, TensorData};
use safekeep::{Digest, cache};
use tensor_backend::{Kernels, Rows};

use crate::LoadError;
use crate::processor::Piece;

/// A folder of one tower's features, a file for each piece: its values, and then the width of a row.
#[derive(Clone, Debug)]
pub struct FeatureStore {
    folder: PathBuf,
    dtype: DType,
}

impl FeatureStore {
    pub(crate) fn new(cache: &Path, tower: Digest, dtype: DType) -> Self {
        cache::keep_bounded(cache);
        Self { folder: cache.join(tower.to_string()), dtype }
    }

    fn path(&self, piece: Piece) -> PathBuf {
        self.folder.join(format!("{}.features", piece.stamp))
    }

    /// Whether the piece's file is there, and as it was written.
    pub fn has(&self, piece: Piece) -> bool {
        self.stored(piece).is_some()
    }

    /// `[features, the tower's width]` in f32.
    pub fn read(&self, piece: Piece) -> Result<TensorData, LoadError> {
        let reason = "it was damaged or deleted during the run; a rerun makes it again";
        let stored =
            self.stored(piece).ok_or_else(|| LoadError::bad_file(&self.path(piece), reason));
        Ok(stored?.convert::<f32>())
    }

    fn stored(&self, piece: Piece) -> Option<TensorData> {
        let mut bytes = cache::read(&self.path(piece))?;
        let (values, width) = bytes.split_last_chunk()?;
        let (length, width) = (values.len(), u32::from_le_bytes(*width) as usize);
        bytes.truncate(length);
        let rows = length.checked_div(width * self.dtype.size())?;
        Some(TensorData::from_bytes_vec(bytes, [rows, width], self.dtype))
    }

    /// The stored features, or else those that `compute` gives, if it gives any. Those are rounded as stored ones
    /// are, so that a first run sees what later ones do.
    pub(crate) fn recall<K: Kernels>(
        &self,
        kernels: &K,
        piece: Piece,
        compute: impl FnOnce() -> Option<Rows<K>>,
    ) -> Result<Option<Rows<K>>, LoadError> {
        let features = match self.stored(piece) {
            Some(features) => features,
            None => {
                let Some(features) = compute() else { return Ok(None) };
                let features = features.into_data().convert_dtype(self.dtype);
                let (path, width) = (self.path(piece), features.shape[1] as u32);
                cache::write(&path, &[features.as_bytes(), &width.to_le_bytes()].concat())
                    .map_err(|error| LoadError::Unwritable { path, cause: error.into() })?;
                features
            }
        };
        Ok(Some(Tensor::from_data(features.convert::<f32>(), &kernels.device())))
    }
}
