use burn::tensor::activation::softmax;
use burn::tensor::backend::Backend;
use burn::tensor::{Device, Tensor, TensorData, s};

use crate::{Activation, Backprop, Heads, Kernels, Rows};

/// [`Kernels`] in ordinary burn operations: the reference for the tuned ones, on any backend.
#[derive(Clone, Debug, Default)]
pub struct Plain<B: Backend> {
    device: Device<B>,
}

/// A linear layer of [`Plain`].
#[derive(Clone, Debug)]
pub struct PlainLinear<B: Backend> {
    /// `[inputs, outputs]`.
    weight: Tensor<B, 2>,
    bias: Option<Tensor<B, 1>>,
}

/// A key-value cache of [`Plain`].
#[derive(Clone, Debug)]
pub struct PlainCache<B: Backend> {
    heads: Heads,
    /// A row for each token: its keys, then its values.
    rows: Tensor<B, 2>,
    length: usize,
}

impl<B: Backend> Plain<B> {
    /// Runs on the given device.
    pub fn new(device: Device<B>) -> Self {
        Self { device }
    }
}

impl<B: Backend> Kernels for Plain<B> {
    type Backend = B;
    type Linear = PlainLinear<B>;
    type Cache = PlainCache<B>;

    fn device(&self) -> Device<B> {
        self.device.clone()
    }

    fn load_linear(&self, weight: TensorData, bias: Option<TensorData>) -> Self::Linear {
        PlainLinear {
            weight: Tensor::from_data(weight.convert::<f32>(), &self.device).transpose(),
            bias: bias.map(|bias| Tensor::from_data(bias.convert::<f32>(), &self.device)),
        }
    }

    fn linear(
        &self,
        input: Rows<Self>,
        layer: &Self::Linear,
        activation: Option<Activation>,
    ) -> Rows<Self> {
        let mut output = input.matmul(layer.weight.clone());
        if let Some(bias) = &layer.bias {
            output = output + bias.clone().unsqueeze();
        }
        match activation {
            Some(activation) => activation.apply(output),
            None => output,
        }
    }

    fn attend(
        &self,
        qkv: Rows<Self>,
        heads: Heads,
        lengths: &[usize],
        bias: Option<&Tensor<B, 3>>,
    ) -> Rows<Self> {
        let sequences = qkv.split_with_sizes(lengths.to_vec(), 0).into_iter().map(|qkv| {
            let [length, _] = qkv.dims();
            let (queries, keys_values) = split_off_queries(qkv, heads);
            attention(
                queries,
                keys_values,
                heads,
                bias.map(|bias| bias.clone().slice(s![.., ..length, ..length])),
            )
        });
        Tensor::cat(sequences.collect(), 0)
    }

    fn cache(&self, heads: Heads, capacity: usize) -> Self::Cache {
        PlainCache {
            heads,
            rows: Tensor::zeros([capacity, 2 * heads.key_value * heads.width], &self.device),
            length: 0,
        }
    }

    fn attend_causal(&self, qkv: Rows<Self>, cache: &mut Self::Cache) -> Rows<Self> {
        let ([tokens, _], past) = (qkv.dims(), cache.length);
        let (queries, keys_values) = split_off_queries(qkv, cache.heads);
        cache.length += tokens;
        cache.rows.inplace(|rows| rows.slice_assign(s![past..past + tokens, ..], keys_values));

        let future =
            Tensor::<B, 2>::ones([tokens, cache.length], &self.device).triu(past as i64 + 1);
        let bias = future.mul_scalar(f32::MIN).unsqueeze();
        attention(queries, cache.rows.clone().narrow(0, 0, cache.length), cache.heads, Some(bias))
    }

    fn copy_cache(&self, cache: &Self::Cache, length: usize, capacity: usize) -> Self::Cache {
        let mut copy =
            PlainCache { length: length.min(cache.length), ..self.cache(cache.heads, capacity) };
        if copy.length > 0 {
            let kept = cache.rows.clone().narrow(0, 0, copy.length);
            copy.rows.inplace(|rows| rows.slice_assign(s![..copy.length, ..], kept));
        }
        copy
    }

    fn truncate(&self, cache: &mut Self::Cache, length: usize) {
        cache.length = cache.length.min(length);
    }
}

impl<B: Backend> Backprop for Plain<B> {}

fn split_off_queries<B: Backend>(qkv: Tensor<B, 2>, heads: Heads) -> (Tensor<B, 2>, Tensor<B, 2>) {
    let queries = heads.query * heads.width;
    (qkv.clone().narrow(1, 0, queries), qkv.narrow(1, queries, heads.qkv_width() - queries))
}

fn attention<B: Backend>(
    queries: Tensor<B, 2>,
    keys_values: Tensor<B, 2>,
    heads: Heads,
    bias: Option<Tensor<B, 3>>,
) -> Tensor<B, 2> {
    let Heads { query, key_value, width } = heads;
    let ([tokens, _], [length, _]) = (queries.dims(), keys_values.dims());
    let keys_values = keys_values.reshape([length, 2 * key_value, width]).swap_dims(0, 1);
    let (keys, values) =
        (keys_values.clone().narrow(0, 0, key_value), keys_values.narrow(0, key_value, key_value));

    // The query heads that share a key head are stacked as rows, so that no key is repeated.
    let stacked = heads.group() * tokens;
    let queries = queries
        .reshape([tokens, query, width])
        .swap_dims(0, 1)
        .reshape([key_value, stacked, width]);
    let mut scores =
        queries.matmul(keys.transpose()).reshape([query, tokens, length]) / (width as f32).sqrt();
    if let Some(bias) = bias {
        scores = scores + bias;
    }
    let mixed = softmax(scores, 2).reshape([key_value, stacked, length]).matmul(values);
    mixed.reshape([query, tokens, width]).swap_dims(0, 1).reshape([tokens, query * width])
}
