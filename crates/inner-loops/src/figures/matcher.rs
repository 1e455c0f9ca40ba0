//! Narrows all the patterns down to the few that are in a photograph, at ever finer resolutions.

use std::collections::VecDeque;
use std::sync::{Mutex, OnceLock, PoisonError};

use rayon::prelude::*;
use vlm_api::{BoundingBox, Image};

use super::coarse::{self, Coarse, Placing};
use super::pattern::{self, Pattern};
use super::photo::Photo;
use super::template::Template;
use super::warp::Warp;

const SIDES: [u32; 3] = [coarse::SIDE as u32, pattern::SIDE / 2, pattern::SIDE];
/// For each resolution: how many placings it aligns, how many of them for one pattern, and in how
/// many steps at most.
const CANDIDATES: [usize; 3] = [1500, 250, 30];
const PLACINGS_A_PATTERN: [usize; 3] = [4, 2, 1];
const STEPS: [usize; 3] = [6, 10, 6];
/// Signs of one shape lie alike, so the best few placings are tried on all of that shape.
const SHARED_PLACINGS: usize = 2;
const SAME_SHAPE: f32 = 0.1;

/// Below this likeness a figure is not in the photograph.
const MIN_LIKENESS: f32 = 0.55;
/// A sign of fewer pixels a side shows less that could differ, and must fit better by up to this much.
const CLEAR_SIDE: f32 = 96.0;
const SMALLNESS_COST: f32 = 0.08;
/// A wide scene offers more that could fit by chance, so a small part of one must fit better too.
const CLUTTER_COST: f32 = 0.12;
/// In the end it costs a coloured sign this much, and any other figure more, since much in a street looks like those.
const SIGN_COST: f32 = 0.07;
const OTHER_FIGURE_COST: f32 = 0.6;
const MAX_MATCHES: usize = 5;
const REMEMBERED_PHOTOS: usize = 16;

/// A figure, by its number, that a photograph shows.
#[derive(Clone, Copy)]
pub struct Match {
    /// The number that it was pushed with.
    pub figure: usize,
    /// Up to 1.
    pub likeness: f32,
    /// In the photograph's pixels.
    pub bounds: BoundingBox,
}

/// Best first.
type Matches = Vec<Match>;

/// The figures to look for.
#[derive(Default)]
pub struct Matcher {
    figures: Vec<usize>,
    patterns: Vec<Pattern>,
    /// Made for the first photograph.
    prepared: OnceLock<Prepared>,
    remembered: Mutex<VecDeque<([u8; 32], Matches)>>,
}

struct Prepared {
    coarse: Coarse,
    /// For each pattern.
    plainness: Vec<f32>,
    smallest_templates: Vec<Template>,
}

impl Matcher {
    /// Adds a figure under a number.
    pub fn push(&mut self, figure: usize, pattern: Pattern) {
        self.patterns.extend(pattern.on_paper());
        self.patterns.push(pattern);
        self.figures.resize(self.patterns.len(), figure);
    }

    fn prepared(&self) -> &Prepared {
        self.prepared.get_or_init(|| Prepared {
            coarse: Coarse::new(&self.patterns),
            plainness: self.patterns.iter().map(Pattern::plainness).collect(),
            smallest_templates: self
                .patterns
                .iter()
                .map(|pattern| Template::new(pattern, SIDES[0]))
                .collect(),
        })
    }

    /// A correlation, less what a plain pattern or a small window could reach by chance.
    fn merit(&self, photo: &Photo, Placing { pattern, warp, correlation }: Placing) -> f32 {
        let clear_side = CLEAR_SIDE.min(0.5 * photo.size()[0].max(photo.size()[1]));
        let chance = SMALLNESS_COST * (1.0 - warp.side() / clear_side).max(0.0)
            + CLUTTER_COST * clutter(photo, &warp);
        1.0 - (1.0 - correlation) * self.prepared().plainness[pattern] - chance
    }

    /// The figures that a photograph shows, best first.
    pub fn find(&self, image: &Image) -> Matches {
        if self.patterns.is_empty() {
            return Matches::new();
        }
        let digest = image.digest();
        let remembered = || self.remembered.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((_, matches)) = remembered().iter().find(|(known, _)| *known == digest) {
            return matches.clone();
        }
        let matches = self.search(&Photo::new(image));
        let mut remembered = remembered();
        remembered.push_front((digest, matches.clone()));
        remembered.truncate(REMEMBERED_PHOTOS);
        matches
    }

    fn search(&self, photo: &Photo) -> Matches {
        let placings = self.align(photo, self.prepared().coarse.place(photo), 0);
        let mut placings = self.best(photo, self.align(photo, placings, 1), 2);
        placings.extend(self.align(photo, self.share(photo, &placings), 1));

        let judge = |placing: Placing| {
            let template = Template::new(&self.patterns[placing.pattern], SIDES[2]);
            let (warp, _) = template.align(photo, placing.warp, STEPS[2]);
            let misfit = (1.0 - template.likeness(photo, &warp))
                * self.prepared().plainness[placing.pattern];
            let standing_out =
                template.colourfulness * f32::from(self.patterns[placing.pattern].is_like_a_sign());
            let chance = SIGN_COST + (1.0 - standing_out) * OTHER_FIGURE_COST;
            Match {
                figure: self.figures[placing.pattern],
                likeness: 1.0 - misfit - chance * clutter(photo, &warp),
                bounds: warp
                    .bounds(self.patterns[placing.pattern].extent())
                    .map(|edge| edge * photo.scale)
                    .into(),
            }
        };
        let mut matches: Matches =
            self.best(photo, placings, 2).into_par_iter().map(judge).collect();
        matches.retain(|found| found.likeness >= MIN_LIKENESS);
        matches.sort_by(|a, b| b.likeness.total_cmp(&a.likeness));
        matches.truncate(MAX_MATCHES);
        matches
    }

    /// Aligns the best placings at one of the resolutions.
    fn align(&self, photo: &Photo, placings: Vec<Placing>, level: usize) -> Vec<Placing> {
        let align = |Placing { pattern, warp, .. }| {
            let (warp, correlation) = match level {
                0 => self.prepared().smallest_templates[pattern].align(photo, warp, STEPS[0]),
                _ => Template::new(&self.patterns[pattern], SIDES[level]).align(
                    photo,
                    warp,
                    STEPS[level],
                ),
            };
            Placing { pattern, warp, correlation }
        };
        self.best(photo, placings, level).into_par_iter().map(align).collect()
    }

    fn share(&self, photo: &Photo, placings: &[Placing]) -> Vec<Placing> {
        let leaders = &placings[..placings.len().min(SHARED_PLACINGS)];
        let try_on = |(pattern, drawn): (usize, &Pattern)| {
            let has_shape = |leader: &&Placing| {
                let extents =
                    drawn.extent().into_iter().zip(self.patterns[leader.pattern].extent());
                extents.map(|(a, b)| (a - b).abs()).sum::<f32>() < SAME_SHAPE
            };
            let tries = leaders.iter().filter(has_shape).map(|leader| {
                let (warp, correlation) =
                    self.prepared().smallest_templates[pattern].align(photo, leader.warp, 0);
                Placing { pattern, warp, correlation }
            });
            tries.max_by(|a, b| a.correlation.total_cmp(&b.correlation))
        };
        let mut shared =
            self.best(photo, self.patterns.par_iter().enumerate().filter_map(try_on).collect(), 1);
        shared.truncate(CANDIDATES[1] / 4);
        shared
    }

    /// The placings that go on to a resolution, best first.
    fn best(&self, photo: &Photo, placings: Vec<Placing>, level: usize) -> Vec<Placing> {
        let mut ranked: Vec<_> =
            placings.into_iter().map(|placing| (self.merit(photo, placing), placing)).collect();
        ranked.sort_by(|a, b| b.0.total_cmp(&a.0));
        let mut taken = vec![0; self.patterns.len()];
        let has_room = |placing: &Placing| {
            taken[placing.pattern] += 1;
            taken[placing.pattern] <= PLACINGS_A_PATTERN[level]
        };
        ranked
            .into_iter()
            .map(|(_, placing)| placing)
            .filter(has_room)
            .take(CANDIDATES[level])
            .collect()
    }
}

/// From 0 for a placing that fills half the photograph, to 1 for a speck in it.
fn clutter(photo: &Photo, warp: &Warp) -> f32 {
    (1.0 - 2.0 * warp.side() / photo.size()[0].max(photo.size()[1])).max(0.0)
}
