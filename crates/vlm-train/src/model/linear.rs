//! A linear layer that learns: through low-rank additions, or whole.

use std::ops::Range;

use burn::backend::Flex;
use burn::tensor::{Tensor, TensorData};
use rand::RngExt;
use tensor_backend::{Backprop, Rows};
use vlm_core::LoadError;
use vlm_core::model::LinearSpec;

use super::{Builder, Pass};
use crate::Tuning;
use crate::parameters::{Entry, Gradients, Home, Id, Parameters};
use crate::schedule::random;

pub(super) struct Linear<K: Backprop> {
    forward: K::Linear,
    /// The transpose, packed as well, unless the input needs no gradient.
    backward: Option<K::Linear>,
    /// The checkpoint's layers that run as this one, each with its outputs.
    parts: Vec<(Range<usize>, Trained)>,
}

#[derive(Clone, Copy)]
enum Trained {
    /// A, `[rank, inputs]`, and the transpose of B, `[rank, outputs]`.
    LowRank {
        down: Id,
        up: Id,
    },
    Whole {
        weight: Id,
        bias: Option<Id>,
    },
}

/// For each low-rank part, its scaled `input · Aᵀ`, which the backward pass needs again.
pub(super) type LoraActivations<K> = Vec<Rows<K>>;

impl<K: Backprop> Linear<K> {
    pub(super) fn load(
        builder: &mut Builder<K>,
        spec: &LinearSpec,
        passes_gradient: bool,
    ) -> Result<Self, LoadError> {
        let ((weight, bias), rank) = (builder.model_spec.linear(spec)?, builder.config.lora.rank);
        let (mut parts, mut end) = (Vec::new(), 0);
        for (name, outputs) in &spec.parts {
            let columns = end..end + outputs;
            end = columns.end;
            let trained = if builder.config.tuning == Tuning::Lora {
                let entry = |half: &str, shape: [usize; 2]| {
                    Entry::new(builder.name(name, half), Home::Weights, &shape)
                };
                let down = entry("lora_A.weight", [rank, spec.inputs]);
                let up = Entry { is_transposed: true, ..entry("lora_B.weight", [*outputs, rank]) };
                let (first, zeros) = (down.uniform(spec.inputs, builder.config.seed), up.zeros());
                Trained::LowRank {
                    down: builder.parameters.add(down, first),
                    up: builder.parameters.add(up, zeros),
                }
            } else {
                let mut add = |tensor: &str, whole: &TensorData| {
                    builder.add_whole(name, tensor, rows(whole, columns.clone()))
                };
                Trained::Whole {
                    weight: add("weight", &weight),
                    bias: bias.as_ref().map(|bias| add("bias", bias)),
                }
            };
            parts.push((columns, trained));
        }
        let transposed = || {
            let weight =
                Tensor::<Flex, 2>::from_data(weight.clone(), (&Default::default(), weight.dtype));
            builder.kernels.load_linear(weight.transpose().into_data(), None)
        };
        let backward = passes_gradient.then(transposed);
        Ok(Self { forward: builder.kernels.load_linear(weight, bias), backward, parts })
    }

    /// Packs the weights again, if they themselves are the parameters.
    pub(super) fn refresh(&mut self, kernels: &K, parameters: &Parameters<K::Backend>) {
        let (mut weights, mut biases) = (Vec::new(), Vec::new());
        for &(_, trained) in &self.parts {
            let Trained::Whole { weight, bias } = trained else { return };
            weights.push(parameters.get(weight));
            biases.extend(bias.map(|bias| parameters.get(bias).squeeze_dim::<1>(0)));
        }
        let weight = Tensor::cat(weights, 0);
        self.backward =
            self.backward.take().map(|_| kernels.pack(weight.clone().transpose(), None));
        self.forward = kernels.pack(weight, (!biases.is_empty()).then(|| Tensor::cat(biases, 0)));
    }

    pub(super) fn forward(
        &self,
        pass: &Pass<K>,
        input: Rows<K>,
        residual: Option<Rows<K>>,
    ) -> (Rows<K>, LoraActivations<K>) {
        let (kernels, mut lows) = (pass.kernels, Vec::new());
        let mut output = match residual {
            Some(residual) => kernels.linear_onto(input.clone(), &self.forward, residual),
            None => kernels.linear(input.clone(), &self.forward, None),
        };
        for (columns, trained) in &self.parts {
            if let Trained::LowRank { down, up } = *trained {
                let kept = dropout(pass, down, input.clone());
                let low = kernels.product(kept, pass.parameters.get(down).transpose())
                    * pass.lora_scale();
                output = kernels.product_onto(
                    low.clone(),
                    pass.parameters.get(up),
                    output,
                    columns.start,
                );
                lows.push(low);
            }
        }
        (output, lows)
    }

    /// Adds to the parameters' gradients, and gives the input's if the layer passes it on.
    pub(super) fn backward(
        &self,
        pass: &Pass<K>,
        input: Rows<K>,
        lows: LoraActivations<K>,
        grad_output: Rows<K>,
        gradients: &mut Gradients<K::Backend>,
    ) -> Option<Rows<K>> {
        let (kernels, mut lows) = (pass.kernels, lows.into_iter());
        let mut grad_input =
            self.backward.as_ref().map(|layer| kernels.linear(grad_output.clone(), layer, None));
        for (columns, trained) in &self.parts {
            let grad_part = grad_output.clone().narrow(1, columns.start, columns.len());
            match *trained {
                Trained::Whole { weight, bias } => {
                    gradients
                        .add(weight, kernels.product(grad_part.clone().transpose(), input.clone()));
                    bias.into_iter()
                        .for_each(|bias| gradients.add(bias, grad_part.clone().sum_dim(0)));
                }
                Trained::LowRank { down, up } => {
                    let low = lows.next().expect("the forward pass kept one for each part");
                    gradients.add(up, kernels.product(low.transpose(), grad_part.clone()));
                    let grad_low = kernels.product(grad_part, pass.parameters.get(up).transpose())
                        * pass.lora_scale();
                    gradients.add(
                        down,
                        kernels.product(
                            grad_low.clone().transpose(),
                            dropout(pass, down, input.clone()),
                        ),
                    );
                    grad_input = grad_input.map(|sum| match pass.dropout {
                        None => kernels.product_onto(grad_low, pass.parameters.get(down), sum, 0),
                        Some(_) => {
                            sum + dropout(
                                pass,
                                down,
                                kernels.product(grad_low, pass.parameters.get(down)),
                            )
                        }
                    });
                }
            }
        }
        grad_input
    }
}

/// Dropout, whose mask is drawn again from the same seed wherever it is needed.
fn dropout<K: Backprop>(pass: &Pass<K>, layer: Id, rows: Rows<K>) -> Rows<K> {
    let Some(seed) = pass.dropout else { return rows };
    pass.kernels.dropout(rows, pass.config.lora.dropout, random(seed, layer).random())
}

/// Some rows of a matrix, or elements of a vector.
fn rows(data: &TensorData, range: Range<usize>) -> TensorData {
    let row_bytes = data.as_bytes().len() / data.shape[0];
    let bytes = data.as_bytes()[range.start * row_bytes..range.end * row_bytes].to_vec();
    TensorData::from_bytes_vec(bytes, [&[range.len()], &data.shape[1..]].concat(), data.dtype)
}
