//! CAF on CUDA and wgpu, as a few passes and products. The letters are those of the CPU's `head` module.

mod fusion;
mod kernels;
mod passes;

use burn::tensor::DType;
use burn_cubecl::tensor::CubeTensor;
use burn_cubecl::{BoolElement, CubeBackend, CubeRuntime, FloatElement, IntElement};
use tensor_backend::gpu::{Addend, Matrices, product};

use self::passes::{CentredKeys, activate, query_gradient, sum_rows};
use crate::Kernel;
use crate::backend::{CafBackend, CafGradients, Keys};

impl<R: CubeRuntime, F: FloatElement, I: IntElement, BT: BoolElement> CafBackend
    for CubeBackend<R, F, I, BT>
{
    fn caf_summarise(keys: Keys<CubeTensor<R>>) -> CubeTensor<R> {
        let keys = keys.map(Matrices::new);
        let [batch, heads, _, width] = keys.key.shape();
        let state = keys.key.allocate([batch, heads, width + 1, keys.value.shape()[3]], DType::F32);
        let (sum, mean) = split_state(&state);
        let keys = CentredKeys::with_mean_in(keys, mean);
        product(&keys.scaled_key.t(), &keys.value, Addend::Zero, &sum);
        state.into_tensor()
    }

    fn caf_query(query: CubeTensor<R>, state: CubeTensor<R>, kernel: Kernel) -> CubeTensor<R> {
        let (query, (sum, mean)) = (Matrices::new(query), split_state(&Matrices::new(state)));
        let output = allocate_product(&query, &sum, query.dtype());
        product(&activate(&query, kernel), &sum, Addend::Row(&mean), &output);
        output.into_tensor()
    }

    fn caf_direct(query: CubeTensor<R>, keys: Keys<CubeTensor<R>>) -> CubeTensor<R> {
        let (query, kernel) = (Matrices::new(query), keys.options.kernel);
        let keys = CentredKeys::new(keys.map(Matrices::new));
        let weights = multiply(&activate(&query, kernel), &keys.scaled_key.t());
        let output = allocate_product(&weights, &keys.value, query.dtype());
        product(&weights, &keys.value, Addend::Row(&keys.mean_value), &output);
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
        let keys = CentredKeys::new(keys.map(Matrices::new));
        let (of_sum, of_mean) = split_state(&Matrices::new(gradient));
        let of_key = keys.key_gradient(&multiply(&keys.value, &of_sum.t()));
        let of_value = keys.value_gradient(&multiply(&keys.scaled_key, &of_sum), &of_mean);
        [of_key, of_value].map(Matrices::into_tensor)
    }

    fn caf_query_backward(
        query: CubeTensor<R>,
        state: CubeTensor<R>,
        kernel: Kernel,
        gradient: CubeTensor<R>,
    ) -> [CubeTensor<R>; 2] {
        let [query, state, gradient] = [query, state, gradient].map(Matrices::new);
        let (sum, _) = split_state(&state);
        let of_query = query_gradient(&multiply(&gradient, &sum.t()), &query, kernel);

        let of_state = state.allocate(state.shape(), DType::F32);
        let (of_sum, of_mean) = split_state(&of_state);
        product(&activate(&query, kernel).t(), &gradient, Addend::Zero, &of_sum);
        sum_rows(&gradient, &of_mean);
        [of_query, of_state].map(Matrices::into_tensor)
    }

    fn caf_direct_backward(
        query: CubeTensor<R>,
        keys: Keys<CubeTensor<R>>,
        gradient: CubeTensor<R>,
    ) -> [CubeTensor<R>; 3] {
        let ([query, gradient], kernel) =
            ([query, gradient].map(Matrices::new), keys.options.kernel);
        let keys = CentredKeys::new(keys.map(Matrices::new));
        let activated = activate(&query, kernel);

        let of_weights = multiply(&gradient, &keys.value.t());
        let of_query = query_gradient(&multiply(&of_weights, &keys.scaled_key), &query, kernel);
        let of_key = keys.key_gradient(&multiply(&of_weights.t(), &activated));

        let weights = multiply(&activated, &keys.scaled_key.t());
        let of_mean = gradient.allocate(keys.mean_value.shape(), DType::F32);
        sum_rows(&gradient, &of_mean);
        let of_value = keys.value_gradient(&multiply(&weights.t(), &gradient), &of_mean);
        [of_query, of_key, of_value].map(Matrices::into_tensor)
    }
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

fn multiply<R: CubeRuntime>(lhs: &Matrices<R>, rhs: &Matrices<R>) -> Matrices<R> {
    let out = allocate_product(lhs, rhs, DType::F32);
    product(lhs, rhs, Addend::Zero, &out);
    out
}
