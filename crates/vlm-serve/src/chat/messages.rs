//! A chat request's messages. Pictures stay compressed while the request waits.

use std::io::Cursor;

use base64::prelude::{BASE64_STANDARD_NO_PAD, Engine};
use local_web::Refusal;
use serde::Deserialize;
use serde_json::Value;
use vlm_api::{Error, Image, Message, Part, Prompt, Role};

use crate::fields::invalid;

const MAX_MESSAGES: usize = 1024;
const MAX_PICTURES: usize = 16;
const MAX_PIXELS: u64 = 64_000_000;
const MAX_TEXT_BYTES: usize = 1 << 20;

pub(super) struct Messages(Vec<(Role, Vec<Content>)>);

enum Content {
    Text(String),
    Picture { place: String, bytes: Vec<u8>, pixels: u64 },
}

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum Given {
    Text { text: String },
    ImageUrl { image_url: Url },
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "`image_url` must be an object with a `url`")]
enum Url {
    Wrapped { url: String },
    Bare(String),
}

impl Messages {
    pub(super) fn read(given: Vec<Value>) -> Result<Self, Refusal> {
        if !(1..=MAX_MESSAGES).contains(&given.len()) {
            return Err(invalid("messages", format!("there must be 1 to {MAX_MESSAGES}")));
        }
        let each = given
            .into_iter()
            .enumerate()
            .map(|(index, given)| message(&format!("messages[{index}]"), given));
        let messages = Self(each.collect::<Result<_, _>>()?);

        let (mut pictures, mut text_bytes) = (0, 0);
        for content in messages.contents() {
            match content {
                Content::Text(text) => text_bytes += text.len(),
                Content::Picture { .. } => pictures += 1,
            }
        }
        if text_bytes > MAX_TEXT_BYTES {
            let cause = format!("the text is too long: the limit is {} MiB", MAX_TEXT_BYTES >> 20);
            return Err(invalid("messages", cause).with_code("context_length_exceeded"));
        }
        if pictures > MAX_PICTURES || messages.pixels() > MAX_PIXELS {
            let limit =
                format!("{MAX_PICTURES} pictures and {} megapixels", MAX_PIXELS / 1_000_000);
            return Err(invalid(
                "messages",
                format!("the pictures are too many or too large: the limit is {limit}"),
            ));
        }
        Ok(messages)
    }

    fn contents(&self) -> impl Iterator<Item = &Content> {
        self.0.iter().flat_map(|(_, contents)| contents)
    }

    pub(super) fn pixels(&self) -> u64 {
        let pixels = |content: &Content| {
            if let Content::Picture { pixels, .. } = content { *pixels } else { 0 }
        };
        self.contents().map(pixels).fold(0, u64::saturating_add)
    }

    pub(super) fn into_prompt(self) -> Result<Prompt, Error> {
        let part = |content| match content {
            Content::Text(text) => Ok(Part::Text(text)),
            Content::Picture { place, bytes, .. } => Image::decode(&bytes, &place).map(Part::Image),
        };
        let message = |(role, contents): (Role, Vec<Content>)| {
            Ok(Message { role, parts: contents.into_iter().map(part).collect::<Result<_, _>>()? })
        };
        Prompt::from_messages(self.0.into_iter().map(message).collect::<Result<_, Error>>()?)
    }
}

fn message(place: &str, mut given: Value) -> Result<(Role, Vec<Content>), Refusal> {
    let role = match given["role"].as_str() {
        Some("system" | "developer") => Role::System,
        Some("user") => Role::User,
        Some("assistant") => Role::Assistant,
        _ => {
            return Err(invalid(
                &format!("{place}.role"),
                "it must be system, developer, user or assistant",
            ));
        }
    };
    let parts = match given["content"].take() {
        Value::String(text) => return Ok((role, vec![Content::Text(text)])),
        Value::Array(parts) => parts,
        _ => {
            return Err(invalid(
                &format!("{place}.content"),
                "it must be a string or a list of parts",
            ));
        }
    };
    let content = |(index, part): (usize, Value)| {
        let place = format!("{place}.content[{index}]");
        match serde_json::from_value(part).map_err(|error| invalid(&place, error))? {
            Given::Text { text } => Ok(Content::Text(text)),
            Given::ImageUrl { .. } if role != Role::User => {
                Err(invalid(&place, "only the user may send a picture"))
            }
            Given::ImageUrl { image_url: Url::Wrapped { url } | Url::Bare(url) } => {
                picture(place, &url)
            }
        }
    };
    Ok((role, parts.into_iter().enumerate().map(content).collect::<Result<_, _>>()?))
}

fn picture(place: String, url: &str) -> Result<Content, Refusal> {
    let Some((_, data)) = url.strip_prefix("data:").and_then(|rest| rest.split_once(";base64,"))
    else {
        return Err(invalid(
            &place,
            "a picture must be a data URL, `data:image/jpeg;base64,…`: nothing is fetched or opened",
        ));
    };
    // The `base64` command breaks its output into lines.
    let data = data.trim_end().trim_end_matches('=').replace(['\r', '\n'], "");
    let bytes = BASE64_STANDARD_NO_PAD
        .decode(data)
        .map_err(|error| invalid(&place, format!("it is not base64: {error}")))?;
    // A picture with no readable size is refused when it is decoded, with the cause.
    let reader = image::ImageReader::new(Cursor::new(&bytes)).with_guessed_format().ok();
    let (width, height) =
        reader.and_then(|reader| reader.into_dimensions().ok()).unwrap_or_default();
    Ok(Content::Picture { place, bytes, pixels: u64::from(width) * u64::from(height) })
}
