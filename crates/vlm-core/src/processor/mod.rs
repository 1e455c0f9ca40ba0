//! From a prompt to tokens and pixels, and from tokens back to bytes.

mod chat;
mod embeddings;
mod generation_config;
mod input;
mod media;
mod pieces;
mod template;

use std::sync::Arc;

use vlm_api::{Error, Image, Message, Part, Prompt};

pub(crate) use chat::Chat;
use chat::{Placed, Tokenised};
pub use embeddings::Embeddings;
pub use input::ModelInput;
pub(crate) use media::{Clip, Grid, Markup, Medium, starts_of_parts};
pub(crate) use pieces::{Content, ImageProcessor, Overview};
pub use pieces::{Piece, PixelValues};
pub(crate) use template::Conventions;

/// No token is longer, so a text's size shows that it is too long before it is tokenised.
const MAX_TOKEN_BYTES: usize = 128;

/// A model's chat template, its tokenizer, and its way of cutting up pictures.
pub struct Processor {
    name: String,
    pub(crate) chat: Chat,
    images: Option<Arc<dyn ImageProcessor>>,
    context: usize,
}

impl Processor {
    pub(crate) fn new(
        name: &str,
        chat: Chat,
        images: Option<Arc<dyn ImageProcessor>>,
        context: usize,
    ) -> Self {
        Self { name: name.to_owned(), chat, images, context }
    }

    /// The most tokens that a prompt and its reply may take together.
    pub fn context(&self) -> usize {
        self.context
    }

    /// The prompt's token ids, with a placeholder for each picture feature. No frame is decoded.
    pub fn tokenize(&self, prompt: &Prompt) -> Result<Vec<u32>, Error> {
        Ok(self.fit(prompt, 1)?.0.tokens)
    }

    /// The prompt's tokens and pieces.
    pub fn process(&self, prompt: &Prompt) -> Result<ModelInput, Error> {
        self.process_with(prompt, 1, |_, _| Ok(()))
    }

    /// Like [`process`](Self::process), with `room` for so many tokens of reply. `visit` gets each piece's pixels in turn.
    pub fn process_with(
        &self,
        prompt: &Prompt,
        room: usize,
        mut visit: impl FnMut(Piece, PixelValues) -> Result<(), Error>,
    ) -> Result<ModelInput, Error> {
        let (tokenised, warnings) = self.fit(prompt, room)?;
        let mut input = ModelInput::new(&tokenised, &self.chat, warnings);
        for placed in &tokenised.media {
            let mut pieces = Vec::new();
            pieces::for_each_piece(self.images()?, &placed.medium, |piece, pixels| {
                pieces.push(piece);
                visit(piece, pixels)
            })?;
            input.add(placed, pieces);
        }
        Ok(input)
    }

    /// The tokens of a reply, and then the one that ends it.
    pub fn encode_reply(&self, text: &str) -> Result<Vec<u32>, Error> {
        let mut prompt = Prompt::new().text("?");
        prompt.reply_start = text.to_owned();
        let (Tokenised { asked, mut tokens, .. }, _) = self.fit(&prompt, 1)?;
        let end = self.chat.end_token(&tokens);
        tokens.push(end.ok_or_else(|| Error::invalid("the model has no token that ends a reply"))?);
        Ok(tokens.split_off(asked))
    }

    /// The bytes that a token stands for, which may be part of a character.
    pub fn token_bytes(&self, token: u32) -> Vec<u8> {
        self.chat.bytes(token)
    }

    /// The prompt's first medium, if that is a picture, and the grid of features that shows all of it.
    pub(crate) fn first_picture(
        &self,
        prompt: &Prompt,
    ) -> Result<Option<(Image, Overview)>, Error> {
        Ok(match self.fit(prompt, 1)?.0.media.into_iter().next() {
            Some(Placed { medium: Medium::Picture { image, alone }, .. }) => {
                let overview = self.images()?.overview(&image, alone);
                Some((image, overview))
            }
            _ => None,
        })
    }

    fn images(&self) -> Result<&dyn ImageProcessor, Error> {
        let ability = "see pictures or clips: it reads text alone";
        self.images
            .as_deref()
            .ok_or_else(|| Error::Unsupported { model: self.name.clone(), ability })
    }

    /// The prompt with as many frames as leave `room` for the answer, and a warning for each clip that lost some.
    fn fit(&self, prompt: &Prompt, room: usize) -> Result<(Tokenised, Vec<String>), Error> {
        let (messages, context) = (prompt.messages()?, self.context);
        if messages.last().is_none_or(|last| last.parts.is_empty()) {
            return Err(Error::invalid("the prompt is empty"));
        }
        let fewest_tokens = |part: &Part| {
            if let Part::Text(text) = part { text.len() / MAX_TOKEN_BYTES } else { 1 }
        };
        let parts = messages.iter().flat_map(|message| &message.parts);
        let tokens = parts.map(fewest_tokens).sum::<usize>()
            + messages.len()
            + prompt.reply_start.len() / MAX_TOKEN_BYTES;
        if tokens >= context {
            return Err(Error::PromptTooLong { tokens, context });
        }

        let mut most_frames = usize::MAX;
        loop {
            let tokenised = self.tokenise(&messages, &prompt.reply_start, most_frames)?;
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

    fn tokenise(
        &self,
        messages: &[Message],
        reply_start: &str,
        most_frames: usize,
    ) -> Result<Tokenised, Error> {
        let parts = messages.iter().flat_map(|message| &message.parts);
        let alone = parts.filter(|part| matches!(part, Part::Image(_))).count() == 1;
        self.chat.tokenise(messages, reply_start, |part| {
            let images = self.images()?;
            match part {
                Part::Image(image) => Ok((
                    Medium::Picture { image: image.clone(), alone },
                    images.picture_markup(image, alone),
                )),
                Part::Video(video) => {
                    let limited = video.clone().at_most(most_frames.max(video.fewest_frames()));
                    let clip = Clip { video: video.clone(), indices: images.sample(&limited) };
                    let markup = images.clip_markup(&clip);
                    Ok((Medium::Clip(clip), markup))
                }
                _ => Err(Error::invalid("this model takes only text, pictures and clips")),
            }
        })
    }

    fn lost_frames(&self, clip: &Clip) -> Option<String> {
        let (all, kept) = (self.images.as_ref()?.sample(&clip.video).len(), clip.indices.len());
        (kept < all).then(|| {
            format!("{} of the {all} frames were left out to fit the model's context", all - kept)
        })
    }
}
