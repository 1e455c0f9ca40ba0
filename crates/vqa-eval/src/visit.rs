//! Works through samples so that each picture is decoded once, and its questions come together.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, OnceLock, mpsc};
use std::thread;

use datasets::{Picture, Region};
use vlm_api::Image;

use crate::{Dataset, Error};

/// A batch's pictures, decoded by the first sample that needs them.
pub(crate) struct Pictures {
    encoded: Vec<Picture>,
    decoded: OnceLock<Result<Vec<Image>, String>>,
}

impl Pictures {
    pub(crate) fn decode(&self) -> Result<Vec<Image>, String> {
        let decode = |(index, picture): (usize, &Picture)| match picture {
            Picture::File(path) => Image::open(path),
            Picture::Embedded(bytes) => {
                Image::decode(bytes, &format!("number {} of the sample", index + 1))
            }
        };
        let all = || self.encoded.iter().enumerate().map(decode).collect::<Result<_, _>>();
        self.decoded.get_or_init(|| all().map_err(|error| error.to_string())).clone()
    }
}

pub(crate) fn outlined(image: &Image, regions: &[Region]) -> Image {
    if regions.is_empty() {
        return image.clone();
    }
    let mut pixels = image.rgb().to_vec();
    for region in regions {
        region.outline(&mut pixels, image.width());
    }
    Image::from_rgb(image.width(), image.height(), pixels).expect("the size is an Image's")
}

/// Runs `work` for each row on `threads` threads, and passes its results to `receive` on this one.
pub(crate) fn visit<T: Send>(
    dataset: &Dataset,
    rows: &[usize],
    threads: usize,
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
    let jobs = Mutex::new(jobs.take(rows.len()));
    let next_job = || jobs.lock().ok()?.next();

    let received = thread::scope(|scope| {
        // With no buffer, a worker starts its next sample only when its last is being saved.
        let (sender, results) = mpsc::sync_channel(0);
        for _ in 0..threads.min(rows.len()) {
            let (sender, next_job, work) = (sender.clone(), &next_job, &work);
            scope.spawn(move || {
                while let Some((row, pictures)) = next_job()
                    && sender.send((row, work(row, &pictures))).is_ok()
                {}
            });
        }
        drop(sender);
        results
            .into_iter()
            .try_fold(0, |count, (row, result)| receive(row, result).map(|()| count + 1))
    })?;
    if received < rows.len() {
        return Err(Error::unusable(dataset.path(), "it changed during the run"));
    }
    Ok(())
}
