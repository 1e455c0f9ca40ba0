use encoding_rs::{Encoding, UTF_8};

use crate::error::Unreadable;

/// Maps a place in decoded text back to the file.
pub(crate) enum Offsets {
    /// The file holds the same bytes, after this many of a byte order mark.
    Shifted(usize),
    /// The file's offset for each byte of the text, and for its end.
    Listed(Vec<u32>),
}

impl Offsets {
    pub(crate) fn in_file(&self, offset: usize) -> usize {
        match self {
            Self::Shifted(mark) => mark + offset,
            Self::Listed(offsets) => offsets[offset] as usize,
        }
    }

    fn of_utf16(text: &str) -> Self {
        let mut offsets = Vec::with_capacity(text.len() + 1);
        let mut offset = 2;
        for c in text.chars() {
            offsets.extend(std::iter::repeat_n(offset, c.len_utf8()));
            offset += 2 * c.len_utf16() as u32;
        }
        offsets.push(offset);
        Self::Listed(offsets)
    }
}

/// Decodes UTF-8, or what a byte order mark announces.
pub(super) fn decode(bytes: &[u8]) -> Result<(String, Offsets), Unreadable> {
    let (text, encoding, malformed) = UTF_8.decode(bytes);
    if let Some(fault) = text.find(|c| c == '\0' || (malformed && c == char::REPLACEMENT_CHARACTER))
    {
        let line = 1 + text[..fault].matches('\n').count();
        return Err(Unreadable::Encoding { line, encoding: Encoding::name(encoding) });
    }
    let offsets = if encoding == UTF_8 {
        Offsets::Shifted(bytes.len() - text.len())
    } else {
        Offsets::of_utf16(&text)
    };
    Ok((text.into_owned(), offsets))
}
