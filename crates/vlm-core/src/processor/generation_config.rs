//! `generation_config.json`.
//!
//! Its length and its sampling settings are only defaults, in place of which the caller always gives options.

use serde::Deserialize;
use serde_json::{Value, json};

use crate::LoadError;
use crate::checkpoint::Checkpoint;

const FILE: &str = "generation_config.json";

#[derive(Deserialize)]
pub(super) struct GenerationConfig {
    eos_token_id: Option<OneOrMany>,
    repetition_penalty: Option<f32>,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum OneOrMany {
    One(u32),
    Many(Vec<u32>),
}

impl GenerationConfig {
    /// Refuses the ways of decoding that are not implemented.
    pub(super) fn load(checkpoint: &Checkpoint) -> Result<Self, LoadError> {
        let neutral = json!({
            "bad_words_ids": [], "begin_suppress_tokens": [], "dola_layers": null, "encoder_no_repeat_ngram_size": 0,
            "encoder_repetition_penalty": 1, "exponential_decay_length_penalty": null, "force_words_ids": [],
            "forced_bos_token_id": null, "forced_eos_token_id": null, "guidance_scale": 1, "min_length": 0,
            "min_new_tokens": 0, "no_repeat_ngram_size": 0, "num_beams": 1, "penalty_alpha": 0, "sequence_bias": [],
            "stop_strings": [], "suppress_tokens": [], "watermarking_config": null,
        });
        checkpoint.require(FILE, &checkpoint.json::<Value>(FILE)?, &neutral)?;
        let config: Self = checkpoint.json(FILE)?;
        if !(config.repetition_penalty().is_normal() && config.repetition_penalty() > 0.0) {
            return Err(checkpoint.refuse(FILE, "repetition_penalty must be above 0"));
        }
        Ok(config)
    }

    pub(super) fn end_tokens(&self) -> Vec<u32> {
        match &self.eos_token_id {
            Some(OneOrMany::One(token)) => vec![*token],
            Some(OneOrMany::Many(tokens)) => tokens.clone(),
            None => Vec::new(),
        }
    }

    pub(super) fn repetition_penalty(&self) -> f32 {
        self.repetition_penalty.unwrap_or(1.0)
    }
}
