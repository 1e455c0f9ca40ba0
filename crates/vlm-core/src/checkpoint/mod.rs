//! A model's files, in a folder or on the hub.

mod hub;
mod weights;

use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde::de::DeserializeOwned;
use tokenizers::Tokenizer;
use tokenizers::pre_tokenizers::byte_level::ByteLevel;

use crate::{LoadError, LoadOptions};
use hub::Repository;
pub(crate) use weights::Weights;

pub(crate) struct Checkpoint {
    pub(crate) name: String,
    folder: PathBuf,
    /// Where missing files come from, unless the user gave a folder.
    repository: Option<Repository>,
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
        Ok(Self { name: name.to_owned(), folder, repository })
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
        if self.names_gpt2_tokenizer()? {
            tokenizer
                .with_pre_tokenizer(Some(ByteLevel::default().add_prefix_space(false)));
        }
        match tokenizer.get_vocab(true).into_values().max() {
            Some(id) if id as usize >= vocabulary => Err(LoadError::bad_file(
                &path,
                format!("it has the token id {id}, and the model only {vocabulary} tokens"),
            )),
            _ => Ok(tokenizer),
        }
    }

    /// transformers gives this class its own way to split words, whatever `tokenizer.json` says.
    fn names_gpt2_tokenizer(&self) -> Result<bool, LoadError> {
        #[derive(Deserialize)]
        struct Config {
            tokenizer_class: Option<String>,
        }
        let class = self.optional_json::<Config>("tokenizer_config.json")?;
        Ok(class.and_then(|config| config.tokenizer_class).is_some_and(|class| class == "GPT2Tokenizer"))
    }
}

pub(crate) fn read_text(path: &Path) -> Result<String, LoadError> {
    let text = std::fs::read_to_string(path).map_err(|error| LoadError::bad_file(path, error))?;
    Ok(text.trim_start_matches('\u{feff}').to_owned())
}

pub(crate) fn read_json<T: DeserializeOwned>(path: &Path) -> Result<T, LoadError> {
    serde_json::from_str(&read_text(path)?).map_err(|error| LoadError::bad_file(path, error))
}
