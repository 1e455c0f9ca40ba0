//! Taking an action back.

use rusqlite::{Connection, OptionalExtension, params};
use serde::{Deserialize, Serialize};

use super::review::{item, outcome, person};
use super::{Action, Fault, Item, Stage, Store, json_column, to_json};
use crate::{Draft, Error};

/// An action as it is stored.
#[derive(Serialize)]
pub(super) struct Recorded<'a> {
    #[serde(flatten)]
    pub(super) action: &'a Action,
    /// A vote needs none, and the first release kept none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) before: Option<Before>,
}

/// What an action may change.
#[derive(Serialize, Deserialize)]
pub(super) struct Before {
    stage: Stage,
    pub(super) draft: Draft,
    /// At picking, the JSON of the item's fixed part, to which a pick adds its checks.
    fixed: Option<String>,
}

impl Before {
    pub(super) fn of(database: &Connection, item: &Item) -> Result<Option<Self>, Fault> {
        let fixed = || {
            database.query_row("SELECT fixed FROM items WHERE id = ?", [item.id], |row| row.get(0))
        };
        let fixed = (item.stage == Stage::Pick).then(fixed).transpose()?;
        Ok((item.stage != Stage::Vote).then(|| Self {
            stage: item.stage,
            draft: item.draft.clone(),
            fixed,
        }))
    }
}

impl Store {
    /// Takes back this person's latest action on an item, and gives the item as it then stands.
    ///
    /// If anyone has worked on it at a later stage, the result is [`Error::Conflict`].
    pub fn undo(&mut self, id: i64, name: &str) -> Result<Item, Error> {
        let person = person(name)?;
        self.change(|database| {
            let conflict = |reason: &str| Error::Conflict { reason: reason.into() };
            let query = "DELETE FROM actions WHERE item = ?1 AND person = ?2 AND version = (SELECT max(version) FROM actions WHERE item = ?1)
                RETURNING version, approves, coalesce(action -> 'before', 'null')";
            let read = |row: &rusqlite::Row| Ok((row.get(0)?, row.get(1)?, json_column(row, 2)?));
            let (version, approves, before): (i64, Option<bool>, Option<Before>) = database
                .query_row(query, params![id, person], read)
                .optional()?
                .ok_or_else(|| conflict("the latest work on this item is someone else's"))?;
            database.execute("UPDATE people SET actions = actions - 1 WHERE name = ?", [&person])?;
            database.execute("DELETE FROM people WHERE name = ? AND actions = 0", [&person])?;
            match (approves, before) {
                (Some(approves), _) => withdraw_vote(database, id, version, approves)?,
                (None, Some(Before { stage, draft, fixed })) => {
                    let update = "UPDATE items SET stage = ?, draft = ?, fixed = coalesce(?, fixed), version = version + 1 WHERE id = ?";
                    database.execute(update, params![stage.name(), to_json(&draft), fixed, id])?;
                }
                (None, None) => return Err(conflict("the store does not say how the item was before").into()),
            }
            item(database, id)
        })
    }
}

/// Corrects the tally for a vote that has just been deleted, and opens the vote again if that one was needed.
fn withdraw_vote(
    database: &Connection,
    id: i64,
    version: i64,
    approves: bool,
) -> Result<(), Fault> {
    let query = "SELECT count(*), coalesce(sum(approves), 0), (SELECT panel FROM tally) FROM actions WHERE item = ? AND version = ?";
    let (others, approvals, panel): (i64, i64, i64) =
        database.query_row(query, [id, version], |row| row.try_into())?;
    let alike = if approves { approvals } else { others - approvals };
    let update = "UPDATE tally SET votes = votes - 1, approvals = approvals - ?, pairs = pairs - ?, agreeing = agreeing - ?";
    database.execute(update, params![approves, others, alike])?;

    let now = item(database, id)?;
    if now.stage != Stage::Vote && outcome(approvals, others - approvals, panel) != now.stage {
        // A version never returns, so that nobody acts on one that they saw at another stage.
        database
            .execute("UPDATE items SET stage = 'vote', version = version + 1 WHERE id = ?", [id])?;
        database.execute(
            "UPDATE actions SET version = ? WHERE item = ? AND version = ?",
            [now.version + 1, id, version],
        )?;
    }
    Ok(())
}
