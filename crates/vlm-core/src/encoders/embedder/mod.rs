mod modules;
mod prompts;

use std::fmt;

use rayon::prelude::*;
use safekeep::Digest;
use safekeep::cache;
use serde::Deserialize;
use serde_json::{Value, json};
use tensor_backend::Cpu;
use tokenizers::{Encoding, Tokenizer, TruncationParams};
use vlm_api::{Embedder, Error, Identity};

use self::modules::Modules;
use self::prompts::Prompts;
use crate::checkpoint::{Checkpoint, Weights};
use crate::encoders::bert::{self, Bert};
use crate::nn::on_pool;
use crate::{LoadError, LoadOptions, Precision};

const TRANSFORMER_FILE: &str = "sentence_bert_config.json";
const MODEL_FILE: &str = "config_sentence_transformers.json";

/// A sentence-transformers model that runs in this process: BERT or MPNet, with its pooling, Dense modules and prompts.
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
    identity: Identity,
    prompts: Prompts,
    lowercases: bool,
    tokenizer: Tokenizer,
    model: Bert<Cpu>,
    modules: Modules,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct TransformerConfig {
    max_seq_length: Option<usize>,
    do_lower_case: bool,
}

impl LocalEmbedder {
    /// The embedder that the `roadvqa` command indexes with unless told otherwise.
    pub const DEFAULT: &str = "sentence-transformers/all-MiniLM-L6-v2";

    /// Loads an embedder from a folder, or by its name on the Hugging Face hub.
    pub fn load(name: &str, options: &LoadOptions) -> Result<Self, LoadError> {
        let checkpoint = Checkpoint::open(name, options)?;
        match checkpoint.architecture()?.as_str() {
            "bert" | "mpnet" => {}
            other => return Err(checkpoint.unsupported(other, "bert and mpnet, as embedders")),
        }
        let weights = Weights::open(&checkpoint)?;
        let model = Bert::load(&checkpoint, weights.clone(), Cpu::new(Precision::F32))?;
        weights.ignore(|name| name.starts_with("pooler."));
        weights.check_all_used()?;
        let settings: Value = checkpoint.optional_json(MODEL_FILE)?.unwrap_or_default();
        let prompts = Prompts::new(&checkpoint, &settings)?;
        let modules = Modules::load(&checkpoint, &model, &settings, &prompts)?;

        let config: TransformerConfig =
            checkpoint.optional_json(TRANSFORMER_FILE)?.unwrap_or_default();
        let max_length = match config.max_seq_length {
            Some(length) => length,
            // Newer versions of sentence-transformers leave it to the tokenizer.
            None => (checkpoint.optional_json::<Value>("tokenizer_config.json")?)
                .and_then(|config| config["model_max_length"].as_f64())
                .map_or(usize::MAX, |length| length as usize),
        };
        let max_length = max_length.min(model.max_tokens);
        if max_length < 3 {
            return Err(
                checkpoint.refuse(TRANSFORMER_FILE, "max_seq_length leaves no room for text")
            );
        }
        let mut tokenizer = checkpoint.tokenizer(model.vocabulary)?;
        (tokenizer
            .with_truncation(Some(TruncationParams { max_length, ..TruncationParams::default() })))
        .map_err(|error| checkpoint.refuse(TRANSFORMER_FILE, &error.to_string()))?;

        // Indexes record this, so it must stay the same from one release to the next.
        let applied = json!([
            max_length,
            config.do_lower_case,
            prompts.default,
            prompts.query,
            prompts.document
        ]);
        let mut configuration = modules.digest.and(applied.to_string());
        for file in ["config.json", "tokenizer.json"] {
            configuration = configuration.and(Digest::of_file(&checkpoint.folder.join(file))?);
        }
        let identity = Identity::default()
            .with("weights", weights.digest()?)
            .with("configuration", configuration);
        let lowercases = config.do_lower_case;
        Ok(Self { name: checkpoint.name, identity, prompts, lowercases, tokenizer, model, modules })
    }

    fn encode(&self, prompt: &str, texts: &[&str]) -> Result<Vec<Encoding>, Error> {
        let sequences = texts.par_iter().map(|text| {
            let text = format!("{prompt}{text}");
            self.tokenizer
                .encode_fast(if self.lowercases { text.to_lowercase() } else { text }, true)
        });
        sequences.collect::<Result<_, _>>().map_err(Error::Other)
    }

    fn embed_after(&self, prompt: &str, texts: &[&str]) -> Result<Vec<Vec<f32>>, Error> {
        let sequences = self.encode(prompt, texts)?;
        let embed = |batch| on_pool(|| self.modules.forward(self.model.forward(batch), batch));
        Ok(bert::batches(&sequences).flat_map(embed).collect())
    }
}

impl Embedder for LocalEmbedder {
    fn name(&self) -> &str {
        &self.name
    }

    fn identity(&self) -> Identity {
        self.identity.clone()
    }

    fn embed(&self, texts: &[&str]) -> Result<Vec<Vec<f32>>, Error> {
        self.embed_after(&self.prompts.default, texts)
    }

    fn embed_queries(&self, texts: &[&str]) -> Result<Vec<Vec<f32>>, Error> {
        self.embed_after(&self.prompts.query, texts)
    }

    fn embed_documents(&self, texts: &[&str]) -> Result<Vec<Vec<f32>>, Error> {
        self.embed_after(&self.prompts.document, texts)
    }

    fn embed_examples(&self, texts: &[&str]) -> Result<Vec<Vec<f32>>, Error> {
        let key = texts.iter().fold(self.identity.digest(), Digest::and);
        let file = cache::section("features").map(|folder| folder.join(format!("{key}.vectors")));
        if let Some(bytes) = file.as_deref().and_then(cache::read).filter(|bytes| !bytes.is_empty())
        {
            let values = |bytes: &[u8]| {
                bytes.as_chunks().0.iter().copied().map(f32::from_le_bytes).collect()
            };
            return Ok(bytes.chunks(bytes.len() / texts.len()).map(values).collect());
        }
        let vectors = self.embed(texts)?;
        let bytes = Vec::from_iter(vectors.iter().flatten().flat_map(|value| value.to_le_bytes()));
        // Without the file, the next run is only slower.
        let _ = file.map(|file| cache::write(&file, &bytes));
        Ok(vectors)
    }

    fn count_tokens(&self, texts: &[&str]) -> Option<usize> {
        Some(self.encode(&self.prompts.default, texts).ok()?.iter().map(Encoding::len).sum())
    }
}

impl fmt::Debug for LocalEmbedder {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("LocalEmbedder").field("name", &self.name).finish_non_exhaustive()
    }
}
