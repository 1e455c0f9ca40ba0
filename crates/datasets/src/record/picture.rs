//! Reads a picture from a text: a path, base64 or a `data:` URL.

use std::path::{Path, PathBuf};

use base64::Engine;
use base64::engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig};

use crate::Picture;
use crate::error::quoted;

/// VLMEvalKit takes a text of up to this many bytes for a name, never for a picture.
pub(crate) const MAX_NAME_BYTES: usize = 64;
const MAX_PATH_BYTES: usize = 4096;

const BASE64: GeneralPurpose = GeneralPurpose::new(
    &base64::alphabet::STANDARD,
    GeneralPurposeConfig::new().with_decode_padding_mode(DecodePaddingMode::Indifferent),
);

pub(super) fn from_text(text: &str, root: &Path) -> Result<Picture, String> {
    let url_data = text.strip_prefix("data:").and_then(|rest| rest.split_once(";base64,"));
    let encoded = match url_data {
        Some((_, encoded)) => encoded,
        None if starts_like_a_picture(text) => text,
        None => return path(text, root).map(Picture::File),
    };
    let unwrapped = || encoded.split_ascii_whitespace().collect::<String>();
    match BASE64.decode(encoded).or_else(|_| BASE64.decode(unwrapped())) {
        Ok(bytes) => Ok(Picture::Embedded(bytes.into())),
        Err(cause) => Err(format!("the picture's base64 is damaged or cut off: {cause}")),
    }
}

fn starts_like_a_picture(text: &str) -> bool {
    let start = text.as_bytes().get(..MAX_NAME_BYTES).filter(|_| text.len() > MAX_NAME_BYTES);
    let bytes = start.and_then(|start| BASE64.decode(start).ok());
    bytes.is_some_and(|bytes| image::guess_format(&bytes).is_ok())
}

pub(super) fn path(text: &str, root: &Path) -> Result<PathBuf, String> {
    if text.len() > MAX_PATH_BYTES {
        return Err(format!("{} is neither a path nor a picture in base64", quoted(text)));
    }
    if text.starts_with("http://") || text.starts_with("https://") {
        return Err(format!("{} is a URL; download it and give its path", quoted(text)));
    }
    // Lists made on Windows are used on other systems too.
    Ok(root.join(text.replace('\\', "/")))
}
