//! The Llama-style language model. Its weights never change; each request has its own state.

use burn::tensor::Tensor;
use rayon::prelude::*;
use tensor_backend::{FeedForward, Kernels, Norm, Precision, Rows};
use vlm_api::Error;

use super::importance::{self, Importance};
use super::{DecoderSpec, LayerSpec, Loader, Positions};
use crate::LoadError;
use crate::checkpoint::Table;

/// A long prompt is read in pieces of this many tokens, which bounds the working memory.
const PREFILL_TOKENS: usize = 528;

pub(crate) struct Decoder<K: Kernels> {
    pub(crate) spec: DecoderSpec,
    pub(crate) kernels: K,
    embedding: Table,
    layers: Vec<Layer<K>>,
    norm: Norm<K::Backend>,
    head: K::Linear,
}

struct Layer<K: Kernels> {
    input_layernorm: Norm<K::Backend>,
    qkv_proj: K::Linear,
    o_proj: K::Linear,
    post_attention_layernorm: Norm<K::Backend>,
    mlp: FeedForward<K::Linear>,
}

/// What the decoder remembers of one sequence.
pub(crate) struct DecoderState<K: Kernels> {
    caches: Vec<K::Cache>,
    positions: Positions,
    /// How many tokens have been read.
    pub(crate) length: usize,
}

/// Some further tokens of a sequence.
pub(crate) struct Step<K: Kernels> {
    /// `[tokens, width]`.
    pub(crate) embeddings: Rows<K>,
    pub(crate) state: DecoderState<K>,
    /// How many of the last tokens' logits are wanted.
    pub(crate) wanted: usize,
}

impl<K: Kernels> Layer<K> {
    fn load(
        root: &Loader<K>,
        layer: &LayerSpec,
        importance: &Importance,
        decoder: &DecoderSpec,
    ) -> Result<Self, LoadError> {
        let norm =
            |index: usize| root.rms_norm(&layer.norms[index], decoder.width, decoder.epsilon);
        let linear = |index: usize| {
            let (importance, weights) = (importance[index].as_slice(), root.weights.clone());
            Loader { importance, weights, ..*root }.load(&layer.linears[index])
        };
        Ok(Self {
            input_layernorm: norm(0)?,
            qkv_proj: linear(0)?,
            o_proj: linear(1)?,
            post_attention_layernorm: norm(1)?,
            mlp: FeedForward::gated(linear(2)?, decoder.activation, linear(3)?),
        })
    }
}

impl<K: Kernels> Decoder<K> {
    pub(crate) fn load(root: &Loader<K>, spec: DecoderSpec) -> Result<Self, LoadError> {
        // The head comes first, so that its unpacked copy is gone before memory is at its fullest.
        let head = root.load(&spec.head)?;
        let importance = match root.kernels.precision() {
            Precision::Int4 => importance::of_layers(root, &spec)?,
            _ => vec![Importance::default(); spec.layers.len()],
        };
        let layers = (spec.layers.par_iter().zip(&importance))
            .map(|(layer, importance)| Layer::load(root, layer, importance, &spec));
        Ok(Self {
            kernels: root.kernels.clone(),
            embedding: root
                .weights
                .at(&spec.embedding)
                .table("weight", [spec.vocabulary, spec.width])?,
            layers: layers.collect::<Result<_, _>>()?,
            norm: root.rms_norm(&spec.norm, spec.width, spec.epsilon)?,
            head,
            spec,
        })
    }

    pub(crate) fn embed(&self, tokens: &[u32]) -> Result<Rows<K>, Error> {
        let rows = self.embedding.rows(tokens).map_err(Error::other)?;
        Ok(Tensor::from_data(rows, &self.kernels.device()))
    }

    /// The state of a sequence that will grow to `capacity` tokens. It starts empty, or with so many of another's.
    pub(crate) fn start(
        &self,
        positions: Positions,
        capacity: usize,
        from: Option<(&DecoderState<K>, usize)>,
    ) -> DecoderState<K> {
        let cache = |layer: usize| match from {
            Some((other, length)) => {
                self.kernels.copy_cache(&other.caches[layer], length, capacity)
            }
            None => self.kernels.cache(self.spec.heads, capacity),
        };
        let length = from.map_or(0, |(_, length)| length);
        DecoderState { caches: (0..self.layers.len()).map(cache).collect(), positions, length }
    }

    /// Reads the steps of several sequences in one pass over the weights, and gives their wanted logits in order.
    pub(crate) fn forward(&self, steps: &mut [Step<K>]) -> Rows<K> {
        for step in &mut *steps {
            while let rest @ 1.. = step.tokens().saturating_sub(PREFILL_TOKENS.max(step.wanted)) {
                let (whole, count) = (step.embeddings.clone(), rest.min(PREFILL_TOKENS));
                step.embeddings = whole.clone().narrow(0, 0, count);
                self.hidden(std::slice::from_mut(step));
                step.embeddings = whole.slice(count..);
            }
        }
        let hidden = self.hidden(steps);
        let mut end = 0;
        let wanted = steps.iter().map(|step| {
            end += step.tokens();
            hidden.clone().narrow(0, end - step.wanted, step.wanted)
        });
        self.kernels.linear(
            self.kernels.norm(joined(wanted.collect()), &self.norm),
            &self.head,
            None,
        )
    }

    /// Forgets the last `tokens` that were read.
    pub(crate) fn rewind(&self, state: &mut DecoderState<K>, tokens: usize) {
        state.length -= tokens;
        state.caches.iter_mut().for_each(|cache| self.kernels.truncate(cache, state.length));
    }

    fn hidden(&self, steps: &mut [Step<K>]) -> Rows<K> {
        let kernels = &self.kernels;
        let runs = steps.iter().map(|step| {
            (&step.state.positions, step.state.length..step.state.length + step.tokens())
        });
        let rotation = self.spec.rotation(runs, &kernels.device());
        let lengths: Vec<usize> = steps.iter().map(Step::tokens).collect();
        let mut hidden = joined(steps.iter().map(|step| step.embeddings.clone()).collect());

        for (index, layer) in self.layers.iter().enumerate() {
            let qkv = kernels.linear(
                kernels.norm(hidden.clone(), &layer.input_layernorm),
                &layer.qkv_proj,
                None,
            );
            let qkv = kernels.rotate(qkv, self.spec.heads, &rotation);
            let each =
                if steps.len() == 1 { vec![qkv] } else { qkv.split_with_sizes(lengths.clone(), 0) };
            let attended = each
                .into_iter()
                .zip(&mut *steps)
                .map(|(qkv, step)| kernels.attend_causal(qkv, &mut step.state.caches[index]));
            hidden = kernels.linear_onto(joined(attended.collect()), &layer.o_proj, hidden);
            hidden = kernels.feed_forward(
                kernels.norm(hidden.clone(), &layer.post_attention_layernorm),
                &layer.mlp,
                hidden,
            );
        }
        steps.iter_mut().for_each(|step| step.state.length += step.tokens());
        hidden
    }
}

impl<K: Kernels> Step<K> {
    pub(crate) fn tokens(&self) -> usize {
        self.embeddings.dims()[0]
    }
}

/// Unlike `Tensor::cat`, this does not copy a lone part.
fn joined<B: burn::tensor::backend::Backend>(mut parts: Vec<Tensor<B, 2>>) -> Tensor<B, 2> {
    if parts.len() == 1 { parts.remove(0) } else { Tensor::cat(parts, 0) }
}
