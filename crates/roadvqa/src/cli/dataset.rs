//! The flags of every command that reads a dataset.

use std::path::{Path, PathBuf};

use anyhow::Context;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use datasets::{Benchmark, Field, Format, ReadOptions, Sample};

use crate::output;

#[derive(clap::Args)]
#[command(next_help_heading = "Reading the dataset")]
pub(crate) struct DatasetFlags {
    /// The dataset's layout [default: recognised from the file]
    #[arg(long, value_parser = format_in(Format::ALL), ignore_case = true)]
    format: Option<Format>,
    /// The folder that picture and video paths start from [default: the dataset's]
    #[arg(long, value_name = "DIR")]
    image_root: Option<PathBuf>,
    /// The column or key that holds a field, as question=Frage; repeat for each
    #[arg(long = "column", value_name = "FIELD=NAME", value_parser = column)]
    columns: Vec<(Field, String)>,
    /// The number of the first option, where answers are positions
    #[arg(long, value_name = "0|1", value_parser = clap::value_parser!(u8).range(0..=1))]
    first_option: Option<u8>,
    /// The sheet of a workbook
    #[arg(long, value_name = "NAME")]
    sheet: Option<String>,
    /// The task of samples that name none
    #[arg(long, value_name = "NAME")]
    default_task: Option<String>,
    /// Spell tasks and categories as this paper does: roadscenevqa or safedrive228k
    #[arg(long, value_name = "NAME")]
    benchmark: Option<Benchmark>,
}

impl DatasetFlags {
    pub(crate) fn options(&self) -> ReadOptions {
        let mut options = ReadOptions::default();
        options.format = self.format;
        options.image_root = self.image_root.clone();
        options.columns = self.columns.clone();
        options.first_option = self.first_option.map(usize::from);
        options.sheet = self.sheet.clone();
        options.default_task = self.default_task.clone();
        options.benchmark = self.benchmark;
        options
    }

    /// The files that a dataset's records come from.
    pub(crate) fn files(&self, path: &Path) -> Vec<PathBuf> {
        datasets::files(path, &self.options())
    }

    /// Every sample that can be read. The others are named, and the dataset's warnings printed.
    pub(crate) fn read_all(&self, path: &Path) -> anyhow::Result<Vec<Sample>> {
        let mut opened = datasets::open(path, &self.options())?;
        let samples: Vec<_> = opened
            .by_ref()
            .filter_map(|sample| sample.map_err(|error| output::warn([error])).ok())
            .collect();
        output::warn(opened.warnings());
        anyhow::ensure!(!samples.is_empty(), "{} has no sample that can be read", path.display());
        Ok(samples)
    }
}

pub(crate) fn format_in(formats: &[Format]) -> impl TypedValueParser<Value = Format> + use<> {
    PossibleValuesParser::new(formats.iter().map(|format| format.name()))
        .try_map(|name| name.parse::<Format>())
}

fn column(text: &str) -> anyhow::Result<(Field, String)> {
    let (field, name) = text.split_once('=').context("write it as FIELD=NAME")?;
    Ok((field.parse()?, name.trim().to_owned()))
}
