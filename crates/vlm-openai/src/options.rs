use std::fmt;
use std::num::NonZero;
use std::sync::Arc;
use std::time::Duration;

/// How to talk to a server.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ServerOptions {
    /// Sent as a bearer token.
    pub api_key: Option<ApiKey>,
    /// The longest that one attempt may take, from connecting to the reply's last byte.
    pub timeout: Duration,
    /// How often a request is repeated after a fault that may pass.
    pub retries: u32,
    /// The wait before the first retry, which then doubles. `Retry-After` overrides it.
    pub backoff: Duration,
    /// The longest wait before a retry. If the server asks for more, the request fails at once.
    pub max_wait: Duration,
    /// The most requests in flight. Further callers wait their turn.
    pub concurrency: NonZero<usize>,
    /// Pictures with a longer edge than this, in pixels, are shrunk before they are sent.
    pub max_image_edge: u32,
    pub(crate) on_warning: OnWarning,
}

impl ServerOptions {
    /// Calls `warn` once for each parameter that a model refuses, and is then asked without.
    pub fn on_warning(self, warn: impl Fn(&str) + Send + Sync + 'static) -> Self {
        Self { on_warning: OnWarning(Arc::new(warn)), ..self }
    }
}

#[derive(Clone)]
pub(crate) struct OnWarning(pub(crate) Arc<dyn Fn(&str) + Send + Sync>);

impl fmt::Debug for OnWarning {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("OnWarning")
    }
}

impl Default for ServerOptions {
    fn default() -> Self {
        Self {
            api_key: None,
            timeout: Duration::from_secs(300),
            retries: 3,
            backoff: Duration::from_millis(500),
            max_wait: Duration::from_secs(120),
            concurrency: const { NonZero::new(4).unwrap() },
            max_image_edge: 2048,
            on_warning: OnWarning(Arc::new(|_| {})),
        }
    }
}

/// A secret that cannot be printed or serialised.
#[derive(Clone)]
pub struct ApiKey(String);

impl ApiKey {
    /// Wraps a key, less any white space that came with it from a file.
    pub fn new(key: &str) -> Self {
        Self(key.trim().to_owned())
    }

    /// The key in `OPENAI_API_KEY`, unless that is unset or blank.
    pub fn from_env() -> Option<Self> {
        Self::from_variable("OPENAI_API_KEY")
    }

    /// The key in an environment variable, unless that is unset or blank.
    pub fn from_variable(name: &str) -> Option<Self> {
        let key = Self::new(&std::env::var_os(name)?.to_string_lossy());
        (!key.0.is_empty()).then_some(key)
    }

    pub(crate) fn secret(&self) -> &str {
        &self.0
    }
}

impl fmt::Debug for ApiKey {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("ApiKey(hidden)")
    }
}
