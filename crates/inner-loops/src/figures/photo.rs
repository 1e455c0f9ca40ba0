//! A photograph that can be sampled at any place and scale.

use ndarray::Array2;
use vlm_api::Image;

use super::colour::{Colour, mix, muted};

const MAX_SIDE: u32 = 2048;
/// Lifts the shade, where many signs stand.
const GAMMA: f32 = 0.6;

pub(super) struct Photo {
    /// Each is half the size of the one before.
    levels: Vec<Array2<Colour>>,
    /// How many of the picture's own pixels one of the first level spans.
    pub scale: f32,
}

impl Photo {
    pub(super) fn new(image: &Image) -> Self {
        let pixels = super::shrunk(super::pixels(image), MAX_SIDE);
        let shape = (pixels.height() as usize, pixels.width() as usize);
        let levels: [f32; 256] = std::array::from_fn(|level| (level as f32 / 255.0).powf(GAMMA));
        let colour = |(y, x)| {
            muted(pixels[(x as u32, y as u32)].0.map(|channel| levels[usize::from(channel)]))
        };
        let levels = std::iter::successors(Some(Array2::from_shape_fn(shape, colour)), halve);
        Self { levels: levels.collect(), scale: image.width() as f32 / pixels.width() as f32 }
    }

    pub(super) fn size(&self) -> [f32; 2] {
        [self.levels[0].ncols() as f32, self.levels[0].nrows() as f32]
    }

    /// Gives the colour around a point, blurred to suit samples that lie `step` pixels apart.
    pub(super) fn sampler(&self, step: f32) -> impl Fn([f32; 2]) -> Colour {
        let level = ((step.log2() + 0.25) as usize).min(self.levels.len() - 1);
        let (pixels, scale) = (&self.levels[level], 0.5f32.powi(level as i32));
        move |[x, y]| {
            let between = |at: f32, count: usize| {
                let at = (at * scale - 0.5).clamp(0.0, (count - 1) as f32);
                (at as usize, (at as usize + 1).min(count - 1), at - at as usize as f32)
            };
            let ((left, right, across), (top, bottom, down)) =
                (between(x, pixels.ncols()), between(y, pixels.nrows()));
            let row = |y| mix(pixels[(y, left)], pixels[(y, right)], across);
            mix(row(top), row(bottom), down)
        }
    }
}

fn halve(pixels: &Array2<Colour>) -> Option<Array2<Colour>> {
    let shape = (pixels.nrows() / 2, pixels.ncols() / 2);
    let mean = |(y, x): (usize, usize)| {
        let row = |y| mix(pixels[(y, 2 * x)], pixels[(y, 2 * x + 1)], 0.5);
        mix(row(2 * y), row(2 * y + 1), 0.5)
    };
    (shape.0.min(shape.1) > 0).then(|| Array2::from_shape_fn(shape, mean))
}
