//! The bidirectional transformer of vision towers and text embedders.

use std::num::NonZeroUsize;
use std::ops::{ControlFlow, RangeBounds};

use burn::tensor::Tensor;
use rayon::prelude::*;
use serde::Deserialize;
use tensor_backend::{FeedForward, Heads, Kernels, Norm, Rotation, Rows};

use super::{ActivationName, Loader};
use crate::LoadError;
use crate::model::concat_rows;

/// The keys that the encoders' configurations share.
#[derive(Clone, Debug, Deserialize)]
pub(crate) struct EncoderConfig {
    pub(crate) hidden_size: NonZeroUsize,
    intermediate_size: NonZeroUsize,
    #[serde(alias = "depth")]
    pub(crate) num_hidden_layers: u16,
    #[serde(alias = "num_heads")]
    pub(crate) num_attention_heads: NonZeroUsize,
    hidden_act: ActivationName,
    pub(crate) layer_norm_eps: f32,
}

/// What a family calls the layers of a block, and so which it has.
pub(crate) struct BlockNames {
    /// Three layers, or one for all three.
    pub(crate) query_key_value: &'static [&'static str],
    /// Norms over all the heads together, used if the checkpoint has them.
    pub(crate) query_key_norms: Option<[&'static str; 2]>,
    pub(crate) attention_output: &'static str,
    /// One layer, or a gate and the layer that it gates.
    pub(crate) up: &'static [&'static str],
    pub(crate) down: &'static str,
    /// Those of the attention and of the feed-forward branch. One with no bias is an RMS norm.
    pub(crate) norms: [&'static str; 2],
    /// Whether a norm comes before its branch, or after the residual sum.
    pub(crate) norm_first: bool,
    /// Vectors that scale the two branches.
    pub(crate) scales: Option<[&'static str; 2]>,
}

/// Called before each block of a tower, so that other work can have a turn. After `Break` the remaining
/// blocks are skipped, and the output means nothing.
pub(crate) type Pause<'a> = &'a dyn Fn() -> ControlFlow<()>;

/// Which tokens see which, and how.
pub(crate) struct Attending<'a, K: Kernels> {
    /// For a block's index, the lengths of the sequences that follow one another.
    pub(crate) lengths: &'a (dyn Fn(usize) -> &'a [usize] + Sync),
    pub(crate) bias: Option<&'a Tensor<K::Backend, 3>>,
    pub(crate) rotation: Option<&'a Rotation<K::Backend>>,
}

pub(crate) struct Encoder<K: Kernels> {
    blocks: Vec<Block<K>>,
    pub(crate) heads: Heads,
    norm_first: bool,
}

struct Block<K: Kernels> {
    qkv: K::Linear,
    query_key_norms: Option<[Norm<K::Backend>; 2]>,
    attention_output: K::Linear,
    feed_forward: FeedForward<K::Linear>,
    /// Around the attention, and around the feed-forward branch.
    residuals: [Residual<K>; 2],
}

struct Residual<K: Kernels> {
    norm: Norm<K::Backend>,
    scale: Option<Rows<K>>,
}

impl<K: Kernels> Block<K> {
    fn load(
        block: &Loader<K>,
        config: &EncoderConfig,
        names: &BlockNames,
        heads: Heads,
    ) -> Result<Self, LoadError> {
        let (width, hidden, epsilon) =
            (config.hidden_size.get(), config.intermediate_size.get(), config.layer_norm_eps);
        let fused = |layers: &[&str], outputs: usize| {
            block.fused_linear(
                &layers.iter().map(|&name| (name, outputs)).collect::<Vec<_>>(),
                &[width],
            )
        };
        let residual = |branch: usize| {
            let (name, scale) = (
                names.norms[branch],
                names.scales.map(|names| block.tensor(names[branch], [width])),
            );
            let is_centred = block.weights.at(name).contains("bias");
            let norm = if is_centred {
                block.layer_norm(name, width, epsilon)
            } else {
                block.rms_norm(name, width, epsilon)
            };
            Ok::<_, LoadError>(Residual {
                norm: norm?,
                scale: scale.transpose()?.map(Tensor::unsqueeze),
            })
        };
        let query_key_norms =
            names.query_key_norms.filter(|[query, _]| block.has(query)).map(|[query, key]| {
                Ok::<_, LoadError>([
                    block.rms_norm(query, width, epsilon)?,
                    block.rms_norm(key, width, epsilon)?,
                ])
            });
        let feed_forward = if names.up.len() == 1 { FeedForward::new } else { FeedForward::gated };
        Ok(Self {
            // If the heads do not divide the width, this differs from it and the shapes are refused.
            qkv: fused(names.query_key_value, heads.qkv_width() / names.query_key_value.len())?,
            query_key_norms: query_key_norms.transpose()?,
            attention_output: block.linear(names.attention_output, width, width)?,
            feed_forward: feed_forward(
                fused(names.up, hidden)?,
                config.hidden_act.into(),
                block.linear(names.down, hidden, width)?,
            ),
            residuals: [residual(0)?, residual(1)?],
        })
    }

    fn queries_keys_values(
        &self,
        kernels: &K,
        input: Rows<K>,
        norm: Option<&Norm<K::Backend>>,
    ) -> Rows<K> {
        let qkv = match norm {
            Some(norm) => kernels.normed_linear(input, norm, &self.qkv),
            None => kernels.linear(input, &self.qkv, None),
        };
        let Some([query_norm, key_norm]) = &self.query_key_norms else { return qkv };
        let width = qkv.dims()[1] / 3;
        let third = |index: usize| qkv.clone().narrow(1, index * width, width);
        Tensor::cat(
            vec![kernels.norm(third(0), query_norm), kernels.norm(third(1), key_norm), third(2)],
            1,
        )
    }
}

impl<K: Kernels> Encoder<K> {
    /// `blocks` is the module whose children are numbered.
    pub(crate) fn load(
        blocks: &Loader<K>,
        config: &EncoderConfig,
        names: &BlockNames,
    ) -> Result<Self, LoadError> {
        let count = config.num_attention_heads.get();
        let heads =
            Heads { query: count, key_value: count, width: config.hidden_size.get() / count };
        let load = |index| Block::load(&blocks.at(index), config, names, heads);
        let blocks =
            (0..config.num_hidden_layers).into_par_iter().map(load).collect::<Result<_, _>>()?;
        Ok(Self { blocks, heads, norm_first: names.norm_first })
    }

    /// `[tokens, width]` to the same, for sequences of these lengths that follow one another.
    pub(crate) fn forward(
        &self,
        kernels: &K,
        state: Rows<K>,
        lengths: &[usize],
        bias: Option<&Tensor<K::Backend, 3>>,
    ) -> Rows<K> {
        let attending = Attending { lengths: &|_| lengths, bias, rotation: None };
        self.forward_blocks(kernels, &|| ControlFlow::Continue(()), state, &attending, ..)
    }

    /// Encodes tiles of equal length, each with any bias of its own. As many go together as the kernels like.
    pub(crate) fn forward_tiles(
        &self,
        kernels: &K,
        pause: Pause,
        tiles: impl Iterator<Item = (Rows<K>, Option<Tensor<K::Backend, 3>>)>,
    ) -> impl Iterator<Item = Rows<K>> {
        let mut tiles = tiles.peekable();
        let next_batch = move || {
            let (first, bias) = tiles.next()?;
            let (length, mut states) = (first.dims()[0], vec![first]);
            while bias.is_none()
                && (states.len() + 1) * length <= kernels.batch_rows()
                && let Some((state, _)) = tiles.next_if(|(_, bias)| bias.is_none())
            {
                states.push(state);
            }
            let lengths = vec![length; states.len()];
            let attending =
                Attending { lengths: &|_| &lengths, bias: bias.as_ref(), rotation: None };
            let encoded = self.forward_blocks(kernels, pause, concat_rows(states), &attending, ..);
            Some(encoded.split_with_sizes(lengths, 0))
        };
        std::iter::from_fn(next_batch).flatten()
    }

    /// Runs only the blocks with these indices.
    pub(crate) fn forward_blocks(
        &self,
        kernels: &K,
        pause: Pause,
        mut state: Rows<K>,
        attending: &Attending<K>,
        blocks: impl RangeBounds<usize>,
    ) -> Rows<K> {
        let wanted = self.blocks.iter().enumerate().filter(|(index, _)| blocks.contains(index));
        for (index, block) in wanted.take_while(|_| pause().is_continue()) {
            state = self.around(kernels, state, &block.residuals[0], |input, norm, residual| {
                let mut qkv = block.queries_keys_values(kernels, input, norm);
                if let Some(rotation) = attending.rotation {
                    qkv = kernels.rotate(qkv, self.heads, rotation);
                }
                let attended =
                    kernels.attend(qkv, self.heads, (attending.lengths)(index), attending.bias);
                kernels.linear_onto(attended, &block.attention_output, residual)
            });
            state =
                self.around(
                    kernels,
                    state,
                    &block.residuals[1],
                    |input, norm, residual| match norm {
                        Some(norm) => {
                            kernels.normed_feed_forward(input, norm, &block.feed_forward, residual)
                        }
                        None => kernels.feed_forward(input, &block.feed_forward, residual),
                    },
                );
        }
        state
    }

    /// Runs a branch that adds to its residual, with the norm and the scale where the family has them.
    fn around(
        &self,
        kernels: &K,
        state: Rows<K>,
        Residual { norm, scale }: &Residual<K>,
        branch: impl FnOnce(Rows<K>, Option<&Norm<K::Backend>>, Rows<K>) -> Rows<K>,
    ) -> Rows<K> {
        let (input, before) = (state.clone(), self.norm_first.then_some(norm));
        let sum = match scale {
            Some(scale) => branch(input, before, state.zeros_like()) * scale.clone() + state,
            None => branch(input, before, state),
        };
        if self.norm_first { sum } else { kernels.norm(sum, norm) }
    }
}
