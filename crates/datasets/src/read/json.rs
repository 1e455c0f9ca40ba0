//! JSON records that are each a sample or a conversation.

use std::path::Path;

use serde_json::Value;

use super::cursor::{Cursor, Raw};
use super::{Records, until_error};
use crate::Error;
use crate::record::Record;

/// Reads one record a line, an array of them, or a run of indented ones.
pub(super) fn records(path: &Path) -> Result<Records, Error> {
    let mut cursor = Cursor::open(path)?;
    // A list of names on the first line heads a row on each further line.
    if cursor.accept(b'[')? && cursor.peek()? != Some(b'"') {
        return Ok(objects_or_rows(until_error(move || match cursor.next_item()? {
            None if cursor.peek()?.is_some() => {
                Err(cursor.place().error("more text follows the list of records, and was not read"))
            }
            item => Ok(item),
        })));
    }
    // Reading by line is preferred, as it finds the next record whatever is wrong with this one.
    let (mut cursor, is_indented) = (Cursor::open(path)?, is_indented(path)?);
    Ok(objects_or_rows(until_error(move || match cursor.peek()? {
        Some(_) if is_indented => cursor.value().map(Some),
        _ => cursor.next_line(),
    })))
}

fn objects_or_rows(values: impl Iterator<Item = Result<Raw, Error>> + Send + 'static) -> Records {
    let mut headings: Option<Vec<String>> = None;
    let record = move |(index, raw): (usize, Result<Raw, Error>)| {
        let place = raw.as_ref().ok().map(|raw| raw.place.clone());
        let (value, place) = match raw.and_then(Raw::record_value) {
            Ok(value) => (value, place?),
            Err(error) => return Some(Err(error)),
        };
        Some(match (value, &headings) {
            (Value::Object(values), _) => Ok(Record::object(place, values)),
            (Value::Array(names), _)
                if index == 0 && names.len() > 1 && names.iter().all(Value::is_string) =>
            {
                headings =
                    Some(names.iter().filter_map(Value::as_str).map(str::to_owned).collect());
                return None;
            }
            (Value::Array(cells), Some(names)) if cells.len() == names.len() => {
                Ok(Record::row(place, names.iter().cloned().zip(cells).collect()))
            }
            (Value::Array(cells), Some(names)) => Err(place.error(format!(
                "the row has {} cells under {} headings",
                cells.len(),
                names.len()
            ))),
            _ => Err(place.error("the record is not a JSON object")),
        })
    };
    Box::new(values.enumerate().filter_map(record))
}

/// Whether the first record's opening brace ends its line.
fn is_indented(path: &Path) -> Result<bool, Error> {
    let mut cursor = Cursor::open(path)?;
    if !cursor.accept(b'{')? {
        return Ok(false);
    }
    let start = cursor.place();
    cursor.peek()?;
    Ok(cursor.place() != start)
}
