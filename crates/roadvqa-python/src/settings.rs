//! Python's arguments, as the libraries take them.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, bail};
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use roadvqa::vlm_core::{Adapter, Detail, Device, Precision};
use roadvqa::{
    CiteOptions, Config, Documents, Event, GenerateOptions, Image, LoadOptions, Prompt, Video,
};

use crate::job::Line;

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
pub(crate) struct DocumentSettings {
    docs: Vec<PathBuf>,
    texts: Vec<(String, String)>,
    index: Option<PathBuf>,
    embedder: Option<String>,
    reranker: String,
    reader: String,
    pub config: Option<PathBuf>,
}

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
pub(crate) struct ModelSettings {
    pub model: Option<String>,
    pub is_function: bool,
    pub endpoint: Option<String>,
    pub detector: String,
    pub bare: bool,
    pub explain: bool,
    adapter: Option<PathBuf>,
    device: String,
    precision: String,
    detail: String,
}

#[derive(FromPyObject)]
pub(crate) enum Picture {
    Pixels(u32, u32, PyBackedBytes),
    Encoded(PyBackedBytes),
    File(PathBuf),
}

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
pub(crate) struct Question {
    question: String,
    images: Vec<Picture>,
    video: Option<PathBuf>,
    options: Vec<String>,
    system: Option<String>,
}

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
pub(crate) struct Decoding {
    max_tokens: usize,
    temperature: f32,
    top_p: f32,
    seed: u64,
}

fn load_options(line: &Line) -> LoadOptions {
    let line = line.clone();
    LoadOptions::default().on_download(move |file| {
        line.send(
            "progress",
            (format!("Downloading {} of {}", file.name, file.model), file.done, file.total),
        )
    })
}

impl DocumentSettings {
    pub(crate) fn documents(&self, line: &Line) -> Documents {
        let (mut documents, line) = (Documents::default(), line.clone());
        (documents.paths, documents.texts) = (self.docs.clone(), self.texts.clone());
        (documents.index, documents.embedder) = (self.index.clone(), self.embedder.clone());
        (documents.reranker, documents.reader) =
            (self.reranker.as_str().into(), self.reader.as_str().into());
        documents.load = load_options(&line);
        documents.on_event = Arc::new(move |event| match event {
            Event::Indexing(progress) => {
                line.send("progress", ("Indexing", progress.done, progress.total))
            }
            Event::Indexed(report) => {
                report.problems().for_each(|problem| line.send("warning", problem))
            }
            _ => {}
        });
        documents
    }

    pub(crate) fn cite_options(&self) -> anyhow::Result<CiteOptions> {
        let mut options = CiteOptions::default();
        if let Some(path) = &self.config {
            options.search.config = Config::read(path)?.into();
        }
        Ok(options)
    }
}

impl ModelSettings {
    pub(crate) fn load_options(&self, line: &Line) -> anyhow::Result<LoadOptions> {
        use Precision::{Bf16, F32, Int4, Int8};

        let mut options = load_options(line);
        options.adapter = self.adapter.as_ref().map(Adapter::open).transpose()?;
        options.device = one_of(
            "device",
            &self.device,
            [Device::Auto, Device::Cpu, Device::Cuda, Device::Wgpu],
        )?;
        options.precision =
            one_of("precision", &self.precision, [Precision::Auto, F32, Bf16, Int8, Int4])?;
        options.detail = one_of(
            "detail",
            &self.detail,
            [Detail::Auto, Detail::Low, Detail::Medium, Detail::High],
        )?;
        Ok(options)
    }
}

fn one_of<T: std::fmt::Debug, const N: usize>(
    setting: &str,
    given: &str,
    choices: [T; N],
) -> anyhow::Result<T> {
    let names = choices.each_ref().map(|choice| format!("{choice:?}").to_lowercase());
    let found = choices.into_iter().zip(&names).find(|(_, name)| name.eq_ignore_ascii_case(given));
    found
        .map(|(choice, _)| choice)
        .with_context(|| format!("{setting} must be one of {}, not {given:?}", names.join(", ")))
}

impl Question {
    pub(crate) fn prompt(self) -> anyhow::Result<Prompt> {
        if self.question.trim().is_empty() {
            bail!("the question is empty");
        }
        let open = |picture| match picture {
            Picture::Pixels(width, height, rgb) => Image::from_rgb(width, height, rgb.to_vec()),
            Picture::Encoded(bytes) => Image::decode(&bytes, "in memory"),
            Picture::File(path) => Image::open(path),
        };
        let prompt = Image::all(self.images.into_iter().map(open))?
            .into_iter()
            .fold(Prompt::new(), Prompt::image);
        let prompt =
            self.video.map(Video::open).transpose()?.into_iter().fold(prompt, Prompt::video);
        Ok(self
            .system
            .into_iter()
            .fold(prompt.text(self.question).with_options(self.options), Prompt::with_system))
    }
}

impl Decoding {
    pub(crate) fn options(&self, line: &Line) -> GenerateOptions {
        let mut options = GenerateOptions::default().with_max_tokens(self.max_tokens);
        (options.temperature, options.top_p, options.seed) =
            (self.temperature, self.top_p, self.seed);
        options.cancel = line.cancel.clone();
        options
    }
}
