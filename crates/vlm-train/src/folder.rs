//! A run's folder: the checkpoint to resume from, and the adapter and the curves that are made from it.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use vlm_core::tuning::{
    Anatomy, FUSION_FILE, MANIFEST_FILE, PEFT_FILE, TensorFile, WEIGHTS_FILE, replace_file,
    write_tensors,
};

use crate::model::Trainable;
use crate::parameters::Home;
use crate::workers::Worker;
use crate::{Config, Error, Record, Tuning, curves};

const CHECKPOINT_FILE: &str = "checkpoint.safetensors";
const VERSION: u64 = 1;
const STATE_NOTE: &str = "roadvqa";
/// What follows a parameter's name in those of AdamW's two moments.
const MOMENTS: [&str; 2] = ["exp_avg", "exp_avg_sq"];

/// All of a checkpoint but its tensors.
#[derive(Serialize, Deserialize)]
pub(crate) struct State {
    version: u64,
    config: Config,
    base_fingerprint: String,
    data: String,
    pub(crate) history: Vec<Record>,
}

impl State {
    pub(crate) fn new(config: &Config, base_fingerprint: String, data: String) -> Self {
        Self {
            version: VERSION,
            config: config.clone(),
            base_fingerprint,
            data,
            history: Vec::new(),
        }
    }
}

/// It is locked while this lives.
pub(crate) struct Folder {
    path: PathBuf,
    saved: Option<(TensorFile, State)>,
    _lock: File,
}

impl Folder {
    /// Refuses a folder that holds anything but an earlier part of a run with these settings.
    pub(crate) fn open(path: &Path, config: &Config) -> Result<Self, Error> {
        let lock = fs::create_dir_all(path)
            .and_then(|()| File::create(path.join(".lock")))
            .map_err(|error| Error::file(path, error))?;
        lock.try_lock().map_err(|_| Error::file(path, "another run is using it"))?;
        // A kill during a write leaves its draft.
        let drafts = fs::read_dir(path)
            .into_iter()
            .flatten()
            .flatten()
            .filter(|entry| entry.file_name().as_encoded_bytes().starts_with(b".draft"));
        drafts.for_each(|draft| drop(fs::remove_file(draft.path())));

        let checkpoint = path.join(CHECKPOINT_FILE);
        let saved = checkpoint.exists().then(|| read_checkpoint(&checkpoint)).transpose()?;
        match &saved {
            None if path.join(WEIGHTS_FILE).exists() => Err(Error::file(
                path,
                "it holds an adapter and no checkpoint; choose another folder",
            )),
            Some((_, state)) if state.config.essence() != config.essence() => {
                Err(other_run(path, &differences(&state.config, config)))
            }
            _ => Ok(Self { path: path.to_owned(), saved, _lock: lock }),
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
        state.history = saved.history;
        Ok(())
    }

    /// The checkpoint is one file, and comes first. A rerun makes the rest again from it.
    pub(crate) fn save<K: Trainable>(
        &self,
        state: &State,
        Worker { model, optimiser }: &Worker<K>,
        anatomy: &Anatomy,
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
        self.write(CHECKPOINT_FILE, |path| write_tensors(path, &tensors, &[(STATE_NOTE, &note)]))?;
        drop(tensors);

        let (weights, fusion) =
            (parameters.save(Home::Weights), config.fusion.layer(anatomy.decoder.width));
        if fusion.is_some() {
            self.write(FUSION_FILE, |path| {
                write_tensors(path, &parameters.save(Home::Fusion), &[])
            })?;
        }
        self.write_text(MANIFEST_FILE, &format!("{:#}\n", json!(anatomy.manifest(fusion)?)))?;
        if config.tuning == Tuning::Lora {
            self.write_text(
                PEFT_FILE,
                &format!("{:#}\n", peft_config(config, &anatomy.name, weights.keys())),
            )?;
        }
        self.write(WEIGHTS_FILE, |path| write_tensors(path, &weights, &[("format", "pt")]))?;
        self.write_text("config.toml", &config.to_toml())?;
        let lines = state
            .history
            .iter()
            .map(|record| serde_json::to_string(record).expect("a record is JSON") + "\n");
        self.write_text("log.jsonl", &lines.collect::<String>())?;
        self.write_text("curves.html", &curves::page(&anatomy.name, &state.history))
    }

    fn write_text(&self, name: &str, text: &str) -> Result<(), Error> {
        self.write(name, |path| replace_file(path, text.as_bytes()))
    }

    fn write(
        &self,
        name: &str,
        write: impl FnOnce(&Path) -> std::io::Result<()>,
    ) -> Result<(), Error> {
        let path = self.path.join(name);
        write(&path).map_err(|cause| vlm_core::LoadError::Unwritable { path, cause }.into())
    }
}

fn names(parameter: &str) -> [String; 3] {
    [
        parameter.to_owned(),
        format!("{parameter}.{}", MOMENTS[0]),
        format!("{parameter}.{}", MOMENTS[1]),
    ]
}

fn read_checkpoint(path: &Path) -> Result<(TensorFile, State), Error> {
    let (file, damaged) = (TensorFile::open(path)?, |error| {
        Error::file(path, format!("it is not a checkpoint of training: {error}"))
    });
    let state: Value =
        serde_json::from_str(file.note(STATE_NOTE).unwrap_or_default()).map_err(damaged)?;
    if let Some(version) = state["version"].as_u64().filter(|&version| version > VERSION) {
        return Err(Error::file(
            path,
            format!(
                "a newer release wrote it, in version {version}; this one reads up to {VERSION}"
            ),
        ));
    }
    Ok((file, serde_json::from_value(state).map_err(damaged)?))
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
