//! Reads the pictures that a document links to. Nothing is fetched from the network.

use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine};
use percent_encoding::percent_decode_str;
use rayon::prelude::*;

use crate::analyse::Figure;
use crate::figures::Drawing;
use crate::read;

/// Gives each linked figure its drawing, and says which could not be read.
pub(super) fn load(document: &Path, figures: &mut [Figure]) -> Vec<String> {
    let load = |figure: &mut Figure| {
        let address = figure.address.as_deref()?;
        let bytes = match address.strip_prefix("data:") {
            Some(data) => {
                let bytes = data
                    .split_once(";base64,")
                    .and_then(|(_, data)| BASE64_STANDARD.decode(data).ok());
                figure.address = None;
                bytes?
            }
            None => {
                let bytes = linked_file(document, address)?;
                figure.digest = Some(blake3::hash(&bytes).into());
                bytes
            }
        };
        Drawing::decode(&bytes, &figure.path).map(|drawing| figure.drawing = Some(drawing)).err()
    };
    figures.par_iter_mut().filter_map(load).map(|error| error.to_string()).collect()
}

/// The hash of the file at an address, if there is one.
pub(super) fn digest(document: &Path, address: &str) -> Option<[u8; 32]> {
    linked_file(document, address).map(|bytes| blake3::hash(&bytes).into())
}

pub(crate) fn linked_file(document: &Path, address: &str) -> Option<Vec<u8>> {
    if address.contains(':') || address.starts_with(['/', '\\']) {
        return None;
    }
    let path = document.parent()?.join(&*percent_decode_str(address).decode_utf8_lossy());
    path.is_file().then(|| read::file(&path).ok())?
}
