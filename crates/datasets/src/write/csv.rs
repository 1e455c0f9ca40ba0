//! Samples as a CSV table that is safe to open in a spreadsheet.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Seek, Write};

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::media::Files;
use crate::formula::guard;
use crate::record::{EXTRA_COLUMN, fold, is_known_heading, list_literal};
use crate::sample::letters;
use crate::{Error, Sample};

/// Any further keys share one column, or rows with keys of their own would make a huge table.
const MAX_EXTRA_COLUMNS: usize = 100;

/// The columns are known only once every sample is seen, so rows wait in a temporary file.
#[derive(Debug)]
pub(super) struct Table {
    rows: BufWriter<File>,
    used: BTreeSet<Column>,
    extra_names: Vec<String>,
    is_ascii: bool,
}

/// In the order in which they are written.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
enum Column {
    Id,
    Question,
    Hint,
    Images,
    Video,
    Regions,
    Option(char),
    Answers,
    Task,
    Category,
    Scene,
    Extra(usize),
    OtherExtras,
}

impl Table {
    pub(super) fn new() -> Result<Self, Error> {
        Ok(Self {
            rows: BufWriter::new(tempfile::tempfile().map_err(Error::io(&std::env::temp_dir()))?),
            used: BTreeSet::from([Column::Id, Column::Question, Column::Answers]),
            extra_names: Vec::new(),
            is_ascii: true,
        })
    }

    pub(super) fn add(&mut self, sample: &Sample, files: Files) -> io::Result<()> {
        let regions = (!sample.regions.is_empty()).then(|| json!(sample.regions).to_string());
        let fields = [
            (Column::Id, Some(sample.id.clone())),
            (Column::Question, Some(sample.question.clone())),
            (Column::Hint, sample.hint.clone()),
            (Column::Images, list_cell(&files.images)),
            (Column::Video, files.video),
            (Column::Regions, regions),
            (Column::Answers, answers_cell(sample)),
            (Column::Task, sample.task.clone()),
            (Column::Category, sample.category.clone()),
            (Column::Scene, sample.scene.clone()),
        ];
        let mut row: Vec<_> =
            fields.into_iter().filter_map(|(column, cell)| Some((column, cell?))).collect();
        row.extend(letters().map(Column::Option).zip(sample.options.iter().cloned()));
        self.add_extra(&mut row, &sample.extra);

        self.used.extend(row.iter().map(|(column, _)| column));
        // A lone column A is not read as options.
        self.used.extend((!sample.options.is_empty()).then_some(Column::Option('B')));
        self.is_ascii &= row.iter().all(|(_, cell)| cell.is_ascii());
        super::write_line(&mut self.rows, &row)
    }

    /// Gives a key a column of its own only if it would be read back from there as it is.
    fn add_extra(&mut self, row: &mut Vec<(Column, String)>, extra: &Map<String, Value>) {
        let is_plain = |text: &str| !text.is_empty() && text.trim() == text && !text.contains('\r');
        let mut others = Map::new();
        for (key, value) in extra {
            let is_free = is_plain(key) && key != EXTRA_COLUMN && !is_known_heading(&fold(key));
            if let Some(text) = value.as_str().filter(|text| is_free && is_plain(text))
                && let Some(column) = self.extra_column(key)
            {
                row.push((column, text.to_owned()));
            } else {
                others.insert(key.clone(), value.clone());
            }
        }
        if !others.is_empty() {
            row.push((Column::OtherExtras, Value::Object(others).to_string()));
        }
    }

    fn extra_column(&mut self, key: &str) -> Option<Column> {
        if !self.extra_names.iter().any(|name| name == key)
            && self.extra_names.len() < MAX_EXTRA_COLUMNS
        {
            self.extra_names.push(key.to_owned());
            self.is_ascii &= key.is_ascii();
        }
        self.extra_names.iter().position(|name| name == key).map(Column::Extra)
    }

    pub(super) fn write(self, mut out: impl Write) -> io::Result<()> {
        // Excel takes a file without this mark for the system's legacy encoding.
        if !self.is_ascii {
            out.write_all("\u{feff}".as_bytes())?;
        }
        let mut csv = csv::Writer::from_writer(out);
        let headings = self.used.iter().map(|&column| heading(column, &self.extra_names));
        csv.write_record(headings.map(|heading| guard(&heading).into_owned()))?;

        let mut rows = self.rows.into_inner()?;
        rows.rewind()?;
        for line in BufReader::new(rows).lines() {
            let row: Vec<(Column, String)> = serde_json::from_str(&line?)?;
            let row = BTreeMap::from_iter(row);
            let cells = self.used.iter().map(|column| row.get(column).map_or("", String::as_str));
            csv.write_record(cells.map(|cell| guard(cell.trim()).into_owned()))?;
        }
        csv.flush()
    }
}

fn heading(column: Column, extra_names: &[String]) -> String {
    match column {
        Column::Option(letter) => letter.to_string(),
        Column::Extra(position) => extra_names[position].clone(),
        Column::OtherExtras => EXTRA_COLUMN.to_owned(),
        field => format!("{field:?}").to_lowercase(),
    }
}

/// A lone text stands as it is, unless it would be read as a list.
fn list_cell(texts: &[String]) -> Option<String> {
    match texts {
        [] => None,
        [text] if list_literal(text).is_none() => Some(text.clone()),
        texts => Some(json!(texts).to_string()),
    }
}

fn answers_cell(sample: &Sample) -> Option<String> {
    let joined = sample.answers.join(", ");
    let reads_as_an_option = sample.options.iter().any(|option| fold(option) == fold(&joined));
    if sample.options.is_empty() || reads_as_an_option {
        return list_cell(&sample.answers);
    }
    Some(joined)
}
