//! Finds a document's figure in a photograph.
//!
//! A sign is a flat copy of its drawing, so no model is needed: the drawing is laid over the photo,
//! in perspective, where it fits best, and the fit is the correlation of their colours and edges.
//! Signs that differ by one stroke are told apart, which one vector for each picture cannot do.

mod coarse;
mod matcher;
mod pattern;
mod photo;
mod template;
mod warp;

use image::codecs::jpeg::JpegEncoder;
use image::{DynamicImage, RgbImage};
use vlm_api::{Image, ImageError};

pub(crate) use matcher::Matcher;
pub(crate) use pattern::Pattern;

/// The longer side of a figure as the index keeps it, which is one tile of a model.
const KEPT_SIDE: u32 = 448;
const JPEG_QUALITY: u8 = 88;

/// A figure's pixels, in the two forms that the index keeps.
#[derive(Clone)]
pub(crate) struct Drawing {
    pub jpeg: Vec<u8>,
    /// Absent if the figure is blank, or a sliver.
    pub pattern: Option<Pattern>,
}

impl Drawing {
    pub(crate) fn new(pixels: RgbImage) -> Self {
        let pixels = shrunk(pixels, KEPT_SIDE);
        let mut jpeg = Vec::new();
        let encoded = JpegEncoder::new_with_quality(&mut jpeg, JPEG_QUALITY).encode_image(&pixels);
        encoded.expect("a small picture can be encoded in memory");
        Self { jpeg, pattern: Pattern::of(&pixels) }
    }

    pub(crate) fn decode(bytes: &[u8], name: &str) -> Result<Self, ImageError> {
        Ok(Self::new(pixels(&Image::decode(bytes, name)?)))
    }
}

pub(crate) fn pixels(image: &Image) -> RgbImage {
    RgbImage::from_raw(image.width(), image.height(), image.rgb().to_vec())
        .expect("an image has three bytes a pixel")
}

fn shrunk(pixels: RgbImage, side: u32) -> RgbImage {
    if pixels.width().max(pixels.height()) <= side {
        return pixels;
    }
    DynamicImage::from(pixels).thumbnail(side, side).into_rgb8()
}
