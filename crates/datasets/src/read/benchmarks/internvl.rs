//! InternVL's meta file, which lists files of conversations, each with its folder of pictures.

use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde_json::{Map, Value};

use super::plain;
use crate::error::quoted;
use crate::read::cursor::Cursor;
use crate::read::{Records, json, records_or_error};
use crate::{Error, Field, paths};

#[derive(Deserialize)]
struct Entry {
    root: PathBuf,
    annotation: PathBuf,
}

pub(in crate::read) fn is_meta_entry(value: &Value) -> bool {
    Entry::deserialize(value).is_ok()
}

/// Reads a meta file, or a file of conversations.
pub(in crate::read) fn records(path: &Path, root: Option<&Path>) -> Result<Records, Error> {
    let first = Cursor::open(path)?.value().and_then(|raw| raw.parse::<Map<String, Value>>());
    let Some(meta) = first.ok().filter(|meta| meta.values().any(is_meta_entry)) else {
        return json::records(path);
    };
    let (path, root) = (path.to_owned(), root.unwrap_or(paths::folder(path)).to_owned());
    Ok(Box::new(
        meta.into_iter().flat_map(move |(name, entry)| {
            records_or_error(entry_records(&path, &root, name, entry))
        }),
    ))
}

fn entry_records(meta: &Path, root: &Path, name: String, entry: Value) -> Result<Records, Error> {
    let entry = Entry::deserialize(entry)
        .map_err(|cause| Error::file(meta, format!("the entry {}: {cause}", quoted(&name))))?;
    let root = root.join(entry.root);
    let records = json::records(&paths::folder(meta).join(entry.annotation))?;
    Ok(Box::new(records.zip(1_u64..).map(move |(record, position)| {
        let mut record = record?;
        record.root = Some(root.clone());
        // Ids restart in each file.
        let id = record.values.get("id").map_or_else(|| position.to_string(), plain);
        record.set(Field::Id, format!("{name}/{id}"));
        Ok(record)
    })))
}
