//! What the tests of the kernels share.

pub mod traffic;

use std::fmt::Display;

use burn::backend::{Autodiff, Flex};
use burn::tensor::backend::Backend;
use burn::tensor::{DType, Tensor, TensorData};
use proptest::prelude::*;
use proptest::test_runner::{RngAlgorithm, RngSeed, TestRng, TestRunner};

/// The backend on which expected values are computed.
pub type Cpu = Autodiff<Flex>;

/// Makes the modules `cpu`, `cuda` and `wgpu`, each with a test for every listed function of the module `kernels`.
///
/// In the first list they take a number of random cases, which is small for wgpu, since CI runs that in software.
#[macro_export]
#[expect(clippy::crate_in_macro_def, reason = "`kernels` is the calling test's module")]
macro_rules! on_each_backend {
    (random: $random:tt, fixed: $fixed:tt) => {
        $crate::on_each_backend!(cpu, Flex, 150, $random, $fixed);
        #[cfg(feature = "cuda")]
        $crate::on_each_backend!(cuda, Cuda, 150, $random, $fixed, find_cuda);
        #[cfg(feature = "wgpu")]
        $crate::on_each_backend!(wgpu, Wgpu, 12, $random, $fixed, find_wgpu);
    };
    ($name:ident, $backend:ident, $cases:literal, [$($random:ident),*], [$($fixed:ident),*] $(, $find:ident)?) => {
        mod $name {
            type B = burn::backend::Autodiff<burn::backend::$backend>;

            $(#[test]
            fn has_a_device() {
                let device = tensor_backend::gpu::$find().unwrap_or_else(|error| panic!("{error}"));
                println!("running on {device}");
            })?

            $(#[test]
            fn $random() {
                crate::kernels::$random::<B>($cases);
            })*

            $(#[test]
            fn $fixed() {
                crate::kernels::$fixed::<B>();
            })*
        }
    };
}

/// Runs `test` on random `inputs`, the same ones every time.
pub fn check<S: Strategy>(cases: u32, inputs: S, test: impl Fn(S::Value)) {
    let rng_seed = RngSeed::Fixed(1);
    let config =
        ProptestConfig { cases, rng_seed, failure_persistence: None, ..Default::default() };
    let outcome = TestRunner::new(config).run(&inputs, |input| {
        test(input);
        Ok(())
    });
    outcome.unwrap();
}

/// Numbers in `-1..1`. The seed is the test's own, while burn's is shared by all threads.
pub fn uniform<const D: usize>(shape: [usize; D], seed: u8) -> Tensor<Cpu, D> {
    let mut rng = TestRng::from_seed(RngAlgorithm::ChaCha, &[seed; 32]);
    let values = (0..shape.iter().product()).map(|_| rng.random_range(-1.0..1.0f32));
    Tensor::from_data(TensorData::new(values.collect(), shape), &Default::default())
}

/// A row-major copy on another backend, in another type.
pub fn load<B: Backend, const D: usize>(tensor: &Tensor<Cpu, D>, dtype: DType) -> Tensor<B, D> {
    Tensor::from_data(tensor.to_data().convert_dtype(dtype), (&Default::default(), dtype))
}

/// The elements in row-major order.
pub fn values<B: Backend, const D: usize>(tensor: Tensor<B, D>) -> Vec<f32> {
    tensor.into_data().iter().collect()
}

/// The half-precision types that the device has, each with the error of rounding to it once.
pub fn half_types<B: Backend>() -> impl Iterator<Item = (DType, f32)> {
    [(DType::BF16, 4e-3), (DType::F16, 5e-4)].into_iter().filter(|&(dtype, _)| {
        let supported = B::supports_dtype(&Default::default(), dtype);
        println!("{} {}", if supported { "testing" } else { "this device has no" }, dtype.name());
        supported
    })
}

/// The tolerance is absolute, but grows with the largest expected value once that passes 1.
#[track_caller]
pub fn assert_close(name: &str, found: &[f32], expected: &[f32], tolerance: f32) {
    assert_eq!(found.len(), expected.len(), "the length of the {name}");
    let allowed = tolerance * expected.iter().fold(1.0, |size, value| value.abs().max(size));
    for (index, (found, expected)) in found.iter().zip(expected).enumerate() {
        assert!((found - expected).abs() <= allowed, "{name}[{index}] is {found}, not {expected}");
    }
}

/// The message with which an input was refused.
#[track_caller]
pub fn message<T>(result: Result<T, impl Display>) -> String {
    result.err().expect("the input is refused").to_string()
}
