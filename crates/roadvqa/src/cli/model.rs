//! The flags of every command that runs a model.

use std::collections::BTreeMap;
use std::num::NonZero;
use std::path::PathBuf;
use std::time::Duration;

use clap::ValueEnum;
use roadvqa::{Assistant, AssistantBuilder};
use vlm_api::{GenerateOptions, Vlm};
use vlm_core::{Adapter, LoadOptions, LocalVlm};
use vlm_openai::{ApiKey, Server, ServerOptions};

use crate::output;

/// How many questions a local model answers as one batch.
const LOCAL_CONCURRENCY: NonZero<usize> = NonZero::new(8).unwrap();

/// Which model runs in this process, and how.
#[derive(clap::Args, Clone)]
#[command(next_help_heading = "Model")]
pub(crate) struct LocalFlags {
    #[arg(long, value_name = "NAME|DIR", help = format!("A name on the Hugging Face hub or on a server, or a folder [default: the adapter's, the server's only one, or {}]", LocalVlm::DEFAULT))]
    model: Option<String>,
    /// What `train` wrote, or a LoRA adapter that PEFT saved
    #[arg(long, value_name = "DIR")]
    adapter: Option<PathBuf>,
    /// Where the model runs; the GPUs need a build with their features
    #[arg(long, value_enum, default_value_t, ignore_case = true)]
    device: Device,
    /// The number format; auto is int8 on most CPUs, and bf16 on a GPU
    #[arg(long, value_enum, default_value_t, ignore_case = true)]
    precision: Precision,
    /// How finely pictures are seen: low is one tile, high the checkpoint's default, auto follows the picture's size
    #[arg(long, value_enum, default_value_t, ignore_case = true)]
    detail: Detail,
    /// Keep what the vision encoder makes of each picture in this folder, for later runs
    #[arg(long, value_name = "DIR")]
    feature_cache: Option<PathBuf>,
}

// No `Debug`, as the endpoint may hold a key.
#[derive(clap::Args, Clone)]
#[command(next_help_heading = "Model")]
pub(crate) struct ModelFlags {
    #[command(flatten)]
    local: LocalFlags,
    /// Ask an OpenAI-compatible server instead, with any key in OPENAI_API_KEY
    #[arg(long, value_name = "URL", conflicts_with = "adapter")]
    endpoint: Option<String>,
    /// How long the server may take over one request
    #[arg(long, value_name = "SECONDS", default_value_t = ServerOptions::default().timeout.as_secs(), value_parser = clap::value_parser!(u64).range(1..))]
    timeout: u64,
    /// How often a request is repeated after a fault that may pass
    #[arg(long, value_name = "N", default_value_t = ServerOptions::default().retries)]
    retries: u32,
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=1024), help = format!("The most questions that are asked at once [default: {LOCAL_CONCURRENCY}, or {} of a server]", ServerOptions::default().concurrency))]
    concurrency: Option<u16>,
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

#[derive(ValueEnum, Clone, Copy, Debug, Default)]
enum Device {
    #[default]
    Auto,
    Cpu,
    Cuda,
    Wgpu,
}

#[derive(ValueEnum, Clone, Copy, Debug, Default)]
enum Precision {
    #[default]
    Auto,
    F32,
    Bf16,
    Int8,
    Int4,
}

#[derive(ValueEnum, Clone, Copy, Debug, Default)]
enum Detail {
    #[default]
    Auto,
    Low,
    Medium,
    High,
}

impl LocalFlags {
    /// The model's name, and how it is loaded.
    pub(crate) fn resolve(&self) -> anyhow::Result<(String, LoadOptions)> {
        let mut options = load_options();
        options.adapter = self.adapter.as_ref().map(Adapter::open).transpose()?;
        options.feature_cache = self.feature_cache.clone();
        options.device = match self.device {
            Device::Auto => vlm_core::Device::Auto,
            Device::Cpu => vlm_core::Device::Cpu,
            Device::Cuda => vlm_core::Device::Cuda,
            Device::Wgpu => vlm_core::Device::Wgpu,
        };
        options.precision = match self.precision {
            Precision::Auto => vlm_core::Precision::Auto,
            Precision::F32 => vlm_core::Precision::F32,
            Precision::Bf16 => vlm_core::Precision::Bf16,
            Precision::Int8 => vlm_core::Precision::Int8,
            Precision::Int4 => vlm_core::Precision::Int4,
        };
        options.detail = match self.detail {
            Detail::Auto => vlm_core::Detail::Auto,
            Detail::Low => vlm_core::Detail::Low,
            Detail::Medium => vlm_core::Detail::Medium,
            Detail::High => vlm_core::Detail::High,
        };
        let of_adapter = options.adapter.as_ref().and_then(Adapter::base_model);
        Ok((self.model.as_deref().or(of_adapter).unwrap_or(LocalVlm::DEFAULT).to_owned(), options))
    }

    fn load(&self) -> anyhow::Result<LocalVlm> {
        let (name, options) = self.resolve()?;
        Ok(LocalVlm::load(&name, &options)?)
    }
}

/// A second model, which checks or rates what the first wrote.
#[derive(clap::Args)]
pub(crate) struct JudgeFlags {
    /// The model that judges answers
    #[arg(long, value_name = "NAME|DIR")]
    judge: Option<String>,
    /// The OpenAI-compatible server that runs the judge
    #[arg(long, value_name = "URL")]
    judge_endpoint: Option<String>,
}

impl JudgeFlags {
    pub(crate) fn are_given(&self) -> bool {
        self.judge.is_some() || self.judge_endpoint.is_some()
    }

    pub(crate) fn load(&self) -> anyhow::Result<Option<Box<dyn Vlm>>> {
        Ok(match (&self.judge_endpoint, self.judge.as_deref()) {
            (Some(url), name) => Some(connect(url, name, ServerOptions::default())?),
            (None, Some(name)) => Some(Box::new(LocalVlm::load(name, &load_options())?)),
            (None, None) => None,
        })
    }
}

impl ModelFlags {
    pub(crate) fn load(&self) -> anyhow::Result<Box<dyn Vlm>> {
        Ok(self.load_with_settings()?.0)
    }

    /// The model, and what decides its answers besides its name and the decoding.
    pub(crate) fn load_with_settings(
        &self,
    ) -> anyhow::Result<(Box<dyn Vlm>, BTreeMap<String, String>)> {
        let (model, precision): (Box<dyn Vlm>, _) = match &self.endpoint {
            Some(endpoint) => (
                connect(endpoint, self.local.model.as_deref(), self.server_options())?,
                "server".into(),
            ),
            None => {
                let model = self.local.load()?;
                let precision = format!("{:?}", model.precision());
                (Box::new(model), precision)
            }
        };
        let settings = [("precision", precision), ("detail", format!("{:?}", self.local.detail))];
        Ok((model, settings.map(|(name, value)| (name.into(), value.to_lowercase())).into()))
    }

    /// An assistant's start, with a detector that is loaded at the model's precision.
    pub(crate) fn builder(&self, detector: &str) -> anyhow::Result<AssistantBuilder> {
        Ok(Assistant::builder().detector(detector).load_options(self.local.resolve()?.1))
    }

    /// The local model, for what a server cannot do.
    pub(crate) fn load_local(&self, purpose: &str) -> anyhow::Result<LocalVlm> {
        anyhow::ensure!(self.endpoint.is_none(), "{purpose} needs a local model, not --endpoint");
        self.local.load()
    }

    pub(crate) fn concurrency(&self) -> NonZero<usize> {
        let default = if self.endpoint.is_some() {
            ServerOptions::default().concurrency
        } else {
            LOCAL_CONCURRENCY
        };
        self.concurrency.and_then(|given| NonZero::new(given.into())).unwrap_or(default)
    }

    fn server_options(&self) -> ServerOptions {
        let mut options = ServerOptions::default();
        options.timeout = Duration::from_secs(self.timeout);
        options.retries = self.retries;
        options.concurrency = self.concurrency();
        options.max_image_edge = match self.local.detail {
            Detail::Low => 512,
            Detail::Medium => 1024,
            Detail::Auto | Detail::High => 2048,
        };
        options
    }

    pub(crate) fn generate_options(&self) -> GenerateOptions {
        let mut options = GenerateOptions::default().with_max_tokens(self.max_tokens as usize);
        options.temperature = self.temperature;
        options.top_p = self.top_p;
        options.seed = self.seed;
        options
    }
}

/// The named model of a server or else its only one, with any key from the environment.
fn connect(
    endpoint: &str,
    name: Option<&str>,
    mut options: ServerOptions,
) -> anyhow::Result<Box<dyn Vlm>> {
    options.api_key = ApiKey::from_env();
    let server = Server::new(endpoint, options)?;
    let name = name.map_or_else(|| server.only_model(), |name| Ok(name.to_owned()))?;
    Ok(Box::new(server.vlm(name)))
}

/// Default options that show downloads.
pub(crate) fn load_options() -> LoadOptions {
    LoadOptions::default().on_download(output::download_progress())
}
