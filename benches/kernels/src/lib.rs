//! The work that the kernel benchmarks time, shared by criterion and by the comparison with the peers.

mod caf;
mod case;
mod loss;

pub use caf::CafInputs;
pub use case::{CafCase, Case, Implementation, LossCase};
pub use loss::LossInputs;

use burn::tensor::backend::Backend;
use burn::tensor::{Distribution, Tensor};

/// Uniform numbers with the given standard deviation. burn draws them several times faster than normal ones.
fn random<B: Backend, const D: usize>(shape: [usize; D], deviation: f64) -> Tensor<B, D> {
    let bound = deviation * 3f64.sqrt();
    Tensor::random(shape, Distribution::Uniform(-bound, bound), &Default::default())
}
