//! The review page's server.

mod routes;

use std::net::SocketAddr;

use axum::extract::DefaultBodyLimit;
use local_web::Listener;

use crate::{Error, Store};

const MAX_REQUEST_BYTES: usize = 64 << 10;
const BLOCKING_THREADS: usize = 8;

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
#[derive(Debug)]
pub struct Server(Listener);

impl Server {
    /// Starts listening. Any address but loopback needs a token, of 16 or more letters, digits, `-` and `_`.
    pub fn bind(address: SocketAddr, token: Option<&str>) -> Result<Self, Error> {
        Listener::bind(address, token).map(Self).map_err(Error::invalid)
    }

    /// Where it listens, with the port that the system chose for 0.
    pub fn address(&self) -> SocketAddr {
        self.0.address()
    }

    /// Serves until the process ends. Whatever it has acknowledged is on disk, so it may be killed at any time.
    pub fn run(self, store: Store) -> Result<(), Error> {
        let routes = routes::router(store).layer(DefaultBodyLimit::max(MAX_REQUEST_BYTES));
        self.0.serve(routes, BLOCKING_THREADS).map_err(Error::invalid)
    }
}
