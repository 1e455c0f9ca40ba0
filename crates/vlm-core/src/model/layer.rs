//! One layer of the decoder, for inference, for int4's calibration and for training.

use burn::tensor::Tensor;
use burn::tensor::backend::Backend;
use tensor_backend::{FeedForward, Heads};

/// A Llama-style layer whose linear layers are of the type `L`, and whose RMS norms of the type `N`.
///
/// Those are names in a [`DecoderSpec`](super::DecoderSpec), packed weights in inference, and layers with LoRA in training.
#[derive(Clone, Debug)]
pub struct DecoderLayer<L, N> {
    /// Before the attention.
    pub input_norm: N,
    /// Queries, keys and values, as one layer.
    pub qkv: L,
    /// Over each head's queries, and over each head's keys, as in Qwen3.
    pub qk_norm: Option<[N; 2]>,
    /// The attention's output.
    pub out: L,
    /// Before the feed-forward block.
    pub mlp_norm: N,
    /// The gate and up as one layer, and down.
    pub mlp: FeedForward<L>,
}

/// What computes the parts of a [`DecoderLayer`]. It may keep whatever passes through it.
pub trait LayerOps<B: Backend, L, N> {
    /// Normalises each row.
    fn norm(&mut self, norm: &N, input: Tensor<B, 2>) -> Tensor<B, 2>;

    /// `layer(input)`.
    fn linear(&mut self, layer: &L, input: Tensor<B, 2>) -> Tensor<B, 2>;

    /// `residual + layer(input)`.
    fn linear_onto(
        &mut self,
        layer: &L,
        input: Tensor<B, 2>,
        residual: Tensor<B, 2>,
    ) -> Tensor<B, 2>;

    /// Rotates the queries and keys, and lets each token attend to itself and to those before it.
    fn attend(&mut self, qkv: Tensor<B, 2>) -> Tensor<B, 2>;

    /// `residual + block(input)`.
    fn feed_forward(
        &mut self,
        block: &FeedForward<L>,
        input: Tensor<B, 2>,
        residual: Tensor<B, 2>,
    ) -> Tensor<B, 2>;
}

impl<L, N> DecoderLayer<L, N> {
    /// `[tokens, width]` to the same.
    pub fn forward<B: Backend>(
        &self,
        ops: &mut impl LayerOps<B, L, N>,
        heads: Heads,
        input: Tensor<B, 2>,
    ) -> Tensor<B, 2> {
        let normed = ops.norm(&self.input_norm, input.clone());
        let mut qkv = ops.linear(&self.qkv, normed);
        if let Some([query_norm, key_norm]) = &self.qk_norm {
            let [queries, keys, values] = split_heads(qkv, heads);
            qkv = join_heads(
                [ops.norm(query_norm, queries), ops.norm(key_norm, keys), values],
                heads,
            );
        }
        let attended = ops.attend(qkv);
        let hidden = ops.linear_onto(&self.out, attended, input);
        let normed = ops.norm(&self.mlp_norm, hidden.clone());
        ops.feed_forward(&self.mlp, normed, hidden)
    }

    /// The same layer with each part converted: first the norms, and then the linear layers.
    pub fn try_map<C: ?Sized, L2, N2, E>(
        &self,
        context: &mut C,
        linear: impl Fn(&mut C, &L) -> Result<L2, E>,
        norm: impl Fn(&mut C, &N) -> Result<N2, E>,
    ) -> Result<DecoderLayer<L2, N2>, E> {
        Ok(DecoderLayer {
            input_norm: norm(context, &self.input_norm)?,
            mlp_norm: norm(context, &self.mlp_norm)?,
            qk_norm: match &self.qk_norm {
                Some([query, key]) => Some([norm(context, query)?, norm(context, key)?]),
                None => None,
            },
            qkv: linear(context, &self.qkv)?,
            out: linear(context, &self.out)?,
            mlp: FeedForward::gated(
                linear(context, &self.mlp.up)?,
                self.mlp.activation,
                linear(context, &self.mlp.down)?,
            ),
        })
    }
}

/// The queries, the keys and the values, each with a row for every head of every token.
pub fn split_heads<B: Backend>(
    qkv: Tensor<B, 2>,
    Heads { query, key_value, width }: Heads,
) -> [Tensor<B, 2>; 3] {
    let tokens = qkv.dims()[0];
    [(0, query), (query, key_value), (query + key_value, key_value)].map(|(first, count)| {
        qkv.clone().narrow(1, first * width, count * width).reshape([tokens * count, width])
    })
}

/// Undoes [`split_heads`].
pub fn join_heads<B: Backend>(parts: [Tensor<B, 2>; 3], heads: Heads) -> Tensor<B, 2> {
    let tokens = parts[0].dims()[0] / heads.query;
    Tensor::cat(parts.map(|part| part.reshape([tokens as i32, -1])).into(), 1)
}
