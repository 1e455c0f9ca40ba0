use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use blake3::{Hash, Hasher};
use datasets::{Kind, Picture, ReadOptions, Sample};
use serde_json::json;

use crate::{DataRecord, Error};

type BatchPictures<'a> = Box<dyn Iterator<Item = (usize, Vec<Picture>)> + Send + 'a>;

/// The samples to evaluate.
///
/// Their text is held in memory. Pictures that are stored inside a dataset's file are not: the
/// file is read again when they are needed.
#[derive(Debug, Default)]
pub struct Dataset {
    path: PathBuf,
    /// Those that the records were read from.
    pub(crate) files: Vec<PathBuf>,
    /// Set when pictures were left in the file.
    reread_with: Option<ReadOptions>,
    pub(crate) samples: Vec<Sample>,
    /// For each sample, its place in `batches`.
    pub(crate) batch_of: Vec<usize>,
    batches: Vec<Batch>,
    batch_by_pictures: HashMap<Hash, usize>,
    row_by_id: HashMap<String, usize>,
    /// How often each repeated id has been seen.
    repeats: HashMap<String, usize>,
    content: Hasher,
    warnings: Vec<String>,
    pub(crate) bad_records: usize,
}

/// The samples that show the same pictures. A sample without pictures is a batch by itself.
#[derive(Debug)]
struct Batch {
    first_row: usize,
    pictures: Hash,
}

impl Dataset {
    /// Reads a dataset. A bad record is left out, and named in the [warnings](Self::warnings).
    pub fn open(path: impl AsRef<Path>, options: &ReadOptions) -> Result<Self, Error> {
        let mut dataset = Self {
            path: path.as_ref().to_owned(),
            files: datasets::files(path.as_ref(), options),
            ..Self::default()
        };
        let mut samples = datasets::open(&path, options)?;
        let mut bad_records = Vec::new();
        for sample in &mut samples {
            match sample {
                Ok(sample) => {
                    if drop_embedded_pictures(dataset.add(sample)) {
                        dataset.reread_with.get_or_insert_with(|| options.clone());
                    }
                }
                Err(error @ (datasets::Error::Record { .. } | datasets::Error::Answer { .. })) => {
                    bad_records.push(error);
                }
                Err(error) => return Err(error.into()),
            }
        }
        if dataset.samples.is_empty() && !bad_records.is_empty() {
            return Err(bad_records.swap_remove(0).into());
        }
        dataset.bad_records = bad_records.len();
        dataset.warnings.extend_from_slice(samples.warnings());
        dataset.warnings.extend(bad_records.iter().map(|error| format!("left out: {error}")));
        Ok(dataset)
    }

    /// A dataset made in memory. Reports call it `name`.
    pub fn from_samples(name: &str, samples: impl IntoIterator<Item = Sample>) -> Self {
        let mut dataset = Self { path: name.into(), ..Self::default() };
        for sample in samples {
            dataset.add(sample);
        }
        dataset
    }

    /// Whether any sample is an open question with references, which text metrics score.
    pub fn has_open_questions(&self) -> bool {
        self.samples.iter().any(is_scored_open)
    }

    /// What the user should know: records that were left out, and ids that were made unique.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    fn add(&mut self, mut sample: Sample) -> &mut Sample {
        let row = self.samples.len();
        self.make_id_unique(&mut sample.id);
        self.row_by_id.insert(sample.id.clone(), row);

        let pictures = identify(&sample.images);
        let next_batch = self.batches.len();
        let batch = match sample.images[..] {
            [] => next_batch,
            _ => *self.batch_by_pictures.entry(pictures).or_insert(next_batch),
        };
        if batch == next_batch {
            self.batches.push(Batch { first_row: row, pictures });
        }
        self.batch_of.push(batch);

        hash_content(&sample, &mut self.content);
        // Of the other keys, which can be large, only the conversation and a teacher's reasoning are ever asked with.
        let mut extra = std::mem::take(&mut sample.extra);
        sample.extra.extend(
            [Sample::SYSTEM, Sample::HISTORY].into_iter().filter_map(|key| extra.remove_entry(key)),
        );
        if let Some(reasoning) =
            extra.get(Sample::TEACHER).and_then(|lesson| lesson.get("reasoning"))
        {
            self.content.update(reasoning.to_string().as_bytes());
            sample
                .extra
                .insert(Sample::TEACHER.into(), serde_json::json!({"reasoning": reasoning}));
        }
        self.samples.push(sample);
        &mut self.samples[row]
    }

    fn make_id_unique(&mut self, id: &mut String) {
        let given = id.clone();
        while self.row_by_id.contains_key(id) {
            if self.repeats.is_empty() {
                self.warnings.push(format!(
                    "ids repeat, starting with {given:?}; repeats are called {:?} and so on",
                    format!("{given}#2")
                ));
            }
            let seen = self.repeats.entry(given.clone()).or_insert(1);
            *seen += 1;
            *id = format!("{given}#{seen}");
        }
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    pub(crate) fn row_of(&self, id: &str) -> Option<usize> {
        self.row_by_id.get(id).copied()
    }

    pub(crate) fn record(&self) -> DataRecord {
        let path = self.path.canonicalize().unwrap_or_else(|_| self.path.clone());
        DataRecord {
            path: path.to_string_lossy().into_owned(),
            samples: self.samples.len(),
            digest: self.content.finalize().to_hex()[..32].to_owned(),
        }
    }

    /// Each batch with its pictures, in order. Batches that the file no longer has are missing.
    pub(crate) fn batch_pictures(&self) -> Result<BatchPictures<'_>, Error> {
        let Some(options) = &self.reread_with else {
            let pictures = self.batches.iter().map(|batch| &self.samples[batch.first_row].images);
            return Ok(Box::new(pictures.cloned().enumerate()));
        };
        let samples = datasets::open(&self.path, options)?.flatten();
        let firsts = samples.zip(&self.batch_of).enumerate().filter(|(row, (sample, batch))| {
            let batch = &self.batches[**batch];
            batch.first_row == *row && batch.pictures == identify(&sample.images)
        });
        Ok(Box::new(firsts.map(|(_, (sample, &batch))| (batch, sample.images))))
    }
}

pub(crate) fn is_scored_open(sample: &Sample) -> bool {
    sample.kind() == Kind::Open && !sample.answers.is_empty()
}

/// The total size of a sample's picture files, if it has any and they are all there.
pub(crate) fn picture_file_bytes(sample: &Sample) -> Option<u64> {
    let sizes = sample.images.iter().filter_map(|picture| match picture {
        Picture::File(path) => Some(path.metadata().ok().map(|file| file.len())),
        Picture::Embedded(_) => None,
    });
    sizes.sum::<Option<u64>>().filter(|&bytes| bytes > 0)
}

/// A hash of the content of a sample's files, if it has any and they can be read. The dataset's own covers embedded pictures.
pub(crate) fn file_digest(sample: &Sample) -> Option<String> {
    let files: Vec<Picture> = sample
        .images
        .iter()
        .filter(|picture| matches!(picture, Picture::File(_)))
        .cloned()
        .collect();
    sample.files().next()?;
    Some(datasets::media_digest(&files, sample.video.as_deref())?.to_string())
}

/// Returns whether there were any.
fn drop_embedded_pictures(sample: &mut Sample) -> bool {
    let mut had_any = false;
    for picture in &mut sample.images {
        if let Picture::Embedded(bytes) = picture {
            *bytes = Arc::default();
            had_any = true;
        }
    }
    had_any
}

fn identify(pictures: &[Picture]) -> Hash {
    let mut hasher = Hasher::new();
    for picture in pictures {
        let bytes = match picture {
            Picture::File(path) => path.as_os_str().as_encoded_bytes(),
            Picture::Embedded(bytes) => bytes,
        };
        hasher.update(&bytes.len().to_le_bytes()).update(bytes);
    }
    hasher.finalize()
}

/// Files count by name alone, so that a dataset is the same on every machine.
fn hash_content(sample: &Sample, hasher: &mut Hasher) {
    let name = |path: &Path| path.file_name().unwrap_or_default().to_string_lossy().into_owned();
    let pictures = sample.images.iter().map(|picture| match picture {
        Picture::File(path) => name(path),
        Picture::Embedded(bytes) => blake3::hash(bytes).to_string(),
    });
    let content = json!([
        sample.id,
        sample.full_question(),
        pictures.collect::<Vec<_>>(),
        sample.video.as_deref().map(name),
        sample.regions,
        sample.options,
        sample.answers,
    ]);
    hasher.update(content.to_string().as_bytes());
}
