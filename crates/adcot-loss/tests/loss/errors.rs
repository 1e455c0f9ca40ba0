use adcot_loss::{
    AdCotLossConfig, Counts, Targets, Teacher, UncertaintyWeightsConfig, head_losses,
};
use burn::tensor::DType;
use kernel_testing::{Cpu, message, uniform};

/// Why `targets` are refused for two positions and a vocabulary of nine.
fn refusal(targets: Targets<Cpu>) -> String {
    message(head_losses(uniform([2, 4], 0), uniform([9, 4], 1), &targets))
}

fn labels() -> Targets<Cpu> {
    Targets::new([Some(0), Some(8)])
}

#[test]
fn tensors_that_do_not_fit_are_named() {
    assert_eq!(
        message(head_losses(uniform([2, 4], 0), uniform([4, 9], 1), &labels())),
        "the hidden states have shape [2, 4] and the head [4, 9], \
         but they must be [positions, width] and [vocabulary, width], and not empty"
    );
    assert_eq!(
        message(head_losses(uniform([2, 4], 0), uniform([9, 4], 1).cast(DType::F64), &labels())),
        "the type of the head is f64: cast to f32, bf16 or f16"
    );
}

#[test]
fn a_bad_label_is_named_with_its_position() {
    assert_eq!(
        refusal(Targets::new([None, Some(9)])),
        "the label at position 1 is 9, but the vocabulary has 9 tokens"
    );
    assert!(refusal(Targets::new([Some(1)])).starts_with("there are 1 labels for 2 positions"));
}

#[test]
fn a_bad_teacher_is_named_with_its_row() {
    let top_k = |row: &[(u32, f32)]| {
        refusal(labels().with_teacher(Teacher::TopK(vec![vec![], row.to_vec()])))
    };
    assert!(top_k(&[(9, -1.0)]).starts_with("row 1 of the teacher names token 9, but"));
    assert!(top_k(&[(3, -1.0), (3, -2.0)]).starts_with("row 1 of the teacher names token 3 twice"));
    for not_a_log_probability in [0.9, f32::NAN] {
        assert!(top_k(&[(3, not_a_log_probability)]).ends_with("it must hold log-probabilities"));
    }

    let dense = |log_p| refusal(labels().with_teacher(Teacher::Dense(log_p)));
    assert_eq!(
        dense(uniform([2, 8], 0)),
        "the teacher has 8 tokens in its vocabulary, and the head has 9"
    );

    for (logits, mass) in [(0.0, "9.00"), (-100.0, "0.00"), (f32::NAN, "NaN")] {
        assert_eq!(
            dense(uniform([2, 9], 0).full_like(logits)),
            format!(
                "the probabilities in row 0 of the teacher add up to {mass}: \
                 it must hold log-probabilities"
            )
        );
    }

    let placed = |places: &[Option<usize>]| {
        refusal(labels().with_teacher_at(Teacher::one_hot([1, 2]), places.to_vec()))
    };
    assert!(placed(&[Some(0)]).starts_with("the teacher has 2 rows and 1 positions"));
    assert_eq!(
        placed(&[None, Some(2)]),
        "row 1 of the teacher is placed at position 2, but there are 2 positions"
    );
    assert_eq!(
        placed(&[Some(1), Some(1)]),
        "rows 0 and 1 of the teacher are both placed at position 1"
    );
}

#[test]
fn weights_refuse_the_wrong_counts() {
    let device = Default::default();
    let weights = UncertaintyWeightsConfig::new(3).init(&device).unwrap();
    assert_eq!(message(weights.forward(uniform([2], 0))), "there are 2 losses for 3 tasks");
    assert!(
        message(AdCotLossConfig::new().with_limit(-1.0).init::<Cpu>(&device))
            .ends_with("a limit of -1")
    );

    let adcot = AdCotLossConfig::new().init(&device).unwrap();
    let part =
        adcot.forward_part(uniform([2, 4], 0), uniform([9, 4], 1), &labels(), Counts::default());
    assert!(message(part).contains("more than its whole step"));
}
