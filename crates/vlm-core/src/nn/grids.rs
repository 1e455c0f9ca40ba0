//! Rearranges the features of square tiles.

use burn::tensor::backend::Backend;
use burn::tensor::{Tensor, s};

use crate::pixels::{Size, resample_grid};

/// What becomes of projected features. Only LLaVA-OneVision does anything with them.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Arrangement {
    AsTheyAre,
    /// One tile, and a row's end.
    Ended,
    /// An overview, and then tiles that are stitched, cropped and shrunk into rows.
    Tiled(Tiling),
    /// One tile, shrunk to so many features a side.
    Pooled {
        side: usize,
        is_ended: bool,
    },
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Tiling {
    pub(crate) grid: Size,
    /// The features on each side that are only padding.
    pub(crate) margin: Size,
    /// The columns and rows of features that are left, after any shrinking.
    pub(crate) kept: Size,
}

impl Arrangement {
    pub(crate) fn apply<B: Backend>(
        self,
        features: Tensor<B, 2>,
        row_end: Option<&Tensor<B, 2>>,
    ) -> Tensor<B, 2> {
        let row_end = || row_end.expect("a family that ends rows has a vector for it");
        let ended = |rows| Tensor::cat(vec![rows, row_end().clone()], 0);
        match self {
            Self::AsTheyAre => features,
            Self::Ended => ended(features),
            Self::Pooled { side, is_ended } => {
                let pooled =
                    resample_grid(stitch(vec![features], (1, 1)), (side, side)).flatten(0, 1);
                if is_ended { ended(pooled) } else { pooled }
            }
            Self::Tiled(Tiling { grid, margin, kept }) => {
                let mut tiles = features.chunk(1 + grid.0 * grid.1, 0);
                let (overview, stitched) = (tiles.remove(0), stitch(tiles, grid));
                let [rows, columns, _] = stitched.dims();
                let unpadded =
                    stitched.slice(s![margin.1..rows - margin.1, margin.0..columns - margin.0, ..]);
                Tensor::cat(
                    vec![overview, with_row_ends(resample_grid(unpadded, kept), row_end())],
                    0,
                )
            }
        }
    }
}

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
