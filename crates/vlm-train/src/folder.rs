//! A run's folder: the checkpoint to resume from, and the adapter and the curves that are made from it.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use safekeep::{Identity, Lock, RELEASE, Replacement};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use vlm_core::adapter::{FUSION_FILE, MANIFEST_FILE, PEFT_FILE, WEIGHTS_FILE};
use vlm_core::checkpoint::{TensorFile, serialize_tensors};
use vlm_core::model::ModelSpec;

use crate::model::Trainable;
use crate::parameters::Home;
use crate::workers::Worker;
use crate::{Config, Error, Record, Tuning, curves};

const CHECKPOINT_FILE: &str = "checkpoint.safetensors";
const CONFIG_FILE: &str = "config.toml";
const LOG_FILE: &str = "log.jsonl";
const CURVES_FILE: &str = "curves.html";
/// A run that began in version 1 stays in it: see [`Config::in_version_1`].
const VERSION: u64 = 2;
const STATE_NOTE: &str = "roadvqa";
/// What follows a parameter's name in those of AdamW's two moments.
const MOMENTS: [&str; 2] = ["exp_avg", "exp_avg_sq"];

/// The files that [`train`](crate::train) replaces in the folder `out`.
///
/// It also writes `config.toml`, unless that has the run's settings already.
pub fn outputs(out: &Path) -> impl Iterator<Item = PathBuf> {
    let names = [
        CHECKPOINT_FILE,
        FUSION_FILE,
        MANIFEST_FILE,
        PEFT_FILE,
        WEIGHTS_FILE,
        LOG_FILE,
        CURVES_FILE,
    ];
    names.into_iter().map(|name| out.join(name))
}

/// All of a checkpoint but its tensors.
#[derive(Serialize, Deserialize)]
pub(crate) struct State {
    version: u64,
    config: Config,
    base_fingerprint: String,
    data: String,
    /// The model and the teacher's probabilities. The first release's checkpoints lack it.
    identity: Option<Identity>,
    /// The release that wrote it.
    #[serde(default)]
    release: String,
    pub(crate) history: Vec<Record>,
}

impl State {
    pub(crate) fn new(
        config: &Config,
        base_fingerprint: String,
        data: String,
        identity: Identity,
    ) -> Self {
        Self {
            version: VERSION,
            config: config.clone(),
            base_fingerprint,
            data,
            identity: Some(identity),
            release: RELEASE.to_owned(),
            history: Vec::new(),
        }
    }
}

/// It is locked while this lives.
pub(crate) struct Folder {
    path: PathBuf,
    saved: Option<(TensorFile, State)>,
    _lock: Lock,
}

impl Folder {
    /// Refuses a folder that holds anything but an earlier part of a run with these settings.
    pub(crate) fn open(path: &Path, config: &Config) -> Result<Self, Error> {
        let lock = Lock::folder(path)?;
        let checkpoint = path.join(CHECKPOINT_FILE);
        let saved = checkpoint.exists().then(|| read_checkpoint(&checkpoint)).transpose()?;
        let is_foreign = |file: &PathBuf| file.exists() && !has_settings(file, config);
        match &saved {
            None => {
                if let Some(file) = outputs(path).chain([path.join(CONFIG_FILE)]).find(is_foreign) {
                    let name = file.file_name().unwrap_or_default().display();
                    return Err(Error::file(
                        path,
                        format!("it holds {name} and no checkpoint; choose another folder"),
                    ));
                }
            }
            Some((_, state)) if state.config.essence() != config.essence() => {
                return Err(other_run(path, &differences(&state.config, config)));
            }
            Some(_) => {}
        }
        Ok(Self { path: path.to_owned(), saved, _lock: lock })
    }

    /// The settings by which the run goes on.
    pub(crate) fn recipe(&self, config: &Config) -> Config {
        match &self.saved {
            Some((_, State { version: 1, .. })) => config.in_version_1(),
            _ => config.clone(),
        }
    }

    /// Takes the workers and the history to where the checkpoint is, if there is one.
    pub(crate) fn resume<K: Trainable>(
        &mut self,
        state: &mut State,
        workers: &mut [Worker<K>],
    ) -> Result<(), Error> {
        let Some((file, saved)) = self.saved.take() else { return Ok(()) };
        if saved.base_fingerprint != state.base_fingerprint {
            return Err(other_run(&self.path, "it trains another model"));
        }
        if saved.data != state.data {
            return Err(other_run(&self.path, "it has other samples, or another level of detail"));
        }
        if let Some((saved, wanted)) = saved.identity.as_ref().zip(state.identity.as_ref())
            && saved != wanted
        {
            return Err(other_run(&self.path, &saved.differences(wanted).join("; ")));
        }
        for Worker { model, optimiser } in workers {
            let parameters = &mut model.parameters;
            for ((entry, value), [mean, square]) in
                parameters.entries.iter().zip(&mut parameters.values).zip(&mut optimiser.moments)
            {
                for (name, tensor) in names(&entry.name).into_iter().zip([value, mean, square]) {
                    *tensor = entry.load(file.read(&name, &entry.shape)?, &parameters.device);
                }
            }
            model.refresh();
        }
        (state.version, state.history) = (saved.version, saved.history);
        Ok(())
    }

    /// Replaces all the files, or none. The checkpoint comes first, as a rerun makes the rest again from it.
    pub(crate) fn save<K: Trainable>(
        &self,
        state: &State,
        Worker { model, optimiser }: &Worker<K>,
        model_spec: &ModelSpec,
    ) -> Result<(), Error> {
        let (parameters, config) = (&model.parameters, &state.config);
        let mut tensors = BTreeMap::new();
        for ((entry, value), [mean, square]) in
            parameters.entries.iter().zip(&parameters.values).zip(&optimiser.moments)
        {
            tensors.extend(
                names(&entry.name)
                    .into_iter()
                    .zip([value, mean, square].map(|tensor| entry.save(tensor))),
            );
        }
        let note = serde_json::to_string(state).expect("the state is JSON");
        let mut files = Replacement::default();
        let mut stage = |name: &str, contents: &[u8]| {
            files.stage_bytes(&self.path.join(name), contents).map_err(unwritten)
        };
        stage(CHECKPOINT_FILE, &serialize_tensors(&tensors, &[(STATE_NOTE, &note)]))?;
        drop(tensors);

        let (weights, fusion) = (parameters.save(Home::Weights), model.fusion);
        if fusion.is_some() {
            stage(FUSION_FILE, &serialize_tensors(&parameters.save(Home::Fusion), &[]))?;
        }
        stage(MANIFEST_FILE, format!("{:#}\n", json!(model_spec.manifest(fusion)?)).as_bytes())?;
        if config.tuning == Tuning::Lora {
            stage(
                PEFT_FILE,
                format!("{:#}\n", peft_config(config, &model_spec.name, weights.keys())).as_bytes(),
            )?;
        }
        stage(WEIGHTS_FILE, &serialize_tensors(&weights, &[("format", "pt")]))?;
        if !has_settings(&self.path.join(CONFIG_FILE), config) {
            stage(CONFIG_FILE, config.to_toml().as_bytes())?;
        }
        let lines = state
            .history
            .iter()
            .map(|record| serde_json::to_string(record).expect("a record is JSON") + "\n");
        stage(LOG_FILE, lines.collect::<String>().as_bytes())?;
        stage(CURVES_FILE, curves::page(&model_spec.name, &state.history).as_bytes())?;
        files.commit().map_err(unwritten)
    }
}

fn unwritten(safekeep::Error { path, cause }: safekeep::Error) -> Error {
    Error::file(&path, format!("cannot write it: {cause}"))
}

/// Whether a file gives this run's recipe, in whatever words. It may be the user's own, and is left as it is.
fn has_settings(file: &Path, config: &Config) -> bool {
    Config::read(file).is_ok_and(|written| written.essence() == config.essence())
}

fn names(parameter: &str) -> [String; 3] {
    [
        parameter.to_owned(),
        format!("{parameter}.{}", MOMENTS[0]),
        format!("{parameter}.{}", MOMENTS[1]),
    ]
}

fn read_checkpoint(path: &Path) -> Result<(TensorFile, State), Error> {
    let file = TensorFile::open(path)?;
    let state: Value =
        serde_json::from_str(file.note(STATE_NOTE).unwrap_or_default()).map_err(|error| {
            Error::file(path, format!("it is not a checkpoint of training: {error}"))
        })?;
    Ok((
        file,
        safekeep::from_versioned_json(state, VERSION).map_err(|cause| Error::file(path, cause))?,
    ))
}

fn other_run(path: &Path, difference: &str) -> Error {
    Error::file(path, format!("it holds another run: {difference}; choose another folder"))
}

fn differences(saved: &Config, wanted: &Config) -> String {
    let [saved, wanted] = [saved, wanted].map(|config| config.essence().to_toml());
    let changed = saved.lines().zip(wanted.lines()).filter(|(saved, wanted)| saved != wanted);
    changed
        .map(|(saved, wanted)| format!("it has `{saved}`, not `{wanted}`"))
        .collect::<Vec<_>>()
        .join("; ")
}

fn peft_config<'a>(
    config: &Config,
    base: &str,
    tensors: impl Iterator<Item = &'a String>,
) -> Value {
    let module =
        |name: &'a String| name.strip_prefix("base_model.model.")?.strip_suffix(".lora_A.weight");
    json!({
        "peft_type": "LORA",
        "base_model_name_or_path": base,
        "r": config.lora.rank,
        "lora_alpha": config.lora.alpha,
        "lora_dropout": config.lora.dropout,
        "bias": "none",
        "inference_mode": true,
        // By their whole names, since the vision encoder has layers that end alike.
        "target_modules": tensors.filter_map(module).collect::<BTreeSet<_>>(),
    })
}
