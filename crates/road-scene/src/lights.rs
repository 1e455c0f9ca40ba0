//! Reads a traffic light's colour from its pixels.
//!
//! A camera shows a bright red lamp as orange, and many housings are painted yellow. So the hue alone
//! settles only green and a deep red, and for the rest the lamp's place in its housing counts too.

use vlm_api::Image;

/// A lit lamp is at least this bright and this colourful, from 0 to 1.
const MIN_VALUE: f32 = 0.4;
const MIN_CHROMA: f32 = 0.1;
/// The least glow of a lamp, as a share of the whole box at full brightness and chroma.
const MIN_GLOW: f32 = 0.0003;
/// A housing at least this much higher than wide has its lamps above each other.
const UPRIGHT: f32 = 1.3;
/// Yellow whose height has a greater standard deviation than this, as a share of the box, is paint.
const MAX_SPREAD: f32 = 0.19;
/// Where the middle lamp's centre lies, from the top.
const MIDDLE: std::ops::Range<f32> = 0.4..0.62;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Lamp {
    Red,
    Amber,
    Green,
}

impl Lamp {
    pub(crate) const ALL: [Self; 3] = [Self::Red, Self::Amber, Self::Green];

    pub(crate) fn label(self) -> &'static str {
        match self {
            Self::Red => "red",
            Self::Amber => "amber",
            Self::Green => "green",
        }
    }

    /// The lamp that is lit in a picture of one traffic light, and its share of all the coloured light there.
    pub(crate) fn lit_in(light: &Image) -> Option<(Self, f32)> {
        let (width, height) = (light.width() as f32, light.height() as f32);
        let (mut glows, mut heights, mut squares) = ([0.0; 3], [0.0; 3], [0.0; 3]);
        for (place, pixel) in light.rgb().as_chunks::<3>().0.iter().enumerate() {
            let [red, green, blue] = pixel.map(|level| f32::from(level) / 255.0);
            let value = red.max(green).max(blue);
            let chroma = value - red.min(green).min(blue);
            let lamp = match hue([red, green, blue]) {
                _ if value < MIN_VALUE || chroma < MIN_CHROMA => continue,
                -35.0..18.0 => Self::Red,
                18.0..65.0 => Self::Amber,
                110.0..=180.0 | -180.0..-168.0 => Self::Green,
                _ => continue,
            };
            let (x, y) = (
                (place as f32 % width + 0.5) / width,
                ((place as f32 / width).floor() + 0.5) / height,
            );
            // The edges of a box hold the background.
            let glow = chroma * value.powi(3) * (4.0 * x * (1.0 - x)).powi(2) / (width * height);
            glows[lamp as usize] += glow;
            heights[lamp as usize] += glow * y;
            squares[lamp as usize] += glow * y * y;
        }

        let [red, mut amber, green] = glows;
        let amber_height = heights[Self::Amber as usize] / amber;
        if (squares[Self::Amber as usize] / amber - amber_height.powi(2)).sqrt() > MAX_SPREAD {
            amber = 0.0;
        }
        let is_upright = height >= UPRIGHT * width;
        let (lamp, glow) = if green > red && green > 0.25 * amber {
            (Self::Green, green)
        } else if red > amber
            || if is_upright { amber_height < MIDDLE.start } else { red > 0.25 * amber }
        {
            (Self::Red, red + amber)
        } else if is_upright && MIDDLE.contains(&amber_height) {
            (Self::Amber, amber)
        } else {
            return None;
        };
        (glow >= MIN_GLOW).then_some((lamp, glow / (red + amber + green)))
    }
}

/// In degrees from red, through green at 120 and blue at −120.
fn hue([red, green, blue]: [f32; 3]) -> f32 {
    (3f32.sqrt() * (green - blue)).atan2(2.0 * red - green - blue).to_degrees()
}
