use std::fmt;

use tensor_backend::{Cpu, Kernels};
use tokenizers::{Encoding, Tokenizer, TruncationDirection, TruncationParams};
use vlm_api::{Error, Identity, Reader};

use crate::checkpoint::{Checkpoint, Weights};
use crate::encoders::t5::T5;
use crate::nn::on_pool;
use crate::nn::{Loader, rounded_weights_folder};
use crate::{LoadError, LoadOptions};

/// The length that Flan-T5 is meant for. A longer prompt loses its start, since its question comes last.
const MAX_PROMPT_TOKENS: usize = 512;
/// A longer reply is judged by its start.
const MAX_REPLY_TOKENS: usize = 64;
/// Bounds the logits that are alive at once.
const BATCH_PROMPTS: usize = 8;

/// A Flan-T5 model that runs in this process, on the CPU.
///
/// ```no_run
/// use vlm_api::Reader;
/// use vlm_core::{LoadOptions, LocalReader};
///
/// let reader = LocalReader::load(LocalReader::DEFAULT, &LoadOptions::default())?;
/// let scores = reader.log_likelihoods(&["Stop at red. When do I stop?"], &["at red", "at green"])?;
/// assert!(scores[0][0] > scores[0][1]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct LocalReader {
    name: String,
    identity: Identity,
    tokenizer: Tokenizer,
    model: T5<Cpu>,
}

impl LocalReader {
    /// The reader that the `roadvqa` command uses unless told otherwise. It reads English.
    pub const DEFAULT: &str = "google/flan-t5-base";

    /// Loads a reader from a folder, or by its name on the Hugging Face hub.
    pub fn load(name: &str, options: &LoadOptions) -> Result<Self, LoadError> {
        let checkpoint = Checkpoint::open(name, options)?;
        match checkpoint.architecture()?.as_str() {
            "t5" => {}
            other => return Err(checkpoint.unsupported(other, "t5, as a reader")),
        }
        let (cpu, weights) = (Cpu::new(options.precision), Weights::open(&checkpoint)?);
        let cache = rounded_weights_folder(weights.digest()?);
        let root = Loader { cache: cache.as_ref(), ..Loader::new(&cpu, weights) };
        let model = T5::load(&checkpoint, &root)?;
        let mut tokenizer = checkpoint.tokenizer(model.vocabulary)?;
        let truncation = TruncationParams {
            max_length: MAX_PROMPT_TOKENS,
            direction: TruncationDirection::Left,
            ..TruncationParams::default()
        };
        (tokenizer.with_truncation(Some(truncation)))
            .map_err(|error| checkpoint.refuse("tokenizer.json", &error.to_string()))?;
        if !tokenizer.encode_fast("", true).is_ok_and(|empty| !empty.is_empty()) {
            return Err(checkpoint.refuse("tokenizer.json", "it adds no token that ends a text"));
        }
        root.weights.check_all_used()?;
        let identity = checkpoint.identity(&root.weights, cpu.precision())?;
        Ok(Self { name: checkpoint.name, identity, tokenizer, model })
    }

    fn encode(&self, texts: &[&str]) -> Result<Vec<Encoding>, Error> {
        let encode = |&text: &&str| self.tokenizer.encode_fast(text, true).map_err(Error::Other);
        texts.iter().map(encode).collect()
    }
}

impl Reader for LocalReader {
    fn name(&self) -> &str {
        &self.name
    }

    fn identity(&self) -> Identity {
        self.identity.clone()
    }

    fn log_likelihoods(&self, prompts: &[&str], replies: &[&str]) -> Result<Vec<Vec<f32>>, Error> {
        if replies.is_empty() {
            return Ok(vec![Vec::new(); prompts.len()]);
        }
        let (prompts, replies) = (self.encode(prompts)?, self.encode(replies)?);
        let prompts: Vec<&[u32]> = prompts.iter().map(Encoding::get_ids).collect();
        let replies: Vec<&[u32]> = (replies.iter())
            .map(|reply| &reply.get_ids()[..reply.len().min(MAX_REPLY_TOKENS)])
            .collect();
        let mut scores = Vec::new();
        for batch in prompts.chunks(BATCH_PROMPTS) {
            let scored = on_pool(|| self.model.log_likelihoods(batch, &replies));
            scores.extend(scored.map_err(Error::other)?);
        }
        Ok(scores)
    }
}

impl fmt::Debug for LocalReader {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("LocalReader").field("name", &self.name).finish_non_exhaustive()
    }
}
