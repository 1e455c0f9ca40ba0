//! CAF on CUDA and wgpu, as a few passes and products. The letters are those of the CPU's `head` module.

mod fusion;
mod kernels;
mod passes;

use burn::tensor::DType;
use burn_cubecl::tensor::CubeTensor;
use burn_cubecl::{BoolElement, CubeBackend, CubeRuntime, FloatElement, IntElement};
use tensor_backend::gpu::{Addend, Matrices, TensorCores, product};

use self::passes::{CentredKeys, activate, query_gradient, sum_rows};
use crate::Kernel;
use crate::backend::{CafBackend, CafGradients, Keys};

impl<R: CubeRuntime, F: FloatElement, I: IntElement, BT: BoolElement> CafBackend
    for CubeBackend<R, F, I, BT>
{
    fn caf_summarise(keys: Keys<CubeTensor<R>>) -> CubeTensor<R> {
        let cores = cores_for(&keys.key);
        let keys = keys.map(Matrices::new);
        let [batch, heads, _, width] = keys.key.shape();
        let state = keys.key.allocate([batch, heads, width + 1, keys.value.shape()[3]], DType::F32);
        let (sum, mean) = split_state(&state);
        let keys = CentredKeys::with_mean_in(keys, mean);
        product(cores, &keys.scaled_key.t(), &keys.value, Addend::Zero, &sum);
        state.into_tensor()
    }

    fn caf_query(query: CubeTensor<R>, state: CubeTensor<R>, kernel: Kernel) -> CubeTensor<R> {
        let cores = cores_for(&query);
        let (query, (sum, mean)) = (Matrices::new(query), split_state(&Matrices::new(state)));
        let output = allocate_product(&query, &sum, query.dtype());
        product(cores, &activate(&query, kernel), &sum, Addend::Row(&mean), &output);
        output.into_tensor()
    }

    fn caf_direct(query: CubeTensor<R>, keys: Keys<CubeTensor<R>>) -> CubeTensor<R> {
        let cores = cores_for(&query);
        let (query, kernel) = (Matrices::new(query), keys.options.kernel);
        let keys = CentredKeys::new(keys.map(Matrices::new));
        let weights = multiply(cores, &activate(&query, kernel), &keys.scaled_key.t());
        let output = allocate_product(&weights, &keys.value, query.dtype());
        product(cores, &weights, &keys.value, Addend::Row(&keys.mean_value), &output);
        output.into_tensor()
    }
}

impl<R: CubeRuntime, F: FloatElement, I: IntElement, BT: BoolElement> CafGradients
    for CubeBackend<R, F, I, BT>
{
    fn caf_summarise_backward(
        keys: Keys<CubeTensor<R>>,
        gradient: CubeTensor<R>,
    ) -> [CubeTensor<R>; 2] {
        let cores = cores_for(&keys.key);
        let keys = CentredKeys::new(keys.map(Matrices::new));
        let (of_sum, of_mean) = split_state(&Matrices::new(gradient));
        let of_key = keys.key_gradient(&multiply(cores, &keys.value, &of_sum.t()));
        let of_value = keys.value_gradient(&multiply(cores, &keys.scaled_key, &of_sum), &of_mean);
        [of_key, of_value].map(Matrices::into_tensor)
    }

    fn caf_query_backward(
        query: CubeTensor<R>,
        state: CubeTensor<R>,
        kernel: Kernel,
        gradient: CubeTensor<R>,
    ) -> [CubeTensor<R>; 2] {
        let cores = cores_for(&query);
        let [query, state, gradient] = [query, state, gradient].map(Matrices::new);
        let (sum, _) = split_state(&state);
        let of_query = query_gradient(&multiply(cores, &gradient, &sum.t()), &query, kernel);

        let of_state = state.allocate(state.shape(), DType::F32);
        let (of_sum, of_mean) = split_state(&of_state);
        product(cores, &activate(&query, kernel).t(), &gradient, Addend::Zero, &of_sum);
        sum_rows(&gradient, &of_mean);
        [of_query, of_state].map(Matrices::into_tensor)
    }

    fn caf_direct_backward(
        query: CubeTensor<R>,
        keys: Keys<CubeTensor<R>>,
        gradient: CubeTensor<R>,
    ) -> [CubeTensor<R>; 3] {
        let cores = cores_for(&query);
        let ([query, gradient], kernel) =
            ([query, gradient].map(Matrices::new), keys.options.kernel);
        let keys = CentredKeys::new(keys.map(Matrices::new));
        let activated = activate(&query, kernel);

        let of_weights = multiply(cores, &gradient, &keys.value.t());
        let of_query =
            query_gradient(&multiply(cores, &of_weights, &keys.scaled_key), &query, kernel);
        let of_key = keys.key_gradient(&multiply(cores, &of_weights.t(), &activated));

        let weights = multiply(cores, &activated, &keys.scaled_key.t());
        let of_mean = gradient.allocate(keys.mean_value.shape(), DType::F32);
        sum_rows(&gradient, &of_mean);
        let of_value = keys.value_gradient(&multiply(cores, &weights.t(), &gradient), &of_mean);
        [of_query, of_key, of_value].map(Matrices::into_tensor)
    }
}

/// Inputs in half precision are multiplied in it, once they are centred in f32. Those in f32 stay exact.
fn cores_for<R: CubeRuntime>(input: &CubeTensor<R>) -> Option<TensorCores> {
    TensorCores::of(&input.client, input.dtype)
}

/// A state's sum and its mean value.
fn split_state<R: CubeRuntime>(state: &Matrices<R>) -> (Matrices<R>, Matrices<R>) {
    let width = state.shape()[2] - 1;
    (state.rows(0..width), state.rows(width..width + 1))
}

fn allocate_product<R: CubeRuntime>(
    lhs: &Matrices<R>,
    rhs: &Matrices<R>,
    dtype: DType,
) -> Matrices<R> {
    let [batch, heads, rows, _] = lhs.shape();
    lhs.allocate([batch, heads, rows, rhs.shape()[3]], dtype)
}

fn multiply<R: CubeRuntime>(
    cores: Option<TensorCores>,
    lhs: &Matrices<R>,
    rhs: &Matrices<R>,
) -> Matrices<R> {
    let out = allocate_product(lhs, rhs, DType::F32);
    product(cores, lhs, rhs, Addend::Zero, &out);
    out
}
