//! A figure cut out from its paper, small.

use image::imageops::{self, FilterType};
use image::{RgbImage, Rgba, Rgba32FImage, RgbaImage};

/// The pixels along a pattern's longer side.
pub(super) const SIDE: u32 = 48;
const MIN_SIDE: u32 = 8;
/// Every channel of paper is at least this bright.
const PAPER: u8 = 225;
const MIN_PAPER_SHARE: f32 = 0.15;
const STRIPES_COST: f32 = 2.0;

/// A figure as it is matched. Colours are multiplied by their opacity, which is zero where the paper shows around the figure.
#[derive(Clone)]
pub struct Pattern(RgbaImage);

impl Pattern {
    pub(super) fn of(pixels: &RgbImage) -> Option<Self> {
        let cut_out = without_paper(pixels);
        let opaque = || cut_out.enumerate_pixels().filter(|(.., pixel)| pixel[3] > 0);
        let (left, right) = (opaque().map(|(x, ..)| x).min()?, opaque().map(|(x, ..)| x).max()?);
        let (top, bottom) = (opaque().next()?.1, opaque().last()?.1);
        let (width, height) = (right + 1 - left, bottom + 1 - top);

        let cropped = imageops::crop_imm(&cut_out, left, top, width, height).to_image();
        let [width, height] = [width, height].map(|side| (side * SIDE).div_ceil(width.max(height)));
        (width.min(height) >= MIN_SIDE)
            .then(|| Self(imageops::resize(&cropped, width, height, FilterType::Triangle)))
    }

    /// Its width, and then its pixels.
    pub fn to_bytes(&self) -> Vec<u8> {
        [&[self.0.width() as u8], &self.0.as_raw()[..]].concat()
    }

    /// Reads what [`to_bytes`](Self::to_bytes) wrote.
    pub fn from_bytes(bytes: &[u8]) -> Option<Self> {
        let (&width, pixels) = bytes.split_first()?;
        let height = pixels.len().checked_div(4 * usize::from(width))? as u32;
        let sides = [u32::from(width), height];
        let image = RgbaImage::from_raw(sides[0], sides[1], pixels.to_vec())?;
        sides.iter().all(|side| (MIN_SIDE..=SIDE).contains(side)).then_some(Self(image))
    }

    /// The same with its paper, if much shows. A figure that is no sign is seen so, on a page or a plate.
    pub(super) fn on_paper(&self) -> Option<Self> {
        let clear = self.0.pixels().filter(|pixel| pixel[3] < u8::MAX / 2).count();
        let mut printed = self.0.clone();
        for Rgba(pixel) in printed.pixels_mut() {
            *pixel = pixel.map(|channel| channel.saturating_add(u8::MAX - pixel[3]));
        }
        (clear as f32 > MIN_PAPER_SHARE * self.0.pixels().len() as f32).then_some(Self(printed))
    }

    /// Whether it is in one piece, is about as wide as high, and has no paper at its corners.
    pub(super) fn is_like_a_sign(&self) -> bool {
        let is_paper =
            |corner: (u32, u32)| self.0[corner].0.iter().all(|&channel| channel >= PAPER);
        let has_paper = is_paper((1, 1)) && is_paper((self.0.width() - 4, 3));
        let has_gap = |row: &&[[u8; 4]]| {
            row.chunk_by(|a, b| (a[3] > 127) == (b[3] > 127)).filter(|run| run[0][3] > 127).count()
                > 1
        };
        let rows = self.0.as_raw().as_chunks().0.chunks(self.0.width() as usize);
        let is_whole = 5 * rows.filter(has_gap).count() < self.0.height() as usize;
        is_whole && !has_paper && self.extent().iter().all(|&side| side > 0.6)
    }

    /// How much more a misfit counts against it, from 1 up. Stripes in one direction fit any kerb.
    pub(super) fn plainness(&self) -> f32 {
        let square = self.square(SIDE / 2);
        let [mut across, mut both, mut down] = [f32::EPSILON, 0.0, f32::EPSILON];
        for (x, y, pixel) in square.enumerate_pixels() {
            let corner = [
                Some(pixel),
                square.get_pixel_checked(x + 1, y),
                square.get_pixel_checked(x, y + 1),
            ];
            if let [Some(at), Some(right), Some(below)] =
                corner.map(|pixel| pixel.filter(|pixel| pixel[3] > 0.99))
            {
                for channel in 0..3 {
                    let (dx, dy) = (right[channel] - at[channel], below[channel] - at[channel]);
                    (across, both, down) = (across + dx * dx, both + dx * dy, down + dy * dy);
                }
            }
        }
        let anisotropy = (across - down).hypot(2.0 * both) / (across + down);
        1.0 + STRIPES_COST * anisotropy.powi(2)
    }

    /// Its width and height, of which the greater is 1.
    pub(super) fn extent(&self) -> [f32; 2] {
        [self.0.width(), self.0.height()].map(|side| side as f32 / SIDE as f32)
    }

    /// In the middle of a square of this many pixels, with channels from 0 to 1 and colours
    /// [muted](super::colour::muted).
    pub(super) fn square(&self, side: u32) -> Rgba32FImage {
        let mut square = RgbaImage::new(SIDE, SIDE);
        let (left, top) = ((SIDE - self.0.width()) / 2, (SIDE - self.0.height()) / 2);
        imageops::replace(&mut square, &self.0, left.into(), top.into());
        let block = SIDE / side;
        Rgba32FImage::from_fn(side, side, |x, y| {
            let pixels = (0..block * block)
                .map(|at| square[(x * block + at % block, y * block + at / block)]);
            let sum =
                |channel: usize| pixels.clone().map(|pixel| f32::from(pixel[channel])).sum::<f32>();
            let [red, green, blue, opacity] =
                [0, 1, 2, 3].map(|channel| sum(channel) / (255 * block * block) as f32);
            let [red, green, blue] = super::colour::muted([red, green, blue]);
            Rgba([red, green, blue, opacity])
        })
    }
}

/// Clears the paper that can be reached from the edge. White inside a sign stays.
fn without_paper(pixels: &RgbImage) -> RgbaImage {
    let (width, height) = pixels.dimensions();
    let mut cut_out = RgbaImage::from_fn(width, height, |x, y| {
        let [red, green, blue] = pixels[(x, y)].0;
        Rgba([red, green, blue, u8::MAX])
    });
    let mut pending: Vec<(u32, u32)> = (0..width).flat_map(|x| [(x, 0), (x, height - 1)]).collect();
    pending.extend((0..height).flat_map(|y| [(0, y), (width - 1, y)]));
    while let Some((x, y)) = pending.pop() {
        let pixel = cut_out.get_pixel_mut_checked(x, y);
        if let Some(pixel) = pixel.filter(|pixel| pixel.0.iter().all(|&channel| channel >= PAPER)) {
            *pixel = Rgba([0; 4]);
            pending.extend([
                (x + 1, y),
                (x.wrapping_sub(1), y),
                (x, y + 1),
                (x, y.wrapping_sub(1)),
            ]);
        }
    }
    cut_out
}
