//! Copies of the model that each take a share of a step, and add their gradients up.

use std::thread;

use burn::tensor::{Tensor, TensorData};
use rand::RngExt;
use tensor_backend::{Kernels, Rows};

use crate::examples::Sequence;
use crate::model::{Losses, Model, Trainable, targets};
use crate::optimiser::AdamW;
use crate::parameters::Gradients;
use crate::schedule::random;
use crate::{Config, Error};

pub(crate) struct Worker<'a, K: Trainable> {
    pub(crate) model: Model<'a, K>,
    pub(crate) optimiser: AdamW<K::Backend>,
}

pub(crate) struct Workers<'a, K: Trainable> {
    pub(crate) all: Vec<Worker<'a, K>>,
    config: &'a Config,
}

/// A step's losses and gradients, before the update.
pub(crate) struct Measured<K: Kernels> {
    pub(crate) losses: Losses,
    pub(crate) norm: f32,
    /// The same sums, on each worker's device.
    gradients: Vec<Vec<Rows<K>>>,
}

impl<'a, K: Trainable> Workers<'a, K> {
    pub(crate) fn new(models: Vec<Model<'a, K>>, config: &'a Config) -> Self {
        let all: Vec<_> = models
            .into_iter()
            .map(|model| Worker { optimiser: AdamW::new(&model.parameters), model })
            .collect();
        Self { all, config }
    }

    pub(crate) fn measure(
        &self,
        step: usize,
        sequences: &[&Sequence],
    ) -> Result<Measured<K>, Error> {
        let counts = targets::<K::Backend>(sequences).counts();
        let shares = on_threads(self.all.iter().enumerate(), |(rank, Worker { model, .. })| {
            let (mut gradients, mut losses) = (Gradients::new(&model.parameters), Vec::new());
            let mut seeds = random(self.config.seed, format_args!("dropout {step} {rank}"));
            for batch in &model.micro_batches(self.share(rank, sequences)) {
                losses.push(model.learn(batch, counts, seeds.random(), &mut gradients)?);
            }
            Ok::<_, Error>((gradients.complete(&model.parameters), losses))
        });
        let (mut gradients, parts): (Vec<_>, Vec<_>) =
            shares.into_iter().collect::<Result<_, _>>()?;
        if self.all.len() > 1 {
            gradients = self.all_reduce(gradients);
        }
        let losses =
            [0, 1, 2].map(|which| parts.iter().flatten().map(|part: &Losses| part[which]).sum());
        Ok(Measured { losses, norm: self.all[0].model.kernels.length(&gradients[0]), gradients })
    }

    /// Every worker makes the same update, so their weights stay equal. `step` is counted from 1.
    pub(crate) fn update(&mut self, measured: Measured<K>, step: usize, share_of_rate: f64) {
        let (norm, config) = (measured.norm, self.config);
        on_threads(
            self.all.iter_mut().zip(measured.gradients),
            |(Worker { model, optimiser }, gradients)| {
                optimiser.update(
                    &model.kernels,
                    &mut model.parameters,
                    (gradients, norm),
                    step,
                    share_of_rate,
                    config,
                );
                model.refresh();
            },
        );
    }

    /// The mean cross-entropy of the right tokens.
    pub(crate) fn validate(&self, sequences: &[&Sequence]) -> Result<f32, Error> {
        let sums = on_threads(self.all.iter().enumerate(), |(rank, Worker { model, .. })| {
            let batches = model.micro_batches(self.share(rank, sequences));
            batches.iter().map(|batch| model.cross_entropy(batch)).sum::<Result<f32, _>>()
        });
        Ok(sums.into_iter().sum::<Result<f32, _>>()?
            / targets::<K::Backend>(sequences).counts().hard as f32)
    }

    /// Gives every worker the sums of all their gradients. They travel through the host, which any two devices can do.
    fn all_reduce(&self, gradients: Vec<Vec<Rows<K>>>) -> Vec<Vec<Rows<K>>> {
        let shapes: Vec<[usize; 2]> = gradients[0].iter().map(Tensor::dims).collect();
        let download = |gradient: Rows<K>| gradient.into_data().iter::<f32>().collect::<Vec<_>>();
        let mut shares =
            on_threads(gradients.into_iter(), |own| Vec::from_iter(own.into_iter().map(download)));
        let mut sums = shares.remove(0);
        for share in shares {
            sums.iter_mut()
                .flatten()
                .zip(share.iter().flatten())
                .for_each(|(sum, value)| *sum += value);
        }
        on_threads(self.all.iter(), |Worker { model, .. }| {
            let upload = |(sum, &shape): (&Vec<f32>, &[usize; 2])| {
                Tensor::from_data(TensorData::new(sum.clone(), shape), &model.parameters.device)
            };
            sums.iter().zip(&shapes).map(upload).collect()
        })
    }

    /// Neighbours stay together, since they may start alike.
    fn share<'s, T>(&self, rank: usize, all: &'s [T]) -> &'s [T] {
        let start = |rank: usize| (rank * all.len()).div_ceil(self.all.len());
        &all[start(rank)..start(rank + 1)]
    }
}

/// Each job gets a thread of its own, so that devices work side by side.
fn on_threads<Job: Send, T: Send>(
    jobs: impl ExactSizeIterator<Item = Job>,
    work: impl Fn(Job) -> T + Sync,
) -> Vec<T> {
    if jobs.len() == 1 {
        return jobs.map(work).collect();
    }
    thread::scope(|scope| {
        let threads: Vec<_> = jobs.map(|job| scope.spawn(|| work(job))).collect();
        threads
            .into_iter()
            .map(|thread| thread.join().unwrap_or_else(|cause| std::panic::resume_unwind(cause)))
            .collect()
    })
}
