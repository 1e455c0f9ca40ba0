use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use inner_loops::figures::Match;
use safekeep::Digest;
use serde::Serialize;
use vlm_api::{Embedder, Figure, Image, Kind, Observation};

use crate::corpus::Corpus;
use crate::export::Export;
use crate::search::{self, Probes};
use crate::store::{Fault, Source, Store};
use crate::update::{self, Listing};
use crate::{AddOptions, Error, Found, Progress, Query, Report, SearchOptions, read};

/// Documents, as a graph that can be searched, in one SQLite file.
///
/// Any number of processes may use the file at once. Each document is written whole or not at all,
/// and a search sees the documents as they were when it began. Searches from several threads run side by side.
pub struct Index {
    path: PathBuf,
    state: Mutex<State>,
}

struct State {
    store: Store,
    /// Loaded by the first search, with the store's revision at the time.
    corpus: Option<((u32, u64), Arc<Corpus>)>,
}

/// A document in an index.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Document {
    /// Its path, relative to the folder that was added.
    pub document: String,
    /// How many sections, or parts of long sections, it has.
    pub chunks: usize,
    /// How many sentences, list items and table rows it has.
    pub passages: usize,
    /// How many pictures it has.
    pub figures: usize,
    /// Where its file was when it was added. A text from memory has none.
    #[serde(skip)]
    pub file: Option<PathBuf>,
}

impl Index {
    /// Opens an index that exists.
    pub fn open(path: impl AsRef<Path>) -> Result<Self, Error> {
        let path = path.as_ref();
        if matches!(path.try_exists(), Ok(false)) {
            return Err(Error::Missing { path: path.to_owned() });
        }
        Self::open_or_create(path)
    }

    /// Opens an index, or makes an empty one and the folders above it.
    pub fn open_or_create(path: impl AsRef<Path>) -> Result<Self, Error> {
        let path = path.as_ref();
        if path.is_dir() {
            return Err(Error::NotAnIndex { path: path.to_owned() });
        }
        std::fs::create_dir_all(path.parent().unwrap_or(path))
            .map_err(|error| Error::Storage { path: path.to_owned(), cause: error.to_string() })?;
        Self::new(path, Store::open(Some(path)))
    }

    /// Makes an empty index that is kept in no file.
    pub fn in_memory() -> Result<Self, Error> {
        Self::new(Path::new("in memory"), Store::open(None))
    }

    fn new(path: &Path, store: Result<Store, Fault>) -> Result<Self, Error> {
        let store = store.map_err(|fault| fault.at(path))?;
        Ok(Self { path: path.to_owned(), state: Mutex::new(State { store, corpus: None }) })
    }

    fn with<T>(&self, work: impl FnOnce(&mut State) -> Result<T, Fault>) -> Result<T, Error> {
        let mut state = self.state.lock().unwrap_or_else(PoisonError::into_inner);
        work(&mut state).map_err(|fault| fault.at(&self.path))
    }

    /// The name of the embedder that built the index; `None` while it is empty.
    pub fn embedder(&self) -> Result<Option<String>, Error> {
        self.with(|state| Ok(state.store.embedder()?.map(|embedder| embedder.name)))
    }

    /// Brings the index up to date with these files, and with the documents in these folders.
    ///
    /// Only new and changed files are indexed, and documents that have left a folder are removed.
    /// A file that cannot be read, or a folder that looks unmounted, is [reported](Report::failed) and changes
    /// nothing, and the rest go on. No link is followed out of what is added.
    pub fn add(
        &mut self,
        paths: impl IntoIterator<Item: AsRef<Path>>,
        embedder: &dyn Embedder,
        on_progress: &mut dyn FnMut(Progress),
    ) -> Result<Report, Error> {
        self.add_with(paths, embedder, &AddOptions::default(), on_progress)
    }

    /// Like [`add`](Self::add), with options.
    pub fn add_with(
        &mut self,
        paths: impl IntoIterator<Item: AsRef<Path>>,
        embedder: &dyn Embedder,
        options: &AddOptions,
        on_progress: &mut dyn FnMut(Progress),
    ) -> Result<Report, Error> {
        let paths: Vec<_> = paths.into_iter().collect();
        let listing = Listing::new(&paths.iter().map(AsRef::as_ref).collect::<Vec<_>>())?;
        self.with(|state| update::update(&state.store, listing, embedder, options, on_progress))
    }

    /// Adds Markdown or plain text from memory, as the document `name`. It replaces an earlier text of that name.
    pub fn add_text(
        &mut self,
        name: &str,
        text: &str,
        embedder: &dyn Embedder,
    ) -> Result<(), Error> {
        Ok(self.with(|state| update::add_text(&state.store, name, text, embedder))??)
    }

    /// Removes documents, given by the path of their file or else by name, and all that only they
    /// supported. If one is not in the index, none is removed.
    pub fn remove(&mut self, documents: impl IntoIterator<Item: AsRef<str>>) -> Result<(), Error> {
        let names = documents.into_iter().map(|document| self.name_of(document.as_ref()));
        let names = names.collect::<Result<Vec<_>, _>>()?;
        self.with(|state| state.store.delete(&names))
    }

    fn name_of(&self, document: &str) -> Result<String, Error> {
        let file = Path::new(document);
        // The file may be gone, and its folder too.
        let beside = || {
            Some(Path::new(".").join(file.parent()?).canonicalize().ok()?.join(file.file_name()?))
        };
        for path in [beside(), file.canonicalize().ok(), std::path::absolute(file).ok()]
            .into_iter()
            .flatten()
        {
            if let Some(record) = self.with(|state| state.store.record_of(&Source::File(path)))? {
                return Ok(record.name);
            }
        }
        let (path, document) = (self.path.clone(), document.to_owned());
        let Some(record) = self.with(|state| state.store.record_named(&document))? else {
            return Err(Error::UnknownDocument { path, document });
        };
        let is_another = |indexed: &&Path| {
            read::file(file)
                .is_ok_and(|bytes| indexed.exists() || blake3::hash(&bytes) != record.digest)
        };
        match record.source.file().filter(is_another) {
            Some(indexed) => Err(Error::AmbiguousDocument {
                path,
                document,
                indexed: indexed.display().to_string(),
            }),
            None => Ok(record.name),
        }
    }

    /// The documents, by name.
    pub fn documents(&self) -> Result<Vec<Document>, Error> {
        self.with(|state| state.store.documents())
    }

    /// Verifies the file, and that every document in it is whole.
    ///
    /// Returns the documents whose files have changed or gone since they were added.
    pub fn check(&self) -> Result<Vec<String>, Error> {
        self.with(|State { store, .. }| {
            let reading = store.begin_reading()?;
            store.check()?;
            store.load()?;
            let records = store.records()?;
            drop(reading);

            let mut stale = Vec::new();
            for record in records {
                if update::is_stale(store, &record)? {
                    stale.push(record.name);
                }
            }
            Ok(stale)
        })
    }

    /// Finds the evidence for a query. `embedder` must be the one that built the index.
    pub fn search(
        &self,
        query: &Query,
        embedder: &dyn Embedder,
        options: &SearchOptions,
    ) -> Result<Found, Error> {
        let corpus = self.snapshot()?;
        let expect = |sample| {
            let checked =
                corpus.embedder.iter().try_for_each(|recorded| recorded.expect(embedder, sample));
            checked.map_err(|fault| fault.at(&self.path))
        };
        expect(None)?;
        let signs = search::recognise(&corpus, &query.images, options.mode);
        let sign = signs.first().map_or("", |&(figure, _)| &corpus.figures[figure].caption);
        let probes = Probes::new(query, sign, embedder, options)?;
        expect(probes.sample_vector())?;
        Ok(search::search(&corpus, &probes, &signs, options)?)
    }

    /// Whether a query should [look](Query::look) at its pictures first: it names too little to
    /// do without them, and they show no figure of the documents.
    pub fn needs_scene(&self, query: &Query, options: &SearchOptions) -> Result<bool, Error> {
        if !query.needs_scene(&options.config) {
            return Ok(false);
        }
        let corpus = self.snapshot()?;
        Ok(search::recognise(&corpus, &query.images, options.mode).is_empty())
    }

    /// The likeliest figure at each place in a picture that shows one.
    pub(crate) fn signs(&self, image: &Image) -> Result<Vec<Observation>, Error> {
        let corpus = self.snapshot()?;
        let mut signs: Vec<Observation> = Vec::new();
        for Match { figure, likeness, bounds } in corpus.matcher.find(image) {
            if signs.iter().filter_map(|sign| sign.bounds).all(|other| other.iou(bounds) < 0.3) {
                signs.push(
                    Observation::new(Kind::Sign, &corpus.figures[figure].caption, likeness)
                        .at(bounds),
                );
            }
        }
        Ok(signs)
    }

    /// A figure's pixels, at most 448 a side. `None` if its file was missing or on the web.
    pub fn picture(&self, figure: &Figure) -> Result<Option<Image>, Error> {
        let jpeg = self.with(|state| state.store.jpeg(&figure.document, &figure.path))?;
        let picture = jpeg.map(|jpeg| Image::decode(&jpeg, &figure.path)).transpose();
        picture.map_err(|error| Fault::Damaged(error.to_string()).at(&self.path))
    }

    /// Writes the graph as GraphML, for programs such as Gephi and NetworkX.
    pub fn export_graphml(&self, out: impl Write) -> Result<(), Error> {
        self.with_corpus(|store, corpus| Export::new(store, corpus))?
            .graphml(out)
            .map_err(Error::Export)
    }

    /// Writes a page in which to explore the graph, with no server and no network. It opens on
    /// the subgraph of a question and what was found for it, if they are given.
    pub fn export_page(
        &self,
        out: impl Write,
        search: Option<(&str, &Found)>,
    ) -> Result<(), Error> {
        self.with_corpus(|store, corpus| Export::new(store, corpus))?
            .page(out, search)
            .map_err(Error::Export)
    }

    /// The documents as they are now. The lock is held only to get them, and never while models or rayon run.
    fn snapshot(&self) -> Result<Arc<Corpus>, Error> {
        self.with_corpus(|_, corpus| Ok(corpus.clone()))
    }

    /// Runs `work` on one state of the file.
    fn with_corpus<T>(
        &self,
        work: impl FnOnce(&Store, &Arc<Corpus>) -> Result<T, Fault>,
    ) -> Result<T, Error> {
        self.with(|State { store, corpus }| {
            let _reading = store.begin_reading()?;
            // This first read takes the lock, so the revision is that of the reads which follow.
            let revision = store.revision()?;
            let current = match corpus.take().filter(|(loaded, _)| *loaded == revision) {
                Some(current) => current,
                None => (revision, Arc::new(store.load()?)),
            };
            work(store, &corpus.insert(current).1)
        })
    }

    pub(crate) fn expect_embedder(&self, embedder: &dyn Embedder) -> Result<(), Error> {
        self.with(|state| state.store.expect_embedder(embedder, None))
    }

    /// A hash of the documents' names and contents, and of how they were read.
    pub(crate) fn digest(&self) -> Result<Digest, Error> {
        self.with(|State { store, .. }| {
            let _reading = store.begin_reading()?;
            store.records()?.into_iter().try_fold(Digest::default(), |digest, record| {
                let pictures = store.linked_pictures(&record.name)?;
                let reading = serde_json::json!([
                    record.name,
                    record.analysis,
                    record.extractor,
                    record.ocr_language,
                    pictures
                ]);
                Ok(digest.and(record.digest).and(reading.to_string()))
            })
        })
    }
}

impl std::fmt::Debug for Index {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_tuple("Index").field(&self.path).finish()
    }
}
