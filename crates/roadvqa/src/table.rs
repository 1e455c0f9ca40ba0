//! Rows for a spreadsheet or for a program.

use std::path::Path;

use serde_json::Value;

use crate::Error;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Format {
    Csv,
    JsonLines,
}

impl Format {
    pub(crate) fn of(path: &Path) -> Result<Self, Error> {
        match path.extension().unwrap_or_default().to_ascii_lowercase().to_str() {
            Some("csv") => Ok(Self::Csv),
            Some("jsonl" | "ndjson") => Ok(Self::JsonLines),
            _ => Err(Error::TableFormat(path.to_owned())),
        }
    }
}

/// A line of CSV. Numbers stay numbers, truths are yes and no, and no text can be taken for a formula.
pub(crate) fn csv_line(cells: impl IntoIterator<Item = Value>) -> Vec<u8> {
    let cell = |value| match value {
        Value::Null => String::new(),
        Value::Bool(truth) => if truth { "yes" } else { "no" }.to_owned(),
        Value::String(text) => datasets::guard_formula(&text).into_owned(),
        other => other.to_string(),
    };
    let mut writer = csv::Writer::from_writer(Vec::new());
    writer.write_record(cells.into_iter().map(cell)).expect("memory takes any write");
    writer.into_inner().expect("memory takes any write")
}

/// The first line, after the mark by which Excel knows UTF-8.
pub(crate) fn csv_header(names: impl IntoIterator<Item = Value>) -> Vec<u8> {
    ["\u{feff}".as_bytes(), &csv_line(names)].concat()
}

pub(crate) fn json_line(row: &Value) -> Vec<u8> {
    format!("{row}\n").into_bytes()
}
