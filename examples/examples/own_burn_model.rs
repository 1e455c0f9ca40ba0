//! CAF and the AD-CoT loss in a burn model of your own. It learns to name the class of a made-up picture.
//!
//!     cargo run --release -p roadvqa-examples --example own_burn_model

use adcot_loss::{AdCotLoss, AdCotLossConfig, Targets, Teacher};
use burn::backend::{Autodiff, Flex};
use burn::module::Module;
use burn::nn::{Linear, LinearConfig};
use burn::optim::{AdamConfig, GradientsParams, Optimizer};
use burn::tensor::backend::Backend;
use burn::tensor::{Distribution, Tensor};
use caf_attention::{FusionLayer, FusionLayerConfig, Tokens};

type B = Autodiff<Flex>;

const WIDTH: usize = 32;
const CLASSES: usize = 8;

#[derive(Module, Debug)]
struct Model<B: Backend> {
    fusion: FusionLayer<B>,
    head: Linear<B>,
    loss: AdCotLoss<B>,
}

fn main() -> anyhow::Result<()> {
    let device = Default::default();
    let mut model = Model::<B> {
        fusion: FusionLayerConfig::new(WIDTH).init(&device)?,
        head: LinearConfig::new(WIDTH, CLASSES).with_bias(false).init(&device),
        loss: AdCotLossConfig::new().init(&device)?,
    };
    // Every picture gets the same question, so only the fusion can tell them apart.
    let random = |shape| Tensor::<B, 3>::random(shape, Distribution::Normal(0.0, 1.0), &device);
    let (question, pictures) =
        (random([1, 1, WIDTH]).repeat_dim(0, CLASSES), random([CLASSES, 16, WIDTH]));
    let teacher =
        Teacher::TopK((0..CLASSES as u32).map(|class| vec![(class, 0.9f32.ln())]).collect());
    let targets = Targets::new((0..CLASSES as u32).map(Some)).with_teacher(teacher);

    let (mut optimizer, mut cross_entropy) = (AdamConfig::new().init(), f32::MAX);
    for step in 0..=100 {
        let fused =
            model.fusion.forward(Tokens::new(question.clone()), Tokens::new(pictures.clone()))?;
        let loss = model.loss.forward(
            fused.text.embeddings.squeeze_dim(1),
            model.head.weight.val().transpose(),
            &targets,
        )?;
        let gradients = GradientsParams::from_grads(loss.total.backward(), &model);
        model = optimizer.step(0.02, model, gradients);
        cross_entropy = loss.hard.into_scalar();
        if step % 25 == 0 {
            println!(
                "step {step:3}: cross-entropy {cross_entropy:.3}, KL {:.3}",
                loss.soft.into_scalar()
            );
        }
    }
    anyhow::ensure!(cross_entropy < 0.5, "the model has not learned");
    Ok(())
}
