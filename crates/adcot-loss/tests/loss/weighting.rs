use adcot_loss::{
    AdCotLoss, AdCotLossConfig, Reduction, Targets, Teacher, UncertaintyWeightsConfig,
};
use burn::module::Param;
use burn::optim::{GradientsParams, Optimizer, SgdConfig};
use burn::tensor::Tensor;
use kernel_testing::{Cpu, assert_close, uniform, values};

fn vector<const N: usize>(values: [f32; N]) -> Tensor<Cpu, 1> {
    Tensor::from_data(values, &Default::default())
}

fn adcot(reduction: Reduction) -> AdCotLoss<Cpu> {
    let mut adcot =
        AdCotLossConfig::new().with_reduction(reduction).init(&Default::default()).unwrap();
    adcot.weights.log_sigma = Param::from_tensor(vector([0.3, -0.2]));
    adcot
}

#[test]
fn each_variance_settles_at_twice_its_loss() {
    let losses = vector([0.02, 1.5, 40.0]);
    let mut weights = UncertaintyWeightsConfig::new(3).init::<Cpu>(&losses.device()).unwrap();
    let mut optimizer = SgdConfig::new().init();
    for _ in 0..300 {
        let total = weights.forward(losses.clone()).unwrap();
        let gradients = GradientsParams::from_grads(total.backward(), &weights);
        weights = optimizer.step(0.05, weights, gradients);
    }
    assert_close("σ² / loss", &values(weights.variances() / losses), &[2.0; 3], 1e-4);
}

#[test]
fn log_sigma_is_clamped() {
    let mut weights =
        UncertaintyWeightsConfig::new(2).with_limit(1.0).init(&Default::default()).unwrap();
    weights.log_sigma = Param::from_tensor(vector([-90.0, 90.0]));
    let total = weights.forward(vector([1.0, 3.0])).unwrap();
    assert_close("total", &values(total), &[2f32.exp() + 3.0 * (-2f32).exp()], 1e-6);
}

#[test]
fn with_no_teacher_the_soft_weight_stays_still() {
    let adcot = adcot(Reduction::Mean);
    let loss = adcot
        .forward(uniform([2, 4], 0), uniform([9, 4], 1), &Targets::new([Some(1), Some(8)]))
        .unwrap();
    assert_eq!(values(adcot.weights.log_sigma.grad(&loss.total.backward()).unwrap())[1], 0.0);
    assert_close("total", &values(loss.total), &values(loss.hard * (-0.6f32).exp() + 0.3), 1e-6);
}

#[test]
fn accumulated_micro_batches_equal_one_batch() {
    let labels = [Some(1), None, Some(4), Some(0), None, None, Some(2)];
    let whole = Targets::new(labels).with_teacher(Teacher::one_hot([1, 3]));
    let parts = [
        (0..4, Targets::new(labels[..4].to_vec()).with_teacher(Teacher::one_hot([1, 3]))),
        (4..6, Targets::new(labels[4..6].to_vec())),
        (6..7, Targets::new(labels[6..].to_vec())),
    ];
    let step = parts.iter().map(|(_, targets)| targets.counts()).sum();

    for reduction in [Reduction::Mean, Reduction::Sum] {
        let (adcot, hidden, head) =
            (adcot(reduction), uniform([7, 4], 0), uniform([5, 4], 1).require_grad());
        // The total, then the gradients of log σ and of the head.
        let results = |total: Tensor<Cpu, 1>| {
            let gradients = total.backward();
            let of_log_sigma = adcot.weights.log_sigma.grad(&gradients).unwrap();
            Tensor::cat(
                vec![total.inner(), of_log_sigma, head.grad(&gradients).unwrap().flatten(0, 1)],
                0,
            )
        };
        let accumulated = parts.iter().map(|(positions, targets)| {
            let hidden = hidden.clone().slice([positions.clone(), 0..4]);
            results(adcot.forward_part(hidden, head.clone(), targets, step).unwrap().total)
        });
        let accumulated = accumulated.reduce(|sum, part| sum + part).unwrap();
        let expected = results(adcot.forward(hidden, head.clone(), &whole).unwrap().total);
        assert_close("results", &values(accumulated), &values(expected), 1e-5);
    }
}
