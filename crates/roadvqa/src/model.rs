//! The flags of every command that runs a model.

use clap::ValueEnum;
use serde::Serialize;
use vlm_api::{GenerateOptions, Vlm};
use vlm_core::{LoadOptions, LocalVlm};

use crate::output;

#[derive(clap::Args, Clone, Debug, Serialize)]
#[command(next_help_heading = "Model")]
pub(crate) struct ModelFlags {
    /// A name on the Hugging Face hub, or a folder
    #[arg(long, value_name = "NAME|DIR", default_value = LocalVlm::DEFAULT)]
    model: String,
    /// Where the model runs
    #[arg(long, value_enum, default_value_t, ignore_case = true)]
    device: Device,
    /// The number format; auto is bf16 where the CPU multiplies it, and otherwise f32
    #[arg(long, value_enum, default_value_t, ignore_case = true)]
    precision: Precision,
    /// How finely pictures are seen: low is one tile, high the checkpoint's default, auto follows the picture's size
    #[arg(long, value_enum, default_value_t, ignore_case = true)]
    detail: Detail,
    /// The most tokens in an answer
    #[arg(long, value_name = "N", default_value_t = GenerateOptions::default().max_tokens as u32, value_parser = clap::value_parser!(u32).range(1..))]
    max_tokens: u32,
    /// Zero takes the likeliest token; higher values sample more freely
    #[arg(long, value_name = "T", default_value_t = GenerateOptions::default().temperature)]
    temperature: f32,
    /// Sample only from the likeliest tokens that hold this much probability
    #[arg(long, value_name = "P", default_value_t = GenerateOptions::default().top_p)]
    top_p: f32,
    /// The same seed gives the same result
    #[arg(long, value_name = "N", default_value_t = GenerateOptions::default().seed)]
    pub(crate) seed: u64,
}

#[derive(ValueEnum, Clone, Copy, Debug, Default, Serialize)]
#[serde(rename_all = "lowercase")]
enum Device {
    #[default]
    Auto,
    Cpu,
}

#[derive(ValueEnum, Clone, Copy, Debug, Default, Serialize)]
#[serde(rename_all = "lowercase")]
enum Precision {
    #[default]
    Auto,
    F32,
    Bf16,
}

#[derive(ValueEnum, Clone, Copy, Debug, Default, Serialize)]
#[serde(rename_all = "lowercase")]
enum Detail {
    #[default]
    Auto,
    Low,
    Medium,
    High,
}

impl ModelFlags {
    pub(crate) fn load(&self) -> anyhow::Result<Box<dyn Vlm>> {
        let mut options = load_options();
        options.precision = match self.precision {
            Precision::Auto => vlm_core::Precision::Auto,
            Precision::F32 => vlm_core::Precision::F32,
            Precision::Bf16 => vlm_core::Precision::Bf16,
        };
        options.detail = match self.detail {
            Detail::Auto => vlm_core::Detail::Auto,
            Detail::Low => vlm_core::Detail::Low,
            Detail::Medium => vlm_core::Detail::Medium,
            Detail::High => vlm_core::Detail::High,
        };
        Ok(Box::new(LocalVlm::load(&self.model, &options)?))
    }

    pub(crate) fn generate_options(&self) -> GenerateOptions {
        let mut options = GenerateOptions::default().with_max_tokens(self.max_tokens as usize);
        options.temperature = self.temperature;
        options.top_p = self.top_p;
        options.seed = self.seed;
        options
    }
}

/// Default options that show downloads.
pub(crate) fn load_options() -> LoadOptions {
    LoadOptions::default().on_download(output::download_progress())
}
