//! The vision encoder, which is never trained.

use std::cell::Cell;
use std::ops::ControlFlow;
use std::sync::Arc;

use tensor_backend::{Kernels, Rows};
use vlm_api::{Error, Image, Prompt};

use super::{FeatureStore, ProjectorSpec};
use crate::nn::{Pause, on_pool};
use crate::processor::{Clip, Content, ImageProcessor, Piece, PixelValues, Processor};

/// What a model family adds to the shared decoder. Its features then go through the projector and are arranged.
pub(crate) trait Vision<K: Kernels>: ImageProcessor {
    fn projector(&self) -> &ProjectorSpec;

    fn picture_features(&self, kernels: &K, pause: Pause, image: &Image, alone: bool) -> Rows<K>;

    /// The features of one group of the clip's frames.
    fn frame_features(&self, kernels: &K, pause: Pause, frames: &[Image], clip: &Clip) -> Rows<K>;

    /// The vector with which an arrangement ends a row.
    fn row_end(&self) -> Option<Rows<K>> {
        None
    }
}

/// A model's vision encoder, with any folder that keeps its features.
pub struct Tower<K: Kernels> {
    pub(super) kernels: K,
    pub(super) vision: Arc<dyn Vision<K>>,
    pub(super) store: Option<FeatureStore>,
}

impl<K: Kernels> Tower<K> {
    /// A piece's features, or `None` if `pause`, which is called before each block, breaks off.
    pub fn encode(
        &self,
        piece: Piece,
        pixels: &PixelValues,
        pause: &dyn Fn() -> ControlFlow<()>,
    ) -> Result<Option<Rows<K>>, Error> {
        let is_broken_off = Cell::new(false);
        let pause = || {
            is_broken_off.set(is_broken_off.get() || pause().is_break());
            if is_broken_off.get() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        };
        let compute = || {
            let features = match &pixels.0 {
                Content::Picture { image, alone } => {
                    self.vision.picture_features(&self.kernels, &pause, image, *alone)
                }
                Content::Frames { frames, clip } => {
                    self.vision.frame_features(&self.kernels, &pause, frames, clip)
                }
            };
            (!is_broken_off.get()).then_some(features)
        };
        match &self.store {
            Some(store) => store.recall(&self.kernels, piece, compute).map_err(Error::other),
            None => Ok(compute()),
        }
    }

    /// Encodes those of the prompt's pictures whose features are not in the folder yet.
    pub fn store_features(&self, processor: &Processor, prompt: &Prompt) -> Result<(), Error> {
        let encode =
            |piece, pixels| self.encode(piece, &pixels, &|| ControlFlow::Continue(())).map(drop);
        on_pool(|| processor.process_with(prompt, 1, encode)).map(drop)
    }
}
