use std::any::type_name;
use std::fmt;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};

use safekeep::{Digest, cache};
use vlm_api::{
    Answer, Embedder, Error, GenerateOptions, Identity, OnText, OptionScores, Prompt, Reader, Vlm,
};

use crate::checkpoint::Checkpoint;
use crate::{LoadError, LoadOptions, LocalEmbedder, LocalReader, LocalVlm};

/// A model whose weights are read when it is first used, for a program that may not need it.
///
/// ```no_run
/// use vlm_core::{Lazy, LoadOptions, LocalVlm};
///
/// let model = Lazy::vlm(LocalVlm::DEFAULT, &LoadOptions::default())?;
/// # Ok::<(), vlm_core::LoadError>(())
/// ```
pub struct Lazy<T> {
    name: String,
    options: LoadOptions,
    parameters: Option<u64>,
    load: Load<T>,
    loaded: Mutex<Option<Arc<T>>>,
}

type Load<T> = fn(&str, &LoadOptions) -> Result<T, LoadError>;

impl Lazy<LocalVlm> {
    /// Files that have not loaded with these options before are loaded at once, so a fault is still reported here. So is
    /// a model with an adapter.
    pub fn vlm(name: &str, options: &LoadOptions) -> Result<Self, LoadError> {
        let mut model = Self::new(name, options, LocalVlm::load);
        if options.adapter.is_some() {
            let loaded = model.get()?;
            return Ok(Self {
                name: loaded.name().to_owned(),
                parameters: loaded.parameters(),
                ..model
            });
        }
        model.parameters = model.prove(Vlm::parameters)?;
        Ok(model)
    }
}

impl Lazy<LocalReader> {
    /// As [`vlm`](Lazy::vlm).
    pub fn reader(name: &str, options: &LoadOptions) -> Result<Self, LoadError> {
        let reader = Self::new(name, options, LocalReader::load);
        reader.prove(|_| None).map(|_| reader)
    }
}

impl Lazy<LocalEmbedder> {
    /// Nothing is downloaded or checked until it is used.
    pub fn embedder(name: &str, options: &LoadOptions) -> Self {
        Self::new(name, options, LocalEmbedder::load)
    }
}

impl<T> Lazy<T> {
    fn new(name: &str, options: &LoadOptions, load: Load<T>) -> Self {
        Self {
            name: name.to_owned(),
            options: options.clone(),
            parameters: None,
            load,
            loaded: Mutex::default(),
        }
    }

    fn get(&self) -> Result<Arc<T>, LoadError> {
        let mut loaded = self.loaded.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(model) = &*loaded {
            return Ok(model.clone());
        }
        Ok(loaded.insert(Arc::new((self.load)(&self.name, &self.options)?)).clone())
    }

    fn used(&self) -> Result<Arc<T>, Error> {
        self.get().map_err(Error::other)
    }

    /// Loads the model unless the cache has a note that it loads. The note holds its number of parameters.
    fn prove(&self, count: fn(&T) -> Option<u64>) -> Result<Option<u64>, LoadError> {
        let noted = self.note().and_then(|path| serde_json::from_slice(&cache::read(&path)?).ok());
        if let Some(parameters) = noted {
            return Ok(parameters);
        }
        let parameters = count(&*self.get()?);
        // Without the note, the next start is only slower.
        let _ = self
            .note()
            .map(|path| cache::write(&path, serde_json::json!(parameters).to_string().as_bytes()));
        Ok(parameters)
    }

    /// Where that note is, for the checkpoint's files as they are now.
    fn note(&self) -> Option<PathBuf> {
        let folder =
            Checkpoint::open(&self.name, &self.options).ok()?.folder.canonicalize().ok()?;
        let stamp = |entry: std::io::Result<std::fs::DirEntry>| {
            let path = entry.ok()?.path();
            let file = path.metadata().ok()?;
            Some((path, file.len(), file.modified().ok()?))
        };
        let mut files = folder.read_dir().ok()?.map(stamp).collect::<Option<Vec<_>>>()?;
        files.sort();
        let key =
            format!("{:?}", (env!("CARGO_PKG_VERSION"), type_name::<T>(), &self.options, files));
        Some(cache::section("weights")?.join(format!("{}.loads", Digest::default().and(key))))
    }
}

impl Vlm for Lazy<LocalVlm> {
    fn name(&self) -> &str {
        &self.name
    }

    /// It loads the model.
    fn identity(&self) -> Identity {
        self.get().map_or_else(|_| Identity::named(&self.name), |model| model.identity())
    }

    fn parameters(&self) -> Option<u64> {
        self.parameters
    }

    fn stream(
        &self,
        prompt: &Prompt,
        options: &GenerateOptions,
        on_text: OnText,
    ) -> Result<Answer, Error> {
        self.used()?.stream(prompt, options, on_text)
    }

    fn score_options(&self, prompt: &Prompt) -> Result<OptionScores, Error> {
        self.used()?.score_options(prompt)
    }
}

impl Reader for Lazy<LocalReader> {
    fn name(&self) -> &str {
        &self.name
    }

    /// It loads the model.
    fn identity(&self) -> Identity {
        self.get().map_or_else(|_| Identity::named(&self.name), |model| model.identity())
    }

    fn log_likelihoods(&self, prompts: &[&str], replies: &[&str]) -> Result<Vec<Vec<f32>>, Error> {
        self.used()?.log_likelihoods(prompts, replies)
    }
}

impl Embedder for Lazy<LocalEmbedder> {
    fn name(&self) -> &str {
        &self.name
    }

    /// It loads the model.
    fn identity(&self) -> Identity {
        self.get().map_or_else(|_| Identity::named(&self.name), |model| model.identity())
    }

    fn embed(&self, texts: &[&str]) -> Result<Vec<Vec<f32>>, Error> {
        self.used()?.embed(texts)
    }

    fn embed_queries(&self, texts: &[&str]) -> Result<Vec<Vec<f32>>, Error> {
        self.used()?.embed_queries(texts)
    }

    fn embed_documents(&self, texts: &[&str]) -> Result<Vec<Vec<f32>>, Error> {
        self.used()?.embed_documents(texts)
    }

    fn embed_examples(&self, texts: &[&str]) -> Result<Vec<Vec<f32>>, Error> {
        self.used()?.embed_examples(texts)
    }

    fn count_tokens(&self, texts: &[&str]) -> Option<usize> {
        self.get().ok()?.count_tokens(texts)
    }
}

impl<T> fmt::Debug for Lazy<T> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_tuple("Lazy").field(&self.name).finish()
    }
}
