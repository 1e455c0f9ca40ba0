//! The rows of a CSV or TSV file, each with the line that it starts on.

use std::io::{Chain, Read, Take};
use std::path::Path;
use std::sync::Arc;

use csv::{ByteRecord, ReaderBuilder};

use crate::error::Spot;
use crate::read::text::{self, MAX_RECORD_BYTES, NOT_UTF8, Text};
use crate::{Error, Place};

/// A row that is added after the file. The parser lets an open quote run to the end without
/// complaint, and this row going missing is what gives that away.
const LAST_ROW: &[u8] = b"\n\0\x04\n";

#[derive(Clone, Copy)]
pub(super) struct Dialect {
    pub(super) separator: u8,
    /// Whether a quote is only text, unless a cell is wholly and properly within quotes.
    pub(super) is_plain: bool,
}

pub(super) struct Rows {
    is_plain: bool,
    reader: csv::Reader<Take<Chain<Text, &'static [u8]>>>,
    file: Arc<Path>,
    /// The latest row.
    pub(super) cells: ByteRecord,
}

impl Rows {
    /// Opens the file and passes over the first `skip` rows.
    pub(super) fn open(
        path: &Path,
        Dialect { separator, is_plain }: Dialect,
        skip: usize,
    ) -> Result<Self, Error> {
        let text = text::open(path)?.chain(LAST_ROW).take(0);
        let mut builder = ReaderBuilder::new();
        builder
            .delimiter(separator)
            .quoting(!is_plain)
            .has_headers(false)
            .flexible(true)
            .buffer_capacity(64 << 10);
        let mut rows = Self {
            is_plain,
            reader: builder.from_reader(text),
            file: path.into(),
            cells: ByteRecord::new(),
        };
        for _ in 0..skip {
            rows.advance()?;
        }
        Ok(rows)
    }

    /// Reads the next row into `cells`, and says where it starts.
    pub(super) fn advance(&mut self) -> Result<Option<Place>, Error> {
        self.reader.get_mut().set_limit(MAX_RECORD_BYTES as u64);
        let read = self.reader.read_byte_record(&mut self.cells);
        let has_row = read.map_err(|cause| Error::file(&self.file, cause))?;
        let bytes = self.cells.as_slice();
        if !has_row || bytes == LAST_ROW.trim_ascii() {
            return Ok(None);
        }

        // The parser's own position for a row is before any blank lines above it.
        let inner_lines = bytes.iter().filter(|&&byte| byte == b'\n').count() as u64;
        let line = self.reader.position().line() - inner_lines;
        let place = |line| Place::new(&self.file, Spot::Line(line));
        if bytes.ends_with(LAST_ROW) {
            return Err(place(line).error("a quote is never closed, so the rest was not read"));
        }
        if self.reader.get_ref().limit() == 0 {
            return Err(place(line).error(format!("{}, or a quote is left open", text::too_long())));
        }
        Ok(Some(place(line - 1)))
    }

    /// The latest row as text.
    pub(super) fn texts(&self, place: &Place) -> Result<Vec<String>, Error> {
        let text = |cell| {
            str::from_utf8(cell)
                .map(|cell| unquote(cell, self.is_plain))
                .map_err(|_| place.error(NOT_UTF8))
        };
        self.cells.iter().map(text).collect()
    }
}

/// The parser takes a quote for plain text when a space comes first, as in `a, "b"`.
fn unquote(cell: &str, is_plain: bool) -> String {
    let opened = cell.strip_prefix(" \"").or_else(|| cell.strip_prefix('"').filter(|_| is_plain));
    let quoted = opened.and_then(|rest| rest.trim_end().strip_suffix('"'));
    match quoted {
        Some(inside) if !inside.replace("\"\"", "").contains('"') => inside.replace("\"\"", "\""),
        _ => cell.to_owned(),
    }
}
