use std::net::IpAddr;

use ureq::http::Uri;

use crate::Error;

/// The root of a server's API. A password or a query may hold a key, so neither is ever shown.
pub(crate) struct Address {
    root: String,
    query: String,
    pub(crate) shown: String,
    pub(crate) secrets: Vec<String>,
    pub(crate) is_loopback: bool,
}

impl Address {
    pub(crate) fn parse(endpoint: &str) -> Result<Self, Error> {
        let uri: Uri = endpoint.trim().parse().map_err(|_| Error::InvalidEndpoint)?;
        let (Some(scheme @ ("http" | "https")), Some(authority)) =
            (uri.scheme_str(), uri.authority())
        else {
            return Err(Error::InvalidEndpoint);
        };
        let (login, host_and_port) =
            authority.as_str().rsplit_once('@').unwrap_or(("", authority.as_str()));
        let host = authority.host();
        // An unreadable port would silently become the scheme's default.
        if host.is_empty() || (host_and_port != host && authority.port_u16().is_none()) {
            return Err(Error::InvalidEndpoint);
        }

        let path = match uri.path().trim_end_matches('/') {
            "" => "/v1",
            path => path.trim_end_matches("/chat/completions").trim_end_matches("/embeddings"),
        };
        let query_values = uri.query().unwrap_or_default().split('&').flat_map(|pair| {
            pair.split_once('=').map(|(_, value)| value).filter(|value| value.len() >= 8)
        });
        let password = login.split_once(':').map(|(_, password)| password);
        let ip = host.trim_matches(['[', ']']).parse::<IpAddr>();
        Ok(Self {
            root: format!("{scheme}://{authority}{path}"),
            query: uri.query().map(|query| format!("?{query}")).unwrap_or_default(),
            shown: format!("{scheme}://{host_and_port}{path}"),
            secrets: query_values.chain(password).map(str::to_owned).collect(),
            is_loopback: host == "localhost" || ip.is_ok_and(|ip| ip.is_loopback()),
        })
    }

    pub(crate) fn url(&self, route: &str) -> String {
        format!("{}/{route}{}", self.root, self.query)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_endpoint_may_be_typed_in_several_ways() {
        for path in ["", "/", "/v1", "/v1/ ", "/v1/chat/completions"] {
            let address = Address::parse(&format!("http://localhost:8080{path}")).unwrap();
            assert_eq!(address.url("models"), "http://localhost:8080/v1/models");
        }
    }

    #[test]
    fn a_password_and_a_query_are_sent_but_not_shown() {
        let address = Address::parse("https://me:hunter2@[::1]:8/api?key=12345678").unwrap();
        assert_eq!(address.url("models"), "https://me:hunter2@[::1]:8/api/models?key=12345678");
        assert_eq!(address.shown, "https://[::1]:8/api");
        assert_eq!(address.secrets, ["12345678", "hunter2"]);
        assert!(address.is_loopback);
    }

    #[test]
    fn what_is_not_an_http_url_is_refused() {
        for endpoint in ["", "localhost:8080", "ftp://localhost", "http://localhost:80800"] {
            assert!(Address::parse(endpoint).is_err(), "{endpoint}");
        }
    }
}
