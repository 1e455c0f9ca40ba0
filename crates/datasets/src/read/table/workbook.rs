//! xlsx workbooks. Cells are read as the text that the sheet shows.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fs::File;
use std::io::BufReader;
use std::path::Path;
use std::sync::Arc;

use calamine::{DataRef, Reader, Style, Xlsx, XlsxError};

use super::{HEADING_ROWS, HeadingSearch, Headings};
use crate::error::{Spot, quoted, quoted_list};
use crate::read::{Records, text};
use crate::record::Record;
use crate::{Error, Picture, Place, ReadOptions};

/// The most columns that a sheet can have.
const MAX_COLUMNS: u32 = 16_384;

type Workbook = Xlsx<BufReader<File>>;

/// The rows that have anything in them, by their number from 0.
type Sheet = BTreeMap<u32, Row>;

#[derive(Default)]
struct Row {
    /// By column. Only filled cells are held, so a stray one far away costs nothing.
    cells: BTreeMap<u32, String>,
    /// By column: a formula's failure, such as `#REF!`.
    errors: BTreeMap<u32, String>,
    /// Those that were pasted in it or over it, each with its column.
    pictures: Vec<(u32, Picture)>,
}

pub(in crate::read) fn records(
    path: &Path,
    options: &ReadOptions,
    warnings: &mut Vec<String>,
) -> Result<Records, Error> {
    let (name, mut sheet, heading_row) = find_table(path, options)?;
    let file: Arc<Path> = path.into();
    let place = move |row| Place::new(&file, Spot::SheetRow(Arc::clone(&name), u64::from(row) + 1));

    let cells = sheet.remove(&heading_row).unwrap_or_default().into_cells();
    let headings = Headings::new(&place(heading_row), cells, options)?;
    let rows = sheet.split_off(&heading_row);
    if let Some((&number, _)) =
        rows.iter().find(|(_, row)| row.cells.is_empty() && !row.pictures.is_empty())
    {
        let remedy = "a picture starts in a row without a question, and is not used; move its top corner into its row";
        warnings.push(format!("{}: {remedy}", place(number)));
    }
    Ok(Box::new(rows.into_iter().filter_map(move |(number, mut row)| {
        if let Some(error) = row.errors.values().next() {
            return Some(Err(place(number).error(format!("a cell holds the error {error}"))));
        }
        row.pictures.sort_by_key(|&(column, _)| column);
        let named = |(column, picture): (u32, Picture)| {
            (headings.names.get(column as usize).cloned().unwrap_or_default(), picture)
        };
        let (pictures, cells) = (row.pictures.drain(..).map(named).collect(), row.into_cells());
        (!headings.is_filler(&cells))
            .then(|| Ok(Record { pictures, ..headings.record(place(number), cells) }))
    })))
}

/// The one sheet that has questions: its name, its rows and the row of its headings.
fn find_table(path: &Path, options: &ReadOptions) -> Result<(Arc<str>, Sheet, u32), Error> {
    let damaged = |cause| Error::file(path, format!("it is damaged or not a workbook: {cause}"));
    let mut workbook = Workbook::new(BufReader::new(text::open_file(path)?)).map_err(damaged)?;
    let mut names = workbook.sheet_names();
    if let Some(wanted) = &options.sheet {
        let all = quoted_list(&names);
        names.retain(|name| name.to_lowercase() == wanted.to_lowercase());
        if names.is_empty() {
            return Err(Error::file(
                path,
                format!("it has no sheet {}, only {all}", quoted(wanted)),
            ));
        }
    }

    let mut search = HeadingSearch::new(options);
    let mut tables = Vec::new();
    for name in names {
        let sheet = match read_sheet(&mut workbook, &name) {
            Err(XlsxError::NotAWorksheet(_)) => continue,
            sheet => sheet.map_err(damaged)?,
        };
        let top = sheet.iter().take(HEADING_ROWS);
        let rated =
            top.filter_map(|(&number, row)| Some((search.rate(row.cells.values())?, number)));
        if let Some((rating, heading_row)) =
            rated.max_by_key(|&(rating, row)| (rating, Reverse(row)))
        {
            tables.push((rating, (Arc::from(name), sheet, heading_row)));
        }
    }

    // A sheet of notes may well have a cell that says "question", but no other heading beside it.
    if tables.iter().any(|&(rating, _)| rating > 1) {
        tables.retain(|&(rating, _)| rating > 1);
    }
    if tables.len() > 1 {
        let names = quoted_list(tables.iter().map(|(_, (name, ..))| name));
        let reason = format!("the sheets {names} all have questions; choose one with --sheet");
        return Err(Error::file(path, reason));
    }
    tables.pop().map(|(_, table)| table).ok_or_else(|| Error::file(path, search.why_not_found()))
}

fn read_sheet(workbook: &mut Workbook, name: &str) -> Result<Sheet, XlsxError> {
    let mut sheet = Sheet::new();
    let mut reader = workbook.worksheet_cells_reader(name)?;
    while let Some((cell, style)) = reader.next_cell_with_style_id()? {
        let (row, column) = cell.get_position();
        match cell.get_value() {
            DataRef::Empty => {}
            DataRef::Error(error) => {
                _ = sheet.entry(row).or_default().errors.insert(column, error.to_string())
            }
            value => {
                let text = shown(value, reader.styles().get(style));
                sheet.entry(row).or_default().cells.insert(column, text);
            }
        }
    }
    drop(reader);

    // Libraries store a text that starts with `=` as a formula that has no result.
    let mut reader = workbook.worksheet_cells_reader(name)?;
    while let Some(cell) = reader.next_cell_with_formula()? {
        if let (Some(formula), DataRef::Empty) = (cell.formula, cell.value) {
            let (row, column) = cell.pos;
            sheet.entry(row).or_default().cells.insert(column, format!("={formula}"));
        }
    }
    drop(reader);

    for picture in
        workbook.pictures_with_metadata().into_iter().filter(|picture| picture.sheet_name == name)
    {
        let row = sheet.entry(picture.row).or_default();
        // A picture that is placed in a cell leaves an error there, for older programs.
        row.errors.remove(&picture.col);
        row.pictures.push((picture.col, Picture::Embedded(picture.data.into())));
    }

    // A cell that is merged downwards, such as one picture beside several questions, is each row's.
    for merged in workbook.merge_cells_by_sheet_name(name)? {
        let (top, column) = merged.start;
        let text = sheet.get(&top).and_then(|row| row.cells.get(&column)).cloned();
        let rows = top..=merged.end.0.max(top);
        let mut pictures = Vec::new();
        for (_, row) in sheet.range_mut(rows.clone()) {
            pictures.extend(row.pictures.extract_if(.., |(own, _)| *own == column));
        }
        for (_, row) in sheet.range_mut(rows) {
            row.cells.extend(text.clone().map(|text| (column, text)));
            row.pictures.extend(pictures.iter().cloned());
        }
    }
    Ok(sheet)
}

fn shown(value: &DataRef, style: Option<&Style>) -> String {
    let format = style.and_then(|style| style.number_format.as_ref());
    let is_percentage = format.is_some_and(|format| format.format_code.ends_with("0%"));
    match value {
        DataRef::Float(number) if is_percentage => format!("{}%", rounded(number * 100.0)),
        DataRef::Float(number) => rounded(*number).to_string(),
        DataRef::Int(number) => number.to_string(),
        DataRef::Bool(truth) => truth.to_string().to_uppercase(),
        DataRef::SharedString(text) => (*text).to_owned(),
        DataRef::String(text) | DataRef::DateTimeIso(text) | DataRef::DurationIso(text) => {
            text.clone()
        }
        DataRef::DateTime(stamp) => {
            let (year, month, day, hour, minute, second, _) = stamp.to_ymd_hms_milli();
            let date = format!("{year}-{month:02}-{day:02}");
            match (hour, minute, second) {
                (_, _, 0) if stamp.as_f64() < 1.0 => format!("{hour:02}:{minute:02}"),
                _ if stamp.as_f64() < 1.0 => format!("{hour:02}:{minute:02}:{second:02}"),
                (0, 0, 0) => date,
                _ => format!("{date} {hour:02}:{minute:02}:{second:02}"),
            }
        }
        DataRef::Error(_) | DataRef::Empty => String::new(),
    }
}

/// To the 15 digits that a spreadsheet shows, so that 7% is not 7.000000000000001%.
fn rounded(number: f64) -> f64 {
    format!("{number:.14e}").parse().unwrap_or(number)
}

impl Row {
    fn into_cells(self) -> Vec<String> {
        let mut cells = Vec::new();
        for (column, text) in self.cells.into_iter().filter(|&(column, _)| column < MAX_COLUMNS) {
            cells.resize(column as usize, String::new());
            cells.push(text);
        }
        cells
    }
}
