//! The review page's server.

mod guard;
mod routes;

use std::net::{SocketAddr, TcpListener};
use std::sync::Arc;

use axum::extract::DefaultBodyLimit;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::{Json, middleware};

use crate::{Error, Store};

const MAX_REQUEST_BYTES: usize = 64 << 10;
const LEAST_TOKEN_BYTES: usize = 16;

/// Serves a [`Store`]'s review page over HTTP.
///
/// ```no_run
/// use vqa_annotate::{Server, Store};
///
/// let server = Server::bind("127.0.0.1:8750".parse()?, None)?;
/// println!("Open http://{}", server.address());
/// server.run(Store::open("annotations.db")?)?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Server {
    listener: TcpListener,
    address: SocketAddr,
    token: Option<Arc<str>>,
}

impl Server {
    /// Starts listening. Any address but loopback needs a token, of 16 or more letters, digits, `-` and `_`.
    pub fn bind(address: SocketAddr, token: Option<&str>) -> Result<Self, Error> {
        let is_sound = |token: &str| {
            token.len() >= LEAST_TOKEN_BYTES
                && token.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
        };
        match token {
            None if !address.ip().is_loopback() => {
                return Err(Error::invalid(format!(
                    "{address} can be reached from other machines, and so needs a token"
                )));
            }
            Some(token) if !is_sound(token) => {
                return Err(Error::invalid(format!(
                    "a token must be {LEAST_TOKEN_BYTES} or more letters, digits, `-` and `_`"
                )));
            }
            _ => {}
        }
        let bound =
            TcpListener::bind(address).and_then(|listener| Ok((listener.local_addr()?, listener)));
        let (address, listener) = bound
            .map_err(|error| Error::invalid(format!("cannot listen on {address}: {error}")))?;
        Ok(Self { listener, address, token: token.map(Arc::from) })
    }

    /// Where it listens, with the port that the system chose for 0.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Serves until the process ends. Whatever it has acknowledged is on disk, so it may be killed at any time.
    pub fn run(self, store: Store) -> Result<(), Error> {
        let app = routes::router(store)
            .layer(DefaultBodyLimit::max(MAX_REQUEST_BYTES))
            .layer(middleware::from_fn_with_state(self.token, guard::guard));
        let serve = || {
            self.listener.set_nonblocking(true)?;
            let runtime = tokio::runtime::Builder::new_multi_thread()
                .enable_all()
                .max_blocking_threads(8)
                .build()?;
            runtime.block_on(async {
                axum::serve(tokio::net::TcpListener::from_std(self.listener)?, app).await
            })
        };
        serve()
            .map_err(|error| Error::invalid(format!("cannot serve on {}: {error}", self.address)))
    }
}

impl std::fmt::Debug for Server {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_struct("Server").field("address", &self.address).finish_non_exhaustive()
    }
}

/// A request's failure, as the page shows it.
struct Refusal(StatusCode, String);

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        let status = match error {
            Error::Conflict { .. } => StatusCode::CONFLICT,
            Error::Invalid { .. } => StatusCode::BAD_REQUEST,
            _ => StatusCode::INTERNAL_SERVER_ERROR,
        };
        Self(status, error.to_string())
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        (self.0, Json(serde_json::json!({"error": self.1}))).into_response()
    }
}
