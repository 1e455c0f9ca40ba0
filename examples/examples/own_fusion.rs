//! Trains a model with a fusion layer of your own, and then asks it.
//!
//!     cargo run --release -p roadvqa-examples --example own_fusion -- train.jsonl OUT [MODEL]

use anyhow::bail;
use burn::nn::{Initializer, Linear, LinearConfig};
use burn::tensor::Tensor;
use caf_attention::CafBackend;
use datasets::Sample;
use vlm_api::{GenerateOptions, Vlm};
use vlm_core::{Adapter, CustomFusion, Detail, FusionDesign, LocalVlm};
use vlm_train::TrainOptions;

/// FiLM (Perez and others, 2018): the question scales each channel of the picture's features.
struct Film;

impl FusionDesign for Film {
    type Layer<B: CafBackend> = Linear<B>;

    fn name(&self) -> &str {
        "film"
    }

    fn init<B: CafBackend>(&self, width: usize, device: &B::Device) -> Linear<B> {
        // At zero, the pretrained model is unchanged.
        LinearConfig::new(width, width).with_initializer(Initializer::Zeros).init(device)
    }

    fn forward<B: CafBackend>(
        layer: &Linear<B>,
        words: Tensor<B, 2>,
        features: Tensor<B, 2>,
    ) -> [Tensor<B, 2>; 2] {
        let scales = layer.forward(words.clone().mean_dim(0)) + 1.0;
        [words, features * scales]
    }
}

fn main() -> anyhow::Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [dataset, out, model @ ..] = &arguments[..] else { bail!("give DATASET OUT [MODEL]") };
    let samples: Vec<Sample> =
        datasets::open(dataset, &Default::default())?.collect::<Result<_, _>>()?;

    let mut options = TrainOptions::new(
        model.first().map_or("HuggingFaceTB/SmolVLM-256M-Instruct", String::as_str),
    );
    (options.load.fusion, options.load.detail) = (Some(CustomFusion::new(Film)), Detail::Low);
    let trained = vlm_train::train(&samples, out, &options, &mut |_| {})?;
    println!("Trained {} parameters for {} steps", trained.parameters, trained.steps);

    options.load.adapter = Some(Adapter::open(out)?);
    let tuned = LocalVlm::load(&options.model, &options.load)?;
    let answer = tuned.generate(&samples[0].prompt()?, &GenerateOptions::default())?;
    println!("{}\n{}", samples[0].question, answer.text);
    Ok(())
}
