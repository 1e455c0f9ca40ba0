//! A fusion layer from outside the workspace's libraries.

use burn::nn::{Linear, LinearConfig};
use burn::tensor::Tensor;
use caf_attention::CafBackend;
use vlm_api::{GenerateOptions, Vlm};
use vlm_core::{CustomFusion, FusionDesign};

use crate::*;

/// Blanks the features, so that the picture reaches the decoder through this layer alone.
struct Bottleneck(&'static str);

impl FusionDesign for Bottleneck {
    type Layer<B: CafBackend> = Linear<B>;

    fn name(&self) -> &str {
        self.0
    }

    fn init<B: CafBackend>(&self, width: usize, device: &B::Device) -> Linear<B> {
        LinearConfig::new(width, width).init(device)
    }

    fn forward<B: CafBackend>(
        layer: &Linear<B>,
        words: Tensor<B, 2>,
        features: Tensor<B, 2>,
    ) -> [Tensor<B, 2>; 2] {
        [words + layer.forward(features.clone().mean_dim(0)), features.zeros_like()]
    }
}

fn run(settings: &str) -> Run {
    let mut run = Run::new(SMOLVLM, settings);
    run.options.load.fusion = Some(CustomFusion::new(Bottleneck("bottleneck")));
    run
}

#[test]
fn it_is_trained_resumed_saved_and_loaded_again() {
    let mut run = run(
        "tuning = 'full'\nepochs = 80\nlearning_rate = 0.01\nfusion.learning_rate = 0.01\nworkers = 2",
    );
    (run.samples, run.options.stop_after) = (roadmind::told_by_the_picture(), Some(20));
    run.train();
    let fusion = std::fs::read(run.out().join("fusion.safetensors")).unwrap();
    run.options.stop_after = None;
    run.train();
    assert!(fusion != std::fs::read(run.out().join("fusion.safetensors")).unwrap());

    let mut load = exact(Some(&run.out()));
    for wrong in [None, Some(CustomFusion::new(Bottleneck("another")))] {
        load.fusion = wrong;
        assert_says(
            LocalVlm::load(&model(SMOLVLM), &load).unwrap_err(),
            &["`bottleneck`", "LoadOptions::fusion"],
        );
    }
    load.fusion = run.options.load.fusion.clone();
    let tuned = LocalVlm::load(&model(SMOLVLM), &load).unwrap();
    for sample in &run.samples {
        let answer =
            tuned.generate(&sample.prompt().unwrap(), &GenerateOptions::default()).unwrap();
        assert_eq!(answer.text, sample.answers[0]);
    }
}

#[test]
fn it_does_not_go_with_a_built_in_one() {
    assert_says(run("preset = 'roadmind'").failure(), &["`bottleneck`", "fusion.method"]);
}
