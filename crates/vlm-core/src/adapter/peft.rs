//! PEFT's `adapter_config.json`.

use std::collections::BTreeMap;
use std::path::Path;

use serde::Deserialize;
use serde_json::Value;

use crate::LoadError;
use crate::checkpoint::read_json;

/// Settings that change what an adapter computes.
const UNSUPPORTED: [&str; 11] = [
    "alora_invocation_tokens",
    "alpha_pattern",
    "arrow_config",
    "fan_in_fan_out",
    "kasa_config",
    "layer_replication",
    "target_parameters",
    "trainable_token_indices",
    "use_bdlora",
    "use_dora",
    "use_qalora",
];
/// First weights that PEFT takes out of the base model's, so that the adapter fits only what is left.
const REBASING: [&str; 6] = ["astra", "corda", "loftq", "lora_ga", "olora", "pissa"];

#[derive(Clone, Debug, Deserialize)]
pub(super) struct PeftConfig {
    peft_type: String,
    pub(super) base_model_name_or_path: Option<String>,
    pub(super) lora_alpha: Option<f32>,
    #[serde(default)]
    pub(super) use_rslora: bool,
    #[serde(flatten)]
    others: BTreeMap<String, Value>,
}

impl PeftConfig {
    pub(super) fn read(path: &Path) -> Result<Self, LoadError> {
        let config: Self = read_json(path)?;
        let is_set = |key: &&str| match config.others.get(*key) {
            None | Some(Value::Null | Value::Bool(false)) => false,
            Some(Value::Object(entries)) => !entries.is_empty(),
            Some(Value::Array(entries)) => !entries.is_empty(),
            Some(_) => true,
        };
        let start =
            config.others.get("init_lora_weights").and_then(Value::as_str).unwrap_or_default();
        if REBASING.iter().any(|name| start.to_lowercase().starts_with(name)) {
            let reason = format!(
                "`init_lora_weights` is {start}, which changes the base model too; save it from PEFT with `path_initial_model_for_weight_conversion`"
            );
            return Err(LoadError::bad_file(path, reason));
        }
        match UNSUPPORTED.into_iter().find(is_set) {
            _ if !config.peft_type.eq_ignore_ascii_case("lora") => Err(LoadError::bad_file(
                path,
                format!("its peft_type is {}, and only LORA loads", config.peft_type),
            )),
            Some(key) => Err(LoadError::bad_file(path, format!("`{key}` is not supported"))),
            None => Ok(config),
        }
    }
}
