//! The flags of every command that runs a model.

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
    #[command(flatten)]
    device: DeviceFlag,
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
    #[command(flatten)]
    connection: ConnectionFlags,
    /// The most tokens in an answer
    #[arg(long, value_name = "N", default_value_t = GenerateOptions::default().max_tokens as u32, value_parser = clap::value_parser!(u32).range(1..))]
    max_tokens: u32,
    /// Zero takes the likeliest token; higher values sample more freely
    #[arg(long, value_name = "T", default_value_t = GenerateOptions::default().temperature)]
    temperature: f32,
    /// Sample only from the likeliest tokens that hold this much probability
    #[arg(long, value_name = "P", default_value_t = GenerateOptions::default().top_p)]
    top_p: f32,
    /// End the model's reply before this text; repeat for several
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    stop: Vec<String>,
    /// Above 1, tokens that were already seen grow less likely [default: the model's own]
    #[arg(long, value_name = "FACTOR")]
    repetition_penalty: Option<f32>,
    /// The same seed gives the same result
    #[arg(long, value_name = "N", default_value_t = GenerateOptions::default().seed)]
    pub(crate) seed: u64,
}

// For the commands that answer a person. Those that measure a model have no detector by default.
#[derive(clap::Args)]
pub(crate) struct DetectorFlag {
    /// The detector that finds road users and lights: default, none, or a hub name or folder
    #[arg(id = "detector", long, value_name = "NAME|DIR", default_value = "default")]
    pub(crate) name: String,
}

#[derive(clap::Args, Clone, Copy)]
struct DeviceFlag {
    /// Where models run; the GPUs need a build with their features
    #[arg(long, value_enum, default_value_t, ignore_case = true)]
    device: Device,
}

#[derive(clap::Args, Clone, Copy)]
struct ConnectionFlags {
    /// How long a server may take over one request
    #[arg(long, value_name = "SECONDS", default_value_t = ServerOptions::default().timeout.as_secs(), value_parser = clap::value_parser!(u64).range(1..))]
    timeout: u64,
    /// How often a request is repeated after a fault that may pass
    #[arg(long, value_name = "N", default_value_t = ServerOptions::default().retries)]
    retries: u32,
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=1024), help = format!("The most questions that are asked at once [default: {LOCAL_CONCURRENCY}, or {} of a server]", ServerOptions::default().concurrency))]
    concurrency: Option<u16>,
}

/// How any model is run or reached, which holds for a judge as for the model that it judges.
#[derive(clap::Args, Clone)]
pub(crate) struct RuntimeFlags {
    #[command(flatten)]
    device: DeviceFlag,
    #[command(flatten)]
    connection: ConnectionFlags,
    /// The server that `OPENAI_API_KEY` is meant for, if the command names one for its main model.
    #[arg(skip)]
    main_endpoint: Option<String>,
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

impl DeviceFlag {
    fn chosen(self) -> vlm_core::Device {
        match self.device {
            Device::Auto => vlm_core::Device::Auto,
            Device::Cpu => vlm_core::Device::Cpu,
            Device::Cuda => vlm_core::Device::Cuda,
            Device::Wgpu => vlm_core::Device::Wgpu,
        }
    }
}

impl ConnectionFlags {
    fn concurrency(self, is_served: bool) -> NonZero<usize> {
        let default =
            if is_served { ServerOptions::default().concurrency } else { LOCAL_CONCURRENCY };
        self.concurrency.and_then(|given| NonZero::new(given.into())).unwrap_or(default)
    }

    fn server_options(self, api_key: Option<ApiKey>) -> ServerOptions {
        let mut options = ServerOptions::default().on_warning(|warning| output::warn([warning]));
        options.api_key = api_key;
        options.timeout = Duration::from_secs(self.timeout);
        options.retries = self.retries;
        options.concurrency = self.concurrency(true);
        options
    }
}

impl LocalFlags {
    /// The model's name, and how it is loaded.
    pub(crate) fn resolve(&self) -> anyhow::Result<(String, LoadOptions)> {
        let mut options = load_options();
        options.adapter = self.adapter.as_ref().map(Adapter::open).transpose()?;
        options.feature_cache = self.feature_cache.clone();
        options.device = self.device.chosen();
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
    /// The OpenAI-compatible server that runs the judge, with any key in ROADVQA_JUDGE_API_KEY
    #[arg(long, value_name = "URL")]
    judge_endpoint: Option<String>,
}

impl JudgeFlags {
    pub(crate) fn are_given(&self) -> bool {
        self.judge.is_some() || self.judge_endpoint.is_some()
    }

    pub(crate) fn load(&self, runtime: &RuntimeFlags) -> anyhow::Result<Option<Box<dyn Vlm>>> {
        Ok(match (&self.judge_endpoint, self.judge.as_deref()) {
            (Some(url), name) => {
                let shares_key = runtime
                    .main_endpoint
                    .as_ref()
                    .is_none_or(|main| Server::share_origin(main, url));
                let key = ApiKey::from_variable("ROADVQA_JUDGE_API_KEY")
                    .or(ApiKey::from_env().filter(|_| shares_key));
                Some(connect(url, name, runtime.connection.server_options(key))?)
            }
            (None, Some(name)) => {
                let mut options = load_options();
                options.device = runtime.device.chosen();
                Some(Box::new(LocalVlm::load(name, &options)?))
            }
            (None, None) => None,
        })
    }

    pub(crate) fn concurrency(&self, runtime: &RuntimeFlags) -> NonZero<usize> {
        runtime.connection.concurrency(self.judge_endpoint.is_some())
    }
}

impl ModelFlags {
    pub(crate) fn load(&self) -> anyhow::Result<Box<dyn Vlm>> {
        let Some(endpoint) = &self.endpoint else { return Ok(Box::new(self.local.load()?)) };
        let mut options = self.connection.server_options(ApiKey::from_env());
        options.max_image_edge = match self.local.detail {
            Detail::Low => 512,
            Detail::Medium => 1024,
            Detail::Auto | Detail::High => 2048,
        };
        connect(endpoint, self.local.model.as_deref(), options)
    }

    /// For a question that may be answered without the model.
    pub(crate) fn load_lazily(&self) -> anyhow::Result<Box<dyn Vlm>> {
        if self.endpoint.is_some() {
            return self.load();
        }
        let (name, options) = self.local.resolve()?;
        Ok(Box::new(vlm_core::Lazy::vlm(&name, &options)?))
    }

    pub(crate) fn runtime(&self) -> RuntimeFlags {
        RuntimeFlags {
            device: self.local.device,
            connection: self.connection,
            main_endpoint: self.endpoint.clone(),
        }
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
        self.connection.concurrency(self.endpoint.is_some())
    }

    pub(crate) fn generate_options(&self) -> GenerateOptions {
        let mut options = GenerateOptions::default().with_max_tokens(self.max_tokens as usize);
        options.temperature = self.temperature;
        options.top_p = self.top_p;
        options.seed = self.seed;
        options.stop.clone_from(&self.stop);
        options.repetition_penalty = self.repetition_penalty;
        options
    }
}

/// The named model of a server or else its only one.
fn connect(
    endpoint: &str,
    name: Option<&str>,
    options: ServerOptions,
) -> anyhow::Result<Box<dyn Vlm>> {
    let server = Server::new(endpoint, options)?;
    let name = name.map_or_else(|| server.only_model(), |name| Ok(name.to_owned()))?;
    Ok(Box::new(server.vlm(name)))
}

/// Default options that show downloads.
pub(crate) fn load_options() -> LoadOptions {
    LoadOptions::default().on_download(output::download_progress())
}
