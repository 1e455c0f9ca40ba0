use std::fmt;

use caf_attention::CafBackend;
#[cfg(any(feature = "cuda", feature = "wgpu"))]
use tensor_backend::gpu;
use tensor_backend::{Cpu, Kernels};
use vlm_api::{Answer, Error, GenerateOptions, Image, OnText, OptionScores, Prompt, Vlm};

use crate::answering::{Answering, Local};
use crate::checkpoint::Checkpoint;
use crate::network::RoadMind;
use crate::{Device, LoadError, LoadOptions, Precision};

/// A vision-language model that runs in this process.
///
/// It keeps the features of the last few pictures and its reading of the last few prompts, so a
/// further question about one is quick. Questions that are asked from several threads at once run
/// as a batch, unless those threads are rayon's. Neither changes an answer.
pub struct LocalVlm {
    model: Box<dyn Local>,
    device: Device,
}

impl LocalVlm {
    /// The model that the `roadvqa` command uses unless told otherwise.
    pub const DEFAULT: &str = "HuggingFaceTB/SmolVLM-500M-Instruct";

    /// Loads a checkpoint from a folder, or by its name on the Hugging Face hub: SmolVLM, SmolVLM2,
    /// InternVL3, Qwen2.5-VL, LLaVA-OneVision or Phi-4-multimodal.
    pub fn load(name: &str, options: &LoadOptions) -> Result<Self, LoadError> {
        let (device, precision) = (options.device.resolve(options.precision)?, options.precision);
        let model = match device {
            #[cfg(feature = "cuda")]
            Device::Cuda => {
                load_on(gpu::on_cuda(0, precision).map_err(LoadError::device)?, name, options)
            }
            #[cfg(feature = "wgpu")]
            Device::Wgpu => {
                load_on(gpu::on_wgpu(0, precision).map_err(LoadError::device)?, name, options)
            }
            _ => load_on(Cpu::new(precision), name, options),
        };
        Ok(Self { model: model?, device })
    }

    /// The precision in use, with [`Precision::Auto`] resolved.
    pub fn precision(&self) -> Precision {
        self.model.precision()
    }

    /// The device in use, with [`Device::Auto`] resolved.
    pub fn device(&self) -> Device {
        self.device
    }

    /// The token ids that the model reads for this prompt, with a placeholder for each picture feature.
    ///
    /// Fails if they leave no room in the context for an answer.
    pub fn tokenize(&self, prompt: &Prompt) -> Result<Vec<u32>, Error> {
        self.model.tokenize(prompt)
    }

    /// The logits of the reply's first token, one for each entry of the vocabulary.
    pub fn logits(&self, prompt: &Prompt) -> Result<Vec<f32>, Error> {
        self.model.logits(prompt)
    }

    /// The prompt's first picture, left bright where the question anchors and darkened elsewhere.
    ///
    /// It needs an adapter with CAF or softmax fusion. Of a tiled picture, the overview's weights are drawn.
    pub fn anchors(&self, prompt: &Prompt) -> Result<Image, Error> {
        self.model.anchors(prompt)
    }
}

fn load_on<K: Kernels<Backend: CafBackend>>(
    kernels: K,
    name: &str,
    options: &LoadOptions,
) -> Result<Box<dyn Local>, LoadError> {
    let model = RoadMind::load(&Checkpoint::open(name, options)?, kernels, options)?;
    let name = match &options.adapter {
        Some(adapter) => format!("{name} with the adapter {}", adapter.digest()?),
        None => name.to_owned(),
    };
    Ok(Box::new(Answering { name, model }))
}

impl Vlm for LocalVlm {
    fn name(&self) -> &str {
        self.model.name()
    }

    fn parameters(&self) -> Option<u64> {
        self.model.parameters()
    }

    fn stream(
        &self,
        prompt: &Prompt,
        options: &GenerateOptions,
        on_text: OnText,
    ) -> Result<Answer, Error> {
        self.model.stream(prompt, options, on_text)
    }

    /// Compares the options' letters as the next token after "Answer:", or after the prompt's own
    /// [`reply_start`](Prompt::reply_start).
    fn score_options(&self, prompt: &Prompt) -> Result<OptionScores, Error> {
        self.model.score_options(prompt)
    }
}

impl fmt::Debug for LocalVlm {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_struct("LocalVlm")
            .field("name", &self.name())
            .field("precision", &self.precision())
            .field("device", &self.device)
            .finish_non_exhaustive()
    }
}
