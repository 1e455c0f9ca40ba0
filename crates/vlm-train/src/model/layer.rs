//! One layer of the decoder, forwards and backwards.

use burn::tensor::Tensor;
use tensor_backend::{Backprop, FeedForward, Norm, Rows};
use vlm_core::LoadError;
use vlm_core::model::{DecoderLayer, LayerOps, LayerSpec, NormSpec};

use super::batch::Layout;
use super::linear::{Linear, LoraActivations};
use super::{Builder, Pass};
use crate::Tuning;
use crate::parameters::{Gradients, Id};

pub(super) struct Layer<K: Backprop>(DecoderLayer<Linear<K>, RmsNorm<K>>);

/// What the backward pass needs besides the layer's input. Whatever takes no product is computed again.
pub(super) struct Activations<K: Backprop> {
    /// Queries, keys and values before the norms of the heads, if the layer has those.
    projected: Option<Rows<K>>,
    /// The same after those and the rotation, and the attention's result.
    attention: Option<[Rows<K>; 2]>,
    /// The stream between the attention and the feed-forward block, and that block's gate and up.
    mlp: Option<[Rows<K>; 2]>,
    qkv_lora: LoraActivations<K>,
    out_lora: LoraActivations<K>,
    up_lora: LoraActivations<K>,
    down_lora: LoraActivations<K>,
}

/// Computes a layer, and keeps its activations.
struct Recorder<'a, K: Backprop> {
    pass: &'a Pass<'a, K>,
    layout: &'a Layout<K>,
    kept: Activations<K>,
}

impl<K: Backprop> LayerOps<K::Backend, Linear<K>, RmsNorm<K>> for Recorder<'_, K> {
    fn normed_linear(&mut self, norm: &RmsNorm<K>, qkv: &Linear<K>, input: Rows<K>) -> Rows<K> {
        let (output, lora) = qkv.forward(self.pass, norm.forward(self.pass, input), None);
        self.kept.qkv_lora = lora;
        output
    }

    fn linear_onto(&mut self, out: &Linear<K>, input: Rows<K>, residual: Rows<K>) -> Rows<K> {
        let (output, lora) = out.forward(self.pass, input, Some(residual));
        self.kept.out_lora = lora;
        output
    }

    fn attend(&mut self, qk_norm: Option<&[RmsNorm<K>; 2]>, mut qkv: Rows<K>) -> Rows<K> {
        let (kernels, heads) = (self.pass.kernels, self.pass.spec.heads);
        if let Some([query_norm, key_norm]) = qk_norm {
            let [queries, keys, values] = heads.split(self.kept.projected.insert(qkv).clone());
            qkv = heads.join([
                query_norm.forward(self.pass, queries),
                key_norm.forward(self.pass, keys),
                values,
            ]);
        }
        let rotated = kernels.rotate(qkv, heads, &self.layout.rotation);
        let attended = self.layout.attend(kernels, rotated.clone(), heads);
        self.kept.attention = Some([rotated, attended.clone()]);
        attended
    }

    fn feed_forward(
        &mut self,
        norm: &RmsNorm<K>,
        mlp: &FeedForward<Linear<K>>,
        residual: Rows<K>,
    ) -> Rows<K> {
        let (gate_up, up_lora) =
            mlp.up.forward(self.pass, norm.forward(self.pass, residual.clone()), None);
        let gated = self.pass.kernels.gate(gate_up.clone(), mlp.activation);
        let (output, down_lora) = mlp.down.forward(self.pass, gated, Some(residual.clone()));
        self.kept.mlp = Some([residual, gate_up]);
        self.kept.up_lora = up_lora;
        self.kept.down_lora = down_lora;
        output
    }
}

impl<K: Backprop> Layer<K> {
    pub(super) fn load(builder: &mut Builder<K>, spec: &LayerSpec) -> Result<Self, LoadError> {
        spec.try_map(builder, |builder, linear| Linear::load(builder, linear, true), RmsNorm::load)
            .map(Self)
    }

    pub(super) fn linears(&mut self) -> [&mut Linear<K>; 4] {
        let DecoderLayer { qkv, out, mlp, .. } = &mut self.0;
        [qkv, out, &mut mlp.up, &mut mlp.down]
    }

    pub(super) fn forward(
        &self,
        pass: &Pass<K>,
        layout: &Layout<K>,
        input: Rows<K>,
    ) -> (Rows<K>, Activations<K>) {
        let kept = Activations {
            projected: None,
            attention: None,
            mlp: None,
            qkv_lora: Vec::new(),
            out_lora: Vec::new(),
            up_lora: Vec::new(),
            down_lora: Vec::new(),
        };
        let mut recorder = Recorder { pass, layout, kept };
        (self.0.forward(&mut recorder, input), recorder.kept)
    }

    /// The gradient of the input, from that of the output. The forward pass was
    ///
    /// ```text
    /// middle = input + out(attend(rotate(qk_norm(qkv(input_norm(input))))))
    /// output = middle + down(gate(up(mlp_norm(middle))))
    /// ```
    ///
    /// and each line is undone from the outside in. A residual passes its gradient on unchanged.
    pub(super) fn backward(
        &self,
        pass: &Pass<K>,
        layout: &Layout<K>,
        input: Rows<K>,
        kept: Activations<K>,
        grad_output: Rows<K>,
        gradients: &mut Gradients<K::Backend>,
    ) -> Rows<K> {
        let DecoderLayer { input_norm, qkv, qk_norm, out, mlp_norm, mlp } = &self.0;
        let (kernels, heads) = (pass.kernels, pass.spec.heads);
        let ([rotated, attended], [middle, gate_up]) =
            kept.attention.zip(kept.mlp).expect("the forward pass kept them");
        let through = |layer: &Linear<K>, input, lora, grad, gradients: &mut _| {
            layer
                .backward(pass, input, lora, grad, gradients)
                .expect("a decoder's layers pass gradients on")
        };

        let gated = kernels.gate(gate_up.clone(), mlp.activation);
        let grad = through(&mlp.down, gated, kept.down_lora, grad_output.clone(), gradients);
        let grad = kernels.gate_backward(gate_up, mlp.activation, grad);
        let grad =
            through(&mlp.up, mlp_norm.forward(pass, middle.clone()), kept.up_lora, grad, gradients);
        let grad_middle = mlp_norm.backward(pass, middle, grad, gradients) + grad_output;

        let grad = through(out, attended, kept.out_lora, grad_middle.clone(), gradients);
        let grad = layout.attend_backward(kernels, rotated, heads, grad);
        let mut grad = kernels.rotate(grad, heads, &layout.rotation.clone().reversed());
        if let Some(([query_norm, key_norm], projected)) = qk_norm.as_ref().zip(kept.projected) {
            let [queries, keys, _] = heads.split(projected);
            let [grad_queries, grad_keys, grad_values] = heads.split(grad);
            let grad_queries = query_norm.backward(pass, queries, grad_queries, gradients);
            let grad_keys = key_norm.backward(pass, keys, grad_keys, gradients);
            grad = heads.join([grad_queries, grad_keys, grad_values]);
        }
        let grad =
            through(qkv, input_norm.forward(pass, input.clone()), kept.qkv_lora, grad, gradients);
        input_norm.backward(pass, input, grad, gradients) + grad_middle
    }
}

pub(super) enum RmsNorm<K: Backprop> {
    Frozen(Norm<K::Backend>),
    Trained(Id),
}

impl<K: Backprop> RmsNorm<K> {
    pub(super) fn load(builder: &mut Builder<K>, spec: &NormSpec) -> Result<Self, LoadError> {
        let weight = builder.model_spec.norm(spec)?.convert::<f32>();
        Ok(match builder.config.tuning {
            Tuning::Lora => Self::Frozen(Norm::rms(
                Tensor::from_data(weight, &builder.kernels.device()),
                builder.model_spec.decoder.epsilon,
            )),
            Tuning::Full => Self::Trained(builder.add_whole(&spec.name, "weight", weight)),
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
        grad_output: Rows<K>,
        gradients: &mut Gradients<K::Backend>,
    ) -> Rows<K> {
        if let Self::Trained(id) = *self {
            let unweighted =
                Norm::rms(Tensor::ones([input.dims()[1]], &input.device()), pass.spec.epsilon);
            gradients.add(
                id,
                (pass.kernels.norm(input.clone(), &unweighted) * grad_output.clone()).sum_dim(0),
            );
        }
        pass.kernels.norm_backward(input, &self.current(pass), grad_output)
    }
}
