use std::fmt;
use std::io::{BufRead, BufReader, Read};
use std::sync::Arc;
use std::time::Duration;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use ureq::http::Request;
use ureq::tls::{RootCerts, TlsConfig};
use ureq::{Agent, Body};

use crate::address::Address;
use crate::slots::Slots;
use crate::{Cause, Error, RemoteEmbedder, RemoteVlm, ServerOptions, retry};

const MAX_REPLY_BYTES: u64 = 128 << 20;
const MAX_REFUSAL_BYTES: u64 = 64 << 10;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(15);
/// Stands in for any longer time-out, which could overflow the clock.
const LONGEST_TIMEOUT: Duration = Duration::from_secs(365 * 24 * 3600);

/// An OpenAI-compatible server. Its clones and models share connections and one concurrency limit.
#[derive(Clone)]
pub struct Server(Arc<Shared>);

struct Shared {
    address: Address,
    agent: Agent,
    slots: Slots,
    secrets: Vec<String>,
    options: ServerOptions,
}

/// A failed attempt. It is final once part of an answer has reached the caller.
pub(crate) struct Failure {
    pub(crate) cause: Cause,
    pub(crate) is_final: bool,
}

impl From<Cause> for Failure {
    fn from(cause: Cause) -> Self {
        Self { cause, is_final: false }
    }
}

impl Server {
    /// Prepares to talk to `endpoint`, such as `http://localhost:8080/v1`. Nothing is sent yet.
    ///
    /// `/v1` is assumed when the URL has no path.
    pub fn new(endpoint: &str, options: ServerOptions) -> Result<Self, Error> {
        let address = Address::parse(endpoint)?;
        let key = options.api_key.as_ref().map(|key| key.secret().to_owned());
        if key.as_ref().is_some_and(|key| !key.bytes().all(|byte| byte.is_ascii_graphic())) {
            return Err(Error::InvalidKey);
        }
        let mut config = Agent::config_builder()
            .http_status_as_error(false)
            // A redirect would turn the POST into a GET, or carry the prompt to another host.
            .max_redirects(0)
            .timeout_connect(Some(CONNECT_TIMEOUT))
            .timeout_global(Some(options.timeout.min(LONGEST_TIMEOUT)))
            .max_idle_connections(options.concurrency.get())
            .max_idle_connections_per_host(options.concurrency.get())
            .tls_config(TlsConfig::builder().root_certs(RootCerts::PlatformVerifier).build());
        if address.is_loopback {
            config = config.proxy(None);
        }
        Ok(Self(Arc::new(Shared {
            agent: config.build().new_agent(),
            slots: Slots::new(options.concurrency.get()),
            secrets: key.into_iter().chain(address.secrets.iter().cloned()).collect(),
            address,
            options,
        })))
    }

    /// The chat model that the server knows by this name.
    pub fn vlm(&self, model: impl Into<String>) -> RemoteVlm {
        RemoteVlm::new(self.clone(), model.into())
    }

    /// The embedding model that the server knows by this name.
    pub fn embedder(&self, model: impl Into<String>) -> RemoteEmbedder {
        RemoteEmbedder::new(self.clone(), model.into())
    }

    /// Asks for the name of the server's only model. One that lists none is given `default`.
    pub fn only_model(&self) -> Result<String, Error> {
        #[derive(Deserialize)]
        struct Listing {
            data: Vec<Listed>,
        }
        #[derive(Deserialize)]
        struct Listed {
            id: String,
        }

        let listing = self.request("models", None, |body| Ok(read_json::<Listing>(body)?));
        let mut models: Vec<String> = match listing {
            Ok(listing) => listing.data.into_iter().map(|model| model.id).collect(),
            Err(Error::Request {
                cause: Cause::Refused { status: 404 | 405 | 501, .. }, ..
            }) => Vec::new(),
            Err(error) => return Err(error),
        };
        if models.len() > 1 {
            return Err(Error::SeveralModels { endpoint: self.0.address.shown.clone(), models });
        }
        Ok(models.pop().unwrap_or_else(|| "default".to_owned()))
    }

    /// Whether two endpoints have one scheme, host and port, so that a key for one may go to the other.
    pub fn share_origin(first: &str, second: &str) -> bool {
        let origin = |endpoint| {
            let shown = Address::parse(endpoint).ok()?.shown.to_lowercase();
            Some(shown.split('/').take(3).collect::<Vec<_>>().join("/"))
        };
        origin(first).is_some_and(|first| Some(first) == origin(second))
    }

    pub(crate) fn options(&self) -> &ServerOptions {
        &self.0.options
    }

    /// Posts `json`, or without it gets, until `read` accepts a reply or retrying is pointless.
    pub(crate) fn request<T>(
        &self,
        route: &str,
        json: Option<&Value>,
        mut read: impl FnMut(Body) -> Result<T, Failure>,
    ) -> Result<T, Error> {
        let payload = json.map(Value::to_string);
        // The slot is kept while waiting to retry, so that a busy server gets no new request instead.
        let _slot = self.0.slots.take();
        let mut attempts = 0;
        loop {
            attempts += 1;
            let sent = self.send(route, payload.as_deref());
            let Failure { cause, is_final } = match sent.map_err(Failure::from).and_then(&mut read)
            {
                Ok(value) => return Ok(value),
                Err(failure) => failure,
            };
            match retry::wait(&cause, attempts, self.options()) {
                Some(wait) if !is_final => std::thread::sleep(wait),
                _ => {
                    let url = format!("{}/{route}", self.0.address.shown);
                    let cause = cause.sanitised(&self.0.secrets);
                    return Err(Error::Request { url, attempts, cause });
                }
            }
        }
    }

    fn send(&self, route: &str, payload: Option<&str>) -> Result<Body, Cause> {
        let mut request = Request::builder().uri(self.0.address.url(route));
        if let Some(key) = &self.options().api_key {
            request = request.header("Authorization", format!("Bearer {}", key.secret()));
        }
        let agent = &self.0.agent;
        let sent = match payload {
            Some(payload) => {
                let request = request.method("POST").header("Content-Type", "application/json");
                request.body(payload).map(|request| agent.run(request))
            }
            None => request.body(()).map(|request| agent.run(request)),
        };
        let response = sent.map_err(ureq::Error::from).flatten().map_err(Cause::from_transport)?;

        let (head, body) = response.into_parts();
        if head.status.is_success() {
            return Ok(body);
        }
        let mut text = Vec::new();
        // The status is the news, whether or not its explanation arrives whole.
        let _ = body.into_reader().take(MAX_REFUSAL_BYTES).read_to_end(&mut text);
        let text = match head.headers.get("location").and_then(|location| location.to_str().ok()) {
            Some(location) => format!("it has moved to {location}, so give that address").into(),
            None if text.is_empty() => head.status.canonical_reason().unwrap_or_default().into(),
            None => String::from_utf8_lossy(&text),
        };
        Err(Cause::refused(head.status.as_u16(), &text, retry::retry_after(&head.headers)))
    }
}

impl fmt::Debug for Server {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_tuple("Server").field(&self.0.address.shown).finish()
    }
}

pub(crate) fn bounded_reader(body: Body) -> impl BufRead {
    BufReader::new(body.into_with_config().limit(MAX_REPLY_BYTES).reader())
}

pub(crate) fn read_json<T: DeserializeOwned>(body: Body) -> Result<T, Cause> {
    let text = std::io::read_to_string(bounded_reader(body)).map_err(Cause::from_read)?;
    parse_json(&text)
}

/// Parses a reply or one event of a stream. Either may be an error, though the status was 200.
pub(crate) fn parse_json<T: DeserializeOwned>(text: &str) -> Result<T, Cause> {
    let json: Value = serde_json::from_str(text)
        .map_err(|error| Cause::malformed(format!("it is not JSON ({error}): {text}")))?;
    if !json["error"].is_null() {
        let status = json["error"]["code"].as_u64().and_then(|code| code.try_into().ok());
        return Err(Cause::refused(status.unwrap_or(200), text, None));
    }
    serde_json::from_value(json).map_err(Cause::malformed)
}
