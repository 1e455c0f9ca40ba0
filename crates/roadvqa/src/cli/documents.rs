//! The flags of every command that retrieves.

use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};

use clap::builder::{PossibleValuesParser, TypedValueParser};
use indicatif::ProgressBar;
use kg_rag::{AddOptions, CiteOptions, Config, Extractor, Index, Mode, SearchOptions};
use roadvqa::{Assistant, AssistantBuilder, Documents, Event, SceneConfig};
use vlm_api::Vlm;
use vlm_core::{LocalEmbedder, LocalReader, LocalReranker};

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
    #[arg(long, value_name = "NAME|DIR|none", default_value = "default", hide_default_value = true, help = format!("A cross-encoder that reorders the best passages [default: {}, with the default embedder]", LocalReranker::DEFAULT))]
    reranker: String,
    #[arg(long, value_name = "NAME|DIR|none", default_value = "default", hide_default_value = true, help = format!("A model that reads each rule beside the question [default: {}, with the default embedder]", LocalReader::DEFAULT))]
    reader: String,
    /// Prompts, thresholds and words of a language, in place of those that `roadvqa config` prints
    #[arg(long, value_name = "FILE.toml")]
    config: Option<PathBuf>,
    /// Give the model's own reply, with no detector and no check; with documents, as in SafeDriveRAG
    #[arg(long)]
    pub(crate) bare: bool,
    /// Show each step: the observations, the topic, the rules weighed, the prompt and the check's verdicts
    #[arg(long)]
    explain: bool,
    /// End a model's reply to the evidence after this many sentences [default: no limit]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..))]
    sentences: Option<u16>,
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
    /// The language of scanned pages and of the text in figures, as Tesseract names it
    #[arg(long, value_name = "CODE", default_value = AddOptions::default().ocr_language)]
    ocr_language: String,
}

fn mode_parser() -> impl TypedValueParser<Value = Mode> {
    PossibleValuesParser::new(Mode::ALL.iter().map(|mode| mode.name()))
        .try_map(|name| name.parse::<Mode>())
}

impl IndexingFlags {
    /// Documents whose indexing shows progress, and warns of each file that is left out.
    pub(crate) fn documents(&self, paths: &[PathBuf], index: Option<&PathBuf>) -> Documents {
        let mut documents = Documents::default();
        documents.paths = paths.to_vec();
        documents.index = index.cloned();
        documents.embedder.clone_from(&self.embedder);
        documents.ocr_language.clone_from(&self.ocr_language);
        documents.load = model::load_options();
        let bar = Mutex::new(None);
        documents.on_event = Arc::new(move |event| {
            show(event, &mut bar.lock().unwrap_or_else(PoisonError::into_inner))
        });
        documents
    }
}

fn show(event: Event, bar: &mut Option<ProgressBar>) {
    match event {
        Event::Waiting => output::note("Waiting for another process to index these documents"),
        Event::Indexing(progress) => {
            let bar =
                bar.get_or_insert_with(|| output::progress_bar("", progress.total, "{percent}%"));
            output::announce(bar, format_args!("Indexing {}", progress.document));
            bar.set_position(progress.done);
        }
        Event::Indexed(report) => {
            bar.take().inspect(ProgressBar::finish_and_clear);
            output::warn(report.problems());
        }
        _ => {}
    }
}

impl DocumentFlags {
    fn documents(&self) -> Documents {
        let mut documents = self.indexing.documents(&self.docs, self.index.as_ref());
        documents.reranker = self.reranker.as_str().into();
        documents.reader = self.reader.as_str().into();
        documents
    }

    fn search_options(&self) -> anyhow::Result<SearchOptions> {
        let mut options = SearchOptions::default();
        options.mode = self.mode;
        options.budget = self.budget as usize;
        options.min_similarity = self.min_similarity;
        if let Some(path) = &self.config {
            options.config = Config::read(path)?.into();
        }
        Ok(options)
    }

    pub(crate) fn scene(&self) -> anyhow::Result<SceneConfig> {
        Ok(self.config.as_ref().map(SceneConfig::read).transpose()?.unwrap_or_default())
    }

    pub(crate) fn are_given(&self) -> bool {
        !self.docs.is_empty() || self.index.is_some()
    }

    /// The files and folders that these flags name.
    pub(crate) fn inputs(&self) -> impl Iterator<Item = &PathBuf> {
        self.docs.iter().chain(&self.index).chain(&self.config)
    }

    /// The assistant around the model that `load` gives. `builder` has what other flags say of it.
    pub(crate) fn assistant(
        &self,
        builder: AssistantBuilder,
        load: impl FnOnce() -> anyhow::Result<Box<dyn Vlm>>,
    ) -> anyhow::Result<Assistant> {
        let mut options = CiteOptions::default();
        options.search = self.search_options()?;
        options.figures = self.figures;
        options.support = self.support;
        options.bare = self.bare;
        options.explain = self.explain;
        options.max_sentences = self.sentences.map_or(options.max_sentences, usize::from);
        builder.scene(self.scene()?).documents(self.documents()).options(options).build_with(load)
    }

    /// The index, for which no embedder is loaded unless `--docs` needs it.
    pub(crate) fn index(&self) -> anyhow::Result<Index> {
        match &self.index {
            Some(file) if self.docs.is_empty() => Ok(Index::open(file)?),
            _ => Ok(self.documents().open()?.0),
        }
    }

    /// The index, up to date with `--docs`, and what it is searched with.
    pub(crate) fn open(&self) -> anyhow::Result<(Index, LocalEmbedder, SearchOptions)> {
        let (documents, mut options) = (self.documents(), self.search_options()?);
        let (index, embedder, _) = documents.open()?;
        if self.mode == Mode::Graph {
            options.reranker = documents.load_reranker(&embedder)?;
        }
        Ok((index, embedder, options))
    }
}

pub(crate) fn extractor(model: &dyn Vlm) -> anyhow::Result<Extractor<'_>> {
    let folder = safekeep::cache::section("extractions").ok_or(roadvqa::Error::NoCacheFolder)?;
    Ok(Extractor::new(model, folder))
}
