use std::iter::repeat_n;
use std::ops::Range;

use burn::tensor::backend::Backend;
use burn::tensor::{Int, Tensor, TensorData};

/// A square that slides over a picture, which is padded by half the square's side.
///
/// ```
/// let window = tensor_backend::Window { picture: [5, 8], side: 3, stride: 2 };
/// assert_eq!(window.output(), [3, 4]);
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Window {
    /// The picture's height and width.
    pub picture: [usize; 2],
    /// The square's side, which is odd.
    pub side: usize,
    /// How far it moves at each step.
    pub stride: usize,
}

impl Window {
    /// The rows and columns of places that it takes.
    pub fn output(self) -> [usize; 2] {
        self.picture.map(|length| length.div_ceil(self.stride))
    }

    pub(crate) fn places(self) -> usize {
        self.output().iter().product()
    }

    /// Each of its rows at one place: how much padding comes first, the pixels covered, and how much padding follows.
    pub(crate) fn rows(self, place: usize) -> impl Iterator<Item = (usize, Range<usize>, usize)> {
        let ([height, width], columns, half) = (self.picture, self.output()[1], self.side / 2);
        let (y, x) = (place / columns * self.stride, place % columns * self.stride);
        let (left, right) = (x.saturating_sub(half), width.min(x + half + 1));
        (y..y + self.side).map(move |padded| {
            match padded.checked_sub(half).filter(|&y| y < height) {
                Some(y) => {
                    (left + half - x, y * width + left..y * width + right, x + half + 1 - right)
                }
                None => (self.side, 0..0, 0),
            }
        })
    }

    /// From `[pixels, channels]` to `[places, side², channels]`.
    pub(crate) fn unfold<B: Backend>(self, input: Tensor<B, 2>, padding: f32) -> Tensor<B, 3> {
        let ([pixels, channels], device) = (input.dims(), input.device());
        self.assert_covers(pixels);
        let mut rows = Vec::new();
        for (first, inside, last) in (0..self.places()).flat_map(|place| self.rows(place)) {
            rows.extend(
                repeat_n(pixels, first)
                    .chain(inside)
                    .chain(repeat_n(pixels, last))
                    .map(|row| row as i32),
            );
        }
        let rows = TensorData::new(rows, [self.places() * self.side.pow(2)]);
        Tensor::cat(vec![input, Tensor::full([1, channels], padding, &device)], 0)
            .select(0, Tensor::<B, 1, Int>::from_data(rows, &device))
            .reshape([self.places(), self.side.pow(2), channels])
    }

    pub(crate) fn assert_covers(self, pixels: usize) {
        assert_eq!(
            pixels,
            self.picture[0] * self.picture[1],
            "{self:?} needs a row for each pixel"
        );
    }
}
