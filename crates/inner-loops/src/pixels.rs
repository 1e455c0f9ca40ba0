use std::borrow::Cow;
use std::ops::Range;

use vlm_api::Image;

/// Width and height.
pub type Size = (usize, usize);

/// A picture's size.
pub fn size_of(image: &Image) -> Size {
    (image.width() as usize, image.height() as usize)
}

/// Rows of RGB bytes.
pub struct Pixels<'a> {
    /// The pixels in a row.
    pub width: usize,
    /// The rows.
    pub height: usize,
    /// Three bytes a pixel.
    pub rgb: Cow<'a, [u8]>,
}

impl<'a> From<&'a Image> for Pixels<'a> {
    fn from(image: &'a Image) -> Self {
        let (width, height) = size_of(image);
        Self { width, height, rgb: Cow::Borrowed(image.rgb()) }
    }
}

impl Pixels<'_> {
    /// The same bytes, without a copy.
    pub fn borrowed(&self) -> Pixels<'_> {
        Pixels { rgb: Cow::Borrowed(&self.rgb), ..*self }
    }

    /// On a canvas of one colour, with its corner at `left` and `top`.
    pub fn on_canvas(
        &self,
        (width, height): Size,
        (left, top): Size,
        colour: [u8; 3],
    ) -> Pixels<'static> {
        let mut rgb = colour.repeat(width * height);
        for (out, row) in rgb.chunks_mut(3 * width).skip(top).zip(self.rgb.chunks(3 * self.width)) {
            out[3 * left..][..row.len()].copy_from_slice(row);
        }
        Pixels { width, height, rgb: rgb.into() }
    }

    /// In the middle of a canvas of one colour.
    pub fn centred_on(&self, (width, height): Size, colour: [u8; 3]) -> Pixels<'static> {
        self.on_canvas(
            (width, height),
            ((width - self.width) / 2, (height - self.height) / 2),
            colour,
        )
    }

    /// For the square at each corner, the `levels` of its bytes by channel, frame, row and column.
    pub fn patches(
        frames: &[&Pixels],
        corners: &[Size],
        side: usize,
        levels: &[[f32; 256]; 3],
    ) -> Vec<f32> {
        let mut values = Vec::with_capacity(corners.len() * 3 * frames.len() * side * side);
        for &(x, y) in corners {
            for (channel, levels) in levels.iter().enumerate() {
                for row in
                    frames.iter().flat_map(|frame| (y..y + side).map(|y| frame.row(y, x..x + side)))
                {
                    values.extend(row.iter().map(|pixel| levels[usize::from(pixel[channel])]));
                }
            }
        }
        values
    }

    /// The `levels` of its bytes, pixel by pixel.
    pub fn levelled(&self, [reds, greens, blues]: &[[f32; 256]; 3]) -> Vec<f32> {
        let levels = |&[red, green, blue]: &[u8; 3]| {
            [reds[usize::from(red)], greens[usize::from(green)], blues[usize::from(blue)]]
        };
        Vec::from_iter(self.rgb.as_chunks().0.iter().map(levels)).into_flattened()
    }

    /// Some pixels of one row.
    pub fn row(&self, y: usize, columns: Range<usize>) -> &[[u8; 3]] {
        &self.rgb.as_chunks().0[y * self.width..][columns]
    }

    /// The corners of its tiles, row by row.
    pub fn corners(&self, tile: usize) -> impl Iterator<Item = Size> + use<> {
        let columns = self.width / tile;
        (0..columns * (self.height / tile))
            .map(move |index| (index % columns * tile, index / columns * tile))
    }
}
