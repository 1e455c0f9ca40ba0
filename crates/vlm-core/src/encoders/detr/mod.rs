//! DETR (Carion and others, 2020): a ResNet, a transformer over its features, and a box for each of a set of queries.

mod resnet;

use std::collections::BTreeMap;
use std::f32::consts::TAU;
use std::num::NonZeroUsize;

use burn::tensor::activation::{sigmoid, softmax};
use burn::tensor::{Tensor, TensorData};
use rayon::prelude::*;
use serde::Deserialize;
use tensor_backend::{Activation, FeedForward, Heads, Kernels, Norm, Rows};

use crate::LoadError;
use crate::checkpoint::Checkpoint;
use crate::nn::{ActivationName, Loader};
use resnet::{FeatureMap, ResNet};

const NORM_EPSILON: f32 = 1e-5;
const LONGEST_WAVE: f32 = 10_000.0;

#[derive(Deserialize)]
struct Config {
    d_model: NonZeroUsize,
    encoder_layers: u16,
    decoder_layers: u16,
    encoder_attention_heads: NonZeroUsize,
    decoder_attention_heads: NonZeroUsize,
    encoder_ffn_dim: NonZeroUsize,
    decoder_ffn_dim: NonZeroUsize,
    num_queries: NonZeroUsize,
    activation_function: ActivationName,
    position_embedding_type: String,
    dilation: bool,
    id2label: BTreeMap<usize, String>,
}

pub(crate) struct Detr<K: Kernels> {
    pub(crate) labels: Vec<String>,
    kernels: K,
    backbone: ResNet<K>,
    projection: K::Linear,
    encoder: Vec<Layer<K>>,
    queries: Rows<K>,
    decoder: Vec<Layer<K>>,
    final_norm: Norm<K::Backend>,
    classifier: K::Linear,
    box_layers: [K::Linear; 2],
    box_output: K::Linear,
}

/// Each of its parts is normalised after its residual is added.
struct Layer<K: Kernels> {
    attention: Attention<K>,
    cross_attention: Option<Attention<K>>,
    mlp: FeedForward<K::Linear>,
    mlp_norm: Norm<K::Backend>,
}

/// Positions are added to its queries and keys, and not to its values.
struct Attention<K: Kernels> {
    heads: Heads,
    query: K::Linear,
    key: K::Linear,
    value: K::Linear,
    out: K::Linear,
    norm: Norm<K::Backend>,
}

/// What the decoder attends to.
struct Memory<K: Kernels> {
    with_positions: Rows<K>,
    states: Rows<K>,
}

impl<K: Kernels> Detr<K> {
    pub(crate) fn load(checkpoint: &Checkpoint, root: &Loader<K>) -> Result<Self, LoadError> {
        let config: Config = checkpoint.json("config.json")?;
        let (width, classes) = (config.d_model.get(), config.id2label.len());
        let divisors =
            [config.encoder_attention_heads.get(), config.decoder_attention_heads.get(), 4];
        let faults = [
            (config.dilation, "a dilated backbone is not supported"),
            (config.position_embedding_type != "sine", "only sine positions are supported"),
            (
                divisors.iter().any(|divisor| width % divisor != 0),
                "d_model is not a multiple of 4 and of the heads",
            ),
            (
                classes == 0 || config.id2label.keys().copied().ne(0..classes),
                "id2label does not count from 0",
            ),
        ];
        if let Some((_, reason)) = faults.iter().find(|(applies, _)| *applies) {
            return Err(checkpoint.refuse("config.json", reason));
        }

        let (model, boxes) = (root.at("model"), root.at("bbox_predictor.layers"));
        let stack = |name: &str, count: u16| -> Result<Vec<_>, LoadError> {
            let layer = |index| {
                Layer::load(&model.at(format!("{name}.layers.{index}")), &config, name == "decoder")
            };
            (0..count).into_par_iter().map(layer).collect()
        };
        Ok(Self {
            kernels: root.kernels.clone(),
            backbone: ResNet::load(&model.at("backbone.conv_encoder.model"))?,
            projection: model
                .fused_linear(&[("input_projection", width)], &[resnet::CHANNELS, 1, 1])?,
            encoder: stack("encoder", config.encoder_layers)?,
            queries: model
                .tensor("query_position_embeddings.weight", [config.num_queries.get(), width])?,
            decoder: stack("decoder", config.decoder_layers)?,
            final_norm: model.layer_norm("decoder.layernorm", width, NORM_EPSILON)?,
            classifier: root.linear("class_labels_classifier", width, classes + 1)?,
            box_layers: [boxes.linear("0", width, width)?, boxes.linear("1", width, width)?],
            box_output: boxes.linear("2", width, 4)?,
            labels: config.id2label.into_values().collect(),
        })
    }

    /// From `[height × width, 3]` pixels to two tables with a row for each query. One has the probability of each
    /// label and then of none, and the other the box's centre and size, as shares of the picture.
    pub(crate) fn forward(&self, pixels: TensorData, size: [usize; 2]) -> [TensorData; 2] {
        let (kernels, device) = (&self.kernels, self.kernels.device());
        let map = self
            .backbone
            .forward(kernels, FeatureMap { rows: Tensor::from_data(pixels, &device), size });
        let positions =
            Tensor::from_data(sine_positions(map.size, self.queries.dims()[1]), &device);
        let states = kernels.linear(map.rows, &self.projection, None);
        let states = self
            .encoder
            .iter()
            .fold(states, |states, layer| layer.forward(kernels, states, &positions, None));

        let memory = Memory { with_positions: states.clone() + positions, states };
        let decode =
            |states, layer: &Layer<K>| layer.forward(kernels, states, &self.queries, Some(&memory));
        let states = kernels
            .norm(self.decoder.iter().fold(self.queries.zeros_like(), decode), &self.final_norm);

        let hidden = (self.box_layers.iter()).fold(states.clone(), |rows, layer| {
            kernels.linear(rows, layer, Some(Activation::Relu))
        });
        let boxes = sigmoid(kernels.linear(hidden, &self.box_output, None));
        [softmax(kernels.linear(states, &self.classifier, None), 1), boxes].map(Tensor::into_data)
    }
}

impl<K: Kernels> Layer<K> {
    fn load(layer: &Loader<K>, config: &Config, is_decoder: bool) -> Result<Self, LoadError> {
        let width = config.d_model.get();
        let (count, hidden) = match is_decoder {
            true => (config.decoder_attention_heads.get(), config.decoder_ffn_dim.get()),
            false => (config.encoder_attention_heads.get(), config.encoder_ffn_dim.get()),
        };
        let attention = |name: &str| {
            let projection = |part: &str| layer.at(name).linear(part, width, width);
            Ok::<_, LoadError>(Attention {
                heads: Heads { query: count, key_value: count, width: width / count },
                query: projection("q_proj")?,
                key: projection("k_proj")?,
                value: projection("v_proj")?,
                out: projection("out_proj")?,
                norm: layer.layer_norm(&format!("{name}_layer_norm"), width, NORM_EPSILON)?,
            })
        };
        let (up, down) = (layer.linear("fc1", width, hidden)?, layer.linear("fc2", hidden, width)?);
        Ok(Self {
            attention: attention("self_attn")?,
            cross_attention: is_decoder.then(|| attention("encoder_attn")).transpose()?,
            mlp: FeedForward::new(up, config.activation_function.into(), down),
            mlp_norm: layer.layer_norm("final_layer_norm", width, NORM_EPSILON)?,
        })
    }

    fn forward(
        &self,
        kernels: &K,
        states: Rows<K>,
        positions: &Rows<K>,
        memory: Option<&Memory<K>>,
    ) -> Rows<K> {
        let mut states = self.attention.forward(kernels, states, positions, None);
        if let Some(attention) = &self.cross_attention {
            states = attention.forward(kernels, states, positions, memory);
        }
        kernels.norm(kernels.feed_forward(states.clone(), &self.mlp, states), &self.mlp_norm)
    }
}

impl<K: Kernels> Attention<K> {
    /// Attends to `memory`, or else to the states themselves.
    fn forward(
        &self,
        kernels: &K,
        states: Rows<K>,
        positions: &Rows<K>,
        memory: Option<&Memory<K>>,
    ) -> Rows<K> {
        let project = |rows: &Rows<K>, layer| kernels.linear(rows.clone(), layer, None);
        let with_positions = states.clone() + positions.clone();
        let (queries, width) = (project(&with_positions, &self.query), self.heads.width);
        let attended = match memory {
            Some(memory) => {
                let (keys, values) = (
                    project(&memory.with_positions, &self.key),
                    project(&memory.states, &self.value),
                );
                kernels.attend_across([queries / (width as f32).sqrt(), keys, values], width)
            }
            None => {
                let qkv = vec![
                    queries,
                    project(&with_positions, &self.key),
                    project(&states, &self.value),
                ];
                kernels.attend(Tensor::cat(qkv, 1), self.heads, &[states.dims()[0]], None)
            }
        };
        kernels.norm(kernels.linear_onto(attended, &self.out, states), &self.norm)
    }
}

/// For each pixel, sines and cosines of its row and then of its column, each counted from 1 as a share of a turn.
fn sine_positions([height, width]: [usize; 2], channels: usize) -> TensorData {
    let pairs = channels / 4;
    let along = |length: usize| -> Vec<Vec<f32>> {
        let wave = |index: usize, pair: usize| {
            let angle =
                index as f32 / length as f32 * TAU / LONGEST_WAVE.powf(pair as f32 / pairs as f32);
            [angle.sin(), angle.cos()]
        };
        (1..=length).map(|index| (0..pairs).flat_map(|pair| wave(index, pair)).collect()).collect()
    };
    let (rows, columns) = (along(height), along(width));
    let values =
        rows.iter().flat_map(|row| columns.iter().flat_map(move |column| row.iter().chain(column)));
    TensorData::new(values.copied().collect(), [height * width, channels])
}
