//! burn's CPU tensors as ndarray views, without copies.

use burn::backend::Flex;
use burn::tensor::{FloatDType, Tensor, TensorData, TensorPrimitive};
use burn_flex::FlexTensor;
use ndarray::{Array2, ArrayView, ArrayViewMut2, Dimension};

/// The tensor as f32 in row-major order, which it nearly always is already.
pub(super) fn dense<const D: usize>(tensor: Tensor<Flex, D>) -> FlexTensor {
    let tensor = tensor.cast(FloatDType::F32).into_primitive().tensor();
    if tensor.as_slice::<f32>().is_some() { tensor } else { tensor.to_contiguous() }
}

/// The values of a [`dense`] tensor.
pub(super) fn values(tensor: &FlexTensor) -> &[f32] {
    tensor.as_slice().expect("the tensor is dense")
}

/// A view of a [`dense`] tensor.
pub(super) fn view<D: Dimension>(tensor: &FlexTensor) -> ArrayView<'_, f32, D> {
    let mut shape = D::zeros(tensor.layout().num_dims());
    shape.slice_mut().copy_from_slice(tensor.layout().shape());
    ArrayView::from_shape(shape, values(tensor)).expect("the tensor is dense")
}

/// Changes a tensor in place, after copying it if it is shared.
pub(super) fn update(
    tensor: Tensor<Flex, 2>,
    change: impl FnOnce(ArrayViewMut2<f32>),
) -> Tensor<Flex, 2> {
    let shape = tensor.dims();
    let mut tensor = dense(tensor);
    let start = tensor.layout().start_offset();
    change(
        ArrayViewMut2::from_shape(shape, &mut tensor.storage_mut()[start..])
            .expect("the tensor is dense"),
    );
    Tensor::from_primitive(TensorPrimitive::Float(tensor))
}

/// A new tensor, every value of which `write` must set.
pub(super) fn overwrite(
    shape: [usize; 2],
    write: impl FnOnce(ArrayViewMut2<f32>),
) -> Tensor<Flex, 2> {
    let mut array = super::Recycled::new(shape);
    write(array.view_mut());
    Tensor::from_primitive(TensorPrimitive::Float(array.into_tensor(burn::tensor::DType::F32)))
}

/// Takes over a row-major array's allocation.
pub(super) fn from_array(array: Array2<f32>) -> Tensor<Flex, 2> {
    let shape = [array.nrows(), array.ncols()];
    let data = TensorData::new(array.into_raw_vec_and_offset().0, shape);
    Tensor::from_primitive(TensorPrimitive::Float(FlexTensor::from_data(data)))
}
