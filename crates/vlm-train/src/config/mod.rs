mod file;

use adcot_loss::Reduction;
use caf_attention::{CafOptions, FusionLayerConfig, Kernel, Method, Wiring};
use serde::{Deserialize, Serialize};

use crate::Error;

const NORM_EPSILON: f32 = 1e-6;

/// How a model is trained. The fields are the keys of the TOML file.
///
/// ```
/// let config = vlm_train::Config::from_toml("preset = 'roadmind'\nepochs = 3\n[lora]\nrank = 8")?;
/// assert_eq!((config.epochs, config.lora.rank), (3, 8));
/// # Ok::<(), vlm_train::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Config {
    /// Which weights change.
    pub tuning: Tuning,
    /// What is learned of a single choice.
    pub choices: Choices,
    /// The passes over the samples.
    pub epochs: usize,
    /// The samples in a step, over all workers.
    pub batch_size: usize,
    /// AdamW's rate at its peak.
    pub learning_rate: f64,
    /// The share of the steps over which the rate rises. It then falls to zero along a cosine.
    pub warmup: f64,
    /// AdamW's decay, for matrices only.
    pub weight_decay: f64,
    /// A longer gradient is shortened to this. Zero turns that off.
    pub max_gradient_norm: f64,
    /// A sample with more tokens is named and left out.
    pub max_tokens: usize,
    /// The share of the scenes that is held out, to be scored after each epoch.
    pub validation: f64,
    /// Whether each epoch has its own order of samples.
    pub shuffle: bool,
    /// Whether the samples about one picture stay together in that order, so that a step reads their common start once.
    pub share_prefixes: bool,
    /// Decides the first weights, the order, the validation scenes and the dropout.
    pub seed: u64,
    /// A step's samples run in groups of about this many tokens, whose gradients add up. Less takes less memory.
    pub micro_batch_tokens: usize,
    /// Keep only each layer's input, and compute the rest again. It takes half as long again, in far less memory.
    pub activation_checkpointing: bool,
    /// The steps between two checkpoints.
    pub checkpoint_every: usize,
    /// The copies of the model that share each step, each on a GPU of its own, or all on the CPU.
    pub workers: usize,
    /// For [`Tuning::Lora`].
    pub lora: Lora,
    /// RoadMind's layer between the projector and the decoder.
    pub fusion: Fusion,
    /// For samples that have a teacher.
    pub adcot: AdCot,
}

/// Which weights change. The vision encoder's never do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Tuning {
    /// Low-rank additions to the linear layers of the projector and of the decoder's blocks.
    Lora,
    /// Those layers themselves, and the decoder's norms, embeddings and head.
    Full,
}

/// The reply that is learned for a single choice. Several right options are always learned as letters.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Choices {
    /// The right option's text, which a small model learns from far fewer samples.
    Text,
    /// Its letter.
    Letter,
}

/// Each layer gets `alpha / rank · B · A`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Lora {
    /// The rows of A.
    pub rank: usize,
    /// The scale, times the rank.
    pub alpha: f32,
    /// The share of A's inputs that is zeroed.
    pub dropout: f32,
}

/// The fusion layer.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Fusion {
    /// The kind of fusion.
    pub method: FusionMethod,
    /// Where the fused tokens go.
    pub wiring: Wiring,
    /// The layer's own peak rate. It starts from nothing, and so has further to go than the model.
    pub learning_rate: f64,
    /// Whether words and features are scaled to one length before they are projected. A run that starts from an adapter
    /// does as the adapter did.
    pub norm: bool,
    /// The number of heads, which must divide the decoder's width.
    pub heads: usize,
    /// CAF's function φ.
    pub kernel: Kernel,
    /// The mixtures of features that Linformer attends to.
    pub linformer_rank: usize,
    /// The most features that Linformer takes.
    pub linformer_features: usize,
}

/// CAF, and the fusions that RoadSceneVQA compares it with.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum FusionMethod {
    /// No layer, as in the pretrained model. Only such an adapter can be merged, or used by PEFT.
    Concat,
    /// CogniAnchor Fusion.
    Caf,
    /// Softmax cross-attention.
    Softmax,
    /// Linformer's cross-attention.
    Linformer,
    /// CAF with the picture as the query.
    ImageAsQuery,
}

/// How a teacher's reasoning and answer are used.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct AdCot {
    /// The share of the samples, drawn anew in each epoch, whose question is followed by the reasoning.
    pub reasoning: f64,
    /// Whether there is a hard loss, on the samples' own answers.
    pub ground_truth: bool,
    /// Whether there is a soft loss, on the teacher's conclusive answers.
    pub conclusive_answer: bool,
    /// Where the soft loss is taken.
    pub along: Alignment,
    /// How each loss is combined over a step's tokens.
    pub reduction: Reduction,
    /// The peak rate of each log σ, which must move by about 1 early in the run.
    pub sigma_learning_rate: f64,
}

/// The answer along which the student is compared with the teacher.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Alignment {
    /// The teacher's own, so that both distributions follow the same prefix.
    Teacher,
    /// The sample's, over the positions that both answers have, as in the paper.
    GroundTruth,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            tuning: Tuning::Lora,
            choices: Choices::Text,
            epochs: 3,
            batch_size: 4,
            learning_rate: 3e-4,
            warmup: 0.03,
            weight_decay: 0.05,
            max_gradient_norm: 1.0,
            max_tokens: 16_384,
            validation: 0.05,
            shuffle: true,
            share_prefixes: true,
            seed: 0,
            micro_batch_tokens: 320,
            activation_checkpointing: false,
            checkpoint_every: 50,
            workers: 1,
            lora: Lora::default(),
            fusion: Fusion::default(),
            adcot: AdCot::default(),
        }
    }
}

impl Default for Lora {
    fn default() -> Self {
        Self { rank: 16, alpha: 32.0, dropout: 0.0 }
    }
}

impl Default for Fusion {
    fn default() -> Self {
        Self {
            method: FusionMethod::Concat,
            wiring: Wiring::Gated,
            learning_rate: 1e-3,
            norm: true,
            heads: 8,
            kernel: Kernel::Identity,
            linformer_rank: 32,
            linformer_features: 4096,
        }
    }
}

impl Default for AdCot {
    fn default() -> Self {
        Self {
            reasoning: 0.5,
            ground_truth: true,
            conclusive_answer: true,
            along: Alignment::Teacher,
            reduction: Reduction::Mean,
            sigma_learning_rate: 0.1,
        }
    }
}

impl Config {
    /// The names that [`preset`](Self::preset) knows.
    pub const PRESETS: [&str; 3] = ["lora", "roadmind", "paper"];

    /// `lora` is the default, `roadmind` adds gated CAF to it, and `paper` is RoadSceneVQA's recipe.
    pub fn preset(name: &str) -> Result<Self, Error> {
        let caf = Fusion { method: FusionMethod::Caf, ..Fusion::default() };
        match name.to_lowercase().as_str() {
            "lora" => Ok(Self::default()),
            "roadmind" => Ok(Self { fusion: caf, ..Self::default() }),
            "paper" => Ok(Self {
                tuning: Tuning::Full,
                choices: Choices::Letter,
                epochs: 1,
                batch_size: 4,
                learning_rate: 1e-5,
                activation_checkpointing: true,
                checkpoint_every: 200,
                fusion: Fusion { wiring: Wiring::Replace, ..caf },
                adcot: AdCot {
                    reasoning: 1.0,
                    along: Alignment::GroundTruth,
                    reduction: Reduction::Sum,
                    ..AdCot::default()
                },
                ..Self::default()
            }),
            _ => Err(Error::setting(format!(
                "there is no preset `{name}`; there are {}",
                Self::PRESETS.join(", ")
            ))),
        }
    }

    /// How a run goes on from a checkpoint of version 1, which had one rate, no norm, and every sample on its own.
    pub(crate) fn in_version_1(&self) -> Self {
        let mut config = self.clone();
        (config.share_prefixes, config.fusion.norm) = (false, false);
        config.fusion.learning_rate = self.learning_rate;
        config.adcot.sigma_learning_rate = self.learning_rate;
        config
    }

    /// Without the settings that change only time and memory, and so may differ when a run resumes.
    pub(crate) fn essence(&self) -> Self {
        Self {
            micro_batch_tokens: 0,
            activation_checkpointing: false,
            checkpoint_every: 1,
            workers: 1,
            ..self.clone()
        }
    }
}

impl Fusion {
    pub(crate) fn layer(&self, width: usize) -> Option<FusionLayerConfig> {
        let method = match self.method {
            FusionMethod::Concat => return None,
            FusionMethod::Caf => Method::CogniAnchor,
            FusionMethod::Softmax => Method::Softmax,
            FusionMethod::Linformer => {
                Method::Linformer { max_tokens: self.linformer_features, rank: self.linformer_rank }
            }
            FusionMethod::ImageAsQuery => Method::ImageAsQuery,
        };
        let layer = FusionLayerConfig::new(width)
            .with_heads(self.heads)
            .with_method(method)
            .with_wiring(self.wiring)
            .with_norm_epsilon(self.norm.then_some(NORM_EPSILON));
        Some(layer.with_caf(CafOptions::default().with_kernel(self.kernel)))
    }
}
