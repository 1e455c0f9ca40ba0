//! A ResNet of bottleneck blocks, under timm's names.

use burn::tensor::TensorData;
use rayon::prelude::*;
use tensor_backend::{Activation, Kernels, LayerInfo, Rows, Window};

use crate::LoadError;
use crate::nn::Loader;

const STEM_CHANNELS: usize = 64;
const STAGES: usize = 4;
/// A block's output is this many times as wide as its middle.
const EXPANSION: usize = 4;
const NORM_EPSILON: f32 = 1e-5;
const RELU: Option<Activation> = Some(Activation::Relu);

pub(super) const CHANNELS: usize = (STEM_CHANNELS << (STAGES - 1)) * EXPANSION;

/// A row of channels for each pixel.
pub(super) struct FeatureMap<K: Kernels> {
    pub rows: Rows<K>,
    /// The height and the width.
    pub size: [usize; 2],
}

pub(super) struct ResNet<K: Kernels> {
    stem: Convolution<K>,
    blocks: Vec<Bottleneck<K>>,
}

struct Bottleneck<K: Kernels> {
    layers: [Convolution<K>; 3],
    shortcut: Option<Convolution<K>>,
}

/// With its batch normalisation folded in.
struct Convolution<K: Kernels> {
    layer: K::Linear,
    side: usize,
    stride: usize,
}

impl<K: Kernels> ResNet<K> {
    /// A stage has as many blocks as the checkpoint holds, which tells ResNet-50 from ResNet-101.
    pub(super) fn load(root: &Loader<K>) -> Result<Self, LoadError> {
        let name = |stage: usize, block: usize| format!("layer{}.{block}", stage + 1);
        let of_stage = |stage| {
            let is_held =
                move |&block: &usize| block == 0 || root.at(name(stage, block)).has("conv1");
            (0..).take_while(is_held).map(move |block| (stage, block))
        };
        let load =
            |(stage, block)| Bottleneck::load(&root.at(name(stage, block)), stage, block == 0);
        let places: Vec<_> = (0..STAGES).flat_map(of_stage).collect();
        Ok(Self {
            stem: Convolution::load(root, ["conv1", "bn1"], [3, STEM_CHANNELS], 7, 2)?,
            blocks: places.into_par_iter().map(load).collect::<Result<_, _>>()?,
        })
    }

    pub(super) fn forward(&self, kernels: &K, picture: FeatureMap<K>) -> FeatureMap<K> {
        let FeatureMap { rows, size } = self.stem.forward(kernels, &picture, None, RELU);
        let window = Window { picture: size, side: 3, stride: 2 };
        let pooled = FeatureMap { rows: kernels.max_pool(rows, window), size: window.output() };
        self.blocks.iter().fold(pooled, |map, block| block.forward(kernels, map))
    }
}

impl<K: Kernels> Bottleneck<K> {
    fn load(block: &Loader<K>, stage: usize, is_first: bool) -> Result<Self, LoadError> {
        let middle = STEM_CHANNELS << stage;
        let outputs = EXPANSION * middle;
        let (inputs, stride) = match (is_first, stage) {
            (true, 0) => (STEM_CHANNELS, 1),
            (true, _) => (outputs / 2, 2),
            (false, _) => (outputs, 1),
        };
        let shortcut = || {
            Convolution::load(block, ["downsample.0", "downsample.1"], [inputs, outputs], 1, stride)
        };
        Ok(Self {
            layers: [
                Convolution::load(block, ["conv1", "bn1"], [inputs, middle], 1, 1)?,
                Convolution::load(block, ["conv2", "bn2"], [middle, middle], 3, stride)?,
                Convolution::load(block, ["conv3", "bn3"], [middle, outputs], 1, 1)?,
            ],
            shortcut: is_first.then(shortcut).transpose()?,
        })
    }

    fn forward(&self, kernels: &K, input: FeatureMap<K>) -> FeatureMap<K> {
        let [narrow, mix, widen] = &self.layers;
        let middle = mix.forward(kernels, &narrow.forward(kernels, &input, None, RELU), None, RELU);
        let residual = match &self.shortcut {
            Some(shortcut) => shortcut.forward(kernels, &input, None, None),
            None => input,
        };
        widen.forward(kernels, &middle, Some(residual.rows), RELU)
    }
}

impl<K: Kernels> Convolution<K> {
    fn load(
        module: &Loader<K>,
        [name, norm]: [&str; 2],
        [inputs, outputs]: [usize; 2],
        side: usize,
        stride: usize,
    ) -> Result<Self, LoadError> {
        let norm = |name| module.at(norm).tensor(name, [outputs]);
        let scale = norm("weight")? / (norm("running_var")? + NORM_EPSILON).sqrt();
        let bias = norm("bias")? - norm("running_mean")? * scale.clone();

        module.weights.at(name).claim("weight");
        let mut info = LayerInfo::default();
        (info.shape, info.is_sensitive) = ([outputs, side * side * inputs], true);
        info.has_many_rows = module.has_many_rows;
        info.cache = module.cache.map(|folder| folder.join(module.weights.name_of(name)));
        let weight = || -> Result<TensorData, LoadError> {
            let filters = module.at(name).tensor("weight", [outputs, inputs, side, side])?;
            Ok((filters.permute([0, 2, 3, 1]).reshape(info.shape) * scale.unsqueeze_dim(1))
                .into_data())
        };
        Ok(Self {
            layer: module.kernels.load_layer(&info, weight, Some(bias.into_data()))?,
            side,
            stride,
        })
    }

    fn forward(
        &self,
        kernels: &K,
        input: &FeatureMap<K>,
        residual: Option<Rows<K>>,
        activation: Option<Activation>,
    ) -> FeatureMap<K> {
        let window = Window { picture: input.size, side: self.side, stride: self.stride };
        let rows = kernels.convolve(input.rows.clone(), window, &self.layer, residual, activation);
        FeatureMap { rows, size: window.output() }
    }
}
