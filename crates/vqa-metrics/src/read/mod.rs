//! Items from files.

mod coco;
mod lines;

use std::fs::File;
use std::io::{BufReader, Read};
use std::path::Path;

use encoding_rs_io::DecodeReaderBytesBuilder;
use rustc_hash::FxHashMap;

pub use coco::read_coco;
pub use lines::read_items;

use crate::item::{self, Flaw};
use crate::{Error, Item};

/// Puts a second system's items in the order of the first's, for [comparing] the two.
///
/// Both must have the same ids, with the same references.
///
/// [comparing]: crate::Bootstrap::compare
pub fn pair_with(items: &[Item], baseline: Vec<Item>) -> Result<Vec<Item>, Error> {
    let refuse =
        |item: &Item, cause: &str| Error::Item { id: item.id.clone(), cause: cause.into() };
    let mut unpaired: FxHashMap<_, _> =
        baseline.into_iter().map(|item| (item.id.to_string(), item)).collect();
    let paired = items.iter().map(|item| match unpaired.remove(&item.id.to_string()) {
        Some(other) if other.references == item.references => Ok(other),
        Some(_) => Err(refuse(item, "the baseline has other references for it")),
        None => Err(refuse(item, "the baseline lacks it")),
    });
    let paired = paired.collect::<Result<_, _>>()?;
    match unpaired.values().next() {
        Some(extra) => Err(refuse(extra, "only the baseline has it")),
        None => Ok(paired),
    }
}

/// The file as UTF-8, from UTF-16 if it has a byte order mark that says so.
fn open(path: &Path) -> Result<BufReader<impl Read>, Error> {
    let file = File::open(path).map_err(|cause| Error::file(path, cause))?;
    Ok(BufReader::new(
        DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(file),
    ))
}

fn at_line(path: &Path, line: usize, cause: impl Into<String>) -> Error {
    Error::Line { path: path.to_owned(), line, cause: cause.into() }
}

/// serde's message without its line, which counts from the start of what it was given.
fn json_cause(error: &serde_json::Error) -> String {
    let message = error.to_string();
    let (cause, _) = message.rsplit_once(" at line ").unwrap_or((&message, ""));
    let cause = cause.replace("invalid unicode code point", "the text is not UTF-8");
    format!("{cause} (column {})", error.column())
}

/// Refuses what cannot be scored, naming its line.
fn checked(
    path: &Path,
    items: Vec<Item>,
    line_of: impl Fn(usize) -> usize,
) -> Result<Vec<Item>, Error> {
    let Some((index, flaw)) = item::first_flaw(&items) else {
        return if items.is_empty() {
            Err(Error::file(path, "it holds no items"))
        } else {
            Ok(items)
        };
    };
    let id = &items[index].id;
    let cause = match flaw {
        Flaw::RepeatedId { first } => {
            format!("the id {id} is repeated from line {}", line_of(first))
        }
        _ => format!("item {id}: {flaw}"),
    };
    Err(at_line(path, line_of(index), cause))
}
