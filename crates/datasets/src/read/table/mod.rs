//! Tables: finds the row of headings, and names each later row's cells by it.

pub(super) mod delimited;
mod rows;
mod shared_pictures;
#[cfg(feature = "xlsx")]
pub(super) mod workbook;

use std::collections::HashSet;

use serde_json::Value;

use crate::error::{quoted, quoted_list};
use crate::formula::unguard;
use crate::record::{Record, fold, is_known_heading};
use crate::{Error, Field, Place, ReadOptions};

/// How far down the headings are looked for, below any title and notes.
const HEADING_ROWS: usize = 50;
/// A longer cell is no heading. This spares the search from reading through embedded pictures.
const MAX_HEADING_BYTES: usize = 200;

/// Rates rows by how much they look like the row of headings.
struct HeadingSearch {
    questions: Vec<String>,
    mapped: Vec<String>,
    /// The widest row seen, to show the user if no headings are found.
    widest: Vec<String>,
}

impl HeadingSearch {
    fn new(options: &ReadOptions) -> Self {
        const ASKING: [Field; 2] = [Field::Question, Field::Conversations];
        let mapped = options.columns.iter().map(|(field, name)| (field, fold(name)));
        let asking = mapped.clone().filter(|(field, _)| ASKING.contains(field));
        let mut questions: Vec<_> = asking.map(|(_, name)| name).collect();
        if questions.is_empty() {
            questions.extend(ASKING.into_iter().flat_map(Field::headings).map(str::to_owned));
        }
        Self { questions, mapped: mapped.map(|(_, name)| name).collect(), widest: Vec::new() }
    }

    /// How many of the cells name a field, if one of them names the question.
    fn rate(&mut self, cells: impl Iterator<Item = impl AsRef<str>>) -> Option<usize> {
        let is_short = |cell: &str| (1..=MAX_HEADING_BYTES).contains(&cell.len());
        let cells = cells.filter(|cell| is_short(cell.as_ref()));
        let cells: Vec<_> = cells.map(|cell| cell.as_ref().to_owned()).collect();
        let folded: Vec<_> = cells.iter().map(|cell| fold(cell)).collect();
        if cells.len() > self.widest.len() {
            self.widest = cells;
        }
        let known =
            folded.iter().filter(|cell| is_known_heading(cell) || self.mapped.contains(cell));
        folded.iter().any(|cell| self.questions.contains(cell)).then(|| known.count())
    }

    fn why_not_found(&self) -> String {
        format!(
            "no column is headed {} in the first {HEADING_ROWS} rows (found {}); \
             say which holds the questions with --column question=NAME",
            quoted(&self.questions[0]),
            quoted_list(&self.widest)
        )
    }
}

struct Headings {
    /// The row as it stands, to know it again where two tables were joined.
    cells: Vec<String>,
    names: Vec<String>,
}

impl Headings {
    fn new(place: &Place, cells: Vec<String>, options: &ReadOptions) -> Result<Self, Error> {
        let names: Vec<_> = cells.iter().map(|cell| unguard(cell.trim()).to_owned()).collect();
        let mut seen = HashSet::new();
        for name in names.iter().filter(|name| !name.is_empty()) {
            let folded = fold(name);
            if !seen.insert(if is_known_heading(&folded) { folded } else { name.clone() }) {
                return Err(place.error(format!("two columns are headed {}", quoted(name))));
            }
        }
        let headings = Self { cells, names };
        match options.columns.iter().find(|(_, name)| headings.position(name).is_none()) {
            None => Ok(headings),
            Some((_, name)) => {
                let (name, names) = (quoted(name), quoted_list(&headings.names));
                Err(place.error(format!("--column names {name}, but the headings are {names}")))
            }
        }
    }

    fn position(&self, name: &str) -> Option<usize> {
        let wanted = fold(name);
        self.names.iter().position(|name| fold(name) == wanted)
    }

    fn is_filler(&self, cells: &[String]) -> bool {
        cells == self.cells || cells.iter().all(|cell| cell.trim().is_empty())
    }

    /// Names the cells. An empty one is null, and one under no heading is named by its column.
    fn record(&self, place: Place, mut cells: Vec<String>) -> Record {
        cells.resize(cells.len().max(self.names.len()), String::new());
        let named = cells.iter().enumerate().filter_map(|(column, cell)| {
            let value = match unguard(cell.trim()) {
                "" => Value::Null,
                text => text.into(),
            };
            match self.names.get(column).filter(|name| !name.is_empty()) {
                Some(name) => Some((name.clone(), value)),
                None if value.is_null() => None,
                None => Some((format!("column_{}", column + 1), value)),
            }
        });
        Record::row(place, named.collect())
    }
}
