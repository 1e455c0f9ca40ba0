//! BERT and MPNet, the text encoders of the embedders.

use std::num::NonZeroUsize;

use burn::tensor::Tensor;
use serde::Deserialize;
use tensor_backend::{Kernels, Norm, Rows};

use crate::LoadError;
use crate::checkpoint::{Checkpoint, Weights};
use crate::nn::{BlockNames, Embedding, Encoder, EncoderConfig, Loader};

const BERT: BlockNames = BlockNames {
    query_key_value: ["attention.self.query", "attention.self.key", "attention.self.value"],
    attention_output: "attention.output.dense",
    attention_norm: "attention.output.LayerNorm",
    up: "intermediate.dense",
    down: "output.dense",
    feed_forward_norm: "output.LayerNorm",
    norm_first: false,
};

const MPNET: BlockNames = BlockNames {
    query_key_value: ["attention.attn.q", "attention.attn.k", "attention.attn.v"],
    attention_output: "attention.attn.o",
    attention_norm: "attention.LayerNorm",
    ..BERT
};

/// MPNet's buckets of relative distance, half of them for each direction.
const BUCKETS: usize = 32;

#[derive(Deserialize)]
struct Config {
    #[serde(flatten)]
    encoder: EncoderConfig,
    vocab_size: NonZeroUsize,
    max_position_embeddings: NonZeroUsize,
    type_vocab_size: Option<NonZeroUsize>,
}

pub(crate) struct Bert<K: Kernels> {
    pub(crate) vocabulary: usize,
    pub(crate) max_tokens: usize,
    kernels: K,
    words: Embedding<K>,
    positions: Embedding<K>,
    first_position: usize,
    /// BERT's embedding of a first sentence.
    token_type: Option<Rows<K>>,
    /// MPNet's bias on attention, by bucket and head.
    relative_bias: Option<Embedding<K>>,
    norm: Norm<K::Backend>,
    encoder: Encoder<K>,
}

impl<K: Kernels> Bert<K> {
    pub(crate) fn load(checkpoint: &Checkpoint, kernels: K) -> Result<Self, LoadError> {
        let is_mpnet = match checkpoint.architecture()?.as_str() {
            "bert" => false,
            "mpnet" => true,
            other => return Err(checkpoint.unsupported(other, "bert and mpnet, as embedders")),
        };
        let config: Config = checkpoint.json("config.json")?;
        let (width, heads) =
            (config.encoder.hidden_size.get(), config.encoder.num_attention_heads.get());
        let (vocabulary, positions) =
            (config.vocab_size.get(), config.max_position_embeddings.get());
        let (names, first_position) = if is_mpnet { (&MPNET, 2) } else { (&BERT, 0) };

        let root = Loader { kernels: &kernels, weights: Weights::open(checkpoint)? };
        let embeddings = root.at("embeddings");
        let token_types = config.type_vocab_size.filter(|_| !is_mpnet);
        let token_types = token_types
            .map(|types| embeddings.embedding("token_type_embeddings", types.get(), width))
            .transpose()?;
        Ok(Self {
            vocabulary,
            max_tokens: positions.saturating_sub(first_position),
            words: embeddings.embedding("word_embeddings", vocabulary, width)?,
            positions: embeddings.embedding("position_embeddings", positions, width)?,
            first_position,
            token_type: token_types.map(|types| types.look_up(&[0])),
            relative_bias: is_mpnet
                .then(|| root.embedding("encoder.relative_attention_bias", BUCKETS, heads))
                .transpose()?,
            norm: embeddings.layer_norm("LayerNorm", width, config.encoder.layer_norm_eps)?,
            encoder: Encoder::load(&root.at("encoder.layer"), &config.encoder, names)?,
            kernels,
        })
    }

    /// The state of every token of every sequence, `[tokens, width]`.
    pub(crate) fn forward(&self, sequences: &[Vec<u32>]) -> Rows<K> {
        let lengths: Vec<usize> = sequences.iter().map(Vec::len).collect();
        let positions: Vec<u32> = lengths
            .iter()
            .flat_map(|&length| (0..length).map(|index| (self.first_position + index) as u32))
            .collect();
        let mut state =
            self.words.look_up(&sequences.concat()) + self.positions.look_up(&positions);
        if let Some(token_type) = &self.token_type {
            state = state + token_type.clone();
        }
        let longest = lengths.iter().copied().max().unwrap_or_default();
        let bias = self.relative_bias.as_ref().map(|table| relative_bias(table, longest));
        self.encoder.forward(
            &self.kernels,
            self.kernels.norm(state, &self.norm),
            &lengths,
            bias.as_ref(),
        )
    }
}

/// `[heads, length, length]`.
fn relative_bias<K: Kernels>(table: &Embedding<K>, length: usize) -> Tensor<K::Backend, 3> {
    let buckets: Vec<u32> = (0..length)
        .flat_map(|query| (0..length).map(move |key| bucket(query, key) as u32))
        .collect();
    let by_head = table.look_up(&buckets).transpose();
    let [heads, _] = by_head.dims();
    by_head.reshape([heads, length, length])
}

/// As in T5: a bucket for each distance below 8, then two for each doubling, up to 128.
fn bucket(query: usize, key: usize) -> usize {
    let (distance, direction) = (query.abs_diff(key), if key > query { BUCKETS / 2 } else { 0 });
    let bucket =
        if distance < 8 { distance } else { 8 + (distance * distance / 64).ilog2() as usize };
    direction + bucket.min(BUCKETS / 2 - 1)
}
