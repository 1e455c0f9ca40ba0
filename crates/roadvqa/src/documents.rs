//! The flags of every command that retrieves, and the index that they lead to.

use std::fs::{self, File, TryLockError};
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use kg_rag::{CiteOptions, CitedVlm, Index, Mode, Report, SearchOptions};
use vlm_api::{Embedder, Vlm};
use vlm_core::LocalEmbedder;

use crate::{model, output};

#[derive(clap::Args, Clone, Debug)]
#[command(next_help_heading = "Documents")]
pub(crate) struct DocumentFlags {
    /// A Markdown or text file, or a folder of them, to cite; repeat for several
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
    #[command(flatten)]
    embedder: EmbedderFlag,
}

#[derive(clap::Args, Clone, Debug)]
pub(crate) struct EmbedderFlag {
    /// A sentence embedder's hub name or folder [default: the index's own, or all-MiniLM-L6-v2]
    #[arg(long, value_name = "NAME|DIR")]
    embedder: Option<String>,
}

fn mode_parser() -> impl TypedValueParser<Value = Mode> {
    PossibleValuesParser::new(Mode::ALL.iter().map(|mode| mode.name()))
        .try_map(|name| name.parse::<Mode>())
}

impl EmbedderFlag {
    /// Loads the embedder that was asked for, or else the one that built the index.
    pub(crate) fn load(&self, index: Option<&Index>) -> anyhow::Result<LocalEmbedder> {
        let recorded = index.map(Index::embedder).transpose()?.flatten();
        let name =
            self.embedder.as_deref().or(recorded.as_deref()).unwrap_or(LocalEmbedder::DEFAULT);
        Ok(LocalEmbedder::load(name, &model::load_options())?)
    }
}

impl DocumentFlags {
    pub(crate) fn are_given(&self) -> bool {
        !self.docs.is_empty() || self.index.is_some()
    }

    pub(crate) fn search_options(&self) -> SearchOptions {
        let mut options = SearchOptions::default();
        options.mode = self.mode;
        options.budget = self.budget as usize;
        options.min_similarity = self.min_similarity;
        options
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
        options.search = self.search_options();
        Ok(Box::new(CitedVlm::new(load()?, embedder, index, options)?))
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
                let embedder = self.embedder.load(Some(&index))?;
                add(&mut index, &self.docs, &embedder)?;
                (index, embedder)
            }
            None => {
                let embedder = self.embedder.load(None)?;
                let file = cache_file(&roots, embedder.name())?;
                let _turn = wait_for_turn(&file)
                    .with_context(|| format!("cannot keep an index at {}", file.display()))?;
                let mut index = Index::open_or_create(&file)?;
                add(&mut index, &self.docs, &embedder)?;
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
        "found no Markdown (.md) or plain text (.txt) document to index in {}",
        paths.join(", ")
    )
}

/// Updates the index, showing progress, and warns of each file that is left out.
pub(crate) fn add(
    index: &mut Index,
    paths: &[PathBuf],
    embedder: &dyn Embedder,
) -> anyhow::Result<Report> {
    let mut bar = None;
    let report = index.add(paths, embedder, |progress| {
        let bar = bar.get_or_insert_with(|| output::progress_bar("", progress.total, "{percent}%"));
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
    for problem in report.failed.iter().chain(&report.skipped) {
        output::note(format_args!("warning: {problem}"));
    }
    Ok(report)
}

fn cache_file(roots: &[PathBuf], embedder: &str) -> anyhow::Result<PathBuf> {
    let mut key = blake3::Hasher::new();
    key.update(embedder.as_bytes());
    for root in roots {
        key.update(b"\0").update(root.as_os_str().as_encoded_bytes());
    }
    let cache = std::env::var_os("ROADVQA_CACHE")
        .map(PathBuf::from)
        .or_else(|| Some(dirs::cache_dir()?.join("roadvqa")));
    let cache =
        cache.context("there is no cache folder to keep an index in: name a file with --index")?;
    Ok(cache.join("indexes").join(format!("{}.db", &key.finalize().to_hex()[..16])))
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
