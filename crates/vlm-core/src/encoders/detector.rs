use std::collections::VecDeque;
use std::fmt;
use std::sync::{Mutex, PoisonError};

use burn::tensor::TensorData;
use serde::Deserialize;
use serde_json::json;
use tensor_backend::Kernels;
use vlm_api::{BoundingBox, Error, Identity, Image, Kind, Observation, Perceiver};

use crate::checkpoint::{Checkpoint, Weights, resample};
use crate::device::on_device;
use crate::encoders::detr::Detr;
use crate::nn::on_pool;
use crate::nn::{Loader, rounded_weights_folder};
use crate::pixels::{Filter, Pixels, Resampler, Size, Statistics, size_of};
use crate::{LoadError, LoadOptions};

/// Bounds the memory that a checkpoint's settings can ask for.
const MAX_EDGE: usize = 4096;
const REMEMBERED_PICTURES: usize = 16;
/// The pixels that a glance takes: about a fifth of a whole look's.
const GLANCE_PIXELS: f64 = 180_000.0;

/// A DETR object detector that runs in this process.
///
/// ```no_run
/// use vlm_api::{Image, Perceiver};
/// use vlm_core::{LoadOptions, LocalDetector};
///
/// let detector = LocalDetector::load(LocalDetector::DEFAULT, &LoadOptions::default())?;
/// for seen in detector.perceive(&Image::open("junction.jpg")?)?.iter().filter(|seen| seen.score > 0.9) {
///     println!("{} at {:?}", seen.label, seen.bounds);
/// }
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct LocalDetector {
    name: String,
    identity: Identity,
    processor: Processor,
    labels: Vec<String>,
    forward: Forward,
    /// The last pictures, by their digests. Its lock is held through a pass, which takes every core anyway.
    remembered: Mutex<VecDeque<([u8; 32], Vec<Observation>)>>,
}

/// [`Detr::forward`], on whatever device.
type Forward = Box<dyn Fn(TensorData, [usize; 2]) -> [TensorData; 2] + Send + Sync>;

#[derive(Deserialize)]
struct Processor {
    #[serde(flatten)]
    statistics: Statistics,
    size: Edges,
}

#[derive(Deserialize)]
struct Edges {
    shortest_edge: usize,
    longest_edge: usize,
}

impl LocalDetector {
    /// The detector that the `roadvqa` command uses unless told otherwise. It knows COCO's classes.
    pub const DEFAULT: &str = "facebook/detr-resnet-50";

    /// Loads a detector from a folder, or by its name on the Hugging Face hub.
    pub fn load(name: &str, options: &LoadOptions) -> Result<Self, LoadError> {
        on_device!(options.device.resolve(options.precision)?, options.precision, |kernels| {
            Self::load_on(kernels, name, options)
        })
    }

    fn load_on(
        kernels: impl Kernels,
        name: &str,
        options: &LoadOptions,
    ) -> Result<Self, LoadError> {
        let checkpoint = Checkpoint::open(name, options)?;
        match checkpoint.architecture()?.as_str() {
            "detr" => {}
            other => return Err(checkpoint.unsupported(other, "detr, as a detector")),
        }
        let processor: Processor =
            checkpoint.picture_settings(json!({}), &json!({"resample": resample::BILINEAR}))?;
        let Edges { shortest_edge, longest_edge } = processor.size;
        if [shortest_edge, longest_edge].iter().any(|edge| !(1..=MAX_EDGE).contains(edge)) {
            return Err(checkpoint.refuse(
                "preprocessor_config.json",
                &format!("its size is not from 1 to {MAX_EDGE}"),
            ));
        }
        let weights = Weights::open(&checkpoint)?;
        let cache = rounded_weights_folder(weights.digest()?);
        let root =
            Loader { cache: cache.as_ref(), ..Loader::new(&kernels, weights) }.for_many_rows();
        let model = Detr::load(&checkpoint, &root)?;
        root.weights.check_all_used()?;
        let identity = checkpoint.identity(&root.weights, kernels.precision())?;
        let labels = model.labels.clone();
        let forward = Box::new(move |pixels, size| model.forward(pixels, size));
        Ok(Self {
            name: checkpoint.name,
            identity,
            processor,
            labels,
            forward,
            remembered: Mutex::default(),
        })
    }
}

impl Edges {
    /// The shorter side becomes the shortest edge, unless the longer would then pass the longest.
    fn fit(&self, (width, height): Size) -> Size {
        let (short, long) = (width.min(height) as f64, width.max(height) as f64);
        let target = (self.longest_edge as f64 * short / long).min(self.shortest_edge as f64);
        if target.round_ties_even() == short {
            return (width, height);
        }
        let (short, long) =
            ((target.round_ties_even() as usize).max(1), (target * long / short) as usize);
        if width < height { (short, long) } else { (long, short) }
    }
}

impl Perceiver for LocalDetector {
    fn name(&self) -> &str {
        &self.name
    }

    fn identity(&self) -> Identity {
        self.identity.clone()
    }

    fn labels(&self) -> &[String] {
        &self.labels
    }

    /// The likeliest label of each of the model's queries, however unlikely.
    fn perceive(&self, image: &Image) -> Result<Vec<Observation>, Error> {
        // A worker of the pool that waits takes up other jobs, and one of those could want the lock that it holds.
        if rayon::current_thread_index().is_some() {
            return Ok(self.detect(image, self.processor.size.fit(size_of(image))));
        }
        let (digest, mut remembered) =
            (image.digest(), self.remembered.lock().unwrap_or_else(PoisonError::into_inner));
        if let Some((_, observations)) = remembered.iter().find(|(known, _)| *known == digest) {
            return Ok(observations.clone());
        }
        let observations = self.detect(image, self.processor.size.fit(size_of(image)));
        remembered.push_front((digest, observations.clone()));
        remembered.truncate(REMEMBERED_PICTURES);
        Ok(observations)
    }

    fn glance(&self, image: &Image) -> Result<Vec<Observation>, Error> {
        let (width, height) = self.processor.size.fit(size_of(image));
        let scale = (GLANCE_PIXELS / (width * height) as f64).sqrt().min(1.0);
        let [width, height] =
            [width, height].map(|side| ((side as f64 * scale).round() as usize).max(1));
        Ok(self.detect(image, (width, height)))
    }
}

impl LocalDetector {
    fn detect(&self, image: &Image, (width, height): Size) -> Vec<Observation> {
        let [probabilities, boxes] = on_pool(|| {
            let pixels =
                Pixels::from(image).resize((width, height), Resampler::Pillow(Filter::Bilinear));
            let values = pixels.levelled(&self.processor.statistics.levels());
            (self.forward)(TensorData::new(values, [height * width, 3]), [height, width])
        })
        .map(|table| table.iter::<f32>().collect::<Vec<_>>());

        let (labels, whole) = (&self.labels, image.bounds());
        let observe = |(probabilities, &[x, y, width, height]): (&[f32], &[f32; 4])| {
            let (label, &score) =
                labels.iter().zip(probabilities).max_by(|a, b| a.1.total_cmp(b.1))?;
            let bounds = BoundingBox {
                x0: (x - width / 2.0) * whole.x1,
                y0: (y - height / 2.0) * whole.y1,
                x1: (x + width / 2.0) * whole.x1,
                y1: (y + height / 2.0) * whole.y1,
            };
            Some(Observation::new(Kind::Object, label, score).at(bounds))
        };
        let queries = probabilities.chunks(labels.len() + 1).zip(boxes.as_chunks().0);
        let mut observations: Vec<_> = queries.filter_map(observe).collect();
        observations.sort_by(|a, b| b.score.total_cmp(&a.score));
        observations
    }
}

impl fmt::Debug for LocalDetector {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("LocalDetector").field("name", &self.name).finish_non_exhaustive()
    }
}
