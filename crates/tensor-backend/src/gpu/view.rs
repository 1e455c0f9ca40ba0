//! [`Matrices`](super::Matrices) as a kernel sees them.

// `#[cube]` generates public items that have no documentation.
#![allow(missing_docs)]

use cubecl::prelude::*;

/// Its sizes are scalars, which travel with a launch. Those of cubecl's `Tensor` cost CUDA an upload each time.
#[derive(CubeLaunch, CubeType)]
pub struct View<E: CubePrimitive> {
    pub values: Array<E>,
    pub batch: usize,
    pub heads: usize,
    pub rows: usize,
    pub columns: usize,
    pub batch_stride: usize,
    pub head_stride: usize,
    pub row_stride: usize,
    pub column_stride: usize,
    /// Of the first element, since buffers can be bound only at aligned places.
    pub offset: usize,
}

/// The number of elements in view.
#[cube]
pub fn element_count<E: Numeric>(view: &View<E>) -> usize {
    view.batch * view.heads * view.rows * view.columns
}

/// The matrix, row and column of the `index`th element. Matrices are numbered across batch and heads.
#[cube]
pub fn coordinates<E: Numeric>(view: &View<E>, index: usize) -> (usize, usize, usize) {
    (index / (view.rows * view.columns), (index / view.columns) % view.rows, index % view.columns)
}

/// Where an element lies in the buffer.
#[cube]
pub fn locate<E: Numeric>(view: &View<E>, matrix: usize, row: usize, column: usize) -> usize {
    let (batch, head) = (matrix / view.heads, matrix % view.heads);
    let start = view.offset + batch * view.batch_stride + head * view.head_stride;
    start + row * view.row_stride + column * view.column_stride
}

/// An element, as f32.
#[cube]
pub fn read<E: Numeric>(view: &View<E>, matrix: usize, row: usize, column: usize) -> f32 {
    f32::cast_from(view.values[locate::<E>(view, matrix, row, column)])
}

/// Rounds `value` to the element type and stores it.
#[cube]
pub fn write<E: Numeric>(view: &mut View<E>, matrix: usize, row: usize, column: usize, value: f32) {
    let index = locate::<E>(view, matrix, row, column);
    view.values[index] = E::cast_from(value);
}

/// [`read`] of a lone matrix.
#[cube]
pub(super) fn get<E: Numeric>(view: &View<E>, row: usize, column: usize) -> f32 {
    f32::cast_from(view.values[view.offset + row * view.row_stride + column * view.column_stride])
}

/// [`write`](fn@write) to a lone matrix.
#[cube]
pub(super) fn set<E: Numeric>(view: &mut View<E>, row: usize, column: usize, value: f32) {
    let index = view.offset + row * view.row_stride + column * view.column_stride;
    view.values[index] = E::cast_from(value);
}
