//! Reads the pictures that a document links to. Nothing is fetched from the network, or from outside what was added.

use std::path::{Path, PathBuf};

use base64::prelude::{BASE64_STANDARD, Engine};
use inner_loops::figures::Drawing;
use percent_encoding::percent_decode_str;
use rayon::prelude::*;

use crate::analyse::Figure;
use crate::read;

/// Follows the links of one document.
#[derive(Clone, Copy)]
pub(crate) struct Links<'a> {
    pub document: &'a Path,
    /// The folders that a link may lead into.
    pub within: &'a [PathBuf],
}

impl Links<'_> {
    /// Gives each linked figure its drawing, and says which could not be read.
    pub(super) fn load(self, figures: &mut [Figure]) -> Vec<String> {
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
                    let bytes = match self.read(address) {
                        Ok(bytes) => bytes?,
                        Err(warning) => return Some(warning),
                    };
                    figure.digest = Some(blake3::hash(&bytes).into());
                    bytes
                }
            };
            let drawing = Drawing::decode(&bytes, &figure.path);
            drawing
                .map(|drawing| figure.drawing = Some(drawing))
                .err()
                .map(|error| error.to_string())
        };
        figures.par_iter_mut().filter_map(load).collect()
    }

    /// The hash of the file at an address, if there is one that may be read.
    pub(super) fn digest(self, address: &str) -> Option<[u8; 32]> {
        self.read(address).ok()?.map(|bytes| blake3::hash(&bytes).into())
    }

    /// Where an address leads, unless that is to another machine.
    pub(super) fn path(self, address: &str) -> Option<PathBuf> {
        let decoded = percent_decode_str(address).decode_utf8_lossy();
        // On Windows, even asking whether `//host/share` exists would contact that host.
        let is_remote =
            decoded.contains(':') || decoded.starts_with("//") || decoded.starts_with('\\');
        (!is_remote).then(|| self.document.with_file_name("").join(&*decoded))
    }

    /// The file at an address, if there is one. A warning if it lies outside.
    pub(crate) fn read(self, address: &str) -> Result<Option<Vec<u8>>, String> {
        let Some(path) = self.path(address) else { return Ok(None) };
        match path.is_file() {
            false => Ok(None),
            true if safekeep::is_inside(&path, self.within) => Ok(read::file(&path).ok()),
            true => {
                Err(format!("its picture {address} lies outside what was added, and is left out"))
            }
        }
    }
}
