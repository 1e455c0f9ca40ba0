//! PyTorch's `interpolate`, with pixel centres at halves and no antialiasing.

use burn::tensor::backend::Backend;
use burn::tensor::{Tensor, TensorData};

use super::Size;

/// Where the centre of an output cell falls among the input's.
fn source(index: usize, from: usize, to: usize) -> f32 {
    from as f32 / to as f32 * (index as f32 + 0.5) - 0.5
}

/// For each output cell, the four inputs that it mixes and their weights.
pub(crate) fn cubic_taps(from: usize, to: usize) -> Vec<[(usize, f32); 4]> {
    let taps = |index| {
        let centre = source(index, from, to);
        [-1.0, 0.0, 1.0, 2.0].map(|offset| {
            let cell = centre.floor() + offset;
            (
                (cell as usize).min(from - 1),
                inner_loops::cubic(f64::from(cell - centre), -0.75) as f32,
            )
        })
    };
    (0..to).map(taps).collect()
}

/// Resizes `[rows, columns, width]` features bilinearly.
pub(crate) fn resample_grid<B: Backend>(grid: Tensor<B, 3>, (columns, rows): Size) -> Tensor<B, 3> {
    resample_axis(resample_axis(grid, 1, columns), 0, rows)
}

fn resample_axis<B: Backend>(grid: Tensor<B, 3>, axis: usize, to: usize) -> Tensor<B, 3> {
    let (from, device) = (grid.dims()[axis], grid.device());
    let centres: Vec<f32> = (0..to).map(|index| source(index, from, to).max(0.0)).collect();
    let [before, after] = [0, 1].map(|offset| {
        let cells = centres.iter().map(|&centre| (centre as u32 + offset).min(from as u32 - 1));
        grid.clone()
            .select(axis, Tensor::from_data(TensorData::new(cells.collect(), [to]), &device))
    });
    let mut shape = [1; 3];
    shape[axis] = to;
    let shares = TensorData::new(centres.iter().map(|centre| centre.fract()).collect(), shape);
    before.clone() + (after - before) * Tensor::from_data(shares, &device)
}
