//! An adapter's changes to a checkpoint's tensors, which are made as those are read.

use std::collections::{BTreeMap, HashMap};

use burn::tensor::TensorData;
use ndarray::Array2;
use tensor_backend::cpu::matmul;

use super::Weights;
use crate::LoadError;

pub(crate) struct Patch {
    pub(crate) file: Weights,
    /// By the plain name of the tensor that changes.
    changes: BTreeMap<String, Change>,
}

enum Change {
    /// The name of the tensor that stands in.
    Whole(String),
    /// `scale · up · down` is added.
    LowRank { down: String, up: String, rank: usize, scale: f32 },
}

/// A name without the wrappers that PEFT, families and versions of transformers put in it.
pub(crate) fn plain_name(name: &str) -> String {
    const WRAPPERS: [&str; 6] =
        ["base_model", "base_layer", "model", "language_model", "text_model", "vision_model"];
    name.split('.').filter(|part| !WRAPPERS.contains(part)).collect::<Vec<_>>().join(".")
}

impl Patch {
    /// Checks that every tensor of `file` fits `base`. `scale` gives LoRA's factor for a rank.
    pub(crate) fn new(
        file: Weights,
        base: &Weights,
        scale: impl Fn(usize) -> Result<f32, LoadError>,
    ) -> Result<Self, LoadError> {
        let shapes: HashMap<_, _> = base
            .tensors()
            .into_iter()
            .map(|(name, info)| (plain_name(&name), &info.shape))
            .collect();
        let (own, mut changes) = (file.tensors(), BTreeMap::new());
        for (name, info) in &own {
            let refuse = |reason: &str| {
                LoadError::bad_file(file.path(), format!("the tensor {name} {reason}"))
            };
            let layer = name.strip_suffix(".lora_A.weight").or(name.strip_suffix(".lora_B.weight"));
            let target = plain_name(&layer.map_or(name.clone(), |layer| format!("{layer}.weight")));
            let shape =
                *shapes.get(&target).ok_or_else(|| refuse("belongs to no layer of this model"))?;
            let (change, fits) = match layer {
                None => (Change::Whole(name.clone()), info.shape == *shape),
                Some(layer) => {
                    let [down, up] = ["A", "B"].map(|half| format!("{layer}.lora_{half}.weight"));
                    let halves = own
                        .get(&down)
                        .zip(own.get(&up))
                        .ok_or_else(|| refuse("lacks its other half"))?;
                    let rank = halves.0.shape.first().copied().unwrap_or(0);
                    let fits = matches!(shape[..], [outputs, inputs] if halves.0.shape == [rank, inputs] && halves.1.shape == [outputs, rank]);
                    (Change::LowRank { down, up, rank, scale: scale(rank)? }, fits)
                }
            };
            if !fits {
                return Err(refuse(&format!(
                    "has the shape {:?}, which does not fit this model's layer of {shape:?}",
                    info.shape
                )));
            }
            changes.insert(target, change);
        }
        Ok(Self { file, changes })
    }

    /// The plain names of the tensors that change.
    pub(crate) fn targets(&self) -> impl Iterator<Item = &str> {
        self.changes.keys().map(String::as_str)
    }

    pub(crate) fn changes(&self, name: &str) -> bool {
        self.changes.contains_key(&plain_name(name))
    }

    /// A changed tensor comes in f32, since rounding to bf16 would lose much of a small change.
    pub(crate) fn apply(&self, name: &str, stored: TensorData) -> Result<TensorData, LoadError> {
        match self.changes.get(&plain_name(name)) {
            None => Ok(stored),
            Some(Change::Whole(name)) => Ok(self.file.read(name, &stored.shape)?.convert::<f32>()),
            Some(Change::LowRank { down, up, rank, scale }) => {
                let [outputs, inputs] = stored.shape.dims();
                let (down, up) = (
                    self.file.read(down, &[*rank, inputs])?,
                    self.file.read(up, &[outputs, *rank])?,
                );
                Ok(add_low_rank(stored, up, down, *scale))
            }
        }
    }
}

/// `weight + scale · up · down`, in f32.
pub(crate) fn add_low_rank(
    weight: TensorData,
    up: TensorData,
    down: TensorData,
    scale: f32,
) -> TensorData {
    let (shape, mut sum) = (weight.shape.clone(), matrix(weight));
    matmul((matrix(up) * scale).view(), matrix(down).view(), sum.view_mut(), true);
    TensorData::new(sum.into_raw_vec_and_offset().0, shape)
}

fn matrix(data: TensorData) -> Array2<f32> {
    let shape: [usize; 2] = data.shape.dims();
    let values = data.convert::<f32>().to_vec().expect("the values are f32");
    Array2::from_shape_vec(shape, values).expect("the values fill the shape")
}
