//! CAF in plain burn operations, for any backend. The kernels are tested against it.

use burn::tensor::activation::relu;
use burn::tensor::backend::Backend;
use burn::tensor::ops::FloatTensor;
use burn::tensor::{Bool, DType, Tensor, TensorMetadata, s};
use tensor_backend::{from_primitive, into_primitive};

use crate::attention::{Order, check_inputs};
use crate::backend::Keys;
use crate::{CafOptions, Error, Kernel};

/// What [`crate::caf`] computes, with no custom kernel.
pub fn caf<B: Backend>(
    queries: Tensor<B, 4>,
    key: Tensor<B, 4>,
    value: Tensor<B, 4>,
    padding: Option<Tensor<B, 2, Bool>>,
    options: CafOptions,
) -> Result<Tensor<B, 4>, Error> {
    let (queries, keys, order) = check_inputs(queries, key, value, padding, options)?;
    Ok(from_primitive(match order {
        Order::Direct => direct::<B>(queries, keys),
        Order::ThroughState => query::<B>(queries, summarise::<B>(keys), options.kernel),
    }))
}

pub(crate) fn summarise<B: Backend>(keys: Keys<FloatTensor<B>>) -> FloatTensor<B> {
    let keys = CentredKeys::<B>::new(keys);
    let sum = keys.key.transpose().matmul(keys.value) * keys.scale;
    into_primitive(Tensor::cat(vec![sum, keys.mean_value], 2))
}

pub(crate) fn query<B: Backend>(
    query: FloatTensor<B>,
    state: FloatTensor<B>,
    kernel: Kernel,
) -> FloatTensor<B> {
    let dtype = query.dtype();
    let state: Tensor<B, 4> = from_primitive(state);
    let (sum, mean_value) = (state.clone().slice(s![.., .., ..-1]), state.slice(s![.., .., -1..]));
    into_primitive((activate::<B>(query, kernel).matmul(sum) + mean_value).cast(dtype))
}

pub(crate) fn direct<B: Backend>(
    query: FloatTensor<B>,
    keys: Keys<FloatTensor<B>>,
) -> FloatTensor<B> {
    let dtype = query.dtype();
    let query = activate::<B>(query, keys.options.kernel);
    let keys = CentredKeys::<B>::new(keys);
    let scores = (query * keys.scale).matmul(keys.key.transpose());
    into_primitive((scores.matmul(keys.value) + keys.mean_value).cast(dtype))
}

pub(crate) fn weights<B: Backend>(
    query: FloatTensor<B>,
    keys: Keys<FloatTensor<B>>,
) -> Tensor<B, 4> {
    let query = activate::<B>(query, keys.options.kernel);
    let keys = CentredKeys::<B>::new(keys);
    (query * keys.scale).matmul(keys.key.transpose()) + keys.even_share.transpose()
}

/// Keys and values in f32, less their means, with zeros for padding.
struct CentredKeys<B: Backend> {
    key: Tensor<B, 4>,
    value: Tensor<B, 4>,
    /// `[batch, heads, 1, value_width]`
    mean_value: Tensor<B, 4>,
    /// s: `[batch, 1, 1, 1]`
    scale: Tensor<B, 4>,
    /// 1/N for a key and 0 for padding: `[batch, 1, keys, 1]`
    even_share: Tensor<B, 4>,
}

impl<B: Backend> CentredKeys<B> {
    fn new(Keys { key, value, valid, options }: Keys<FloatTensor<B>>) -> Self {
        let [batch, _, keys, width] = key.shape().dims();
        let valid = from_primitive::<B, 2>(valid).reshape([batch, 1, keys, 1]);
        let count = valid.clone().sum_dim(2).clamp_min(1.0);
        let centre = |rows: Tensor<B, 4>| {
            let padding = valid.clone().equal_elem(0.0).expand(rows.shape());
            let rows = rows.mask_fill(padding, 0.0);
            let mean = rows.clone().sum_dim(2) / count.clone();
            ((rows - mean.clone()) * valid.clone(), mean)
        };
        let (key, _) = centre(activate::<B>(key, options.kernel));
        let (value, mean_value) = centre(from_primitive::<B, 4>(value).cast(DType::F32));

        let divisor = if options.scale.is_per_key() { count.clone() } else { count.ones_like() };
        let scale = options.scale.constant(width) / divisor;
        Self { key, value, mean_value, scale, even_share: valid / count }
    }
}

/// φ(x), in f32.
fn activate<B: Backend>(x: FloatTensor<B>, kernel: Kernel) -> Tensor<B, 4> {
    let x = from_primitive::<B, 4>(x).cast(DType::F32);
    match kernel {
        Kernel::Identity => x,
        Kernel::Relu => relu(x),
        // burn's `elu` takes exp of large inputs too, which makes their gradient NaN.
        Kernel::EluPlusOne => relu(x.clone()) + x.clamp_max(0.0).exp(),
    }
}
