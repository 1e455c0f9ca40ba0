//! The prefixes that an embedder was trained to have before its texts.

use serde_json::Value;

use crate::LoadError;
use crate::checkpoint::Checkpoint;

#[derive(Default, PartialEq)]
pub(super) struct Prompts {
    /// For texts that are compared with their like.
    pub(super) default: String,
    pub(super) query: String,
    pub(super) document: String,
}

impl Prompts {
    /// `settings` is the model's `config_sentence_transformers.json`.
    pub(super) fn new(checkpoint: &Checkpoint, settings: &Value) -> Result<Self, LoadError> {
        let first_of = |names: &[&str]| {
            let mut given = names.iter().filter_map(|&name| settings["prompts"][name].as_str());
            given.find(|prompt| !prompt.is_empty()).unwrap_or_default().to_owned()
        };
        let prompts = Self {
            default: first_of(settings["default_prompt_name"].as_str().as_slice()),
            query: first_of(&["query"]),
            document: first_of(&["document", "passage", "corpus"]),
        };
        if prompts != Self::default() || !is_e5(checkpoint)? {
            return Ok(prompts);
        }
        Ok(Self {
            default: "query: ".into(),
            query: "query: ".into(),
            document: "passage: ".into(),
        })
    }
}

/// E5 needs prefixes that only its model card gives, so it is known by its name.
fn is_e5(checkpoint: &Checkpoint) -> Result<bool, LoadError> {
    let config: Value = checkpoint.json("config.json")?;
    let names = [checkpoint.name.as_str(), config["_name_or_path"].as_str().unwrap_or_default()];
    Ok(names.map(str::to_lowercase).iter().any(|name| {
        ["e5-small", "e5-base", "e5-large"]
            .iter()
            .any(|model| name.replace('_', "-").contains(model))
    }))
}
