//! One layer of the decoder, forwards and backwards.

use burn::tensor::Tensor;
use tensor_backend::{Backprop, Norm, Rotation, Rows};
use vlm_core::LoadError;
use vlm_core::tuning::LayerSpec;

use super::linear::{Linear, Lows};
use super::{Builder, Pass};
use crate::Tuning;
use crate::parameters::{Gradients, Id};

pub(super) struct Layer<K: Backprop> {
    norms: [RmsNorm<K>; 2],
    /// Queries, keys and values; the attention's output; gate and up; down.
    pub(super) linears: [Linear<K>; 4],
}

/// The sequences whose rows follow one another in a micro-batch.
pub(super) struct Sequences<K: Backprop> {
    pub(super) lengths: Vec<usize>,
    pub(super) rotation: Rotation<K::Backend>,
}

/// What the backward pass needs besides the layer's input. Whatever takes no product is computed again.
pub(super) struct Activations<K: Backprop> {
    qkv: Rows<K>,
    attended: Rows<K>,
    middle: Rows<K>,
    gate_up: Rows<K>,
    lows: [Lows<K>; 4],
}

impl<K: Backprop> Layer<K> {
    pub(super) fn load(builder: &mut Builder<K>, spec: &LayerSpec) -> Result<Self, LoadError> {
        let norms =
            [RmsNorm::load(builder, &spec.norms[0])?, RmsNorm::load(builder, &spec.norms[1])?];
        let [qkv, output, gate_up, down] =
            spec.linears.each_ref().map(|spec| Linear::load(builder, spec, true));
        Ok(Self { norms, linears: [qkv?, output?, gate_up?, down?] })
    }

    pub(super) fn forward(
        &self,
        pass: &Pass<K>,
        sequences: &Sequences<K>,
        input: Rows<K>,
    ) -> (Rows<K>, Activations<K>) {
        let (kernels, spec, [to_qkv, to_middle, to_gate_up, to_output]) =
            (pass.kernels, pass.spec, &self.linears);
        let (qkv, low_qkv) = to_qkv.forward(pass, self.norms[0].forward(pass, input.clone()), None);
        let qkv = kernels.rotate(qkv, spec.heads, &sequences.rotation);
        let attended = kernels.attend_each(qkv.clone(), spec.heads, &sequences.lengths);
        let (middle, low_middle) = to_middle.forward(pass, attended.clone(), Some(input));

        let (gate_up, low_gate_up) =
            to_gate_up.forward(pass, self.norms[1].forward(pass, middle.clone()), None);
        let (output, low_output) = to_output.forward(
            pass,
            kernels.gate(gate_up.clone(), spec.activation),
            Some(middle.clone()),
        );
        (
            output,
            Activations {
                qkv,
                attended,
                middle,
                gate_up,
                lows: [low_qkv, low_middle, low_gate_up, low_output],
            },
        )
    }

    /// The gradient of the input.
    pub(super) fn backward(
        &self,
        pass: &Pass<K>,
        sequences: &Sequences<K>,
        input: Rows<K>,
        Activations { qkv, attended, middle, gate_up, mut lows }: Activations<K>,
        of_output: Rows<K>,
        gradients: &mut Gradients<K::Backend>,
    ) -> Rows<K> {
        let (kernels, spec) = (pass.kernels, pass.spec);
        let mut through = |index: usize, input, of_output, gradients: &mut _| {
            let of_input = self.linears[index].backward(
                pass,
                input,
                std::mem::take(&mut lows[index]),
                of_output,
                gradients,
            );
            of_input.expect("a decoder's layers pass gradients on")
        };
        let of_gated = through(
            3,
            kernels.gate(gate_up.clone(), spec.activation),
            of_output.clone(),
            gradients,
        );
        let of_gate_up = kernels.gate_backward(gate_up, spec.activation, of_gated);
        let of_normed =
            through(2, self.norms[1].forward(pass, middle.clone()), of_gate_up, gradients);
        let of_middle = self.norms[1].backward(pass, middle, of_normed, gradients) + of_output;

        let of_attended = through(1, attended, of_middle.clone(), gradients);
        let of_turned =
            kernels.attend_each_backward(qkv, spec.heads, &sequences.lengths, of_attended);
        let of_qkv = kernels.rotate(of_turned, spec.heads, &sequences.rotation.clone().reversed());
        let of_normed = through(0, self.norms[0].forward(pass, input.clone()), of_qkv, gradients);
        self.norms[0].backward(pass, input, of_normed, gradients) + of_middle
    }
}

pub(super) enum RmsNorm<K: Backprop> {
    Frozen(Norm<K::Backend>),
    Trained(Id),
}

impl<K: Backprop> RmsNorm<K> {
    pub(super) fn load(builder: &mut Builder<K>, name: &str) -> Result<Self, LoadError> {
        let weight = builder.anatomy.norm(name)?.convert::<f32>();
        Ok(match builder.config.tuning {
            Tuning::Lora => Self::Frozen(Norm::rms(
                Tensor::from_data(weight, &builder.kernels.device()),
                builder.anatomy.decoder.epsilon,
            )),
            Tuning::Full => Self::Trained(builder.add_whole(name, "weight", weight)),
        })
    }

    fn current(&self, pass: &Pass<K>) -> Norm<K::Backend> {
        match self {
            Self::Frozen(norm) => norm.clone(),
            Self::Trained(id) => {
                Norm::rms(pass.parameters.get(*id).squeeze_dim(0), pass.spec.epsilon)
            }
        }
    }

    pub(super) fn forward(&self, pass: &Pass<K>, input: Rows<K>) -> Rows<K> {
        pass.kernels.norm(input, &self.current(pass))
    }

    pub(super) fn backward(
        &self,
        pass: &Pass<K>,
        input: Rows<K>,
        of_output: Rows<K>,
        gradients: &mut Gradients<K::Backend>,
    ) -> Rows<K> {
        if let Self::Trained(id) = *self {
            let unweighted =
                Norm::rms(Tensor::ones([pass.spec.width], &input.device()), pass.spec.epsilon);
            gradients.add(
                id,
                (pass.kernels.norm(input.clone(), &unweighted) * of_output.clone()).sum_dim(0),
            );
        }
        pass.kernels.norm_backward(input, &self.current(pass), of_output)
    }
}
