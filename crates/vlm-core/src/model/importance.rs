//! How large each input of the decoder's layers usually is, by which rounding to four bits weighs its errors.
//!
//! A few inputs are far larger than the rest whatever the text is, so arbitrary tokens show them and no corpus is needed.

use std::collections::BTreeMap;

use burn::tensor::Tensor;
use safekeep::cache;
use serde::{Deserialize, Serialize};
use serde_json::json;
use tensor_backend::{FeedForward, Heads, Kernels, Norm, Rotation, Rows, Runs};

use super::{DecoderSpec, LayerOps, Positions};
use crate::LoadError;
use crate::nn::{LinearSpec, Loader};

const TOKENS: usize = 128;

/// The mean square of each input, by the name of the linear layer.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Importance(BTreeMap<String, Vec<f32>>);

impl Importance {
    pub(super) fn of(&self, layer: &LinearSpec) -> &[f32] {
        self.0.get(&layer.parts[0].0).map_or(&[], Vec::as_slice)
    }
}

/// From the cache, if it is there.
pub(super) fn measure<K: Kernels>(
    root: &Loader<K>,
    spec: &DecoderSpec,
) -> Result<Importance, LoadError> {
    let file = root.cache.map(|folder| folder.join("importance.json"));
    let cached = file
        .as_ref()
        .and_then(|file| serde_json::from_slice::<Importance>(&cache::read(file)?).ok());
    if let Some(cached) = cached {
        return Ok(cached);
    }
    // Every adapter of a model shares its cache.
    let base = Loader { lora: root.lora, ..Loader::new(root.kernels, root.weights.unpatched()) };
    let measured = observe(&base, spec)?;
    // Without the file, the next load is only slower.
    let _ = file.map(|file| cache::write(&file, json!(measured).to_string().as_bytes()));
    Ok(measured)
}

/// Runs the decoder in 8 bits, with one layer in memory at a time.
fn observe<K: Kernels>(root: &Loader<K>, spec: &DecoderSpec) -> Result<Importance, LoadError> {
    let (kernels, device) = (root.kernels, root.kernels.device());
    let table = root.weights.at(&spec.embedding).table("weight", [spec.vocabulary, spec.width])?;
    let tokens: Vec<u32> =
        (0..TOKENS).map(|index| (index * spec.vocabulary / TOKENS) as u32).collect();
    let mut hidden: Rows<K> = Tensor::from_data(table.rows(&tokens)?, &device);
    let rotation = spec.rotation(kernels, [(&Positions::default(), 0..TOKENS)].into_iter());

    let mut observer =
        Observer { kernels, heads: spec.heads, rotation, importance: Importance::default() };
    for layer in &spec.layers {
        let layer = layer.try_map(
            &mut (),
            |(), linear| root.load(linear).map(|packed| (linear.parts[0].0.clone(), packed)),
            |(), norm| root.rms_norm(&norm.name, norm.width, spec.epsilon),
        )?;
        hidden = layer.forward(&mut observer, hidden);
    }
    Ok(observer.importance)
}

struct Observer<'a, K: Kernels> {
    kernels: &'a K,
    heads: Heads,
    rotation: Rotation<K::Backend>,
    importance: Importance,
}

type Named<K> = (String, <K as Kernels>::Linear);

impl<K: Kernels> Observer<'_, K> {
    fn linear(&mut self, (name, layer): &Named<K>, input: Rows<K>) -> Rows<K> {
        // The first token is where attention rests, and its values are unlike any other's.
        let squares = input.clone().slice(1..).square().mean_dim(0);
        self.importance.0.insert(name.clone(), squares.into_data().iter().collect());
        self.kernels.linear(input, layer, None)
    }
}

impl<K: Kernels> LayerOps<K::Backend, Named<K>, Norm<K::Backend>> for Observer<'_, K> {
    fn normed_linear(
        &mut self,
        norm: &Norm<K::Backend>,
        layer: &Named<K>,
        input: Rows<K>,
    ) -> Rows<K> {
        self.linear(layer, self.kernels.norm(input, norm))
    }

    fn linear_onto(&mut self, layer: &Named<K>, input: Rows<K>, residual: Rows<K>) -> Rows<K> {
        residual + self.linear(layer, input)
    }

    fn attend(&mut self, qk_norm: Option<&[Norm<K::Backend>; 2]>, qkv: Rows<K>) -> Rows<K> {
        let runs =
            Runs { heads: self.heads, lengths: &[TOKENS], qk_norm, rotation: &self.rotation };
        self.kernels.attend_runs(qkv, runs, &mut [&mut self.kernels.cache(self.heads, TOKENS)])
    }

    fn feed_forward(
        &mut self,
        norm: &Norm<K::Backend>,
        block: &FeedForward<Named<K>>,
        input: Rows<K>,
    ) -> Rows<K> {
        let gate_up = self.normed_linear(norm, &block.up, input.clone());
        self.linear_onto(&block.down, self.kernels.gate(gate_up, block.activation), input)
    }
}
