//! T5 version 1.1, the encoder-decoder of Flan-T5. It scores given replies, and writes none.

use std::num::NonZeroUsize;

use burn::tensor::activation::log_softmax;
use burn::tensor::{Int, Tensor, TensorData};
use rayon::prelude::*;
use serde::Deserialize;
use tensor_backend::{Activation, FeedForward, Heads, Kernels, Norm, Rows};

use crate::LoadError;
use crate::checkpoint::{Checkpoint, Table};
use crate::nn::{Embedding, Loader, RelativeBuckets};

#[derive(Deserialize)]
struct Config {
    d_model: NonZeroUsize,
    d_kv: NonZeroUsize,
    d_ff: NonZeroUsize,
    num_heads: NonZeroUsize,
    num_layers: u16,
    num_decoder_layers: u16,
    vocab_size: NonZeroUsize,
    layer_norm_epsilon: f32,
    feed_forward_proj: String,
    decoder_start_token_id: u32,
    tie_word_embeddings: Option<bool>,
    scale_decoder_outputs: Option<bool>,
    relative_attention_num_buckets: usize,
    relative_attention_max_distance: usize,
}

impl Config {
    fn heads(&self) -> Heads {
        let count = self.num_heads.get();
        Heads { query: count, key_value: count, width: self.d_kv.get() }
    }
}

pub(crate) struct T5<K: Kernels> {
    pub(crate) vocabulary: usize,
    kernels: K,
    start_token: u32,
    embeddings: Table,
    encoder: Stack<K>,
    decoder: Stack<K>,
    lm_head: K::Linear,
}

struct Stack<K: Kernels> {
    heads: Heads,
    buckets: RelativeBuckets,
    position_bias: Embedding,
    blocks: Vec<Block<K>>,
    final_norm: Norm<K::Backend>,
}

struct Block<K: Kernels> {
    attention_norm: Norm<K::Backend>,
    qkv: K::Linear,
    out: K::Linear,
    cross_attention: Option<CrossAttention<K>>,
    mlp_norm: Norm<K::Backend>,
    mlp: FeedForward<K::Linear>,
}

struct CrossAttention<K: Kernels> {
    norm: Norm<K::Backend>,
    query: K::Linear,
    key_value: K::Linear,
    out: K::Linear,
}

/// The encoder's states of several prompts, one after another.
struct Encoded<'a, K: Kernels> {
    states: Rows<K>,
    lengths: &'a [usize],
}

impl<K: Kernels> T5<K> {
    pub(crate) fn load(checkpoint: &Checkpoint, root: &Loader<K>) -> Result<Self, LoadError> {
        let config: Config = checkpoint.json("config.json")?;
        let (width, vocabulary) = (config.d_model.get(), config.vocab_size.get());
        if config.feed_forward_proj != "gated-gelu"
            || (config.relative_attention_num_buckets, config.relative_attention_max_distance)
                != (RelativeBuckets::COUNT, RelativeBuckets::MAX_DISTANCE)
            || config.scale_decoder_outputs.or(config.tie_word_embeddings).unwrap_or(true)
            || config.decoder_start_token_id as usize >= vocabulary
        {
            return Err(checkpoint.refuse("config.json", "it is not laid out as Flan-T5 is"));
        }
        // Copies of `shared`, and a bias that transformers does not use either.
        root.weights.ignore(|name| {
            name.ends_with(".embed_tokens.weight")
                || name.contains("EncDecAttention.relative_attention_bias")
        });
        Ok(Self {
            vocabulary,
            kernels: root.kernels.clone(),
            start_token: config.decoder_start_token_id,
            embeddings: root.weights.table("shared.weight", [vocabulary, width])?,
            encoder: Stack::load(
                &root.at("encoder").for_many_rows(),
                &config,
                RelativeBuckets::Bidirectional,
            )?,
            decoder: Stack::load(&root.at("decoder"), &config, RelativeBuckets::Causal)?,
            lm_head: root.linear("lm_head", width, vocabulary)?,
        })
    }

    /// For each prompt, the log-probability of each reply. No sequence may be empty.
    pub(crate) fn log_likelihoods(
        &self,
        prompts: &[&[u32]],
        replies: &[&[u32]],
    ) -> Result<Vec<Vec<f32>>, LoadError> {
        let (kernels, device) = (&self.kernels, self.kernels.device());
        let embed = |ids: &[u32]| {
            Ok::<_, LoadError>(Tensor::from_data(self.embeddings.rows(ids)?, &device))
        };
        let lengths: Vec<usize> = prompts.iter().map(|prompt| prompt.len()).collect();
        let states = self.encoder.forward(kernels, embed(&prompts.concat())?, &lengths, None);

        // The decoder reads each reply shifted right, once for each prompt.
        let shifted = |reply: &&[u32]| [&[self.start_token], &reply[..reply.len() - 1]].concat();
        let inputs = replies.iter().flat_map(shifted).collect::<Vec<_>>().repeat(prompts.len());
        let reply_lengths: Vec<usize> = replies.iter().map(|reply| reply.len()).collect();
        let states = self.decoder.forward(
            kernels,
            embed(&inputs)?,
            &reply_lengths.repeat(prompts.len()),
            Some(&Encoded { states, lengths: &lengths }),
        );

        let targets = TensorData::new(replies.concat().repeat(prompts.len()), [inputs.len(), 1]);
        let logprobs = log_softmax(kernels.linear(states, &self.lm_head, None), 1)
            .gather(1, Tensor::<_, 2, Int>::from_data(targets, &device))
            .into_data();
        let mut logprobs = logprobs.iter::<f32>();
        let mut of_replies =
            || reply_lengths.iter().map(|&length| logprobs.by_ref().take(length).sum()).collect();
        Ok(prompts.iter().map(|_| of_replies()).collect())
    }
}

impl<K: Kernels> Stack<K> {
    fn load(
        stack: &Loader<K>,
        config: &Config,
        buckets: RelativeBuckets,
    ) -> Result<Self, LoadError> {
        let is_decoder = buckets == RelativeBuckets::Causal;
        let layers = if is_decoder { config.num_decoder_layers } else { config.num_layers };
        let block =
            |index| Block::load(&stack.at(format!("block.{index}.layer")), config, is_decoder);
        Ok(Self {
            heads: config.heads(),
            buckets,
            // The first block's bias serves them all.
            position_bias: stack.embedding(
                "block.0.layer.0.SelfAttention.relative_attention_bias",
                RelativeBuckets::COUNT,
                config.num_heads.get(),
            )?,
            blocks: (0..layers).into_par_iter().map(block).collect::<Result<_, _>>()?,
            final_norm: stack.rms_norm(
                "final_layer_norm",
                config.d_model.get(),
                config.layer_norm_epsilon,
            )?,
        })
    }

    /// `[tokens, width]` to the same, for sequences of these lengths that follow one another.
    fn forward(
        &self,
        kernels: &K,
        mut state: Rows<K>,
        lengths: &[usize],
        encoded: Option<&Encoded<K>>,
    ) -> Rows<K> {
        let (heads, device) = (self.heads, kernels.device());
        let longest = lengths.iter().copied().max().unwrap_or_default();
        let bias = self.buckets.bias(&self.position_bias, longest, &device);
        // T5 does not scale its scores, so the queries undo the scaling that `attend` applies.
        let mut scales = vec![1.0; heads.qkv_width()];
        scales[..heads.query * heads.width].fill((heads.width as f32).sqrt());
        let scales = Tensor::from_data(TensorData::new(scales, [1, heads.qkv_width()]), &device);

        for block in &self.blocks {
            let input = kernels.norm(state.clone(), &block.attention_norm);
            let qkv = kernels.linear(input, &block.qkv, None) * scales.clone();
            let attended = kernels.attend(qkv, heads, lengths, Some(&bias));
            state = kernels.linear_onto(attended, &block.out, state);
            if let Some((cross_attention, encoded)) = block.cross_attention.as_ref().zip(encoded) {
                state = cross_attention.forward(kernels, state, encoded, heads);
            }
            let input = kernels.norm(state.clone(), &block.mlp_norm);
            state = kernels.feed_forward(input, &block.mlp, state);
        }
        kernels.norm(state, &self.final_norm)
    }
}

impl<K: Kernels> Block<K> {
    fn load(layers: &Loader<K>, config: &Config, is_decoder: bool) -> Result<Self, LoadError> {
        let (width, hidden) = (config.d_model.get(), config.d_ff.get());
        let inner = config.num_heads.get() * config.d_kv.get();
        let norm = |layer: usize| {
            layers.at(layer).rms_norm("layer_norm", width, config.layer_norm_epsilon)
        };
        let cross_attention = || {
            let attention = layers.at("1.EncDecAttention");
            Ok::<_, LoadError>(CrossAttention {
                norm: norm(1)?,
                query: attention.linear("q", width, inner)?,
                key_value: layers
                    .at("1.EncDecAttention")
                    .for_many_rows()
                    .fused_linear(&[("k", inner), ("v", inner)], &[width])?,
                out: attention.linear("o", inner, width)?,
            })
        };
        let attention = layers.at("0.SelfAttention");
        let mlp_layer = if is_decoder { 2 } else { 1 };
        let mlp = layers.at(mlp_layer).at("DenseReluDense");
        Ok(Self {
            attention_norm: norm(0)?,
            qkv: attention.fused_linear(&[("q", inner), ("k", inner), ("v", inner)], &[width])?,
            out: attention.linear("o", inner, width)?,
            cross_attention: is_decoder.then(cross_attention).transpose()?,
            mlp_norm: norm(mlp_layer)?,
            mlp: FeedForward::gated(
                mlp.fused_linear(&[("wi_0", hidden), ("wi_1", hidden)], &[width])?,
                Activation::GeluTanh,
                mlp.linear("wo", hidden, width)?,
            ),
        })
    }
}

impl<K: Kernels> CrossAttention<K> {
    /// `state` has an equal share of rows for each prompt, and each share attends to its own prompt.
    fn forward(&self, kernels: &K, state: Rows<K>, encoded: &Encoded<K>, heads: Heads) -> Rows<K> {
        let queries = kernels.linear(kernels.norm(state.clone(), &self.norm), &self.query, None);
        let keys_values = kernels.linear(encoded.states.clone(), &self.key_value, None);
        let inner = heads.query * heads.width;
        let attend = |(queries, both): (Rows<K>, Rows<K>)| {
            let (keys, values) = (both.clone().narrow(1, 0, inner), both.narrow(1, inner, inner));
            kernels.attend_across([queries, keys, values], heads.width)
        };
        let attended = (queries.chunk(encoded.lengths.len(), 0).into_par_iter())
            .zip(keys_values.split_with_sizes(encoded.lengths.to_vec(), 0))
            .map(attend);
        kernels.linear_onto(Tensor::cat(attended.collect(), 0), &self.out, state)
    }
}
