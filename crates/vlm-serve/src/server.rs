//! The models that are served, and the routes.

use std::fmt;
use std::sync::Arc;
use std::time::{SystemTime, UNIX_EPOCH};

use axum::extract::{Path, State};
use axum::http::{Method, StatusCode, Uri};
use axum::routing::{get, post};
use axum::{Json, Router};
use local_web::{Error, Listener, Refusal, file};
use serde_json::{Value, json};
use vlm_api::{Embedder, GenerateOptions, Vlm};

use crate::queue::{self, Queue};
use crate::{chat, embeddings};

/// Models behind OpenAI's API. The first is the one that the page asks, and any request that names none.
#[derive(Default)]
#[must_use]
pub struct Server {
    models: Vec<Served>,
    pub(crate) embedder: Option<Arc<dyn Embedder>>,
    pub(crate) defaults: GenerateOptions,
    pub(crate) queue: Queue,
}

#[derive(Clone)]
pub(crate) struct Served {
    pub(crate) name: String,
    pub(crate) model: Arc<dyn Vlm>,
    pub(crate) has_evidence: bool,
}

impl Server {
    /// How many requests may be under way or waiting, unless [`queue`](Self::queue) says otherwise.
    pub const QUEUE: usize = queue::DEFAULT_PLACES;

    /// A server of no model yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a chat model.
    pub fn model(mut self, name: impl Into<String>, model: impl Vlm + 'static) -> Self {
        self.models.push(Served { name: name.into(), model: Arc::new(model), has_evidence: false });
        self
    }

    /// Adds a chat model whose replies also give their status, sources and observations, under the key `roadvqa`.
    pub fn assistant(mut self, name: impl Into<String>, model: impl Vlm + 'static) -> Self {
        self.models.push(Served { name: name.into(), model: Arc::new(model), has_evidence: true });
        self
    }

    /// Sets the model of `/v1/embeddings`.
    pub fn embedder(self, embedder: impl Embedder + 'static) -> Self {
        Self { embedder: Some(Arc::new(embedder)), ..self }
    }

    /// Sets what holds where a request says nothing.
    pub fn defaults(self, defaults: GenerateOptions) -> Self {
        Self { defaults, ..self }
    }

    /// Sets how many requests may be under way or waiting. One more gets the status 429.
    pub fn queue(self, places: usize) -> Self {
        Self { queue: Queue::new(places), ..self }
    }

    /// Serves until the process ends.
    pub fn run(self, listener: Listener) -> Result<(), Error> {
        let routes = Router::new()
            .route("/", file("text/html; charset=utf-8", include_str!("page/page.html")))
            .route("/page.css", file("text/css", include_str!("page/page.css")))
            .route("/page.js", file("text/javascript", include_str!("page/page.js")))
            .route("/health", get(health))
            .route("/v1/models", get(models))
            .route("/v1/models/{*name}", get(one_model))
            .route("/v1/chat/completions", post(chat::complete))
            .route("/v1/embeddings", post(embeddings::embed))
            .fallback(async |uri: Uri| {
                Refusal::new(
                    StatusCode::NOT_FOUND,
                    format!("there is no {}: the API is under /v1", uri.path()),
                )
            })
            .method_not_allowed_fallback(async |method: Method, uri: Uri| {
                Refusal::new(
                    StatusCode::METHOD_NOT_ALLOWED,
                    format!("{} takes no {method}", uri.path()),
                )
            });
        listener.serve(routes.with_state(Arc::new(self)), queue::THREADS)
    }

    pub(crate) fn chat_model(&self, name: Option<&str>) -> Result<Served, Refusal> {
        let found = self.models.iter().find(|served| name.is_none_or(|name| served.name == name));
        let names = self.models.iter().map(|served| served.name.as_str());
        found.cloned().ok_or_else(|| unknown_model(name.unwrap_or_default(), names))
    }

    fn names(&self) -> impl Iterator<Item = &str> {
        let chat = self.models.iter().map(|served| served.name.as_str());
        chat.chain(self.embedder.as_deref().map(Embedder::name))
    }
}

impl fmt::Debug for Server {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_tuple("Server").field(&Vec::from_iter(self.names())).finish()
    }
}

async fn health(State(server): State<Arc<Server>>) -> Json<Value> {
    Json(json!({"status": "ok", "requests": server.queue.length()}))
}

async fn models(State(server): State<Arc<Server>>) -> Json<Value> {
    Json(json!({"object": "list", "data": Vec::from_iter(server.names().map(describe))}))
}

async fn one_model(
    State(server): State<Arc<Server>>,
    Path(name): Path<String>,
) -> Result<Json<Value>, Refusal> {
    let found = server.names().find(|&served| served == name);
    found.map(describe).map(Json).ok_or_else(|| unknown_model(&name, server.names()))
}

fn describe(name: &str) -> Value {
    json!({"id": name, "object": "model", "created": 0, "owned_by": "roadvqa"})
}

pub(crate) fn unknown_model<'a>(name: &str, served: impl Iterator<Item = &'a str>) -> Refusal {
    let message = format!(
        "no such model is served here: {name:.200}; take one of {:?}",
        Vec::from_iter(served)
    );
    Refusal::new(StatusCode::NOT_FOUND, message).with_code("model_not_found").about("model")
}

/// A model's failure, as the client's fault or the server's.
pub(crate) fn refusal(error: vlm_api::Error) -> Refusal {
    use vlm_api::Error::{Image, InvalidRequest, PromptTooLong, Unsupported, Video};
    match error {
        PromptTooLong { .. } => Refusal::new(StatusCode::BAD_REQUEST, error)
            .with_code("context_length_exceeded")
            .about("messages"),
        Image(_) | Video(_) | InvalidRequest { .. } | Unsupported { .. } => {
            Refusal::new(StatusCode::BAD_REQUEST, error)
        }
        _ => Refusal::new(StatusCode::INTERNAL_SERVER_ERROR, error),
    }
}

pub(crate) fn unix_time() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs()
}
