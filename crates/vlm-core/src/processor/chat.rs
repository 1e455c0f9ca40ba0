//! From a conversation to tokens, and from tokens to bytes.

use std::ops::Range;

use tokenizers::{AddedToken, Tokenizer};
use vlm_api::{Error, Message, Part};

use super::generation_config::GenerationConfig;
use super::media::{Grid, Mark, Markup, Medium};
use super::template::{Conventions, Slot, Template};
use crate::LoadError;
use crate::checkpoint::Checkpoint;

pub(crate) struct Chat {
    tokenizer: Tokenizer,
    /// The longest first.
    special_tokens: Vec<(u32, AddedToken)>,
    template: Template,
    placeholders: [u32; 2],
    pub(crate) end_tokens: Vec<u32>,
    pub(crate) repetition_penalty: f32,
}

pub(crate) struct Tokenised {
    pub(crate) tokens: Vec<u32>,
    /// How many tokens come before the start of the reply.
    pub(crate) asked: usize,
    /// In the order of the tokens.
    pub(crate) media: Vec<Placed>,
}

pub(crate) struct Placed {
    pub(crate) medium: Medium,
    /// The tokens that its features replace.
    pub(crate) spans: Vec<Range<usize>>,
    /// Those and the tokens around them that name the medium's parts.
    pub(crate) markup: Range<usize>,
    pub(crate) grid: Option<Grid>,
}

/// Neighbouring texts are tokenised as one, since a token may span them.
struct Writer<'a> {
    chat: &'a Chat,
    tokens: Vec<u32>,
    text: String,
    /// Whether the latest special token takes the space after it.
    strips: bool,
}

impl Writer<'_> {
    /// Text in which special tokens count.
    fn markup(&mut self, mut text: &str) -> Result<(), Error> {
        while let Some(next) = text.chars().next() {
            match self
                .chat
                .special_tokens
                .iter()
                .find(|(_, token)| text.starts_with(&token.content))
            {
                Some((id, token)) => {
                    if token.lstrip {
                        self.text.truncate(self.text.trim_end().len());
                    }
                    self.repeat(*id, 1)?;
                    (self.strips, text) = (token.rstrip, &text[token.content.len()..]);
                }
                None => {
                    self.text.push(next);
                    text = &text[next.len_utf8()..];
                }
            }
        }
        Ok(())
    }

    fn repeat(&mut self, token: u32, count: usize) -> Result<Range<usize>, Error> {
        let text = std::mem::take(&mut self.text);
        self.tokens.extend(self.chat.encode(if std::mem::take(&mut self.strips) {
            text.trim_start()
        } else {
            &text
        })?);
        self.tokens.extend(std::iter::repeat_n(token, count));
        Ok(self.tokens.len() - count..self.tokens.len())
    }
}

impl Chat {
    pub(crate) fn load(
        checkpoint: &Checkpoint,
        vocabulary: usize,
        conventions: Conventions,
    ) -> Result<Self, LoadError> {
        if conventions.placeholders.iter().any(|&id| id as usize >= vocabulary) {
            return Err(checkpoint
                .refuse("config.json", "the token for a picture is not in the vocabulary"));
        }
        let template = Template::load(checkpoint, conventions)?;
        let tokenizer = checkpoint.tokenizer(vocabulary)?;
        let generation = GenerationConfig::load(checkpoint)?;
        let mut end_tokens = generation.end_tokens();
        end_tokens.extend(conventions.end_token.and_then(|token| tokenizer.token_to_id(token)));
        let added = tokenizer.get_added_tokens_decoder().into_iter();
        let added = added.filter(|&(id, _)| (id as usize) < vocabulary);
        let mut special_tokens: Vec<_> =
            added.filter(|(_, token)| token.special && !token.content.is_empty()).collect();
        special_tokens.sort_by_key(|(_, token)| std::cmp::Reverse(token.content.len()));
        Ok(Self {
            tokenizer,
            special_tokens,
            template,
            placeholders: conventions.placeholders,
            end_tokens,
            repetition_penalty: generation.repetition_penalty(),
        })
    }

    /// The tokens of a conversation and the start of the reply. `place` gives each part that is not
    /// text as the model takes it.
    pub(super) fn tokenise(
        &self,
        messages: &[Message],
        reply_start: &str,
        mut place: impl FnMut(&Part) -> Result<(Medium, Markup), Error>,
    ) -> Result<Tokenised, Error> {
        let mut writer =
            Writer { chat: self, tokens: Vec::new(), text: String::new(), strips: false };
        let mut media = Vec::new();
        for slot in self.template.render(messages)? {
            match slot {
                Slot::Written(text) => writer.markup(&text)?,
                Slot::Part(Part::Text(text)) => writer.text.push_str(text.trim()),
                Slot::Part(part) => {
                    let (medium, Markup { marks, grid }) = place(part)?;
                    let placeholder =
                        self.placeholders[usize::from(matches!(medium, Medium::Clip(_)))];
                    let mut spans = Vec::new();
                    for mark in marks {
                        match mark {
                            Mark::Text(text) => writer.markup(&text)?,
                            Mark::Features(count) => spans.push(writer.repeat(placeholder, count)?),
                        }
                    }
                    let markup = spans.first().map_or(0, |span| span.start)..writer.tokens.len();
                    media.push(Placed { medium, spans, markup, grid });
                }
            }
        }
        let asked = match reply_start {
            "" => usize::MAX,
            _ => writer.tokens.len() + self.encode(&writer.text)?.len(),
        };
        let runs_on = |edge: Option<char>| edge.is_some_and(|c| !c.is_whitespace());
        if runs_on(writer.text.chars().last()) && runs_on(reply_start.chars().next()) {
            writer.text.push(' ');
        }
        writer.text.push_str(reply_start);
        writer.repeat(0, 0)?;
        Ok(Tokenised { asked: asked.min(writer.tokens.len()), tokens: writer.tokens, media })
    }

    /// The tokens of plain text.
    pub(crate) fn encode(&self, text: &str) -> Result<Vec<u32>, Error> {
        if text.is_empty() {
            return Ok(Vec::new());
        }
        Ok(self.tokenizer.encode_fast(text, false).map_err(Error::Other)?.get_ids().to_vec())
    }

    pub(crate) fn ends_reply(&self, token: u32) -> bool {
        self.end_tokens.contains(&token)
    }

    /// The token that should end a reply to this prompt: that which ends the user's turn, if it may.
    pub(crate) fn end_token(&self, prompt: &[u32]) -> Option<u32> {
        prompt.iter().rfind(|&&token| self.ends_reply(token)).or(self.end_tokens.first()).copied()
    }

    pub(crate) fn is_special(&self, token: u32) -> bool {
        self.special_tokens.iter().any(|&(id, _)| id == token)
    }

    /// The bytes that a token of a byte-level vocabulary stands for.
    pub(crate) fn bytes(&self, token: u32) -> Vec<u8> {
        // The vocabulary spells a printable byte as itself, and the others in order from U+0100.
        let unprintable = || (0..=b' ').chain(0x7F..=0xA0).chain([0xAD]);
        let byte = |letter: char| {
            u8::try_from(letter).ok().or_else(|| unprintable().nth(letter as usize - 0x100))
        };
        self.tokenizer.id_to_token(token).unwrap_or_default().chars().filter_map(byte).collect()
    }
}
