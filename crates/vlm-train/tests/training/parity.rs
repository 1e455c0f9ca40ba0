use vlm_core::checkpoint::TensorFile;
use vlm_train::Tuning;

use crate::*;

const FAMILIES: [&str; 9] = [
    SMOLVLM,
    "tiny-qwen",
    "tiny-llava",
    "tiny-internvl",
    "tiny-qwen3-vl",
    "tiny-internvl3_5",
    "tiny-llama",
    "tiny-qwen2",
    "tiny-qwen3",
];

pub(crate) fn expected(family: &str, key: &str) -> Vec<f32> {
    let json: serde_json::Value =
        serde_json::from_slice(&std::fs::read(fixture(family).join("expected.json")).unwrap())
            .unwrap();
    serde_json::from_value(json[key].clone()).unwrap()
}

fn tensor_names(path: PathBuf) -> Vec<String> {
    let mut names: Vec<_> = safetensors::SafeTensors::read_metadata(&std::fs::read(path).unwrap())
        .unwrap()
        .1
        .offset_keys();
    names.sort();
    names
}

#[test]
fn an_adapter_of_pefts_gives_pefts_logits() {
    for family in FAMILIES {
        let model = LocalVlm::load(&model(family), &exact(Some(&fixture(family)))).unwrap();
        let logits = model.logits(&samples_for(family)[0].prompt().unwrap()).unwrap();
        assert_close(
            &Vec::from_iter(logits.into_iter().step_by(7)),
            &expected(family, "logits"),
            1e-4,
        );
    }
}

#[test]
fn a_step_has_pefts_gradients_under_pefts_names() {
    for family in FAMILIES {
        let mut run = Run::as_in_peft(family);
        run.options.stop_after = Some(1);
        run.train();
        let names = tensor_names(fixture(family).join("gradients.safetensors"));
        assert_eq!(tensor_names(run.out().join("adapter_model.safetensors")), names);

        let [ours, theirs] = [
            run.out().join("checkpoint.safetensors"),
            fixture(family).join("gradients.safetensors"),
        ]
        .map(|path| TensorFile::open(&path).unwrap());
        for name in names {
            // After one step, AdamW's mean is a tenth of the gradient.
            let found: Vec<f32> = ours
                .read_any(&format!("{name}.exp_avg"))
                .unwrap()
                .iter::<f32>()
                .map(|mean| 10.0 * mean)
                .collect();
            assert_close(&found, &theirs.read_any(&name).unwrap().to_vec().unwrap(), 1e-5);
        }
    }
}

#[test]
fn twenty_steps_have_the_losses_of_transformers() {
    for family in FAMILIES {
        assert_close(&Run::as_in_peft(family).losses(), &expected(family, "lora"), 1e-4);
        let mut whole = Run::as_in_peft(family);
        (whole.options.config.tuning, whole.options.load.adapter) = (Tuning::Full, None);
        assert_close(&whole.losses(), &expected(family, "full"), 1e-3);
    }
}

#[test]
fn accumulation_checkpointing_and_workers_change_no_loss() {
    let changes: [fn(&mut Config); 5] = [
        |config| config.micro_batch_tokens = 1,
        |config| config.micro_batch_tokens = 100_000,
        |config| config.activation_checkpointing = true,
        |config| config.workers = 2,
        // One of them has no sample.
        |config| config.workers = 4,
    ];
    for change in changes {
        let mut run = Run::as_in_peft(SMOLVLM);
        change(&mut run.options.config);
        assert_close(&run.losses(), &expected(SMOLVLM, "lora"), 1e-4);
    }
}

#[test]
fn bf16_and_int8_products_follow_the_same_course() {
    for precision in [Precision::Bf16, Precision::Int8] {
        let mut run = Run::as_in_peft(SMOLVLM);
        run.options.load.precision = precision;
        assert_close(&run.losses(), &expected(SMOLVLM, "lora"), 2e-2);
    }
}
