//! `roadvqa._native`. Each call starts a [`Job`], and the Python side waits for it.

mod function;
mod job;
mod scoring;
mod settings;

use std::num::NonZero;
use std::ops::ControlFlow;
use std::sync::Arc;

use anyhow::{Context, ensure};
use crossbeam_channel::Receiver;
use pyo3::prelude::*;
use roadvqa::kg_rag::Query;
use roadvqa::vlm_core::{Adapter, LocalEmbedder, LocalVlm};
use roadvqa::vlm_openai::{ApiKey, Server, ServerOptions};
use roadvqa::{Report, SceneConfig, SearchOptions, Vlm};

use self::function::{Call, Function};
use self::job::Job;
use self::scoring::Evaluation;
use self::settings::{Decoding, DocumentSettings, ModelSettings, Question};

/// How many questions a local model answers as one batch.
const BATCH: NonZero<usize> = NonZero::new(8).unwrap();

/// What a job can make.
#[derive(IntoPyObject)]
enum Made {
    Assistant(Assistant),
    Index(Index),
}

#[pyclass(frozen)]
struct Assistant {
    inner: Arc<roadvqa::Assistant>,
    calls: Option<Receiver<Call>>,
    concurrency: NonZero<usize>,
}

#[pymethods]
impl Assistant {
    #[staticmethod]
    fn load(documents: DocumentSettings, settings: ModelSettings) -> Job {
        Job::start(None, move |line| {
            let (mut options, load) = (documents.cite_options()?, settings.load_options(line)?);
            (options.bare, options.explain) = (settings.bare, settings.explain);
            let scene =
                documents.config.as_ref().map(SceneConfig::read).transpose()?.unwrap_or_default();
            let builder = roadvqa::Assistant::builder()
                .documents(documents.documents(line))
                .options(options)
                .scene(scene);
            let builder = builder.detector(settings.detector.as_str()).load_options(load.clone());
            let (mut calls, mut concurrency) = (None, BATCH);
            let inner = builder.build_with(|| -> anyhow::Result<Box<dyn Vlm>> {
                if settings.is_function {
                    let (function, receiver) = Function::new(settings.model);
                    (calls, concurrency) = (Some(receiver), NonZero::<usize>::MIN);
                    return Ok(Box::new(function));
                }
                let Some(endpoint) = &settings.endpoint else {
                    let name = settings
                        .model
                        .as_deref()
                        .or(load.adapter.as_ref().and_then(Adapter::base_model));
                    return Ok(Box::new(LocalVlm::load(name.unwrap_or(LocalVlm::DEFAULT), &load)?));
                };
                let mut options = ServerOptions::default();
                (options.api_key, concurrency) = (ApiKey::from_env(), options.concurrency);
                let server = Server::new(endpoint, options)?;
                Ok(Box::new(server.vlm(settings.model.map_or_else(|| server.only_model(), Ok)?)))
            })?;
            line.hand_over(Made::Assistant(Self { inner: Arc::new(inner), calls, concurrency }));
            Ok(())
        })
    }

    fn ask(&self, question: Question, decoding: Decoding) -> Job {
        let assistant = self.inner.clone();
        Job::start(self.calls.clone(), move |line| {
            let report = Report::ask(
                &assistant,
                &question.prompt()?,
                &decoding.options(line),
                &mut |text| {
                    line.write(text);
                    if line.cancel.is_cancelled() {
                        ControlFlow::Break(())
                    } else {
                        ControlFlow::Continue(())
                    }
                },
            )?;
            line.send("done", report);
            Ok(())
        })
    }

    fn evaluate(&self, evaluation: Evaluation, decoding: Decoding) -> Job {
        let (assistant, concurrency) = (self.inner.clone(), self.concurrency);
        Job::start(self.calls.clone(), move |line| {
            evaluation.run(&assistant, decoding.options(line), concurrency, line)
        })
    }
}

#[pyclass(frozen)]
struct Index(Arc<(roadvqa::kg_rag::Index, LocalEmbedder, SearchOptions)>);

#[pymethods]
impl Index {
    #[staticmethod]
    fn open(settings: DocumentSettings) -> Job {
        Job::start(None, move |line| {
            let (documents, mut options) =
                (settings.documents(line), settings.cite_options()?.search);
            ensure!(!documents.is_empty(), "an index needs docs, texts or a file");
            let (index, embedder, _) = documents.open()?;
            options.reranker = documents.load_reranker(&embedder)?;
            line.hand_over(Made::Index(Self(Arc::new((index, embedder, options)))));
            Ok(())
        })
    }

    fn search(&self, question: Question, budget: usize) -> Job {
        let shared = self.0.clone();
        Job::start(None, move |line| {
            let ((index, embedder, options), prompt) = (&*shared, question.prompt()?);
            let (mut query, mut options) = (Query::new(prompt.question()), options.clone());
            (query.images, options.budget) = (prompt.images().cloned().collect(), budget);
            line.send(
                "done",
                index.search(&query, embedder, &options).context("the search failed")?,
            );
            Ok(())
        })
    }
}

#[pymodule]
fn _native(module: &Bound<PyModule>) -> PyResult<()> {
    module.add("__version__", env!("CARGO_PKG_VERSION"))?;
    module.add_class::<Assistant>()?;
    module.add_class::<Index>()?;
    module.add_class::<Job>()?;
    module.add_class::<Call>()?;
    module.add_function(wrap_pyfunction!(scoring::score, module)?)
}
