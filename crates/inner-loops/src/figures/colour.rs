//! How colours are compared.
//!
//! Shade and cameras dull a sign's chroma far more than its brightness. So the two are correlated apart, each with a
//! gain of its own, and clutter seldom fits both.

pub(super) type Colour = [f32; 3];

/// The variances of a camera's noise in brightness and in chroma, below which a surface is flat.
pub(super) const NOISE: f32 = 3e-4;
pub(super) const CHROMA_NOISE: f32 = 3e-5;
const SATURATION: f32 = 0.7;
/// A pattern with this share of its variance in chroma is fully coloured.
const COLOURED: f32 = 0.05;

/// Dulls a colour, so that hue counts for less than brightness when a pattern is aligned.
pub(super) fn muted(colour: Colour) -> Colour {
    mix([colour.iter().sum::<f32>() / 3.0; 3], colour, SATURATION)
}

pub(super) fn mix(from: Colour, to: Colour, share: f32) -> Colour {
    std::array::from_fn(|channel| from[channel] + share * (to[channel] - from[channel]))
}

/// The brightness and two axes of chroma. It is a rotation, so lengths stay as they are.
pub(super) fn opponents([red, green, blue]: Colour) -> Colour {
    [
        (red + green + blue) / 3f32.sqrt(),
        (2.0 * red - green - blue) / 6f32.sqrt(),
        (green - blue) / 2f32.sqrt(),
    ]
}

/// From 0 for a pattern in black and white to 1, given the share of its variance that is in chroma.
pub(super) fn colourfulness(share: f32) -> f32 {
    (share / COLOURED).min(1.0)
}

/// Of centred values, each drawn and seen. `noise` is the variance that the seen ones have by chance.
pub(super) fn correlation(pairs: impl Iterator<Item = (f32, f32)>, noise: f32) -> f32 {
    let add = |[both, drawn, seen]: [f32; 3], (a, b): (f32, f32)| {
        [both + a * b, drawn + a * a, seen + b * b + noise]
    };
    let [both, drawn, seen] = pairs.fold([0.0; 3], add);
    both / (drawn * seen).sqrt().max(f32::EPSILON)
}
