//! Folds an adapter into a checkpoint of its own.

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::Path;

use safetensors::tensor::{Dtype, Metadata, TensorInfo};
use serde_json::Value;

use super::Adapter;
use crate::checkpoint::{Checkpoint, Weights};
use crate::{LoadError, LoadOptions};

/// What transformers reads besides the weights. A checkpoint has some of them.
const SETTINGS: [&str; 15] = [
    "added_tokens.json",
    "chat_template.jinja",
    "chat_template.json",
    "config.json",
    "generation_config.json",
    "merges.txt",
    "preprocessor_config.json",
    "processor_config.json",
    "special_tokens_map.json",
    "tokenizer.json",
    "tokenizer_config.json",
    "video_preprocessor_config.json",
    "vision-lora/adapter_config.json",
    "vision-lora/adapter_model.safetensors",
    "vocab.json",
];

impl Adapter {
    /// Writes the model `base` with this adapter's changes to a new folder, which transformers loads too.
    ///
    /// Changed tensors are written in f32, so the result answers exactly as the adapter does.
    pub fn merge(
        &self,
        base: &str,
        options: &LoadOptions,
        out: impl AsRef<Path>,
    ) -> Result<(), LoadError> {
        let out = out.as_ref();
        let unwritable = |cause| LoadError::Unwritable { path: out.to_owned(), cause };
        if self.has_fusion() {
            let reason = "it has a fusion layer, for which a plain checkpoint has no place; use it as an adapter";
            return Err(LoadError::bad_file(&self.folder, reason));
        }
        if fs::read_dir(out).is_ok_and(|mut entries| entries.next().is_some()) {
            return Err(unwritable(io::ErrorKind::DirectoryNotEmpty.into()));
        }
        let checkpoint = Checkpoint::open(base, options)?;
        let weights = self.patch(base, Weights::open(&checkpoint)?)?;

        let parent = std::path::absolute(out).map_err(unwritable)?.with_file_name("");
        let draft = fs::create_dir_all(&parent)
            .and_then(|()| tempfile::tempdir_in(&parent))
            .map_err(unwritable)?;
        let merged = draft.path().join("merged");
        for name in SETTINGS {
            let is_needed = ["config.json", "tokenizer.json"].contains(&name);
            let source = if is_needed {
                Some(checkpoint.file(&[name])?)
            } else {
                checkpoint.optional_file(name)?
            };
            let Some(source) = source else { continue };
            let copy = merged.join(name);
            fs::create_dir_all(copy.with_file_name(""))
                .and_then(|()| fs::copy(source, copy))
                .map_err(unwritable)?;
        }
        if weights.is_untied() {
            let config = format!("{:#}\n", untied(checkpoint.json("config.json")?));
            fs::write(merged.join("config.json"), config).map_err(unwritable)?;
        }
        write_weights(&weights, &merged.join("model.safetensors"), unwritable)?;
        fs::rename(merged, out).map_err(unwritable)
    }
}

/// The configuration of a model whose head is no longer its table of embeddings.
fn untied(mut config: Value) -> Value {
    for decoder in ["text_config", "llm_config"] {
        if config[decoder].is_object() {
            config[decoder]["tie_word_embeddings"] = false.into();
        }
    }
    config["tie_word_embeddings"] = false.into();
    config
}

/// One tensor at a time, so that the model is never in memory whole.
fn write_weights(
    weights: &Weights,
    path: &Path,
    unwritable: impl Fn(io::Error) -> LoadError + Copy,
) -> Result<(), LoadError> {
    let (mut tensors, mut end) = (Vec::new(), 0);
    for (name, stored) in weights.tensors() {
        let dtype = if weights.is_patched(&name) { Dtype::F32 } else { stored.dtype };
        tensors.push((name, TensorInfo { dtype, ..stored.clone() }));
    }
    // The widest come first, so that each tensor is aligned.
    tensors.sort_by_key(|(_, info)| std::cmp::Reverse(info.dtype.bitsize()));
    for (_, info) in &mut tensors {
        info.data_offsets =
            (end, end + info.shape.iter().product::<usize>() * info.dtype.bitsize() / 8);
        end = info.data_offsets.1;
    }
    let header = Metadata::new(Some([("format".into(), "pt".into())].into()), tensors.clone())
        .map_err(io::Error::other);
    let mut header =
        header.and_then(|header| Ok(serde_json::to_vec(&header)?)).map_err(unwritable)?;
    header.resize(header.len().next_multiple_of(8), b' ');

    let mut file = BufWriter::new(File::create(path).map_err(unwritable)?);
    file.write_all(&[&(header.len() as u64).to_le_bytes()[..], &header].concat())
        .map_err(unwritable)?;
    for (name, info) in &tensors {
        let written = match weights.is_patched(name) {
            true => file.write_all(weights.read(name, &info.shape)?.as_bytes()),
            false => file.write_all(&weights.bytes(name, usize::MAX)?),
        };
        written.map_err(unwritable)?;
    }
    file.flush().and_then(|()| file.get_ref().sync_all()).map_err(unwritable)
}
