use vlm_api::{GenerateOptions, Vlm};
use vlm_train::Alignment;

use crate::*;

/// One question, whose answer only the picture tells.
pub(crate) fn told_by_the_picture() -> Vec<Sample> {
    let mut samples = read(fixture("samples.jsonl"));
    samples[4].question = samples[0].question.clone();
    vec![samples[0].clone(), samples[4].clone()]
}

fn assert_learns(family: &str, settings: &str) -> Run {
    let mut run = Run::new(family, &format!("epochs = 80\nlearning_rate = 0.01\n{settings}"));
    run.samples = told_by_the_picture();
    run.train();
    for sample in &run.samples {
        let answer =
            run.tuned().generate(&sample.prompt().unwrap(), &GenerateOptions::default()).unwrap();
        assert_eq!(answer.text, sample.answers[0], "{family} with {settings}");
    }
    run
}

#[test]
fn every_fusion_learns_answers_and_where_they_end() {
    for method in ["concat", "caf", "softmax", "linformer", "image_as_query"] {
        for wiring in ["gated", "replace"] {
            let fusion = format!(
                "fusion = {{ method = '{method}', wiring = '{wiring}', heads = 2, linformer_features = 64 }}"
            );
            assert_learns(SMOLVLM, &format!("tuning = 'full'\n{fusion}"));
        }
    }
}

#[test]
fn every_family_takes_both_wirings_and_draws_its_anchors() {
    for family in
        ["tiny-smolvlm2", "tiny-qwen", "tiny-llava", "tiny-internvl", "tiny-internvl-original"]
    {
        for wiring in ["gated", "replace"] {
            let run = assert_learns(
                family,
                &format!(
                    "tuning = 'full'\nfusion = {{ method = 'caf', wiring = '{wiring}', heads = 2 }}"
                ),
            );
            assert_draws_anchors(&run);
        }
    }
    // Phi-4 has an adapter of its own, on top of which only LoRA goes.
    for family in ["tiny-phi4", "tiny-phi4-published"] {
        let run = Run::new(
            family,
            "preset = 'roadmind'\nlearning_rate = 0.01\nepochs = 8\nbatch_size = 6\nfusion.heads = 2",
        );
        let losses = run.losses();
        assert!(losses[7] < losses[0] - 0.1, "{losses:?}");
        assert_draws_anchors(&run);
        assert_says(Run::new(family, "tuning = 'full'").failure(), &["only with LoRA"]);
    }
}

fn assert_draws_anchors(run: &Run) {
    let prompt = run.samples[0].prompt().unwrap();
    let (picture, drawn) = (prompt.images().next().unwrap(), run.tuned().anchors(&prompt).unwrap());
    let light =
        |image: &vlm_api::Image| image.rgb().iter().map(|&level| f64::from(level)).sum::<f64>();
    assert_eq!((drawn.width(), drawn.height()), (picture.width(), picture.height()));
    assert!((0.15..1.0).contains(&(light(&drawn) / light(picture))));
}

#[test]
fn gated_caf_starts_as_the_pretrained_model() {
    let mut run = Run::new(SMOLVLM, "preset = 'roadmind'");
    run.options.stop_after = Some(0);
    run.train();
    let (prompt, base) =
        (run.samples[3].prompt().unwrap(), LocalVlm::load(&model(SMOLVLM), &exact(None)).unwrap());
    assert_eq!(run.tuned().logits(&prompt).unwrap(), base.logits(&prompt).unwrap());
    assert_says(base.anchors(&prompt).unwrap_err(), &["fusion layer"]);
}

#[test]
fn the_gate_and_each_sigma_move_at_their_own_rates() {
    // The model stands still, and so do both losses.
    let last = |rates: &str| {
        let mut run = Run::new(
            SMOLVLM,
            "preset = 'roadmind'\nepochs = 120\nlearning_rate = 0\nadcot.reasoning = 0",
        );
        run.options.config = run.options.config.with(rates.split(' ')).unwrap();
        run.samples.truncate(1);
        run.samples[0].extra.insert("teacher".into(), serde_json::json!({"answer": "Damp"}));
        run.train().history.pop().unwrap()
    };
    let closed = last("fusion.learning_rate=0");
    assert_eq!(closed.gate, Some(0.0));
    assert_close(
        &[closed.sigma[0].powi(2) / closed.hard, closed.sigma[1].powi(2) / closed.soft],
        &[2.0; 2],
        0.1,
    );

    let open = last("adcot.sigma_learning_rate=0");
    assert_eq!(open.sigma, [1.0; 2]);
    assert!(open.gate.unwrap() > 0.01 && open.loss < closed.hard + closed.soft, "{open:?}");
}

#[test]
fn a_student_that_is_its_own_teacher_has_no_soft_loss() {
    // A random model does not start its reply as the template does, so the teacher is tuned first.
    let tuned = Run::new(
        SMOLVLM,
        "tuning = 'full'\nepochs = 15\nlearning_rate = 0.01\nshare_prefixes = false",
    );
    tuned.train();
    let teacher = tuned.folder.path().join("merged").display().to_string();
    Adapter::open(tuned.out()).unwrap().merge(&model(SMOLVLM), &exact(None), &teacher).unwrap();

    let mut run = Run::new(SMOLVLM, "epochs = 1\nbatch_size = 6\nadcot.reasoning = 1");
    (run.samples, run.options.model) = (teaching::taught_by(&teacher), teacher.clone());
    run.samples
        .iter_mut()
        .filter(|sample| sample.options.is_empty())
        .for_each(|sample| sample.answers = vec!["Quite so".into()]);
    let mut aligned = None;
    let first = run
        .try_with(&mut |event| {
            if let Event::Aligned { share } = event {
                aligned = Some(share)
            }
        })
        .unwrap()
        .history
        .remove(0);
    assert!(aligned.unwrap() > 0.5);
    assert!(first.hard > 1.0 && (first.loss - first.hard - first.soft).abs() < 1e-4, "{first:?}");

    // Along the ground truth, its distributions follow other prefixes than the teacher's did.
    let mut paper = Run::new(SMOLVLM, "epochs = 1\nbatch_size = 6\nadcot.reasoning = 1");
    (paper.samples, paper.options.model) = (run.samples.clone(), teacher);
    paper.options.config.adcot.along = Alignment::GroundTruth;
    let other = paper.train().history.remove(0);
    assert!(first.soft < 1e-4 && other.soft > 0.01, "{first:?} {other:?}");
    assert_close(&[other.hard], &[first.hard], 1e-5);
}

#[test]
fn the_conclusive_answer_alone_teaches_it_and_sigma_follows() {
    let mut run = Run::new(
        SMOLVLM,
        "tuning = 'full'\nepochs = 80\nlearning_rate = 0.01\nadcot = { ground_truth = false, reasoning = 0 }",
    );
    run.samples.truncate(1);
    run.samples[0].extra.insert("teacher".into(), serde_json::json!({"answer": "Damp"}));
    let last = run.train().history.pop().unwrap();
    assert!(last.sigma[0] == 1.0 && last.sigma[1] < 1.0, "{last:?}");
    assert_eq!(
        run.tuned()
            .generate(&run.samples[0].prompt().unwrap(), &GenerateOptions::default())
            .unwrap()
            .text,
        "Damp"
    );
}

#[test]
fn a_choice_is_learned_as_its_text_and_then_scored_by_it_in_any_order() {
    let mut run = Run::new(SMOLVLM, "tuning = 'full'\nepochs = 80\nlearning_rate = 0.01");
    run.samples = told_by_the_picture();
    for (sample, letter) in run.samples.iter_mut().zip(["A", "B"]) {
        (sample.options, sample.answers) =
            (vec!["Wet".into(), "Wet and icy".into()], vec![letter.into()]);
    }
    run.train();
    for (index, sample) in run.samples.iter().enumerate() {
        let (model, mut prompt) = (run.tuned(), sample.prompt().unwrap());
        let reply = model.generate(&prompt, &GenerateOptions::default()).unwrap().text;
        assert_eq!(reply, format!("Answer: {}", sample.options[index]));
        assert_eq!(model.score_options(&prompt).unwrap().best(), Some(index));
        prompt.options.reverse();
        assert_eq!(model.score_options(&prompt).unwrap().best(), Some(1 - index));
    }
}
