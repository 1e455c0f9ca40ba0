use std::fmt;

use rayon::prelude::*;
use serde::Deserialize;
use tensor_backend::Cpu;
use tokenizers::{Encoding, Tokenizer, TruncationParams};
use vlm_api::{Embedder, Error};

use crate::bert::{self, Bert};
use crate::checkpoint::{Checkpoint, Weights};
use crate::network::on_pool;
use crate::{LoadError, LoadOptions, Precision};

/// A sentence-transformers model that runs in this process: BERT or MPNet, with mean pooling.
///
/// ```no_run
/// use vlm_api::Embedder;
/// use vlm_core::{LoadOptions, LocalEmbedder};
///
/// let embedder = LocalEmbedder::load(LocalEmbedder::DEFAULT, &LoadOptions::default())?;
/// assert_eq!(embedder.embed(&["Give way to traffic from the right."])?[0].len(), 384);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct LocalEmbedder {
    name: String,
    tokenizer: Tokenizer,
    model: Bert<Cpu>,
}

#[derive(Deserialize)]
struct SentenceConfig {
    max_seq_length: usize,
}

#[derive(Deserialize)]
struct PoolingConfig {
    #[serde(default)]
    pooling_mode_mean_tokens: bool,
    #[serde(default)]
    pooling_mode: String,
}

impl LocalEmbedder {
    /// The embedder that the `roadvqa` command indexes with unless told otherwise.
    pub const DEFAULT: &str = "sentence-transformers/all-MiniLM-L6-v2";

    /// Loads an embedder from a folder, or by its name on the Hugging Face hub.
    pub fn load(name: &str, options: &LoadOptions) -> Result<Self, LoadError> {
        const POOLING: &str = "1_Pooling/config.json";
        const SENTENCES: &str = "sentence_bert_config.json";

        let checkpoint = Checkpoint::open(name, options)?;
        match checkpoint.architecture()?.as_str() {
            "bert" | "mpnet" => {}
            other => return Err(checkpoint.unsupported(other, "bert and mpnet, as embedders")),
        }
        let model = Bert::load(&checkpoint, Weights::open(&checkpoint)?, Cpu::new(Precision::F32))?;
        let pooling: PoolingConfig = checkpoint.json(POOLING)?;
        if !pooling.pooling_mode_mean_tokens && pooling.pooling_mode != "mean" {
            return Err(checkpoint.refuse(POOLING, "only mean pooling is supported"));
        }
        let max_length =
            checkpoint.json::<SentenceConfig>(SENTENCES)?.max_seq_length.min(model.max_tokens);
        if max_length < 3 {
            return Err(checkpoint.refuse(SENTENCES, "max_seq_length leaves no room for text"));
        }
        let mut tokenizer = checkpoint.tokenizer(model.vocabulary)?;
        (tokenizer
            .with_truncation(Some(TruncationParams { max_length, ..TruncationParams::default() })))
        .map_err(|error| checkpoint.refuse(SENTENCES, &error.to_string()))?;
        Ok(Self { name: checkpoint.name, tokenizer, model })
    }

    fn embed_batch(&self, batch: &[Encoding]) -> Vec<Vec<f32>> {
        let states = self.model.forward(batch);
        let [_, width] = states.dims();
        let states: Vec<f32> = states.into_data().into_vec().expect("the states are f32");
        let mut rows = states.chunks_exact(width);
        let pool = |tokens: &Encoding| {
            // The sum points the same way as the mean.
            let mut sum = vec![0.0; width];
            for row in rows.by_ref().take(tokens.len()) {
                sum.iter_mut().zip(row).for_each(|(sum, value)| *sum += value);
            }
            let length =
                sum.iter().map(|value| value * value).sum::<f32>().sqrt().max(f32::MIN_POSITIVE);
            sum.into_iter().map(|value| value / length).collect()
        };
        batch.iter().map(pool).collect()
    }
}

impl Embedder for LocalEmbedder {
    fn name(&self) -> &str {
        &self.name
    }

    fn embed(&self, texts: &[&str]) -> Result<Vec<Vec<f32>>, Error> {
        let sequences = texts.par_iter().map(|text| self.tokenizer.encode_fast(*text, true));
        let sequences: Vec<Encoding> = sequences.collect::<Result<_, _>>().map_err(Error::Other)?;
        Ok(bert::batches(&sequences)
            .flat_map(|batch| on_pool(|| self.embed_batch(batch)))
            .collect())
    }
}

impl fmt::Debug for LocalEmbedder {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("LocalEmbedder").field("name", &self.name).finish_non_exhaustive()
    }
}
