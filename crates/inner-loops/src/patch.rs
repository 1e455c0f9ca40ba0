//! Follows a box from frame to frame by its look, which takes a thousandth of a detector's time.

use vlm_api::{BoundingBox, Image};

/// The cells along a patch's side.
const CELLS: usize = 14;
/// A patch whose cells deviate by fewer levels than this has nothing to be known by.
const LEAST_CONTRAST: f32 = 2.0;
/// A corner changes by so many levels from cell to cell, in every direction.
const LEAST_GRADIENT: f32 = 3.0;
/// The share of each side of a box that is left out, since its edges hold the road.
const MARGIN: f32 = 0.08;
/// How much likeness a move by the box's whole size must gain, over staying where it was expected.
const INERTIA: f32 = 0.15;
/// The first search goes this many steps each way. Then the step is halved so often.
const STEPS: i32 = 4;
const HALVINGS: usize = 4;

/// A frame's brightness as a summed-area table, from which any rectangle's mean takes four reads.
pub struct Luma {
    sums: Vec<u64>,
    width: usize,
    height: usize,
}

/// A box's look: its cells' brightness, with a mean of 0 and a length of 1.
#[derive(Clone, Debug)]
pub struct Patch {
    cells: Vec<f32>,
    /// Their length before, in levels.
    length: f32,
}

impl Patch {
    /// The normalised cross-correlation, from −1 to 1.
    pub fn likeness(&self, other: &Self) -> f32 {
        self.cells.iter().zip(&other.cells).map(|(a, b)| a * b).sum()
    }

    fn normalised(cells: Vec<f32>) -> Self {
        let length = cells.iter().map(|value| value * value).sum::<f32>().sqrt();
        Self { cells: cells.into_iter().map(|value| value / length).collect(), length }
    }

    /// Its gradients, if any shift would change them. The sky and a lane's line look the same from a moving car.
    pub fn corners(&self) -> Option<Self> {
        let inner = (0..CELLS * (CELLS - 1)).filter(|at| at % CELLS < CELLS - 1);
        let gradients = Vec::from_iter(inner.map(|at| {
            [1, CELLS].map(|step| self.length * (self.cells[at + step] - self.cells[at]))
        }));
        let [xx, xy, yy] = [[0, 0], [0, 1], [1, 1]].map(|[a, b]| {
            gradients.iter().map(|it| it[a] * it[b]).sum::<f32>() / gradients.len() as f32
        });
        // The smaller eigenvalue of the structure tensor, as in Shi and Tomasi (1994).
        let weakest = xx.midpoint(yy) - ((xx - yy) / 2.0).hypot(xy);
        (weakest > LEAST_GRADIENT.powi(2)).then(|| Self::normalised(gradients.into_flattened()))
    }
}

impl Luma {
    /// Sums a frame up.
    pub fn new(image: &Image) -> Self {
        let (width, height) = (image.width() as usize, image.height() as usize);
        let mut sums = vec![0; (width + 1) * (height + 1)];
        for (y, row) in image.rgb().as_chunks::<3>().0.chunks(width).enumerate() {
            let mut along = 0;
            for (x, &[red, green, blue]) in row.iter().enumerate() {
                along += (u64::from(red) + 2 * u64::from(green) + u64::from(blue)) / 4;
                sums[(y + 1) * (width + 1) + x + 1] = sums[y * (width + 1) + x + 1] + along;
            }
        }
        Self { sums, width, height }
    }

    /// The sum above and to the left of a point, which may lie within a pixel.
    fn sum_to(&self, x: f64, y: f64) -> f64 {
        let (column, row) = ((x as usize).min(self.width - 1), (y as usize).min(self.height - 1));
        let along = |row: usize| {
            let pair = &self.sums[row * (self.width + 1) + column..];
            pair[0] as f64 + (pair[1] - pair[0]) as f64 * (x - column as f64)
        };
        along(row) + (along(row + 1) - along(row)) * (y - row as f64)
    }

    /// `None` if the box is blank, or mostly outside. Cells that are outside count for nothing.
    pub fn patch(&self, bounds: BoundingBox) -> Option<Patch> {
        let edges = |start: f32, length: f32, limit: usize| -> [f64; CELLS + 1] {
            let step = length * (1.0 - 2.0 * MARGIN) / CELLS as f32;
            std::array::from_fn(|edge| {
                f64::from(start + length * MARGIN + step * edge as f32).clamp(0.0, limit as f64)
            })
        };
        let (xs, ys) = (
            edges(bounds.x0, bounds.width(), self.width),
            edges(bounds.y0, bounds.height(), self.height),
        );
        let corners = ys.map(|y| xs.map(|x| self.sum_to(x, y)));
        let cell = |index: usize| {
            let (row, column) = (index / CELLS, index % CELLS);
            let area = (xs[column + 1] - xs[column]) * (ys[row + 1] - ys[row]);
            let [above, below] =
                [row, row + 1].map(|row| corners[row][column + 1] - corners[row][column]);
            (area > 1e-3).then(|| ((below - above) / area) as f32)
        };
        let cells: Vec<Option<f32>> = (0..CELLS * CELLS).map(cell).collect();
        let count = cells.iter().flatten().count() as f32;
        let mean = cells.iter().flatten().sum::<f32>() / count;
        let centred: Vec<f32> =
            cells.iter().map(|cell| cell.map_or(0.0, |value| value - mean)).collect();
        Some(Patch::normalised(centred)).filter(|patch| {
            3.0 * count > cells.len() as f32 && patch.length > LEAST_CONTRAST * count.sqrt()
        })
    }

    /// The box within `reach` pixels of `expected` that looks most like `patch`, and their likeness.
    pub fn find(&self, patch: &Patch, expected: BoundingBox, reach: f32) -> (BoundingBox, f32) {
        let placed = |[x, y, growth]: [f32; 3]| scaled(shifted(expected, [x, y]), 1.0 + growth);
        let likeness =
            |change| self.patch(placed(change)).map_or(-1.0, |seen| seen.likeness(patch));
        let worth = |change: [f32; 3]| {
            (
                change,
                likeness(change)
                    - INERTIA * (change[0].hypot(change[1]) / size(expected) + change[2].abs()),
            )
        };
        let best_of = |changes: &mut dyn Iterator<Item = [f32; 3]>| {
            changes
                .map(worth)
                .max_by(|a, b| a.1.total_cmp(&b.1))
                .map_or([0.0; 3], |(change, _)| change)
        };

        let (mut step, mut growth) = (reach / STEPS as f32, 0.04);
        let grid = |steps: i32| {
            (-steps..=steps).flat_map(move |x| (-steps..=steps).map(move |y| [x as f32, y as f32]))
        };
        let mut best = best_of(&mut grid(STEPS).map(|[x, y]| [x * step, y * step, 0.0]));
        for _ in 0..HALVINGS {
            step /= 2.0;
            best = best_of(
                &mut grid(1).map(|[x, y]| [best[0] + x * step, best[1] + y * step, best[2]]),
            );
            best = best_of(
                &mut [-growth, 0.0, growth]
                    .into_iter()
                    .map(|more| [best[0], best[1], best[2] + more]),
            );
            growth /= 2.0;
        }
        (placed(best), likeness(best))
    }
}

/// The side of a square of the same area.
pub fn size(bounds: BoundingBox) -> f32 {
    bounds.area().sqrt().max(1.0)
}

/// The box, moved by so many pixels.
pub fn shifted(bounds: BoundingBox, [x, y]: [f32; 2]) -> BoundingBox {
    [bounds.x0 + x, bounds.y0 + y, bounds.x1 + x, bounds.y1 + y].into()
}

fn scaled(bounds: BoundingBox, factor: f32) -> BoundingBox {
    let ([x, y], width, height) =
        (bounds.centre(), bounds.width() * factor / 2.0, bounds.height() * factor / 2.0);
    [x - width, y - height, x + width, y + height].into()
}
