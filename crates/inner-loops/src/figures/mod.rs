//! Finds a document's figure in a photograph.
//!
//! A sign is a flat copy of its drawing, so no model is needed: the drawing is laid over the photo,
//! in perspective, where it fits best, and the fit is the correlation of their colours and edges.
//! Signs that differ by one stroke are told apart, which one vector for each picture cannot do.

mod coarse;
mod colour;
mod matcher;
mod pattern;
mod photo;
mod template;
mod warp;

use image::codecs::jpeg::JpegEncoder;
use image::codecs::png::PngEncoder;
use image::{DynamicImage, GrayImage, Luma, RgbImage};
use vlm_api::{Image, ImageError};

pub use matcher::{Match, Matcher};
pub use pattern::Pattern;

/// The longer side of a figure as the index keeps it, which is one tile of a model.
const KEPT_SIDE: u32 = 448;
const JPEG_QUALITY: u8 = 88;
/// A chart is at least this long, and at least half of it is paper this light. Signs are smaller, and photographs darker.
const CHART_SIDE: u32 = 500;
const PAPER_LIGHTNESS: u8 = 200;
const MAX_CHART_SIDE: u32 = 2160;

/// A figure's pixels, in the two forms that the index keeps.
#[derive(Clone)]
pub struct Drawing {
    /// The figure, shrunk to one tile.
    pub jpeg: Vec<u8>,
    /// Absent if the figure is blank, or a sliver.
    pub pattern: Option<Pattern>,
    /// If it looks like a chart, a grey PNG file that is sharp enough to read its text from. It is not stored.
    pub chart: Option<Vec<u8>>,
}

impl Drawing {
    /// Prepares a figure.
    pub fn new(pixels: RgbImage) -> Self {
        let chart = chart(&pixels);
        let pixels = shrunk(pixels, KEPT_SIDE);
        let mut jpeg = Vec::new();
        let encoded = JpegEncoder::new_with_quality(&mut jpeg, JPEG_QUALITY).encode_image(&pixels);
        encoded.expect("a small picture can be encoded in memory");
        Self { jpeg, pattern: Pattern::of(&pixels), chart }
    }

    /// The same from a picture's file, which errors call `name`.
    pub fn decode(bytes: &[u8], name: &str) -> Result<Self, ImageError> {
        Ok(Self::new(pixels(&Image::decode(bytes, name)?)))
    }
}

/// A copy, for the `image` crate.
pub fn pixels(image: &Image) -> RgbImage {
    RgbImage::from_raw(image.width(), image.height(), image.rgb().to_vec())
        .expect("an image has three bytes a pixel")
}

fn chart(pixels: &RgbImage) -> Option<Vec<u8>> {
    let paper =
        pixels.pixels().filter(|pixel| pixel.0.iter().all(|&value| value >= PAPER_LIGHTNESS));
    if pixels.width().max(pixels.height()) < CHART_SIDE || 2 * paper.count() < pixels.pixels().len()
    {
        return None;
    }
    // A JPEG file keeps its sharp edges in this mixture of the colours, that of BT.601.
    let pixels = shrunk(pixels.clone(), MAX_CHART_SIDE);
    let grey = GrayImage::from_fn(pixels.width(), pixels.height(), |x, y| {
        let [red, green, blue] = pixels[(x, y)].0.map(f32::from);
        Luma([(0.299 * red + 0.587 * green + 0.114 * blue).round() as u8])
    });
    let mut png = Vec::new();
    grey.write_with_encoder(PngEncoder::new(&mut png)).ok()?;
    Some(png)
}

fn shrunk(pixels: RgbImage, side: u32) -> RgbImage {
    if pixels.width().max(pixels.height()) <= side {
        return pixels;
    }
    DynamicImage::from(pixels).thumbnail(side, side).into_rgb8()
}
