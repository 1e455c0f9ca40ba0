//! A pattern at one resolution, and its alignment with a photograph.
//!
//! This is inverse compositional alignment (Baker and Matthews, 2004) of colours from which each
//! channel's mean and a common gain are taken out, so that light and exposure do not matter.

use ndarray::{Array1, Array2, Axis};

use super::pattern::Pattern;
use super::photo::{Colour, Photo};
use super::warp::{self, PARAMETERS, Warp};

/// A pixel that is less opaque is partly the sign's surroundings.
const MIN_OPACITY: f32 = 0.75;
/// Holds back the steps in directions that the pattern does not determine, as a circle's turn.
const DAMPING: f32 = 0.01;
/// A step this small, as a share of a pixel of the template, ends the alignment.
const SETTLED: f32 = 0.03;
/// The variance of a camera's noise, below which a surface is flat.
pub(super) const NOISE: f32 = 1e-4;
/// The share of the template that must lie inside the photograph.
const MIN_VISIBLE: f32 = 0.9;

pub(super) struct Template {
    side: f32,
    points: Vec<[f32; 2]>,
    /// Three for each point, centred and of length 1.
    colours: Array1<f32>,
    /// Pairs of points on either side of a third.
    edges: Vec<[usize; 2]>,
    /// How the colours change with each parameter of the warp.
    descent: Array2<f32>,
    hessian: [[f32; PARAMETERS]; PARAMETERS],
}

impl Template {
    pub(super) fn new(pattern: &Pattern, side: u32) -> Self {
        let square = pattern.square(side);
        let (mut points, mut colours, mut cells) = (Vec::new(), Vec::new(), Vec::new());
        let mut numbers = Array2::from_elem((side as usize, side as usize), None);
        for (x, y, pixel) in square.enumerate_pixels().filter(|(.., pixel)| pixel[3] >= MIN_OPACITY)
        {
            numbers[(y as usize, x as usize)] = Some(points.len());
            cells.push((y as usize, x as usize));
            points.push([x, y].map(|at| (2 * at + 1) as f32 / side as f32 - 1.0));
            colours.push([0, 1, 2].map(|channel| pixel[channel] / pixel[3]));
        }
        let mut colours = centred(colours);
        colours /= colours.dot(&colours).sqrt().max(f32::EPSILON);

        let (mut edges, mut descent) = (Vec::new(), Array2::zeros((PARAMETERS, colours.len())));
        for (point, &(y, x)) in cells.iter().enumerate() {
            let around =
                [[(y, x.wrapping_sub(1)), (y, x + 1)], [(y.wrapping_sub(1), x), (y + 1, x)]];
            let pairs = around
                .map(|pair| pair.map(|cell| numbers.get(cell).copied().flatten().unwrap_or(point)));
            edges.extend(pairs);
            for channel in 0..3 {
                let slope = |[from, to]: [usize; 2]| {
                    (colours[3 * to + channel] - colours[3 * from + channel]) * side as f32 / 4.0
                };
                let [across, down] = pairs.map(slope);
                for (parameter, [x, y]) in Warp::derivatives(points[point]).into_iter().enumerate()
                {
                    descent[(parameter, 3 * point + channel)] = across * x + down * y;
                }
            }
        }
        // A change that the gain could explain says nothing of the warp.
        for mut change in descent.axis_iter_mut(Axis(0)) {
            let explained = change.dot(&colours);
            change.scaled_add(-explained, &colours);
        }
        let product = |row, column| descent.row(row).dot(&descent.row(column));
        let damping = DAMPING * (product(2, 2) + product(5, 5)) + f32::EPSILON;
        let hessian = std::array::from_fn(|row| {
            std::array::from_fn(|column| {
                product(row, column) + if row == column { damping } else { 0.0 }
            })
        });
        Self { side: side as f32, points, colours, edges, descent, hessian }
    }

    /// Improves a warp, and gives the correlation of colours under it.
    pub(super) fn align(&self, photo: &Photo, mut warp: Warp, steps: usize) -> (Warp, f32) {
        let mut best = (warp, -1.0);
        for step in 0..=steps {
            let seen = self.sample(photo, &warp);
            let (gain, correlation) = (seen.dot(&self.colours), self.correlation(&seen));
            if correlation > best.1 {
                best = (warp, correlation);
            }
            if step == steps || gain <= 0.0 {
                break;
            }
            let pull =
                std::array::from_fn(|parameter| self.descent.row(parameter).dot(&seen) / gain);
            let change = warp::solve(self.hessian, pull);
            warp = warp.less(change);
            if !warp.is_plausible() || change.iter().all(|part| part.abs() * self.side < SETTLED) {
                break;
            }
        }
        best
    }

    /// From −1 to 1. Colours agree between any two signs of one shape, and edges tell them apart.
    pub(super) fn likeness(&self, photo: &Photo, warp: &Warp) -> f32 {
        let [width, height] = photo.size();
        let is_visible = |[x, y]: &[f32; 2]| (0.0..width).contains(x) && (0.0..height).contains(y);
        let visible = self.points.iter().map(|&point| warp.apply(point)).filter(is_visible).count();
        if (visible as f32) < MIN_VISIBLE * self.points.len() as f32 {
            return -1.0;
        }
        let seen = self.sample(photo, warp);
        let edges = |colours: &Array1<f32>| -> Array1<f32> {
            let steps = |&[from, to]: &[usize; 2]| {
                [0, 1, 2].map(|channel| colours[3 * to + channel] - colours[3 * from + channel])
            };
            self.edges.iter().flat_map(steps).collect()
        };
        let (drawn, found) = (edges(&self.colours), edges(&seen));
        let lengths = drawn.dot(&drawn) * (found.dot(&found) + NOISE * found.len() as f32);
        self.correlation(&seen).midpoint(drawn.dot(&found) / lengths.sqrt().max(f32::EPSILON))
    }

    fn correlation(&self, seen: &Array1<f32>) -> f32 {
        seen.dot(&self.colours)
            / (seen.dot(seen) + NOISE * seen.len() as f32).sqrt().max(f32::EPSILON)
    }

    fn sample(&self, photo: &Photo, warp: &Warp) -> Array1<f32> {
        let sample = photo.sampler(warp.side() / self.side);
        centred(self.points.iter().map(|&point| sample(warp.apply(point))).collect())
    }
}

fn centred(colours: Vec<Colour>) -> Array1<f32> {
    let mean = [0, 1, 2].map(|channel| {
        colours.iter().map(|colour| colour[channel]).sum::<f32>() / colours.len() as f32
    });
    colours
        .iter()
        .flat_map(|colour| [0, 1, 2].map(|channel| colour[channel] - mean[channel]))
        .collect()
}
