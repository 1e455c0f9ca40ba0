//! From the vision tower's width to the decoder's. It is kept apart from the tower, since it is trained.

use tensor_backend::{Activation, Kernels, Rows};

use super::{LinearSpec, Loader};
use crate::LoadError;

/// One or two linear layers.
#[derive(Clone, Debug)]
pub struct ProjectorSpec {
    /// In order.
    pub layers: Vec<LinearSpec>,
    /// What stands between two layers.
    pub activation: Activation,
}

impl ProjectorSpec {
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
