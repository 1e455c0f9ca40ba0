//! What sentence-transformers does after the encoder: it pools the tokens, and may pass the result through layers.

use std::num::NonZeroUsize;

use burn::tensor::{Tensor, TensorData};
use safekeep::Digest;
use serde::Deserialize;
use serde_json::{Value, json};
use tensor_backend::{Cpu, Kernels, Rows};
use tokenizers::Encoding;

use super::Prompts;
use crate::LoadError;
use crate::checkpoint::{Checkpoint, Weights, is_plain_name};
use crate::encoders::bert::Bert;
use crate::nn::Loader;

const LIST: &str = "modules.json";

pub(super) struct Modules {
    /// Of all that they compute.
    pub(super) digest: Digest,
    kernels: Cpu,
    pooling: Pooling,
    layers: Vec<Dense>,
    /// How many of a vector's first values are kept.
    kept: usize,
}

#[derive(Clone, Copy)]
enum Pooling {
    Mean,
    FirstToken,
}

struct Dense {
    linear: <Cpu as Kernels>::Linear,
    has_tanh: bool,
}

#[derive(Deserialize)]
struct Listed {
    path: String,
    /// Its Python class.
    r#type: String,
}

impl Modules {
    /// `settings` is the model's `config_sentence_transformers.json`.
    pub(super) fn load(
        checkpoint: &Checkpoint,
        encoder: &Bert<Cpu>,
        settings: &Value,
        prompts: &Prompts,
    ) -> Result<Self, LoadError> {
        let listed: Vec<Listed> = checkpoint.optional_json(LIST)?.unwrap_or_default();
        let mut modules: Vec<(&str, &str)> = (listed.iter())
            .map(|module| {
                (module.r#type.rsplit('.').next().unwrap_or_default(), module.path.as_str())
            })
            .collect();
        // Vectors are normalised in any case.
        modules.pop_if(|(class, _)| *class == "Normalize");
        let (pooling_folder, dense) = match &modules[..] {
            [] => ("1_Pooling", &[][..]),
            [("Transformer", ""), ("Pooling", folder), rest @ ..]
                if is_plain_name(folder)
                    && rest
                        .iter()
                        .all(|&(class, folder)| class == "Dense" && is_plain_name(folder)) =>
            {
                (*folder, rest)
            }
            _ => {
                let classes: Vec<&str> = modules.iter().map(|&(class, _)| class).collect();
                let reason = format!(
                    "it lists {}; supported: Transformer, Pooling, any Dense, Normalize",
                    classes.join(", ")
                );
                return Err(checkpoint.refuse(LIST, &reason));
            }
        };

        let pooling = Pooling::load(checkpoint, &format!("{pooling_folder}/config.json"), prompts)?;
        let (mut width, mut digest, mut layers) =
            (encoder.width, Digest::of([pooling as u8]), Vec::new());
        for (_, folder) in dense {
            let (layer, weights);
            (layer, width, weights) = Dense::load(checkpoint, folder, &encoder.kernels, width)?;
            digest = digest.and(weights).and([u8::from(layer.has_tanh)]);
            layers.push(layer);
        }
        let kept =
            settings["truncate_dim"].as_u64().map_or(width, |kept| (kept as usize).clamp(1, width));
        Ok(Self {
            digest: digest.and(kept.to_string()),
            kernels: encoder.kernels,
            pooling,
            layers,
            kept,
        })
    }

    /// A vector of length 1 for each text, from the states of all their tokens.
    pub(super) fn forward(&self, states: Rows<Cpu>, texts: &[Encoding]) -> Vec<Vec<f32>> {
        let [_, width] = states.dims();
        let states: Vec<f32> = states.into_data().into_vec().expect("the states are f32");
        let (mut pooled, mut rest) = (vec![0.0; texts.len() * width], &states[..]);
        for (tokens, pooled) in texts.iter().zip(pooled.chunks_mut(width)) {
            let own;
            (own, rest) = rest.split_at(tokens.len() * width);
            let count = if let Pooling::Mean = self.pooling { tokens.len() } else { 1 };
            for row in own.chunks(width).take(count) {
                pooled.iter_mut().zip(row).for_each(|(sum, value)| *sum += value);
            }
            pooled.iter_mut().for_each(|sum| *sum /= count.max(1) as f32);
        }

        let pooled = Tensor::from_data(
            TensorData::new(pooled, [texts.len(), width]),
            &self.kernels.device(),
        );
        let vectors = self.layers.iter().fold(pooled, |input, Dense { linear, has_tanh }| {
            let output = self.kernels.linear(input, linear, None);
            if *has_tanh { output.tanh() } else { output }
        });
        let [_, width] = vectors.dims();
        let vectors: Vec<f32> = vectors.into_data().into_vec().expect("the vectors are f32");
        vectors.chunks(width).map(|vector| normalised(&vector[..self.kept])).collect()
    }
}

fn normalised(vector: &[f32]) -> Vec<f32> {
    let length =
        vector.iter().map(|value| value * value).sum::<f32>().sqrt().max(f32::MIN_POSITIVE);
    vector.iter().map(|value| value / length).collect()
}

impl Pooling {
    fn load(checkpoint: &Checkpoint, file: &str, prompts: &Prompts) -> Result<Self, LoadError> {
        let config: Value = checkpoint.json(file)?;
        if *prompts != Prompts::default() {
            checkpoint.require(file, &config, &json!({"include_prompt": true}))?;
        }
        // Older versions have a flag for each mode.
        let flags = config.as_object().into_iter().flatten().filter(|(_, value)| **value == true);
        let mut modes: Vec<&str> =
            flags.filter_map(|(key, _)| key.strip_prefix("pooling_mode_")).collect();
        modes.extend(config["pooling_mode"].as_str());
        match modes[..] {
            ["mean" | "mean_tokens"] => Ok(Self::Mean),
            ["cls" | "cls_token"] => Ok(Self::FirstToken),
            _ => Err(checkpoint
                .refuse(file, "only mean pooling, or the first token alone, is supported")),
        }
    }
}

impl Dense {
    /// The layer, its number of outputs, and the digest of its weights.
    fn load(
        checkpoint: &Checkpoint,
        folder: &str,
        kernels: &Cpu,
        inputs: usize,
    ) -> Result<(Self, usize, Digest), LoadError> {
        #[derive(Deserialize)]
        struct Config {
            out_features: NonZeroUsize,
            activation_function: String,
        }
        let file = format!("{folder}/config.json");
        let Config { out_features, activation_function } = checkpoint.json(&file)?;
        let fixed = json!({"module_input_name": "sentence_embedding", "use_residual": false});
        checkpoint.require(&file, &checkpoint.json(&file)?, &fixed)?;
        let has_tanh = match activation_function.rsplit('.').next() {
            Some("Tanh") => true,
            Some("Identity") => false,
            _ => {
                return Err(checkpoint.refuse(
                    &file,
                    &format!("the activation {activation_function} is not supported"),
                ));
            }
        };
        let weights =
            Weights::from_file(&checkpoint.file(&[&format!("{folder}/model.safetensors")])?)?;
        let linear =
            Loader::new(kernels, weights.clone()).linear("linear", inputs, out_features.get())?;
        weights.check_all_used()?;
        Ok((Self { linear, has_tanh }, out_features.get(), weights.digest()?))
    }
}
