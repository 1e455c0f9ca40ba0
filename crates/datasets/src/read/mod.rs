//! Opens a dataset as a stream of samples. Each format's module only finds records.

mod benchmarks;
mod cursor;
mod detect;
mod json;
#[cfg_attr(not(feature = "parquet"), path = "no_parquet.rs")]
mod parquet;
mod table;
mod text;

use std::path::{Path, PathBuf};
use std::{fmt, fs, iter, vec};

use self::benchmarks::{coda_lm, drivelm, internvl, lingoqa, nuscenes_qa, vqav2};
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
    pub default_task: Option<String>,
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

/// What a pass over a dataset reports as it goes.
#[derive(Debug)]
#[non_exhaustive]
pub enum Event<'a> {
    /// One more record has been read.
    Progress,
    /// A bad record is being left out.
    Skipped(&'a Error),
    /// One of [`Samples::warnings`].
    Warning(&'a str),
}

type Records = Box<dyn Iterator<Item = Result<Record, Error>> + Send>;

/// Opens a dataset: a file, one of CODA-LM's split folders, or a folder of Parquet shards.
///
/// `data/train` also stands for the shards `data/train-*.parquet`.
pub fn open(path: impl AsRef<Path>, options: &ReadOptions) -> Result<Samples, Error> {
    let path = path.as_ref();
    let format = match options.format {
        Some(format) => format,
        None => detect::format(path)?,
    };
    let root = options.image_root.as_deref();
    let mut warnings = Vec::new();
    let records = match format {
        Format::Jsonl | Format::Llava => json::records(path)?,
        Format::InternVl => internvl::records(path, root)?,
        Format::Csv | Format::Tsv => table::delimited::records(path, options)?,
        #[cfg(feature = "xlsx")]
        Format::Xlsx => table::workbook::records(path, options, &mut warnings)?,
        #[cfg(not(feature = "xlsx"))]
        Format::Xlsx => return Err(Error::not_built(path, "xlsx")),
        Format::Parquet => parquet::records(path)?,
        Format::CodaLm => coda_lm::records(path, root)?,
        Format::DriveLm => drivelm::records(path)?,
        Format::LingoQa => lingoqa::records(path)?,
        Format::NuScenesQa => nuscenes_qa::records(path, root, &mut warnings)?,
        Format::VqaV2 => vqav2::records(path, root, &mut warnings)?,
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

/// The files that [`open`] takes the records from: `path`, or what it holds, lists or has beside it.
pub fn files(path: &Path, options: &ReadOptions) -> Vec<PathBuf> {
    let others = match options.format.or_else(|| detect::format(path).ok()) {
        Some(Format::InternVl) => internvl::listed_files(path),
        Some(Format::Parquet | Format::LingoQa) => parquet::shards(path).unwrap_or_default(),
        Some(Format::CodaLm) => coda_lm::annotation_files(path).unwrap_or_default(),
        Some(Format::VqaV2) => vec![vqav2::annotations_beside(path)],
        _ => Vec::new(),
    };
    [path.to_owned()].into_iter().chain(others).filter(|file| file.is_file()).collect()
}

impl Samples {
    /// Where the latest sample came from.
    pub fn place(&self) -> Option<&Place> {
        self.place.as_ref()
    }

    /// What the user should know about the dataset as a whole, such as that it lacks its pictures.
    ///
    /// Columns that were left unused are named once the last sample has been read.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    /// Hands each good sample to `visit`, reports the rest, and returns how many those were.
    pub(crate) fn visit(
        mut self,
        on_event: &mut dyn FnMut(Event),
        mut visit: impl FnMut(Sample) -> Result<(), Error>,
    ) -> Result<u64, Error> {
        let mut skipped = 0;
        for item in &mut self {
            on_event(Event::Progress);
            match item {
                Ok(sample) => visit(sample)?,
                Err(error) => {
                    skipped += 1;
                    on_event(Event::Skipped(&error));
                }
            }
        }
        self.warnings.iter().for_each(|warning| on_event(Event::Warning(warning)));
        Ok(skipped)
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
                let named = |warning| format!("{}: {warning}", self.path.display());
                self.warnings.extend(self.builder.warnings.drain(..).map(named));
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

/// What a folder holds, by name, without hidden files such as the `._` copies that macOS leaves.
fn entries(folder: &Path) -> Result<Vec<PathBuf>, Error> {
    let listing = fs::read_dir(Path::new(".").join(folder)).map_err(Error::io(folder))?;
    let mut paths = Vec::new();
    for entry in listing {
        let name = entry.map_err(Error::io(folder))?.file_name();
        if !name.as_encoded_bytes().starts_with(b".") {
            paths.push(folder.join(name));
        }
    }
    paths.sort();
    Ok(paths)
}

/// The records of a file, or the one error that kept it from opening.
fn records_or_error(opened: Result<Records, Error>) -> Records {
    opened.unwrap_or_else(|error| Box::new(iter::once(Err(error))))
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
