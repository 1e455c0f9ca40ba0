//! Resizing that gives the same bytes as Pillow and as torchvision, which the models' processors use.
//!
//! Rust's resizing crates round their weights differently, and a pixel that is off by one moves
//! the logits by more than we allow.

use std::f64::consts::PI;

use rayon::prelude::*;

use super::{Pixels, Size};

/// The fractional bits of a weight, at most.
const PRECISION: u32 = 22;

/// How a pixel is mixed from those around it.
#[derive(Clone, Copy)]
pub enum Filter {
    /// A triangle.
    Bilinear,
    /// Keys' cubic.
    Bicubic,
    /// A windowed sinc of three lobes.
    Lanczos,
}

/// transformers resizes pictures with Pillow, if told to, and frames always with torchvision.
#[derive(Clone, Copy)]
pub enum Resampler {
    /// With weights of 22 bits.
    Pillow(Filter),
    /// With weights that fit 16 bits.
    Torchvision(Filter),
}

impl Pixels<'_> {
    /// At another size.
    pub fn resize(self, (width, height): Size, resampler: Resampler) -> Self {
        // Each pass rounds to bytes, so their order matters. This is Pillow 13's choice.
        let is_tall = self.height.saturating_sub(height) > 2 * self.width.saturating_sub(width);
        if is_tall && matches!(resampler, Resampler::Pillow(_)) {
            self.resize_height(height, resampler).resize_width(width, resampler)
        } else {
            self.resize_width(width, resampler).resize_height(height, resampler)
        }
    }

    fn resize_width(self, width: usize, resampler: Resampler) -> Self {
        if width == self.width {
            return self;
        }
        let (filters, bits) = resampler.taps(self.width, width);
        let mut rgb = vec![0; 3 * width * self.height];
        rgb.par_chunks_mut(3 * width).zip(self.rgb.par_chunks(3 * self.width)).for_each(
            |(out, row)| {
                let (row, _) = row.as_chunks::<3>();
                for (out, filter) in out.as_chunks_mut().0.iter_mut().zip(&filters) {
                    let mut sums = [1 << (bits - 1); 3];
                    for (pixel, weight) in row[filter.first..].iter().zip(&filter.weights) {
                        sums.iter_mut()
                            .zip(pixel)
                            .for_each(|(sum, &byte)| *sum += i32::from(byte) * weight);
                    }
                    *out = sums.map(|sum| to_byte(sum, bits));
                }
            },
        );
        Self { width, height: self.height, rgb: rgb.into() }
    }

    fn resize_height(self, height: usize, resampler: Resampler) -> Self {
        if height == self.height {
            return self;
        }
        let (stride, (filters, bits)) = (3 * self.width, resampler.taps(self.height, height));
        let mut rgb = vec![0; stride * height];
        rgb.par_chunks_mut(stride).zip(filters).for_each(|(out, filter)| {
            let mut sums = vec![1 << (bits - 1); stride];
            for (row, weight) in self.rgb.chunks(stride).skip(filter.first).zip(filter.weights) {
                sums.iter_mut().zip(row).for_each(|(sum, &byte)| *sum += i32::from(byte) * weight);
            }
            out.iter_mut().zip(sums).for_each(|(out, sum)| *out = to_byte(sum, bits));
        });
        Self { width: self.width, height, rgb: rgb.into() }
    }
}

/// The weights that one output pixel gives to a run of input pixels.
struct Taps<T> {
    first: usize,
    weights: Vec<T>,
}

impl Resampler {
    /// The taps of each output pixel, and the fractional bits of their weights.
    fn taps(self, from: usize, to: usize) -> (Vec<Taps<i32>>, u32) {
        let (Self::Pillow(filter) | Self::Torchvision(filter)) = self;
        let exact: Vec<_> = (0..to).map(|index| filter.taps(index, from, to)).collect();
        let largest = exact.iter().flat_map(|taps| &taps.weights).copied().fold(0.0, f64::max);
        let fixed = |weight: f64, bits: u32| (weight * f64::from(1 << bits)).round() as i32;
        let bits = match self {
            Self::Pillow(_) => PRECISION,
            Self::Torchvision(_) => (1..PRECISION)
                .find(|bits| fixed(largest, bits + 1) > i16::MAX.into())
                .unwrap_or(PRECISION),
        };
        let round = |Taps { first, weights }: Taps<f64>| Taps {
            first,
            weights: weights.into_iter().map(|weight| fixed(weight, bits)).collect(),
        };
        (exact.into_iter().map(round).collect(), bits)
    }
}

impl Filter {
    fn taps(self, index: usize, from: usize, to: usize) -> Taps<f64> {
        let scale = from as f64 / to as f64;
        // When shrinking, the filter widens so as not to alias.
        let (stretch, centre) = (scale.max(1.0), (index as f64 + 0.5) * scale);
        let first = (centre - self.radius() * stretch + 0.5) as usize;
        let end = ((centre + self.radius() * stretch + 0.5) as usize).min(from);
        let weights =
            (first..end).map(|pixel| self.at((pixel as f64 - centre + 0.5) * stretch.recip()));
        let total: f64 = weights.clone().sum();
        Taps { first, weights: weights.map(|weight| weight / total).collect() }
    }

    fn radius(self) -> f64 {
        match self {
            Self::Bilinear => 1.0,
            Self::Bicubic => 2.0,
            Self::Lanczos => 3.0,
        }
    }

    fn at(self, x: f64) -> f64 {
        let sinc = |x: f64| if x == 0.0 { 1.0 } else { (x * PI).sin() / (x * PI) };
        match self {
            _ if !(-self.radius()..self.radius()).contains(&x) => 0.0,
            Self::Bilinear => 1.0 - x.abs(),
            Self::Bicubic => cubic(x, -0.5),
            Self::Lanczos => sinc(x) * sinc(x / self.radius()),
        }
    }
}

/// Keys' kernel, for distances of up to 2.
pub fn cubic(x: f64, slope: f64) -> f64 {
    match x.abs() {
        x @ ..1.0 => ((slope + 2.0) * x - (slope + 3.0)) * x * x + 1.0,
        x => (((x - 5.0) * x + 8.0) * x - 4.0) * slope,
    }
}

fn to_byte(sum: i32, bits: u32) -> u8 {
    (sum >> bits).clamp(0, 255) as u8
}
