use std::fmt;

use burn::tensor::{Tensor, TensorData};
use serde::Deserialize;
use tensor_backend::{Cpu, Kernels};
use tokenizers::{Encoding, Tokenizer, TruncationParams};
use vlm_api::{Error, Identity, Reranker};

use crate::checkpoint::{Checkpoint, Weights};
use crate::encoders::bert::{self, Bert};
use crate::nn::Loader;
use crate::nn::on_pool;
use crate::{LoadError, LoadOptions};

/// A BERT cross-encoder that runs in this process.
///
/// ```no_run
/// use vlm_api::Reranker;
/// use vlm_core::{LoadOptions, LocalReranker};
///
/// let reranker = LocalReranker::load(LocalReranker::DEFAULT, &LoadOptions::default())?;
/// let scores = reranker.relevance("Where may I park?", &["Park in marked bays.", "Fog is wet."])?;
/// assert!(scores[0] > scores[1]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct LocalReranker {
    name: String,
    identity: Identity,
    tokenizer: Tokenizer,
    model: Bert<Cpu>,
    pooler: <Cpu as Kernels>::Linear,
    classifier: <Cpu as Kernels>::Linear,
}

impl LocalReranker {
    /// The reranker that the `roadvqa` command uses unless told otherwise. It reads English.
    pub const DEFAULT: &str = "cross-encoder/ms-marco-MiniLM-L6-v2";

    /// Loads a reranker from a folder, or by its name on the Hugging Face hub.
    pub fn load(name: &str, options: &LoadOptions) -> Result<Self, LoadError> {
        #[derive(Deserialize)]
        struct Config {
            type_vocab_size: usize,
        }
        let (checkpoint, cpu) =
            (Checkpoint::open(name, options)?, Cpu::with_floats(options.precision));
        match checkpoint.architecture()?.as_str() {
            "bert" if checkpoint.json::<Config>("config.json")?.type_vocab_size >= 2 => {}
            other => {
                return Err(
                    checkpoint.unsupported(other, "bert with two token types, as a reranker")
                );
            }
        }
        let root = Loader::new(&cpu, Weights::open(&checkpoint)?);
        let model = Bert::load(&checkpoint, root.weights.at("bert"), cpu)?;
        let mut tokenizer = checkpoint.tokenizer(model.vocabulary)?;
        let truncation =
            TruncationParams { max_length: model.max_tokens, ..TruncationParams::default() };
        (tokenizer.with_truncation(Some(truncation)))
            .map_err(|error| checkpoint.refuse("config.json", &error.to_string()))?;
        let pooler = root.linear("bert.pooler.dense", model.width, model.width)?;
        let classifier = root.linear("classifier", model.width, 1)?;
        root.weights.check_all_used()?;
        let identity = checkpoint.identity(&root.weights, cpu.precision())?;
        Ok(Self { name: checkpoint.name, identity, tokenizer, model, pooler, classifier })
    }

    fn score_batch(&self, batch: &[Encoding]) -> Vec<f32> {
        let cpu = &self.model.kernels;
        let starts = batch
            .iter()
            .scan(0, |next, pair| Some(std::mem::replace(next, *next + pair.len() as u32)));
        let starts =
            Tensor::from_data(TensorData::new(starts.collect(), [batch.len()]), &cpu.device());
        let pooled =
            cpu.linear(self.model.forward(batch).select(0, starts), &self.pooler, None).tanh();
        cpu.linear(pooled, &self.classifier, None).into_data().iter().collect()
    }
}

impl Reranker for LocalReranker {
    fn name(&self) -> &str {
        &self.name
    }

    fn identity(&self) -> Identity {
        self.identity.clone()
    }

    fn relevance(&self, question: &str, passages: &[&str]) -> Result<Vec<f32>, Error> {
        let pairs =
            passages.iter().map(|&passage| self.tokenizer.encode_fast((question, passage), true));
        let pairs: Vec<Encoding> = pairs.collect::<Result<_, _>>().map_err(Error::Other)?;
        Ok(bert::batches(&pairs).flat_map(|batch| on_pool(|| self.score_batch(batch))).collect())
    }
}

impl fmt::Debug for LocalReranker {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("LocalReranker").field("name", &self.name).finish_non_exhaustive()
    }
}
