//! The three stages.

use rusqlite::{Connection, OptionalExtension, params};

use super::item::Fixed;
use super::undo::{Before, Recorded};
use super::{Action, Comment, Fault, Item, Progress, Stage, Store, json_column, to_json};
use crate::Error;

const MAX_NAME_BYTES: usize = 100;

/// A name in any spacing and letter case is one person.
pub(crate) fn person(name: &str) -> Result<String, Error> {
    let name = name.split_whitespace().collect::<Vec<_>>().join(" ").to_lowercase();
    match name.len() {
        1..=MAX_NAME_BYTES => Ok(name),
        _ => Err(Error::invalid(format!("give your name, in at most {MAX_NAME_BYTES} bytes"))),
    }
}

impl Store {
    /// The first item at this stage whose id is above `after`, and on which this person has not voted yet.
    pub fn next(&self, stage: Stage, name: &str, after: i64) -> Result<Option<Item>, Error> {
        let person = person(name)?;
        self.read(|database| {
            let query = "SELECT id FROM items WHERE stage = ?1 AND id > ?2 AND NOT EXISTS
                (SELECT 1 FROM actions WHERE item = items.id AND version = items.version AND person = ?3) ORDER BY id LIMIT 1";
            let id = database.prepare_cached(query)?.query_row(params![stage.name(), after, person], |row| row.get(0)).optional()?;
            id.map(|id| item(database, id)).transpose()
        })
    }

    /// The item with this id.
    pub fn item(&self, id: i64) -> Result<Item, Error> {
        self.read(|database| item(database, id))
    }

    /// Acts on the `version` of an item that the person saw, and gives the item as it then stands.
    ///
    /// If it has moved on since, the result is [`Error::Conflict`], so nobody's work is overwritten.
    pub fn act(
        &mut self,
        id: i64,
        version: i64,
        name: &str,
        action: &Action,
    ) -> Result<Item, Error> {
        let person = person(name)?;
        self.change(|database| {
            let (before, conflict) = (item(database, id)?, |reason: &str| Error::Conflict { reason: reason.into() });
            if before.version != version {
                return Err(conflict("someone else has moved this item on").into());
            }
            let approves = if let Action::Vote { approve, .. } = action { Some(*approve) } else { None };
            let record = "INSERT OR IGNORE INTO actions VALUES (?, ?, ?, ?, ?)";
            if database.execute(record, params![id, version, person, approves, to_json(&Recorded { action, before: Before::of(database, &before)? })])? == 0 {
                return Err(conflict("you have voted on this already").into());
            }
            database.execute("INSERT INTO people VALUES (?, 1) ON CONFLICT DO UPDATE SET actions = actions + 1", [&person])?;

            let (stage, draft) = match (before.stage, action) {
                (Stage::Pick, Action::Pick { candidate }) => {
                    let picked = before.candidates.get(*candidate).ok_or_else(|| Error::invalid("there is no such candidate"))?;
                    database.execute("UPDATE items SET fixed = json_set(fixed, '$.extra.checks', json(?)) WHERE id = ?", params![picked.checks.to_string(), id])?;
                    (Stage::Revise, &picked.draft)
                }
                (Stage::Revise, Action::Revise { draft }) => (draft.check().map(|()| Stage::Vote).map_err(Error::invalid)?, draft),
                (Stage::Vote, Action::Vote { approve, .. }) => (count_vote(database, &before, *approve)?, &before.draft),
                (Stage::Pick | Stage::Revise, Action::Discard) => (Stage::Discarded, &before.draft),
                (stage, _) => return Err(Error::invalid(format!("that cannot be done at the stage `{}`", stage.name())).into()),
            };
            if stage != before.stage {
                let update = "UPDATE items SET stage = ?, draft = ?, version = version + 1 WHERE id = ?";
                database.execute(update, params![stage.name(), to_json(draft), id])?;
            }
            item(database, id)
        })
    }

    /// The counts, and how far the voters agree.
    pub fn progress(&self) -> Result<Progress, Error> {
        self.read(|database| {
            let count =
                |row: &rusqlite::Row, column| row.get::<_, i64>(column).map(|count| count as usize);
            let mut stages = database
                .prepare_cached("SELECT json_quote(stage), count(*) FROM items GROUP BY stage")?;
            let mut people = database.prepare_cached("SELECT name, actions FROM people")?;
            let tally = |row: &rusqlite::Row| {
                Ok([count(row, 0)?, count(row, 1)?, count(row, 2)?, count(row, 3)?, count(row, 4)?])
            };
            let [panel, votes, approvals, pairs, agreeing] =
                database.query_row("SELECT * FROM tally", [], tally)?;
            let (agreement, approval) = (
                (pairs > 0).then(|| agreeing as f64 / pairs as f64),
                approvals as f64 / votes as f64,
            );
            let by_chance = approval.powi(2) + (1.0 - approval).powi(2);
            Ok(Progress {
                stages: stages
                    .query_map([], |row| Ok((json_column(row, 0)?, count(row, 1)?)))?
                    .collect::<Result<_, _>>()?,
                panel,
                votes,
                agreement,
                kappa: agreement
                    .filter(|_| by_chance < 1.0)
                    .map(|agreement| (agreement - by_chance) / (1.0 - by_chance)),
                people: people
                    .query_map([], |row| Ok((row.get(0)?, count(row, 1)?)))?
                    .collect::<Result<_, _>>()?,
            })
        })
    }
}

/// The stage that follows a vote which has just been recorded.
fn count_vote(database: &Connection, item: &Item, approve: bool) -> Result<Stage, Fault> {
    let query = "SELECT count(*), sum(approves = ?), (SELECT panel FROM tally) FROM actions WHERE item = ? AND version = ?";
    let (cast, alike, panel): (i64, i64, i64) =
        database.query_row(query, params![approve, item.id, item.version], |row| row.try_into())?;
    let update = "UPDATE tally SET votes = votes + 1, approvals = approvals + ?, pairs = pairs + ?, agreeing = agreeing + ?";
    database.execute(update, params![approve, cast - 1, alike - 1])?;
    let (approvals, rejections) =
        if approve { (alike, cast - alike) } else { (cast - alike, alike) };
    Ok(outcome(approvals, rejections, panel))
}

pub(super) fn outcome(approvals: i64, rejections: i64, panel: i64) -> Stage {
    match (2 * approvals > panel, 2 * rejections >= panel) {
        (true, _) => Stage::Admitted,
        (_, true) => Stage::Revise,
        _ => Stage::Vote,
    }
}

pub(super) fn item(database: &Connection, id: i64) -> Result<Item, Fault> {
    let query = "SELECT version, json_quote(stage), fixed, candidates, draft,
        (SELECT count(*) FROM media WHERE item = id AND NOT is_clip), EXISTS (SELECT 1 FROM media WHERE item = id AND is_clip)
        FROM items WHERE id = ?";
    let found = database.prepare_cached(query)?.query_row([id], |row| {
        let fixed: Fixed = json_column(row, 2)?;
        let noted =
            |key: &str, field: &str| fixed.extra.get(key)?.get(field)?.as_str().map(String::from);
        let objection = noted("checks", "objection")
            .map(|text| Comment { by: noted("checks", "judge_model").unwrap_or_default(), text });
        Ok(Item {
            id,
            version: row.get(0)?,
            stage: json_column(row, 1)?,
            pictures: row.get::<_, u32>(5)? as usize,
            has_clip: row.get(6)?,
            context: noted("source", "text").or(fixed.hint.clone()),
            candidates: json_column(row, 3)?,
            draft: json_column(row, 4)?,
            comments: objection.into_iter().collect(),
            name: fixed.id,
        })
    });
    let mut item =
        found.optional()?.ok_or_else(|| Error::invalid(format!("there is no item {id}")))?;
    let query = "SELECT person, action ->> 'comment' AS text FROM actions WHERE item = ? AND version < ? AND text <> '' ORDER BY rowid";
    for comment in database
        .prepare_cached(query)?
        .query_map([id, item.version], |row| Ok(Comment { by: row.get(0)?, text: row.get(1)? }))?
    {
        item.comments.push(comment?);
    }
    Ok(item)
}
