//! The checkpoint's chat template and tokenizer.
//!
//! The user's text never passes through the template. A stand-in does, and special tokens are looked
//! for only in what the template wrote, so `<image>` in a question is tokenised like any other word.

use std::path::PathBuf;

use minijinja::{Environment, context};
use serde::Deserialize;
use serde_json::json;
use tokenizers::Tokenizer;
use vlm_api::{Error, Image, Part};

use crate::LoadError;
use crate::checkpoint::{Checkpoint, read_json, read_text};

/// Stands for each text in the template. It is a private-use character, which no template writes.
const STAND_IN: &str = "\u{f8ff}";

pub(crate) struct Chat {
    tokenizer: Tokenizer,
    special_tokens: Vec<(String, u32)>,
    template: Environment<'static>,
    template_path: PathBuf,
    /// The special token that the template writes for a picture.
    pub(crate) placeholder: u32,
    end_tokens: Vec<u32>,
}

#[derive(Deserialize)]
struct GenerationConfig {
    eos_token_id: OneOrMany,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum OneOrMany {
    One(u32),
    Many(Vec<u32>),
}

/// A piece of a prompt: plain text, or a special token.
enum Piece<'a> {
    Text(&'a str),
    Special(u32),
}

impl Chat {
    pub(crate) fn load(
        checkpoint: &Checkpoint,
        vocabulary: usize,
        placeholder: &str,
    ) -> Result<Self, LoadError> {
        #[derive(Deserialize)]
        struct Wrapped {
            chat_template: String,
        }
        let template_path = checkpoint.file(&[
            "chat_template.jinja",
            "chat_template.json",
            "tokenizer_config.json",
        ])?;
        let source = match template_path.ends_with("chat_template.jinja") {
            true => read_text(&template_path)?,
            false => read_json::<Wrapped>(&template_path)?.chat_template,
        };
        let mut template = Environment::new();
        template.set_trim_blocks(true);
        template.set_lstrip_blocks(true);
        // Jinja reads a Windows line end as a plain one.
        template
            .add_template_owned("chat", source.replace("\r\n", "\n"))
            .map_err(|error| LoadError::bad_file(&template_path, error))?;

        let end_tokens =
            match checkpoint.json::<GenerationConfig>("generation_config.json")?.eos_token_id {
                OneOrMany::One(token) => vec![token],
                OneOrMany::Many(tokens) => tokens,
            };
        let tokenizer = checkpoint.tokenizer(vocabulary)?;
        let added = tokenizer.get_added_tokens_decoder().into_iter();
        let mut special_tokens: Vec<_> = added
            .filter(|(_, token)| token.special)
            .map(|(id, token)| (token.content, id))
            .collect();
        special_tokens.sort_by_key(|(text, _)| std::cmp::Reverse(text.len()));
        let placeholder =
            special_tokens.iter().find(|(text, _)| text == placeholder).map(|&(_, id)| id);
        let placeholder = placeholder.ok_or_else(|| {
            checkpoint.refuse("tokenizer.json", "it has no special token for a picture")
        })?;
        Ok(Self { tokenizer, special_tokens, template, template_path, placeholder, end_tokens })
    }

    /// The tokens of a user's turn and the start of the reply, with each picture as `markup` writes it.
    pub(crate) fn prompt_tokens(
        &self,
        turn: &[Part],
        reply_start: &str,
        markup: impl Fn(&Image) -> String,
    ) -> Result<Vec<u32>, Error> {
        let (mut content, mut texts, mut pictures) = (Vec::new(), Vec::new(), Vec::new());
        for part in turn {
            match part {
                Part::Text(text) => {
                    content.push(json!({"type": "text", "text": STAND_IN}));
                    texts.push(text.as_str());
                }
                Part::Image(image) => {
                    content.push(json!({"type": "image"}));
                    pictures.push(markup(image));
                }
                _ => return Err(Error::invalid("this model takes only text and pictures")),
            }
        }
        let messages = json!([{"role": "user", "content": content}]);
        let rendered = (self.template.get_template("chat"))
            .and_then(|template| {
                template.render(context! { messages, add_generation_prompt => true })
            })
            .map_err(|error| self.bad_template(error))?;

        let (mut pieces, mut texts, mut pictures) =
            (Vec::new(), texts.into_iter(), pictures.iter());
        for written in rendered.split(STAND_IN) {
            for piece in self.split_at_special_tokens(written) {
                match piece {
                    Piece::Special(id) if id == self.placeholder => {
                        let picture = pictures.next().ok_or_else(|| {
                            self.bad_template("it writes a picture that was not given")
                        })?;
                        pieces.extend(self.split_at_special_tokens(picture));
                    }
                    piece => pieces.push(piece),
                }
            }
            pieces.extend(texts.next().map(Piece::Text));
        }
        if pictures.next().is_some() || texts.next().is_some() {
            return Err(self.bad_template("it leaves out part of the prompt"));
        }
        if !reply_start.is_empty() {
            let spaced = rendered.ends_with(char::is_whitespace)
                || reply_start.starts_with(char::is_whitespace);
            pieces.extend([Piece::Text(if spaced { "" } else { " " }), Piece::Text(reply_start)]);
        }
        self.tokenize(&pieces)
    }

    /// Neighbouring texts are tokenised as one, since a token may span them.
    fn tokenize(&self, pieces: &[Piece]) -> Result<Vec<u32>, Error> {
        let (mut tokens, mut run) = (Vec::new(), String::new());
        for piece in pieces {
            match *piece {
                Piece::Text(text) => run.push_str(text),
                Piece::Special(id) => {
                    tokens.extend(self.encode(&std::mem::take(&mut run))?);
                    tokens.push(id);
                }
            }
        }
        tokens.extend(self.encode(&run)?);
        Ok(tokens)
    }

    fn split_at_special_tokens<'a>(&self, text: &'a str) -> Vec<Piece<'a>> {
        let (mut pieces, mut start) = (Vec::new(), 0);
        for (position, _) in text.char_indices() {
            if position >= start
                && let Some((token, id)) = self
                    .special_tokens
                    .iter()
                    .find(|(token, _)| text[position..].starts_with(token))
            {
                pieces.extend([Piece::Text(&text[start..position]), Piece::Special(*id)]);
                start = position + token.len();
            }
        }
        pieces.push(Piece::Text(&text[start..]));
        pieces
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

    pub(crate) fn is_special(&self, token: u32) -> bool {
        self.special_tokens.iter().any(|&(_, id)| id == token)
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

    fn bad_template(&self, reason: impl std::fmt::Display) -> Error {
        Error::other(LoadError::bad_file(
            &self.template_path,
            format!("the chat template fails: {reason}"),
        ))
    }
}
