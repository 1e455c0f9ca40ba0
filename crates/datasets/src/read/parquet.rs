//! Parquet files as Hugging Face's `datasets` writes them.

use std::collections::BTreeSet;
use std::fs::File;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parquet::errors::ParquetError;
use parquet::file::reader::{FileReader, SerializedFileReader};
use parquet::record::reader::RowIter;
use parquet::record::{Field as Cell, Row};
use serde_json::{Map, Value};

use super::{Records, entries, records_or_error, text, until_error};
use crate::error::{Spot, quoted_list};
use crate::record::Record;
use crate::{Error, Picture, Place, paths};

/// Small, as every row of a batch holds its pictures in memory.
const BATCH_ROWS: usize = 16;

pub(super) fn records(path: &Path) -> Result<Records, Error> {
    let shards = shards(path)?.into_iter();
    Ok(Box::new(shards.flat_map(|shard| records_or_error(shard_records(&shard)))))
}

pub(super) fn has_shards(path: &Path) -> bool {
    !shards_at(path).is_empty()
}

pub(super) fn column_names(path: &Path) -> Result<Vec<String>, Error> {
    let reader = open(&shards(path)?[0])?;
    let columns = reader.metadata().file_metadata().schema().get_fields();
    Ok(columns.iter().map(|column| column.name().to_owned()).collect())
}

/// One or more files, all of one split.
pub(super) fn shards(path: &Path) -> Result<Vec<PathBuf>, Error> {
    let shards = if path.is_file() { Vec::new() } else { shards_at(path) };
    let splits: BTreeSet<_> = shards.iter().map(|shard| split_of(shard)).collect();
    match splits.first() {
        None => Ok(vec![path.to_owned()]),
        Some(_) if splits.len() == 1 => Ok(shards),
        Some(split) => {
            let (splits, example) = (quoted_list(&splits), path.join(split));
            let example = example.display();
            Err(Error::file(path, format!("it holds the splits {splits}; name one, as {example}")))
        }
    }
}

/// The Parquet files in a folder, or those of the split that `folder/split` names.
fn shards_at(path: &Path) -> Vec<PathBuf> {
    let parquet_files = |folder| {
        let files = entries(folder).unwrap_or_default().into_iter();
        files.filter(|file| paths::extension(file) == "parquet")
    };
    let inside: Vec<_> = parquet_files(path).collect();
    if !inside.is_empty() {
        return inside;
    }
    parquet_files(paths::folder(path)).filter(|file| split_of(file) == paths::name(path)).collect()
}

/// `train` for `train-00000-of-00002.parquet`, and nothing for `0000.parquet`.
fn split_of(shard: &Path) -> String {
    let stem = paths::stem(shard);
    let numbered = stem.split_once("-of-").map_or(&*stem, |(start, _)| start);
    let unnumbered = numbered.trim_end_matches(|letter: char| letter.is_ascii_digit());
    if unnumbered.is_empty() || unnumbered.ends_with('-') {
        return unnumbered.trim_end_matches('-').to_owned();
    }
    stem.into_owned()
}

fn open(path: &Path) -> Result<SerializedFileReader<File>, Error> {
    let file = text::open_file(path)?;
    guarded(|| SerializedFileReader::new(file))
        .map_err(|cause| Error::file(path, format!("it is cut off or not Parquet: {cause}")))
}

fn shard_records(path: &Path) -> Result<Records, Error> {
    let file: Arc<Path> = path.into();
    let mut rows = RowIter::from_file_into(Box::new(open(path)?)).with_batch_size(BATCH_ROWS);
    let mut number = 0;
    Ok(Box::new(until_error(move || {
        number += 1;
        let place = Place::new(&file, Spot::Row(number));
        match guarded(|| rows.next().transpose()) {
            Ok(row) => Ok(row.map(|row| record(place, row))),
            Err(cause) => Err(place.error(format!("the file is unreadable from here on: {cause}"))),
        }
    })))
}

/// The `parquet` crate panics on some damaged files, which must not end a long run.
fn guarded<T>(read: impl FnOnce() -> Result<T, ParquetError>) -> Result<T, String> {
    const MAX_CHARS: usize = 200;
    match catch_unwind(AssertUnwindSafe(read)) {
        // Its messages can list every byte of a cell.
        Ok(result) => result.map_err(|cause| cause.to_string().chars().take(MAX_CHARS).collect()),
        Err(_) => Err("the data is damaged".to_owned()),
    }
}

fn record(place: Place, row: Row) -> Record {
    let mut record = Record::row(place, Map::new());
    for (name, cell) in row.into_columns() {
        let pictures = pictures(&cell);
        let value = if pictures.is_empty() { value(&cell) } else { Value::Null };
        record.pictures.extend(pictures.into_iter().map(|picture| (name.clone(), picture)));
        record.values.insert(name, value);
    }
    record
}

/// Pictures are told by their type, as their columns go by many names.
fn pictures(cell: &Cell) -> Vec<Picture> {
    match cell {
        Cell::ListInternal(list) => list.elements().iter().flat_map(pictures).collect(),
        Cell::Bytes(bytes) if image::guess_format(bytes.data()).is_ok() => {
            vec![Picture::Embedded(bytes.data().into())]
        }
        Cell::Group(group) => {
            let member = |wanted: &str| {
                group.get_column_iter().find(|(name, _)| *name == wanted).map(|(_, cell)| cell)
            };
            match (member("bytes"), member("path")) {
                (Some(Cell::Bytes(bytes)), Some(_)) => vec![Picture::Embedded(bytes.data().into())],
                (Some(_), Some(Cell::Str(path))) => vec![Picture::File(path.into())],
                _ => Vec::new(),
            }
        }
        _ => Vec::new(),
    }
}

fn value(cell: &Cell) -> Value {
    match cell {
        Cell::Null => Value::Null,
        Cell::Bool(truth) => (*truth).into(),
        Cell::Str(text) => text.as_str().into(),
        // Some writers leave text columns unmarked.
        Cell::Bytes(bytes) => match bytes.as_utf8() {
            Ok(text) => text.into(),
            Err(_) => bytes.data().into(),
        },
        Cell::Float(number) => (*number).into(),
        Cell::Double(number) => (*number).into(),
        Cell::ListInternal(list) => list.elements().iter().map(value).collect(),
        // A struct of nulls is how a missing picture can be stored.
        Cell::Group(group) if group.get_column_iter().all(|(_, cell)| *cell == Cell::Null) => {
            Value::Null
        }
        Cell::Group(group) => {
            group.get_column_iter().map(|(name, cell)| (name.as_str(), value(cell))).collect()
        }
        Cell::MapInternal(map) => {
            let name =
                |key: &Cell| if let Cell::Str(key) = key { key.clone() } else { key.to_string() };
            map.entries().iter().map(|(key, cell)| (name(key), value(cell))).collect()
        }
        // Whole numbers and decimals print as JSON numbers; dates and times stay text.
        other => {
            let text = other.to_string();
            text.parse().map_or(Value::String(text), Value::Number)
        }
    }
}
