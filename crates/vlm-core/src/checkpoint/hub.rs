//! Requests to the Hugging Face hub.
//!
//! The `hf-hub` crate is not used because its blocking client trusts only its own list of
//! certificates, which fails behind a company's proxy.

use std::path::PathBuf;
use std::time::Duration;
use std::{fs, io};

use ureq::config::RedirectAuthHeaders;
use ureq::http::{Request, Response, StatusCode};
use ureq::tls::{RootCerts, TlsConfig};
use ureq::{Agent, Body};

/// Where the hub and its cache are.
pub(super) struct Hub {
    endpoint: String,
    pub(super) cache: PathBuf,
    token: Option<String>,
    pub(super) offline: bool,
}

impl Hub {
    /// Reads the variables that `huggingface_hub` reads.
    pub(super) fn from_environment() -> Self {
        Self::from_variables(|name| std::env::var(name).ok())
    }

    pub(super) fn from_variables(lookup: impl Fn(&str) -> Option<String>) -> Self {
        let variable = |name: &str| lookup(name).filter(|value| !value.is_empty());
        let is_on = |name: &str| {
            variable(name)
                .is_some_and(|value| ["1", "ON", "YES", "TRUE"].contains(&&*value.to_uppercase()))
        };
        let user = std::env::home_dir().unwrap_or_default();
        // Docker and systemd pass a tilde on as it is.
        let path = |name: &str| {
            let path = PathBuf::from(variable(name)?);
            Some(path.strip_prefix("~").map_or(path.clone(), |rest| user.join(rest)))
        };
        let user_cache = path("XDG_CACHE_HOME").unwrap_or_else(|| user.join(".cache"));
        let home = path("HF_HOME").unwrap_or_else(|| user_cache.join("huggingface"));
        let token_file = path("HF_TOKEN_PATH").unwrap_or_else(|| home.join("token"));
        let token = variable("HF_TOKEN").or_else(|| fs::read_to_string(token_file).ok());
        Self {
            endpoint: variable("HF_ENDPOINT")
                .as_deref()
                .unwrap_or("https://huggingface.co")
                .trim_end_matches('/')
                .to_owned(),
            cache: path("HF_HUB_CACHE")
                .or_else(|| path("HUGGINGFACE_HUB_CACHE"))
                .unwrap_or_else(|| home.join("hub")),
            token: token
                .map(|token| token.trim().to_owned())
                .filter(|token| !token.is_empty() && !is_on("HF_HUB_DISABLE_IMPLICIT_TOKEN")),
            offline: is_on("HF_HUB_OFFLINE") || is_on("TRANSFORMERS_OFFLINE"),
        }
    }

    /// Asks for a file from byte `start` on, or with `HEAD` for its headers.
    pub(super) fn request(
        &self,
        method: &str,
        path: &str,
        start: u64,
    ) -> io::Result<Response<Body>> {
        if self.offline {
            return Err(offline());
        }
        let agent: Agent = Agent::config_builder()
            .tls_config(TlsConfig::builder().root_certs(RootCerts::PlatformVerifier).build())
            .redirect_auth_headers(RedirectAuthHeaders::SameHost)
            .http_status_as_error(false)
            .timeout_connect(Some(Duration::from_secs(20)))
            .timeout_recv_response(Some(Duration::from_secs(300)))
            // A slow download that reaches this limit is resumed; only a stalled one fails.
            .timeout_recv_body(Some(Duration::from_secs(300)))
            .build()
            .into();
        let mut request =
            Request::builder().method(method).uri(format!("{}/{path}", self.endpoint));
        request = request.header("Accept-Encoding", "identity");
        if start > 0 {
            request = request.header("Range", format!("bytes={start}-"));
        }
        if let Some(token) = &self.token {
            request = request.header("Authorization", format!("Bearer {token}"));
        }
        let request = request.body(()).map_err(io::Error::other)?;
        agent.run(request).map_err(|error| {
            io::Error::other(format!("no answer from {} ({error})", self.endpoint))
        })
    }
}

pub(super) fn offline() -> io::Error {
    io::Error::other("it is not in the cache, and HF_HUB_OFFLINE is set")
}

pub(super) fn refusal(status: StatusCode) -> io::Error {
    let advice = match status {
        // The hub answers 401 for a model that does not exist, so as not to reveal private ones.
        StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN | StatusCode::NOT_FOUND => {
            "check the name, and for a private or gated model set HF_TOKEN"
        }
        _ => "try again later",
    };
    io::Error::other(format!("the hub answered {status}; {advice}"))
}

/// Whether `part` is safe as one component of a path or an address.
pub(crate) fn is_plain_name(part: &str) -> bool {
    part.starts_with(|c: char| c.is_ascii_alphanumeric())
        && part.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn hub(variables: &[(&str, &str)]) -> Hub {
        Hub::from_variables(|name| Some(variables.iter().find(|pair| pair.0 == name)?.1.to_owned()))
    }

    #[test]
    fn variables_mean_what_they_do_to_huggingface_hub() {
        let user = std::env::home_dir().unwrap();
        assert_eq!(hub(&[("HF_HOME", "~/models")]).cache, user.join("models/hub"));
        assert_eq!(
            hub(&[("HF_HOME", "a"), ("HUGGINGFACE_HUB_CACHE", "b")]).cache,
            PathBuf::from("b")
        );
        assert!(hub(&[("TRANSFORMERS_OFFLINE", "yes")]).offline);

        let file = tempfile::NamedTempFile::new().unwrap();
        let saved = ("HF_TOKEN_PATH", file.path().to_str().unwrap());
        assert_eq!(hub(&[saved]).token, None);
        fs::write(&file, "secret\r\n").unwrap();
        assert_eq!(hub(&[saved]).token.as_deref(), Some("secret"));
        assert_eq!(hub(&[saved, ("HF_HUB_DISABLE_IMPLICIT_TOKEN", "1")]).token, None);
    }
}
