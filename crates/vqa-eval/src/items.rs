//! A run's predictions as items for `vqa_metrics`.

use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

use datasets::ReadOptions;
use vqa_metrics::Item;

use crate::folder::{PREDICTIONS_FILE, place};
use crate::{Dataset, Error, Prediction, Setup};

const MAX_LINE_BYTES: u64 = 64 << 20;

/// The file of predictions that `path` is, or that it holds if it is a run's folder.
pub fn predictions_file(path: &Path) -> Option<PathBuf> {
    let file = if path.is_dir() { path.join(PREDICTIONS_FILE) } else { path.to_owned() };
    // Looking into a pipe would use it up.
    let opened = File::open(Some(&file).filter(|file| file.is_file())?).ok()?;
    let first = BufReader::new(opened.take(MAX_LINE_BYTES)).lines().next()?.ok()?;
    serde_json::from_str::<Prediction>(&first).is_ok().then_some(file)
}

/// Each prediction in `file` with its sample's answers as references. Samples without answers are left out.
///
/// The `dataset` is by default the one that the run beside the file records.
pub fn read_items(
    file: &Path,
    dataset: Option<&Path>,
    options: &ReadOptions,
) -> Result<Vec<Item>, Error> {
    let folder = file.with_file_name("");
    let recorded = Setup::read(&folder).ok().map(|setup| setup.data);
    let path = dataset.or(recorded.as_ref().map(|data| data.path.as_ref()));
    let lacking =
        || Error::unusable(file, "no run.json is beside it; name its dataset with --references");
    let opened = Dataset::open(path.ok_or_else(lacking)?, options)?;
    if dataset.is_none() && recorded.is_some_and(|data| data.digest != opened.record().digest) {
        let reason = "it is not as the run read it; give the same flags, or name it with --references to use it as it is";
        return Err(Error::unusable(opened.path(), reason));
    }
    let mut rows = vec![None; opened.samples.len()];
    place(safekeep::read_log(file)?, &folder, &opened, &mut rows)?;
    let labelled = opened.samples.iter().zip(rows).filter(|(sample, _)| !sample.answers.is_empty());
    Ok(labelled.filter_map(|(sample, prediction)| Some(prediction?.item(sample))).collect())
}
