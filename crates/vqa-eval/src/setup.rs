use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{Dataset, Error, RunOptions};

pub(crate) const SETUP_FILE: &str = "run.json";
/// Covers `run.json` and `predictions.jsonl`.
const VERSION: u64 = 1;

/// The model, settings and data that a run's predictions come from: its `run.json`.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Setup {
    version: u64,
    /// The model's name.
    pub model: String,
    /// Everything else that decides the answers.
    pub settings: BTreeMap<String, Value>,
    /// What was asked.
    pub data: DataRecord,
}

/// Tells one dataset from another.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct DataRecord {
    /// Where it was when last used. A copy elsewhere is the same dataset.
    pub path: String,
    /// How many samples it has.
    pub samples: usize,
    /// A hash of the ids, questions, options, answers, and pictures or their file names.
    pub digest: String,
}

impl Setup {
    /// Reads the setup of the run in `folder`.
    pub fn read(folder: impl AsRef<Path>) -> Result<Self, Error> {
        let path = folder.as_ref().join(SETUP_FILE);
        let bytes = std::fs::read(&path).map_err(Error::io(&path))?;
        let damaged = |error| Error::unusable(&path, format!("it is not a run's record: {error}"));
        let json: Value = serde_json::from_slice(&bytes).map_err(damaged)?;
        if let Some(version) = json["version"].as_u64().filter(|&version| version > VERSION) {
            let reason = format!(
                "a newer release wrote it, in version {version}; this one reads up to {VERSION}"
            );
            return Err(Error::unusable(&path, reason));
        }
        serde_json::from_value(json).map_err(damaged)
    }

    pub(crate) fn new(model: &str, options: &RunOptions, dataset: &Dataset) -> Self {
        let generate = &options.generate;
        let is_sampled = generate.temperature > 0.0;
        let sampling = format!(
            "temperature {}, top-p {}, seed {}",
            generate.temperature, generate.top_p, generate.seed
        );
        let own = [
            ("max_tokens", json!(generate.max_tokens)),
            ("sampling", json!(is_sampled.then_some(sampling))),
            ("choices_from", json!(options.choice_source)),
            ("frames", json!(options.frames)),
            ("rotate", json!(options.rotate)),
            ("reasoning", json!(options.with_reasoning.then_some(true))),
            ("open_instruction", json!(options.open_instruction)),
        ];
        let of_model = options.model_settings.iter().map(|(name, text)| (&name[..], json!(text)));
        let settings = of_model.chain(own).filter(|(_, value)| !value.is_null());
        Self {
            version: VERSION,
            model: model.to_owned(),
            settings: settings.map(|(name, value)| (name.to_owned(), value)).collect(),
            data: dataset.record(),
        }
    }

    /// Refuses this run, which is stored in `folder`, unless it is the same as `wanted`.
    pub(crate) fn check_same(&self, wanted: &Self, folder: &Path) -> Result<(), Error> {
        let mut differences = Vec::new();
        if self.model != wanted.model {
            differences.push(format!("its model is {}, not {}", self.model, wanted.model));
        }
        let names: BTreeSet<_> = self.settings.keys().chain(wanted.settings.keys()).collect();
        for name in names {
            let [stored, wanted] = [self, wanted]
                .map(|setup| setup.settings.get(name).map_or("unset".into(), Value::to_string));
            if stored != wanted {
                differences.push(format!("its {name} is {stored}, not {wanted}"));
            }
        }
        differences.extend(self.data.difference(&wanted.data));
        match differences[..] {
            [] => Ok(()),
            _ => Err(Error::DifferentRun { folder: folder.to_owned(), differences }),
        }
    }
}

impl DataRecord {
    pub(crate) fn difference(&self, wanted: &Self) -> Option<String> {
        (self.digest != wanted.digest).then(|| match self.path == wanted.path {
            true => format!("its dataset {} has changed, or is read in another way", self.path),
            false => format!(
                "its dataset is {}, whose samples are not those of {}",
                self.path, wanted.path
            ),
        })
    }
}
