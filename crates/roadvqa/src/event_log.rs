use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use road_scene::watch::{Event, Summary};
use serde_json::{Value, json};

use crate::Error;
use crate::table::{Format, csv_header, csv_line, json_line};

const COLUMNS: [&str; 19] = [
    "event", "seconds", "clock", "track", "label", "place", "heading", "colour", "x0", "y0", "x1",
    "y1", "question", "value", "status", "text", "rule", "document", "section",
];

/// A watch's events in a `.csv` or `.jsonl` file. Each is written as it comes, so a kill loses none.
#[derive(Debug)]
pub struct EventLog {
    path: PathBuf,
    file: File,
    format: Format,
}

impl EventLog {
    /// Refuses a name that says no format, or a place that cannot be written.
    pub fn check(path: &Path) -> Result<(), Error> {
        Format::of(path)?;
        Ok(safekeep::check_writable(path).map(drop)?)
    }

    /// Starts the file, in place of any that is there.
    pub fn create(path: &Path) -> Result<Self, Error> {
        let format = Format::of(path)?;
        safekeep::write(
            path,
            if format == Format::Csv { csv_header(COLUMNS.map(Value::from)) } else { Vec::new() },
        )?;
        let file = File::options().append(true).open(path).map_err(|cause| failed(path, &cause))?;
        Ok(Self { path: path.to_owned(), file, format })
    }

    /// Adds a row.
    pub fn add(&mut self, event: &Event) -> Result<(), Error> {
        let mut row = json!(event);
        if self.format == Format::Csv {
            for (edge, name) in ["x0", "y0", "x1", "y1"].into_iter().enumerate() {
                row[name] = json!(row["box"][edge].as_f64().map(|pixel| pixel as i64));
            }
            let source = event.passages.first();
            (row["document"], row["section"]) = (
                json!(source.map(|passage| &passage.document)),
                json!(source.map(|passage| &passage.heading)),
            );
        }
        self.write(&row)
    }

    /// Adds the totals: in CSV, a row with the event `count` for each class.
    pub fn finish(mut self, summary: &Summary) -> Result<(), Error> {
        let totals = json!(summary);
        if self.format == Format::JsonLines {
            return self.write(&totals);
        }
        let row = |(label, count)| json!({"event": "count", "seconds": totals["seconds"], "label": label, "value": count});
        summary.counts.iter().map(row).try_for_each(|row| self.write(&row))
    }

    fn write(&mut self, row: &Value) -> Result<(), Error> {
        let line = if self.format == Format::Csv {
            csv_line(COLUMNS.map(|column| row[column].clone()))
        } else {
            json_line(row)
        };
        self.file.write_all(&line).map_err(|cause| failed(&self.path, &cause))
    }
}

fn failed(path: &Path, cause: &io::Error) -> Error {
    vlm_api::Error::other(format!("cannot write {}: {cause}", path.display())).into()
}
