//! An adapter's changes to a checkpoint's tensors, which are made as those are read.

use std::collections::{BTreeMap, HashMap};

use burn::tensor::TensorData;
use ndarray::Array2;
use tensor_backend::cpu::matmul;

use super::Weights;
use crate::LoadError;

pub(crate) struct Patch {
    file: Weights,
    /// By the plain name of the tensor that changes.
    changes: BTreeMap<String, Change>,
}

#[derive(Default)]
struct Change {
    /// The name of a tensor that stands in.
    whole: Option<String>,
    low_rank: Option<LowRank>,
}

/// `scale · up · down` is added, or for a table of embeddings its transpose.
struct LowRank {
    down: String,
    up: String,
    rank: usize,
    scale: f32,
    is_transposed: bool,
}

/// How the names of LoRA's two matrices end: for a linear layer, and for a table of embeddings.
const HALVES: [[&str; 2]; 2] =
    [[".lora_A.weight", ".lora_B.weight"], [".lora_embedding_A", ".lora_embedding_B"]];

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
        let (own, mut changes) = (file.tensors(), BTreeMap::<String, Change>::new());
        for (name, info) in &own {
            let refuse = |reason: &str| {
                LoadError::bad_file(file.path(), format!("the tensor {name} {reason}"))
            };
            let half = HALVES
                .iter()
                .find_map(|ends| Some((ends.iter().find_map(|end| name.strip_suffix(end))?, ends)));
            let target =
                plain_name(&half.map_or(name.clone(), |(layer, _)| format!("{layer}.weight")));
            let shape =
                *shapes.get(&target).ok_or_else(|| refuse("belongs to no layer of this model"))?;
            let change = changes.entry(target).or_default();
            let fits = match half {
                None => {
                    change.whole = Some(name.clone());
                    info.shape == *shape
                }
                Some((layer, ends)) => {
                    let [down, up] = ends.map(|end| format!("{layer}{end}"));
                    let halves = own
                        .get(&down)
                        .zip(own.get(&up))
                        .ok_or_else(|| refuse("lacks its other half"))?;
                    let (rank, is_transposed) =
                        (halves.0.shape.first().copied().unwrap_or(0), *ends == HALVES[1]);
                    change.low_rank =
                        Some(LowRank { down, up, rank, scale: scale(rank)?, is_transposed });
                    let mut sides = shape.clone();
                    if is_transposed {
                        sides.reverse();
                    }
                    matches!(sides[..], [outputs, inputs] if halves.0.shape == [rank, inputs] && halves.1.shape == [outputs, rank])
                }
            };
            if !fits {
                return Err(refuse(&format!(
                    "has the shape {:?}, which does not fit this model's layer of {shape:?}",
                    info.shape
                )));
            }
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
        let Some(Change { whole, low_rank }) = self.changes.get(&plain_name(name)) else {
            return Ok(stored);
        };
        let weight = match whole {
            Some(name) => self.file.read(name, &stored.shape)?.convert::<f32>(),
            None => stored,
        };
        let Some(LowRank { down, up, rank, scale, is_transposed }) = low_rank else {
            return Ok(weight);
        };
        let [rows, columns] = weight.shape.dims();
        Ok(if *is_transposed {
            let (down, up) =
                (self.file.read(down, &[*rank, rows])?, self.file.read(up, &[columns, *rank])?);
            add_low_rank(weight, transposed(down), transposed(up), *scale)
        } else {
            let (down, up) =
                (self.file.read(down, &[*rank, columns])?, self.file.read(up, &[rows, *rank])?);
            add_low_rank(weight, up, down, *scale)
        })
    }
}

fn transposed(data: TensorData) -> TensorData {
    let flipped = matrix(data).reversed_axes();
    TensorData::new(flipped.iter().copied().collect(), [flipped.nrows(), flipped.ncols()])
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
