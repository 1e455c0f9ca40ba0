//! Passes the calls through burn's operation fusion, which the `Cuda` and `Wgpu` types are wrapped in.

use burn::tensor::ops::FloatTensor;
use burn_fusion::{Fusion, FusionBackend};
use tensor_backend::gpu::{enter_fusion as enter, leave_fusion as leave};

use crate::Kernel;
use crate::backend::{CafBackend, CafGradients, Keys};

impl<B: FusionBackend + CafBackend> CafBackend for Fusion<B> {
    fn caf_summarise(keys: Keys<FloatTensor<Self>>) -> FloatTensor<Self> {
        enter::<B>(B::caf_summarise(keys.map(leave::<B>)))
    }

    fn caf_query(
        query: FloatTensor<Self>,
        state: FloatTensor<Self>,
        kernel: Kernel,
    ) -> FloatTensor<Self> {
        enter::<B>(B::caf_query(leave::<B>(query), leave::<B>(state), kernel))
    }

    fn caf_direct(query: FloatTensor<Self>, keys: Keys<FloatTensor<Self>>) -> FloatTensor<Self> {
        enter::<B>(B::caf_direct(leave::<B>(query), keys.map(leave::<B>)))
    }
}

impl<B: FusionBackend + CafGradients> CafGradients for Fusion<B> {
    fn caf_summarise_backward(
        keys: Keys<FloatTensor<Self>>,
        gradient: FloatTensor<Self>,
    ) -> [FloatTensor<Self>; 2] {
        B::caf_summarise_backward(keys.map(leave::<B>), leave::<B>(gradient)).map(enter::<B>)
    }

    fn caf_query_backward(
        query: FloatTensor<Self>,
        state: FloatTensor<Self>,
        kernel: Kernel,
        gradient: FloatTensor<Self>,
    ) -> [FloatTensor<Self>; 2] {
        let [query, state, gradient] = [query, state, gradient].map(leave::<B>);
        B::caf_query_backward(query, state, kernel, gradient).map(enter::<B>)
    }

    fn caf_direct_backward(
        query: FloatTensor<Self>,
        keys: Keys<FloatTensor<Self>>,
        gradient: FloatTensor<Self>,
    ) -> [FloatTensor<Self>; 3] {
        let [query, gradient] = [query, gradient].map(leave::<B>);
        B::caf_direct_backward(query, keys.map(leave::<B>), gradient).map(enter::<B>)
    }
}
