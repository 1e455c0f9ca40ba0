//! Who may talk to the server.

use std::net::IpAddr;
use std::sync::Arc;

use axum::extract::{Query, Request, State};
use axum::http::uri::Authority;
use axum::http::{HeaderName, HeaderValue, Method, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Redirect, Response};
use serde::Deserialize;

use super::Refusal;

const COOKIE: &str = "roadvqa_token";
const HEADERS: [(HeaderName, &str); 4] = [
    (
        header::CONTENT_SECURITY_POLICY,
        "default-src 'self'; img-src 'self' data: blob:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    ),
    (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    (header::REFERRER_POLICY, "same-origin"),
    (header::CACHE_CONTROL, "no-store"),
];

#[derive(Deserialize)]
struct Link {
    token: String,
}

pub(super) async fn guard(
    State(token): State<Option<Arc<str>>>,
    request: Request,
    next: Next,
) -> Response {
    let mut response = match stop(token.as_deref(), &request) {
        Some(response) => response,
        None => next.run(request).await,
    };
    response
        .headers_mut()
        .extend(HEADERS.map(|(name, value)| (name, HeaderValue::from_static(value))));
    response
}

/// The answer to a request that goes no further.
fn stop(token: Option<&str>, request: &Request) -> Option<Response> {
    let header =
        |name: &str| request.headers().get(name).map(|value| value.to_str().unwrap_or("?"));
    let refuse = |status, reason: &str| Some(Refusal::new(status, reason).into_response());
    let host = header("host").unwrap_or_default();

    let opens_the_page = request.method() == Method::GET && request.uri().path() == "/";
    let is_foreign = header("origin")
        .is_some_and(|origin| origin.split_once("://").is_none_or(|(_, from)| from != host))
        || header("sec-fetch-site").is_some_and(|site| !["same-origin", "none"].contains(&site));
    if is_foreign && !opens_the_page {
        return refuse(StatusCode::FORBIDDEN, "requests from other sites are refused");
    }
    let Some(token) = token else {
        // Another site can point a name of its own at this machine, and is then no other site to the browser.
        return if is_loopback(host) {
            None
        } else {
            refuse(StatusCode::FORBIDDEN, "without a token, only localhost is served")
        };
    };

    // Hashes compare in constant time.
    let is_right = |given: &str| blake3::hash(given.as_bytes()) == blake3::hash(token.as_bytes());
    if opens_the_page
        && Query::<Link>::try_from_uri(request.uri()).is_ok_and(|link| is_right(&link.token))
    {
        let cookie = format!("{COOKIE}={token}; HttpOnly; SameSite=Lax; Path=/");
        return Some(([(header::SET_COOKIE, cookie)], Redirect::to("/")).into_response());
    }
    let cookies = header("cookie")
        .unwrap_or_default()
        .split(';')
        .filter_map(|cookie| cookie.trim().strip_prefix(COOKIE)?.strip_prefix('='));
    let mut given =
        cookies.chain(header("authorization").and_then(|value| value.strip_prefix("Bearer ")));
    if given.any(is_right) {
        None
    } else {
        refuse(
            StatusCode::UNAUTHORIZED,
            "give the token: as the API key, or in the address as /?token=…",
        )
    }
}

fn is_loopback(host: &str) -> bool {
    host.parse::<Authority>().is_ok_and(|authority| {
        let name = authority.host().trim_matches(['[', ']']);
        name.eq_ignore_ascii_case("localhost")
            || name.parse::<IpAddr>().is_ok_and(|address| address.is_loopback())
    })
}
