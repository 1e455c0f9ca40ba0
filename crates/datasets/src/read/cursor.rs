//! Walks the outer levels of a JSON file, so that only one inner value is in memory at a time.
//!
//! The cursor only finds where values end. serde_json parses them.

use std::io::{BufRead, Read};
use std::path::Path;
use std::sync::Arc;

use serde::de::DeserializeOwned;
use serde_json::Value;

use super::text::{self, MAX_RECORD_BYTES, NOT_UTF8, Text};
use crate::error::Spot;
use crate::record::Record;
use crate::{Error, Place};

pub(super) struct Cursor {
    text: Text,
    file: Arc<Path>,
    line: u64,
    items: u64,
}

/// The text of one value.
pub(super) struct Raw {
    pub(super) place: Place,
    /// `None` for a line past the limit.
    bytes: Option<Vec<u8>>,
}

impl Cursor {
    pub(super) fn open(path: &Path) -> Result<Self, Error> {
        Ok(Self { text: text::open(path)?, file: path.into(), line: 1, items: 0 })
    }

    /// Opens a file that holds one object, and steps into the array under `key`.
    pub(super) fn open_array_at(path: &Path, key: &str) -> Result<Self, Error> {
        let mut cursor = Self::open(path)?;
        cursor.expect(b'{')?;
        while let Some(found) = cursor.next_key()? {
            if found == key {
                cursor.expect(b'[')?;
                return Ok(cursor);
            }
            cursor.value()?;
        }
        Err(Error::file(path, format!("it has no list of {key:?}")))
    }

    /// The next byte that is not white space.
    pub(super) fn peek(&mut self) -> Result<Option<u8>, Error> {
        loop {
            match self.text.fill_buf().map_err(Error::io(&self.file))?.first().copied() {
                Some(byte) if byte.is_ascii_whitespace() => {
                    self.line += u64::from(byte == b'\n');
                    self.text.consume(1);
                }
                next => return Ok(next),
            }
        }
    }

    /// Steps over `byte` if it comes next.
    pub(super) fn accept(&mut self, byte: u8) -> Result<bool, Error> {
        let is_next = self.peek()? == Some(byte);
        self.text.consume(usize::from(is_next));
        Ok(is_next)
    }

    pub(super) fn expect(&mut self, byte: u8) -> Result<(), Error> {
        if self.accept(byte)? {
            return Ok(());
        }
        Err(self.place().error(format!("invalid JSON: expected `{}`", char::from(byte))))
    }

    /// Inside an array: the next item, or `None` once the array is closed.
    pub(super) fn next_item(&mut self) -> Result<Option<Raw>, Error> {
        self.accept(b',')?;
        if self.accept(b']')? {
            return Ok(None);
        }
        self.items += 1;
        let spot = Spot::Item { line: self.line, number: self.items };
        Ok(Some(Raw { place: Place::new(&self.file, spot), ..self.value()? }))
    }

    /// Inside an object: the next key, or `None` once the object is closed.
    pub(super) fn next_key(&mut self) -> Result<Option<String>, Error> {
        self.accept(b',')?;
        if self.accept(b'}')? {
            return Ok(None);
        }
        let key = self.value()?.parse()?;
        self.expect(b':')?;
        Ok(Some(key))
    }

    /// The next line that is not blank, whatever it holds.
    pub(super) fn next_line(&mut self) -> Result<Option<Raw>, Error> {
        if self.peek()?.is_none() {
            return Ok(None);
        }
        let place = self.place();
        let mut bytes = Vec::new();
        let mut limited = self.text.by_ref().take(MAX_RECORD_BYTES as u64 + 1);
        limited.read_until(b'\n', &mut bytes).map_err(Error::io(&self.file))?;
        let has_ended = bytes.pop_if(|byte| *byte == b'\n').is_some();
        let fits = bytes.len() <= MAX_RECORD_BYTES;
        if !has_ended {
            self.text.skip_until(b'\n').map_err(Error::io(&self.file))?;
        }
        self.line += 1;
        Ok(Some(Raw { place, bytes: fits.then_some(bytes) }))
    }

    pub(super) fn value(&mut self) -> Result<Raw, Error> {
        self.peek()?;
        let place = self.place();
        let mut bytes = Vec::new();
        let mut nesting = Nesting::default();
        loop {
            let buffer = self.text.fill_buf().map_err(Error::io(&self.file))?;
            if buffer.is_empty() {
                return Err(place.error("the file is cut off, or a bracket or quote is left open"));
            }
            let end = nesting.find_end(buffer);
            let length = end.unwrap_or(buffer.len());
            bytes.extend_from_slice(&buffer[..length]);
            self.text.consume(length);
            if bytes.len() > MAX_RECORD_BYTES {
                return Err(place.error(text::too_long()));
            }
            if end.is_some() {
                break;
            }
        }
        if bytes.is_empty() {
            return Err(place.error("invalid JSON: expected a value"));
        }
        self.line += bytes.iter().filter(|&&byte| byte == b'\n').count() as u64;
        Ok(Raw { place, bytes: Some(bytes) })
    }

    pub(super) fn place(&self) -> Place {
        Place::new(&self.file, Spot::Line(self.line))
    }
}

/// How deep into a value a scan has come.
#[derive(Default)]
struct Nesting {
    depth: usize,
    in_string: bool,
    escaped: bool,
}

impl Nesting {
    /// How many of `bytes` belong to the value, if it ends among them.
    fn find_end(&mut self, bytes: &[u8]) -> Option<usize> {
        for (index, &byte) in bytes.iter().enumerate() {
            match (self.in_string, byte) {
                (true, _) if self.escaped => self.escaped = false,
                (true, b'\\') => self.escaped = true,
                (true, b'"') if self.depth == 0 => return Some(index + 1),
                (_, b'"') => self.in_string = !self.in_string,
                (false, b'{' | b'[') => self.depth += 1,
                (false, b'}' | b']' | b',' | b'\n') if self.depth == 0 => return Some(index),
                (false, b'}' | b']') if self.depth == 1 => return Some(index + 1),
                (false, b'}' | b']') => self.depth -= 1,
                _ => {}
            }
        }
        None
    }
}

impl Raw {
    pub(super) fn parse<T: DeserializeOwned>(&self) -> Result<T, Error> {
        let bytes = self.bytes.as_ref().ok_or_else(|| self.place.error(text::too_long()))?;
        let json = str::from_utf8(bytes).map_err(|_| self.place.error(NOT_UTF8))?;
        serde_json::from_str(json).map_err(|cause| {
            // serde_json counts lines from the start of the value.
            let mut place = self.place.clone();
            if let Spot::Line(line) | Spot::Item { line, .. } = &mut place.spot {
                *line += (cause.line() as u64).saturating_sub(1);
            }
            let message = cause.to_string();
            let message = message.rsplit_once(" at line ").map_or(&*message, |(start, _)| start);
            if cause.is_data() {
                place.error(message)
            } else {
                place.error(format!("invalid JSON: {message} at column {}", cause.column()))
            }
        })
    }

    pub(super) fn into_record(self) -> Result<Record, Error> {
        let place = self.place.clone();
        match self.record_value()? {
            Value::Object(values) => Ok(Record::object(place, values)),
            _ => Err(place.error("the record is not a JSON object")),
        }
    }

    /// A record as Python writes it too: `NaN` is null, and a whole number past 64 bits keeps its digits, as text.
    pub(super) fn record_value(mut self) -> Result<Value, Error> {
        let value: Result<Value, Error> = self.parse();
        let is_rounded =
            |value: &Value| value.is_f64() && value.as_f64().is_some_and(|x| x.abs() > 9e18);
        let needs_mending = match &value {
            Ok(Value::Object(values)) => values.values().any(is_rounded),
            Ok(Value::Array(values)) => values.iter().any(is_rounded),
            other => other.is_err(),
        };
        if !needs_mending {
            return value;
        }
        self.bytes = self.bytes.as_deref().map(mended);
        self.parse().or(value)
    }
}

fn mended(json: &[u8]) -> Vec<u8> {
    let is_bare = |byte: &u8| byte.is_ascii_alphanumeric() || b"+-.".contains(byte);
    let (mut mended, mut nesting) = (Vec::new(), Nesting { depth: 1, ..Nesting::default() });
    for token in json.chunk_by(|a, b| is_bare(a) && is_bare(b)) {
        match token {
            _ if nesting.in_string => mended.extend(token),
            b"NaN" => mended.extend(b"null"),
            [b'-' | b'0'..=b'9', rest @ ..]
                if rest.len() > 18 && rest.iter().all(u8::is_ascii_digit) =>
            {
                mended.extend([b"\"", token, b"\""].concat());
            }
            _ => mended.extend(token),
        }
        nesting.find_end(token);
    }
    mended
}
