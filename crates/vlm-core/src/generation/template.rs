//! The checkpoint's chat template.
//!
//! The user's text never passes through it. A stand-in does, and special tokens are looked for only
//! in what the template wrote, so `<image>` in a question is tokenised like any other word.

use std::path::PathBuf;

use minijinja::{Environment, context};
use serde::Deserialize;
use serde_json::{Value, json};
use vlm_api::{Error, Part};

use crate::LoadError;
use crate::checkpoint::{Checkpoint, read_json, read_text};

/// Private-use characters, which no template writes.
const TEXT: &str = "\u{f8ff}";
const PICTURE: &str = "\u{f8fe}";
const CLIP: &str = "\u{f8fd}";

/// How a family's template and tokenizer treat media.
#[derive(Clone, Copy)]
pub(crate) struct Conventions {
    /// The tokens whose embeddings a picture's features replace, and a clip's.
    pub(crate) placeholders: [u32; 2],
    /// What the template writes for a picture, and for a clip, if it knows of them. One that knows
    /// of neither takes a turn as one text.
    pub(crate) markers: [Option<&'static str>; 2],
    pub(crate) system_message: Option<&'static str>,
    /// A token that ends a reply, besides those of `generation_config.json`.
    pub(crate) end_token: Option<&'static str>,
}

/// A piece of a prompt.
pub(super) enum Slot {
    Written(String),
    /// The turn's part with this index.
    Part(usize),
}

pub(super) struct Template {
    environment: Environment<'static>,
    path: PathBuf,
    conventions: Conventions,
}

impl Template {
    pub(super) fn load(
        checkpoint: &Checkpoint,
        conventions: Conventions,
    ) -> Result<Self, LoadError> {
        #[derive(Deserialize)]
        struct Wrapped {
            chat_template: String,
        }
        let path = checkpoint.file_in_order(&[
            "chat_template.jinja",
            "chat_template.json",
            "tokenizer_config.json",
        ])?;
        let source = match path.ends_with("chat_template.jinja") {
            true => read_text(&path)?,
            false => read_json::<Wrapped>(&path)?.chat_template,
        };
        // Jinja reads a Windows line end as a plain one. `generation` only marks replies for training.
        let source = source
            .replace("\r\n", "\n")
            .replace(" endgeneration ", " endif ")
            .replace("% generation ", "% if true ")
            .replace("%- generation ", "%- if true ");
        let mut environment = Environment::new();
        environment.set_trim_blocks(true);
        environment.set_lstrip_blocks(true);
        environment
            .add_template_owned("chat", source)
            .map_err(|error| LoadError::bad_file(&path, error))?;
        Ok(Self { environment, path, conventions })
    }

    /// A user's turn and the start of the reply. The template may put the media before the text.
    pub(super) fn render(&self, turn: &[Part]) -> Result<Vec<Slot>, Error> {
        let Conventions { markers: [picture, clip], system_message, .. } = self.conventions;
        let stand_ins: Vec<&str> = turn.iter().map(stand_in).collect::<Result<_, _>>()?;
        let content = |stand_ins: &[&str]| -> Value {
            let entry = |&stand_in: &&str| match stand_in {
                PICTURE => json!({"type": "image"}),
                CLIP if clip.is_some() => json!({"type": "video"}),
                text => json!({"type": "text", "text": text}),
            };
            if picture.is_some() {
                stand_ins.iter().map(entry).collect()
            } else {
                stand_ins.concat().into()
            }
        };
        let system =
            system_message.map(|text| json!({"role": "system", "content": content(&[text])}));
        let messages: Vec<Value> = system
            .into_iter()
            .chain([json!({"role": "user", "content": content(&stand_ins)})])
            .collect();
        let mut rendered = (self.environment.get_template("chat"))
            .and_then(|template| {
                template.render(context! { messages, add_generation_prompt => true })
            })
            .map_err(|error| self.fails(error))?;
        for (marker, stand_in) in [(picture, PICTURE), (clip, CLIP)] {
            if let Some(marker) = marker {
                rendered = rendered.replace(marker, stand_in);
            }
        }

        let mut unused: Vec<usize> = (0..turn.len()).collect();
        let (mut slots, mut start) = (Vec::new(), 0);
        for (at, found) in rendered.match_indices(['\u{f8ff}', '\u{f8fe}', '\u{f8fd}']) {
            let next = unused.iter().position(|&part| stand_ins[part] == found);
            let next = next.ok_or_else(|| self.fails("it writes a picture that was not given"))?;
            slots.extend([
                Slot::Written(rendered[start..at].to_owned()),
                Slot::Part(unused.remove(next)),
            ]);
            start = at + found.len();
        }
        if !unused.is_empty() {
            return Err(self.fails("it leaves out part of the prompt"));
        }
        slots.push(Slot::Written(rendered[start..].to_owned()));
        Ok(slots)
    }

    fn fails(&self, reason: impl std::fmt::Display) -> Error {
        Error::other(LoadError::bad_file(&self.path, format!("the chat template fails: {reason}")))
    }
}

fn stand_in(part: &Part) -> Result<&'static str, Error> {
    match part {
        Part::Text(_) => Ok(TEXT),
        Part::Image(_) => Ok(PICTURE),
        Part::Video(_) => Ok(CLIP),
        _ => Err(Error::invalid("this model takes only text, pictures and clips")),
    }
}
