//! Tensors from safetensors files, read one at a time so that no file is ever in memory whole.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use burn::tensor::{DType, TensorData};
use safekeep::Digest;
use safetensors::tensor::{Dtype, TensorInfo};
use serde::Deserialize;

use super::shard::Shard;
use super::{Checkpoint, Patch, Table, hub, plain_name, read_json};
use crate::LoadError;

/// The tensors of a checkpoint whose names start with a prefix.
#[derive(Clone)]
pub(crate) struct Weights {
    /// The weights file, or the index of the shards.
    path: Arc<Path>,
    shards: Arc<[Shard]>,
    prefix: String,
    patch: Option<Arc<Patch>>,
    /// The table of embeddings, if it also stands under the name of an output head.
    untied: Option<Arc<str>>,
    ledger: Arc<Ledger>,
}

/// What all the views of one checkpoint share.
#[derive(Default)]
struct Ledger {
    /// The tensors that the model uses, or is known to have no use for.
    accounted: Mutex<HashSet<String>>,
    digest: OnceLock<Digest>,
}

const HEAD: &str = "lm_head.weight";
/// Buffers that older versions of transformers saved, and that follow from the configuration.
const BUFFERS: [&str; 3] = ["position_ids", "inv_freq", "num_batches_tracked"];

impl Weights {
    pub(crate) fn open(checkpoint: &Checkpoint) -> Result<Self, LoadError> {
        #[derive(Deserialize)]
        struct Index {
            weight_map: HashMap<String, String>,
        }
        let path = checkpoint.file(&["model.safetensors", "model.safetensors.index.json"])?;
        let mut files = Vec::new();
        if path.extension().is_some_and(|extension| extension == "json") {
            for name in read_json::<Index>(&path)?.weight_map.into_values().collect::<BTreeSet<_>>()
            {
                if !hub::is_plain_name(&name) {
                    return Err(LoadError::bad_file(
                        &path,
                        format!("the shard `{name}` is not a file beside it"),
                    ));
                }
                files.push(checkpoint.file(&[&name])?);
            }
        } else {
            files.push(path.clone());
        }
        Self::from_files(path, &files)
    }

    fn from_files(path: PathBuf, files: &[PathBuf]) -> Result<Self, LoadError> {
        let shards = files
            .iter()
            .map(|file| Shard::open(file).map_err(|error| LoadError::bad_file(file, error)));
        Ok(Self {
            shards: shards.collect::<Result<_, _>>()?,
            path: path.into(),
            prefix: String::new(),
            patch: None,
            untied: None,
            ledger: Arc::default(),
        })
    }

    pub(crate) fn from_file(path: &Path) -> Result<Self, LoadError> {
        Self::from_files(path.to_owned(), &[path.to_owned()])
    }

    /// The same tensors with an adapter's changes, which come in f32.
    pub(crate) fn patched(self, patch: Patch) -> Self {
        Self { patch: Some(Arc::new(patch)), ..self }
    }

    /// The same tensors, with a copy of the embeddings as the output head if the checkpoint has none.
    pub(crate) fn untied(self) -> Self {
        let named = |plain: &str| self.tensors().into_keys().find(|name| plain_name(name) == plain);
        let untied = named("embed_tokens.weight").filter(|_| named(HEAD).is_none());
        Self { untied: untied.map(Arc::from), ..self }
    }

    pub(crate) fn is_untied(&self) -> bool {
        self.untied.is_some()
    }

    pub(crate) fn unpatched(&self) -> Self {
        Self { patch: None, ..self.clone() }
    }

    pub(crate) fn patch(&self) -> Option<&Patch> {
        self.patch.as_deref()
    }

    pub(crate) fn is_patched(&self, name: &str) -> bool {
        self.patch().is_some_and(|patch| patch.changes(&self.name_of(name)))
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    /// Every tensor's whole name and layout, whatever the prefix.
    pub(crate) fn tensors(&self) -> BTreeMap<String, &TensorInfo> {
        let copy =
            self.untied.as_ref().and_then(|_| Some((HEAD.to_owned(), self.find(HEAD).ok()?.1)));
        self.shards.iter().flat_map(|shard| shard.header.tensors()).chain(copy).collect()
    }

    /// How many numbers all the tensors hold, whatever the prefix.
    pub(crate) fn parameters(&self) -> u64 {
        self.tensors().values().map(|info| info.shape.iter().product::<usize>() as u64).sum()
    }

    /// What the file's writer noted under this key.
    pub(crate) fn note(&self, key: &str) -> Option<&str> {
        self.shards.first()?.header.metadata().as_ref()?.get(key).map(String::as_str)
    }

    /// A hash of the files' content, without any adapter.
    pub(crate) fn digest(&self) -> Result<Digest, LoadError> {
        if let Some(&digest) = self.ledger.digest.get() {
            return Ok(digest);
        }
        let mut digest = Digest::default();
        for shard in &*self.shards {
            digest = digest.and(Digest::of_file(&shard.path)?);
        }
        Ok(*self.ledger.digest.get_or_init(|| digest))
    }

    /// Notes that the model uses a tensor of this module, though it may come from a cache or be read later.
    pub(crate) fn claim(&self, name: &str) {
        self.ledger
            .accounted
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .insert(self.name_of(name));
    }

    /// Notes that the tensors of this module which `is_idle` picks, by their names in it, have no effect on the output.
    pub(crate) fn ignore(&self, is_idle: impl Fn(&str) -> bool) {
        let tensors = self.tensors();
        let own = tensors.keys().filter_map(|name| name.strip_prefix(&self.prefix));
        own.filter(|name| is_idle(name)).for_each(|name| self.claim(name));
    }

    /// Refuses tensors that were neither read, claimed nor ignored. A model that left them out would compute nonsense.
    pub(crate) fn check_all_used(&self) -> Result<(), LoadError> {
        const NAMED: usize = 3;
        let accounted = self.ledger.accounted.lock().unwrap_or_else(PoisonError::into_inner);
        let is_buffer = |name: &str| BUFFERS.iter().any(|buffer| name.ends_with(buffer));
        let names = self.tensors().into_keys();
        let unused: Vec<String> =
            names.filter(|name| !accounted.contains(name) && !is_buffer(name)).collect();
        if unused.is_empty() {
            return Ok(());
        }
        let (named, rest) = unused.split_at(unused.len().min(NAMED));
        let rest =
            if rest.is_empty() { String::new() } else { format!(" and {} more", rest.len()) };
        let reason = format!(
            "it has tensors for which the model has no place, so it is of a kind that is not supported: {}{rest}",
            named.join(", ")
        );
        Err(LoadError::bad_file(&self.path, reason))
    }

    /// Up to `count` of a tensor's first bytes, as they are stored.
    pub(crate) fn bytes(&self, name: &str, count: usize) -> Result<Vec<u8>, LoadError> {
        let ((shard, info), mut bytes) = (self.find(name)?, Vec::new());
        let (start, end) = info.data_offsets;
        shard.read((start, end.min(start.saturating_add(count))), &mut bytes).map_err(|error| {
            LoadError::bad_file(&shard.path, format!("the tensor {name} cannot be read: {error}"))
        })?;
        Ok(bytes)
    }

    fn find(&self, name: &str) -> Result<(&Shard, &TensorInfo), LoadError> {
        let stored = self.untied.as_deref().filter(|_| name == HEAD).unwrap_or(name);
        let found = self.shards.iter().find_map(|shard| Some((shard, shard.header.info(stored)?)));
        found
            .ok_or_else(|| LoadError::bad_file(&self.path, format!("the tensor {name} is missing")))
    }

    /// Descends into a module.
    pub(crate) fn at(&self, module: impl std::fmt::Display) -> Self {
        Self { prefix: format!("{}{module}.", self.prefix), ..self.clone() }
    }

    /// The first of these modules that has any tensor, or else the first, for errors to name.
    pub(crate) fn at_any(&self, modules: &[&str]) -> Self {
        let has_tensors = |module: &Self| {
            let mut names = module.shards.iter().flat_map(|shard| shard.header.offset_keys());
            names.any(|name| name.starts_with(&module.prefix))
        };
        modules
            .iter()
            .map(|module| self.at(module))
            .find(has_tensors)
            .unwrap_or_else(|| self.at(modules[0]))
    }

    /// The whole name of a tensor or a module in this one.
    pub(crate) fn name_of(&self, name: &str) -> String {
        format!("{}{name}", self.prefix)
    }

    pub(crate) fn contains(&self, name: &str) -> bool {
        self.find(&self.name_of(name)).is_ok()
    }

    /// A tensor of this shape, in the float type that it is stored in.
    pub(crate) fn read(&self, name: &str, shape: &[usize]) -> Result<TensorData, LoadError> {
        self.claim(name);
        let name = self.name_of(name);
        let (.., dtype) = self.find_floats(&name, shape)?;
        let stored =
            TensorData::from_bytes_vec(self.bytes(&name, usize::MAX)?, shape.to_vec(), dtype);
        match self.patch() {
            Some(patch) => patch.apply(&name, stored),
            None => Ok(stored),
        }
    }

    /// A matrix of which few rows will be wanted. Unless an adapter changes it, it stays in its file.
    pub(crate) fn table(&self, name: &str, shape: [usize; 2]) -> Result<Table, LoadError> {
        self.claim(name);
        if self.is_patched(name) {
            return self.read(name, &shape).map(Table::in_memory);
        }
        let (shard, info, dtype) = self.find_floats(&self.name_of(name), &shape)?;
        Table::in_file(&shard.path, shard.data_start + info.data_offsets.0 as u64, shape[1], dtype)
    }

    fn find_floats(
        &self,
        name: &str,
        shape: &[usize],
    ) -> Result<(&Shard, &TensorInfo, DType), LoadError> {
        let (shard, info) = self.find(name)?;
        let refuse = |reason: String| {
            LoadError::bad_file(&shard.path, format!("the tensor {name} {reason}"))
        };
        if info.shape != shape {
            return Err(refuse(format!(
                "has the shape {:?}, where config.json needs {shape:?}",
                info.shape
            )));
        }
        let dtype = float_type(info.dtype).ok_or_else(|| {
            refuse(format!("is stored as {}; only F32, BF16 and F16 load", info.dtype))
        })?;
        Ok((shard, info, dtype))
    }

    /// Several tensors, each with its number of rows, as one tensor.
    pub(crate) fn read_stacked(
        &self,
        parts: &[(String, usize)],
        row_shape: &[usize],
    ) -> Result<TensorData, LoadError> {
        let read =
            |(name, rows): &(String, usize)| self.read(name, &[&[*rows], row_shape].concat());
        if let [only] = parts {
            return read(only);
        }
        let tensors: Vec<TensorData> = parts.iter().map(read).collect::<Result<_, _>>()?;
        let are_alike = tensors.iter().all(|tensor| tensor.dtype == tensors[0].dtype);
        let dtype = if are_alike { tensors[0].dtype } else { DType::F32 };
        let mut bytes = Vec::with_capacity(
            tensors.iter().map(|tensor| tensor.num_elements() * dtype.size()).sum(),
        );
        tensors
            .into_iter()
            .for_each(|tensor| bytes.extend_from_slice(tensor.convert_dtype(dtype).as_bytes()));
        let shape = [&[parts.iter().map(|(_, rows)| rows).sum()], row_shape].concat();
        Ok(TensorData::from_bytes_vec(bytes, shape, dtype))
    }
}

pub(crate) fn float_type(stored: Dtype) -> Option<DType> {
    match stored {
        Dtype::F32 => Some(DType::F32),
        Dtype::BF16 => Some(DType::BF16),
        Dtype::F16 => Some(DType::F16),
        _ => None,
    }
}
