//! All of a model that comes before its projector: the template, the tokenizer and the tower.

use burn::tensor::DType;
use tensor_backend::{Kernels, Rows};
use vlm_api::{Error, Part, Prompt};

use crate::checkpoint::{Checkpoint, plain_name};
use crate::families::{self, Family, Source};
use crate::generation::{Chat, Tokenised};
use crate::media::{Clip, Medium};
use crate::nn::DecoderSpec;
use crate::sight::{FeatureStore, Piece, Vision, for_each_piece};
use crate::transcript::Transcript;
use crate::{LoadError, LoadOptions, Precision};

/// No token is longer, so a text's size shows that it is too long before it is tokenised.
const MAX_TOKEN_BYTES: usize = 128;

pub(crate) struct Front<K: Kernels> {
    pub(crate) kernels: K,
    pub(crate) vision: Box<dyn Vision<K>>,
    pub(crate) chat: Chat,
    pub(crate) store: Option<FeatureStore>,
    pub(crate) context: usize,
}

impl<K: Kernels> Front<K> {
    pub(crate) fn load(
        checkpoint: &Checkpoint,
        kernels: K,
        options: &LoadOptions,
    ) -> Result<(Self, DecoderSpec, Source), LoadError> {
        let detail = options.chosen_detail();
        let Family { vision, chat, decoder, source } =
            families::load(checkpoint, kernels.clone(), detail)?;

        let store = options.feature_cache.as_ref().map(|cache| {
            // Rounding to four bits spares the tower.
            let precision = if kernels.precision() == Precision::Int4 {
                Precision::Int8
            } else {
                kernels.precision()
            };
            let settings = [
                "config.json",
                "preprocessor_config.json",
                "processor_config.json",
                "video_preprocessor_config.json",
            ];
            let mut tower = source.weights.stamp().and(format!("{detail:?} {precision:?}"));
            tower = settings
                .iter()
                .fold(tower, |stamp, name| stamp.file(&checkpoint.folder.join(name)));
            if let Some(patch) = source
                .weights
                .patch()
                .filter(|patch| patch.targets().any(|name| is_in_tower(name, &*vision)))
            {
                tower = tower.and(patch.file.stamp().to_string());
            }
            FeatureStore::new(
                cache,
                tower,
                if precision == Precision::F32 { DType::F32 } else { DType::BF16 },
            )
        });
        Ok((Self { kernels, vision, chat, store, context: decoder.context }, decoder, source))
    }

    /// The prompt with as many frames as leave `room` for the answer, and a warning for each clip
    /// that lost some.
    pub(crate) fn fit<'a>(
        &self,
        prompt: &'a Prompt,
        room: usize,
    ) -> Result<(Tokenised<'a>, Vec<String>), Error> {
        let (turn, context) = (prompt.turn()?, self.context);
        if turn.is_empty() {
            return Err(Error::invalid("the prompt is empty"));
        }
        let fewest_tokens = |part: &Part| {
            if let Part::Text(text) = part { text.len() / MAX_TOKEN_BYTES } else { 1 }
        };
        let tokens = turn.iter().map(fewest_tokens).sum::<usize>()
            + prompt.reply_start.len() / MAX_TOKEN_BYTES;
        if tokens >= context {
            return Err(Error::PromptTooLong { tokens, context });
        }

        let mut most_frames = usize::MAX;
        loop {
            let tokenised = self.chat.tokenise(&turn, &prompt.reply_start, |index| {
                let medium = self.medium(prompt, index, most_frames)?;
                let markup = match &medium {
                    Medium::Picture { image, alone } => self.vision.picture_markup(image, *alone),
                    Medium::Clip(clip) => self.vision.clip_markup(clip),
                };
                Some((medium, markup))
            })?;
            let clips = tokenised.media.iter().filter_map(|placed| match &placed.medium {
                Medium::Clip(clip) => Some(clip),
                Medium::Picture { .. } => None,
            });
            let (tokens, wanted) =
                (tokenised.tokens.len(), context.saturating_sub(room.min(context / 4)));
            let can_thin = |clip: &&Clip| clip.indices.len() > clip.video.fewest_frames();
            match clips.clone().filter(can_thin).map(|clip| clip.indices.len()).max() {
                Some(frames) if tokens > wanted => {
                    most_frames = (frames * wanted / tokens).min(frames - 1)
                }
                _ if tokens >= context => return Err(Error::PromptTooLong { tokens, context }),
                _ => {
                    let warnings = clips.filter_map(|clip| self.lost_frames(clip)).collect();
                    return Ok((tokenised, warnings));
                }
            }
        }
    }

    fn medium<'a>(
        &self,
        prompt: &'a Prompt,
        index: usize,
        most_frames: usize,
    ) -> Option<Medium<'a>> {
        match prompt.parts.get(index)? {
            Part::Image(image) => {
                Some(Medium::Picture { image, alone: prompt.images().count() == 1 })
            }
            Part::Video(video) => {
                let limited = video.clone().at_most(most_frames.max(video.fewest_frames()));
                Some(Medium::Clip(Clip { video, indices: self.vision.sample(&limited) }))
            }
            _ => None,
        }
    }

    fn lost_frames(&self, clip: &Clip) -> Option<String> {
        let (all, kept) = (self.vision.sample(clip.video).len(), clip.indices.len());
        (kept < all).then(|| {
            format!("{} of the {all} frames were left out to fit the model's context", all - kept)
        })
    }

    /// Goes through the prompt's pieces, each with the means to get the tower's features of it.
    pub(crate) fn transcribe(
        &self,
        prompt: &Tokenised,
        mut visit: impl FnMut(Piece, &dyn Fn() -> Result<Rows<K>, Error>) -> Result<(), Error>,
    ) -> Result<Transcript, Error> {
        let mut transcript = Transcript::new(prompt, &self.chat);
        for placed in &prompt.media {
            let mut pieces = Vec::new();
            for_each_piece(&*self.vision, &self.kernels, &placed.medium, |piece, encode| {
                pieces.push(piece);
                visit(piece, &|| match &self.store {
                    Some(store) => store.recall(&self.kernels, piece, encode).map_err(Error::other),
                    None => Ok(encode()),
                })
            })?;
            transcript.add(placed, pieces);
        }
        Ok(transcript)
    }
}

/// Whether the tensor of this plain name comes before the projector's layers.
fn is_in_tower<K: Kernels>(name: &str, vision: &dyn Vision<K>) -> bool {
    let projector = vision.projector().layers.iter().map(|layer| plain_name(&layer.parts[0].0));
    let mut later = ["layers", "embed_tokens", "norm", "lm_head"]
        .map(String::from)
        .into_iter()
        .chain(projector);
    !later.any(|module| name.strip_prefix(&module).is_some_and(|rest| rest.starts_with('.')))
}
