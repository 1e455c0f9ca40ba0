//! LingoQA: a Parquet file with a row for each reference answer.

use std::collections::HashMap;
use std::path::Path;

use serde_json::Value;

use super::plain;
use crate::read::{Records, parquet};
use crate::record::Record;
use crate::{Error, Field};

/// The columns that the format is known by.
pub(in crate::read) const COLUMNS: [&str; 3] = ["question_id", "segment_id", "question"];

pub(in crate::read) fn records(path: &Path) -> Result<Records, Error> {
    // A question's rows need not be neighbours, so a first pass gathers the references.
    let mut references: HashMap<_, Vec<Value>> = HashMap::new();
    for mut record in parquet::records(path)?.flatten() {
        if let Some(ids) = ids(&record) {
            references.entry(ids).or_default().extend(record.values.remove("answer"));
        }
    }

    let mut grouped = move |mut record: Record| {
        let ids = ids(&record)
            .ok_or_else(|| record.place.error("\"question_id\" or \"segment_id\" is missing"))?;
        let Some(answers) = references.remove(&ids) else { return Ok(None) };
        let (segment, question) = ids;
        record.values.shift_remove("answer");
        record.set(Field::Id, format!("{segment}_{question}"));
        record.set(Field::Answers, answers);
        record.set(Field::Scene, segment);
        Ok(Some(record))
    };
    Ok(Box::new(
        parquet::records(path)?.filter_map(move |row| row.and_then(&mut grouped).transpose()),
    ))
}

fn ids(record: &Record) -> Option<(String, String)> {
    let id = |column| record.values.get(column).filter(|id| !id.is_null()).map(plain);
    Some((id("segment_id")?, id("question_id")?))
}
