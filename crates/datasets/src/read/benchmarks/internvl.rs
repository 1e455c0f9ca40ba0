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
    root: Option<PathBuf>,
    annotation: PathBuf,
}

pub(in crate::read) fn is_meta_entry(value: &Value) -> bool {
    Entry::deserialize(value).is_ok_and(|entry| {
        entry.root.is_some() || paths::extension(&entry.annotation).starts_with("json")
    })
}

fn meta(path: &Path) -> Option<Map<String, Value>> {
    let first: Map<String, Value> = Cursor::open(path).ok()?.value().ok()?.parse().ok()?;
    first.values().any(is_meta_entry).then_some(first)
}

/// The folder that an entry's paths start from. InternVL's own start from where training is run,
/// which is above the meta file.
fn base(meta: &Path, entry: &Entry) -> PathBuf {
    let folder = paths::folder(meta);
    let mut candidates = (0..=4).map(|steps| paths::above(folder, steps)).chain([PathBuf::new()]);
    candidates.find(|base| base.join(&entry.annotation).is_file()).unwrap_or(folder.to_owned())
}

/// The files of conversations, if this is a meta file.
pub(in crate::read) fn listed_files(path: &Path) -> Vec<PathBuf> {
    let entries = meta(path).into_iter().flatten().flat_map(|(_, entry)| Entry::deserialize(entry));
    entries.map(|entry| base(path, &entry).join(entry.annotation)).collect()
}

/// Reads a meta file, or a file of conversations.
pub(in crate::read) fn records(path: &Path, root: Option<&Path>) -> Result<Records, Error> {
    let Some(meta) = meta(path) else { return json::records(path) };
    let (path, root) = (path.to_owned(), root.map(Path::to_owned));
    Ok(Box::new(meta.into_iter().flat_map(move |(name, entry)| {
        records_or_error(entry_records(&path, root.as_deref(), name, entry))
    })))
}

fn entry_records(
    meta: &Path,
    root: Option<&Path>,
    name: String,
    entry: Value,
) -> Result<Records, Error> {
    let entry = Entry::deserialize(entry)
        .map_err(|cause| Error::file(meta, format!("the entry {}: {cause}", quoted(&name))))?;
    let base = base(meta, &entry);
    let root = root.unwrap_or(&base).join(entry.root.unwrap_or_default());
    let records = json::records(&base.join(entry.annotation))?;
    Ok(Box::new(records.zip(1_u64..).map(move |(record, position)| {
        let mut record = record?;
        record.root = Some(root.clone());
        // Ids restart in each file.
        let id = record.values.get("id").map_or_else(|| position.to_string(), plain);
        record.set(Field::Id, format!("{name}/{id}"));
        Ok(record)
    })))
}
