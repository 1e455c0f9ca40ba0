//! Compares every pattern with square windows of a photograph, at a few cells each, as products of matrices.
//!
//! A street has too many windows for that. But signs come in a few designs, such as a red ring, so every window is
//! first compared with one pattern of each design, and only the best go on.

use image::Rgba32FImage;
use ndarray::{Array1, Array2, Axis};
use rayon::prelude::*;

use super::colour::{CHROMA_NOISE, Colour, NOISE, colourfulness, opponents};
use super::pattern::Pattern;
use super::photo::Photo;
use super::warp::Warp;

/// The cells along a window's side.
pub(super) const SIDE: usize = 12;
const CELLS: usize = SIDE * SIDE;
/// Each size of window is this much smaller than the one before.
const SIZE_STEP: f32 = 1.17;
/// In pixels. A smaller sign cannot be read.
const MIN_WINDOW: f32 = 22.0;
/// The cells by which a window may stand out over the edge.
const OVERHANG: usize = 2;
/// Where there are more windows of a size, only those around the best spots are tried.
const MAX_WINDOWS: usize = 700;
const SPOTS: usize = 16;
const MAX_DESIGNS: usize = 64;
/// Two patterns that correlate by this much are of one design.
const SAME_DESIGN: f32 = 0.75;
/// A design is at least this colourful, and is not mere stripes.
const MIN_CHROMA: f32 = 0.2;
const MAX_PLAINNESS: f32 = 1.2;

pub(super) struct Coarse {
    patterns: Bank,
    designs: Bank,
}

/// A row for each cell, and a column for each pattern.
struct Bank {
    /// The brightness, and then the two axes of chroma. They are centred and weighted, and each pattern's have lengths
    /// that sum to 1.
    colours: [Array2<f32>; 3],
    weights: Array2<f32>,
    totals: Array1<f32>,
    /// How much each pattern's chroma counts.
    chroma: Array1<f32>,
}

/// A pattern's best window of one size.
#[derive(Clone, Copy)]
pub(super) struct Placing {
    pub pattern: usize,
    pub warp: Warp,
    pub correlation: f32,
}

/// A photograph's brightness and chroma, in cells.
type Grid = [Array2<f32>; 3];

impl Bank {
    fn new(squares: &[Rgba32FImage]) -> Self {
        let pixel =
            |(cell, pattern): (usize, usize)| squares[pattern].as_raw().as_chunks::<4>().0[cell];
        let opacity =
            Array2::from_shape_fn((CELLS, squares.len()), |at| pixel(at)[3] + f32::EPSILON);
        let weights = opacity.pow2();
        let (totals, sum) = (weights.sum_axis(Axis(0)), |values: Array2<f32>| {
            (values * &weights).sum_axis(Axis(0))
        });
        let centred = [0, 1, 2].map(|channel| {
            let value = |at| opponents([0, 1, 2].map(|channel| pixel(at)[channel]))[channel];
            let values = Array2::from_shape_fn(opacity.dim(), value) / &opacity;
            &values - sum(values.clone()) / &totals
        });
        let energies = [sum(centred[0].pow2()), sum(centred[1].pow2() + centred[2].pow2())];
        let chroma = (&energies[1] / (&energies[0] + &energies[1] + f32::EPSILON))
            .mapv(|share| 0.5 * colourfulness(share));
        let scales = [
            (1.0 - &chroma) / (energies[0].sqrt() + f32::EPSILON),
            &chroma / (energies[1].sqrt() + f32::EPSILON),
        ];
        let colours =
            [0, 1, 2].map(|channel| &centred[channel] * &weights * &scales[channel.min(1)]);
        Self { colours, weights, totals, chroma }
    }

    /// A row for each window, and a column for each pattern.
    fn correlate(&self, grid: &Grid, corners: &[(usize, usize)]) -> Array2<f32> {
        let windows = grid.each_ref().map(|channel| {
            let (cells, width) =
                (channel.as_slice().expect("a grid is laid out by rows"), channel.ncols());
            let mut windows = Vec::with_capacity(corners.len() * CELLS);
            for (y, x) in corners {
                (0..SIDE).for_each(|row| {
                    windows.extend_from_slice(&cells[(y + row) * width + x..][..SIDE])
                });
            }
            Array2::from_shape_vec((corners.len(), CELLS), windows)
                .expect("each window has all its cells")
        });
        let part = |channels: std::ops::Range<usize>, noise: f32| {
            let mut squares = Array2::<f32>::zeros((corners.len(), CELLS));
            let mut covariance = Array2::<f32>::zeros((corners.len(), self.totals.len()));
            let mut variance = &covariance + &self.totals * noise;
            for channel in channels {
                squares.zip_mut_with(&windows[channel], |square, value| *square += value * value);
                variance -= &(windows[channel].dot(&self.weights).pow2() / &self.totals);
                covariance += &windows[channel].dot(&self.colours[channel]);
            }
            covariance
                / (variance + squares.dot(&self.weights))
                    .mapv(|variance| variance.max(f32::EPSILON).sqrt())
        };
        part(0..1, NOISE) + part(1..3, CHROMA_NOISE)
    }
}

impl Coarse {
    pub(super) fn new(patterns: &[Pattern]) -> Self {
        let squares: Vec<_> = patterns.iter().map(|pattern| pattern.square(SIDE as u32)).collect();
        let bank = Bank::new(&squares);
        Self { designs: Bank::new(&designs(patterns, &squares, &bank)), patterns: bank }
    }

    pub(super) fn place(&self, photo: &Photo) -> Vec<Placing> {
        let [width, height] = photo.size();
        let largest = 1.05 * width.max(height);
        let sizes = std::iter::successors(Some(largest), |size| Some(size / SIZE_STEP));
        let sizes: Vec<f32> =
            sizes.take_while(|&size| size >= MIN_WINDOW.max(largest / 45.0)).collect();
        sizes.into_par_iter().flat_map_iter(|size| self.place_at(photo, size)).collect()
    }

    fn place_at(&self, photo: &Photo, size: f32) -> Vec<Placing> {
        // The grid of cells is centred on the photograph.
        let cell = size / SIDE as f32;
        let counts = photo.size().map(|side| ((side / cell) as usize + 2 * OVERHANG).max(SIDE));
        let place = |at: f32, axis: usize| {
            photo.size()[axis] / 2.0 + (at - counts[axis] as f32 / 2.0) * cell
        };
        let sample = photo.sampler(cell);
        let cells: Array2<Colour> = Array2::from_shape_fn((counts[1], counts[0]), |(y, x)| {
            opponents(sample([place(x as f32 + 0.5, 0), place(y as f32 + 0.5, 1)]))
        });
        let grid = [0, 1, 2].map(|channel| cells.map(|colour| colour[channel]));

        let corners = self.corners(&grid);
        let correlations = self.patterns.correlate(&grid, &corners);
        let best = |(pattern, column): (usize, ndarray::ArrayView1<f32>)| {
            let (&(y, x), &correlation) =
                corners.iter().zip(column).max_by(|a, b| a.1.total_cmp(b.1))?;
            let centre = [place((x + SIDE / 2) as f32, 0), place((y + SIDE / 2) as f32, 1)];
            Some(Placing { pattern, warp: Warp::square(centre, size), correlation })
        };
        correlations.columns().into_iter().enumerate().filter_map(best).collect()
    }

    /// The top left cells of the windows to try.
    fn corners(&self, grid: &Grid) -> Vec<(usize, usize)> {
        let shape = (grid[0].nrows() + 1 - SIDE, grid[0].ncols() + 1 - SIDE);
        if shape.0 * shape.1 <= MAX_WINDOWS {
            return ndarray::indices(shape).into_iter().collect();
        }
        let row = |y: usize| {
            let corners: Vec<_> = (0..shape.1).map(|x| (y, x)).collect();
            self.designs
                .correlate(grid, &corners)
                .fold_axis(Axis(1), 0.0, |best, correlation| correlation.max(*best))
        };
        let fits: Vec<Array1<f32>> = (0..shape.0).into_par_iter().map(row).collect();
        let around = |(y, x): (usize, usize)| {
            let rows = y.saturating_sub(1)..(y + 2).min(shape.0);
            rows.flat_map(move |y| (x.saturating_sub(1)..(x + 2).min(shape.1)).map(move |x| (y, x)))
        };
        let fit = |(y, x): (usize, usize)| fits[y][x];
        let is_peak =
            |&at: &(usize, usize)| fit(at) > 0.0 && around(at).all(|near| fit(near) <= fit(at));
        let mut peaks: Vec<_> = ndarray::indices(shape).into_iter().filter(is_peak).collect();
        peaks.sort_by(|&a, &b| fit(b).total_cmp(&fit(a)));
        peaks.into_iter().take(SPOTS).flat_map(around).collect()
    }
}

/// Patterns that between them resemble all the others, the most typical first. Only a coloured sign stands out
/// from a street, so the rest are left out.
fn designs(patterns: &[Pattern], squares: &[Rgba32FImage], bank: &Bank) -> Vec<Rgba32FImage> {
    let on_grey = |(y, x): (usize, usize)| {
        let [red, green, blue, opacity] = squares[y / SIDE][(x as u32, (y % SIDE) as u32)].0;
        opponents([red, green, blue].map(|level| level + 0.5 * (1.0 - opacity)))
    };
    let grid = [0, 1, 2].map(|channel| {
        Array2::from_shape_fn((squares.len() * SIDE, SIDE), |at| on_grey(at)[channel])
    });
    let likeness = bank.correlate(
        &grid,
        &(0..squares.len()).map(|pattern| (pattern * SIDE, 0)).collect::<Vec<_>>(),
    );

    let is_sign = |&pattern: &usize| {
        bank.chroma[pattern] > MIN_CHROMA
            && patterns[pattern].is_like_a_sign()
            && patterns[pattern].plainness() < MAX_PLAINNESS
    };
    let mut left: Vec<usize> = (0..squares.len()).filter(is_sign).collect();
    let mut designs = Vec::new();
    while designs.len() < MAX_DESIGNS {
        let resembles = |other: usize, design: usize| {
            other == design || likeness[(other, design)] >= SAME_DESIGN
        };
        let reach =
            |&&design: &&usize| left.iter().filter(|&&other| resembles(other, design)).count();
        let Some(&design) = left.iter().max_by_key(reach) else { break };
        designs.push(squares[design].clone());
        left.retain(|&other| !resembles(other, design));
    }
    designs
}
