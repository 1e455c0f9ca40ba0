//! The page, its API and the store's media.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use axum::extract::rejection::JsonRejection;
use axum::extract::{Path, Query, Request, State};
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use image::ExtendedColorType;
use image::codecs::jpeg::JpegEncoder;
use local_web::{Refusal, file};
use serde::Deserialize;
use tower_http::services::ServeFile;
use vlm_api::{Image, Video};

use crate::material::{CLIPS, has_extension};
use crate::store::person;
use crate::{Action, Error, Item, Progress, Stage, Store};

/// How long an item that one person is picking or revising is kept from the others.
const LEASE: Duration = Duration::from_secs(600);

/// How many frames stand for a clip that the browser cannot play.
const FRAMES: usize = 8;

struct Desk {
    store: Store,
    /// By person: the id and the version that they were last given, and when.
    leases: HashMap<String, ((i64, i64), Instant)>,
}

type Shared = State<Arc<Mutex<Desk>>>;

pub(super) fn router(store: Store) -> Router {
    Router::new()
        .route("/", file("text/html; charset=utf-8", include_str!("page.html")))
        .route("/page.css", file("text/css", include_str!("page.css")))
        .route("/page.js", file("text/javascript", include_str!("page.js")))
        .route("/api/progress", get(progress))
        .route("/api/next", get(next))
        .route("/api/items/{id}", get(item).post(act))
        .route("/media/{id}/pictures/{number}", get(picture))
        .route("/api/items/{id}/undo", post(undo))
        .route("/media/{id}/frames/{number}", get(frame))
        .route("/media/{id}/clip", get(clip))
        .with_state(Arc::new(Mutex::new(Desk { store, leases: HashMap::new() })))
}

async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, Refusal> + Send + 'static,
) -> Result<T, Refusal> {
    tokio::task::spawn_blocking(work)
        .await
        .map_err(|error| Refusal::new(StatusCode::INTERNAL_SERVER_ERROR, error))?
}

async fn at<T: Send + 'static>(
    State(desk): Shared,
    work: impl FnOnce(&mut Desk) -> Result<T, Error> + Send + 'static,
) -> Result<T, Refusal> {
    blocking(move || {
        work(&mut desk.lock().unwrap_or_else(PoisonError::into_inner)).map_err(refusal)
    })
    .await
}

fn refusal(error: Error) -> Refusal {
    let status = match error {
        Error::Conflict { .. } => StatusCode::CONFLICT,
        Error::Invalid { .. } => StatusCode::BAD_REQUEST,
        _ => StatusCode::INTERNAL_SERVER_ERROR,
    };
    Refusal::new(status, error)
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
        body.map_err(|rejection| Refusal::new(rejection.status(), rejection.body_text()))?;
    at(desk, move |desk| desk.store.act(id, version, &person, &action)).await.map(Json)
}

#[derive(Deserialize)]
struct Undo {
    person: String,
}

async fn undo(
    desk: Shared,
    Path(id): Path<i64>,
    Json(Undo { person: name }): Json<Undo>,
) -> Result<Json<Item>, Refusal> {
    let undone = at(desk, move |Desk { store, leases }| {
        let item = store.undo(id, &name)?;
        leases.insert(person(&name)?, ((item.id, item.version), Instant::now()));
        Ok(item)
    });
    undone.await.map(Json)
}

fn unreadable(cause: impl ToString) -> Refusal {
    Refusal::new(StatusCode::NOT_FOUND, cause)
}

fn not_found() -> Refusal {
    Refusal::new(StatusCode::NOT_FOUND, "the store has no such picture or clip")
}

/// As the model sees it. Decoding also keeps a dataset from having any other kind of file served.
async fn picture(
    desk: Shared,
    Path((id, number)): Path<(i64, usize)>,
) -> Result<Response, Refusal> {
    let sample = at(desk, move |desk| desk.store.sample(id)).await?.ok_or_else(not_found)?;
    blocking(move || {
        let image =
            sample.images.get(number).ok_or_else(not_found)?.decode().map_err(unreadable)?;
        jpeg(&if number == 0 { sample.outlined(&image) } else { image })
    })
    .await
}

async fn frame(desk: Shared, Path((id, number)): Path<(i64, usize)>) -> Result<Response, Refusal> {
    let sample = at(desk, move |desk| desk.store.sample(id)).await?;
    let path = sample.and_then(|sample| sample.video).ok_or_else(not_found)?;
    blocking(move || {
        let clip = Video::open(path).map_err(unreadable)?;
        let index = *clip.evenly(FRAMES).get(number).ok_or_else(not_found)?;
        jpeg(&clip.frames(&[index]).next().ok_or_else(not_found)?.map_err(unreadable)?)
    })
    .await
}

fn jpeg(image: &Image) -> Result<Response, Refusal> {
    let mut bytes = Vec::new();
    JpegEncoder::new_with_quality(&mut bytes, 92)
        .encode(image.rgb(), image.width(), image.height(), ExtendedColorType::Rgb8)
        .map_err(unreadable)?;
    Ok(([(header::CONTENT_TYPE, "image/jpeg")], bytes).into_response())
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
