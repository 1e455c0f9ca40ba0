use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use safekeep::RELEASE;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use vlm_api::{Identity, Vlm};

use crate::{ChoiceSource, Dataset, Error, RunOptions};

pub(crate) const SETUP_FILE: &str = "run.json";
/// Covers `run.json` and `predictions.jsonl`.
const VERSION: u64 = 1;

/// The model, settings and data that a run's predictions come from: its `run.json`.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Setup {
    version: u64,
    /// The release of roadvqa that last asked. The first did not record it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub release: Option<String>,
    /// The model's name.
    pub model: String,
    /// What decides the model's answers. The first release did not record it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub identity: Option<Identity>,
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
        let json = serde_json::from_slice(&bytes);
        let json = json.map_err(|error| {
            Error::unusable(&path, format!("it is not a run's record: {error}"))
        })?;
        safekeep::from_versioned_json(json, VERSION).map_err(|cause| Error::unusable(&path, cause))
    }

    /// How the run made its single choices.
    pub fn choice_source(&self) -> ChoiceSource {
        let recorded =
            self.settings.get("choices_from").and_then(|name| ChoiceSource::deserialize(name).ok());
        recorded.unwrap_or(ChoiceSource::Reply)
    }

    pub(crate) fn new(model: &dyn Vlm, options: &RunOptions, dataset: &Dataset) -> Self {
        let generate = &options.generate;
        let is_sampled = generate.temperature > 0.0;
        let sampling = format!(
            "temperature {}, top-p {}, seed {}",
            generate.temperature, generate.top_p, generate.seed
        );
        let own = [
            ("max_tokens", json!(generate.max_tokens)),
            ("sampling", json!(is_sampled.then_some(sampling))),
            ("choices_from", json!(options.choice_source.for_model(model))),
            ("frames", json!(options.frames)),
            ("rotate", json!(options.rotate)),
            ("reasoning", json!(options.with_reasoning.then_some(true))),
            ("open_instruction", json!(options.open_instruction)),
        ];
        let of_model = options.model_settings.iter().map(|(name, text)| (&name[..], json!(text)));
        let settings = of_model.chain(own).filter(|(_, value)| !value.is_null());
        Self {
            version: VERSION,
            release: Some(RELEASE.to_owned()),
            model: model.name().to_owned(),
            identity: Some(model.identity()),
            settings: settings.map(|(name, value)| (name.to_owned(), value)).collect(),
            data: dataset.record(),
        }
    }

    /// Refuses this run, which is stored in `folder`, unless it is the same as `wanted`.
    pub(crate) fn check_same(&self, wanted: &Self, folder: &Path) -> Result<(), Error> {
        let (stored, mut wanted_facts) = (self.facts(), wanted.facts());
        let mut differences = Vec::new();
        let is_same_model = match self.identity.as_ref().zip(wanted.identity.as_ref()) {
            Some((stored, wanted)) => stored == wanted,
            None => self.model == wanted.model,
        };
        if !is_same_model && self.model != wanted.model {
            differences.push(format!("its model is {}, not {}", self.model, wanted.model));
        }
        if self.identity.is_none() {
            wanted_facts
                .retain(|name, _| stored.contains_key(name) || wanted.settings.contains_key(name));
        }
        let names: BTreeSet<_> =
            stored.keys().chain(wanted_facts.keys()).filter(|name| *name != "name").collect();
        for name in names {
            let [stored, wanted] = [&stored, &wanted_facts]
                .map(|facts| facts.get(name).map_or("unset".into(), Value::to_string));
            if stored != wanted {
                differences.push(format!("its {name} is {stored}, not {wanted}"));
            }
        }
        if differences.is_empty() && !is_same_model {
            differences.push("its model is another of the same name".to_owned());
        }
        differences.extend(self.data.difference(&wanted.data));
        match differences[..] {
            [] => Ok(()),
            _ => Err(Error::DifferentRun { folder: folder.to_owned(), differences }),
        }
    }

    /// The identity and the settings together. The first release kept a part of the identity among the settings.
    fn facts(&self) -> BTreeMap<String, Value> {
        let mut facts = self.settings.clone();
        if self.identity.is_none()
            && facts.get("precision").is_some_and(|precision| precision == "server")
        {
            facts.remove("precision");
            let edge = match facts.remove("detail").as_ref().and_then(Value::as_str) {
                Some("low") => "512",
                Some("medium") => "1024",
                _ => "2048",
            };
            facts.insert("max_image_edge".into(), edge.into());
        }
        let identity = self.identity.iter().flat_map(Identity::facts);
        facts.extend(identity.map(|(name, value)| (name.to_owned(), value.into())));
        facts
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
