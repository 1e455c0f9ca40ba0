//! The language model. Its weights never change, and each sequence has a cache of its own.

use burn::tensor::Tensor;
use burn::tensor::backend::Backend;
use rayon::prelude::*;
use tensor_backend::{FeedForward, Heads, Kernels, Norm, Precision, Rotation, Rows};
use vlm_api::Error;

use super::importance::{self, Importance};
use super::{DecoderLayer, DecoderSpec, LayerOps, LayerSpec, Positions};
use crate::LoadError;
use crate::checkpoint::Table;
use crate::nn::Loader;
use crate::processor::Embeddings;

type Layer<K> = DecoderLayer<<K as Kernels>::Linear, Norm<<K as Kernels>::Backend>>;

/// A Llama-style decoder with packed weights.
pub struct Decoder<K: Kernels> {
    pub(crate) spec: DecoderSpec,
    kernels: K,
    embedding: Table,
    layers: Vec<Layer<K>>,
    norm: Norm<K::Backend>,
    head: K::Linear,
}

/// The keys and values of the tokens that one sequence has read.
pub struct KvCache<K: Kernels> {
    layers: Vec<K::Cache>,
    positions: Positions,
    length: usize,
    capacity: usize,
}

/// Some further tokens of a sequence.
pub struct Step<'a, K: Kernels> {
    /// A row for each token.
    pub embeddings: Embeddings<K::Backend>,
    /// It must have room for them.
    pub cache: &'a mut KvCache<K>,
    /// How many of the last tokens' logits are wanted.
    pub logits: usize,
}

impl<K: Kernels> KvCache<K> {
    /// How many tokens it holds.
    pub fn length(&self) -> usize {
        self.length
    }

    /// How many it has room for.
    pub fn capacity(&self) -> usize {
        self.capacity
    }
}

impl<K: Kernels> Decoder<K> {
    pub(super) fn load(root: &Loader<K>, spec: DecoderSpec) -> Result<Self, LoadError> {
        // The head comes first, so that its unpacked copy is gone before memory is at its fullest.
        let head = root.load(&spec.head)?;
        let importance = match root.kernels.precision() {
            Precision::Int4 => importance::measure(root, &spec)?,
            _ => Importance::default(),
        };
        let load = |layer: &LayerSpec| {
            layer.try_map(
                &mut (),
                |(), linear| {
                    Loader {
                        importance: importance.of(linear),
                        weights: root.weights.clone(),
                        ..*root
                    }
                    .load(linear)
                },
                |(), norm| root.rms_norm(&norm.name, norm.width, spec.epsilon),
            )
        };
        Ok(Self {
            kernels: root.kernels.clone(),
            embedding: root
                .weights
                .at(&spec.embedding)
                .table("weight", [spec.vocabulary, spec.width])?,
            layers: spec.layers.par_iter().map(load).collect::<Result<_, _>>()?,
            norm: root.rms_norm(&spec.norm.name, spec.width, spec.epsilon)?,
            head,
            spec,
        })
    }

    /// `[tokens, width]`.
    pub fn embed(&self, tokens: &[u32]) -> Result<Rows<K>, Error> {
        let rows = self.embedding.rows(tokens).map_err(Error::other)?;
        Ok(Tensor::from_data(rows, &self.kernels.device()))
    }

    /// A cache with room for `capacity` tokens. It starts empty, or with so many of another's.
    pub fn new_cache(
        &self,
        positions: Positions,
        capacity: usize,
        from: Option<(&KvCache<K>, usize)>,
    ) -> KvCache<K> {
        let cache = |layer: usize| match from {
            Some((other, length)) => {
                self.kernels.copy_cache(&other.layers[layer], length, capacity)
            }
            None => self.kernels.cache(self.spec.heads, capacity),
        };
        let length = from.map_or(0, |(_, length)| length);
        KvCache { layers: (0..self.layers.len()).map(cache).collect(), positions, length, capacity }
    }

    /// Forgets the last `tokens` that were read.
    pub fn rewind(&self, cache: &mut KvCache<K>, tokens: usize) {
        cache.length -= tokens;
        cache.layers.iter_mut().for_each(|layer| self.kernels.truncate(layer, cache.length));
    }

    /// Reads the steps of several sequences in one pass over the weights, and gives their wanted logits in order, if any.
    pub fn forward(&self, steps: &mut [Step<K>]) -> Option<Rows<K>> {
        let lengths: Vec<usize> = steps.iter().map(|step| step.embeddings.length()).collect();
        let runs = steps.iter().zip(&lengths).map(|(Step { cache, .. }, length)| {
            (&cache.positions, cache.length..cache.length + length)
        });
        let rotation = self.spec.rotation(runs, &self.kernels.device());
        let embeddings =
            Embeddings::concat(steps.iter().map(|step| step.embeddings.clone()).collect());

        let (kernels, heads) = (&self.kernels, self.spec.heads);
        let mut hidden = embeddings.rows.clone();
        for (index, layer) in self.layers.iter().enumerate() {
            let caches = steps.iter_mut().map(|step| &mut step.cache.layers[index]).collect();
            let mut ops =
                Inference { kernels, heads, rotation: &rotation, lengths: &lengths, caches };
            hidden = embeddings.after_layer(index, layer.forward(&mut ops, heads, hidden));
        }

        let (mut wanted, mut end) = (Vec::new(), 0);
        for (step, length) in steps.iter_mut().zip(lengths) {
            step.cache.length += length;
            end += length;
            wanted.extend(
                (step.logits > 0).then(|| hidden.clone().narrow(0, end - step.logits, step.logits)),
            );
        }
        (!wanted.is_empty()).then(|| {
            kernels.linear(kernels.norm(concat_rows(wanted), &self.norm), &self.head, None)
        })
    }
}

/// One layer's work on sequences whose rows follow one another.
struct Inference<'a, K: Kernels> {
    kernels: &'a K,
    heads: Heads,
    rotation: &'a Rotation<K::Backend>,
    lengths: &'a [usize],
    caches: Vec<&'a mut K::Cache>,
}

impl<K: Kernels> LayerOps<K::Backend, K::Linear, Norm<K::Backend>> for Inference<'_, K> {
    fn norm(&mut self, norm: &Norm<K::Backend>, input: Rows<K>) -> Rows<K> {
        self.kernels.norm(input, norm)
    }

    fn linear(&mut self, layer: &K::Linear, input: Rows<K>) -> Rows<K> {
        self.kernels.linear(input, layer, None)
    }

    fn linear_onto(&mut self, layer: &K::Linear, input: Rows<K>, residual: Rows<K>) -> Rows<K> {
        self.kernels.linear_onto(input, layer, residual)
    }

    fn attend(&mut self, qkv: Rows<K>) -> Rows<K> {
        let qkv = self.kernels.rotate(qkv, self.heads, self.rotation);
        let each = if self.lengths.len() == 1 {
            vec![qkv]
        } else {
            qkv.split_with_sizes(self.lengths.to_vec(), 0)
        };
        let attended = each
            .into_iter()
            .zip(&mut self.caches)
            .map(|(qkv, cache)| self.kernels.attend_causal(qkv, cache));
        concat_rows(attended.collect())
    }

    fn feed_forward(
        &mut self,
        block: &FeedForward<K::Linear>,
        input: Rows<K>,
        residual: Rows<K>,
    ) -> Rows<K> {
        self.kernels.feed_forward(input, block, residual)
    }
}

/// Unlike `Tensor::cat`, this does not copy a lone part.
pub(crate) fn concat_rows<B: Backend>(mut parts: Vec<Tensor<B, 2>>) -> Tensor<B, 2> {
    if parts.len() == 1 { parts.remove(0) } else { Tensor::cat(parts, 0) }
}
