//! From the vision tower's width to the decoder's. It is kept apart from the tower, since it is trained.

use burn::tensor::Tensor;
use burn::tensor::backend::Backend;
use tensor_backend::{Activation, Kernels, Rows};

use crate::LoadError;
use crate::nn::{LinearSpec, Loader};

/// One or two linear layers, or none in a model of text alone.
#[derive(Clone, Debug)]
pub struct ProjectorSpec {
    /// In order.
    pub layers: Vec<LinearSpec>,
    /// What stands between two layers.
    pub activation: Activation,
}

impl ProjectorSpec {
    /// Parts a tower's features into what goes through the projector, and any DeepStack features, which go around it.
    pub fn split<B: Backend>(
        &self,
        features: Tensor<B, 2>,
    ) -> (Tensor<B, 2>, Option<Tensor<B, 2>>) {
        split_columns(features, self.layers[0].inputs)
    }

    /// The layers of `module` with these names, from each of `widths` to the next.
    pub(crate) fn new<K: Kernels>(
        module: &Loader<K>,
        names: &[&str],
        widths: &[usize],
        activation: Activation,
    ) -> Self {
        let layers = names
            .iter()
            .zip(widths.windows(2))
            .map(|(name, widths)| module.spec(&[(name, widths[1])], widths[0]));
        Self { layers: layers.collect(), activation }
    }
}

/// The first `width` columns, and the others if there are any.
pub(crate) fn split_columns<B: Backend>(
    rows: Tensor<B, 2>,
    width: usize,
) -> (Tensor<B, 2>, Option<Tensor<B, 2>>) {
    match rows.dims()[1] - width {
        0 => (rows, None),
        rest => (rows.clone().narrow(1, 0, width), Some(rows.narrow(1, width, rest))),
    }
}

pub(crate) struct Projector<K: Kernels> {
    layers: Vec<K::Linear>,
    activation: Activation,
}

impl<K: Kernels> Projector<K> {
    pub(crate) fn load(root: &Loader<K>, spec: &ProjectorSpec) -> Result<Self, LoadError> {
        let layers = spec.layers.iter().map(|layer| root.load(layer));
        Ok(Self { layers: layers.collect::<Result<_, _>>()?, activation: spec.activation })
    }

    pub(crate) fn forward(&self, kernels: &K, input: Rows<K>) -> Rows<K> {
        self.layers.iter().enumerate().fold(input, |rows, (index, layer)| {
            kernels.linear(rows, layer, (index + 1 < self.layers.len()).then_some(self.activation))
        })
    }
}
