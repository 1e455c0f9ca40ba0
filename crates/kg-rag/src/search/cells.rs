//! Narrows a table's row of figures to the cells that a question asks for.

use std::collections::BTreeSet;

use super::texts::Texts;
use crate::words::{self, Term};

const NOTE_MARKS: [char; 3] = ['†', '‡', '*'];

struct Cell {
    column: String,
    value: String,
}

/// A passage's prose. Of a row of figures, only its name and the cells in the columns that are asked for.
pub(super) fn prose(texts: &Texts, passage: usize, asked: &[Term]) -> String {
    let Some((name, mut cells)) = row_of_figures(texts, passage) else {
        return texts.get(passage).prose.to_string();
    };
    let matched = |cell: &Cell| -> BTreeSet<Term> {
        words::terms(&cell.column).into_iter().filter(|term| asked.contains(term)).collect()
    };
    let matches: Vec<_> = cells.iter().map(matched).collect();
    cells.retain(|cell| {
        let own = matched(cell);
        !matches.iter().any(|other| other.len() > own.len() && other.is_superset(&own))
    });
    let units = units(texts, passage);
    let cells = cells.iter().map(|Cell { column, value }| {
        let unit = units.iter().find(|unit| unit.column == *column);
        format!("{column}: {}", unit.map_or(value.clone(), |unit| with_unit(value, &unit.value)))
    });
    format!("{name} – {}", cells.collect::<Vec<_>>().join("; "))
}

/// The footnotes under a table that the asked cells of this row point to.
pub(super) fn notes(texts: &Texts, row: usize, asked: &[Term]) -> Vec<usize> {
    let corpus = texts.corpus;
    let Some(head) = head(texts, row) else { return Vec::new() };
    let prose = prose(texts, row, asked);
    let marks: Vec<&str> = prose.split(|c| !NOTE_MARKS.contains(&c)).collect();
    let mut notes = Vec::new();
    let below = row..corpus.chunk_of(row).passages.end;
    for passage in below.skip_while(|&passage| corpus.passages[passage].lead == Some(head)) {
        let note = &texts.get(passage).prose;
        let mark = &note[..note.len() - note.trim_start_matches(NOTE_MARKS).len()];
        if mark.is_empty() {
            break;
        }
        notes.extend(marks.contains(&mark).then_some(passage));
    }
    notes
}

/// The table's first row of figures, unless the question names `row`. A table starts with its usual case, and a row
/// that was found by its columns alone may be for anyone.
pub(super) fn usual_row(texts: &Texts, row: usize, asked: &[Term]) -> Option<usize> {
    let (name, _) = row_of_figures(texts, row)?;
    if words::terms(&name).iter().any(|term| asked.contains(term)) {
        return None;
    }
    (head(texts, row)? + 1..row).find(|&other| is_row_of_figures(texts, other))
}

/// The head of a table is the only lead-in that has no words of its own.
fn head(texts: &Texts, row: usize) -> Option<usize> {
    let passages = &texts.corpus.passages;
    passages[row].lead.filter(|&lead| !passages[lead].searchable)
}

pub(super) fn is_row_of_figures(texts: &Texts, passage: usize) -> bool {
    row_of_figures(texts, passage).is_some()
}

/// A row's first cell and the others, if those are all figures.
fn row_of_figures(texts: &Texts, row: usize) -> Option<(String, Vec<Cell>)> {
    let mut cells = cells(texts, row);
    let is_figure = |cell: &Cell| cell.value.starts_with(|c: char| !c.is_alphabetic());
    let is_of_figures = cells.len() > 2 && cells[1..].iter().all(is_figure);
    is_of_figures.then(|| (cells.remove(0).value, cells))
}

/// The row under the head, if it gives the columns' units.
fn units(texts: &Texts, row: usize) -> Vec<Cell> {
    let mut cells = head(texts, row).map_or(Vec::new(), |head| cells(texts, head + 1));
    let is_unit =
        |cell: &Cell| !cell.value.contains(char::is_numeric) && words::count(&cell.value) <= 2;
    let repeats = cells.windows(2).any(|pair| pair[0].value == pair[1].value);
    if !(repeats && cells[1..].iter().all(is_unit)) {
        cells.clear();
    }
    cells
}

/// "60 (96)" in "mph (km/h)" is "60 mph (96 km/h)".
fn with_unit(value: &str, unit: &str) -> String {
    match value.split_once(" (").zip(unit.split_once(" (")) {
        Some(((first, second), (first_unit, second_unit))) => {
            format!("{first} {first_unit} ({} {second_unit}", second.trim_end_matches(')'))
        }
        None => format!("{value} {unit}"),
    }
}

/// Takes a row's prose apart again at its columns' names. Empty if the passage is no row.
fn cells(texts: &Texts, row: usize) -> Vec<Cell> {
    let Some(head) = head(texts, row) else { return Vec::new() };
    let (head, row) = (texts.get(head), texts.get(row));
    let columns = head.text.split('|').map(|name| name.trim().trim_matches(['*', '_']));
    let mut cells = Vec::new();
    let mut rest = &*row.prose;
    for column in columns.rev().filter(|column| !column.is_empty()) {
        let start = format!("{column}: ");
        let parts = rest.rsplit_once(&format!("; {start}"));
        if let Some((before, value)) = parts.or_else(|| Some(("", rest.strip_prefix(&start)?))) {
            cells.push(Cell { column: column.to_owned(), value: value.to_owned() });
            rest = before;
        }
    }
    cells
        .extend((!rest.is_empty()).then(|| Cell { column: String::new(), value: rest.to_owned() }));
    cells.reverse();
    cells
}
