//! A request's JSON object, taken apart so that each error names its field.

use std::fmt::Display;
use std::ops::RangeInclusive;

use axum::http::StatusCode;
use local_web::Refusal;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

/// A value takes some forty times the memory of its shortest spelling, so their number is bounded too.
const MAX_VALUES: usize = 500_000;

pub(crate) struct Fields(Map<String, Value>);

#[derive(Deserialize)]
#[serde(untagged, expecting = "it must be a string or a list of strings")]
pub(crate) enum Strings {
    One(String),
    Many(Vec<String>),
}

impl From<Strings> for Vec<String> {
    fn from(strings: Strings) -> Self {
        match strings {
            Strings::One(only) => vec![only],
            Strings::Many(all) => all,
        }
    }
}

impl Fields {
    pub(crate) fn parse(body: &[u8]) -> Result<Self, Refusal> {
        if body.iter().filter(|byte| matches!(byte, b',' | b'[' | b'{')).count() > MAX_VALUES {
            let message = format!("the body has over {MAX_VALUES} values");
            return Err(Refusal::new(StatusCode::PAYLOAD_TOO_LARGE, message));
        }
        let body = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body);
        serde_json::from_slice(body).map(Self).map_err(|error| {
            Refusal::new(StatusCode::BAD_REQUEST, format!("the body is not a JSON object: {error}"))
        })
    }

    /// Null counts as absent.
    pub(crate) fn take<T: DeserializeOwned>(&mut self, name: &str) -> Result<Option<T>, Refusal> {
        serde_json::from_value(self.0.swap_remove(name).unwrap_or_default())
            .map_err(|error| invalid(name, error))
    }

    pub(crate) fn require<T: DeserializeOwned>(&mut self, name: &str) -> Result<T, Refusal> {
        self.take(name)?.ok_or_else(|| invalid(name, "it is missing"))
    }

    pub(crate) fn take_within<T: DeserializeOwned + PartialOrd + Display>(
        &mut self,
        name: &str,
        range: RangeInclusive<T>,
    ) -> Result<Option<T>, Refusal> {
        match self.take(name)? {
            Some(value) if !range.contains(&value) => Err(invalid(
                name,
                format!("it must be from {} to {}, not {value}", range.start(), range.end()),
            )),
            value => Ok(value),
        }
    }

    /// Refuses any field that is left, unless it would not change the result.
    pub(crate) fn finish(self, is_harmless: impl Fn(&str, &Value) -> bool) -> Result<(), Refusal> {
        match self.0.iter().find(|(name, value)| !value.is_null() && !is_harmless(name, value)) {
            Some((name, _)) => {
                Err(invalid(name, "it is not supported").with_code("unsupported_parameter"))
            }
            None => Ok(()),
        }
    }
}

pub(crate) fn invalid(field: &str, cause: impl Display) -> Refusal {
    // Either may quote a long value.
    let (field, cause) = (format!("{field:.100}"), cause.to_string());
    Refusal::new(StatusCode::BAD_REQUEST, format!("`{field}`: {cause:.400}")).about(field)
}
