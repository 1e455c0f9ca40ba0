//! From stored features and tokens to the decoder's rows: the projector, the embeddings and the fusion layer.

use std::collections::HashMap;

use burn::backend::Autodiff;
use burn::tensor::{Int, Tensor};
use caf_attention::FusionLayerConfig;
use tensor_backend::{Activation, Rows};
use vlm_core::LoadError;
use vlm_core::tuning::{Embedding, Fusion};

use super::linear::{Linear, Lows};
use super::{Builder, Leaves, Pass, Tracked, Trainable};
use crate::examples::Sequence;
use crate::parameters::{Entry, Gradients, Home, Id};
use crate::{Error, Tuning};

pub(super) struct Entrance<K: Trainable> {
    pub(super) projector: Vec<Linear<K>>,
    activation: Activation,
    pub(super) table: Table,
    row_end: Option<Rows<K>>,
    fusion: Option<(FusionLayerConfig, HashMap<String, Id>)>,
}

pub(super) enum Table {
    Frozen(Embedding),
    Trained(Id),
}

/// What the backward pass needs.
pub(super) struct Entered<K: Trainable> {
    pub(super) rows: Tracked<K>,
    /// Each of the projector's layers' inputs, before the activation.
    inputs: Vec<(Rows<K>, Lows<K>)>,
    projected: Option<Tracked<K>>,
    leaves: Leaves<K>,
}

impl<K: Trainable> Entrance<K> {
    pub(super) fn load(builder: &mut Builder<K>) -> Result<Self, Error> {
        let (anatomy, device) = (builder.anatomy, builder.kernels.device());
        let layers = anatomy.projector.layers.iter().enumerate();
        let projector = layers
            .map(|(index, spec)| Linear::load(builder, spec, index > 0))
            .collect::<Result<_, _>>()?;
        let table = match builder.config.tuning {
            Tuning::Lora => Table::Frozen(anatomy.embedding()?),
            Tuning::Full => Table::Trained(builder.add_whole(
                &anatomy.decoder.embedding,
                "weight",
                anatomy.embedding()?.into_data(),
            )),
        };
        let row_end = anatomy.row_end.clone().map(|row| Tensor::from_data(row, &device));

        let fusion = builder.config.fusion.layer(anatomy.decoder.width).map(|config| {
            let mut ids = HashMap::new();
            Fusion::<K::Backend>::new(&config, &device, |name, shape| {
                let entry = Entry::new(name.to_owned(), Home::Fusion, shape);
                // Gates and biases start at zero. Linformer's mixtures have a column for each input, and the projections a row.
                let start = match *shape {
                    [inputs, _] if name.ends_with("weight") => {
                        entry.uniform(inputs, builder.config.seed)
                    }
                    [_, inputs] => entry.uniform(inputs, builder.config.seed),
                    _ => entry.zeros(),
                };
                let id =
                    *ids.entry(name.to_owned()).or_insert(builder.parameters.add(entry, start));
                builder.parameters.get(id)
            })
            .map_err(|error| Error::setting(format!("fusion: {error}")))?;
            Ok::<_, Error>((config, ids))
        });
        Ok(Self {
            projector,
            activation: anatomy.projector.activation,
            table,
            row_end,
            fusion: fusion.transpose()?,
        })
    }

    pub(super) fn forward(
        &self,
        pass: &Pass<K>,
        batch: &[&Sequence],
    ) -> Result<Entered<K>, LoadError> {
        let device = pass.kernels.device();
        let pieces = batch.iter().flat_map(|sequence| &sequence.transcript.pieces);
        let features =
            pieces.map(|&piece| Ok(Tensor::from_data(pass.features.read(piece)?, &device)));
        let features: Vec<Rows<K>> = features.collect::<Result<_, LoadError>>()?;
        let counts: Vec<usize> = features.iter().map(|features| features.dims()[0]).collect();

        let mut inputs = Vec::new();
        let projected = (!features.is_empty()).then(|| {
            let output = self.projector.iter().enumerate().fold(
                Tensor::cat(features, 0),
                |input, (index, layer)| {
                    let (output, lows) =
                        layer.forward(pass, self.activated(index, input.clone()), None);
                    inputs.push((input, lows));
                    output
                },
            );
            Tensor::from_inner(output).require_grad()
        });
        let mut each =
            projected.iter().flat_map(|all| all.clone().split_with_sizes(counts.clone(), 0));

        let mut leaves = Leaves::new();
        let fusion = self.fusion.as_ref().filter(|_| projected.is_some()).map(|(config, ids)| {
            Fusion::<Autodiff<K::Backend>>::new(config, &device, |name, _| {
                leaves.track(pass, ids[name])
            })
            .expect("it was built once")
        });
        let row_end = self.row_end.clone().map(Tensor::from_inner);
        let rows = batch.iter().map(|Sequence { transcript, .. }| {
            let text = match &self.table {
                Table::Frozen(table) => table.look_up(&transcript.tokens, &device),
                Table::Trained(id) => leaves
                    .track(pass, *id)
                    .select(0, Tensor::<_, 1, Int>::from_data(&transcript.tokens[..], &device)),
            };
            transcript.embed(
                text,
                each.by_ref().take(transcript.pieces.len()).collect(),
                row_end.as_ref(),
                fusion.as_ref(),
            )
        });
        let rows = Tensor::cat(rows.collect(), 0);
        drop(each);
        Ok(Entered { rows, inputs, projected, leaves })
    }

    pub(super) fn backward(
        &self,
        pass: &Pass<K>,
        entered: Entered<K>,
        of_rows: Rows<K>,
        gradients: &mut Gradients<K::Backend>,
    ) {
        let Entered { rows, inputs, projected, leaves } = entered;
        if projected.is_none() && matches!(self.table, Table::Frozen(_)) {
            return;
        }
        let found = (rows * Tensor::from_inner(of_rows)).sum().backward();
        leaves.add_to(gradients, &found);
        let mut of_output = projected.and_then(|projected| projected.grad(&found));
        for (index, (layer, (input, lows))) in self.projector.iter().zip(inputs).enumerate().rev() {
            let of_input = of_output.and_then(|of_output| {
                layer.backward(
                    pass,
                    self.activated(index, input.clone()),
                    lows,
                    of_output,
                    gradients,
                )
            });
            of_output = of_input.map(|of_input| of_input * self.activation.slope(input));
        }
    }

    /// The input of the projector's layer with this index.
    fn activated(&self, index: usize, input: Rows<K>) -> Rows<K> {
        if index == 0 { input } else { self.activation.apply(input) }
    }
}
