//! Listening, and what every reply has in common.

mod guard;

use std::io;
use std::net::{SocketAddr, TcpListener};
use std::sync::Arc;
use std::time::Duration;

use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::{MethodRouter, get};
use axum::{Json, Router, middleware};
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::sync::Semaphore;

const LEAST_TOKEN_BYTES: usize = 16;
/// Further clients wait until one of these has gone.
const MAX_CONNECTIONS: usize = 512;
/// A connection that sends no whole request head for this long is closed.
const HEAD_TIMEOUT: Duration = Duration::from_secs(30);

/// Why a server could not start.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The address is not loopback.
    #[error("{0} can be reached from other machines, and so needs a token")]
    NeedsToken(SocketAddr),
    /// The token is short, or would need escaping in an address.
    #[error("a token must be {LEAST_TOKEN_BYTES} or more letters, digits, `-` and `_`")]
    PoorToken,
    /// The system refused.
    #[error("cannot listen on {0}: {1}")]
    Listen(SocketAddr, io::Error),
}

/// An open port, and who may use it.
///
/// ```
/// let listener = local_web::Listener::bind("127.0.0.1:0".parse()?, None)?;
/// assert_ne!(listener.address().port(), 0);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Listener {
    socket: TcpListener,
    address: SocketAddr,
    token: Option<Arc<str>>,
}

impl Listener {
    /// Any address but loopback needs a token, of 16 or more letters, digits, `-` and `_`.
    pub fn bind(address: SocketAddr, token: Option<&str>) -> Result<Self, Error> {
        let is_sound = |token: &str| {
            token.len() >= LEAST_TOKEN_BYTES
                && token.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
        };
        match token {
            None if !address.ip().is_loopback() => return Err(Error::NeedsToken(address)),
            Some(token) if !is_sound(token) => return Err(Error::PoorToken),
            _ => {}
        }
        let bound =
            TcpListener::bind(address).and_then(|socket| Ok((socket.local_addr()?, socket)));
        let (address, socket) = bound.map_err(|cause| Error::Listen(address, cause))?;
        Ok(Self { socket, address, token: token.map(Arc::from) })
    }

    /// Where it listens, with the port that the system chose for 0.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Serves the routes and `/style.css` until the process ends, with so many threads for blocking work.
    pub fn serve(self, routes: Router, blocking_threads: usize) -> Result<(), Error> {
        let app = routes
            .route("/style.css", file("text/css", crate::STYLE))
            .layer(middleware::from_fn_with_state(self.token, guard::guard));
        let serve = || {
            self.socket.set_nonblocking(true)?;
            let mut runtime = tokio::runtime::Builder::new_multi_thread();
            runtime.enable_all().worker_threads(2).max_blocking_threads(blocking_threads);
            runtime.build()?.block_on(accept(self.socket, app))
        };
        serve().map_err(|cause| Error::Listen(self.address, cause))
    }
}

/// `axum::serve` would keep a silent client's connection for ever.
async fn accept(socket: TcpListener, app: Router) -> io::Result<()> {
    let mut socket = tokio::net::TcpListener::from_std(socket)?;
    let places = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    while let Ok(place) = places.clone().acquire_owned().await {
        let (stream, _) = axum::serve::Listener::accept(&mut socket).await;
        let _ = stream.set_nodelay(true);
        let connection = http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(HEAD_TIMEOUT)
            .serve_connection(TokioIo::new(stream), TowerToHyperService::new(app.clone()));
        tokio::spawn(async move {
            // A client that hangs up is no fault of the server's.
            let _ = connection.await;
            drop(place);
        });
    }
    Ok(())
}

impl std::fmt::Debug for Listener {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_struct("Listener").field("address", &self.address).finish_non_exhaustive()
    }
}

/// A route that gives a fixed text.
pub fn file<S: Clone + Send + Sync + 'static>(
    content_type: &'static str,
    text: &'static str,
) -> MethodRouter<S> {
    get(move || async move { ([(header::CONTENT_TYPE, content_type)], text) })
}

/// A request's failure. Its JSON is in OpenAI's form, which their clients understand.
#[derive(Debug)]
pub struct Refusal {
    /// The reply's status.
    pub status: StatusCode,
    /// The cause, for a person.
    pub message: String,
    /// The cause, for a program.
    pub code: Option<&'static str>,
    /// The field of the request that is at fault.
    pub param: Option<String>,
}

impl Refusal {
    /// A refusal without a code.
    pub fn new(status: StatusCode, message: impl ToString) -> Self {
        Self { status, message: message.to_string(), code: None, param: None }
    }

    /// The same, with a code.
    #[must_use]
    pub fn with_code(self, code: &'static str) -> Self {
        Self { code: Some(code), ..self }
    }

    /// The same, about one field of the request.
    #[must_use]
    pub fn about(self, param: impl Into<String>) -> Self {
        Self { param: Some(param.into()), ..self }
    }

    /// The body of the reply.
    pub fn json(&self) -> serde_json::Value {
        let kind = match self.status {
            StatusCode::TOO_MANY_REQUESTS => "rate_limit_error",
            status if status.is_server_error() => "server_error",
            _ => "invalid_request_error",
        };
        serde_json::json!({"error": {"message": self.message, "type": kind, "param": self.param, "code": self.code}})
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let retry =
            (self.status == StatusCode::TOO_MANY_REQUESTS).then_some([(header::RETRY_AFTER, "1")]);
        (self.status, retry, Json(self.json())).into_response()
    }
}
