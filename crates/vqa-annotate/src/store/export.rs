//! The admitted items as a dataset.

use std::collections::HashSet;
use std::path::Path;

use datasets::{ReadOptions, Sample, Writer};
use rusqlite::Connection;
use serde_json::json;

use super::samples::sample;
use super::undo::Before;
use super::{Fault, Store, json_column};
use crate::Error;

/// The key that says who reviewed a sample, and so tells an export from any other dataset.
const REVIEW: &str = "review";

impl Store {
    /// Writes the admitted items as a dataset, each with who reviewed it, and says how many they are.
    ///
    /// It replaces an earlier export, but no other file. With nothing admitted, it fails and writes nothing.
    /// [Stale](Self::stale) items are left out, and a sample that was rewritten loses what its teacher said.
    pub fn export(&self, out: impl AsRef<Path>) -> Result<u64, Error> {
        let out = out.as_ref();
        let first = datasets::open(out, &ReadOptions::default())
            .ok()
            .and_then(|mut samples| samples.next()?.ok());
        if safekeep::protect_existing(out).is_err()
            && !first.is_some_and(|sample| sample.extra.contains_key(REVIEW))
        {
            return Err(Error::file(
                out,
                "it is not an earlier export, and would be written over; write to another file",
            ));
        }
        let (mut writer, mut ids) = (Writer::create(out, None)?, HashSet::new());
        self.for_each_admitted(|database, id, mut sample, is_stale| {
            if is_stale {
                return Ok(());
            }
            let query = "SELECT json_object(
                'revised_by', json_group_array(DISTINCT person) FILTER (WHERE action ->> 'action' = 'revise'),
                'approved_by', json_group_array(person) FILTER (WHERE actions.version = items.version - 1 AND approves),
                'rejected_by', json_group_array(person) FILTER (WHERE actions.version = items.version - 1 AND NOT approves))
                FROM actions JOIN items ON items.id = item WHERE item = ?";
            let review = database.prepare_cached(query)?.query_row([id], |row| json_column(row, 0))?;
            if sample.extra.contains_key(Sample::TEACHER) && !is_as_taught(database, id, &sample)? {
                sample.extra.shift_remove(Sample::TEACHER);
            }
            sample.extra.extend([("reviewed".into(), json!(true)), (REVIEW.into(), review)]);
            while !ids.insert(sample.id.clone()) {
                sample.id += &format!("-{id}");
            }
            Ok(writer.write(&sample).map_err(Error::from)?)
        })?;
        if ids.is_empty() {
            let stages = self
                .progress()?
                .stages
                .into_iter()
                .map(|(stage, count)| format!("{count} at {}", stage.name()));
            let stages =
                stages.reduce(|all, next| format!("{all}, {next}")).unwrap_or("no items".into());
            return Err(Error::file(
                &self.path,
                format!(
                    "there is no admitted item to export, so nothing is written; it has {stages}"
                ),
            ));
        }
        Ok(writer.finish()?)
    }

    /// The ids of the admitted samples whose pictures or clips have changed since they were added.
    pub fn stale(&self) -> Result<Vec<String>, Error> {
        let mut ids = Vec::new();
        self.for_each_admitted(|_, _, sample, is_stale| {
            ids.extend(is_stale.then_some(sample.id));
            Ok(())
        })?;
        Ok(ids)
    }

    /// `visit` gets each item's number, its sample, and whether that is stale.
    fn for_each_admitted(
        &self,
        mut visit: impl FnMut(&Connection, i64, Sample, bool) -> Result<(), Fault>,
    ) -> Result<(), Error> {
        self.read(|database| {
            let mut select = database.prepare(
                "SELECT id, fixed ->> 'media' FROM items WHERE stage = 'admitted' ORDER BY id",
            )?;
            for admitted in select.query_map([], |row| row.try_into())? {
                let (id, then): (i64, Option<String>) = admitted?;
                let sample = sample(database, &self.folder, id)?;
                let is_stale = then.is_some_and(|then| {
                    sample.media_digest().is_some_and(|now| now.to_string() != then)
                });
                visit(database, id, sample, is_stale)?;
            }
            Ok(())
        })
    }
}

/// Whether the question, its options and its answers are known to be those that came into the store.
fn is_as_taught(database: &Connection, id: i64, sample: &Sample) -> Result<bool, Fault> {
    let query = "SELECT coalesce(action -> 'before', 'null') FROM actions WHERE item = ? ORDER BY version LIMIT 1";
    let first: Option<Before> = database.query_row(query, [id], |row| json_column(row, 0))?;
    Ok(first.is_some_and(|Before { draft, .. }| {
        (&draft.question, &draft.options, &draft.answers)
            == (&sample.question, &sample.options, &sample.answers)
    }))
}
