//! Several runs over one dataset, side by side.

mod table;

use std::path::{Path, PathBuf};

use serde::Serialize;

pub use self::table::TableFormat;
use crate::folder::judge_log;
use crate::run::Record;
use crate::scores::Sheet;
use crate::{Dataset, Error, OnEvent, ReportOptions, Scores};

/// The scores of some runs, each paired sample by sample with a baseline's.
///
/// ```no_run
/// use vqa_eval::{Comparison, Dataset, TableFormat};
///
/// let dataset = Dataset::open("test.jsonl", &Default::default())?;
/// let comparison = Comparison::new(&dataset, &["runs/plain", "runs/tuned"], &Default::default(), &mut |_| {})?;
/// print!("{}", comparison.table(TableFormat::Latex, &[], false));
/// # Ok::<(), vqa_eval::Error>(())
/// ```
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Comparison {
    /// In the order given, after a baseline that is not among them.
    pub runs: Vec<ComparedRun>,
}

/// One run of a [`Comparison`].
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct ComparedRun {
    /// Its folder, without the start that all the runs' have in common.
    pub name: String,
    /// With its differences from the baseline, unless it is the baseline.
    pub scores: Scores,
}

impl Comparison {
    /// Scores the runs in these folders. The baseline is that of `options`, or else the first run.
    ///
    /// No report is written, and a run that is under way counts with the answers that it has.
    pub fn new(
        dataset: &Dataset,
        folders: &[impl AsRef<Path>],
        options: &ReportOptions,
        on_event: OnEvent,
    ) -> Result<Self, Error> {
        let mut folders = Vec::from_iter(folders.iter().map(AsRef::as_ref));
        let Some(first) = options.baseline.as_deref().or(folders.first().copied()) else {
            return Ok(Self { runs: Vec::new() });
        };
        if !folders.contains(&first) {
            folders.insert(0, first);
        }
        let scoring_in = |folder: &Path| {
            let mut open = options.open.clone();
            open.judge_log.get_or_insert_with(|| judge_log(folder));
            open
        };
        let record = Record::read(first, dataset)?;
        let baseline = Sheet::new(&record, &scoring_in(first), on_event)?;

        let mut runs = Vec::new();
        for (&folder, name) in folders.iter().zip(names(&folders)) {
            let scores = if folder == first {
                Scores::new(&baseline, None, &options.bootstrap, on_event)
            } else {
                let paired = record.read_paired(folder)?;
                let sheet = Sheet::new(&paired, &scoring_in(folder), on_event)?;
                Scores::new(&sheet, Some(&baseline), &options.bootstrap, on_event)
            };
            runs.push(ComparedRun { name, scores });
        }
        Ok(Self { runs })
    }
}

fn names(folders: &[&Path]) -> Vec<String> {
    let shortest = folders.iter().map(|folder| folder.iter().count()).min().unwrap_or(0);
    let is_common = |&depth: &usize| {
        folders.iter().all(|folder| folder.iter().nth(depth) == folders[0].iter().nth(depth))
    };
    let common = (0..shortest.saturating_sub(1)).take_while(is_common).count();
    folders
        .iter()
        .map(|folder| PathBuf::from_iter(folder.iter().skip(common)).display().to_string())
        .collect()
}
