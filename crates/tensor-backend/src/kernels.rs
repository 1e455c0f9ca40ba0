use std::ops::Range;

use burn::tensor::activation::softmax;
use burn::tensor::backend::Backend;
use burn::tensor::{Device, Tensor, TensorData, s};

use crate::{
    Activation, Draw, FeedForward, Heads, LayerInfo, Norm, Precision, Rotation, Runs, Window,
};

/// A matrix with one row for each token.
pub type Rows<K> = Tensor<<K as Kernels>::Backend, 2>;

/// The few coarse operations in which a transformer spends its time.
///
/// [`Plain`](crate::Plain) defines what each one computes. Like burn's own operations, they panic
/// on shapes that do not fit.
///
/// Results are in f32, but for that of [`normed_linear`](Self::normed_linear), which may be in half precision.
/// Norms, rotation and attention keep the type of their input.
pub trait Kernels: Clone + Send + Sync + 'static {
    /// The burn backend whose tensors go in and come out.
    type Backend: Backend;
    /// A linear layer, in whatever layout multiplies fastest.
    type Linear: Send + Sync;
    /// The keys and values of one attention layer, for one sequence.
    type Cache: Send + Sync;

    /// Where the tensors live.
    fn device(&self) -> Device<Self::Backend>;

    /// Prepares a layer from its `[outputs, inputs]` weight and `[outputs]` bias, of any float type.
    fn load_linear(&self, weight: TensorData, bias: Option<TensorData>) -> Self::Linear;

    /// [`load_linear`](Self::load_linear) for a layer of a checkpoint, whose `weight` may not need reading.
    fn load_layer<E>(
        &self,
        _layer: &LayerInfo,
        weight: impl FnOnce() -> Result<TensorData, E>,
        bias: Option<TensorData>,
    ) -> Result<Self::Linear, E> {
        Ok(self.load_linear(weight()?, bias))
    }

    /// The precision in use, which is never [`Precision::Auto`].
    fn precision(&self) -> Precision {
        Precision::F32
    }

    /// How many rows are worth sending through a layer together.
    fn batch_rows(&self) -> usize {
        528
    }

    /// Whether tensors live outside main memory. A table is then best kept there too, for [`look_up`](Self::look_up).
    fn has_own_memory(&self) -> bool {
        false
    }

    /// Some rows of a layer's weight. `None` unless the kernels [have their own memory](Self::has_own_memory).
    fn look_up(&self, _table: &Self::Linear, _rows: &[u32]) -> Option<Rows<Self>> {
        None
    }

    /// `layer(norm(input))`, for the attention.
    fn normed_linear(
        &self,
        input: Rows<Self>,
        norm: &Norm<Self::Backend>,
        layer: &Self::Linear,
    ) -> Rows<Self> {
        self.linear(self.norm(input, norm), layer, None)
    }

    /// `activation(input · weightᵀ + bias)`.
    fn linear(
        &self,
        input: Rows<Self>,
        layer: &Self::Linear,
        activation: Option<Activation>,
    ) -> Rows<Self>;

    /// `residual + input · weightᵀ + bias`.
    fn linear_onto(
        &self,
        input: Rows<Self>,
        layer: &Self::Linear,
        residual: Rows<Self>,
    ) -> Rows<Self> {
        residual + self.linear(input, layer, None)
    }

    /// `activation(residual + convolution(input))`, where each row is a pixel.
    ///
    /// The layer's inputs are the window's pixels row by row, each with all its channels.
    fn convolve(
        &self,
        input: Rows<Self>,
        window: Window,
        layer: &Self::Linear,
        residual: Option<Rows<Self>>,
        activation: Option<Activation>,
    ) -> Rows<Self> {
        let mut output = self.linear(window.unfold(input, 0.0).flatten(1, 2), layer, None);
        if let Some(residual) = residual {
            output = output + residual;
        }
        match activation {
            Some(activation) => activation.apply(output),
            None => output,
        }
    }

    /// Each channel's greatest value in each place of the window, where each row is a pixel.
    fn max_pool(&self, input: Rows<Self>, window: Window) -> Rows<Self> {
        window.unfold(input, f32::NEG_INFINITY).max_dim(1).squeeze_dim(1)
    }

    /// `residual + block(input)`.
    fn feed_forward(
        &self,
        input: Rows<Self>,
        block: &FeedForward<Self::Linear>,
        residual: Rows<Self>,
    ) -> Rows<Self> {
        let hidden = if block.gated {
            self.gate(self.linear(input, &block.up, None), block.activation)
        } else {
            self.linear(input, &block.up, Some(block.activation))
        };
        self.linear_onto(hidden, &block.down, residual)
    }

    /// `residual + block(norm(input))`.
    fn normed_feed_forward(
        &self,
        input: Rows<Self>,
        norm: &Norm<Self::Backend>,
        block: &FeedForward<Self::Linear>,
        residual: Rows<Self>,
    ) -> Rows<Self> {
        self.feed_forward(self.norm(input, norm), block, residual)
    }

    /// The activation of each row's first half, times its second half.
    fn gate(&self, both: Rows<Self>, activation: Activation) -> Rows<Self> {
        let half = both.dims()[1] / 2;
        activation.apply(both.clone().narrow(1, 0, half)) * both.narrow(1, half, half)
    }

    /// Normalises each row.
    fn norm(&self, input: Rows<Self>, norm: &Norm<Self::Backend>) -> Rows<Self> {
        let centred = if norm.centre { input.clone() - input.mean_dim(1) } else { input };
        let deviation = (centred.clone().square().mean_dim(1) + norm.epsilon).sqrt();
        let scaled = centred / deviation * norm.weight.clone().unsqueeze();
        match &norm.bias {
            Some(bias) => scaled + bias.clone().unsqueeze(),
            None => scaled,
        }
    }

    /// The rotation of some tokens, each of which has a position on every axis. `frequencies`, `[axes, pairs]`, are the
    /// radians by which a pair turns for a step along an axis.
    fn rotation(&self, positions: &[u32], frequencies: &Rows<Self>) -> Rotation<Self::Backend> {
        let ([axes, _], steps) =
            (frequencies.dims(), positions.iter().map(|&position| position as f32));
        let steps = TensorData::new(steps.collect(), [positions.len() / axes, axes, 1]);
        let turns =
            Tensor::<_, 3>::from_data(steps, &self.device()) * frequencies.clone().unsqueeze();
        Rotation::new(turns.sum_dim(1).squeeze_dim(1))
    }

    /// Rotates the queries and keys in `qkv`, pairing each head's first half with its second.
    /// With fewer angles than that takes, only the start of each head is halved and turned.
    fn rotate(
        &self,
        qkv: Rows<Self>,
        heads: Heads,
        rotation: &Rotation<Self::Backend>,
    ) -> Rows<Self> {
        let [tokens, _] = qkv.dims();
        let (turned, half) = (heads.query + heads.key_value, rotation.cos.dims()[1]);
        let values = qkv.clone().narrow(1, turned * heads.width, heads.key_value * heads.width);
        let pairs = qkv.narrow(1, 0, turned * heads.width).reshape([tokens, turned, heads.width]);
        let (first, second) =
            (pairs.clone().narrow(2, 0, half), pairs.clone().narrow(2, half, half));
        let [cos, sin] =
            [&rotation.cos, &rotation.sin].map(|table| table.clone().unsqueeze_dim::<3>(1));
        let mut halves = vec![
            first.clone() * cos.clone() - second.clone() * sin.clone(),
            second * cos + first * sin,
        ];
        if 2 * half < heads.width {
            halves.push(pairs.narrow(2, 2 * half, heads.width - 2 * half));
        }
        Tensor::cat(vec![Tensor::cat(halves, 2).flatten(1, 2), values], 1)
    }

    /// Attention in both directions, within each of several sequences whose rows follow one another.
    ///
    /// The top left corner of `bias`, `[query heads, longest, longest]`, is added to each
    /// sequence's scaled scores. The result is `[tokens, query heads × width]`.
    fn attend(
        &self,
        qkv: Rows<Self>,
        heads: Heads,
        lengths: &[usize],
        bias: Option<&Tensor<Self::Backend, 3>>,
    ) -> Rows<Self>;

    /// Attention from one sequence to another, in heads of `width`. The scores are not scaled.
    fn attend_across(&self, [queries, keys, values]: [Rows<Self>; 3], width: usize) -> Rows<Self> {
        let by_head = |rows: Rows<Self>| {
            let [tokens, columns] = rows.dims();
            rows.reshape([tokens, columns / width, width]).swap_dims(0, 1)
        };
        let weights = softmax(by_head(queries).matmul(by_head(keys).transpose()), 2);
        weights.matmul(by_head(values)).swap_dims(0, 1).flatten(1, 2)
    }

    /// An empty cache with room for `capacity` tokens.
    fn cache(&self, heads: Heads, capacity: usize) -> Self::Cache;

    /// Adds the keys and values to the cache, and lets each token attend to itself and all before it.
    fn attend_causal(&self, qkv: Rows<Self>, cache: &mut Self::Cache) -> Rows<Self>;

    /// Normalises and rotates the queries and keys, and lets each sequence [attend](Self::attend_causal) to its cache.
    fn attend_runs(
        &self,
        mut qkv: Rows<Self>,
        Runs { heads, lengths, qk_norm, rotation }: Runs<Self::Backend>,
        caches: &mut [&mut Self::Cache],
    ) -> Rows<Self> {
        if let Some([query_norm, key_norm]) = qk_norm {
            let [queries, keys, values] = heads.split(qkv);
            qkv = heads.join([self.norm(queries, query_norm), self.norm(keys, key_norm), values]);
        }
        let qkv = self.rotate(qkv, heads, rotation);
        if let [cache] = caches {
            return self.attend_causal(qkv, cache);
        }
        let each = qkv.split_with_sizes(lengths.to_vec(), 0).into_iter().zip(caches);
        Tensor::cat(each.map(|(qkv, cache)| self.attend_causal(qkv, cache)).collect(), 0)
    }

    /// A new cache with room for `capacity` tokens, which holds the first `length` of this one.
    ///
    /// On a GPU the two share a buffer, so that one launch can serve both.
    fn copy_cache(&self, cache: &Self::Cache, length: usize, capacity: usize) -> Self::Cache;

    /// Forgets all but the cache's first `length` tokens.
    fn truncate(&self, cache: &mut Self::Cache, length: usize);

    /// Sets the factor of the token `seen`, and then makes each token less likely in these rows: a positive logit is
    /// divided by its token's factor, and a negative one multiplied (Keskar et al., 2019). `factors` is one row.
    fn penalise(
        &self,
        logits: Rows<Self>,
        rows: Range<usize>,
        factors: &mut Rows<Self>,
        (seen, factor): (u32, f32),
    ) -> Rows<Self> {
        factors.inplace(|all| all.slice_fill(s![.., seen as usize..=seen as usize], factor));
        let own = logits.clone().slice(s![rows.clone(), ..]);
        let lowered = (own.clone() / factors.clone())
            .mask_where(own.clone().lower_elem(0.0), own * factors.clone());
        logits.slice_assign(s![rows, ..], lowered)
    }

    /// Picks a token from each row of logits.
    fn draw(&self, logits: Rows<Self>, draws: &[Draw]) -> Vec<u32> {
        let ([_, vocabulary], logits) = (logits.dims(), logits.into_data().convert::<f32>());
        let rows = logits.as_slice().expect("they are f32").chunks(vocabulary);
        rows.zip(draws).map(|(row, draw)| draw.pick(row)).collect()
    }
}
