//! BERT and MPNet, the text encoders of embedders and rerankers.

use std::num::NonZeroUsize;

use serde::Deserialize;
use serde_json::json;
use tensor_backend::{Kernels, Norm, Rows};
use tokenizers::Encoding;

use crate::LoadError;
use crate::checkpoint::{Checkpoint, Weights};
use crate::nn::{BlockNames, Embedding, Encoder, EncoderConfig, Loader, RelativeBuckets};

const BERT: BlockNames = BlockNames {
    query_key_value: &["attention.self.query", "attention.self.key", "attention.self.value"],
    query_key_norms: None,
    attention_output: "attention.output.dense",
    up: &["intermediate.dense"],
    down: "output.dense",
    norms: ["attention.output.LayerNorm", "output.LayerNorm"],
    norm_first: false,
    scales: None,
};

const MPNET: BlockNames = BlockNames {
    query_key_value: &["attention.attn.q", "attention.attn.k", "attention.attn.v"],
    attention_output: "attention.attn.o",
    norms: ["attention.LayerNorm", "output.LayerNorm"],
    ..BERT
};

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
    pub(crate) width: usize,
    pub(crate) kernels: K,
    words: Embedding,
    positions: Embedding,
    first_position: usize,
    /// BERT's embeddings of a first and a second text.
    token_types: Option<Embedding>,
    /// MPNet's bias on attention, by bucket and head.
    relative_bias: Option<Embedding>,
    norm: Norm<K::Backend>,
    encoder: Encoder<K>,
}

impl<K: Kernels> Bert<K> {
    /// `body` is the checkpoint's weights, or their module that holds the encoder.
    pub(crate) fn load(
        checkpoint: &Checkpoint,
        body: Weights,
        kernels: K,
    ) -> Result<Self, LoadError> {
        let is_mpnet = checkpoint.architecture()? == "mpnet";
        let config: Config = checkpoint.json("config.json")?;
        checkpoint
            .require_config(&json!({"position_embedding_type": "absolute", "is_decoder": false}))?;
        let (width, heads) =
            (config.encoder.hidden_size.get(), config.encoder.num_attention_heads.get());
        let (vocabulary, positions) =
            (config.vocab_size.get(), config.max_position_embeddings.get());
        let (names, first_position) = if is_mpnet { (&MPNET, 2) } else { (&BERT, 0) };

        let root = Loader::new(&kernels, body);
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
            width,
            token_types,
            relative_bias: is_mpnet
                .then(|| {
                    root.embedding("encoder.relative_attention_bias", RelativeBuckets::COUNT, heads)
                })
                .transpose()?,
            norm: embeddings.layer_norm("LayerNorm", width, config.encoder.layer_norm_eps)?,
            encoder: Encoder::load(&root.at("encoder.layer"), &config.encoder, names)?,
            kernels,
        })
    }

    /// The state of every token of every sequence, `[tokens, width]`.
    pub(crate) fn forward(&self, sequences: &[Encoding]) -> Rows<K> {
        let lengths: Vec<usize> = sequences.iter().map(Encoding::len).collect();
        let joined = |ids: fn(&Encoding) -> &[u32]| {
            sequences.iter().flat_map(ids).copied().collect::<Vec<_>>()
        };
        let positions: Vec<u32> = lengths
            .iter()
            .flat_map(|&length| (0..length).map(|index| (self.first_position + index) as u32))
            .collect();
        let device = self.kernels.device();
        let look_up = |table: &Embedding, ids: &[u32]| table.look_up::<K::Backend>(ids, &device);
        let mut state =
            look_up(&self.words, &joined(Encoding::get_ids)) + look_up(&self.positions, &positions);
        if let Some(token_types) = &self.token_types {
            state = state + look_up(token_types, &joined(Encoding::get_type_ids));
        }
        let longest = lengths.iter().copied().max().unwrap_or_default();
        let bias = self
            .relative_bias
            .as_ref()
            .map(|table| RelativeBuckets::Bidirectional.bias(table, longest, &device));
        self.encoder.forward(
            &self.kernels,
            self.kernels.norm(state, &self.norm),
            &lengths,
            bias.as_ref(),
        )
    }
}

/// Texts are joined, without padding, into batches of about this many tokens.
const BATCH_TOKENS: usize = 512;

pub(crate) fn batches(sequences: &[Encoding]) -> impl Iterator<Item = &[Encoding]> {
    let mut tokens = 0;
    sequences.split_inclusive(move |sequence| {
        tokens = if tokens >= BATCH_TOKENS { 0 } else { tokens } + sequence.len();
        tokens >= BATCH_TOKENS
    })
}
