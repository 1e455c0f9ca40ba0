//! Several questions about one picture, whose common start is read once.

use tensor_backend::Cpu;
use vlm_core::model::Pretrained;

use crate::*;

const FUSIONS: [&str; 6] = [
    "method = 'concat'",
    "method = 'caf'",
    "method = 'caf', wiring = 'replace'",
    "method = 'softmax'",
    "method = 'linformer'",
    "method = 'image_as_query'",
];

/// Three questions about each of two pictures. The teacher gets some wrong, which makes a second sequence.
fn questions() -> Vec<Sample> {
    let (samples, mut all) = (read(fixture("samples.jsonl")), Vec::new());
    for sample in [&samples[0], &samples[4]] {
        for (question, answer) in [("wet", "Yes"), ("dry", "No"), ("icy and dark", "Maybe")] {
            let mut sample = sample.clone();
            (sample.question, sample.answers) =
                (format!("Would you say that the road is {question}?"), vec![answer.into()]);
            sample.extra.insert(
                "teacher".into(),
                serde_json::json!({"answer": "No", "reasoning": "It shines."}),
            );
            all.push(sample);
        }
    }
    all
}

fn run(family: &str, fusion: &str) -> Run {
    let settings = "epochs = 3\nbatch_size = 6\nshuffle = false\nlearning_rate = 0.01\nmicro_batch_tokens = 9000";
    let fusion = format!(
        "fusion = {{ {fusion}, heads = 2, learning_rate = 0.05, linformer_features = 512 }}"
    );
    Run { samples: questions(), ..Run::new(family, &format!("{settings}\n{fusion}")) }
}

#[test]
fn sharing_changes_no_loss_and_no_gradient() {
    let others = ["tiny-qwen", "tiny-qwen3-vl", "tiny-llava", "tiny-phi4"]
        .map(|family| (family, FUSIONS[1]));
    for (family, fusion) in FUSIONS.map(|fusion| (SMOLVLM, fusion)).into_iter().chain(others) {
        let [shared, apart] = [true, false].map(|shares| {
            let mut run = run(family, fusion);
            run.options.config.share_prefixes = shares;
            Vec::from_iter(
                run.train().history.iter().flat_map(|step| [step.loss, step.gradient_norm]),
            )
        });
        assert_close(&shared, &apart, 2e-4);
    }
}

#[test]
fn earlier_questions_change_no_answer_of_a_model_with_a_fusion_layer() {
    for fusion in FUSIONS {
        let run = run(SMOLVLM, fusion);
        run.train();
        let warm = run.tuned();
        for prompt in run.samples.iter().map(|sample| sample.prompt().unwrap()) {
            assert_close(
                &warm.logits(&prompt).unwrap(),
                &run.tuned().logits(&prompt).unwrap(),
                1e-5,
            );
        }
    }
}

#[test]
fn with_gated_caf_two_questions_have_their_picture_in_common() {
    let mut run = run(SMOLVLM, FUSIONS[1]);
    run.options.stop_after = Some(0);
    run.train();
    let fusion = Adapter::open(run.out()).unwrap().fusion(None).unwrap();
    let Pretrained { processor, .. } =
        Pretrained::open(&model(SMOLVLM), &exact(None), Cpu::new(Precision::F32)).unwrap();
    let [wet, dry] =
        [0, 1].map(|index| processor.process(&run.samples[index].prompt().unwrap()).unwrap());
    let in_common = |fusion| {
        wet.marks(fusion).into_iter().zip(dry.marks(fusion)).take_while(|(a, b)| a == b).count()
    };
    assert!(in_common(None) > wet.features().max(16));
    assert_eq!(in_common(fusion.as_ref()), in_common(None));
}
