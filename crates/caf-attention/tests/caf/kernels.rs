//! What the kernels of every backend must do.

use burn::tensor::backend::{AutodiffBackend, Backend};
use burn::tensor::{Bool, DType, Tensor, TensorData};
use caf_attention::{
    CafBackend, CafOptions, CafState, Error, Kernel, Scale, caf, caf_weights, reference,
};
use kernel_testing::{Cpu, assert_close, check, half_types, load, uniform, values};
use proptest::prelude::*;
use proptest::sample::select;
use serde::Deserialize;

const RESULTS: [&str; 4] = ["output", "query's gradient", "key's gradient", "value's gradient"];
const KERNELS: [Kernel; 3] = [Kernel::Identity, Kernel::Relu, Kernel::EluPlusOne];

type Padding<B> = Option<Tensor<B, 2, Bool>>;
type Attend<B> = fn(
    Tensor<B, 4>,
    Tensor<B, 4>,
    Tensor<B, 4>,
    Padding<B>,
    CafOptions,
) -> Result<Tensor<B, 4>, Error>;

#[derive(Debug, Clone)]
struct Problem {
    /// The query, the key and the value.
    inputs: [Tensor<Cpu, 4>; 3],
    /// The output's gradient.
    upstream: Tensor<Cpu, 4>,
    padding: Option<Vec<bool>>,
    options: CafOptions,
    /// Axes to store in swapped order.
    swapped: Option<(usize, usize)>,
}

impl Problem {
    fn random([batch, heads, queries, keys, width, value_width]: [usize; 6], seed: u8) -> Self {
        let matrix =
            |rows, columns, index| uniform([batch, heads, rows, columns], seed.wrapping_add(index));
        Self {
            inputs: [
                matrix(queries, width, 0),
                matrix(keys, width, 1),
                matrix(keys, value_width, 2),
            ],
            upstream: matrix(queries, value_width, 3),
            padding: None,
            options: CafOptions::default(),
            swapped: None,
        }
    }

    fn padding<B: Backend>(&self) -> Padding<B> {
        let [batch, _, keys, _] = self.inputs[1].dims();
        let data = TensorData::new(self.padding.clone()?, [batch, keys]);
        Some(Tensor::from_data(data, &Default::default()))
    }

    fn load<B: Backend>(&self, tensor: &Tensor<Cpu, 4>, dtype: DType) -> Tensor<B, 4> {
        let (first, second) = self.swapped.unwrap_or((0, 0));
        load(&tensor.clone().swap_dims(first, second), dtype).swap_dims(first, second)
    }

    fn solve<B: AutodiffBackend>(&self, attend: Attend<B>, dtype: DType) -> [Vec<f32>; 4] {
        let inputs =
            self.inputs.each_ref().map(|input| self.load::<B>(input, dtype).require_grad());
        let [query, key, value] = inputs.clone();
        let output = attend(query, key, value, self.padding(), self.options).unwrap();
        let gradients = (output.clone() * self.load(&self.upstream, dtype)).backward();
        let [query, key, value] = inputs.map(|input| input.grad(&gradients).unwrap());
        [output.inner(), query, key, value].map(|result| {
            assert_eq!(result.dtype(), dtype);
            values(result)
        })
    }

    /// Checks `caf`, whichever order it takes, and the state.
    fn assert_gives<B: AutodiffBackend + CafBackend>(
        &self,
        expected: &[Vec<f32>; 4],
        dtype: DType,
        tolerance: f32,
    ) {
        let through_state: Attend<B> = |query, key, value, padding, options| {
            CafState::new(key, value, padding, options)?.attend(query)
        };
        for attend in [caf, through_state] {
            assert_all_close(&self.solve(attend, dtype), expected, tolerance);
        }
    }

    fn assert_equals_the_reference<B: AutodiffBackend + CafBackend>(&self) {
        self.assert_gives::<B>(&self.solve::<Cpu>(reference::caf, DType::F32), DType::F32, 1e-4);
    }
}

fn assert_all_close(found: &[Vec<f32>; 4], expected: &[Vec<f32>; 4], tolerance: f32) {
    for ((name, found), expected) in RESULTS.iter().zip(found).zip(expected) {
        assert_close(name, found, expected, tolerance);
    }
}

#[derive(Deserialize)]
struct Array {
    shape: [usize; 4],
    values: Vec<f32>,
}

/// Each problem that PyTorch solved, with its weights and results.
fn pytorch_cases() -> impl Iterator<Item = (Problem, Vec<f32>, [Vec<f32>; 4])> {
    #[derive(Deserialize)]
    struct Case {
        options: CafOptions,
        inputs: [Array; 3],
        padding: Vec<bool>,
        upstream: Array,
        weights: Array,
        results: [Array; 4],
    }
    let tensor = |Array { shape, values }| {
        Tensor::from_data(TensorData::new(values, shape), &Default::default())
    };
    include_str!("pytorch.jsonl").lines().map(move |line| {
        let case: Case = serde_json::from_str(line).unwrap();
        let problem = Problem {
            inputs: case.inputs.map(tensor),
            upstream: tensor(case.upstream),
            padding: Some(case.padding),
            options: case.options,
            swapped: None,
        };
        (problem, case.weights.values, case.results.map(|result| result.values))
    })
}

pub(crate) fn equals_pytorch<B: AutodiffBackend + CafBackend>() {
    for (problem, _, expected) in pytorch_cases() {
        problem.assert_gives::<B>(&expected, DType::F32, 1e-5);
    }
}

#[test]
fn the_reference_and_the_weights_equal_pytorch() {
    for (problem, weights, expected) in pytorch_cases() {
        assert_all_close(&problem.solve::<Cpu>(reference::caf, DType::F32), &expected, 1e-5);
        let [query, key, _] = problem.inputs.clone();
        let found = caf_weights(query, key, problem.padding(), problem.options).unwrap();
        assert_close("weights", &values(found), &weights, 1e-5);
    }
}

fn problems() -> impl Strategy<Value = Problem> {
    let keys = prop_oneof![1..6usize, 1..420usize];
    let shape = [1..3usize, 1..4, 1..40].prop_flat_map(move |[batch, heads, queries]| {
        (keys.clone(), [1..75usize, 1..75]).prop_map(move |(keys, [width, value_width])| {
            [batch, heads, queries, keys, width, value_width]
        })
    });
    let options = (select(&KERNELS), select(&[Scale::InLine, Scale::Fixed(0.5)]))
        .prop_map(|(kernel, scale)| CafOptions::default().with_kernel(kernel).with_scale(scale));
    let swapped = select(&[None, Some((1, 2)), Some((2, 3))]);
    let padded_share = select(&[None, Some(0.3), Some(0.9)]);
    (shape, options, swapped, padded_share, any::<u8>()).prop_map(
        |(shape, options, swapped, share, seed)| {
            let draws = values(uniform([shape[0], shape[3]], !seed));
            let padding = share.map(|share| draws.iter().map(|draw| draw.abs() < share).collect());
            Problem { padding, options, swapped, ..Problem::random(shape, seed) }
        },
    )
}

pub(crate) fn equals_the_reference<B: AutodiffBackend + CafBackend>(cases: u32) {
    check(cases, problems(), |problem| problem.assert_equals_the_reference::<B>());
}

#[test]
fn a_query_s_weights_sum_to_one() {
    check(40, problems(), |problem| {
        let [query, key, _] = problem.inputs.clone();
        let [batch, _, keys, _] = key.dims();
        let options = problem.options.with_scale(Scale::InLine);
        let sums = values(caf_weights(query, key, problem.padding(), options).unwrap().sum_dim(3));
        let padding = problem.padding.unwrap_or(vec![false; batch * keys]);
        for (sums, padding) in sums.chunks(sums.len() / batch).zip(padding.chunks(keys)) {
            let expected = if padding.contains(&false) { 1.0 } else { 0.0 };
            assert_close("sums", sums, &vec![expected; sums.len()], 1e-5);
        }
    });
}

pub(crate) fn survives_edge_cases<B: AutodiffBackend + CafBackend>() {
    let one_key = Problem::random([1, 2, 3, 1, 9, 9], 0);
    let repeated_value = one_key.inputs[2].clone().repeat_dim(2, 3);
    assert_close("output", &one_key.solve::<B>(caf, DType::F32)[0], &values(repeated_value), 1e-6);

    for kernel in KERNELS {
        let options = CafOptions::default().with_kernel(kernel);
        let problem = Problem { options, ..Problem::random([1, 2, 2, 4, 9, 5], 1) };

        // Padding may hold anything.
        let mut no_key = Problem { padding: Some(vec![true; 4]), ..problem.clone() };
        no_key.inputs[1..].iter_mut().for_each(|input| *input = input.full_like(f32::NAN));
        let zeros = [2 * 2 * 5, 2 * 2 * 9, 2 * 4 * 9, 2 * 4 * 5].map(|length| vec![0.0; length]);
        no_key.assert_gives::<B>(&zeros, DType::F32, 0.0);

        let large = Problem { inputs: problem.inputs.clone().map(|input| input * 1e4), ..problem };
        large.assert_equals_the_reference::<B>();
    }
}

/// Summed in half precision, or without centring, these offsets would drown the differences between the keys.
pub(crate) fn accumulates_half_precision_in_f32<B: AutodiffBackend + CafBackend>() {
    for (dtype, tolerance) in half_types::<B>() {
        let round = |tensor: Tensor<Cpu, 4>| tensor.cast(dtype).cast(DType::F32);
        let mut problem = Problem::random([1, 2, 3, 700, 20, 20], 2);
        let [query, key, value] = problem.inputs;
        problem.inputs = [query, key + 30.0, value + 30.0].map(round);
        problem.upstream = round(problem.upstream);
        problem.options = problem.options.with_scale(Scale::Fixed(0.1));
        problem.assert_gives::<B>(
            &problem.solve::<Cpu>(reference::caf, DType::F32),
            dtype,
            tolerance,
        );
    }
}

#[test]
fn flipped_sliced_and_broadcast_views_are_read_in_place() {
    let [query, key, value] = Problem::random([1, 2, 4, 9, 6, 6], 3).inputs;
    let query = query.flip([2, 3]);
    let key = key.narrow(1, 1, 1).narrow(2, 2, 7).expand([1, 2, 7, 6]);
    let value = value.narrow(2, 1, 7).flip([2]);
    let [found, expected] = [caf, reference::caf].map(|attend| {
        values(
            attend(query.clone(), key.clone(), value.clone(), None, CafOptions::default()).unwrap(),
        )
    });
    assert_close("output", &found, &expected, 1e-5);
}

#[test]
fn a_state_gathers_the_gradients_of_all_its_questions() {
    let problem = Problem::random([2, 2, 6, 11, 5, 4], 4);
    let in_two_questions: Attend<Cpu> = |query, key, value, padding, options| {
        let state = CafState::new(key, value, padding, options)?;
        let answers = query.chunk(2, 2).into_iter().map(|question| state.attend(question));
        Ok(Tensor::cat(answers.collect::<Result<_, _>>()?, 2))
    };
    let expected = problem.solve::<Cpu>(reference::caf, DType::F32);
    assert_all_close(&problem.solve(in_two_questions, DType::F32), &expected, 1e-5);
}
