//! Reads and replaces a burn module's parameters, by their paths.

use std::collections::BTreeMap;

use burn::module::{Module, ModuleMapper, ModuleVisitor, Param};
use burn::tensor::backend::Backend;
use burn::tensor::{Tensor, TensorData};

pub(super) type Supply<'a, B> = &'a mut dyn FnMut(&str, &[usize]) -> Tensor<B, 2>;

/// The module with what `supply` gives for each parameter's name and shape.
pub(super) fn with_parameters<B: Backend, M: Module<B>>(module: M, supply: Supply<B>) -> M {
    module.map(&mut Walk { path: Vec::new(), work: supply })
}

pub(super) fn parameters_of<B: Backend>(module: &impl Module<B>) -> BTreeMap<String, TensorData> {
    let mut walk = Walk { path: Vec::new(), work: BTreeMap::new() };
    module.visit(&mut walk);
    walk.work
}

struct Walk<T> {
    path: Vec<String>,
    work: T,
}

impl<B: Backend> ModuleMapper<B> for Walk<Supply<'_, B>> {
    fn enter_module(&mut self, name: &str, _: &str) {
        self.path.push(name.to_owned());
    }

    fn exit_module(&mut self, _: &str, _: &str) {
        self.path.pop();
    }

    fn map_float<const D: usize>(&mut self, parameter: Param<Tensor<B, D>>) -> Param<Tensor<B, D>> {
        let shape = parameter.lazy_shape();
        Param::initialized(parameter.id, (self.work)(&self.path.join("."), &shape).reshape(shape))
    }
}

impl<B: Backend> ModuleVisitor<B> for Walk<BTreeMap<String, TensorData>> {
    fn enter_module(&mut self, name: &str, _: &str) {
        self.path.push(name.to_owned());
    }

    fn exit_module(&mut self, _: &str, _: &str) {
        self.path.pop();
    }

    fn visit_float<const D: usize>(&mut self, parameter: &Param<Tensor<B, D>>) {
        self.work.insert(self.path.join("."), parameter.val().into_data());
    }
}
