//! Rearranges the features of square tiles.

use burn::tensor::Tensor;
use burn::tensor::backend::Backend;

use crate::pixels::Size;

/// Joins each square of `scale` patches a side of a square tile into one row, by row and column.
pub(crate) fn shuffle<B: Backend>(patches: Tensor<B, 2>, scale: usize) -> Tensor<B, 2> {
    let [count, width] = patches.dims();
    let side = count.isqrt() / scale;
    patches
        .reshape([side, scale, side, scale * width])
        .swap_dims(1, 2)
        .reshape([side * side, scale * scale * width])
}

/// Lays tiles side by side, as `[rows, columns, width]`.
pub(crate) fn stitch<B: Backend>(tiles: Vec<Tensor<B, 2>>, (columns, rows): Size) -> Tensor<B, 3> {
    let [count, width] = tiles[0].dims();
    let side = count.isqrt();
    let tiles = Tensor::cat(tiles, 0).reshape([rows, columns, side, side * width]);
    tiles.swap_dims(1, 2).reshape([rows * side, columns * side, width])
}

/// The grid's rows one after another, each followed by `end`.
pub(crate) fn with_row_ends<B: Backend>(grid: Tensor<B, 3>, end: &Tensor<B, 2>) -> Tensor<B, 2> {
    let [rows, _, width] = grid.dims();
    Tensor::cat(vec![grid, end.clone().unsqueeze::<3>().expand([rows, 1, width])], 1).flatten(0, 1)
}
