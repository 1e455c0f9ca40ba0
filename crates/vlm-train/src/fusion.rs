//! The fusion layer that a run trains, and its first weights.

use std::collections::BTreeMap;

use burn::tensor::TensorData;
use vlm_core::CustomFusion;
use vlm_core::model::FusionSpec;

use crate::parameters::Entry;
use crate::{Config, Error};

pub(crate) struct FusionPlan {
    pub(crate) spec: FusionSpec,
    /// A custom layer's, drawn once so that all the workers start alike.
    first_weights: BTreeMap<String, TensorData>,
    seed: u64,
}

impl FusionPlan {
    pub(crate) fn new(
        config: &Config,
        custom: Option<&CustomFusion>,
        width: usize,
    ) -> Result<Option<Self>, Error> {
        let (spec, first_weights) = match (config.fusion.layer(width), custom) {
            (None, None) => return Ok(None),
            (Some(layer), None) => (FusionSpec::BuiltIn(layer), BTreeMap::new()),
            (None, Some(custom)) => {
                (FusionSpec::Custom(custom.clone()), custom.first_weights(width, config.seed))
            }
            (Some(_), Some(custom)) => {
                return Err(Error::setting(format!(
                    "the custom fusion layer `{}` takes the place of fusion.method, which must be `concat`",
                    custom.name()
                )));
            }
        };
        Ok(Some(Self { spec, first_weights, seed: config.seed }))
    }

    pub(crate) fn first_weight(&self, entry: &Entry) -> TensorData {
        // Gates and biases start at zero. Linformer's mixtures have a column for each input, and the projections a row.
        self.first_weights.get(&entry.name).cloned().unwrap_or_else(|| match entry.shape[..] {
            [inputs, _] if entry.name.ends_with("weight") => entry.uniform(inputs, self.seed),
            [_, inputs] => entry.uniform(inputs, self.seed),
            _ => entry.zeros(),
        })
    }
}
