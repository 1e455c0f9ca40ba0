//! Tensors from safetensors files, read one at a time so that no file is ever in memory whole.

use std::collections::{BTreeSet, HashMap};
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use burn::tensor::{DType, TensorData};
use safetensors::tensor::{Dtype, Metadata};
use serde::Deserialize;

use super::{Checkpoint, hub, read_json};
use crate::LoadError;

/// The format's own limit on a header.
const MAX_HEADER_BYTES: u64 = 100_000_000;

/// The tensors of a checkpoint whose names start with a prefix.
#[derive(Clone)]
pub(crate) struct Weights {
    /// The weights file, or the index of the shards.
    path: Arc<Path>,
    shards: Arc<[Shard]>,
    prefix: String,
}

struct Shard {
    path: PathBuf,
    header: Metadata,
    data_start: u64,
}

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

    pub(crate) fn from_files(path: PathBuf, files: &[PathBuf]) -> Result<Self, LoadError> {
        let shards = files
            .iter()
            .map(|file| Shard::open(file).map_err(|error| LoadError::bad_file(file, error)));
        Ok(Self {
            shards: shards.collect::<Result<_, _>>()?,
            path: path.into(),
            prefix: String::new(),
        })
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
        self.shards
            .iter()
            .any(|shard| shard.header.info(&format!("{}{name}", self.prefix)).is_some())
    }

    /// A tensor of this shape, in the float type that it is stored in.
    pub(crate) fn read(&self, name: &str, shape: &[usize]) -> Result<TensorData, LoadError> {
        self.read_stacked(&[(name.to_owned(), shape[0])], &shape[1..])
    }

    /// Several tensors, each with its number of rows, as one tensor.
    pub(crate) fn read_stacked(
        &self,
        parts: &[(String, usize)],
        row_shape: &[usize],
    ) -> Result<TensorData, LoadError> {
        let (mut bytes, mut common_type) = (Vec::new(), None);
        for (name, rows) in parts {
            let name = format!("{}{name}", self.prefix);
            let found =
                self.shards.iter().find_map(|shard| Some((shard, shard.header.info(&name)?)));
            let (shard, info) = found.ok_or_else(|| {
                LoadError::bad_file(&self.path, format!("the tensor {name} is missing"))
            })?;
            let refuse = |reason: String| {
                LoadError::bad_file(&shard.path, format!("the tensor {name} {reason}"))
            };

            let shape = [&[*rows], row_shape].concat();
            if info.shape != shape {
                return Err(refuse(format!(
                    "has the shape {:?}, where config.json needs {shape:?}",
                    info.shape
                )));
            }
            let dtype = match info.dtype {
                Dtype::F32 => DType::F32,
                Dtype::BF16 => DType::BF16,
                Dtype::F16 => DType::F16,
                other => {
                    return Err(refuse(format!(
                        "is stored as {other}; only F32, BF16 and F16 load"
                    )));
                }
            };
            if *common_type.get_or_insert(dtype) != dtype {
                return Err(refuse(
                    "has another number format than the rest of its layer".to_owned(),
                ));
            }
            shard
                .read(info.data_offsets, &mut bytes)
                .map_err(|error| refuse(format!("cannot be read: {error}")))?;
        }
        let shape = [&[parts.iter().map(|(_, rows)| rows).sum()], row_shape].concat();
        Ok(TensorData::from_bytes_vec(bytes, shape, common_type.unwrap_or(DType::F32)))
    }
}

impl Shard {
    fn open(path: &Path) -> io::Result<Self> {
        let mut file = File::open(path)?;
        let size = file.metadata()?.len();
        let cut_off = |needed: u64| {
            io::Error::other(format!(
                "it is cut off at {size} of at least {needed} bytes, as after an incomplete download; delete it and fetch it again"
            ))
        };
        let mut length = [0; 8];
        file.read_exact(&mut length).map_err(|_| cut_off(8))?;
        let header_bytes = u64::from_le_bytes(length);
        if header_bytes > MAX_HEADER_BYTES {
            return Err(io::Error::other(
                "it is not a safetensors file; if the folder was cloned with git, run `git lfs pull`",
            ));
        }
        let data_start = 8 + header_bytes;
        let mut header = vec![0; header_bytes as usize];
        file.read_exact(&mut header).map_err(|_| cut_off(data_start))?;
        let header: Metadata = serde_json::from_slice(&header)
            .map_err(|error| io::Error::other(format!("its header is damaged: {error}")))?;
        match data_start.saturating_add(header.data_len() as u64) {
            needed if size < needed => Err(cut_off(needed)),
            _ => Ok(Self { path: path.to_owned(), header, data_start }),
        }
    }

    fn read(&self, (start, end): (usize, usize), bytes: &mut Vec<u8>) -> io::Result<()> {
        let mut file = File::open(&self.path)?;
        file.seek(SeekFrom::Start(self.data_start + start as u64))?;
        bytes.reserve_exact(end - start);
        match file.take((end - start) as u64).read_to_end(bytes)? {
            count if count == end - start => Ok(()),
            _ => Err(io::ErrorKind::UnexpectedEof.into()),
        }
    }
}
