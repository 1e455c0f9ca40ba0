//! Lanczos resizing that gives the same bytes as Pillow, which the models' processors use.
//!
//! Rust's resizing crates round their weights differently, and a pixel that is off by one moves
//! the logits by more than we allow.

use std::borrow::Cow;
use std::f64::consts::PI;

use rayon::prelude::*;
use vlm_api::Image;

/// The fractional bits of a weight.
const PRECISION: u32 = 22;
const HALF: i32 = 1 << (PRECISION - 1);
/// The filter's radius, in pixels.
const RADIUS: f64 = 3.0;

/// Rows of RGB bytes.
pub(crate) struct Pixels<'a> {
    pub(crate) width: usize,
    pub(crate) height: usize,
    pub(crate) rgb: Cow<'a, [u8]>,
}

impl<'a> From<&'a Image> for Pixels<'a> {
    fn from(image: &'a Image) -> Self {
        Self {
            width: image.width() as usize,
            height: image.height() as usize,
            rgb: Cow::Borrowed(image.rgb()),
        }
    }
}

impl Pixels<'_> {
    pub(crate) fn resize(self, (width, height): (usize, usize)) -> Self {
        // Each pass rounds to bytes, so their order matters. This is Pillow 13's choice.
        if self.height.saturating_sub(height) > 2 * self.width.saturating_sub(width) {
            self.resize_height(height).resize_width(width)
        } else {
            self.resize_width(width).resize_height(height)
        }
    }

    fn resize_width(self, width: usize) -> Self {
        if width == self.width {
            return self;
        }
        let filters = filters(self.width, width);
        let mut rgb = vec![0; 3 * width * self.height];
        rgb.par_chunks_mut(3 * width).zip(self.rgb.par_chunks(3 * self.width)).for_each(
            |(out, row)| {
                let (row, _) = row.as_chunks::<3>();
                for (out, filter) in out.as_chunks_mut().0.iter_mut().zip(&filters) {
                    let mut sums = [HALF; 3];
                    for (pixel, weight) in row[filter.first..].iter().zip(&filter.weights) {
                        sums.iter_mut()
                            .zip(pixel)
                            .for_each(|(sum, &byte)| *sum += i32::from(byte) * weight);
                    }
                    *out = sums.map(to_byte);
                }
            },
        );
        Self { width, height: self.height, rgb: rgb.into() }
    }

    fn resize_height(self, height: usize) -> Self {
        if height == self.height {
            return self;
        }
        let stride = 3 * self.width;
        let mut rgb = vec![0; stride * height];
        rgb.par_chunks_mut(stride).zip(filters(self.height, height)).for_each(|(out, filter)| {
            let mut sums = vec![HALF; stride];
            for (row, weight) in self.rgb.chunks(stride).skip(filter.first).zip(filter.weights) {
                sums.iter_mut().zip(row).for_each(|(sum, &byte)| *sum += i32::from(byte) * weight);
            }
            out.iter_mut().zip(sums).for_each(|(out, sum)| *out = to_byte(sum));
        });
        Self { width: self.width, height, rgb: rgb.into() }
    }
}

/// The weights that one output pixel gives to a run of input pixels.
struct Filter {
    first: usize,
    weights: Vec<i32>,
}

fn filters(from: usize, to: usize) -> Vec<Filter> {
    let scale = from as f64 / to as f64;
    // When shrinking, the filter widens so as not to alias.
    let stretch = scale.max(1.0);
    let filter = |index: usize| {
        let centre = (index as f64 + 0.5) * scale;
        let first = (centre - RADIUS * stretch + 0.5) as usize;
        let end = ((centre + RADIUS * stretch + 0.5) as usize).min(from);
        let weights: Vec<f64> = (first..end)
            .map(|pixel| lanczos((pixel as f64 - centre + 0.5) * stretch.recip()))
            .collect();
        let total: f64 = weights.iter().sum();
        Filter {
            first,
            weights: weights
                .iter()
                .map(|weight| (weight / total * f64::from(1 << PRECISION)).round() as i32)
                .collect(),
        }
    };
    (0..to).map(filter).collect()
}

fn lanczos(x: f64) -> f64 {
    let sinc = |x: f64| if x == 0.0 { 1.0 } else { (x * PI).sin() / (x * PI) };
    if (-RADIUS..RADIUS).contains(&x) { sinc(x) * sinc(x / RADIUS) } else { 0.0 }
}

fn to_byte(sum: i32) -> u8 {
    (sum >> PRECISION).clamp(0, 255) as u8
}
