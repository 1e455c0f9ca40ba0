//! The language model. Its weights never change, and each sequence has a cache of its own.

use std::ops::Range;

use burn::tensor::Tensor;
use burn::tensor::backend::Backend;
use rayon::prelude::*;
use tensor_backend::{FeedForward, Kernels, Norm, Precision, Rows, Runs};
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
    embedding: Embedding<K>,
    /// Those of the rotary positions.
    frequencies: Rows<K>,
    layers: Vec<Layer<K>>,
    /// An empty cache for each layer. A sequence's are copies of these, which lets a GPU attend to a batch at once.
    blank: Vec<K::Cache>,
    norm: Norm<K::Backend>,
    head: K::Linear,
}

/// Where the tokens' embeddings are.
enum Embedding<K: Kernels> {
    Checkpoint(Table),
    Device(K::Linear),
    /// On the device, as the weight of the head.
    Head,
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
    /// The tokens.
    pub input: StepInput<K::Backend>,
    /// It must have room for them.
    pub cache: &'a mut KvCache<K>,
    /// How many of the last tokens' logits are wanted.
    pub logits: usize,
}

/// What a [`Step`] reads.
pub enum StepInput<B: Backend> {
    /// Tokens of text.
    Tokens(Vec<u32>),
    /// A row for each token.
    Embeddings(Embeddings<B>),
}

impl<B: Backend> From<Embeddings<B>> for StepInput<B> {
    fn from(embeddings: Embeddings<B>) -> Self {
        Self::Embeddings(embeddings)
    }
}

impl<B: Backend> StepInput<B> {
    fn length(&self) -> usize {
        match self {
            Self::Tokens(tokens) => tokens.len(),
            Self::Embeddings(embeddings) => embeddings.length(),
        }
    }

    fn tokens(&self) -> Option<&[u32]> {
        if let Self::Tokens(tokens) = self { Some(tokens) } else { None }
    }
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
        let (kernels, table) = (root.kernels, spec.embedding.as_str());
        let embedding = match kernels.has_own_memory() {
            true if spec.head.parts[0].0 == table => Embedding::Head,
            true => Embedding::Device(root.linear(table, spec.width, spec.vocabulary)?),
            false => Embedding::Checkpoint(
                root.weights.at(table).table("weight", [spec.vocabulary, spec.width])?,
            ),
        };
        Ok(Self {
            kernels: kernels.clone(),
            embedding,
            frequencies: Tensor::from_data(spec.rotary.frequencies(), &kernels.device()),
            blank: spec.layers.iter().map(|_| kernels.cache(spec.heads, 1)).collect(),
            layers: spec.layers.par_iter().map(load).collect::<Result<_, _>>()?,
            norm: root.rms_norm(&spec.norm.name, spec.width, spec.epsilon)?,
            head,
            spec,
        })
    }

    /// `[tokens, width]`.
    pub fn embed(&self, tokens: &[u32]) -> Result<Rows<K>, Error> {
        let table = match &self.embedding {
            Embedding::Checkpoint(table) => {
                let rows = table.rows(tokens).map_err(Error::other)?;
                return Ok(Tensor::from_data(rows, &self.kernels.device()));
            }
            Embedding::Device(table) => table,
            Embedding::Head => &self.head,
        };
        Ok(self.kernels.look_up(table, tokens).expect("these kernels have their own memory"))
    }

    /// A cache with room for `capacity` tokens. It starts empty, or with so many of another's.
    pub fn new_cache(
        &self,
        positions: Positions,
        capacity: usize,
        from: Option<(&KvCache<K>, usize)>,
    ) -> KvCache<K> {
        let (source, length) =
            from.map_or((&self.blank, 0), |(other, length)| (&other.layers, length));
        let layers = source.iter().map(|layer| self.kernels.copy_cache(layer, length, capacity));
        KvCache { layers: layers.collect(), positions, length, capacity }
    }

    /// Forgets the last `tokens` that were read.
    pub fn rewind(&self, cache: &mut KvCache<K>, tokens: usize) {
        cache.length -= tokens;
        cache.layers.iter_mut().for_each(|layer| self.kernels.truncate(layer, cache.length));
    }

    /// Reads the steps of several sequences in one pass over the weights, and gives their wanted logits in order, if any.
    pub fn forward(&self, steps: &mut [Step<K>]) -> Result<Option<Rows<K>>, Error> {
        let lengths: Vec<usize> = steps.iter().map(|step| step.input.length()).collect();
        let places = steps.iter().zip(&lengths).map(|(Step { cache, .. }, length)| {
            (&cache.positions, cache.length..cache.length + length)
        });
        let rotation = self.spec.rotary.rotation(&self.kernels, &self.frequencies, places);
        let embeddings = self.embed_steps(steps)?;

        let runs =
            Runs { heads: self.spec.heads, lengths: &lengths, qk_norm: None, rotation: &rotation };
        let mut hidden = embeddings.rows.clone();
        for (index, layer) in self.layers.iter().enumerate() {
            let caches = steps.iter_mut().map(|step| &mut step.cache.layers[index]).collect();
            let mut ops = Inference { kernels: &self.kernels, runs: runs.clone(), caches };
            hidden = embeddings.after_layer(index, layer.forward(&mut ops, hidden));
        }

        // Neighbouring rows stay one range, so a step of replies alone copies nothing.
        let (mut wanted, mut end) = (Vec::<Range<usize>>::new(), 0);
        for (step, length) in steps.iter_mut().zip(&lengths) {
            step.cache.length += length;
            end += length;
            match wanted.last_mut() {
                Some(last) if last.end == end - step.logits => last.end = end,
                _ => wanted.extend((step.logits > 0).then(|| end - step.logits..end)),
            }
        }
        Ok((!wanted.is_empty()).then(|| {
            let last =
                concat_rows(wanted.into_iter().map(|rows| hidden.clone().slice(rows)).collect());
            self.kernels.linear(self.kernels.norm(last, &self.norm), &self.head, None)
        }))
    }

    /// The tokens of neighbouring steps are looked up together.
    fn embed_steps(&self, steps: &[Step<K>]) -> Result<Embeddings<K::Backend>, Error> {
        let groups = steps.chunk_by(|a, b| a.input.tokens().and(b.input.tokens()).is_some());
        let parts = groups.map(|group| match &group[0].input {
            StepInput::Embeddings(embeddings) => Ok(embeddings.clone()),
            StepInput::Tokens(_) => {
                let tokens: Vec<&[u32]> =
                    group.iter().filter_map(|step| step.input.tokens()).collect();
                self.embed(&tokens.concat()).map(Embeddings::from)
            }
        });
        parts.collect::<Result<_, _>>().map(Embeddings::concat)
    }
}

/// One layer's work on sequences whose rows follow one another.
struct Inference<'a, K: Kernels> {
    kernels: &'a K,
    runs: Runs<'a, K::Backend>,
    caches: Vec<&'a mut K::Cache>,
}

impl<K: Kernels> LayerOps<K::Backend, K::Linear, Norm<K::Backend>> for Inference<'_, K> {
    fn normed_linear(
        &mut self,
        norm: &Norm<K::Backend>,
        layer: &K::Linear,
        input: Rows<K>,
    ) -> Rows<K> {
        self.kernels.normed_linear(input, norm, layer)
    }

    fn linear_onto(&mut self, layer: &K::Linear, input: Rows<K>, residual: Rows<K>) -> Rows<K> {
        self.kernels.linear_onto(input, layer, residual)
    }

    fn attend(&mut self, qk_norm: Option<&[Norm<K::Backend>; 2]>, qkv: Rows<K>) -> Rows<K> {
        self.kernels.attend_runs(qkv, Runs { qk_norm, ..self.runs }, &mut self.caches)
    }

    fn feed_forward(
        &mut self,
        norm: &Norm<K::Backend>,
        block: &FeedForward<K::Linear>,
        input: Rows<K>,
    ) -> Rows<K> {
        self.kernels.normed_feed_forward(input.clone(), norm, block, input)
    }
}

/// Unlike `Tensor::cat`, this does not copy a lone part.
pub(crate) fn concat_rows<B: Backend>(mut parts: Vec<Tensor<B, 2>>) -> Tensor<B, 2> {
    if parts.len() == 1 { parts.remove(0) } else { Tensor::cat(parts, 0) }
}
