use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

use kg_rag::{CiteOptions, CitedVlm, Index, Mode};
use road_scene::{SceneConfig, SceneOptions, SceneVlm};
use vlm_api::{
    Answer, Embedder, GenerateOptions, Identity, OnText, OptionScores, Perceiver, Prompt, Step, Vlm,
};
use vlm_core::{Lazy, LoadOptions, LocalDetector, LocalEmbedder, LocalVlm};

use crate::conversation::{FollowUps, within_context};
use crate::{Documents, Error, Selection};

/// A model, a detector and the documents that they answer from, with the defaults of the `roadvqa` command.
///
/// It is a [`Vlm`] too, so it can stream, score options and be evaluated. Threads may share it.
/// A [follow-up](Prompt::reply) is about the latest pictures, and is searched for in the light of the questions before it.
///
/// ```no_run
/// use roadvqa::{Assistant, Prompt, Status};
///
/// let assistant = Assistant::builder().text("yard.md", "The limit in the yard is 10 km/h.").build()?;
/// let answer = assistant.ask(&Prompt::new().text("What does parking cost?"))?;
/// assert_eq!(answer.status, Status::NotCovered);
/// # Ok::<(), roadvqa::Error>(())
/// ```
pub struct Assistant {
    /// The bare model within its wrappers.
    model: Box<dyn Vlm>,
    bare: Arc<dyn Vlm>,
    embedder: Arc<dyn Embedder>,
    follow_ups: Option<FollowUps>,
    pub(crate) sight: Option<(Arc<dyn Perceiver>, SceneConfig)>,
    warnings: Vec<String>,
}

/// What an [`Assistant`] is made of. Everything has a default, and documents are optional.
#[derive(Debug, Default)]
#[must_use]
pub struct AssistantBuilder {
    model: Option<String>,
    load: LoadOptions,
    documents: Documents,
    options: CiteOptions,
    detector: Selection,
    perceiver: Option<Arc<dyn Perceiver>>,
    scene: SceneConfig,
    is_lazy: bool,
}

impl Assistant {
    /// Starts with the defaults.
    pub fn builder() -> AssistantBuilder {
        AssistantBuilder::default()
    }

    /// Answers a question. Of a single choice, the answer is the likeliest option after its letter.
    pub fn ask(&self, prompt: &Prompt) -> Result<Answer, Error> {
        if prompt.options.is_empty() || prompt.multiple {
            return Ok(self.generate(prompt, &GenerateOptions::default())?);
        }
        Ok(self.score_options(prompt)?.into_answer(&prompt.options))
    }

    /// The files, and the parts of files, that could not be indexed.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    /// A server of this assistant as the model `roadvqa`, of the bare model under its own name, and of the embedder.
    ///
    /// ```no_run
    /// let listener = roadvqa::vlm_serve::Listener::bind("127.0.0.1:8000".parse()?, None)?;
    /// roadvqa::Assistant::builder().docs("rules/").build()?.into_server().run(listener)?;
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn into_server(self) -> vlm_serve::Server {
        let (bare, embedder) = (self.bare.clone(), self.embedder.clone());
        vlm_serve::Server::new()
            .assistant("roadvqa", self)
            .model(bare.name().to_owned(), bare)
            .embedder(embedder)
    }

    fn resolve(&self, prompt: &Prompt) -> Result<(Prompt, Option<Step>), vlm_api::Error> {
        match &self.follow_ups {
            Some(follow_ups) => follow_ups.resolve(prompt.clone()),
            None => Ok((prompt.clone(), None)),
        }
    }
}

impl AssistantBuilder {
    /// Adds a document or a folder of them. They are indexed once, and again when they change.
    pub fn docs(mut self, path: impl Into<PathBuf>) -> Self {
        self.documents.paths.push(path.into());
        self
    }

    /// Adds Markdown or plain text, which is cited under `name`.
    pub fn text(mut self, name: impl Into<String>, text: impl Into<String>) -> Self {
        self.documents.texts.push((name.into(), text.into()));
        self
    }

    /// Answers from this index, and keeps any other documents in it.
    pub fn index(mut self, path: impl Into<PathBuf>) -> Self {
        self.documents.index = Some(path.into());
        self
    }

    /// Replaces the documents, and the models that search them.
    pub fn documents(self, documents: Documents) -> Self {
        Self { documents, ..self }
    }

    /// A hub name or a folder, in place of [`LocalVlm::DEFAULT`].
    pub fn model(self, name: impl Into<String>) -> Self {
        Self { model: Some(name.into()), ..self }
    }

    /// How that model and the detector are loaded.
    pub fn load_options(self, load: LoadOptions) -> Self {
        Self { load, ..self }
    }

    /// How evidence is found and answers are made. A reranker or a reader in them stands before the documents' own.
    pub fn options(self, options: CiteOptions) -> Self {
        Self { options, ..self }
    }

    /// `"none"`, a hub name or a folder, in place of [`LocalDetector::DEFAULT`]. [Bare](CiteOptions::bare) answers use none.
    pub fn detector(self, detector: impl Into<Selection>) -> Self {
        Self { detector: detector.into(), ..self }
    }

    /// A detector of your own.
    pub fn perceiver(self, perceiver: impl Perceiver + 'static) -> Self {
        Self { perceiver: Some(Arc::new(perceiver)), ..self }
    }

    /// The words, prompts and thresholds for pictures.
    pub fn scene(self, scene: SceneConfig) -> Self {
        Self { scene, ..self }
    }

    /// Leaves the language model and the reader [unread](Lazy) until a question needs them. That suits a program that
    /// asks one question, which often needs neither.
    pub fn lazy(self) -> Self {
        Self { is_lazy: true, ..self }
    }

    /// Indexes the documents and loads the models.
    pub fn build(self) -> Result<Assistant, Error> {
        let name = self.model.clone().unwrap_or(LocalVlm::DEFAULT.to_owned());
        let load = self.load.clone();
        if self.is_lazy {
            return self.build_with(|| Ok(Lazy::vlm(&name, &load)?));
        }
        self.build_with(|| Ok(LocalVlm::load(&name, &load)?))
    }

    /// Like [`build`](Self::build), around any model, such as a server's. `load` is called last, so that a mistake
    /// in the documents is reported before a long download.
    pub fn build_with<V: Vlm + 'static, E: From<Error>>(
        self,
        load: impl FnOnce() -> Result<V, E>,
    ) -> Result<Assistant, E> {
        let opened = (!self.documents.is_empty()).then(|| self.documents.open()).transpose()?;
        let warnings = opened.iter().flat_map(|(.., report)| report.problems()).collect();
        let detector = self.load_detector()?;
        let (index, embedder) = match opened {
            Some((index, embedder, _)) => (Some(index), Some(embedder)),
            None => {
                (None, detector.is_some().then(|| self.documents.load_embedder(None)).transpose()?)
            }
        };
        let bare: Arc<dyn Vlm> = Arc::new(load()?);
        let Some(embedder) = embedder.map(Arc::new) else {
            let name = self.documents.embedder.unwrap_or(LocalEmbedder::DEFAULT.to_owned());
            let embedder = Arc::new(Lazy::embedder(&name, &self.documents.load));
            return Ok(Assistant {
                model: Box::new(bare.clone()),
                bare,
                embedder,
                follow_ups: None,
                sight: None,
                warnings,
            });
        };
        let (config, explain) = (self.options.search.config.clone(), self.options.explain);
        let follow_ups = Some(FollowUps { embedder: embedder.clone(), config, explain });
        let sight = detector.clone().map(|detector| (detector, self.scene.clone()));
        let model = self.assemble(bare.clone(), embedder.clone(), index, detector)?;
        Ok(Assistant { model, bare, embedder, follow_ups, sight, warnings })
    }

    /// The detector that it would be built with, to [watch](road_scene::watch) with or to share.
    pub fn load_detector(&self) -> Result<Option<Arc<dyn Perceiver>>, Error> {
        let name = match (&self.perceiver, &self.detector) {
            _ if self.options.bare => return Ok(None),
            (Some(_), _) | (_, Selection::None) => return Ok(self.perceiver.clone()),
            (_, Selection::Default) => LocalDetector::DEFAULT,
            (_, Selection::Named(name)) => name,
        };
        Ok(Some(Arc::new(LocalDetector::load(name, &self.load).map_err(Error::Detector)?)))
    }

    fn assemble(
        self,
        model: Arc<dyn Vlm>,
        embedder: Arc<LocalEmbedder>,
        index: Option<Index>,
        detector: Option<Arc<dyn Perceiver>>,
    ) -> Result<Box<dyn Vlm>, Error> {
        let Self { documents, mut options, .. } = self;
        let mut scene = SceneOptions::default();
        (scene.config, scene.explain) = (self.scene, options.explain);
        let Some(index) = index else {
            let detector = detector.expect("without documents, only a detector needs an embedder");
            return Ok(Box::new(SceneVlm::new(model, detector, embedder, scene)));
        };

        // An unchecked reply needs a reranker only for the search, and only one mode has a use for it.
        if options.search.reranker.is_none()
            && (!options.bare || options.search.mode == Mode::Graph)
        {
            options.search.reranker = documents.load_reranker(&embedder)?;
        }
        if options.reader.is_none() && options.search.reranker.is_some() && !options.bare {
            options.reader = documents.load_reader(&embedder, self.is_lazy)?;
        }
        let cited = CitedVlm::new(model.clone(), embedder.clone(), index, options)?;
        Ok(match detector {
            Some(detector) => Box::new(
                SceneVlm::new(model, detector, embedder, scene)
                    .with_signs(cited.signs())
                    .with_rules(cited),
            ),
            None => Box::new(cited),
        })
    }
}

impl Vlm for Assistant {
    fn name(&self) -> &str {
        self.model.name()
    }

    fn identity(&self) -> Identity {
        self.model.identity()
    }

    fn weighs_options(&self) -> bool {
        self.model.weighs_options()
    }

    fn parameters(&self) -> Option<u64> {
        self.model.parameters()
    }

    fn stream(
        &self,
        prompt: &Prompt,
        options: &GenerateOptions,
        on_text: OnText,
    ) -> Result<Answer, vlm_api::Error> {
        let (prompt, step) = self.resolve(prompt)?;
        let (mut answer, warning) =
            within_context(prompt, |prompt| self.model.stream(prompt, options, on_text))?;
        answer.steps.splice(..0, step);
        answer.warnings.extend(warning);
        Ok(answer)
    }

    fn score_options(&self, prompt: &Prompt) -> Result<OptionScores, vlm_api::Error> {
        let (prompt, step) = self.resolve(prompt)?;
        let (mut scores, warning) =
            within_context(prompt, |prompt| self.model.score_options(prompt))?;
        scores.steps.splice(..0, step);
        scores.warnings.extend(warning);
        Ok(scores)
    }
}

impl fmt::Debug for Assistant {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_tuple("Assistant").field(&self.name()).finish()
    }
}
