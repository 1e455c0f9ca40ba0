//! Tensors as the host hands them to kernels.

use std::ops::Range;

use burn::tensor::{DType, Shape};
use burn_cubecl::CubeRuntime;
use burn_cubecl::tensor::CubeTensor;
use cubecl::calculate_cube_count_elemwise;
use cubecl::prelude::*;
use cubecl::zspace::metadata::Metadata;

use super::team::{UNITS, lanes_of};
use super::view::{View, ViewLaunch, coordinates, element_count, read, write};

/// Rows whose lengths and starts are multiples of this can be read in the widest vectors.
pub(super) const VECTOR: usize = 8;

/// A view of a GPU tensor as `[batch, heads, rows, columns]`. Slicing and transposing it copy nothing.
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

    /// A new row-major tensor, for a kernel to fill.
    pub(super) fn empty(device: &R::Device, shape: impl Into<Shape>, dtype: DType) -> Self {
        let (client, shape) = (R::client(device), shape.into());
        let handle = client.empty(shape.num_elements() * dtype.size());
        Self::new(CubeTensor::new_contiguous(client, device.clone(), shape, handle, dtype))
    }

    /// A row-major tensor of these bytes. burn's own upload would pad its rows on CUDA.
    pub(super) fn from_bytes(
        device: &R::Device,
        shape: impl Into<Shape>,
        dtype: DType,
        bytes: &[u8],
    ) -> Self {
        let client = R::client(device);
        let handle = client.create_from_slice(bytes);
        Self::new(CubeTensor::new_contiguous(client, device.clone(), shape.into(), handle, dtype))
    }

    /// A new row-major tensor on the same device, for a kernel to fill.
    pub fn allocate(&self, shape: impl Into<Shape>, dtype: DType) -> Self {
        Self::empty(&self.tensor.device, shape, dtype)
    }

    /// Copies `values` to the same device.
    pub fn upload(&self, shape: impl Into<Shape>, values: &[u32]) -> Self {
        Self::from_bytes(&self.tensor.device, shape, DType::U32, bytemuck::cast_slice(values))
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

    /// A whole row-major tensor in another shape.
    pub(super) fn reshaped(&self, shape: impl Into<Shape>) -> Self {
        let CubeTensor { client, device, handle, dtype, .. } = self.tensor.clone();
        Self::new(CubeTensor::new_contiguous(client, device, shape.into(), handle, dtype))
    }

    /// Whether the elements of a column lie next to each other, and those of a row do not.
    pub(super) fn is_column_major(&self) -> bool {
        self.strides[2] == 1 && self.strides[3] != 1
    }

    /// Whether each row is a run of whole [vectors](VECTOR).
    pub(super) fn has_vector_rows(&self) -> bool {
        let [batch, head, row, column] = self.strides;
        column == 1
            && [self.offset, batch, head, row, self.shape[3]]
                .iter()
                .all(|size| size.is_multiple_of(VECTOR))
    }

    /// The view as `[matrices, rows, columns]` for cubek, if it can read it in place and in whole vectors.
    pub(super) fn binding(&self) -> Option<TensorBinding<R>> {
        let by_rows = if self.is_column_major() { self.t() } else { self.clone() };
        let ([batch, heads, rows, columns], strides) = (by_rows.shape, by_rows.strides);
        let (size, start) = (rows * strides[2], (self.offset * self.dtype().size()) as u64);
        let step = match (batch, heads) {
            (1, 1) => size,
            (_, 1) => strides[0],
            _ if batch == 1 || strides[0] == heads * strides[1] => strides[1],
            _ => return None,
        };
        let is_aligned = start.is_multiple_of(self.client().properties().memory.alignment);
        (by_rows.has_vector_rows() && is_aligned && strides[2] >= columns && step >= size).then(
            || {
                let mut tensor = self.tensor.clone();
                tensor.handle = tensor.handle.clone().offset_start(start);
                *tensor.meta = Metadata::new(
                    [batch * heads, self.shape[2], self.shape[3]],
                    [step, self.strides[2], self.strides[3]],
                );
                tensor.binding()
            },
        )
    }

    /// Copies each matrix to the top left of those of `out`, and fills the rest with zeros.
    pub(super) fn copy_to(&self, out: &Self) {
        self.divide_into(None, out);
    }

    /// [`copy_to`](Self::copy_to), with every element divided by the only one of `divisor`.
    pub(super) fn divide_into(&self, divisor: Option<&Self>, out: &Self) {
        let ((count, dim), types) =
            (out.unit_per_element(), [self.dtype().into(), out.dtype().into()]);
        copy::launch::<R>(
            out.client(),
            count,
            dim,
            self.arg(),
            optional(divisor),
            out.arg(),
            types,
        );
    }

    /// The client that launches kernels on this tensor's device.
    pub fn client(&self) -> &ComputeClient<R> {
        &self.tensor.client
    }

    /// The most bytes in one tensor on this device.
    pub(super) fn most_bytes(&self) -> usize {
        most_bytes(self.client())
    }

    /// The view as a kernel's argument.
    pub fn arg<E: CubePrimitive>(&self) -> ViewLaunch<E, R> {
        let ([batch, heads, rows, columns], strides) = (self.shape, self.strides);
        let mut buffer = self.tensor.clone();
        *buffer.meta =
            Metadata::new([buffer.handle.size_in_used() as usize / self.dtype().size()], [1]);
        ViewLaunch::new(
            buffer.into_array_arg(),
            batch,
            heads,
            rows,
            columns,
            strides[0],
            strides[1],
            strides[2],
            strides[3],
            self.offset,
        )
    }

    /// A launch of at least `count` cubes of [`UNITS`] units. The kernel must skip the extra ones.
    pub fn cubes(&self, count: usize) -> (CubeCount, CubeDim) {
        let dim = CubeDim::new_1d(UNITS as u32);
        (calculate_cube_count_elemwise(self.client(), count * UNITS, dim), dim)
    }

    /// A launch of at least `count` [teams](super::team).
    pub(super) fn teams(&self, count: usize) -> (CubeCount, CubeDim) {
        self.cubes((count * lanes_of(self.client().properties())).div_ceil(UNITS))
    }

    /// A launch with at least a unit for each element.
    pub fn unit_per_element(&self) -> (CubeCount, CubeDim) {
        self.cubes(self.shape.iter().product::<usize>().div_ceil(UNITS))
    }
}

/// Kernels count in 32 bits, whatever the device could hold.
pub(super) fn most_bytes<R: CubeRuntime>(client: &ComputeClient<R>) -> usize {
    client.properties().memory.max_page_size.min(1 << 31) as usize
}

/// An argument that a kernel is compiled with, or without.
///
/// cubecl's cache on disk cannot tell which of two such is given, so a kernel with several also takes that as a constant.
pub fn optional<E: CubePrimitive, R: CubeRuntime>(
    given: Option<&Matrices<R>>,
) -> ComptimeOptionArgs<View<E>, R> {
    given.map(Matrices::arg::<E>).into()
}

#[cube(launch)]
fn copy<I: Float, O: Float>(
    from: &View<I>,
    divisor: &ComptimeOption<View<f32>>,
    to: &mut View<O>,
    #[define(I, O)] _types: [StorageType; 2],
) {
    if ABSOLUTE_POS < element_count::<O>(to) {
        let (matrix, row, column) = coordinates::<O>(to, ABSOLUTE_POS);
        let mut value = 0.0f32;
        if row < from.rows && column < from.columns {
            value = read::<I>(from, matrix, row, column);
        }
        #[comptime]
        if let ComptimeOption::Some(divisor) = divisor {
            value /= divisor.values[0];
        }
        write::<O>(to, matrix, row, column, value);
    }
}
