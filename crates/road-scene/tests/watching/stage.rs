//! Composed clips, whose truth is known, and a detector that finds their actors by colour.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicU32, Ordering};

use vlm_api::{Error, Image, Kind, Observation, Perceiver, Video};

pub(crate) const SIZE: [usize; 2] = [320, 240];
pub(crate) const RATE: f64 = 25.0;
const LIGHT: [usize; 4] = [296, 8, 308, 38];
/// Each label, and the channels that are lit in its colour.
const PAINTS: [(&str, [u8; 3]); 4] =
    [("car", [0, 0, 1]), ("truck", [1, 0, 1]), ("bus", [1, 0, 0]), ("person", [1, 1, 0])];

/// Goes straight from each `(seconds, foot)` to the next, and exists only between the first and the last.
pub(crate) struct Actor {
    pub label: &'static str,
    pub size: [f32; 2],
    pub path: Vec<(f64, [f32; 2])>,
}

pub(crate) fn actor(label: &'static str, path: &[(f64, [f32; 2])]) -> Actor {
    Actor {
        label,
        size: if label == "person" { [12.0, 30.0] } else { [40.0, 28.0] },
        path: path.into(),
    }
}

#[derive(Default)]
pub(crate) struct Stage {
    pub actors: Vec<Actor>,
    /// From when the light shows each colour.
    pub lamps: Vec<(f64, &'static str)>,
    /// How many pixels a second the view slides to the right.
    pub pan: f32,
}

fn grain(x: i32, y: i32, seed: usize) -> u8 {
    let mixed = (x.div_euclid(5) as u32).wrapping_mul(0x9e37_79b1)
        ^ (y.div_euclid(5) as u32).wrapping_mul(0x85eb_ca6b)
        ^ (seed as u32).wrapping_mul(0x27d4_eb2f);
    ((mixed ^ mixed >> 15).wrapping_mul(0xc2b2_ae35) >> 24) as u8
}

impl Stage {
    pub(crate) fn frame(&self, seconds: f64) -> Image {
        let slid = self.pan * seconds as f32;
        let mut pixels = Vec::from_iter((0..SIZE[0] * SIZE[1]).map(|at| {
            [70 + grain((at % SIZE[0]) as i32 - slid as i32, (at / SIZE[0]) as i32, 0) / 6; 3]
        }));
        let mut paint = |[x0, y0, x1, y1]: [i32; 4], colour: &dyn Fn(i32, i32) -> [u8; 3]| {
            for y in y0.max(0)..y1.min(SIZE[1] as i32) {
                (x0.max(0)..x1.min(SIZE[0] as i32)).for_each(|x| {
                    pixels[y as usize * SIZE[0] + x as usize] = colour(x - x0, y - y0)
                });
            }
        };
        if let Some((_, lamp)) = self.lamps.iter().rfind(|(from, _)| *from <= seconds) {
            let (row, colour) = match *lamp {
                "red" => (0, [255, 60, 60]),
                "amber" => (1, [255, 170, 60]),
                _ => (2, [60, 255, 190]),
            };
            paint(LIGHT.map(|edge| edge as i32), &|x, y| {
                if y / 10 == row && (2..10).contains(&x) { colour } else { [20; 3] }
            });
        }
        for (seed, Actor { label, size, path }) in (1..).zip(&self.actors) {
            let Some(leg) = path.windows(2).find(|leg| (leg[0].0..=leg[1].0).contains(&seconds))
            else {
                continue;
            };
            let share = ((seconds - leg[0].0) / (leg[1].0 - leg[0].0)) as f32;
            let [x, y] =
                [0, 1].map(|axis| leg[0].1[axis] + share * (leg[1].1[axis] - leg[0].1[axis]));
            let (_, lit) = PAINTS.iter().find(|(known, _)| known == label).unwrap();
            let edges = [x + slid - size[0] / 2.0, y - size[1], x + slid + size[0] / 2.0, y]
                .map(|edge| edge.round() as i32);
            paint(edges, &|x, y| lit.map(|is_lit| is_lit * (130 + grain(x, y, seed) / 2)));
        }
        Image::from_rgb(SIZE[0] as u32, SIZE[1] as u32, pixels.into_flattened()).unwrap()
    }

    pub(crate) fn clip(&self, seconds: f64) -> Video {
        Video::from_frames(
            (0..(seconds * RATE) as usize).map(|index| self.frame(index as f64 / RATE)).collect(),
            RATE,
        )
        .unwrap()
    }
}

/// As a real one does, it jitters, and now and then it misses everything.
#[derive(Default)]
pub(crate) struct ByColour(AtomicU32);

impl Perceiver for ByColour {
    fn name(&self) -> &str {
        "by colour"
    }

    fn labels(&self) -> &[String] {
        static LABELS: LazyLock<Vec<String>> = LazyLock::new(|| {
            ["car", "truck", "bus", "person", "bicycle", "traffic light"].map(String::from).into()
        });
        &LABELS
    }

    fn perceive(&self, image: &Image) -> Result<Vec<Observation>, Error> {
        let look = self.0.fetch_add(1, Ordering::Relaxed) as i32;
        let find = |(label, lit): (&str, [u8; 3])| {
            let has_paint = |pixel: &[u8; 3]| {
                pixel
                    .iter()
                    .zip(lit)
                    .all(|(&level, is_lit)| if is_lit == 1 { level > 100 } else { level < 30 })
            };
            let places =
                image.rgb().as_chunks().0.iter().enumerate().filter(|(_, pixel)| has_paint(pixel));
            let points = places
                .map(|(at, _)| [(at % SIZE[0]) as f32, (at / SIZE[0]) as f32])
                .collect::<Vec<_>>();
            let edge = |which: usize| {
                let edge = points
                    .iter()
                    .map(|point| point[which % 2])
                    .reduce(if which < 2 { f32::min } else { f32::max })
                    .unwrap();
                edge + f32::from(grain(5 * look, 5 * which as i32, 9)) / 85.0 - 1.0
            };
            (points.len() > 100).then(|| {
                Observation::new(Kind::Object, label, 0.95).at([0, 1, 2, 3].map(edge).into())
            })
        };
        Ok(PAINTS.into_iter().filter(|_| look % 7 != 6).filter_map(find).collect())
    }
}
