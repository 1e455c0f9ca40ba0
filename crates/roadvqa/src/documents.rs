use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

use kg_rag::{AddOptions, Extractor, Index, Progress, Report};
use safekeep::{Lock, cache};
use vlm_api::{Embedder, Reader, Reranker};
use vlm_core::{Lazy, LoadOptions, LocalEmbedder, LocalReader, LocalReranker};

use crate::Error;

/// Documents to answer from, and the text models that search and read them.
///
/// ```no_run
/// let mut documents = roadvqa::Documents::default();
/// documents.paths.push("rules/".into());
/// let (index, embedder, _report) = documents.open()?;
/// let found = index.search(&roadvqa::kg_rag::Query::new("May I park here?"), &embedder, &Default::default())?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone)]
#[non_exhaustive]
pub struct Documents {
    /// Files and folders. The index is brought up to date with them.
    pub paths: Vec<PathBuf>,
    /// Markdown or plain text from memory, each after its name.
    pub texts: Vec<(String, String)>,
    /// The index. Without one, files are indexed in the user's cache folder.
    pub index: Option<PathBuf>,
    /// A hub name or a folder. By default the index's own, or else [`LocalEmbedder::DEFAULT`].
    pub embedder: Option<String>,
    /// The cross-encoder that reorders the best passages.
    pub reranker: Selection,
    /// The model that reads each rule beside the question. It needs a reranker.
    pub reader: Selection,
    /// The language of scans and of the text in figures, as Tesseract names it.
    pub ocr_language: String,
    /// How those models are loaded.
    pub load: LoadOptions,
    /// Told how indexing goes.
    pub on_event: Arc<dyn Fn(Event) + Send + Sync>,
}

/// Which model fills an optional place.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Selection {
    /// The default one. The reranker and the reader know only English, so they are left out with any embedder but the default.
    #[default]
    Default,
    /// No model.
    None,
    /// A hub name or a folder.
    Named(String),
}

/// What happens while documents are indexed.
#[derive(Debug)]
#[non_exhaustive]
pub enum Event<'a> {
    /// Another process is indexing the same documents, and this one waits for it.
    Waiting,
    /// A document is being read.
    Indexing(Progress<'a>),
    /// The index is up to date, but for the files that the report names.
    Indexed(&'a Report),
}

impl Default for Documents {
    fn default() -> Self {
        Self {
            paths: Vec::new(),
            texts: Vec::new(),
            index: None,
            embedder: None,
            reranker: Selection::Default,
            reader: Selection::Default,
            ocr_language: AddOptions::default().ocr_language.to_owned(),
            load: LoadOptions::default(),
            on_event: Arc::new(|_| {}),
        }
    }
}

impl Documents {
    /// Whether there is nothing to answer from.
    pub fn is_empty(&self) -> bool {
        self.paths.is_empty() && self.texts.is_empty() && self.index.is_none()
    }

    /// The index, up to date with the paths and texts; its embedder; and what the update did.
    pub fn open(&self) -> Result<(Index, LocalEmbedder, Report), Error> {
        let (index, embedder, report) = self.update(None)?;
        // What the index still has of files that cannot be read may no longer hold.
        let has_read_any = [&report.added, &report.updated, &report.unchanged]
            .iter()
            .any(|names| !names.is_empty());
        if !self.paths.is_empty() && !has_read_any {
            return Err(Error::NoDocuments { paths: self.paths.clone() });
        }
        Ok((index, embedder, report))
    }

    /// Like [`open`](Self::open), but the index may end up empty. `extractor` finds more relations.
    pub fn update(
        &self,
        extractor: Option<&Extractor>,
    ) -> Result<(Index, LocalEmbedder, Report), Error> {
        // A mistyped path should leave no empty index behind.
        let roots = self.roots()?;
        let has_additions = !roots.is_empty() || !self.texts.is_empty();
        let given = match &self.index {
            Some(file) if has_additions => Some(Index::open_or_create(file)?),
            Some(file) => Some(Index::open(file)?),
            None if roots.is_empty() => Some(Index::in_memory()?),
            None => None,
        };
        let recorded = given.as_ref().map(Index::embedder).transpose()?.flatten();
        let embedder = self.load_embedder(recorded.as_deref())?;
        let (mut index, _turn) =
            match given {
                Some(index) => (index, None),
                None => {
                    let path = self.cache_file(&roots, &embedder)?;
                    // Two updates at once are safe, but would both do the work.
                    let turn = Lock::wait(&path.with_extension("lock"), || {
                        (self.on_event)(Event::Waiting)
                    })
                    .map_err(|error| Error::Cache { path: path.clone(), source: error.into() })?;
                    cache::mark_used(&path);
                    cache::mark_used(&path.with_extension("lock"));
                    (Index::open_or_create(path)?, Some(turn))
                }
            };

        let mut options = AddOptions::default();
        (options.ocr_language, options.extractor) = (&self.ocr_language, extractor);
        let on_progress = &mut |progress: Progress| (self.on_event)(Event::Indexing(progress));
        let report = index.add_with(&self.paths, &embedder, &options, on_progress)?;
        for (name, text) in &self.texts {
            index.add_text(name, text, &embedder)?;
        }
        (self.on_event)(Event::Indexed(&report));
        Ok((index, embedder, report))
    }

    /// `recorded` is the name that an index has for its own.
    pub(crate) fn load_embedder(&self, recorded: Option<&str>) -> Result<LocalEmbedder, Error> {
        let name = self.embedder.as_deref().or(recorded).unwrap_or(LocalEmbedder::DEFAULT);
        Ok(LocalEmbedder::load(name, &self.load)?)
    }

    /// The reranker that goes with this embedder.
    pub fn load_reranker(
        &self,
        embedder: &dyn Embedder,
    ) -> Result<Option<Arc<dyn Reranker>>, Error> {
        let Some(name) = self.reranker.name(LocalReranker::DEFAULT, embedder) else {
            return Ok(None);
        };
        Ok(Some(Arc::new(LocalReranker::load(name, &self.load)?)))
    }

    pub(crate) fn load_reader(
        &self,
        embedder: &dyn Embedder,
        is_lazy: bool,
    ) -> Result<Option<Arc<dyn Reader>>, Error> {
        let Some(name) = self.reader.name(LocalReader::DEFAULT, embedder) else { return Ok(None) };
        if is_lazy {
            return Ok(Some(Arc::new(Lazy::reader(name, &self.load)?)));
        }
        Ok(Some(Arc::new(LocalReader::load(name, &self.load)?)))
    }

    /// The paths in one spelling and one order. Fails if one does not exist.
    fn roots(&self) -> Result<Vec<PathBuf>, Error> {
        let resolve = |path: &PathBuf| {
            path.canonicalize().map_err(|source| Error::Path { path: path.clone(), source })
        };
        let mut roots = self.paths.iter().map(resolve).collect::<Result<Vec<_>, _>>()?;
        roots.sort();
        roots.dedup();
        Ok(roots)
    }

    fn cache_file(&self, roots: &[PathBuf], embedder: &dyn Embedder) -> Result<PathBuf, Error> {
        let key = embedder.identity().digest();
        let key = roots.iter().fold(key, |key, root| key.and(root.as_os_str().as_encoded_bytes()));
        let key = self.texts.iter().fold(key, |key, (name, text)| key.and(name).and(text));
        Ok(cache::section("indexes").ok_or(Error::NoCacheFolder)?.join(format!("{key}.db")))
    }
}

impl fmt::Debug for Documents {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = formatter.debug_struct("Documents");
        fields.field("paths", &self.paths).field("index", &self.index).finish_non_exhaustive()
    }
}

impl Selection {
    fn name<'a>(&'a self, default: &'a str, embedder: &dyn Embedder) -> Option<&'a str> {
        match self {
            Self::Default => (embedder.name() == LocalEmbedder::DEFAULT).then_some(default),
            Self::None => None,
            Self::Named(name) => Some(name),
        }
    }
}

/// `default`, `none`, or a model's name.
impl From<&str> for Selection {
    fn from(name: &str) -> Self {
        match name.to_lowercase().as_str() {
            "default" => Self::Default,
            "none" => Self::None,
            _ => Self::Named(name.to_owned()),
        }
    }
}
