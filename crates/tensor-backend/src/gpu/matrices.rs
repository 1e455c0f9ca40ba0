// `#[cube]` generates public items that have no documentation.
#![allow(missing_docs)]

use std::ops::Range;

use burn::tensor::{DType, Shape};
use burn_cubecl::CubeRuntime;
use burn_cubecl::tensor::CubeTensor;
use cubecl::calculate_cube_count_elemwise;
use cubecl::prelude::*;
use cubecl::zspace::metadata::Metadata;

/// The units in a cube: the most that every wgpu adapter allows.
pub const UNITS: usize = 256;

/// A view of a GPU tensor as `[batch, heads, rows, columns]`. Slicing and transposing it copy nothing.
///
/// A kernel receives it as a `Tensor` whose fifth stride is the offset of the first element, since buffers can be
/// bound only at aligned offsets. [`read`] and [`write`](fn@write) know this.
#[derive(Debug, Clone)]
pub struct Matrices<R: CubeRuntime> {
    tensor: CubeTensor<R>,
    shape: [usize; 4],
    strides: [usize; 4],
    offset: usize,
}

impl<R: CubeRuntime> Matrices<R> {
    /// Views a tensor of up to four axes, with axes of length 1 in front.
    pub fn new(tensor: CubeTensor<R>) -> Self {
        let (mut shape, mut strides) = ([1; 4], [0; 4]);
        let first = 4 - tensor.meta.rank();
        shape[first..].copy_from_slice(tensor.meta.shape());
        strides[first..].copy_from_slice(tensor.meta.strides());
        Self { tensor, shape, strides, offset: 0 }
    }

    /// A new row-major tensor on the same device, for a kernel to fill.
    pub fn allocate(&self, shape: impl Into<Shape>, dtype: DType) -> Self {
        let shape = shape.into();
        let handle = self.client().empty(shape.num_elements() * dtype.size());
        self.wrap(handle, shape, dtype)
    }

    /// Copies `values` to the same device.
    pub fn upload(&self, shape: impl Into<Shape>, values: &[u32]) -> Self {
        let handle = self.client().create_from_slice(bytemuck::cast_slice(values));
        self.wrap(handle, shape.into(), DType::U32)
    }

    fn wrap(&self, handle: cubecl::server::Handle, shape: Shape, dtype: DType) -> Self {
        let (client, device) = (self.client().clone(), self.tensor.device.clone());
        Self::new(CubeTensor::new_contiguous(client, device, shape, handle, dtype))
    }

    /// The whole tensor that this is a view of.
    pub fn into_tensor(self) -> CubeTensor<R> {
        self.tensor
    }

    /// `[batch, heads, rows, columns]`
    pub fn shape(&self) -> [usize; 4] {
        self.shape
    }

    /// The element type.
    pub fn dtype(&self) -> DType {
        self.tensor.dtype
    }

    /// Each matrix transposed.
    #[must_use]
    pub fn t(&self) -> Self {
        let mut view = self.clone();
        view.shape.swap(2, 3);
        view.strides.swap(2, 3);
        view
    }

    /// Some rows of each matrix.
    #[must_use]
    pub fn rows(&self, range: Range<usize>) -> Self {
        assert!(range.end <= self.shape[2], "rows {range:?} lie outside {:?}", self.shape);
        let mut view = self.clone();
        view.offset += range.start * self.strides[2];
        view.shape[2] = range.len();
        view
    }

    /// Some columns of each matrix.
    #[must_use]
    pub fn columns(&self, range: Range<usize>) -> Self {
        self.t().rows(range).t()
    }

    /// A whole vector as a matrix with so many columns.
    pub(super) fn folded(self, columns: usize) -> Self {
        Self {
            shape: [1, 1, self.shape[3] / columns, columns],
            strides: [0, 0, columns, 1],
            ..self
        }
    }

    /// The tensor that this is a view of, for a kernel that reads it in vectors.
    pub(super) fn arg_of_vectors(&self) -> TensorArg<R> {
        self.tensor.clone().into_tensor_arg()
    }

    /// The client that launches kernels on this tensor's device.
    pub fn client(&self) -> &ComputeClient<R> {
        &self.tensor.client
    }

    /// The view as a kernel's argument.
    pub fn arg(&self) -> TensorArg<R> {
        let ([batch, heads, rows, columns], strides) = (self.shape, self.strides);
        let strides = [strides[0], strides[1], strides[2], strides[3], self.offset];
        let mut tensor = self.tensor.clone();
        *tensor.meta = Metadata::new([batch, heads, rows, columns, 1], strides);
        tensor.into_tensor_arg()
    }

    /// A launch of at least `count` cubes of [`UNITS`] units. The kernel must skip the extra ones.
    pub fn cubes(&self, count: usize) -> (CubeCount, CubeDim) {
        let dim = CubeDim::new_1d(UNITS as u32);
        (calculate_cube_count_elemwise(self.client(), count * UNITS, dim), dim)
    }

    /// A launch with at least a unit for each element.
    pub fn unit_per_element(&self) -> (CubeCount, CubeDim) {
        self.cubes(self.shape.iter().product::<usize>().div_ceil(UNITS))
    }
}

/// The number of elements in view.
#[cube]
pub fn element_count<E: Numeric>(view: &Tensor<E>) -> usize {
    view.shape(0) * view.shape(1) * view.shape(2) * view.shape(3)
}

/// The matrix, row and column of the `index`th element. Matrices are numbered across batch and heads.
#[cube]
pub fn coordinates<E: Numeric>(view: &Tensor<E>, index: usize) -> (usize, usize, usize) {
    let (rows, columns) = (view.shape(2), view.shape(3));
    (index / (rows * columns), (index / columns) % rows, index % columns)
}

/// Where an element lies in the buffer.
#[cube]
pub fn locate<E: Numeric>(view: &Tensor<E>, matrix: usize, row: usize, column: usize) -> usize {
    let (batch, head) = (matrix / view.shape(1), matrix % view.shape(1));
    let start = view.stride(4) + batch * view.stride(0) + head * view.stride(1);
    start + row * view.stride(2) + column * view.stride(3)
}

/// An element, as f32.
#[cube]
pub fn read<E: Numeric>(view: &Tensor<E>, matrix: usize, row: usize, column: usize) -> f32 {
    f32::cast_from(view[locate::<E>(view, matrix, row, column)])
}

/// Rounds `value` to the element type and stores it.
#[cube]
pub fn write<E: Numeric>(
    view: &mut Tensor<E>,
    matrix: usize,
    row: usize,
    column: usize,
    value: f32,
) {
    let index = locate::<E>(view, matrix, row, column);
    view[index] = E::cast_from(value);
}

/// The sum, or the `greatest`, of every unit's `value`. Every unit of the cube must call it.
#[cube]
pub fn across_cube(value: f32, #[comptime] greatest: bool) -> f32 {
    let unit = UNIT_POS as usize;
    let mut values = SharedMemory::<f32>::new(UNITS);
    values[unit] = value;
    sync_cube();
    #[unroll]
    for round in 1..comptime![UNITS.ilog2() as usize + 1] {
        let half = comptime![UNITS >> round];
        if unit < half {
            if greatest {
                values[unit] = max(values[unit], values[unit + half]);
            } else {
                values[unit] += values[unit + half];
            }
        }
        sync_cube();
    }
    let result = values[0];
    sync_cube();
    result
}
