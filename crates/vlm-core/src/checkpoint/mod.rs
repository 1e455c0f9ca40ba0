//! A model's files, in a folder or on the hub.

mod hub;
mod patch;
mod repository;
mod shard;
mod table;
mod tensor_file;
mod weights;

use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokenizers::Tokenizer;
use tokenizers::pre_tokenizers::PreTokenizerWrapper;
use tokenizers::pre_tokenizers::byte_level::ByteLevel;

use crate::{Adapter, LoadError, LoadOptions};
pub(crate) use patch::{Patch, add_low_rank, plain_name};
use repository::Repository;
pub(crate) use table::Table;
pub use tensor_file::{TensorFile, replace_file, write_tensors};
pub(crate) use weights::{Weights, float_type};

pub(crate) struct Checkpoint {
    pub(crate) name: String,
    pub(crate) folder: PathBuf,
    /// Where missing files come from, unless the user gave a folder.
    repository: Option<Repository>,
    pub(crate) adapter: Option<Adapter>,
}

impl Checkpoint {
    pub(crate) fn open(name: &str, options: &LoadOptions) -> Result<Self, LoadError> {
        let (folder, repository) = if Path::new(name).is_dir() {
            (PathBuf::from(name), None)
        } else {
            let repository =
                Repository::open(name, hub::Hub::from_environment(), options.on_download.clone())?;
            (repository.snapshot(), Some(repository))
        };
        Ok(Self { name: name.to_owned(), folder, repository, adapter: options.adapter.clone() })
    }

    /// The first of these files that is on disk, or else the first that downloads.
    pub(crate) fn file(&self, names: &[&str]) -> Result<PathBuf, LoadError> {
        if let Some(path) =
            names.iter().map(|name| self.folder.join(name)).find(|path| path.is_file())
        {
            return Ok(path);
        }
        if let Some(repository) = &self.repository {
            for name in names {
                if let Some(path) = repository.download(name)? {
                    return Ok(path);
                }
            }
        }
        Err(LoadError::MissingFile { model: self.name.clone(), file: names.join(" or ") })
    }

    /// The first of these files that the model has, whichever others are on disk already.
    pub(crate) fn file_in_order(&self, names: &[&str]) -> Result<PathBuf, LoadError> {
        let mut unreachable = None;
        for name in names {
            match self.file(&[name]) {
                Err(LoadError::MissingFile { .. }) => {}
                // Another tool's cache may not have noted that the model lacks the file.
                Err(error @ LoadError::Download { .. }) => {
                    unreachable = unreachable.or(Some(error))
                }
                found => return found,
            }
        }
        Err(unreachable.unwrap_or(LoadError::MissingFile {
            model: self.name.clone(),
            file: names.join(" or "),
        }))
    }

    /// The settings of the processor of pictures, over `defaults`.
    pub(crate) fn picture_settings<T: DeserializeOwned>(
        &self,
        defaults: Value,
    ) -> Result<T, LoadError> {
        let path = self.file(&["preprocessor_config.json", "processor_config.json"])?;
        // Since version 5, transformers saves the settings inside the processor's file.
        let mut settings: Value = read_json(&path)?;
        let nested = settings.get_mut("image_processor").map(Value::take);
        parse(over(defaults, nested.unwrap_or(settings)), &path)
    }

    /// The settings of the processor of videos, which older checkpoints share with that of pictures.
    pub(crate) fn video_settings<T: DeserializeOwned>(
        &self,
        defaults: Value,
    ) -> Result<T, LoadError> {
        let nested = self.optional_json::<Value>("processor_config.json")?;
        let nested =
            nested.and_then(|mut settings| settings.get_mut("video_processor").map(Value::take));
        match nested.map_or_else(
            || self.optional_json("video_preprocessor_config.json"),
            |nested| Ok(Some(nested)),
        )? {
            Some(settings) => {
                parse(over(defaults, settings), &self.folder.join("processor_config.json"))
            }
            None => self.picture_settings(defaults),
        }
    }

    /// `config.json` over `defaults`. A checkpoint leaves out what equals its family's default.
    pub(crate) fn config<T: DeserializeOwned>(&self, defaults: Value) -> Result<T, LoadError> {
        let path = self.file(&["config.json"])?;
        parse(over(defaults, read_json(&path)?), &path)
    }

    pub(crate) fn json<T: DeserializeOwned>(&self, name: &str) -> Result<T, LoadError> {
        read_json(&self.file(&[name])?)
    }

    pub(crate) fn optional_json<T: DeserializeOwned>(
        &self,
        name: &str,
    ) -> Result<Option<T>, LoadError> {
        match self.json(name) {
            Err(LoadError::MissingFile { .. }) => Ok(None),
            read => read.map(Some),
        }
    }

    /// The `model_type` of `config.json`.
    pub(crate) fn architecture(&self) -> Result<String, LoadError> {
        #[derive(Deserialize)]
        struct Config {
            model_type: String,
        }
        Ok(self.json::<Config>("config.json")?.model_type)
    }

    pub(crate) fn unsupported(&self, found: &str, supported: &'static str) -> LoadError {
        LoadError::UnsupportedArchitecture {
            model: self.name.clone(),
            found: found.to_owned(),
            supported,
        }
    }

    /// Refuses what the named file says.
    pub(crate) fn refuse(&self, file: &str, reason: &str) -> LoadError {
        LoadError::bad_file(&self.folder.join(file), reason)
    }

    /// A tokenizer that neither pads nor truncates, reads special tokens as plain text, and gives
    /// only ids below `vocabulary`.
    pub(crate) fn tokenizer(&self, vocabulary: usize) -> Result<Tokenizer, LoadError> {
        let path = self.file(&["tokenizer.json"])?;
        let mut tokenizer =
            Tokenizer::from_file(&path).map_err(|error| LoadError::bad_file(&path, error))?;
        tokenizer
            .with_padding(None)
            .with_truncation(None)
            .map_err(|error| LoadError::bad_file(&path, error))?;
        tokenizer.set_encode_special_tokens(true);
        let splits_digits =
            |step: &PreTokenizerWrapper| matches!(step, PreTokenizerWrapper::Digits(_));
        if let Some(PreTokenizerWrapper::Sequence(steps)) = tokenizer.get_pre_tokenizer()
            && steps.as_ref().iter().any(splits_digits)
            && self.names_gpt2_tokenizer()?
        {
            tokenizer.with_pre_tokenizer(Some(ByteLevel::default().add_prefix_space(false)));
        }
        // A special token may lie beyond the model's, as InternVL's `<video>` does.
        let added = tokenizer.get_added_tokens_decoder();
        let is_plain = |id: &u32| added.get(id).is_none_or(|token| !token.special);
        match tokenizer.get_vocab(true).into_values().filter(is_plain).max() {
            Some(id) if id as usize >= vocabulary => Err(LoadError::bad_file(
                &path,
                format!("it has the token id {id}, and the model only {vocabulary} tokens"),
            )),
            _ => Ok(tokenizer),
        }
    }

    /// The id of a token that was added to the vocabulary.
    pub(crate) fn added_token(&self, content: &str) -> Result<u32, LoadError> {
        #[derive(Deserialize)]
        struct File {
            added_tokens: Vec<Token>,
        }
        #[derive(Deserialize)]
        struct Token {
            id: u32,
            content: String,
        }
        let tokens = self.json::<File>("tokenizer.json")?.added_tokens;
        let id = tokens.into_iter().find(|token| token.content == content).map(|token| token.id);
        id.ok_or_else(|| self.refuse("tokenizer.json", &format!("it has no token {content}")))
    }

    /// For this class transformers leaves out the step of `tokenizer.json` that splits off digits.
    fn names_gpt2_tokenizer(&self) -> Result<bool, LoadError> {
        #[derive(Deserialize)]
        struct Config {
            tokenizer_class: Option<String>,
        }
        let class = self.optional_json::<Config>("tokenizer_config.json")?;
        Ok(class
            .and_then(|config| config.tokenizer_class)
            .is_some_and(|class| class == "GPT2Tokenizer"))
    }
}

/// Where both are objects, the keys that `given` lacks or leaves null come from `defaults`.
fn over(defaults: Value, given: Value) -> Value {
    match (defaults, given) {
        (Value::Object(mut merged), Value::Object(given)) => {
            for (key, value) in given {
                let default = merged.remove(&key).unwrap_or_default();
                merged.insert(key, over(default, value));
            }
            merged.into()
        }
        (default, Value::Null) => default,
        (_, given) => given,
    }
}

fn parse<T: DeserializeOwned>(value: Value, path: &Path) -> Result<T, LoadError> {
    serde_json::from_value(value).map_err(|error| LoadError::bad_file(path, error))
}

pub(crate) fn read_text(path: &Path) -> Result<String, LoadError> {
    let text = std::fs::read_to_string(path).map_err(|error| LoadError::bad_file(path, error))?;
    Ok(text.trim_start_matches('\u{feff}').to_owned())
}

pub(crate) fn read_json<T: DeserializeOwned>(path: &Path) -> Result<T, LoadError> {
    serde_json::from_str(&read_text(path)?).map_err(|error| LoadError::bad_file(path, error))
}
