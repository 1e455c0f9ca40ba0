//! What each step does. It follows from the seed and the step's number alone, so a resumed run needs no random state.

use std::collections::{HashMap, HashSet};
use std::f64::consts::PI;

use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

use crate::Config;
use crate::examples::{Example, Sequence};

/// Random numbers for one purpose.
pub(crate) fn random(seed: u64, purpose: impl std::fmt::Display) -> Xoshiro256PlusPlus {
    Xoshiro256PlusPlus::from_seed(blake3::hash(format!("{seed} {purpose}").as_bytes()).into())
}

pub(crate) struct Schedule<'a> {
    config: &'a Config,
    training: Vec<&'a Example>,
    pub(crate) validation: Vec<&'a Example>,
    /// The latest epoch, and its order.
    order: (Option<usize>, Vec<usize>),
}

impl<'a> Schedule<'a> {
    pub(crate) fn new(examples: &'a [Example], config: &'a Config) -> Self {
        let mut groups: Vec<&str> = examples
            .iter()
            .map(|example| &example.group[..])
            .collect::<HashSet<_>>()
            .into_iter()
            .collect();
        groups.sort_by_cached_key(|group| {
            random(config.seed, format_args!("validation {group}")).random::<u128>()
        });
        let held: HashSet<_> =
            groups.iter().take((groups.len() as f64 * config.validation) as usize).collect();
        let (validation, training) =
            examples.iter().partition(|example| held.contains(&&example.group[..]));
        Self { config, training, validation, order: (None, Vec::new()) }
    }

    pub(crate) fn samples(&self) -> usize {
        self.training.len()
    }

    fn steps_an_epoch(&self) -> usize {
        self.training.len().div_ceil(self.config.batch_size)
    }

    pub(crate) fn steps(&self) -> usize {
        self.config.epochs * self.steps_an_epoch()
    }

    /// Here and below, steps are counted from 0.
    pub(crate) fn ends_epoch(&self, step: usize) -> bool {
        (step + 1).is_multiple_of(self.steps_an_epoch())
    }

    /// The share of each peak rate, as in transformers' cosine schedule with warm-up.
    pub(crate) fn share_of_rate(&self, step: usize) -> f64 {
        let (step, steps) = (step as f64, self.steps() as f64);
        let warm = (steps * self.config.warmup).ceil();
        if step < warm {
            step / warm
        } else {
            0.5 * (1.0 + (PI * (step - warm) / (steps - warm)).cos())
        }
    }

    fn order_of(&self, epoch: usize) -> Vec<usize> {
        let mut order = Vec::from_iter(0..self.training.len());
        let mut random = random(self.config.seed, format_args!("order {epoch}"));
        if self.config.shuffle {
            // The samples of one picture go where the first of them does.
            let mut places = HashMap::new();
            order.sort_by_cached_key(|&index| {
                let own = random.random::<u64>();
                let picture = self.training[index]
                    .plain
                    .pieces
                    .first()
                    .filter(|_| self.config.share_prefixes);
                (picture.map_or(own, |picture| *places.entry(picture.digest()).or_insert(own)), own)
            });
        }
        order
    }

    /// The step's samples by their ids, each with its sequences.
    pub(crate) fn batch(&mut self, step: usize) -> Vec<(&'a str, Vec<Sequence<'a>>)> {
        let (config, epoch) = (self.config, step / self.steps_an_epoch());
        if self.order.0 != Some(epoch) {
            self.order = (Some(epoch), self.order_of(epoch));
        }
        let mut random = random(config.seed, format_args!("reasoning {step}"));
        let chosen = self
            .order
            .1
            .iter()
            .skip(step % self.steps_an_epoch() * config.batch_size)
            .take(config.batch_size);
        let sequences = |example: &'a Example| {
            (
                &example.id[..],
                example.sequences(random.random::<f64>() < config.adcot.reasoning, config),
            )
        };
        chosen.map(|&index| self.training[index]).map(sequences).collect()
    }
}
