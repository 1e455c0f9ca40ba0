//! A vision tower joined to the decoder: tokens and pictures in, logits out.

use std::collections::VecDeque;
use std::sync::{Mutex, PoisonError};

use burn::tensor::{Tensor, s};
use tensor_backend::{Kernels, Rows};
use vlm_api::Image;

use crate::generation::Sequence;
use crate::nn::Decoder;

/// How many pictures' features are kept for further questions.
const REMEMBERED_PICTURES: usize = 16;

/// What a model family adds to the shared decoder.
pub(crate) trait Vision<K: Kernels>: Send + Sync {
    /// The text that stands for this picture, with a placeholder token for each of its features.
    fn markup(&self, image: &Image) -> String;

    /// `[placeholders, decoder width]`.
    fn features(&self, kernels: &K, image: &Image) -> Rows<K>;
}

pub(crate) struct Network<K: Kernels> {
    kernels: K,
    pub(crate) vision: Box<dyn Vision<K>>,
    pub(crate) decoder: Decoder<K>,
    /// Features by the picture's digest, most recently used last.
    remembered: Mutex<VecDeque<([u8; 32], Rows<K>)>>,
}

impl<K: Kernels> Network<K> {
    pub(crate) fn new(kernels: K, vision: Box<dyn Vision<K>>, decoder: Decoder<K>) -> Self {
        Self { kernels, vision, decoder, remembered: Mutex::default() }
    }

    /// Reads a prompt in which the pictures' features replace `placeholder`, and leaves room for `more` tokens.
    pub(crate) fn read(
        &self,
        tokens: &[u32],
        placeholder: u32,
        images: &[&Image],
        more: usize,
    ) -> Sequence<'_, K> {
        on_pool(|| {
            let mut embeddings = self.decoder.embedding.look_up(tokens);
            if !images.is_empty() {
                let features =
                    Tensor::cat(images.iter().map(|image| self.features(image)).collect(), 0);
                let (mut position, mut used) = (0, 0);
                for run in tokens.chunk_by(|a, b| a == b) {
                    if run[0] == placeholder {
                        let rows = features.clone().narrow(0, used, run.len());
                        embeddings =
                            embeddings.slice_assign(s![position..position + run.len(), ..], rows);
                        used += run.len();
                    }
                    position += run.len();
                }
            }
            Sequence::start(&self.kernels, &self.decoder, tokens, embeddings, more)
        })
    }

    fn features(&self, image: &Image) -> Rows<K> {
        let digest = image.digest();
        let remembered = || self.remembered.lock().unwrap_or_else(PoisonError::into_inner);
        let known = remembered()
            .iter()
            .find(|(known, _)| *known == digest)
            .map(|(_, features)| features.clone());
        let features = known.unwrap_or_else(|| self.vision.features(&self.kernels, image));

        let mut remembered = remembered();
        remembered.retain(|(known, _)| *known != digest);
        remembered.push_back((digest, features.clone()));
        if remembered.len() > REMEMBERED_PICTURES {
            remembered.pop_front();
        }
        features
    }
}

/// Runs on a rayon worker. From any other thread, each of the many small parallel steps in `work`
/// would put the caller to sleep and wake it again.
pub(crate) fn on_pool<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    rayon::scope(|_| work())
}
