//! The JSON of a chat request.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use image::codecs::jpeg::JpegEncoder;
use image::codecs::png::PngEncoder;
use image::imageops::FilterType;
use image::{DynamicImage, RgbImage};
use serde_json::{Value, json};
use vlm_api::{Error, GenerateOptions, Image, Message, Part, Prompt, Role};

/// The most alternatives for a token that OpenAI and, by default, vLLM allow.
pub(crate) const MAX_TOP_LOGPROBS: usize = 20;
/// Larger pictures go as JPEG: a few photographs as PNG would pass servers' limits on a request.
const MAX_LOSSLESS_PIXELS: u64 = 1 << 20;

/// The protocol has no videos, so a clip goes as this many pictures.
const FRAMES: usize = 8;
const MAX_FRAME_EDGE: u32 = 768;

/// Everything but the token limit, whose name depends on the server.
pub(crate) fn chat(
    model: &str,
    prompt: &Prompt,
    options: &GenerateOptions,
    max_image_edge: u32,
) -> Result<Value, Error> {
    let message = |Message { role, parts }| {
        Ok(json!({"role": Role::name(role), "content": content(&parts, max_image_edge)?}))
    };
    let messages: Vec<Value> =
        prompt.messages()?.into_iter().map(message).collect::<Result<_, Error>>()?;
    let mut request = json!({
        "model": model,
        "messages": messages,
        "temperature": options.temperature,
    });
    if options.temperature > 0.0 {
        request["top_p"] = options.top_p.into();
        request["seed"] = options.seed.into();
    }
    if !options.stop.is_empty() {
        request["stop"] = options.stop.clone().into();
    }
    if let Some(penalty) = options.repetition_penalty {
        // vLLM's name, and llama.cpp's.
        request["repetition_penalty"] = penalty.into();
        request["repeat_penalty"] = penalty.into();
    }
    if let Some(count) = options.top_logprobs {
        request["logprobs"] = true.into();
        // llama.cpp takes zero to mean no log-probabilities at all.
        request["top_logprobs"] = count.clamp(1, MAX_TOP_LOGPROBS).into();
    }
    Ok(request)
}

fn content(parts: &[Part], max_image_edge: u32) -> Result<Value, Error> {
    let texts: Option<String> = (parts.iter())
        .map(|part| if let Part::Text(text) = part { Some(text.as_str()) } else { None })
        .collect();
    // Servers without vision may accept only a string.
    if let Some(text) = texts {
        return Ok(text.into());
    }
    let text = |text: &str| json!({"type": "text", "text": text});
    let picture = |image: &Image, edge| {
        Ok::<_, Error>(json!({"type": "image_url", "image_url": {"url": data_url(image, edge)?}}))
    };
    let mut content = Vec::new();
    for part in parts {
        match part {
            Part::Text(words) => content.push(text(words)),
            Part::Image(image) => content.push(picture(image, max_image_edge)?),
            Part::Video(video) => {
                let indices = video.evenly(FRAMES);
                for (&index, frame) in indices.iter().zip(video.frames(&indices)) {
                    content.push(text(&format!("Frame at {:.1} s:", video.time_of(index))));
                    content.push(picture(&frame?, max_image_edge.min(MAX_FRAME_EDGE))?);
                }
            }
            _ => return Err(Error::invalid("a server can be sent only text, pictures and clips")),
        }
    }
    Ok(content.into())
}

fn data_url(image: &Image, max_edge: u32) -> Result<String, Error> {
    let pixels = RgbImage::from_raw(image.width(), image.height(), image.rgb().to_vec());
    let mut picture = DynamicImage::from(pixels.expect("an Image has three bytes for each pixel"));
    if image.width().max(image.height()) > max_edge {
        picture = picture.resize(max_edge, max_edge, FilterType::Lanczos3);
    }
    let is_small = u64::from(picture.width()) * u64::from(picture.height()) <= MAX_LOSSLESS_PIXELS;
    let mut bytes = Vec::new();
    let (format, written) = if is_small {
        ("png", picture.write_with_encoder(PngEncoder::new(&mut bytes)))
    } else {
        ("jpeg", picture.write_with_encoder(JpegEncoder::new_with_quality(&mut bytes, 95)))
    };
    written.map_err(Error::other)?;
    Ok(format!("data:image/{format};base64,{}", BASE64_STANDARD.encode(bytes)))
}
