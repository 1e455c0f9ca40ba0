//! Reads and writes the tensors of burn's CPU backend as f32 arrays, whatever their strides and float type.
//!
//! These functions panic on a tensor that holds anything but f32, bf16 or f16.

use burn::tensor::{DType, Element, bf16, f16};
use burn_flex::FlexTensor;
use half::slice::HalfFloatSliceExt;
use ndarray::{ArrayViewD, Axis, CowArray, IxDyn, ShapeBuilder, SliceArg};

/// A `part` of the tensor, as written with ndarray's `s!`. It is borrowed if it holds f32, and widened if not.
pub fn read<S: SliceArg<IxDyn>>(tensor: &FlexTensor, part: S) -> CowArray<'_, f32, S::OutDim> {
    match tensor.dtype() {
        DType::BF16 => view::<bf16>(tensor).slice_move(part).mapv(widen_bf16).into(),
        DType::F16 => view::<f16>(tensor).slice_move(part).mapv(f16::to_f32).into(),
        _ => view::<f32>(tensor).slice_move(part).into(),
    }
}

/// Overwrites the elements of a row-major tensor from the `start`th on.
pub fn write(tensor: &mut FlexTensor, start: usize, values: &[f32]) {
    let range = start..start + values.len();
    match tensor.dtype() {
        DType::BF16 => tensor.storage_mut::<bf16>()[range].convert_from_f32_slice(values),
        DType::F16 => tensor.storage_mut::<f16>()[range].convert_from_f32_slice(values),
        _ => tensor.storage_mut::<f32>()[range].copy_from_slice(values),
    }
}

/// Unlike `half`'s conversion, this has no branch, so loops over it are vectorised.
fn widen_bf16(value: bf16) -> f32 {
    f32::from_bits(u32::from(value.to_bits()) << 16)
}

fn view<E: Element + bytemuck::Pod>(tensor: &FlexTensor) -> ArrayViewD<'_, E> {
    let layout = tensor.layout();
    let (shape, strides) = (layout.shape(), layout.strides());
    // ndarray builds a view from its lowest address, so flipped axes are turned round afterwards.
    let flipped = || (0..strides.len()).filter(|&axis| strides[axis] < 0);
    let before_start: usize =
        flipped().map(|axis| (shape[axis] - 1) * strides[axis].unsigned_abs()).sum();
    let steps: Vec<usize> = strides.iter().map(|stride| stride.unsigned_abs()).collect();
    let values = &tensor.storage::<E>()[layout.start_offset() - before_start..];
    let mut view = ArrayViewD::from_shape(IxDyn(shape).strides(IxDyn(&steps)), values)
        .expect("a tensor lies within its storage");
    flipped().for_each(|axis| view.invert_axis(Axis(axis)));
    view
}
