//! From stored features and tokens to the decoder's rows: the projector, the embeddings and the fusion layer.

use std::collections::HashMap;

use burn::backend::Autodiff;
use burn::tensor::{Int, Tensor};
use tensor_backend::Rows;
use vlm_core::LoadError;
use vlm_core::model::{Embedding, Fusion, FusionSpec, ImageStates, ProjectorSpec};
use vlm_core::processor::Embeddings;

use super::linear::{Linear, LoraActivations};
use super::{Batch, Builder, Leaves, Pass, Tracked, Trainable};
use crate::examples::Sequence;
use crate::fusion::FusionPlan;
use crate::parameters::{Entry, Gradients, Home, Id};
use crate::{Error, Tuning};

pub(super) struct InputEmbedding<K: Trainable> {
    pub(super) projector: Vec<Linear<K>>,
    projector_spec: ProjectorSpec,
    pub(super) table: Table,
    row_end: Option<Rows<K>>,
    fusion: Option<(FusionSpec, HashMap<String, Id>)>,
}

pub(super) enum Table {
    Frozen(Embedding),
    Trained(Id),
}

/// What the backward pass needs.
pub(super) struct Entered<K: Trainable> {
    embeddings: Embeddings<Autodiff<K::Backend>>,
    /// Each of the projector's layers' inputs, before the activation.
    inputs: Vec<(Rows<K>, LoraActivations<K>)>,
    projected: Option<Tracked<K>>,
    leaves: Leaves<K>,
}

impl<K: Trainable> Entered<K> {
    pub(super) fn untracked(&self) -> Embeddings<K::Backend> {
        let Embeddings { rows, deepstack } = self.embeddings.clone();
        Embeddings { rows: rows.inner(), deepstack: deepstack.map(Tensor::inner) }
    }
}

impl<K: Trainable> InputEmbedding<K> {
    pub(super) fn load(
        builder: &mut Builder<K>,
        fusion: Option<&FusionPlan>,
    ) -> Result<Self, Error> {
        let (model_spec, device) = (builder.model_spec, builder.kernels.device());
        let layers = model_spec.projector.layers.iter().enumerate();
        let projector = layers
            .map(|(index, spec)| Linear::load(builder, spec, index > 0))
            .collect::<Result<_, _>>()?;
        let table = match builder.config.tuning {
            Tuning::Lora => Table::Frozen(model_spec.embedding()?),
            Tuning::Full => Table::Trained(builder.add_whole(
                &model_spec.decoder.embedding,
                "weight",
                model_spec.embedding()?.into_data(),
            )),
        };
        let row_end = model_spec.row_end.clone().map(|row| Tensor::from_data(row, &device));

        let fusion = fusion.map(|plan| {
            let mut ids = HashMap::new();
            Fusion::<K::Backend>::new(
                &plan.spec,
                model_spec.decoder.width,
                &device,
                &mut |name, shape| {
                    let entry = Entry::new(name.to_owned(), Home::Fusion, shape);
                    let start = plan.first_weight(&entry);
                    let id =
                        *ids.entry(name.to_owned()).or_insert(builder.parameters.add(entry, start));
                    builder.parameters.get(id)
                },
            )
            .map_err(|error| Error::setting(format!("fusion: {error}")))?;
            Ok::<_, Error>((plan.spec.clone(), ids))
        });
        Ok(Self {
            projector,
            projector_spec: model_spec.projector.clone(),
            table,
            row_end,
            fusion: fusion.transpose()?,
        })
    }

    pub(super) fn forward(&self, pass: &Pass<K>, batch: &Batch) -> Result<Entered<K>, LoadError> {
        let device = pass.kernels.device();
        // Each piece is projected once, however many of the sequences show it.
        let mut places = HashMap::new();
        let pieces =
            batch.sequences.iter().flat_map(|sequence| &sequence.input.pieces).filter(|piece| {
                let next = places.len();
                *places.entry(piece.digest()).or_insert(next) == next
            });
        let features =
            pieces.map(|&piece| Ok(Tensor::from_data(pass.features.read(piece)?, &device)));
        let features: Vec<Rows<K>> = features.collect::<Result<_, LoadError>>()?;
        let counts: Vec<usize> = features.iter().map(|features| features.dims()[0]).collect();

        let (mut inputs, mut deepstack) = (Vec::new(), None);
        let projected = (!features.is_empty()).then(|| {
            let through;
            (through, deepstack) = self.projector_spec.split(Tensor::cat(features, 0));
            let output =
                self.projector.iter().enumerate().fold(through, |input, (index, layer)| {
                    let (output, lows) =
                        layer.forward(pass, self.activated(index, input.clone()), None);
                    inputs.push((input, lows));
                    output
                });
            Tensor::from_inner(output).require_grad()
        });
        let whole = projected.clone().map(|projected| match deepstack {
            Some(deepstack) => Tensor::cat(vec![projected, Tensor::from_inner(deepstack)], 1),
            None => projected,
        });
        let each = whole.map_or(Vec::new(), |all| all.split_with_sizes(counts, 0));

        let (mut leaves, mut states) = (Leaves::new(), ImageStates::default());
        let fusion = self.fusion.as_ref().filter(|_| projected.is_some()).map(|(spec, ids)| {
            Fusion::<Autodiff<K::Backend>>::new(spec, pass.spec.width, &device, &mut |name, _| {
                leaves.track(pass, ids[name])
            })
            .expect("it was built once")
        });
        let row_end = self.row_end.clone().map(Tensor::from_inner);
        let rows =
            batch.sequences.iter().zip(batch.shared()).map(|(Sequence { input, .. }, shared)| {
                let text = match &self.table {
                    Table::Frozen(table) => table.look_up(&input.tokens, &device),
                    Table::Trained(id) => leaves
                        .track(pass, *id)
                        .select(0, Tensor::<_, 1, Int>::from_data(&input.tokens[..], &device)),
                };
                let projected =
                    input.pieces.iter().map(|piece| each[places[&piece.digest()]].clone());
                let fusion = fusion.as_ref().map(|fusion| (fusion, &mut states));
                let rows = input.embed(text, projected.collect(), row_end.as_ref(), fusion);
                rows.slice(shared..rows.length())
            });
        let embeddings = Embeddings::concat(rows.collect());
        Ok(Entered { embeddings, inputs, projected, leaves })
    }

    /// The parameter that a gated fusion layer opens by.
    pub(super) fn gate(&self) -> Option<Id> {
        self.fusion.as_ref()?.1.get("gate").copied()
    }

    pub(super) fn backward(
        &self,
        pass: &Pass<K>,
        entered: Entered<K>,
        grad_rows: Rows<K>,
        gradients: &mut Gradients<K::Backend>,
    ) {
        let Entered { embeddings: Embeddings { rows, .. }, inputs, projected, leaves } = entered;
        if projected.is_none() && matches!(self.table, Table::Frozen(_)) {
            return;
        }
        let found = (rows * Tensor::from_inner(grad_rows)).sum().backward();
        leaves.add_to(gradients, &found);
        let mut grad_output = projected.and_then(|projected| projected.grad(&found));
        for (index, (layer, (input, lows))) in self.projector.iter().zip(inputs).enumerate().rev() {
            let grad_input = grad_output.and_then(|grad_output| {
                layer.backward(
                    pass,
                    self.activated(index, input.clone()),
                    lows,
                    grad_output,
                    gradients,
                )
            });
            grad_output = grad_input
                .map(|grad_input| grad_input * self.projector_spec.activation.slope(input));
        }
    }

    /// The input of the projector's layer with this index.
    fn activated(&self, index: usize, input: Rows<K>) -> Rows<K> {
        if index == 0 { input } else { self.projector_spec.activation.apply(input) }
    }
}
