//! The page, its API and the store's media.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use axum::extract::rejection::JsonRejection;
use axum::extract::{Path, Query, Request, State};
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router};
use image::ExtendedColorType;
use image::codecs::jpeg::JpegEncoder;
use serde::Deserialize;
use tower_http::services::ServeFile;

use super::Refusal;
use crate::material::{CLIPS, has_extension};
use crate::store::person;
use crate::{Action, Error, Item, Progress, Stage, Store};

/// How long an item that one person is picking or revising is kept from the others.
const LEASE: Duration = Duration::from_secs(600);

struct Desk {
    store: Store,
    /// By person: the id and the version that they were last given, and when.
    leases: HashMap<String, ((i64, i64), Instant)>,
}

type Shared = State<Arc<Mutex<Desk>>>;

pub(super) fn router(store: Store) -> Router {
    let file = |kind: &'static str, text: &'static str| {
        get(move || async move { ([(header::CONTENT_TYPE, kind)], text) })
    };
    Router::new()
        .route("/", file("text/html; charset=utf-8", include_str!("page.html")))
        .route("/page.css", file("text/css", include_str!("page.css")))
        .route("/page.js", file("text/javascript", include_str!("page.js")))
        .route("/api/progress", get(progress))
        .route("/api/next", get(next))
        .route("/api/items/{id}", get(item).post(act))
        .route("/media/{id}/pictures/{number}", get(picture))
        .route("/media/{id}/clip", get(clip))
        .with_state(Arc::new(Mutex::new(Desk { store, leases: HashMap::new() })))
}

async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, Refusal> + Send + 'static,
) -> Result<T, Refusal> {
    tokio::task::spawn_blocking(work)
        .await
        .map_err(|error| Refusal(StatusCode::INTERNAL_SERVER_ERROR, error.to_string()))?
}

async fn at<T: Send + 'static>(
    State(desk): Shared,
    work: impl FnOnce(&mut Desk) -> Result<T, Error> + Send + 'static,
) -> Result<T, Refusal> {
    blocking(move || Ok(work(&mut desk.lock().unwrap_or_else(PoisonError::into_inner))?)).await
}

async fn progress(desk: Shared) -> Result<Json<Progress>, Refusal> {
    at(desk, |desk| desk.store.progress()).await.map(Json)
}

async fn item(desk: Shared, Path(id): Path<i64>) -> Result<Json<Item>, Refusal> {
    at(desk, move |desk| desk.store.item(id)).await.map(Json)
}

#[derive(Deserialize)]
struct Wanted {
    stage: Stage,
    person: String,
    #[serde(default)]
    after: i64,
}

async fn next(
    desk: Shared,
    Query(Wanted { stage, person: name, mut after }): Query<Wanted>,
) -> Result<Json<Option<Item>>, Refusal> {
    let found = at(desk, move |Desk { store, leases }| {
        let person = person(&name)?;
        leases.retain(|holder, (_, since)| *holder != person && since.elapsed() < LEASE);
        while let Some(item) = store.next(stage, &person, after)? {
            if stage == Stage::Vote {
                return Ok(Some(item));
            }
            if !leases.values().any(|&(held, _)| held == (item.id, item.version)) {
                leases.insert(person, ((item.id, item.version), Instant::now()));
                return Ok(Some(item));
            }
            after = item.id;
        }
        Ok(None)
    });
    found.await.map(Json)
}

#[derive(Deserialize)]
struct Act {
    person: String,
    version: i64,
    #[serde(flatten)]
    action: Action,
}

async fn act(
    desk: Shared,
    Path(id): Path<i64>,
    body: Result<Json<Act>, JsonRejection>,
) -> Result<Json<Item>, Refusal> {
    let Json(Act { person, version, action }) =
        body.map_err(|rejection| Refusal(rejection.status(), rejection.body_text()))?;
    at(desk, move |desk| desk.store.act(id, version, &person, &action)).await.map(Json)
}

fn not_found() -> Refusal {
    Refusal(StatusCode::NOT_FOUND, "the store has no such picture or clip".into())
}

/// As the model sees it. Decoding also keeps a dataset from having any other kind of file served.
async fn picture(
    desk: Shared,
    Path((id, number)): Path<(i64, usize)>,
) -> Result<Response, Refusal> {
    let sample = at(desk, move |desk| desk.store.sample(id)).await?.ok_or_else(not_found)?;
    blocking(move || {
        let unreadable = |reason: String| Refusal(StatusCode::NOT_FOUND, reason);
        let image = sample
            .images
            .get(number)
            .ok_or_else(not_found)?
            .decode()
            .map_err(|error| unreadable(error.to_string()))?;
        let (image, mut jpeg) =
            (if number == 0 { sample.outlined(&image) } else { image }, Vec::new());
        let encoded = JpegEncoder::new_with_quality(&mut jpeg, 92).encode(
            image.rgb(),
            image.width(),
            image.height(),
            ExtendedColorType::Rgb8,
        );
        encoded.map_err(|error| unreadable(error.to_string()))?;
        Ok(([(header::CONTENT_TYPE, "image/jpeg")], jpeg).into_response())
    })
    .await
}

async fn clip(desk: Shared, Path(id): Path<i64>, request: Request) -> Result<Response, Refusal> {
    let sample = at(desk, move |desk| desk.store.sample(id)).await?;
    let path = sample
        .and_then(|sample| sample.video)
        .filter(|path| has_extension(path, &CLIPS))
        .ok_or_else(not_found)?;
    ServeFile::new(path)
        .try_call(request)
        .await
        .map(IntoResponse::into_response)
        .map_err(|_| not_found())
}
