//! Traffic lights over time.

use vlm_api::{BoundingBox, Image};

use crate::lights::Lamp;

/// A colour counts once it has been read for this long, since compression and headlamps make it flicker.
const SETTLED: f64 = 0.3;
/// After this long without a reading, nothing is known of what the light did meanwhile.
const FORGOTTEN: f64 = 1.0;

#[derive(Debug, Default)]
pub(super) struct Signal {
    /// The last colour that counted.
    shown: Option<Lamp>,
    /// The colour of the latest readings, with the times of the first and the last of them.
    run: Option<(Lamp, f64, f64)>,
}

impl Signal {
    /// Reads the light, unless it is hidden. Gives any new colour, and when that came on.
    pub(super) fn read(
        &mut self,
        frame: &Image,
        bounds: Option<BoundingBox>,
        seconds: f64,
        step: f64,
    ) -> Option<(Lamp, f64)> {
        let (lamp, _) = Lamp::lit_in(&frame.crop(bounds?))?;
        let since = match self.run {
            Some((same, first, last))
                if same == lamp && seconds - last <= FORGOTTEN.max(1.5 * step) =>
            {
                first
            }
            _ => seconds,
        };
        self.run = Some((lamp, since, seconds));
        let before = (seconds - since >= SETTLED).then(|| self.shown.replace(lamp))?;
        before.is_some_and(|before| before != lamp).then_some((lamp, since))
    }

    /// Since when it has been red, if it was read so in the frame at this time.
    pub(super) fn red_since(&self, seconds: f64) -> Option<f64> {
        self.run
            .filter(|&(lamp, _, last)| lamp == Lamp::Red && last == seconds)
            .map(|(_, since, _)| since)
    }
}
