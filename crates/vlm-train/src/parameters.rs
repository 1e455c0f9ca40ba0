//! The numbers that training changes, each as a matrix.

use std::collections::BTreeMap;

use burn::tensor::backend::Backend;
use burn::tensor::{Tensor, TensorData};
use rand::RngExt;
use vlm_core::LoadError;
use vlm_core::checkpoint::TensorFile;

use crate::schedule::random;

/// A parameter's place among the others.
pub(crate) type Id = usize;

/// Which of an adapter's files a parameter goes to.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Home {
    Weights,
    Fusion,
    /// Only checkpoints have it.
    Loss,
}

#[derive(Clone)]
pub(crate) struct Entry {
    pub(crate) name: String,
    pub(crate) home: Home,
    /// As it is saved.
    pub(crate) shape: Vec<usize>,
    /// Whether it is held as the transpose of what is saved.
    pub(crate) is_transposed: bool,
}

impl Entry {
    pub(crate) fn new(name: String, home: Home, shape: &[usize]) -> Self {
        Self { name, home, shape: shape.to_vec(), is_transposed: false }
    }

    pub(crate) fn decays(&self) -> bool {
        self.shape.len() > 1
    }

    pub(crate) fn load<B: Backend>(
        &self,
        mut data: TensorData,
        device: &B::Device,
    ) -> Tensor<B, 2> {
        let columns = self.shape[self.shape.len() - 1];
        data.shape = [data.num_elements() / columns, columns].into();
        let matrix = Tensor::from_data(data.convert::<f32>(), device);
        // Through its data, so that the transpose is laid out by rows.
        if self.is_transposed {
            Tensor::from_data(matrix.transpose().into_data(), device)
        } else {
            matrix
        }
    }

    pub(crate) fn save<B: Backend>(&self, matrix: &Tensor<B, 2>) -> TensorData {
        let mut data = if self.is_transposed {
            matrix.clone().transpose().into_data()
        } else {
            matrix.to_data()
        };
        data.shape = self.shape.clone().into();
        data
    }

    pub(crate) fn zeros(&self) -> TensorData {
        TensorData::zeros::<f32, _>(self.shape.clone())
    }

    /// As PyTorch starts a linear layer with so many inputs.
    pub(crate) fn uniform(&self, inputs: usize, seed: u64) -> TensorData {
        let (mut random, bound) = (random(seed, &self.name), (inputs as f32).sqrt().recip());
        let values =
            (0..self.shape.iter().product()).map(|_| (2.0 * random.random::<f32>() - 1.0) * bound);
        TensorData::new(values.collect(), self.shape.clone())
    }
}

pub(crate) struct Parameters<B: Backend> {
    pub(crate) entries: Vec<Entry>,
    pub(crate) values: Vec<Tensor<B, 2>>,
    pub(crate) device: B::Device,
}

impl<B: Backend> Parameters<B> {
    pub(crate) fn new(device: B::Device) -> Self {
        Self { entries: Vec::new(), values: Vec::new(), device }
    }

    pub(crate) fn add(&mut self, entry: Entry, start: TensorData) -> Id {
        self.values.push(entry.load(start, &self.device));
        self.entries.push(entry);
        self.values.len() - 1
    }

    pub(crate) fn get(&self, id: Id) -> Tensor<B, 2> {
        self.values[id].clone()
    }

    /// The parameters of one file, by name.
    pub(crate) fn save(&self, home: Home) -> BTreeMap<String, TensorData> {
        let own = self.entries.iter().zip(&self.values).filter(|(entry, _)| entry.home == home);
        own.map(|(entry, value)| (entry.name.clone(), entry.save(value))).collect()
    }

    /// Takes over the parameters of one file.
    pub(crate) fn load(&mut self, home: Home, file: &TensorFile) -> Result<(), LoadError> {
        for (entry, value) in
            self.entries.iter().zip(&mut self.values).filter(|(entry, _)| entry.home == home)
        {
            *value = entry.load(file.read(&entry.name, &entry.shape)?, &self.device);
        }
        Ok(())
    }
}

/// A sum of gradients for each parameter that has any.
pub(crate) struct Gradients<B: Backend>(Vec<Option<Tensor<B, 2>>>);

impl<B: Backend> Gradients<B> {
    pub(crate) fn new(parameters: &Parameters<B>) -> Self {
        Self(vec![None; parameters.values.len()])
    }

    pub(crate) fn add(&mut self, id: Id, gradient: Tensor<B, 2>) {
        self.0[id] = Some(match self.0[id].take() {
            Some(sum) => sum + gradient,
            None => gradient,
        });
    }

    /// With zeros for the parameters that had none.
    pub(crate) fn complete(self, parameters: &Parameters<B>) -> Vec<Tensor<B, 2>> {
        self.0
            .into_iter()
            .zip(&parameters.values)
            .map(|(sum, value)| sum.unwrap_or_else(|| value.zeros_like()))
            .collect()
    }
}
