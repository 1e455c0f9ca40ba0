//! JSON objects that are each a sample or a conversation.

use std::path::Path;

use super::cursor::Cursor;
use super::{Records, until_error};
use crate::Error;

/// Reads one object a line, an array of them, or a run of indented ones.
pub(super) fn records(path: &Path) -> Result<Records, Error> {
    let mut cursor = Cursor::open(path)?;
    if cursor.accept(b'[')? {
        return Ok(array(cursor));
    }
    // Reading by line is preferred, as it finds the next record whatever is wrong with this one.
    let is_indented = is_indented(path)?;
    let values = until_error(move || match cursor.peek()? {
        Some(_) if is_indented => cursor.value().map(Some),
        _ => cursor.next_line(),
    });
    Ok(Box::new(values.map(|raw| raw?.into_record())))
}

fn array(mut cursor: Cursor) -> Records {
    let items = until_error(move || match cursor.next_item()? {
        None if cursor.peek()?.is_some() => {
            Err(cursor.place().error("more text follows the list of records, and was not read"))
        }
        item => Ok(item),
    });
    Box::new(items.map(|raw| raw?.into_record()))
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
