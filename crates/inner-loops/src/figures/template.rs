//! A pattern at one resolution, and its alignment with a photograph.
//!
//! This is inverse compositional alignment (Baker and Matthews, 2004) of colours from which each
//! channel's mean and a common gain are taken out, so that light and exposure do not matter.

use ndarray::{Array1, Array2, Axis};

use super::colour::{CHROMA_NOISE, Colour, NOISE, colourfulness, correlation, opponents};
use super::pattern::Pattern;
use super::photo::Photo;
use super::warp::{self, PARAMETERS, Warp};

/// A pixel that is less opaque is partly the sign's surroundings.
const MIN_OPACITY: f32 = 0.75;
/// Holds back the steps in directions that the pattern does not determine, as a circle's turn.
const DAMPING: f32 = 0.01;
/// A step this small, as a share of a pixel of the template, ends the alignment.
const SETTLED: f32 = 0.03;
/// The share of the template that must lie inside the photograph.
const MIN_VISIBLE: f32 = 0.9;
/// What the edges, the chroma and the symbol each count for in a likeness.
const WEIGHTS: [f32; 3] = [0.5, 0.3, 0.2];
/// The symbol lies in the middle quarter of a sign's area. With less than this share of the variance, there is none.
const MIN_SYMBOL: f32 = 0.01;

pub(super) struct Template {
    side: f32,
    points: Vec<[f32; 2]>,
    /// Three for each point, centred and of length 1.
    colours: Array1<f32>,
    /// From 0 for black and white to 1.
    pub colourfulness: f32,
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
        let chroma = turned(&colours).map(|[_, a, b]| a * a + b * b).sum();
        Self {
            side: side as f32,
            points,
            colours,
            colourfulness: colourfulness(chroma),
            edges,
            descent,
            hessian,
        }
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

    /// From −1 to 1. Chroma tells a sign from clutter, and its edges and its symbol tell it from others of its design.
    pub(super) fn likeness(&self, photo: &Photo, warp: &Warp) -> f32 {
        let [width, height] = photo.size();
        let is_visible = |[x, y]: &[f32; 2]| (0.0..width).contains(x) && (0.0..height).contains(y);
        let visible = self.points.iter().map(|&point| warp.apply(point)).filter(is_visible).count();
        if (visible as f32) < MIN_VISIBLE * self.points.len() as f32 {
            return -1.0;
        }
        let seen = self.sample(photo, warp);
        let brightness: Vec<(f32, f32)> =
            turned(&self.colours).zip(turned(&seen)).map(|(a, b)| (a[0], b[0])).collect();
        let step = |&[from, to]: &[usize; 2]| {
            (brightness[to].0 - brightness[from].0, brightness[to].1 - brightness[from].1)
        };
        let edges = correlation(self.edges.iter().map(step), NOISE / 3.0);
        let chroma = edges + self.colourfulness * (self.chroma(&seen) - edges);
        let parts = [edges, chroma, self.symbol(&brightness).unwrap_or(edges)];
        parts.iter().zip(WEIGHTS).map(|(part, weight)| part * weight).sum()
    }

    /// The correlation of the drawn and the seen brightness in the middle, if anything is drawn there.
    fn symbol(&self, brightness: &[(f32, f32)]) -> Option<f32> {
        let count = self.points.len() as f32;
        let middle = self.points.iter().map(|[_, y]| y).sum::<f32>() / count;
        let radius = (count / std::f32::consts::PI).sqrt() / self.side;
        let inside =
            self.points.iter().zip(brightness).filter(|([x, y], _)| x.hypot(y - middle) < radius);
        let inside: Vec<(f32, f32)> = inside.map(|(_, &pair)| pair).collect();
        let (drawn, seen) =
            inside.iter().fold((0.0, 0.0), |sums, pair| (sums.0 + pair.0, sums.1 + pair.1));
        let centred = inside.iter().map(|pair| {
            (pair.0 - drawn / inside.len() as f32, pair.1 - seen / inside.len() as f32)
        });
        let variance: f32 = centred.clone().map(|(drawn, _)| drawn * drawn).sum();
        (variance > MIN_SYMBOL).then(|| correlation(centred, NOISE / 3.0))
    }

    fn chroma(&self, seen: &Array1<f32>) -> f32 {
        let pairs =
            turned(&self.colours).zip(turned(seen)).flat_map(|(a, b)| [(a[1], b[1]), (a[2], b[2])]);
        correlation(pairs, CHROMA_NOISE / 2.0)
    }

    fn correlation(&self, seen: &Array1<f32>) -> f32 {
        let brightness =
            correlation(turned(&self.colours).zip(turned(seen)).map(|(a, b)| (a[0], b[0])), NOISE);
        brightness + 0.5 * self.colourfulness * (self.chroma(seen) - brightness)
    }

    fn sample(&self, photo: &Photo, warp: &Warp) -> Array1<f32> {
        let sample = photo.sampler(warp.side() / self.side);
        centred(self.points.iter().map(|&point| sample(warp.apply(point))).collect())
    }
}

/// Colours as brightness and chroma.
fn turned(colours: &Array1<f32>) -> impl Iterator<Item = Colour> {
    colours.as_slice().unwrap_or_default().as_chunks().0.iter().copied().map(opponents)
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
