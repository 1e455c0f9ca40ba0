//! How large each input of the decoder's layers usually is, by which rounding to four bits weighs its errors.
//!
//! A few inputs are far larger than the rest whatever the text is, so arbitrary tokens show them and no corpus is needed.

use std::io::Write;
use std::path::Path;

use burn::tensor::Tensor;
use tensor_backend::{Kernels, Rows};

use super::{DecoderSpec, Loader, Positions};
use crate::LoadError;

const TOKENS: usize = 128;

/// The inputs' mean squares, for each of a layer's linear layers in turn.
pub(super) type Importance = [Vec<f32>; 4];

/// One for each layer, from the cache if it is there.
pub(super) fn of_layers<K: Kernels>(
    root: &Loader<K>,
    spec: &DecoderSpec,
) -> Result<Vec<Importance>, LoadError> {
    let file = root.cache.map(|folder| folder.join("importance.json"));
    if let Some(cached) = file.as_ref().and_then(|file| read(file, spec)) {
        return Ok(cached);
    }
    // Every adapter of a model shares its cache.
    let base = Loader { lora: root.lora, ..Loader::new(root.kernels, root.weights.unpatched()) };
    let measured = measure(&base, spec)?;
    // Without the file, the next load is only slower.
    let _ = file.map(|file| write(&file, &measured));
    Ok(measured)
}

/// Runs the decoder in 8 bits, with one matrix in memory at a time.
fn measure<K: Kernels>(root: &Loader<K>, spec: &DecoderSpec) -> Result<Vec<Importance>, LoadError> {
    let (kernels, device) = (root.kernels, root.kernels.device());
    let table = root.weights.at(&spec.embedding).table("weight", [spec.vocabulary, spec.width])?;
    let tokens: Vec<u32> =
        (0..TOKENS).map(|index| (index * spec.vocabulary / TOKENS) as u32).collect();
    let mut hidden: Rows<K> = Tensor::from_data(table.rows(&tokens)?, &device);
    let rotation = spec.rotation([(&Positions::default(), 0..TOKENS)].into_iter(), &device);

    let layers = spec.layers.iter().map(|layer| {
        let mut importance = Importance::default();
        let mut linear = |index: usize, input: Rows<K>| {
            // The first token is where attention rests, and its values are unlike any other's.
            let squares = input.clone().slice(1..).square().mean_dim(0);
            importance[index] = squares.into_data().iter().collect();
            root.load(&layer.linears[index]).map(|linear| kernels.linear(input, &linear, None))
        };
        let norm = |index: usize, input: &Rows<K>| {
            root.rms_norm(&layer.norms[index], spec.width, spec.epsilon)
                .map(|norm| kernels.norm(input.clone(), &norm))
        };
        let qkv = kernels.rotate(linear(0, norm(0, &hidden)?)?, spec.heads, &rotation);
        let attended = kernels.attend_causal(qkv, &mut kernels.cache(spec.heads, TOKENS));
        hidden = hidden.clone() + linear(1, attended)?;
        let gated = kernels.gate(linear(2, norm(1, &hidden)?)?, spec.activation);
        hidden = hidden.clone() + linear(3, gated)?;
        Ok(importance)
    });
    layers.collect()
}

fn read(file: &Path, spec: &DecoderSpec) -> Option<Vec<Importance>> {
    let layers: Vec<Importance> = serde_json::from_slice(&std::fs::read(file).ok()?).ok()?;
    let inputs = spec.layers.iter().flat_map(|layer| &layer.linears).map(|linear| linear.inputs);
    layers.iter().flatten().map(Vec::len).eq(inputs).then_some(layers)
}

fn write(file: &Path, layers: &[Importance]) -> std::io::Result<()> {
    let folder = file.parent().ok_or(std::io::ErrorKind::InvalidInput)?;
    std::fs::create_dir_all(folder)?;
    let mut whole = tempfile::NamedTempFile::new_in(folder)?;
    whole.write_all(&serde_json::to_vec(layers)?)?;
    whole.persist(file)?;
    Ok(())
}
