//! Opens a dataset as a stream of samples. Each format's module only finds records.

mod cursor;
mod json;
mod text;

use std::path::{Path, PathBuf};
use std::{fmt, iter, vec};

use crate::error::quoted_list;
use crate::record::{Builder, Record};
use crate::{Benchmark, Error, Field, Format, Place, Sample};

/// How to read a dataset. Error messages call these by the flags of the same names.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct ReadOptions {
    /// The layout. By default it is recognised from the file.
    pub format: Option<Format>,
    /// The folder that picture and video paths start from. By default it is the dataset's own
    /// folder, or where the benchmark is known to keep its pictures.
    pub image_root: Option<PathBuf>,
    /// Which column or key holds which field, where it has none of the usual names. `outer.inner`
    /// reaches a nested key. Pictures, options and answers may each take several columns.
    pub columns: Vec<(Field, String)>,
    /// The number of the first option, where answers are positions: 0 or 1.
    pub first_option: Option<usize>,
    /// The sheet of a workbook. By default it is the only one that has questions.
    pub sheet: Option<String>,
    /// The task of samples that name none.
    pub task: Option<String>,
    /// Spells tasks and categories as this benchmark's paper does.
    pub benchmark: Option<Benchmark>,
}

/// A dataset's samples, read as they are asked for.
///
/// A bad record is an error item, and the stream goes on after it. Where a file is so damaged
/// that the next record cannot be found, the error is that file's last item.
pub struct Samples {
    path: PathBuf,
    records: Records,
    builder: Builder,
    pending: vec::IntoIter<Sample>,
    place: Option<Place>,
    warnings: Vec<String>,
    has_started: bool,
    has_ended: bool,
}

type Records = Box<dyn Iterator<Item = Result<Record, Error>> + Send>;

/// Opens a dataset: a file, or a folder for the formats that take one.
pub fn open(path: impl AsRef<Path>, options: &ReadOptions) -> Result<Samples, Error> {
    let path = path.as_ref();
    let warnings = Vec::new();
    let records = match options.format.unwrap_or(Format::Jsonl) {
        Format::Jsonl | Format::Llava | Format::InternVl => json::records(path)?,
        other => return Err(Error::file(path, format!("{other} cannot be read"))),
    };
    Ok(Samples {
        path: path.to_owned(),
        records,
        builder: Builder::new(options.clone()),
        pending: Vec::new().into_iter(),
        place: None,
        warnings,
        has_started: false,
        has_ended: false,
    })
}

impl Samples {
    /// Where the latest sample came from.
    pub fn place(&self) -> Option<&Place> {
        self.place.as_ref()
    }

    /// What the user should know about the dataset as a whole, such as that it lacks its pictures.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    /// What only shows once every record has been seen.
    fn last_error(&self) -> Option<Error> {
        if !self.has_started {
            return Some(Error::file(&self.path, "it holds no samples"));
        }
        let unseen = self.builder.unseen_columns();
        (!unseen.is_empty()).then(|| {
            let names = quoted_list(unseen);
            Error::file(&self.path, format!("no record has what --column names: {names}"))
        })
    }
}

impl Iterator for Samples {
    type Item = Result<Sample, Error>;

    fn next(&mut self) -> Option<Self::Item> {
        while !self.has_ended {
            if let Some(sample) = self.pending.next() {
                return Some(Ok(sample));
            }
            let Some(record) = self.records.next() else {
                self.has_ended = true;
                return self.last_error().map(Err);
            };
            self.has_started = true;
            let samples = record.inspect_err(|_| self.builder.skip()).and_then(|record| {
                self.place = Some(record.place.clone());
                self.builder.build(record)
            });
            match samples {
                Ok(samples) => self.pending = samples.into_iter(),
                Err(error) => return Some(Err(error)),
            }
        }
        None
    }
}

impl fmt::Debug for Samples {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Samples").field("path", &self.path).finish_non_exhaustive()
    }
}

/// Calls `next` until it has no more or fails. The failure is the last item.
fn until_error<T>(
    mut next: impl FnMut() -> Result<Option<T>, Error>,
) -> impl Iterator<Item = Result<T, Error>> {
    let mut has_ended = false;
    iter::from_fn(move || {
        let item = if has_ended { None } else { next().transpose() };
        has_ended = !matches!(item, Some(Ok(_)));
        item
    })
}
