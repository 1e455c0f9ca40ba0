//! CSV files as people save them, and VLMEvalKit's TSV.

use std::path::Path;

use super::rows::{Dialect, Rows};
use super::shared_pictures::SharedPictures;
use super::{HEADING_ROWS, HeadingSearch, Headings, MAX_HEADING_BYTES};
use crate::read::{Records, until_error};
use crate::record::Record;
use crate::{Error, Place, ReadOptions, paths};

/// How a file's table is laid out.
#[derive(Clone, Copy)]
pub(super) struct Layout {
    dialect: Dialect,
    rows_above_headings: usize,
}

impl Layout {
    /// The rows below the headings.
    pub(super) fn rows(self, path: &Path) -> Result<Rows, Error> {
        Rows::open(path, self.dialect, self.rows_above_headings + 1)
    }
}

struct Table {
    rows: Rows,
    headings: Headings,
    shared: Option<SharedPictures>,
}

pub(in crate::read) fn records(path: &Path, options: &ReadOptions) -> Result<Records, Error> {
    let mut layout = find_layout(path, options)?;
    layout.dialect.is_plain =
        layout.dialect.separator == b'\t' && has_a_row_a_line(path, layout.rows_above_headings)?;
    let mut rows = Rows::open(path, layout.dialect, layout.rows_above_headings)?;
    let place = rows.advance()?.ok_or_else(|| Error::file(path, "it changed while being read"))?;
    let headings = Headings::new(&place, rows.texts(&place)?, options)?;
    let shared = SharedPictures::new(path, layout, &headings);

    let mut table = Table { rows, headings, shared };
    let records = until_error(move || Ok(table.rows.advance()?.map(|place| table.record(place))));
    Ok(Box::new(records.filter_map(|record| record.flatten().transpose())))
}

/// Picks the separator and the row under which the most headings are known.
fn find_layout(path: &Path, options: &ReadOptions) -> Result<Layout, Error> {
    let separators = if paths::extension(path) == "tsv" { b"\t,;|" } else { b",;\t|" };
    let mut search = HeadingSearch::new(options);
    let mut best: Option<(usize, Layout)> = None;
    for &separator in separators {
        let dialect = Dialect { separator, is_plain: false };
        let mut rows = Rows::open(path, dialect, 0)?;
        for rows_above_headings in 0..HEADING_ROWS {
            // Under the wrong separator a good file can look broken, so an error only ends the try.
            let Ok(Some(_)) = rows.advance() else { break };
            let cells = rows.cells.iter().filter(|cell| cell.len() <= MAX_HEADING_BYTES);
            if let Some(rating) = search.rate(cells.map(String::from_utf8_lossy))
                && best.is_none_or(|(best, _)| rating > best)
            {
                best = Some((rating, Layout { dialect, rows_above_headings }));
            }
        }
    }
    best.map(|(_, layout)| layout).ok_or_else(|| Error::file(path, search.why_not_found()))
}

/// Whether every line has as many tabs as the headings, so that no quote is needed to hold a row together.
fn has_a_row_a_line(path: &Path, rows_above_headings: usize) -> Result<bool, Error> {
    let mut rows =
        Rows::open(path, Dialect { separator: b'\t', is_plain: true }, rows_above_headings + 1)?;
    let width = rows.cells.len();
    loop {
        match rows.advance() {
            Ok(None) => return Ok(width > 1),
            Ok(Some(_))
                if rows.cells.len() == width || rows.cells.as_slice().trim_ascii().is_empty() => {}
            _ => return Ok(false),
        }
    }
}

impl Table {
    /// The latest row as a record, unless it is blank.
    fn record(&mut self, place: Place) -> Result<Option<Record>, Error> {
        let mut cells = self.rows.texts(&place)?;
        if self.headings.is_filler(&cells) {
            return Ok(None);
        }

        // A cell too many or too few shifts the rest under the wrong headings.
        let names = &self.headings.names;
        let named = names.iter().rposition(|name| !name.is_empty()).map_or(0, |last| last + 1);
        if !(named..=names.len()).contains(&cells.len()) {
            return Err(place.error(format!(
                "the row has {} cells under {} headings; keep empty cells, and put quotes \
                 directly around a text that holds the separator",
                cells.len(),
                names.len()
            )));
        }
        if let Some(shared) = &mut self.shared {
            shared.fill_in(&mut cells, &place)?;
        }
        Ok(Some(self.headings.record(place, cells)))
    }
}
