//! Every kernel against its plain default, on each instruction set that this CPU has.

use burn::backend::Flex;
use burn::tensor::{Tensor, TensorData};
use half::bf16;
use ndarray::{Array2, ShapeBuilder};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use super::*;
use crate::Plain;

fn plain() -> Plain<Flex> {
    Plain::default()
}

/// Each way to run, with the error that its number format allows.
fn variants() -> impl Iterator<Item = (Cpu, f32)> {
    Isa::available().into_iter().flat_map(|(_, isa)| {
        [(Cpu::on(isa, Format::F32), 2e-5), (Cpu::on(isa, Format::Bf16), 2e-2)]
    })
}

fn values(count: usize, seed: u64, scale: f32) -> Vec<f32> {
    let mut rng = StdRng::seed_from_u64(seed);
    (0..count).map(|_| rng.random_range(-scale..scale)).collect()
}

fn random<const D: usize>(shape: [usize; D], seed: u64, scale: f32) -> Tensor<Flex, D> {
    Tensor::from_data(
        TensorData::new(values(shape.iter().product(), seed, scale), shape),
        &Default::default(),
    )
}

#[track_caller]
fn assert_close(actual: Rows<Cpu>, expected: &Rows<Cpu>, tolerance: f32, cpu: Cpu) {
    assert_eq!(actual.dims(), expected.dims());
    for (actual, expected) in actual.to_data().iter::<f32>().zip(expected.to_data().iter::<f32>()) {
        assert!(
            (actual - expected).abs() <= tolerance * (1.0 + expected.abs()),
            "{actual} is not {expected} on {cpu:?}"
        );
    }
}

fn feed_forward<K: Kernels>(
    kernels: &K,
    [up, down]: [TensorData; 2],
    activation: Activation,
    gated: bool,
) -> FeedForward<K::Linear> {
    let new = if gated { FeedForward::gated } else { FeedForward::new };
    new(kernels.load_linear(up, None), activation, kernels.load_linear(down, None))
}

fn activations() -> impl Strategy<Value = Activation> {
    prop::sample::select(vec![Activation::Gelu, Activation::GeluTanh, Activation::Silu])
}

fn heads() -> impl Strategy<Value = Heads> {
    (1..4usize, 1..4usize, prop::sample::select(vec![1, 6, 32, 64, 73]))
        .prop_map(|(key_value, group, width)| Heads { query: key_value * group, key_value, width })
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 48, rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn linear_layers_match(
        rows in prop_oneof![1..8usize, 130..150usize],
        inputs in prop_oneof![1..70usize, 1020..1100usize],
        outputs in 1..200usize,
        (biased, stored_as_bf16) in any::<(bool, bool)>(),
        activation in prop::option::of(activations()),
        seed: u64,
    ) {
        let weight = random([outputs, inputs], seed, (inputs as f32).sqrt().recip()).into_data();
        let weight = if stored_as_bf16 { weight.convert::<bf16>() } else { weight };
        let bias = biased.then(|| random([outputs], seed ^ 1, 1.0).into_data());
        let (input, residual) = (random([inputs, rows], seed ^ 2, 2.0).transpose(), random([rows, outputs], seed ^ 3, 1.0));

        let layer = plain().load_linear(weight.clone(), bias.clone());
        let expected = plain().linear(input.clone(), &layer, activation);
        let expected_sum = plain().linear_onto(input.clone(), &layer, residual.clone());
        for (cpu, tolerance) in variants() {
            let layer = cpu.load_linear(weight.clone(), bias.clone());
            assert_close(cpu.linear(input.clone(), &layer, activation), &expected, tolerance, cpu);
            assert_close(cpu.linear_onto(input.clone(), &layer, residual.clone()), &expected_sum, tolerance, cpu);
        }
    }

    #[test]
    fn feed_forward_blocks_match(
        rows in prop_oneof![1..8usize, 130..280usize],
        (width, hidden) in (1..70usize, 1..140usize),
        gated: bool,
        activation in activations(),
        seed: u64,
    ) {
        let shapes = [[if gated { 2 * hidden } else { hidden }, width], [width, hidden]];
        let weights = shapes.map(|shape| random(shape, seed, (shape[1] as f32).sqrt().recip()).into_data());
        let input = random([rows, width], seed ^ 1, 2.0);
        let block = feed_forward(&plain(), weights.clone(), activation, gated);
        let expected = plain().feed_forward(input.clone(), &block, input.clone());
        for (cpu, tolerance) in variants() {
            let block = feed_forward(&cpu, weights.clone(), activation, gated);
            assert_close(cpu.feed_forward(input.clone(), &block, input.clone()), &expected, tolerance, cpu);
        }
    }

    #[test]
    fn activations_match_even_far_from_zero(
        count in 1..70usize,
        scale in prop::sample::select(vec![4.0, 300.0]),
        activation in activations(),
        seed: u64,
    ) {
        let input = random([1, count], seed, scale);
        let expected = activation.apply(input.clone());
        for (_, isa) in Isa::available() {
            let cpu = Cpu::on(isa, Format::F32);
            let identity = cpu.load_linear(Tensor::<Flex, 2>::eye(count, &cpu.device()).into_data(), None);
            assert_close(cpu.linear(input.clone(), &identity, Some(activation)), &expected, 2e-6, cpu);
        }
    }

    #[test]
    fn norms_match((rows, width) in (1..40usize, 3..130usize), centre: bool, seed: u64) {
        let (input, weight) = (random([rows + 1, width], seed, 3.0).narrow(0, 1, rows) + 1.0, random([width], seed ^ 1, 2.0));
        let norm = if centre { Norm::layer(weight, random([width], seed ^ 2, 1.0), 1e-6) } else { Norm::rms(weight, 1e-5) };
        let expected = plain().norm(input.clone(), &norm);
        for (cpu, _) in variants() {
            assert_close(cpu.norm(input.clone(), &norm), &expected, 2e-5, cpu);
        }
    }

    #[test]
    fn rotations_match(tokens in 1..40usize, heads in heads(), unturned in 0..4usize, seed: u64) {
        let (pairs, heads) = (heads.width, Heads { width: heads.width * 2 + unturned, ..heads });
        let qkv = random([tokens, heads.qkv_width()], seed, 2.0);
        let rotation = Rotation::new(random([tokens, pairs], seed ^ 1, 100.0));
        let expected = plain().rotate(qkv.clone(), heads, &rotation);
        for (cpu, _) in variants() {
            assert_close(cpu.rotate(qkv.clone(), heads, &rotation), &expected, 1e-6, cpu);
        }
    }

    #[test]
    fn attention_within_sequences_matches(
        lengths in prop::collection::vec(1..80usize, 1..4),
        heads in heads(),
        bias_scale in prop::option::of(prop::sample::select(vec![2.0, 60.0])),
        seed: u64,
    ) {
        let qkv = random([lengths.iter().sum(), heads.qkv_width()], seed, 2.0);
        let bias = bias_scale.map(|scale| random([heads.query, 80, 80], seed ^ 1, scale));
        let expected = plain().attend(qkv.clone(), heads, &lengths, bias.as_ref());
        for (cpu, tolerance) in variants() {
            assert_close(cpu.attend(qkv.clone(), heads, &lengths, bias.as_ref()), &expected, tolerance, cpu);
        }
    }

    #[test]
    fn cached_attention_in_steps_matches_attention_at_once(
        steps in prop::collection::vec(prop_oneof![Just(1usize), 2..70usize], 1..5),
        heads in heads(),
        seed: u64,
    ) {
        let tokens = steps.iter().sum();
        let qkv = random([tokens, heads.qkv_width()], seed, 2.0);
        let expected = plain().attend_causal(qkv.clone(), &mut plain().cache(heads, tokens));
        for (cpu, tolerance) in variants() {
            let mut cache = cpu.cache(heads, tokens);
            // What was forgotten must leave no trace.
            cpu.attend_causal(random(qkv.dims(), seed ^ 1, 9.0), &mut cache);
            cpu.truncate(&mut cache, 0);
            let parts = qkv.clone().split_with_sizes(steps.clone(), 0).into_iter().map(|qkv| cpu.attend_causal(qkv, &mut cache));
            assert_close(Tensor::cat(parts.collect(), 0), &expected, tolerance, cpu);
        }
    }

    #[test]
    fn products_of_any_strides_match_ndarray(
        (rows, columns) in (0..140usize, 0..140usize),
        depth in prop_oneof![0..20usize, 510..530usize],
        column_major: [bool; 3],
        accumulate: bool,
        seed: u64,
    ) {
        let array = |shape: (usize, usize), which: usize| {
            let values = values(shape.0 * shape.1, seed ^ which as u64, 1.0);
            Array2::from_shape_vec(shape.set_f(column_major[which]), values).unwrap()
        };
        let (lhs, rhs, start) = (array((rows, depth), 0), array((depth, columns), 1), array((rows, columns), 2));
        let expected = if accumulate { lhs.dot(&rhs) + &start } else { lhs.dot(&rhs) };

        let (mut direct, mut packed) = (start.clone(), start);
        matmul(lhs.view(), rhs.view(), direct.view_mut(), accumulate);
        Packed::new(rhs.view()).multiply(lhs.view(), packed.view_mut(), accumulate);
        for out in [direct, packed] {
            prop_assert!((out - &expected).iter().all(|error| error.abs() < 1e-4));
        }
    }

    #[test]
    fn exponentials_match_the_standard_library(count in 1..100usize, seed: u64) {
        let logits = values(count, seed, 15.0);
        let shift = logits.iter().copied().fold(f32::MIN, f32::max);
        prop_assert_eq!(max(&logits), shift);
        let mut actual = logits.clone();
        let sum = exp_and_sum(&mut actual, shift);
        for (actual, logit) in actual.iter().zip(&logits) {
            prop_assert!((actual / (logit - shift).exp() - 1.0).abs() < 3e-6);
        }
        prop_assert!((sum / actual.iter().sum::<f32>() - 1.0).abs() < 1e-5);
    }
}

#[test]
fn weights_that_share_a_mapping_stay_apart() {
    let cpu = Cpu::new(Precision::F32);
    let layers =
        [1.0f32, 2.0].map(|value| cpu.load_linear(TensorData::full([512, 512], value), None));
    let input = Tensor::<Flex, 2>::ones([1, 512], &cpu.device());
    for (layer, sum) in layers.iter().zip([512.0, 1024.0]) {
        assert_close(
            cpu.linear(input.clone(), layer, None),
            &input.clone().mul_scalar(sum),
            0.0,
            cpu,
        );
    }
}

#[test]
fn the_plain_kernels_are_differentiable() {
    type Training = burn::backend::Autodiff<Flex>;
    let (plain, heads) = (Plain::<Training>::default(), Heads { query: 1, key_value: 1, width: 1 });
    // With zero queries the attention is even, so the second token's output is the mean of both values.
    let qkv =
        Tensor::<Training, 2>::from_floats([[0.0, 1.0, 5.0], [0.0, 1.0, 7.0]], &plain.device())
            .require_grad();
    let output = plain.attend_causal(qkv.clone(), &mut plain.cache(heads, 2));
    let gradient = qkv.grad(&output.sum().backward()).unwrap();
    assert_eq!(gradient.into_data().to_vec::<f32>().unwrap(), [0.0, 0.0, 1.5, 0.0, 0.0, 0.5]);
}
