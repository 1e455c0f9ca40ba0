use std::hash::{BuildHasher, RandomState};
use std::time::{Duration, SystemTime};

use ureq::http::HeaderMap;

use crate::{Cause, ServerOptions};

/// How long to wait after `attempts` failures, or `None` to give up.
pub(crate) fn wait(cause: &Cause, attempts: u32, options: &ServerOptions) -> Option<Duration> {
    if attempts > options.retries || cause.is_input_too_long() {
        return None;
    }
    let asked = match *cause {
        Cause::Connection { .. } | Cause::Timeout | Cause::Aborted { .. } | Cause::OutOfTokens => {
            None
        }
        Cause::Refused {
            status: 408 | 409 | 429 | 500 | 502..=504 | 507.., retry_after, ..
        } => retry_after,
        _ => return None,
    };
    match asked {
        Some(asked) => (asked <= options.max_wait).then_some(asked),
        None => {
            let doubled = options.backoff.saturating_mul(2u32.saturating_pow(attempts - 1));
            Some(doubled.min(options.max_wait).mul_f64(jitter()))
        }
    }
}

/// From 0.75 to 1, so that threads that failed together do not return together.
fn jitter() -> f64 {
    1.0 - f64::from(RandomState::new().hash_one(()) as u8) / 1024.0
}

/// Reads `Retry-After`, which holds seconds or a date.
pub(crate) fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let header = |name| Some(headers.get(name)?.to_str().ok()?.trim());
    if let Some(milliseconds) = header("retry-after-ms").and_then(|value| value.parse::<f64>().ok())
    {
        return Duration::try_from_secs_f64(milliseconds / 1e3).ok();
    }
    let value = header("retry-after")?;
    if let Ok(seconds) = value.parse() {
        return Duration::try_from_secs_f64(seconds).ok();
    }
    // The server's own clock, where it gives it, is the one that the date refers to.
    let now = header("date").and_then(|date| httpdate::parse_http_date(date).ok());
    let until = httpdate::parse_http_date(value).ok()?;
    Some(until.duration_since(now.unwrap_or_else(SystemTime::now)).unwrap_or_default())
}
