//! The model in training.
//!
//! The decoder and the projector, where the time goes, have backward passes of their own over the
//! tuned kernels. The fusion layer and the loss are small, and go through burn's autodiff.

mod batch;
mod context;
mod input_embedding;
mod layer;
mod linear;

use adcot_loss::{
    AdCotLossConfig, Counts, LossBackend, LossGradients, Reduction, Targets, Teacher, head_losses,
};
use burn::backend::Autodiff;
use burn::module::Param;
use burn::tensor::{ElementConversion, Tensor};
use caf_attention::{CafBackend, CafGradients};
use rayon::prelude::*;
use tensor_backend::{Backprop, Kernels, Rows};
use vlm_core::LoadError;
use vlm_core::model::{FusionSpec, ModelSpec};

use self::batch::{Batch, scatter};
use self::context::{Builder, Leaves, Pass};
use self::input_embedding::{InputEmbedding, Table};
use self::layer::{Layer, RmsNorm};
use crate::examples::Sequence;
use crate::fusion::FusionPlan;
use crate::parameters::{Entry, Gradients, Home, Id, Parameters};
use crate::{Config, Error, Tuning};

/// Kernels whose backend also has CAF, the loss, and the backward passes of both.
pub(crate) trait Trainable:
    Backprop<Backend: CafBackend + CafGradients + LossBackend + LossGradients>
{
}

impl<K: Backprop<Backend: CafBackend + CafGradients + LossBackend + LossGradients>> Trainable
    for K
{
}

type Tracked<K> = Tensor<Autodiff<<K as Kernels>::Backend>, 2>;

pub(crate) struct Model<'a, K: Trainable> {
    pub(crate) kernels: K,
    model_spec: &'a ModelSpec,
    config: &'a Config,
    pub(crate) fusion: Option<&'a FusionSpec>,
    pub(crate) parameters: Parameters<K::Backend>,
    embedding: InputEmbedding<K>,
    layers: Vec<Layer<K>>,
    norm: RmsNorm<K>,
    head: Head<K>,
    /// Only with a teacher, since one loss has nothing to be weighed against.
    log_sigma: Option<Id>,
}

enum Head<K: Trainable> {
    Frozen(Rows<K>),
    Trained(Id),
}

/// The total, the hard and the soft loss.
pub(crate) type Losses = [f32; 3];

impl<'a, K: Trainable> Model<'a, K> {
    pub(crate) fn load(
        kernels: K,
        model_spec: &'a ModelSpec,
        config: &'a Config,
        fusion: Option<&'a FusionPlan>,
        has_teacher: bool,
    ) -> Result<Self, Error> {
        let (spec, device) = (&model_spec.decoder, kernels.device());
        let mut builder = Builder {
            kernels: &kernels,
            model_spec,
            config,
            parameters: Parameters::new(device.clone()),
        };
        let embedding = InputEmbedding::load(&mut builder, fusion)?;
        let head = match (&embedding.table, config.tuning, &spec.head.parts[0].0) {
            (Table::Trained(table), _, name) if *name == spec.embedding => Head::Trained(*table),
            (_, Tuning::Full, name) => {
                Head::Trained(builder.add_whole(name, "weight", model_spec.linear(&spec.head)?.0))
            }
            _ => Head::Frozen(kernels.load_frozen(model_spec.linear(&spec.head)?.0)),
        };
        let layers = spec
            .layers
            .iter()
            .map(|layer| Layer::load(&mut builder, layer))
            .collect::<Result<_, _>>()?;
        let norm = RmsNorm::load(&mut builder, &spec.norm)?;
        let log_sigma = Entry::new("log_sigma".into(), Home::Loss, &[2]);
        let log_sigma =
            has_teacher.then(|| builder.parameters.add(log_sigma.clone(), log_sigma.zeros()));
        let parameters = builder.parameters;
        Ok(Self {
            kernels,
            model_spec,
            config,
            fusion: fusion.map(|plan| &plan.spec),
            parameters,
            embedding,
            layers,
            norm,
            head,
            log_sigma,
        })
    }

    /// Brings the packed weights up to date with the parameters.
    pub(crate) fn refresh(&mut self) {
        let of_decoder = self.layers.par_iter_mut().flat_map_iter(Layer::linears);
        of_decoder
            .chain(&mut self.embedding.projector)
            .for_each(|linear| linear.refresh(&self.kernels, &self.parameters));
    }

    pub(crate) fn sigma(&self) -> [f32; 2] {
        let Some(id) = self.log_sigma else { return [1.0; 2] };
        let sigma: Vec<f32> = self.parameters.get(id).exp().into_data().iter().collect();
        [sigma[0], sigma[1]]
    }

    /// The root mean square of the fusion layer's gate.
    pub(crate) fn gate(&self) -> Option<f32> {
        let gate = self.parameters.get(self.embedding.gate()?);
        Some(gate.square().mean().sqrt().into_scalar().elem())
    }

    pub(crate) fn micro_batches<'s>(&self, sequences: &[&'s Sequence<'s>]) -> Vec<Batch<'s>> {
        Batch::split(sequences, &self.model_spec.decoder, self.fusion, self.config)
    }

    /// Adds a micro-batch's part of a step's gradients, and gives its part of the losses.
    pub(crate) fn learn(
        &self,
        batch: &Batch,
        step: Counts,
        seed: u64,
        gradients: &mut Gradients<K::Backend>,
    ) -> Result<Losses, LoadError> {
        let pass = self.pass((self.config.lora.dropout > 0.0).then_some(seed));
        let (layout, supervised) =
            (batch.layout(&self.kernels, pass.spec), batch.supervised(&self.kernels.device()));
        let entered = self.embedding.forward(&pass, batch)?;
        let embeddings = entered.untracked();
        let (mut rows, mut kept) = (embeddings.rows.clone(), Vec::new());
        on_pool(|| {
            for (index, layer) in self.layers.iter().enumerate() {
                let (output, activations) = layer.forward(&pass, &layout, rows.clone());
                kept.push((
                    std::mem::replace(&mut rows, embeddings.after_layer(index, output)),
                    (!self.config.activation_checkpointing).then_some(activations),
                ));
            }
        });

        let last = rows.clone().select(0, supervised.clone());
        let hidden = Tensor::from_inner(self.norm.forward(&pass, last.clone())).require_grad();
        let mut leaves = Leaves::new();
        let losses = self.losses(&pass, hidden.clone(), &batch.sequences, step, &mut leaves);
        let found = losses[0].backward();
        leaves.add_to(gradients, &found);
        let grad_hidden = hidden.grad(&found).expect("the loss depends on the hidden states");
        let grad_last = self.norm.backward(&pass, last, grad_hidden, gradients);

        let grad_rows = scatter(grad_last, supervised, rows.dims()[0]);
        let grad_rows = on_pool(|| {
            self.layers.iter().zip(kept).rev().fold(
                grad_rows,
                |grad_rows, (layer, (input, activations))| {
                    let activations = activations
                        .unwrap_or_else(|| layer.forward(&pass, &layout, input.clone()).1);
                    layer.backward(&pass, &layout, input, activations, grad_rows, gradients)
                },
            )
        });
        self.embedding.backward(&pass, entered, grad_rows, gradients);
        Ok(losses.map(|loss| loss.into_scalar().elem()))
    }

    /// The sum of the right tokens' cross-entropies.
    pub(crate) fn cross_entropy(&self, batch: &Batch) -> Result<f32, LoadError> {
        let pass = self.pass(None);
        let (layout, supervised) =
            (batch.layout(&self.kernels, pass.spec), batch.supervised(&self.kernels.device()));
        let embeddings = self.embedding.forward(&pass, batch)?.untracked();
        let rows = on_pool(|| {
            self.layers.iter().enumerate().fold(embeddings.rows.clone(), |rows, (index, layer)| {
                embeddings.after_layer(index, layer.forward(&pass, &layout, rows).0)
            })
        });
        let head = match &self.head {
            Head::Frozen(head) => head.clone(),
            Head::Trained(id) => self.parameters.get(*id),
        };
        let losses = head_losses(
            self.norm.forward(&pass, rows.select(0, supervised)),
            head,
            &targets(&batch.sequences),
        );
        Ok(losses.expect("the targets are the model's tokens").hard.into_scalar().elem())
    }

    fn losses(
        &self,
        pass: &Pass<K>,
        hidden: Tracked<K>,
        batch: &[&Sequence],
        step: Counts,
        leaves: &mut Leaves<K>,
    ) -> [Tensor<Autodiff<K::Backend>, 1>; 3] {
        let head = match &self.head {
            Head::Frozen(head) => Tensor::from_inner(head.clone()),
            Head::Trained(id) => leaves.track(pass, *id),
        };
        let (targets, reduction) = (targets(batch), self.config.adcot.reduction);
        let losses = match self.log_sigma {
            None => head_losses(hidden, head, &targets).map(|sums| {
                let hard =
                    sums.hard / if reduction == Reduction::Mean { step.hard as f32 } else { 1.0 };
                [hard.clone(), hard, sums.soft]
            }),
            Some(id) => AdCotLossConfig::new()
                .with_reduction(reduction)
                .init(&hidden.device())
                .and_then(|mut loss| {
                    loss.weights.log_sigma = Param::initialized(
                        loss.weights.log_sigma.id,
                        leaves.track(pass, id).squeeze_dim(0),
                    );
                    loss.forward_part(hidden, head, &targets, step)
                        .map(|loss| [loss.total, loss.hard, loss.soft])
                }),
        };
        losses.expect("the targets are the model's tokens, and distributions")
    }

    fn pass(&self, dropout: Option<u64>) -> Pass<'_, K> {
        let Self { kernels, model_spec, config, parameters, .. } = self;
        Pass {
            kernels,
            spec: &model_spec.decoder,
            features: model_spec.features.as_ref().expect("training names a folder for features"),
            config,
            parameters,
            dropout,
        }
    }
}

pub(crate) fn targets<B: burn::tensor::backend::Backend>(batch: &[&Sequence]) -> Targets<B> {
    let all = || batch.iter().flat_map(|sequence| &sequence.targets);
    let taught = all()
        .enumerate()
        .filter_map(|(position, (_, row))| Some((Some(position), (*row)?.clone())));
    let (positions, rows): (Vec<_>, Vec<_>) = taught.unzip();
    Targets::new(all().map(|&(label, _)| label)).with_teacher_at(Teacher::TopK(rows), positions)
}

/// Runs on a rayon worker. From any other thread, each of the many small parallel steps in `work`
/// would put the caller to sleep and wake it again.
///
/// Autodiff must stay off the workers: it holds a lock through a backward pass, and a worker that
/// waits may take up another model's job, which needs that lock.
fn on_pool<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    rayon::scope(|_| work())
}
