//! The flags of every command that runs a model.

use std::collections::BTreeMap;
use std::num::NonZero;
use std::time::Duration;

use clap::ValueEnum;
use vlm_api::{GenerateOptions, Vlm};
use vlm_core::{LoadOptions, LocalVlm};
use vlm_openai::{ApiKey, Server, ServerOptions};

use crate::output;

// No `Debug`, as the endpoint may hold a key.
#[derive(clap::Args, Clone)]
#[command(next_help_heading = "Model")]
pub(crate) struct ModelFlags {
    #[arg(long, value_name = "NAME|DIR", help = format!("A name on the Hugging Face hub or on the --endpoint, or a folder [default: {}, or the server's only model]", LocalVlm::DEFAULT))]
    model: Option<String>,
    /// Ask an OpenAI-compatible server instead, with any key in OPENAI_API_KEY
    #[arg(long, value_name = "URL")]
    endpoint: Option<String>,
    /// How long the server may take over one request
    #[arg(long, value_name = "SECONDS", default_value_t = ServerOptions::default().timeout.as_secs(), value_parser = clap::value_parser!(u64).range(1..))]
    timeout: u64,
    /// How often a request is repeated after a fault that may pass
    #[arg(long, value_name = "N", default_value_t = ServerOptions::default().retries)]
    retries: u32,
    /// The most requests that the server gets at once
    #[arg(long, value_name = "N", default_value_t = ServerOptions::default().concurrency.get() as u16, value_parser = clap::value_parser!(u16).range(1..=1024))]
    concurrency: u16,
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

#[derive(ValueEnum, Clone, Copy, Debug, Default)]
enum Device {
    #[default]
    Auto,
    Cpu,
}

#[derive(ValueEnum, Clone, Copy, Debug, Default)]
enum Precision {
    #[default]
    Auto,
    F32,
    Bf16,
}

#[derive(ValueEnum, Clone, Copy, Debug, Default)]
enum Detail {
    #[default]
    Auto,
    Low,
    Medium,
    High,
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
            Some(endpoint) => {
                (connect(endpoint, self.model.as_deref(), self.server_options())?, "server".into())
            }
            None => {
                let model = self.load_local()?;
                let precision = format!("{:?}", model.precision());
                (Box::new(model), precision)
            }
        };
        let settings = [("precision", precision), ("detail", format!("{:?}", self.detail))];
        Ok((model, settings.map(|(name, value)| (name.into(), value.to_lowercase())).into()))
    }

    /// How many questions to ask at once. A local model spreads each one over every core.
    pub(crate) fn concurrency(&self) -> NonZero<usize> {
        let of_server = self.endpoint.as_ref().and(NonZero::new(self.concurrency.into()));
        of_server.unwrap_or(NonZero::<usize>::MIN)
    }

    fn server_options(&self) -> ServerOptions {
        let mut options = ServerOptions::default();
        options.timeout = Duration::from_secs(self.timeout);
        options.retries = self.retries;
        options.concurrency = self.concurrency();
        options.max_image_edge = match self.detail {
            Detail::Low => 512,
            Detail::Medium => 1024,
            Detail::Auto | Detail::High => 2048,
        };
        options
    }

    fn load_local(&self) -> anyhow::Result<LocalVlm> {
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
        Ok(LocalVlm::load(self.model.as_deref().unwrap_or(LocalVlm::DEFAULT), &options)?)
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
pub(crate) fn connect(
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
