use std::sync::{Arc, Mutex, PoisonError};

use vlm_api::{Embedder, Error};
use vlm_core::{LoadOptions, LocalEmbedder};

/// An embedder that loads when it is first used, for an assistant that has no need of one itself.
pub(crate) struct LazyEmbedder {
    name: String,
    options: LoadOptions,
    loaded: Mutex<Option<Arc<LocalEmbedder>>>,
}

impl LazyEmbedder {
    pub(crate) fn new(name: String, options: LoadOptions) -> Self {
        Self { name, options, loaded: Mutex::default() }
    }

    fn get(&self) -> Result<Arc<LocalEmbedder>, Error> {
        let mut loaded = self.loaded.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(embedder) = &*loaded {
            return Ok(embedder.clone());
        }
        let embedder = LocalEmbedder::load(&self.name, &self.options).map_err(Error::other)?;
        Ok(loaded.insert(Arc::new(embedder)).clone())
    }
}

impl Embedder for LazyEmbedder {
    fn name(&self) -> &str {
        &self.name
    }

    fn embed(&self, texts: &[&str]) -> Result<Vec<Vec<f32>>, Error> {
        self.get()?.embed(texts)
    }

    fn count_tokens(&self, texts: &[&str]) -> Option<usize> {
        self.get().ok()?.count_tokens(texts)
    }
}
