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
use crate::{Backprop, Plain};

type Tracked = burn::backend::Autodiff<Flex>;

fn plain() -> Plain<Flex> {
    Plain::default()
}

/// Each way to run, with the error that its number format allows.
fn variants() -> impl Iterator<Item = (Cpu, f32)> {
    Isa::available().into_iter().flat_map(|(_, isa)| {
        [(Cpu::on(isa, Precision::F32), 2e-5), (Cpu::on(isa, Precision::Bf16), 2e-2)]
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

/// What burn's autodiff makes of the plain forward pass.
fn autodiff(
    input: &Rows<Cpu>,
    gradient: &Rows<Cpu>,
    forward: impl Fn(Plain<Tracked>, Tensor<Tracked, 2>) -> Tensor<Tracked, 2>,
) -> Rows<Cpu> {
    let input = Tensor::from_inner(input.clone()).require_grad();
    let output = forward(Plain::default(), input.clone()) * Tensor::from_inner(gradient.clone());
    input.grad(&output.sum().backward()).unwrap()
}

fn encoder_layer(cpu: Cpu, weight: &Rows<Cpu>, bias: Option<TensorData>) -> Linear {
    let info = LayerInfo { shape: weight.dims(), has_many_rows: true, ..LayerInfo::default() };
    cpu.load_layer(&info, || Ok::<_, ()>(weight.to_data()), bias).unwrap()
}

fn relative_error(actual: Rows<Cpu>, expected: &Rows<Cpu>) -> f32 {
    ((actual - expected.clone()).square().sum() / expected.clone().square().sum())
        .sqrt()
        .into_scalar()
}

fn activations() -> impl Strategy<Value = Activation> {
    prop::sample::select(vec![
        Activation::Gelu,
        Activation::GeluTanh,
        Activation::Silu,
        Activation::Relu,
    ])
}

fn heads() -> impl Strategy<Value = Heads> {
    (1..4usize, 1..4usize, prop::sample::select(vec![1, 6, 32, 64, 73]))
        .prop_map(|(key_value, group, width)| Heads { query: key_value * group, key_value, width })
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 48, rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn linear_layers_match(
        rows in prop_oneof![1..8usize, 14..36usize, 130..150usize],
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
    fn convolutions_and_pools_match_burns(
        picture in [1..20usize, 1..20usize],
        (side, stride) in (prop::sample::select(vec![1usize, 3, 7]), 1..3usize),
        (channels, outputs) in (prop::sample::select(vec![3usize, 64, 70]), 1..70usize),
        has_residual: bool,
        seed: u64,
    ) {
        use burn::tensor::module::{conv2d, max_pool2d};
        let (window, depth) = (Window { picture, side, stride }, side * side * channels);
        let (input, bias) = (random([picture[0] * picture[1], channels], seed, 2.0), random([outputs], seed ^ 1, 1.0));
        let weight = random([outputs, depth], seed ^ 2, (depth as f32).sqrt().recip());
        let residual = has_residual.then(|| random([window.places(), outputs], seed ^ 3, 1.0));

        let planes = input.clone().reshape([1, picture[0], picture[1], channels]).permute([0, 3, 1, 2]);
        let as_rows = |planes: Tensor<Flex, 4>| planes.reshape([-1, window.places() as i32]).transpose();
        let filters = weight.clone().reshape([outputs, side, side, channels]).permute([0, 3, 1, 2]);
        let options = burn::tensor::ops::ConvOptions::new([stride; 2], [side / 2; 2], [1; 2], 1);
        let sums = as_rows(conv2d(planes.clone(), filters, Some(bias.clone()), options));
        let expected = residual.clone().map_or(sums.clone(), |residual| sums + residual).clamp_min(0.0);
        let pooled = as_rows(max_pool2d(planes, [side; 2], [stride; 2], [side / 2; 2], [1; 2], false));

        let layer = plain().load_linear(weight.to_data(), Some(bias.to_data()));
        let (relu, any) = (Some(Activation::Relu), Cpu::new(Precision::F32));
        assert_close(plain().convolve(input.clone(), window, &layer, residual.clone(), relu), &expected, 2e-5, any);
        assert_close(plain().max_pool(input.clone(), window), &pooled, 0.0, any);
        let rounded = Isa::available().into_iter().map(|(_, isa)| (Cpu::on(isa, Precision::Int8), 4e-2));
        for (cpu, tolerance) in variants().chain(rounded) {
            let layer = cpu.load_linear(weight.to_data(), Some(bias.to_data()));
            assert_close(cpu.convolve(input.clone(), window, &layer, residual.clone(), relu), &expected, tolerance, cpu);
            assert_close(cpu.max_pool(input.clone(), window), &pooled, 0.0, cpu);
        }
    }

    #[test]
    fn integer_products_are_exact_on_values_that_need_no_rounding(
        rows in prop_oneof![1..21usize, 130..150usize],
        inputs in (0..4usize, 2..=64usize).prop_map(|(groups, rest)| 64 * groups + rest),
        outputs in 1..200usize,
        four_bits: bool,
        seed: u64,
    ) {
        // Each group of 64 starts with its two extremes, which make its scale 1.
        let whole = |rows: usize, low: f32, high: f32, seed| {
            let mut values = values(rows * inputs, seed, 0.5);
            for (index, value) in values.iter_mut().enumerate() {
                *value = [low, high].get(index % inputs % 64).copied().unwrap_or((low + (*value + 0.5) * (high - low)).round());
            }
            Tensor::<Flex, 2>::from_data(TensorData::new(values, [rows, inputs]), &Default::default())
        };
        let (precision, low, high) = if four_bits { (Precision::Int4, -9.0, 6.0) } else { (Precision::Int8, -100.0, 154.0) };
        let (weight, input) = (whole(outputs, low, high, seed).into_data(), whole(rows, -127.0, 127.0, seed ^ 1));
        let (bias, residual) = (random([outputs], seed ^ 2, 9.0).round().into_data(), random([rows, outputs], seed ^ 3, 9.0).round());
        let expected = plain().linear_onto(input.clone(), &plain().load_linear(weight.clone(), Some(bias.clone())), residual.clone());
        for (_, isa) in Isa::available() {
            let cpu = Cpu::on(isa, precision);
            let layer = cpu.load_linear(weight.clone(), Some(bias.clone()));
            assert_close(cpu.linear_onto(input.clone(), &layer, residual.clone()), &expected, 0.0, cpu);
        }
    }

    #[test]
    fn an_encoders_layers_match_and_keep_their_rows_apart(
        rows in prop_oneof![1..30usize, 262..290usize],
        [inputs, outputs] in prop::sample::select(vec![1..70usize, 256..330, 512..600]).prop_flat_map(|sizes| [sizes.clone(), sizes]),
        activation in prop::option::of(activations()),
        seed: u64,
    ) {
        let (weight, bias) = (random([outputs, inputs], seed, (inputs as f32).sqrt().recip()), random([outputs], seed ^ 1, 1.0));
        let (input, residual) = (random([rows, inputs], seed ^ 2, 2.0), random([rows, outputs], seed ^ 3, 1.0));
        let layer = plain().load_linear(weight.to_data(), Some(bias.to_data()));
        let expected = [plain().linear(input.clone(), &layer, activation), plain().linear_onto(input.clone(), &layer, residual.clone())];
        let cpu = Cpu::new(Precision::Int8);
        let layer = encoder_layer(cpu, &weight, Some(bias.to_data()));
        let alone = cpu.linear(input.clone(), &layer, activation);
        assert_close(alone.clone(), &expected[0], 3e-2, cpu);
        assert_close(cpu.linear_onto(input.clone(), &layer, residual), &expected[1], 3e-2, cpu);

        let odd = [f32::NAN, f32::INFINITY, 1e9, 0.0].map(|value| Tensor::full([1, inputs], value, &cpu.device()));
        let among_others = cpu.linear(Tensor::cat([&odd[..], &[input]].concat(), 0), &layer, activation);
        assert_close(among_others.narrow(0, odd.len(), rows), &alone, 0.0, cpu);
    }

    #[test]
    fn backward_passes_match_autodiff(
        lengths in prop::collection::vec(prop_oneof![1..5usize, 40..110usize], 1..3),
        heads in heads(),
        activation in activations(),
        seed: u64,
    ) {
        let (tokens, width) = (lengths.iter().sum(), heads.query * heads.width);
        let (qkv, both) = (random([tokens, heads.qkv_width()], seed, 2.0), random([tokens, 2 * width], seed, 5.0));
        let (input, weight) = (random([tokens, width], seed ^ 1, 2.0), random([width], seed ^ 2, 2.0));
        let (gradient, norm) = (random([tokens, width], seed ^ 3, 1.0), Norm::rms(weight.clone(), 1e-2));

        let expected = [
            autodiff(&qkv, &gradient, |plain, qkv| plain.attend_each(qkv, heads, &lengths)),
            autodiff(&both, &gradient, |plain, both| plain.gate(both, activation)),
            autodiff(&input, &gradient, |plain, input| plain.norm(input, &Norm::rms(Tensor::from_inner(weight.clone()), 1e-2))),
            plain().gate(both.clone(), activation),
            plain().product_onto(input.clone(), gradient.clone().transpose(), qkv.clone().pad((0, tokens, 0, 0), 0.0), 1),
        ];
        macro_rules! check {
            ($kernels:expr, $cpu:expr) => {
                let found = [
                    $kernels.attend_each_backward(qkv.clone(), heads, &lengths, gradient.clone()),
                    $kernels.gate_backward(both.clone(), activation, gradient.clone()),
                    $kernels.norm_backward(input.clone(), &norm, gradient.clone()),
                    $kernels.gate(both.clone(), activation),
                    $kernels.product_onto(input.clone(), gradient.clone().transpose(), qkv.clone().pad((0, tokens, 0, 0), 0.0), 1),
                ];
                found.into_iter().zip(&expected).for_each(|(found, expected)| assert_close(found, expected, 1e-4, $cpu));
            };
        }
        check!(plain(), Cpu::new(Precision::F32));
        for (_, isa) in Isa::available() {
            let cpu = Cpu::on(isa, Precision::F32);
            check!(cpu, cpu);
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
            let cpu = Cpu::on(isa, Precision::F32);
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
        let rounded = Isa::available().into_iter().map(|(_, isa)| {
            (Cpu::on(isa, Precision::Int8), if isa.multiplies_bf16() { 2e-2 } else { 2e-3 })
        });
        for (cpu, tolerance) in variants().chain(rounded) {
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
            let parts = qkv.clone().split_with_sizes(steps.clone(), 0).into_iter().map(|qkv| {
                cache = cpu.copy_cache(&cache, tokens, tokens + seed as usize % 100);
                cpu.attend_causal(qkv, &mut cache)
            });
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

        let (mut direct, mut parallel, mut packed) = (start.clone(), start.clone(), start);
        parallel_matmul(lhs.view(), rhs.view(), parallel.view_mut(), accumulate);
        matmul(lhs.view(), rhs.view(), direct.view_mut(), accumulate);
        Packed::new(rhs.view()).multiply(lhs.view(), packed.view_mut(), accumulate);
        for out in [direct, parallel, packed] {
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
fn rounding_errs_no_more_than_its_step_implies() {
    // Evenly spread values, rounded to n levels, are off by 1/(n − 1) of their own size.
    let (weight, input) = (random([70, 640], 1, 1.0), random([9, 640], 2, 1.0));
    let expected = input.clone().matmul(weight.clone().transpose());
    for (precision, error) in
        [(Precision::Int8, 2f32.sqrt() / 254.0), (Precision::Int4, 1.0 / 15.0)]
    {
        for weight in [weight.to_data(), weight.to_data().convert::<half::f16>()] {
            let cpu = Cpu::new(precision);
            let found = relative_error(
                cpu.linear(input.clone(), &cpu.load_linear(weight, None), None),
                &expected,
            );
            assert!(found < 1.05 * error, "{precision:?} errs by {found}");
        }
    }
}

#[test]
fn rounding_spares_the_weights_of_large_inputs() {
    let cpu = Cpu::new(Precision::Int4);
    let sizes: Vec<f32> = (0..600).map(|input| if input % 50 == 7 { 20.0 } else { 1.0 }).collect();
    let row = Tensor::from_data(TensorData::new(sizes.clone(), [1, 600]), &cpu.device());
    let (weight, input) = (random([70, 600], 1, 1.0), random([9, 600], 2, 1.0) * row);
    let expected = input.clone().matmul(weight.clone().transpose());
    let [alike, weighed] =
        [vec![], sizes.iter().map(|size| size * size).collect()].map(|importance| {
            let layer = LayerInfo { shape: [70, 600], importance, ..LayerInfo::default() };
            let layer = cpu.load_layer(&layer, || Ok::<_, ()>(weight.to_data()), None).unwrap();
            relative_error(cpu.linear(input.clone(), &layer, None), &expected)
        });
    assert!(weighed < 0.6 * alike, "{weighed} against {alike}");
}

#[test]
fn rounded_weights_come_from_their_file_unless_it_is_damaged() {
    let (cpu, folder) = (Cpu::new(Precision::Int4), tempfile::tempdir().unwrap());
    let layer = LayerInfo {
        shape: [256, 256],
        cache: Some(folder.path().join("a/layer.0")),
        ..LayerInfo::default()
    };
    let run = |weight: Result<TensorData, &'static str>| {
        let layer = cpu.load_layer(&layer, || weight, None)?;
        Ok::<_, &str>(cpu.linear(random([1, 256], 1, 1.0), &layer, None).into_data())
    };
    let first = run(Ok(random([256, 256], 2, 1.0).into_data()));
    assert_eq!(run(Err("read again")), first);

    let file = folder.path().join("a/layer.0.int4");
    let mut bytes = std::fs::read(&file).unwrap();
    bytes[999] ^= 1;
    for damaged in [&bytes[..], &bytes[..500], &[]] {
        std::fs::write(&file, damaged).unwrap();
        assert_eq!(run(Err("read again")), Err("read again"));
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

#[test]
fn the_instruction_set_changes_no_bit_of_an_integer_product() {
    let (weight, input) = (random([150, 200], 1, 1.0).into_data(), random([37, 200], 2, 3.0));
    let products: Vec<_> = (Isa::available().into_iter())
        .filter(|(_, isa)| isa.multiplies_integers())
        .map(|(_, isa)| {
            let cpu = Cpu::on(isa, Precision::Int8);
            cpu.linear(input.clone(), &cpu.load_linear(weight.clone(), None), None).into_data()
        })
        .collect();
    assert!(products.is_sorted_by(|a, b| a == b));
}

#[test]
fn integer_attention_does_not_overflow_where_every_code_is_at_its_greatest() {
    for (tokens, width) in [(1, 1), (3000, 2), (40, 128)] {
        let (heads, cpu) = (Heads { query: 1, key_value: 1, width }, Cpu::new(Precision::Int8));
        // Even weights over equal values give that value, but for the last key, which nothing attends to.
        let qkv = Tensor::<Flex, 2>::full([tokens + 1, 3 * width], 4.0, &cpu.device());
        let qkv = qkv.slice_fill([tokens..tokens + 1, width..3 * width], -4.0);
        let expected = Tensor::full([tokens + 1, width], 4.0, &cpu.device());
        assert_close(cpu.attend(qkv, heads, &[tokens + 1], None), &expected, 1e-3, cpu);
    }
}

#[test]
fn an_encoders_layer_does_not_overflow_where_a_row_equals_a_column() {
    let cpu = Cpu::new(Precision::Int8);
    for (depth, columns) in [(1, 1), (8, 20), (4608, 512)] {
        // Each quadrant has its own signs, so Strassen's sums and differences all reach their extremes.
        for signs in
            [random([columns, depth], 1, 1.0).sign(), Tensor::ones([columns, depth], &cpu.device())]
        {
            let input = signs.clone().narrow(0, 0, columns.min(48));
            let found = cpu.linear(input.clone(), &encoder_layer(cpu, &signs, None), None);
            let error = relative_error(found, &input.matmul(signs.transpose()));
            assert!(error < 1e-2, "{error} at a depth of {depth}");
        }
    }
}

#[test]
fn an_encoders_layer_errs_no_more_than_another() {
    // Inputs after a ReLU, of which a few are far larger than the rest.
    let (cpu, weight) = (Cpu::new(Precision::Int8), random([512, 3072], 1, 1.0).powi_scalar(3));
    for power in [1, 31] {
        let input = random([30, 3072], 2, 1.0).clamp_min(0.0).powi_scalar(power);
        let expected = input.clone().matmul(weight.clone().transpose());
        let [wide, usual] =
            [encoder_layer(cpu, &weight, None), cpu.load_linear(weight.to_data(), None)]
                .map(|layer| relative_error(cpu.linear(input.clone(), &layer, None), &expected));
        assert!(wide <= usual, "{wide} against {usual}");
    }
}
