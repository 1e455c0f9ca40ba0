//! What bounds a server's memory: the bytes being received, the requests held, and those at work.

use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::http::{HeaderMap, StatusCode, header};
use futures_util::StreamExt;
use local_web::Refusal;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

pub(crate) const DEFAULT_PLACES: usize = 64;
const MAX_BODY_BYTES: usize = 32 << 20;
/// Of all the requests held.
const MAX_BYTES_TOGETHER: usize = 512 << 20;
const BODY_TIMEOUT: Duration = Duration::from_secs(30);
/// How many requests are at work at once. Large pictures count for several.
const WORKERS: usize = 16;
const PIXELS_A_WORKER: u64 = 16_000_000;
/// The spare ones parse, so that a mistake is refused while every worker is busy.
pub(crate) const THREADS: usize = WORKERS + 2;

pub(crate) struct Queue {
    size: usize,
    places: Arc<Semaphore>,
    bytes: Arc<Semaphore>,
    workers: Arc<Semaphore>,
}

/// A request's place in the queue. Dropping it frees the place.
pub(crate) struct Ticket {
    held: Vec<OwnedSemaphorePermit>,
}

impl Default for Queue {
    fn default() -> Self {
        Self::new(DEFAULT_PLACES)
    }
}

impl Queue {
    pub(crate) fn new(size: usize) -> Self {
        let size = size.min(Semaphore::MAX_PERMITS);
        let [places, bytes, workers] =
            [size, MAX_BYTES_TOGETHER, WORKERS].map(Semaphore::new).map(Arc::new);
        Self { size, places, bytes, workers }
    }

    pub(crate) fn length(&self) -> usize {
        self.size - self.places.available_permits()
    }

    /// Receives a body, and only then takes a place, so that clients who stall keep nobody out.
    pub(crate) async fn admit(
        &self,
        headers: &HeaderMap,
        body: Body,
    ) -> Result<(Vec<u8>, Ticket), Refusal> {
        let announced = headers
            .get(header::CONTENT_LENGTH)
            .and_then(|length| length.to_str().ok()?.parse().ok());
        let receiving = self.receive(body, announced.unwrap_or(0));
        let (body, bytes) =
            tokio::time::timeout(BODY_TIMEOUT, receiving).await.map_err(|_| {
                Refusal::new(
                    StatusCode::REQUEST_TIMEOUT,
                    format!("the body did not arrive within {BODY_TIMEOUT:?}"),
                )
            })??;
        let place = self.places.clone().try_acquire_owned().map_err(|_| full())?;
        Ok((body, Ticket { held: vec![bytes, place] }))
    }

    async fn receive(
        &self,
        body: Body,
        announced: usize,
    ) -> Result<(Vec<u8>, OwnedSemaphorePermit), Refusal> {
        let reserve = |bytes: usize| {
            self.bytes.clone().try_acquire_many_owned(bytes as u32).map_err(|_| full())
        };
        let (mut chunks, mut received, mut reserved) =
            (body.into_data_stream(), Vec::new(), reserve(0)?);
        let mut next = announced;
        while next <= MAX_BODY_BYTES {
            let Some(chunk) = chunks.next().await else { return Ok((received, reserved)) };
            let chunk = chunk.map_err(|error| Refusal::new(StatusCode::BAD_REQUEST, error))?;
            reserved.merge(reserve(chunk.len())?);
            received.extend_from_slice(&chunk);
            next = received.len();
        }
        // Most clients read no reply until they have sent everything, and would report a broken pipe.
        tokio::spawn(tokio::time::timeout(
            BODY_TIMEOUT,
            chunks.take_while(|chunk| std::future::ready(chunk.is_ok())).count(),
        ));
        let message = format!("the body is too large: the limit is {} MiB", MAX_BODY_BYTES >> 20);
        Err(Refusal::new(StatusCode::PAYLOAD_TOO_LARGE, message))
    }

    /// Waits, in the order of arrival, until a request with so many pixels may start.
    pub(crate) async fn wait_turn(&self, ticket: &mut Ticket, pixels: u64) {
        let workers = pixels.div_ceil(PIXELS_A_WORKER).clamp(1, WORKERS as u64);
        ticket.held.extend(self.workers.clone().acquire_many_owned(workers as u32).await);
    }
}

fn full() -> Refusal {
    Refusal::new(StatusCode::TOO_MANY_REQUESTS, "the server is busy: try again soon")
        .with_code("queue_full")
}

/// Runs slow work off the threads that serve connections.
pub(crate) async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, Refusal> + Send + 'static,
) -> Result<T, Refusal> {
    tokio::task::spawn_blocking(work).await.unwrap_or_else(|_| Err(crashed()))
}

pub(crate) fn crashed() -> Refusal {
    Refusal::new(StatusCode::INTERNAL_SERVER_ERROR, "the server failed during this request")
}
