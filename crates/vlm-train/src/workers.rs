//! Copies of the model that each take a share of a step, and add their gradients up through burn's collectives.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread;

use burn::tensor::Tensor;
use burn::tensor::backend::Backend;
use burn_collective::{
    CollectiveConfig, CollectiveError, PeerId, ReduceOperation, all_reduce, finish_collective,
    register,
};
use rand::RngExt;
use tensor_backend::{Kernels, Rows, from_primitive, into_primitive};

use crate::examples::Sequence;
use crate::model::{Losses, Model, Trainable, targets};
use crate::optimiser::{AdamW, norm};
use crate::parameters::Gradients;
use crate::schedule::random;
use crate::{Config, Error};

/// burn has one collective for each backend in a process.
static COLLECTIVE: Mutex<()> = Mutex::new(());

pub(crate) struct Worker<'a, K: Trainable> {
    pub(crate) model: Model<'a, K>,
    pub(crate) optimiser: AdamW<K::Backend>,
}

pub(crate) struct Workers<'a, K: Trainable> {
    pub(crate) all: Vec<Worker<'a, K>>,
    config: &'a Config,
    collective: Option<MutexGuard<'static, ()>>,
}

/// A step's losses and gradients, before the update.
pub(crate) struct Measured<K: Kernels> {
    pub(crate) losses: Losses,
    pub(crate) norm: f32,
    /// The same sums, on each worker's device.
    gradients: Vec<Vec<Rows<K>>>,
}

impl<'a, K: Trainable> Workers<'a, K> {
    pub(crate) fn new(models: Vec<Model<'a, K>>, config: &'a Config) -> Result<Self, Error> {
        let all: Vec<_> = models
            .into_iter()
            .map(|model| Worker { optimiser: AdamW::new(&model.parameters), model })
            .collect();
        let collective =
            (all.len() > 1).then(|| COLLECTIVE.lock().unwrap_or_else(PoisonError::into_inner));
        if collective.is_some() {
            let joined = on_threads(all.iter().enumerate(), |(rank, worker)| {
                let config = CollectiveConfig::default().with_num_devices(all.len());
                register::<K::Backend>(rank.into(), worker.model.parameters.device.clone(), config)
            });
            joined.into_iter().collect::<Result<(), _>>().map_err(collective_failed)?;
        }
        Ok(Self { all, config, collective })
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
            for batch in model.micro_batches(&self.share(rank, sequences)) {
                losses.push(model.learn(batch, counts, seeds.random(), &mut gradients)?);
            }
            Ok::<_, Error>((gradients.complete(&model.parameters), losses))
        });
        // Nobody enters the collective before all have succeeded, so none waits there for ever.
        let (mut gradients, parts): (Vec<_>, Vec<_>) =
            shares.into_iter().collect::<Result<_, _>>()?;
        if self.collective.is_some() {
            let sums = on_threads(gradients.into_iter().enumerate(), |(rank, own)| {
                sum_with_others(rank.into(), own)
            });
            gradients = sums.into_iter().collect::<Result<_, _>>().map_err(collective_failed)?;
        }
        let losses =
            [0, 1, 2].map(|which| parts.iter().flatten().map(|part: &Losses| part[which]).sum());
        Ok(Measured { losses, norm: norm(&gradients[0]), gradients })
    }

    /// Every worker makes the same update, so their weights stay equal. `step` is counted from 1.
    pub(crate) fn update(&mut self, measured: Measured<K>, step: usize, rate: f64) {
        let (norm, config) = (measured.norm, self.config);
        on_threads(
            self.all.iter_mut().zip(measured.gradients),
            |(Worker { model, optimiser }, gradients)| {
                optimiser.update(&mut model.parameters, gradients, norm, step, rate, config);
                model.refresh();
            },
        );
    }

    /// The mean cross-entropy of the right tokens.
    pub(crate) fn validate(&self, sequences: &[&Sequence]) -> Result<f32, Error> {
        let sums = on_threads(self.all.iter().enumerate(), |(rank, Worker { model, .. })| {
            let share = self.share(rank, sequences);
            model
                .micro_batches(&share)
                .into_iter()
                .map(|batch| model.cross_entropy(batch))
                .sum::<Result<f32, _>>()
        });
        Ok(sums.into_iter().sum::<Result<f32, _>>()?
            / targets::<K::Backend>(sequences).counts().hard as f32)
    }

    fn share<T: Copy>(&self, rank: usize, all: &[T]) -> Vec<T> {
        all.iter().copied().skip(rank).step_by(self.all.len()).collect()
    }
}

impl<K: Trainable> Drop for Workers<'_, K> {
    fn drop(&mut self) {
        for rank in (0..self.all.len()).filter(|_| self.collective.is_some()) {
            let _ = finish_collective::<K::Backend>(rank.into());
        }
    }
}

/// All the gradients travel as one tensor.
fn sum_with_others<B: Backend>(
    peer: PeerId,
    own: Vec<Tensor<B, 2>>,
) -> Result<Vec<Tensor<B, 2>>, CollectiveError> {
    let shapes: Vec<[usize; 2]> = own.iter().map(Tensor::dims).collect();
    let flat =
        Tensor::cat(own.into_iter().map(|gradient| gradient.flatten::<1>(0, 1)).collect(), 0);
    let sum =
        from_primitive::<B, 1>(all_reduce::<B>(peer, into_primitive(flat), ReduceOperation::Sum)?);
    let parts =
        sum.split_with_sizes(shapes.iter().map(|[rows, columns]| rows * columns).collect(), 0);
    Ok(parts.into_iter().zip(shapes).map(|(part, shape)| part.reshape(shape)).collect())
}

fn collective_failed(error: CollectiveError) -> Error {
    Error::setting(format!("the workers cannot exchange their gradients: {error:?}"))
}

/// Each job gets a thread of its own, since a collective blocks until all have joined.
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
