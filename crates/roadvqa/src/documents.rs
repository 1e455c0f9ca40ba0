//! The flags of every command that retrieves, and the index that they lead to.

use std::fs::{self, File, TryLockError};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, ensure};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use kg_rag::{AddOptions, CiteOptions, CitedVlm, Extractor, Index, Mode, Report, SearchOptions};
use vlm_api::{Embedder, Vlm};
use vlm_core::{LocalEmbedder, LocalReranker};

use crate::{model, output};

#[derive(clap::Args, Clone, Debug)]
#[command(next_help_heading = "Documents")]
pub(crate) struct DocumentFlags {
    /// A document (Markdown, text, HTML, DOCX, PDF, scan) or a folder of them, to cite; repeat for several
    #[arg(long, value_name = "PATH")]
    docs: Vec<PathBuf>,
    /// An index to cite from [default: one for --docs, kept in your cache folder]
    #[arg(long, value_name = "FILE")]
    index: Option<PathBuf>,
    /// How evidence is ranked
    #[arg(long, default_value_t, ignore_case = true, value_parser = mode_parser())]
    mode: Mode,
    /// The most words that the passages may hold together
    #[arg(long, value_name = "WORDS", default_value_t = SearchOptions::default().budget as u32, value_parser = clap::value_parser!(u32).range(1..))]
    budget: u32,
    /// Cite nothing unless some passage has this cosine with the question, or most of its words
    #[arg(long, value_name = "COSINE", default_value_t = SearchOptions::default().min_similarity)]
    min_similarity: f32,
    #[arg(long, value_name = "NAME|DIR|none", help = format!("A cross-encoder that reorders the best passages [default: {}, with the default embedder]", LocalReranker::DEFAULT))]
    reranker: Option<String>,
    /// The most sentences in a cited answer
    #[arg(long, value_name = "N", default_value_t = CiteOptions::default().max_sentences as u16, value_parser = clap::value_parser!(u16).range(1..))]
    sentences: u16,
    /// How many of the figures found the model is shown
    #[arg(long, value_name = "N", default_value_t = CiteOptions::default().figures)]
    figures: usize,
    /// How much the evidence counts in a choice beside the model; 0 leaves it to the model
    #[arg(long, value_name = "WEIGHT", default_value_t = CiteOptions::default().support)]
    support: f32,
    #[command(flatten)]
    indexing: IndexingFlags,
}

#[derive(clap::Args, Clone, Debug)]
pub(crate) struct IndexingFlags {
    /// A sentence embedder's hub name or folder [default: the index's own, or all-MiniLM-L6-v2]
    #[arg(long, value_name = "NAME|DIR")]
    embedder: Option<String>,
    /// The language of scanned pages, as Tesseract names it
    #[arg(long, value_name = "CODE", default_value = AddOptions::default().ocr_language)]
    ocr_language: String,
}

fn mode_parser() -> impl TypedValueParser<Value = Mode> {
    PossibleValuesParser::new(Mode::ALL.iter().map(|mode| mode.name()))
        .try_map(|name| name.parse::<Mode>())
}

impl IndexingFlags {
    /// Loads the embedder that was asked for, or else the one that built the index.
    pub(crate) fn embedder(&self, index: Option<&Index>) -> anyhow::Result<LocalEmbedder> {
        let recorded = index.map(Index::embedder).transpose()?.flatten();
        let name =
            self.embedder.as_deref().or(recorded.as_deref()).unwrap_or(LocalEmbedder::DEFAULT);
        Ok(LocalEmbedder::load(name, &model::load_options())?)
    }

    /// Updates the index, showing progress, and warns of each file that is left out.
    pub(crate) fn add(
        &self,
        index: &mut Index,
        paths: &[PathBuf],
        embedder: &dyn Embedder,
        extractor: Option<&Extractor>,
    ) -> anyhow::Result<Report> {
        let mut options = AddOptions::default();
        (options.ocr_language, options.extractor) = (&self.ocr_language, extractor);
        let mut bar = None;
        let report = index.add_with(paths, embedder, &options, &mut |progress| {
            let bar =
                bar.get_or_insert_with(|| output::progress_bar("", progress.total, "{percent}%"));
            let message = format!("Indexing {}", progress.document);
            if bar.is_hidden() && bar.message() != message {
                output::note(&message);
            }
            bar.set_message(message);
            bar.set_position(progress.done);
        });
        if let Some(bar) = bar {
            bar.finish_and_clear();
        }
        let report = report?;
        output::warn(report.failed.iter().chain(&report.skipped));
        output::warn(&report.warnings);
        Ok(report)
    }
}

impl DocumentFlags {
    pub(crate) fn are_given(&self) -> bool {
        !self.docs.is_empty() || self.index.is_some()
    }

    /// The options, with their reranker loaded. The default one reads only English, as the default
    /// embedder does, so another embedder goes without it.
    pub(crate) fn search_options(&self, embedder: &dyn Embedder) -> anyhow::Result<SearchOptions> {
        let mut options = SearchOptions::default();
        options.mode = self.mode;
        options.budget = self.budget as usize;
        options.min_similarity = self.min_similarity;
        let default = (embedder.name() == LocalEmbedder::DEFAULT).then_some(LocalReranker::DEFAULT);
        let reranker = self.reranker.as_deref().or(default);
        if let Some(name) = reranker.filter(|&name| name != "none" && self.mode == Mode::Graph) {
            options.reranker = Some(Arc::new(LocalReranker::load(name, &model::load_options())?));
        }
        Ok(options)
    }

    /// What decides the answers besides the citing model's name.
    pub(crate) fn settings(&self) -> [(String, String); 5] {
        [
            ("min_similarity", self.min_similarity.to_string()),
            ("reranker", self.reranker.clone().unwrap_or("default".into())),
            ("sentences", self.sentences.to_string()),
            ("figures", self.figures.to_string()),
            ("support", self.support.to_string()),
        ]
        .map(|(name, value)| (name.to_owned(), value))
    }

    /// The model that `load` gives, made to cite the documents if there are any. It is loaded
    /// last, so that a mistake in the flags is reported before a long download.
    pub(crate) fn cite(
        &self,
        load: impl FnOnce() -> anyhow::Result<Box<dyn Vlm>>,
    ) -> anyhow::Result<Box<dyn Vlm>> {
        if !self.are_given() {
            return load();
        }
        let (index, embedder) = self.open()?;
        let mut options = CiteOptions::default();
        options.search = self.search_options(&embedder)?;
        (options.figures, options.support) = (self.figures, self.support);
        options.max_sentences = self.sentences.into();
        Ok(Box::new(CitedVlm::new(load()?, embedder, index, options)?))
    }

    /// The index, for which no embedder is loaded unless `--docs` needs it.
    pub(crate) fn index(&self) -> anyhow::Result<Index> {
        match &self.index {
            Some(file) if self.docs.is_empty() => Ok(Index::open(file)?),
            _ => Ok(self.open()?.0),
        }
    }

    /// The index, up to date with `--docs`, and its embedder.
    pub(crate) fn open(&self) -> anyhow::Result<(Index, LocalEmbedder)> {
        let roots = canonical(&self.docs)?;
        let (index, embedder) = match &self.index {
            Some(file) => {
                let mut index = if roots.is_empty() {
                    Index::open(file)?
                } else {
                    Index::open_or_create(file)?
                };
                let embedder = self.indexing.embedder(Some(&index))?;
                self.indexing.add(&mut index, &self.docs, &embedder, None)?;
                (index, embedder)
            }
            None => {
                let embedder = self.indexing.embedder(None)?;
                let file = cache_file(&roots, embedder.name())?;
                let _turn = wait_for_turn(&file)
                    .with_context(|| format!("cannot keep an index at {}", file.display()))?;
                let mut index = Index::open_or_create(&file)?;
                self.indexing.add(&mut index, &self.docs, &embedder, None)?;
                (index, embedder)
            }
        };
        if !roots.is_empty() {
            ensure!(!index.documents()?.is_empty(), "{}", no_documents_in(&self.docs));
        }
        Ok((index, embedder))
    }
}

/// The paths in one spelling and one order. Fails if one does not exist.
pub(crate) fn canonical(paths: &[PathBuf]) -> anyhow::Result<Vec<PathBuf>> {
    let resolve = |path: &PathBuf| {
        path.canonicalize().with_context(|| format!("cannot index {}", path.display()))
    };
    let mut paths = paths.iter().map(resolve).collect::<anyhow::Result<Vec<_>>>()?;
    paths.sort();
    paths.dedup();
    Ok(paths)
}

pub(crate) fn no_documents_in(paths: &[PathBuf]) -> String {
    let paths: Vec<String> = paths.iter().map(|path| path.display().to_string()).collect();
    format!(
        "found no readable Markdown, text, HTML, DOCX or PDF document to index in {}",
        paths.join(", ")
    )
}

pub(crate) fn extractor(model: &dyn Vlm) -> anyhow::Result<Extractor<'_>> {
    Ok(Extractor::new(model, cache_folder()?.join("extractions")))
}

fn cache_folder() -> anyhow::Result<PathBuf> {
    vlm_core::cache_folder().context("there is no cache folder: name one in ROADVQA_CACHE")
}

fn cache_file(roots: &[PathBuf], embedder: &str) -> anyhow::Result<PathBuf> {
    let mut key = blake3::Hasher::new();
    key.update(embedder.as_bytes());
    for root in roots {
        key.update(b"\0").update(root.as_os_str().as_encoded_bytes());
    }
    Ok(cache_folder()?.join("indexes").join(format!("{}.db", &key.finalize().to_hex()[..16])))
}

/// Two updates at once are safe, but would both do the work. The lock ends with the process.
fn wait_for_turn(index: &Path) -> std::io::Result<File> {
    fs::create_dir_all(index.parent().unwrap_or(index))?;
    let lock = File::create(index.with_extension("lock"))?;
    if let Err(TryLockError::WouldBlock) = lock.try_lock() {
        output::note("Waiting for another process to index these documents");
        lock.lock()?;
    }
    Ok(lock)
}
