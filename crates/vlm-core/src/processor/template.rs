//! The checkpoint's chat template.
//!
//! The user's text never passes through it. A stand-in does, and special tokens are looked for only
//! in what the template wrote, so `<image>` in a question is tokenised like any other word.

use std::collections::VecDeque;
use std::path::PathBuf;

use minijinja::{Environment, ErrorKind, context};
use serde::Deserialize;
use serde_json::{Value, json};
use vlm_api::{Error, Message, Part, Role};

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
pub(super) enum Slot<'a> {
    Written(String),
    /// White space at the ends of a text has been written already, or trimmed by the template.
    Part(&'a Part),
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
        environment
            .set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
        environment.add_function("raise_exception", |message: String| {
            Err::<String, _>(minijinja::Error::new(ErrorKind::InvalidOperation, message))
        });
        for name in ["bos_token", "eos_token"].into_iter().filter(|name| source.contains(name)) {
            let config =
                checkpoint.optional_json::<Value>("tokenizer_config.json")?.unwrap_or_default();
            let token = config[name].as_str().or(config[name]["content"].as_str());
            environment.add_global(name, token.unwrap_or_default());
        }
        environment.set_trim_blocks(true);
        environment.set_lstrip_blocks(true);
        environment
            .add_template_owned("chat", source)
            .map_err(|error| LoadError::bad_file(&path, error))?;
        Ok(Self { environment, path, conventions })
    }

    /// The conversation and the start of the reply. The template may put a turn's media before its text.
    pub(super) fn render<'a>(&self, conversation: &'a [Message]) -> Result<Vec<Slot<'a>>, Error> {
        let Conventions { markers: [picture, clip], system_message, .. } = self.conventions;
        let message = |role: Role, stand_ins: Vec<String>| {
            let entry = |stand_in: &String| match stand_in.as_str() {
                PICTURE => json!({"type": "image"}),
                CLIP if clip.is_some() => json!({"type": "video"}),
                text => json!({"type": "text", "text": text}),
            };
            let content: Value = if picture.is_some() {
                stand_ins.iter().map(entry).collect()
            } else {
                stand_ins.concat().into()
            };
            json!({"role": role.name(), "content": content})
        };
        let own_system =
            system_message.filter(|_| conversation.iter().all(|turn| turn.role != Role::System));
        let given = conversation
            .iter()
            .map(|turn| message(turn.role, turn.parts.iter().map(padded_stand_in).collect()));
        let messages: Vec<Value> = own_system
            .map(|text| message(Role::System, vec![text.to_owned()]))
            .into_iter()
            .chain(given)
            .collect();
        // A model that can reason before it answers is asked not to.
        let values = context! { messages, add_generation_prompt => true, enable_thinking => false };
        let mut rendered = (self.environment.get_template("chat"))
            .and_then(|template| template.render(values))
            .map_err(|error| self.fails(error))?;
        for (marker, stand_in) in [(picture, PICTURE), (clip, CLIP)] {
            if let Some(marker) = marker {
                rendered = rendered.replace(marker, stand_in);
            }
        }

        let mut unused: VecDeque<&Part> =
            conversation.iter().flat_map(|turn| &turn.parts).collect();
        let (mut slots, mut start) = (Vec::new(), 0);
        for (at, found) in rendered.match_indices(['\u{f8ff}', '\u{f8fe}', '\u{f8fd}']) {
            let next = unused
                .iter()
                .position(|part| stand_in(part) == found)
                .and_then(|at| unused.remove(at));
            let next = next.ok_or_else(|| self.fails("it writes a picture that was not given"))?;
            slots.extend([Slot::Written(rendered[start..at].to_owned()), Slot::Part(next)]);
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

fn stand_in(part: &Part) -> &'static str {
    match part {
        Part::Text(_) => TEXT,
        Part::Video(_) => CLIP,
        _ => PICTURE,
    }
}

/// With a text's outer white space around it, which some templates trim.
fn padded_stand_in(part: &Part) -> String {
    let Part::Text(text) = part else { return stand_in(part).to_owned() };
    let start = text.len() - text.trim_start().len();
    [&text[..start], TEXT, &text[start + text.trim().len()..]].concat()
}
