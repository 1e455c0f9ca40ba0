//! What the kernels of every backend must do.

use adcot_loss::{
    AdCotLossConfig, Error, LossBackend, Reduction, Targets, Teacher, head_losses, reference,
};
use burn::module::Param;
use burn::tensor::activation::log_softmax;
use burn::tensor::backend::{AutodiffBackend, Backend};
use burn::tensor::{DType, Tensor, TensorData};
use kernel_testing::{Cpu, assert_close, check, half_types, load, uniform, values};
use proptest::prelude::*;
use proptest::sample::select;
use serde::Deserialize;

type Losses<B> = fn(Tensor<B, 2>, Tensor<B, 2>, &Targets<B>) -> Result<[Tensor<B, 1>; 2], Error>;

#[derive(Debug, Clone, Copy)]
enum Kind {
    None,
    Dense,
    TopK,
}

#[derive(Debug, Clone)]
struct Problem {
    hidden: Tensor<Cpu, 2>,
    head: Tensor<Cpu, 2>,
    labels: Vec<Option<u32>>,
    teacher: Option<Teacher<Cpu>>,
    /// Where the teacher's rows are scored, if not at the labels.
    places: Option<Vec<Option<usize>>>,
    /// Whether the head is stored as in a burn `Linear`.
    transposed: bool,
}

impl Problem {
    /// About a quarter of the positions have no label, and the teacher's rows are scored backwards, with gaps.
    fn random([positions, width, vocabulary]: [usize; 3], kind: Kind, seed: u8) -> Self {
        let draws = values(uniform([positions], seed));
        let token = |draw: f32| (draw.abs() * vocabulary as f32) as u32 % vocabulary as u32;
        let log_p = log_softmax(uniform([positions, vocabulary], seed ^ 1) * 4.0, 1);
        let teacher = match kind {
            Kind::None => None,
            Kind::Dense => Some(Teacher::Dense(log_p)),
            Kind::TopK => {
                let named = |(row, log_p): (usize, &[f32])| {
                    let tokens = (row % vocabulary..vocabulary).rev().step_by(vocabulary / 4 + 1);
                    tokens.map(|token| (token as u32, log_p[token])).collect()
                };
                Some(Teacher::TopK(
                    values(log_p).chunks(vocabulary).enumerate().map(named).collect(),
                ))
            }
        };
        Self {
            hidden: uniform([positions, width], seed ^ 2) * 2.0,
            head: uniform([vocabulary, width], seed ^ 3),
            labels: draws.iter().map(|&draw| (draw > -0.5).then(|| token(draw))).collect(),
            teacher,
            places: Some(
                (0..positions)
                    .rev()
                    .map(|position| (position % 3 != 1).then_some(position))
                    .collect(),
            ),
            transposed: seed.is_multiple_of(2),
        }
    }

    fn targets<B: Backend>(&self, dtype: DType) -> Targets<B> {
        let targets = Targets::new(self.labels.clone());
        let teacher = match &self.teacher {
            Some(Teacher::Dense(log_p)) => Teacher::Dense(load(log_p, dtype)),
            Some(Teacher::TopK(rows)) => Teacher::TopK(rows.clone()),
            _ => return targets,
        };
        match self.places.clone() {
            Some(places) => targets.with_teacher_at(teacher, places),
            None => targets.with_teacher(teacher),
        }
    }

    /// The two losses, and the gradients of a weighted sum of them.
    fn solve<B: AutodiffBackend>(&self, losses: Losses<B>, dtype: DType) -> [Vec<f32>; 4] {
        let head = match self.transposed {
            true => load::<B, 2>(&self.head.clone().transpose(), dtype).transpose(),
            false => load(&self.head, dtype),
        };
        let inputs = [load(&self.hidden, dtype), head].map(Tensor::require_grad);
        let [hard, soft] =
            losses(inputs[0].clone(), inputs[1].clone(), &self.targets(dtype)).unwrap();
        let gradients = (hard.clone() * 0.7 + soft.clone() * 1.9).backward();
        let [hidden, head] = inputs.map(|input| input.grad(&gradients).unwrap());
        assert_eq!([hidden.dtype(), head.dtype()], [dtype; 2]);
        [values(hard), values(soft), values(hidden), values(head)]
    }

    fn assert_equals_the_reference<B: AutodiffBackend + LossBackend>(
        &self,
        dtype: DType,
        tolerance: f32,
    ) {
        let expected = self.solve::<Cpu>(plainly, DType::F32);
        // The second is told the weights that `solve` uses, up to a factor, and the third is misled.
        let ways: [Losses<B>; 3] = [unweighted, expecting::<B, 7, 19>, expecting::<B, 19, 7>];
        for losses in ways {
            let found = self.solve::<B>(losses, dtype);
            assert_close("cross-entropy", &found[0], &expected[0], 1e-4);
            assert_close("KL divergence", &found[1], &expected[1], 1e-4);
            assert_close("hidden states' gradient", &found[2], &expected[2], tolerance);
            assert_close("head's gradient", &found[3], &expected[3], tolerance);
        }
    }
}

/// The two losses of an `AdCotLoss` whose weights are these.
fn expecting<B: LossBackend, const HARD: u8, const SOFT: u8>(
    hidden: Tensor<B, 2>,
    head: Tensor<B, 2>,
    targets: &Targets<B>,
) -> Result<[Tensor<B, 1>; 2], Error> {
    let mut loss = AdCotLossConfig::new().with_reduction(Reduction::Sum).init(&hidden.device())?;
    let log_sigma = [HARD, SOFT].map(|weight| -0.5 * (f32::from(weight) / 8.0).ln());
    loss.weights.log_sigma = Param::from_data(log_sigma, &hidden.device());
    loss.forward(hidden, head, targets).map(|loss| [loss.hard, loss.soft])
}

fn unweighted<B: LossBackend>(
    hidden: Tensor<B, 2>,
    head: Tensor<B, 2>,
    targets: &Targets<B>,
) -> Result<[Tensor<B, 1>; 2], Error> {
    head_losses(hidden, head, targets).map(|losses| [losses.hard, losses.soft])
}

fn plainly<B: Backend>(
    hidden: Tensor<B, 2>,
    head: Tensor<B, 2>,
    targets: &Targets<B>,
) -> Result<[Tensor<B, 1>; 2], Error> {
    reference::head_losses(hidden, head, targets).map(|losses| [losses.hard, losses.soft])
}

#[derive(Deserialize)]
struct Array {
    shape: Vec<usize>,
    /// `None` is −∞.
    values: Vec<Option<f32>>,
}

impl Array {
    fn tensor<B: Backend, const D: usize>(&self) -> Tensor<B, D> {
        let values = self.values.iter().map(|value| value.unwrap_or(f32::NEG_INFINITY)).collect();
        Tensor::from_data(TensorData::new(values, self.shape.clone()), &Default::default())
    }
}

#[derive(Deserialize)]
enum StoredTeacher {
    Dense(Array),
    TopK(Vec<Vec<(u32, f32)>>),
}

#[derive(Deserialize)]
struct PytorchCase {
    reduction: Reduction,
    /// The hidden states, the head and log σ.
    inputs: [Array; 3],
    labels: Vec<Option<u32>>,
    teacher: StoredTeacher,
    places: Option<Vec<Option<usize>>>,
    results: [Array; 6],
}

pub(crate) fn equals_pytorch<B: AutodiffBackend + LossBackend>() {
    for line in include_str!("pytorch.jsonl").lines() {
        let case: PytorchCase = serde_json::from_str(line).unwrap();
        let [hidden, head, log_sigma] = &case.inputs;
        let teacher = Some(match case.teacher {
            StoredTeacher::Dense(log_p) => Teacher::Dense(log_p.tensor()),
            StoredTeacher::TopK(rows) => Teacher::TopK(rows),
        });
        let (labels, places) = (case.labels, case.places);
        let problem = Problem {
            hidden: hidden.tensor(),
            head: head.tensor(),
            labels,
            teacher,
            places,
            transposed: false,
        };
        problem.assert_equals_the_reference::<B>(DType::F32, 1e-4);

        let [hidden, head] = [hidden, head].map(|input| input.tensor::<B, 2>().require_grad());
        let mut adcot =
            AdCotLossConfig::new().with_reduction(case.reduction).init(&hidden.device()).unwrap();
        adcot.weights.log_sigma = Param::from_tensor(log_sigma.tensor());
        let loss =
            adcot.forward(hidden.clone(), head.clone(), &problem.targets(DType::F32)).unwrap();
        let gradients = loss.total.backward();
        let found = [
            ("total", values(loss.total)),
            ("cross-entropy", values(loss.hard)),
            ("KL divergence", values(loss.soft)),
            ("hidden states' gradient", values(hidden.grad(&gradients).unwrap())),
            ("head's gradient", values(head.grad(&gradients).unwrap())),
            ("log σ's gradient", values(adcot.weights.log_sigma.grad(&gradients).unwrap())),
        ];
        for ((name, found), expected) in found.iter().zip(case.results) {
            assert_close(
                name,
                found,
                &expected.values.into_iter().flatten().collect::<Vec<_>>(),
                1e-5,
            );
        }
    }
}

pub(crate) fn equals_the_reference<B: AutodiffBackend + LossBackend>(cases: u32) {
    let shape = (1..20usize, 1..70usize, prop_oneof![1..8usize, 1..2000usize]);
    let problems = (shape, select(&[Kind::None, Kind::Dense, Kind::TopK]), any::<u8>());
    check(cases, problems, |(shape, kind, seed)| {
        Problem::random(shape.into(), kind, seed)
            .assert_equals_the_reference::<B>(DType::F32, 1e-4);
    });
}

pub(crate) fn survives_edge_cases<B: AutodiffBackend + LossBackend>() {
    for kind in [Kind::Dense, Kind::TopK] {
        // Several chunks on every backend, and enough work for a GPU's larger tiles.
        Problem::random([150, 3, 8300], kind, 5).assert_equals_the_reference::<B>(DType::F32, 1e-4);

        // Several blocks of positions.
        Problem::random([610, 3, 300], kind, 4).assert_equals_the_reference::<B>(DType::F32, 1e-4);

        // Whole numbers, so that logits in the thousands are exact and every implementation sees the same ones.
        let mut large = Problem::random([6, 4, 40], kind, 6);
        [large.hidden, large.head] = [large.hidden, large.head].map(|input| (input * 40.0).round());
        large.assert_equals_the_reference::<B>(DType::F32, 1e-4);
    }

    let ignored = Problem { labels: vec![None; 3], ..Problem::random([3, 2, 5], Kind::None, 7) };
    assert_eq!(
        ignored.solve::<B>(unweighted, DType::F32),
        [1, 1, 6, 10].map(|length| vec![0.0; length])
    );

    // The student leaves 2·exp(−100) to the teacher's rest, which 1 − q(token 0) would round to zero.
    let device = Default::default();
    let (hidden, head) = (
        Tensor::<B, 2>::from_data([[100.0]], &device),
        Tensor::from_data([[1.0], [0.0], [0.0]], &device),
    );
    let targets = Targets::new([None])
        .with_teacher_at(Teacher::TopK(vec![vec![(0, 0.5f32.ln())]]), [Some(0)]);
    let soft = head_losses(hidden, head, &targets).unwrap().soft;
    assert_close("KL divergence", &values(soft), &[0.5f32.ln() + 0.5 * (100.0 - 2f32.ln())], 1e-6);
}

/// The losses are as exact as in f32, and the gradients are rounded only once.
pub(crate) fn accumulates_half_precision_in_f32<B: AutodiffBackend + LossBackend>() {
    for (dtype, tolerance) in half_types::<B>() {
        let round = |tensor: Tensor<Cpu, 2>| tensor.cast(dtype).cast(DType::F32);
        let mut problem = Problem::random([7, 50, 1900], Kind::Dense, 8);
        [problem.hidden, problem.head] = [problem.hidden, problem.head].map(round);
        if let Some(Teacher::Dense(log_p)) = &mut problem.teacher {
            *log_p = round(log_p.clone());
        }
        problem.assert_equals_the_reference::<B>(dtype, tolerance);
    }
}

#[test]
fn either_input_may_be_frozen() {
    let problem = Problem::random([5, 6, 1000], Kind::TopK, 9);
    let ways: [Losses<Cpu>; 2] = [unweighted, expecting::<Cpu, 7, 19>];
    for (losses, trained) in ways.into_iter().flat_map(|losses| [(losses, 0), (losses, 1)]) {
        let expected = problem.solve::<Cpu>(losses, DType::F32);
        let mut inputs = [problem.hidden.clone(), problem.head.clone()];
        inputs[trained] = inputs[trained].clone().require_grad();
        let [hard, soft] =
            losses(inputs[0].clone(), inputs[1].clone(), &problem.targets(DType::F32)).unwrap();
        let gradients = (hard * 0.7 + soft * 1.9).backward();
        assert_eq!(values(inputs[trained].grad(&gradients).unwrap()), expected[2 + trained]);
    }
}

#[test]
fn the_number_of_threads_changes_no_bit() {
    let problem = Problem::random([40, 150, 2000], Kind::Dense, 10);
    let [one, five] = [1, 5].map(|threads| {
        let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap();
        let ways: [Losses<Cpu>; 2] = [unweighted, expecting::<Cpu, 7, 19>];
        pool.install(|| ways.map(|losses| problem.solve::<Cpu>(losses, DType::F32)))
    });
    assert_eq!(one, five);
}
