//! From pictures and clips to features, with a memory of those that were seen before.

use std::collections::VecDeque;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use burn::tensor::{DType, Tensor, TensorData};
use tensor_backend::{Kernels, Rows};
use vlm_api::{Error, Image, Video};

use crate::LoadError;
use crate::cache::Stamp;
use crate::checkpoint::{TensorFile, write_tensors};
use crate::media::{Clip, Markup, Medium};
use crate::nn::{Arrangement, ProjectorSpec};
use crate::pixels::Size;

/// How many values of features are kept in memory for further questions: 32 MiB.
const REMEMBERED_VALUES: usize = 8 << 20;

/// What a model family adds to the shared decoder. Its features then go through the projector and are arranged.
pub(crate) trait Vision<K: Kernels>: Send + Sync {
    fn projector(&self) -> &ProjectorSpec;

    /// The frames that the model takes of a video: no more than its limit, in rising order.
    fn sample(&self, video: &Video) -> Vec<usize>;

    fn picture_markup(&self, image: &Image, alone: bool) -> Markup;

    fn picture_features(&self, kernels: &K, image: &Image, alone: bool) -> Rows<K>;

    fn picture_arrangement(&self, _image: &Image, _alone: bool) -> Arrangement {
        Arrangement::AsTheyAre
    }

    fn overview(&self, image: &Image, alone: bool) -> Overview;

    fn clip_markup(&self, clip: &Clip) -> Markup;

    /// How many frames are encoded together. The last group repeats its last frame.
    fn frames_a_group(&self) -> usize {
        1
    }

    /// The features of one group of the clip's frames.
    fn frame_features(&self, kernels: &K, frames: &[Image], clip: &Clip) -> Rows<K>;

    fn frame_arrangement(&self, _is_last: bool) -> Arrangement {
        Arrangement::AsTheyAre
    }

    /// The vector with which an arrangement ends a row.
    fn row_end(&self) -> Option<Rows<K>> {
        None
    }
}

/// The grid among a picture's arranged features that shows all of it.
pub(crate) struct Overview {
    pub(crate) first: usize,
    pub(crate) size: Size,
    /// The features from one row's start to the next's.
    pub(crate) stride: usize,
    /// Whether the picture lies in the middle of a square.
    pub(crate) is_padded: bool,
}

impl Overview {
    /// The square tile with this index.
    pub(crate) fn of_tile(index: usize, side: usize) -> Self {
        Self { first: index * side * side, size: (side, side), stride: side, is_padded: false }
    }
}

/// A picture, or a group of frames.
#[derive(Clone, Copy, Debug)]
pub struct Piece {
    /// Of all that its features depend on, besides the model.
    pub(crate) stamp: Stamp,
    pub(crate) arrangement: Arrangement,
}

impl Piece {
    /// A hash of its pixels.
    pub fn digest(self) -> u128 {
        self.stamp.number()
    }
}

/// Calls `visit` with each piece of a medium, and the means to encode it.
pub(crate) fn for_each_piece<K: Kernels>(
    vision: &dyn Vision<K>,
    kernels: &K,
    medium: &Medium,
    mut visit: impl FnMut(Piece, &dyn Fn() -> Rows<K>) -> Result<(), Error>,
) -> Result<(), Error> {
    let clip = match *medium {
        Medium::Picture { image, alone } => {
            let stamp = Stamp::default().and(image.digest()).and([u8::from(alone)]);
            let piece = Piece { stamp, arrangement: vision.picture_arrangement(image, alone) };
            return visit(piece, &|| vision.picture_features(kernels, image, alone));
        }
        Medium::Clip(ref clip) => clip,
    };
    let (mut frames, size) = (clip.frames(), vision.frames_a_group());
    let of_clip = Stamp::default().and(format!("{:?} {}", clip.size(), clip.indices.len()));
    for left in (0..clip.indices.len().div_ceil(size)).rev() {
        let mut group = frames.by_ref().take(size).collect::<Result<Vec<_>, _>>()?;
        group.resize(size, group[group.len() - 1].clone());
        let stamp = group.iter().fold(of_clip, |stamp, frame| stamp.and(frame.digest()));
        let piece = Piece { stamp, arrangement: vision.frame_arrangement(left == 0) };
        visit(piece, &|| vision.frame_features(kernels, &group, clip))?;
    }
    Ok(())
}

/// The projected features of the latest pieces, the most recently used last.
pub(crate) struct Memory<K: Kernels>(Mutex<VecDeque<(Stamp, Rows<K>)>>);

impl<K: Kernels> Memory<K> {
    pub(crate) fn new() -> Self {
        Self(Mutex::default())
    }

    pub(crate) fn recall(
        &self,
        piece: Piece,
        compute: impl FnOnce() -> Result<Rows<K>, Error>,
    ) -> Result<Rows<K>, Error> {
        let remembered = || self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let known = remembered()
            .iter()
            .find(|(stamp, _)| *stamp == piece.stamp)
            .map(|(_, features)| features.clone());
        let features = known.map_or_else(compute, Ok)?;

        let mut remembered = remembered();
        remembered.retain(|(stamp, _)| *stamp != piece.stamp);
        remembered.push_back((piece.stamp, features.clone()));
        let size = |(_, features): &(Stamp, Rows<K>)| features.shape().num_elements();
        while remembered.len() > 1 && remembered.iter().map(size).sum::<usize>() > REMEMBERED_VALUES
        {
            remembered.pop_front();
        }
        Ok(features)
    }
}

/// A folder of one tower's features, a file for each piece.
#[derive(Clone, Debug)]
pub struct FeatureStore {
    folder: PathBuf,
    dtype: DType,
}

impl FeatureStore {
    const TENSOR: &str = "features";

    pub(crate) fn new(cache: &Path, tower: Stamp, dtype: DType) -> Self {
        Self { folder: cache.join(tower.to_string()), dtype }
    }

    fn path(&self, piece: Piece) -> PathBuf {
        self.folder.join(format!("{}.safetensors", piece.stamp))
    }

    /// Whether the piece's file is there, and whole.
    pub fn has(&self, piece: Piece) -> bool {
        TensorFile::open(&self.path(piece)).is_ok()
    }

    /// `[features, the tower's width]` in f32.
    pub fn read(&self, piece: Piece) -> Result<TensorData, LoadError> {
        TensorFile::open(&self.path(piece))?.read_any(Self::TENSOR)
    }

    /// New features are read back too, so that a first run sees what later ones do.
    pub(crate) fn recall<K: Kernels>(
        &self,
        kernels: &K,
        piece: Piece,
        compute: &dyn Fn() -> Rows<K>,
    ) -> Result<Rows<K>, LoadError> {
        if !self.has(piece) {
            let (path, features) =
                (self.path(piece), compute().into_data().convert_dtype(self.dtype));
            write_tensors(&path, &[(Self::TENSOR.to_owned(), features)].into(), &[])
                .map_err(|cause| LoadError::Unwritable { path, cause })?;
        }
        Ok(Tensor::from_data(self.read(piece)?, &kernels.device()))
    }
}
