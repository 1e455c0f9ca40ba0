//! Compares every pattern with square windows all over a photograph, at a few cells each, as
//! products of matrices.

use ndarray::{Array2, Axis, s};
use rayon::prelude::*;

use super::pattern::Pattern;
use super::photo::{Colour, Photo};
use super::template::NOISE;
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
/// Where there are more windows of a size, only those around its most colourful spots are tried.
const MAX_WINDOWS: usize = 700;
const SPOTS: usize = 16;

/// A row for each cell, and a column for each pattern.
pub(super) struct Coarse {
    /// By channel: centred colours, weighted, and of length 1 together.
    colours: [Array2<f32>; 3],
    weights: Array2<f32>,
}

/// A pattern's best window of one size.
#[derive(Clone, Copy)]
pub(super) struct Placing {
    pub pattern: usize,
    pub warp: Warp,
    pub correlation: f32,
}

impl Coarse {
    pub(super) fn new(patterns: &[Pattern]) -> Self {
        let squares: Vec<_> = patterns.iter().map(|pattern| pattern.square(SIDE as u32)).collect();
        let table = |channel: usize| {
            Array2::from_shape_fn((CELLS, squares.len()), |(cell, pattern)| {
                squares[pattern].as_raw()[4 * cell + channel]
            })
        };
        let opacity = table(3) + f32::EPSILON;
        let weights = opacity.pow2();
        let sum = |values: Array2<f32>| (values * &weights).sum_axis(Axis(0));
        let centred = [0, 1, 2].map(|channel| {
            let values = table(channel) / &opacity;
            &values - sum(values.clone()) / weights.sum_axis(Axis(0))
        });
        let lengths =
            sum(centred[0].pow2() + centred[1].pow2() + centred[2].pow2()).sqrt() + f32::EPSILON;
        Self { colours: centred.map(|values| values * &weights / &lengths), weights }
    }

    /// A row for each window, and a column for each pattern.
    fn correlate(&self, grid: &Array2<Colour>, corners: &[(usize, usize)]) -> Array2<f32> {
        let totals = self.weights.sum_axis(Axis(0));
        let mut squares = Array2::<f32>::zeros((corners.len(), CELLS));
        let mut covariance = Array2::<f32>::zeros((corners.len(), totals.len()));
        let mut variance = &covariance + &totals * (3.0 * NOISE);
        for (channel, colours) in self.colours.iter().enumerate() {
            let windows = Array2::from_shape_fn(squares.dim(), |(window, at)| {
                grid[(corners[window].0 + at / SIDE, corners[window].1 + at % SIDE)][channel]
            });
            squares += &windows.pow2();
            variance -= &(windows.dot(&self.weights).pow2() / &totals);
            covariance += &windows.dot(colours);
        }
        covariance
            / (variance + squares.dot(&self.weights))
                .mapv(|variance| variance.max(f32::EPSILON).sqrt())
    }

    pub(super) fn place(&self, photo: &Photo) -> Vec<Placing> {
        let [width, height] = photo.size();
        let largest = 1.05 * width.max(height);
        let sizes = std::iter::successors(Some(largest), |size| Some(size / SIZE_STEP));
        let sizes: Vec<f32> =
            sizes.take_while(|&size| size >= MIN_WINDOW.max(largest / 60.0)).collect();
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
        let grid = Array2::from_shape_fn((counts[1], counts[0]), |(y, x)| {
            sample([place(x as f32 + 0.5, 0), place(y as f32 + 0.5, 1)])
        });

        let corners = corners(&grid);
        let correlations = self.correlate(&grid, &corners);
        let best = |(pattern, column): (usize, ndarray::ArrayView1<f32>)| {
            let (&(y, x), &correlation) =
                corners.iter().zip(column).max_by(|a, b| a.1.total_cmp(b.1))?;
            let centre = [place((x + SIDE / 2) as f32, 0), place((y + SIDE / 2) as f32, 1)];
            Some(Placing { pattern, warp: Warp::square(centre, size), correlation })
        };
        correlations.columns().into_iter().enumerate().filter_map(best).collect()
    }
}

/// The top left cells of the windows to try.
fn corners(grid: &Array2<Colour>) -> Vec<(usize, usize)> {
    let shape = (grid.nrows() + 1 - SIDE, grid.ncols() + 1 - SIDE);
    if shape.0 * shape.1 <= MAX_WINDOWS {
        return ndarray::indices(shape).into_iter().collect();
    }
    let salience = salience(grid, shape);
    let around = |(y, x): (usize, usize), reach: usize| {
        let rows = y.saturating_sub(reach)..(y + reach + 1).min(shape.0);
        rows.flat_map(move |y| {
            (x.saturating_sub(reach)..(x + reach + 1).min(shape.1)).map(move |x| (y, x))
        })
    };
    let is_peak = |&(at, &value): &(_, &f32)| {
        value > 0.0 && around(at, 1).all(|near| salience[near] <= value)
    };
    let mut peaks: Vec<_> = salience.indexed_iter().filter(is_peak).collect();
    peaks.sort_by(|a, b| b.1.total_cmp(a.1));
    peaks.into_iter().take(SPOTS).flat_map(|(at, _)| around(at, 2)).collect()
}

/// How much more colourful each window is than the cells around it.
fn salience(grid: &Array2<Colour>, shape: (usize, usize)) -> Array2<f32> {
    const AROUND: usize = 3;
    let saturation = |&[red, green, blue]: &Colour| {
        let brightest = red.max(green).max(blue);
        f64::from((brightest - red.min(green).min(blue)) / (brightest + 0.1)).powi(2)
    };
    let mut sums = Array2::zeros((grid.nrows() + 1, grid.ncols() + 1));
    sums.slice_mut(s![1.., 1..]).assign(&grid.map(saturation));
    for axis in [Axis(0), Axis(1)] {
        sums.accumulate_axis_inplace(axis, |&before, sum| *sum += before);
    }
    Array2::from_shape_fn(shape, |(y, x)| {
        let mean = |margin: usize| {
            let (top, bottom) = (y.saturating_sub(margin), (y + SIDE + margin).min(grid.nrows()));
            let (left, right) = (x.saturating_sub(margin), (x + SIDE + margin).min(grid.ncols()));
            let sum = sums[(bottom, right)] - sums[(top, right)] - sums[(bottom, left)]
                + sums[(top, left)];
            sum / ((bottom - top) * (right - left)) as f64
        };
        (mean(0) - mean(AROUND)) as f32
    })
}
