//! A vision tower joined to the decoder: tokens and media in, logits out.

use std::collections::VecDeque;
use std::sync::{Mutex, PoisonError};

use burn::tensor::{Tensor, s};
use tensor_backend::{Kernels, Rows};
use vlm_api::{Error, Image, Video};

use crate::generation::{Sequence, Tokenised};
use crate::media::{Clip, Markup, Medium};
use crate::nn::{Decoder, Positions};

/// How many values of features are kept for further questions: 32 MiB.
const REMEMBERED_VALUES: usize = 8 << 20;

/// What a model family adds to the shared decoder.
pub(crate) trait Vision<K: Kernels>: Send + Sync {
    /// The frames that the model takes of a video: no more than its limit, in rising order.
    fn sample(&self, video: &Video) -> Vec<usize>;

    fn picture_markup(&self, image: &Image, alone: bool) -> Markup;

    /// `[placeholders, decoder width]`.
    fn picture_features(&self, kernels: &K, image: &Image, alone: bool) -> Rows<K>;

    fn clip_markup(&self, clip: &Clip) -> Markup;

    /// How many frames are encoded together. The last group repeats its last frame.
    fn frames_a_group(&self) -> usize {
        1
    }

    /// The features of one group of the clip's frames.
    fn frame_features(&self, kernels: &K, frames: &[Image], clip: &Clip) -> Rows<K>;

    /// Features that follow a clip's last frame.
    fn clip_ending(&self) -> Option<Rows<K>> {
        None
    }
}

/// All that some features depend on.
#[derive(PartialEq)]
enum Key {
    Picture { digest: [u8; 32], alone: bool },
    Frames { digests: Vec<[u8; 32]>, clip_size: (usize, usize), clip_frames: usize },
}

pub(crate) struct Network<K: Kernels> {
    kernels: K,
    pub(crate) vision: Box<dyn Vision<K>>,
    pub(crate) decoder: Decoder<K>,
    /// The most recently used last.
    remembered: Mutex<VecDeque<(Key, Rows<K>)>>,
}

impl<K: Kernels> Network<K> {
    pub(crate) fn new(kernels: K, vision: Box<dyn Vision<K>>, decoder: Decoder<K>) -> Self {
        Self { kernels, vision, decoder, remembered: Mutex::default() }
    }

    pub(crate) fn markup(&self, medium: &Medium) -> Markup {
        match medium {
            Medium::Picture { image, alone } => self.vision.picture_markup(image, *alone),
            Medium::Clip(clip) => self.vision.clip_markup(clip),
        }
    }

    /// Reads a prompt, and leaves room for `more` tokens.
    pub(crate) fn read(&self, prompt: &Tokenised, more: usize) -> Result<Sequence<'_, K>, Error> {
        on_pool(|| {
            let mut embeddings = self.decoder.embedding.look_up(&prompt.tokens);
            let mut positions = Positions::default();
            for placed in &prompt.media {
                let (features, mut used) = (self.features(&placed.medium)?, 0);
                for span in &placed.spans {
                    let rows = features.clone().narrow(0, used, span.len());
                    embeddings = embeddings.slice_assign(s![span.clone(), ..], rows);
                    used += span.len();
                    if let Some(grid) = placed.grid {
                        positions.place(span.clone(), grid);
                    }
                }
            }
            let state = self.decoder.start(&self.kernels, positions, prompt.tokens.len(), more);
            Ok(Sequence::start(
                &self.kernels,
                &self.decoder,
                state,
                &prompt.tokens,
                embeddings,
                more,
            ))
        })
    }

    fn features(&self, medium: &Medium) -> Result<Rows<K>, Error> {
        let clip = match *medium {
            Medium::Picture { image, alone } => {
                let key = Key::Picture { digest: image.digest(), alone };
                return Ok(self
                    .remember(key, || self.vision.picture_features(&self.kernels, image, alone)));
            }
            Medium::Clip(ref clip) => clip,
        };
        let (mut frames, mut features, size) =
            (clip.frames(), Vec::new(), self.vision.frames_a_group());
        for _ in clip.indices.chunks(size) {
            let mut group = frames.by_ref().take(size).collect::<Result<Vec<_>, _>>()?;
            group.resize(size, group[group.len() - 1].clone());
            let digests = group.iter().map(Image::digest).collect();
            let key =
                Key::Frames { digests, clip_size: clip.size(), clip_frames: clip.indices.len() };
            features.push(
                self.remember(key, || self.vision.frame_features(&self.kernels, &group, clip)),
            );
        }
        features.extend(self.vision.clip_ending());
        Ok(Tensor::cat(features, 0))
    }

    fn remember(&self, key: Key, compute: impl FnOnce() -> Rows<K>) -> Rows<K> {
        let remembered = || self.remembered.lock().unwrap_or_else(PoisonError::into_inner);
        let known = remembered()
            .iter()
            .find(|(known, _)| *known == key)
            .map(|(_, features)| features.clone());
        let features = known.unwrap_or_else(compute);

        let mut remembered = remembered();
        remembered.retain(|(known, _)| *known != key);
        remembered.push_back((key, features.clone()));
        let size = |(_, features): &(Key, Rows<K>)| features.shape().num_elements();
        while remembered.len() > 1 && remembered.iter().map(size).sum::<usize>() > REMEMBERED_VALUES
        {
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
