//! Works through samples so that each picture is decoded once, and its questions come together.

use std::collections::HashMap;
use std::num::NonZero;
use std::sync::{Arc, OnceLock};

use datasets::Picture;
use vlm_api::{Image, concurrently};

use crate::{Dataset, Error};

/// A batch's pictures, decoded by the first sample that needs them.
pub(crate) struct Pictures {
    encoded: Vec<Picture>,
    decoded: OnceLock<Result<Vec<Image>, String>>,
}

impl Pictures {
    pub(crate) fn decode(&self) -> Result<Vec<Image>, String> {
        let all = || Image::all(self.encoded.iter().map(Picture::decode));
        self.decoded.get_or_init(|| all().map_err(|error| error.to_string())).clone()
    }
}

/// Runs `work` for each row on `threads` threads, and passes its results to `receive` on this one.
pub(crate) fn visit<T: Send>(
    dataset: &Dataset,
    rows: &[usize],
    threads: NonZero<usize>,
    work: impl Fn(usize, &Pictures) -> T + Sync,
    mut receive: impl FnMut(usize, T) -> Result<(), Error>,
) -> Result<(), Error> {
    let mut rows_by_batch: HashMap<usize, Vec<usize>> = HashMap::new();
    for &row in rows {
        rows_by_batch.entry(dataset.batch_of[row]).or_default().push(row);
    }
    let jobs = dataset.batch_pictures()?.flat_map(move |(batch, encoded)| {
        let pictures = Arc::new(Pictures { encoded, decoded: OnceLock::new() });
        let rows = rows_by_batch.remove(&batch).unwrap_or_default();
        rows.into_iter().map(move |row| (row, pictures.clone()))
    });
    let mut received = 0;
    concurrently(
        jobs.take(rows.len()),
        threads,
        |(row, pictures)| (row, work(row, &pictures)),
        |(row, result)| {
            received += 1;
            receive(row, result)
        },
    )?;
    if received < rows.len() {
        return Err(Error::unusable(dataset.path(), "it changed during the run"));
    }
    Ok(())
}
