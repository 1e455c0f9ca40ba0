//! A model's files, in a folder or on the hub.

mod hub;
mod patch;
mod repository;
mod settings;
mod shard;
mod table;
mod tensor_file;
mod weights;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use safekeep::{Digest, Identity};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use tokenizers::Tokenizer;
use tokenizers::pre_tokenizers::PreTokenizerWrapper;
use tokenizers::pre_tokenizers::byte_level::ByteLevel;

use crate::{Adapter, LoadError, LoadOptions, Precision};
pub(crate) use hub::is_plain_name;
pub(crate) use patch::{Patch, add_low_rank, plain_name};
use repository::{Need, Repository};
pub(crate) use settings::resample;
pub(crate) use table::Table;
pub use tensor_file::{TensorFile, serialize_tensors};
pub(crate) use weights::{Weights, float_type};

pub(crate) struct Checkpoint {
    pub(crate) name: String,
    pub(crate) folder: PathBuf,
    /// Where missing files come from, unless the user gave a folder.
    repository: Option<Repository>,
    pub(crate) adapter: Option<Adapter>,
    /// The files other than weights that have been asked for, and so decide what the model does.
    settings: Mutex<BTreeSet<String>>,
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
        Ok(Self {
            name: name.to_owned(),
            folder,
            repository,
            adapter: options.adapter.clone(),
            settings: Mutex::default(),
        })
    }

    /// The first of these files that is on disk, or else the first that downloads. The model must have one.
    pub(crate) fn file(&self, names: &[&str]) -> Result<PathBuf, LoadError> {
        let on_disk = names.iter().filter(|name| self.folder.join(name).is_file());
        let ordered: Vec<&str> = on_disk.take(1).chain(names).copied().collect();
        self.file_in_order(&ordered)
    }

    /// The first of these files that the model has, whichever others are on disk already. It must have one.
    pub(crate) fn file_in_order(&self, names: &[&str]) -> Result<PathBuf, LoadError> {
        for need in [Need::Optional, Need::Required] {
            for name in names {
                if let Some(path) = self.find(name, need)? {
                    return Ok(path);
                }
            }
        }
        Err(LoadError::MissingFile { model: self.name.clone(), file: names.join(" or ") })
    }

    /// A file that the model may lack.
    pub(crate) fn optional_file(&self, name: &str) -> Result<Option<PathBuf>, LoadError> {
        self.find(name, Need::Optional)
    }

    fn find(&self, name: &str, need: Need) -> Result<Option<PathBuf>, LoadError> {
        let path = match (self.folder.join(name), &self.repository) {
            (path, _) if path.is_file() => Some(path),
            (_, Some(repository)) => repository.download(name, need)?,
            (_, None) => None,
        };
        if path.is_some() && !name.contains(".safetensors") {
            self.settings.lock().unwrap_or_else(PoisonError::into_inner).insert(name.to_owned());
        }
        Ok(path)
    }

    /// A hash of the configuration, the tokenizer and the other files that loading has read so far, but for weights.
    pub(crate) fn settings_digest(&self) -> Result<Digest, LoadError> {
        let names = self.settings.lock().unwrap_or_else(PoisonError::into_inner);
        names.iter().try_fold(Digest::default(), |digest, name| {
            Ok(digest.and(name).and(Digest::of_file(&self.folder.join(name))?))
        })
    }

    /// The identity of a model that has these weights, and is loaded.
    pub(crate) fn identity(
        &self,
        weights: &Weights,
        precision: Precision,
    ) -> Result<Identity, LoadError> {
        Ok(Identity::default()
            .with("weights", weights.digest()?)
            .with("configuration", self.settings_digest()?)
            .with("precision", format!("{precision:?}").to_lowercase()))
    }

    pub(crate) fn json<T: DeserializeOwned>(&self, name: &str) -> Result<T, LoadError> {
        read_json(&self.file(&[name])?)
    }

    pub(crate) fn optional_json<T: DeserializeOwned>(
        &self,
        name: &str,
    ) -> Result<Option<T>, LoadError> {
        self.optional_file(name)?.map(|path| read_json(&path)).transpose()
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

pub(crate) fn read_text(path: &Path) -> Result<String, LoadError> {
    let text = std::fs::read_to_string(path).map_err(|error| LoadError::bad_file(path, error))?;
    Ok(text.trim_start_matches('\u{feff}').to_owned())
}

pub(crate) fn read_json<T: DeserializeOwned>(path: &Path) -> Result<T, LoadError> {
    serde_json::from_str(&read_text(path)?).map_err(|error| LoadError::bad_file(path, error))
}
