use font8x8::UnicodeFonts;
use vlm_api::{BoundingBox, Image, Kind, Observation};

const GLYPH: usize = 8;
/// Lines and letters grow by a pixel for each this many of the picture's height.
const PIXELS_A_STROKE: usize = 400;
const MAX_LETTERS: usize = 32;

type Colour = [u8; 3];

/// The picture with a labelled box around each observation that has one.
///
/// ```
/// use vlm_api::{Image, Kind, Observation};
///
/// let black = Image::from_rgb(64, 64, vec![0; 64 * 64 * 3])?;
/// let bus = Observation::new(Kind::Object, "bus", 0.9).at([8.0, 16.0, 56.0, 48.0].into());
/// assert_ne!(road_scene::draw(&black, [&bus]).rgb(), black.rgb());
/// # Ok::<(), vlm_api::ImageError>(())
/// ```
pub fn draw<'a>(image: &Image, observations: impl IntoIterator<Item = &'a Observation>) -> Image {
    let mut canvas =
        Canvas { pixels: image.rgb().as_chunks().0.to_vec(), width: image.width() as usize };
    let stroke = 1 + image.height() as usize / PIXELS_A_STROKE;
    let mut labelled: Vec<BoundingBox> = Vec::new();
    for observation in observations {
        let Some(bounds) = observation.bounds else { continue };
        let colour = match observation.kind {
            Kind::Light => [255, 110, 255],
            Kind::Sign => [255, 230, 0],
            _ => [0, 255, 230],
        };
        let [x0, y0, x1, y1] =
            <[f32; 4]>::from(bounds.intersection(image.bounds())).map(|edge| edge as usize);
        let (right, bottom) = (x1.saturating_sub(stroke), y1.saturating_sub(stroke));
        for edge in [
            [x0, y0, x1, y0 + stroke],
            [x0, bottom, x1, y1],
            [x0, y0, x0 + stroke, y1],
            [right, y0, x1, y1],
        ] {
            canvas.fill(edge, colour);
        }

        let letters: Vec<char> = observation.label.chars().take(MAX_LETTERS).collect();
        let (width, height) = (letters.len() * GLYPH * stroke, GLYPH * stroke);
        let (left, top) = (x0.min(canvas.width.saturating_sub(width)), y0.saturating_sub(height));
        let label = [left, top, left + width, top + height];
        let area = BoundingBox::from(label.map(|edge| edge as f32));
        // In a crowd, labels over each other would hide the picture and say nothing.
        if labelled.iter().all(|other| other.intersection(area).area() == 0.0) {
            canvas.fill(label, colour);
            canvas.write(&letters, [left, top], stroke);
            labelled.push(area);
        }
    }
    Image::from_rgb(image.width(), image.height(), canvas.pixels.into_flattened())
        .expect("the size is the picture's")
}

struct Canvas {
    pixels: Vec<Colour>,
    width: usize,
}

impl Canvas {
    fn fill(&mut self, [x0, y0, x1, y1]: [usize; 4], colour: Colour) {
        for row in self.pixels.chunks_mut(self.width).take(y1).skip(y0) {
            row.iter_mut().take(x1).skip(x0).for_each(|pixel| *pixel = colour);
        }
    }

    fn write(&mut self, letters: &[char], [left, top]: [usize; 2], stroke: usize) {
        for (place, &letter) in letters.iter().enumerate() {
            let glyph =
                font8x8::BASIC_FONTS.get(letter).or_else(|| font8x8::LATIN_FONTS.get(letter));
            for (row, bits) in glyph.unwrap_or_default().into_iter().enumerate() {
                for column in (0..GLYPH).filter(|column| bits >> column & 1 == 1) {
                    let (x, y) = (left + (place * GLYPH + column) * stroke, top + row * stroke);
                    self.fill([x, y, x + stroke, y + stroke], [0; 3]);
                }
            }
        }
    }
}
