use burn::backend::ir::{InitOperationIr, OperationIr, OperationOutput};
use burn::tensor::TensorMetadata;
use burn::tensor::ops::FloatTensor;
use burn_fusion::stream::OperationStreams;
use burn_fusion::{Fusion, FusionBackend, NoOp, get_client};

/// Launches the operations that fusion has queued for `tensor`, and returns the tensor underneath. It does not wait
/// for the GPU.
pub fn leave_fusion<B: FusionBackend>(tensor: FloatTensor<Fusion<B>>) -> FloatTensor<B> {
    tensor.client.clone().resolve_tensor_float::<B>(tensor)
}

/// Hands a kernel's result to fusion.
pub fn enter_fusion<B: FusionBackend>(tensor: FloatTensor<B>) -> FloatTensor<Fusion<B>> {
    let client = get_client::<B>(&B::float_device(&tensor));
    let (shape, dtype) = (tensor.shape(), tensor.dtype());
    let handle = B::float_tensor_handle(tensor);
    let init = InitOperationIr::create(shape, dtype, || client.register_tensor_handle(handle));
    client.register(OperationStreams::default(), OperationIr::Init(init), NoOp::<B>::new()).output()
}
