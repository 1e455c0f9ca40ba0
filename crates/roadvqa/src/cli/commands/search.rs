use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::{Context, ensure};
use clap::ArgGroup;
use datasets::{Picture, Sample};
use kg_rag::{Found, Index, Query, SearchOptions};
use serde::Serialize;
use vlm_api::{Image, Video, Vlm};
use vlm_core::LocalEmbedder;

use crate::commands::ask::not_blank;
use crate::dataset::DatasetFlags;
use crate::documents::{self, DocumentFlags};
use crate::model::ModelFlags;
use crate::video::VideoFlags;
use crate::{citations, output};

/// Find the passages for a question, without answering it
#[derive(clap::Args)]
#[command(
    group = ArgGroup::new("source").args(["index", "docs"]).required(true).multiple(true),
    group = ArgGroup::new("query").args(["question", "images", "video", "dataset"]).required(true).multiple(true),
    after_help = "Example:\n  roadvqa search --index rules.db \"How close may I park to a junction?\""
)]
pub(crate) struct Args {
    /// What to find evidence for
    #[arg(value_parser = not_blank)]
    question: Option<String>,
    /// A picture, in which the documents' figures are looked for; else the model may describe it
    #[arg(long = "image", value_name = "FILE")]
    images: Vec<PathBuf>,
    /// An answer to find evidence for; repeat for each
    #[arg(long = "option", value_name = "TEXT", allow_hyphen_values = true)]
    options: Vec<String>,
    /// Search for each sample of a dataset instead
    #[arg(long, value_name = "FILE", conflicts_with_all = ["question", "images", "video", "options"])]
    dataset: Option<PathBuf>,
    /// Have the model add keywords to each query
    #[arg(long)]
    keywords: bool,
    /// Print a line of JSON for each query
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    video: VideoFlags,
    #[command(flatten)]
    documents: DocumentFlags,
    #[command(flatten)]
    model: ModelFlags,
    #[command(flatten)]
    reading: DatasetFlags,
}

#[derive(Serialize)]
struct Line<'a> {
    id: &'a str,
    #[serde(flatten)]
    found: Found,
    scene: String,
    seconds: f64,
}

struct Searcher<'a> {
    args: &'a Args,
    index: Index,
    embedder: LocalEmbedder,
    options: SearchOptions,
    /// Loaded when it is first needed.
    model: Option<Box<dyn Vlm>>,
}

impl Args {
    pub(crate) fn run(self) -> anyhow::Result<()> {
        if let Some(dataset) = &self.dataset {
            return self.search_dataset(dataset);
        }
        let mut query = Query::new(self.question.as_deref().unwrap_or_default());
        query.options = self.options.clone();
        query.images = Image::all(self.images.iter().map(Image::open))?;
        query.videos.extend(self.video.open()?);
        self.searcher()?.search("1", query)
    }

    fn search_dataset(&self, dataset: &Path) -> anyhow::Result<()> {
        let mut samples = datasets::open(dataset, &self.reading.options())?;
        let mut searcher = self.searcher()?;
        let mut unreadable = 0;
        for sample in samples.by_ref() {
            match sample.map_err(Into::into).and_then(|sample| Ok((query_of(&sample)?, sample.id)))
            {
                Ok((query, id)) => searcher.search(&id, query)?,
                Err::<_, anyhow::Error>(error) => {
                    output::note(format_args!("warning: {error:#}"));
                    unreadable += 1;
                }
            }
        }
        output::warn(samples.warnings());
        ensure!(
            unreadable == 0,
            "{unreadable} of the samples in {} could not be read",
            dataset.display()
        );
        Ok(())
    }

    fn searcher(&self) -> anyhow::Result<Searcher<'_>> {
        let (index, embedder, options) = self.documents.open()?;
        Ok(Searcher { args: self, index, embedder, options, model: None })
    }
}

fn query_of(sample: &Sample) -> anyhow::Result<Query> {
    let mut query = Query::new(sample.full_question());
    query.options = sample.options.clone();
    query.images = sample
        .images
        .iter()
        .map(Picture::decode)
        .collect::<Result<_, _>>()
        .with_context(|| format!("sample {}", sample.id))?;
    let video = sample.video.as_ref().map(Video::open).transpose();
    query.videos.extend(video.with_context(|| format!("sample {}", sample.id))?);
    Ok(query)
}

impl Searcher<'_> {
    fn search(&mut self, id: &str, mut query: Query) -> anyhow::Result<()> {
        let mut started = Instant::now();
        let needs_scene = self.index.needs_scene(&query, &self.options)?;
        if (needs_scene || self.args.keywords) && self.model.is_none() {
            let loading = Instant::now();
            self.model = Some(self.args.model.load()?);
            started += loading.elapsed();
        }
        if let Some(model) = &self.model {
            if needs_scene {
                query.look_with(model, &self.options.config)?;
            }
            if self.args.keywords {
                query.keywords = documents::extractor(model)?.keywords(&query.question)?;
            }
        }
        let found = self.index.search(&query, &self.embedder, &self.options)?;
        let seconds = started.elapsed().as_secs_f64();

        if self.args.json {
            if found.passages.is_empty() && self.args.dataset.is_none() {
                output::note(citations::NOTHING_FOUND);
            }
            return output::json_line(&Line { id, found, scene: query.scene, seconds });
        }
        if self.args.dataset.is_some() {
            writeln!(output::Stdout, "\n{id}: {}", query.question)?;
        }
        if !query.scene.is_empty() {
            writeln!(output::Stdout, "In the picture: {}", query.scene)?;
        }
        Ok(citations::print(&found.passages, &found.figures)?)
    }
}
