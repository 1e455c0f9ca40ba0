//! Whole models on a GPU, against the CPU and PEFT.

use kernel_testing::traffic::take_turn;
use vlm_api::{GenerateOptions, Image, Perceiver, Prompt, Vlm};
use vlm_core::LocalDetector;

use crate::*;

const FAMILIES: [&str; 8] = [
    SMOLVLM,
    "tiny-qwen",
    "tiny-llava",
    "tiny-internvl",
    "tiny-phi4",
    "tiny-qwen3-vl",
    "tiny-internvl3_5",
    "tiny-llama",
];

pub(crate) fn on(device: Device, precision: Precision) -> LoadOptions {
    let mut options = exact(None);
    (options.device, options.precision) = (device, precision);
    options
}

fn prompt_for(family: &str) -> Prompt {
    samples_for(family).iter().take(5).next_back().unwrap().prompt().unwrap()
}

fn answers_as_the_cpu_does(device: Device) {
    let greedy = GenerateOptions::default().with_max_tokens(6);
    let mut sampled = greedy.clone();
    (sampled.temperature, sampled.top_p, sampled.repetition_penalty) = (0.9, 0.8, Some(1.3));
    for family in FAMILIES {
        let load =
            |device, precision| LocalVlm::load(&model(family), &on(device, precision)).unwrap();
        let (cpu, gpu, prompt) =
            (load(Device::Cpu, Precision::F32), load(device, Precision::F32), prompt_for(family));
        let logits = cpu.logits(&prompt).unwrap();
        assert_close(&gpu.logits(&prompt).unwrap(), &logits, 1e-4);
        for options in [&greedy, &sampled] {
            assert_eq!(
                gpu.generate(&prompt, options).unwrap().text,
                cpu.generate(&prompt, options).unwrap().text,
                "{family}"
            );
        }

        // The second reading is of the last token alone, after a cached prefix, as in decoding.
        let half = load(device, Precision::Bf16);
        for _ in 0..2 {
            assert_close(&half.logits(&prompt).unwrap(), &logits, 0.1);
        }
        if family == SMOLVLM {
            let bytes = load(device, Precision::Int8);
            assert_eq!(bytes.precision(), Precision::Int8);
            assert_close(&bytes.logits(&prompt).unwrap(), &logits, 0.15);
        }
    }
}

fn detects_as_the_cpu_does(device: Device) {
    let image = Image::open("../../examples/assets/road.png").unwrap();
    // A thin strip is not enlarged much, which a software adapter has time for.
    let image = image.crop([0.0, 200.0, image.bounds().x1, 212.0].into());
    let [cpu, gpu] = [Device::Cpu, device].map(|device| {
        let detector =
            LocalDetector::load(LocalDetector::DEFAULT, &on(device, Precision::F32)).unwrap();
        let seen = detector.perceive(&image).unwrap();
        Vec::from_iter(
            seen.iter().flat_map(|seen| [seen.score, seen.bounds.unwrap().x1 / image.bounds().x1]),
        )
    });
    assert_close(&gpu, &cpu, 1e-3);
}

fn trains_as_peft_does(device: Device) {
    for (precision, tolerance) in [(Precision::F32, 1e-4), (Precision::Bf16, 2e-2)] {
        let mut run = Run::as_in_peft(SMOLVLM);
        (run.options.load.device, run.options.load.precision, run.options.stop_after) =
            (device, precision, Some(3));
        assert_close(&run.losses(), &parity::expected(SMOLVLM, "lora")[..3], tolerance);
    }
    for settings in ["preset = 'roadmind'\nlora.dropout = 0.2", "tuning = 'full'"] {
        let [cpu, gpu] = [Device::Cpu, device].map(|device| {
            let mut run = Run::new(
                SMOLVLM,
                &format!("epochs = 3\nwarmup = 0\nlearning_rate = 0.01\n{settings}"),
            );
            (run.samples, run.options.load.device) = (teaching::taught()[..1].into(), device);
            run.losses()
        });
        assert_close(&gpu, &cpu, 1e-3);
    }
}

fn two_workers_train_as_one(device: Device) {
    let mut run = Run::as_in_peft(SMOLVLM);
    (run.options.load.device, run.options.config.workers, run.options.stop_after) =
        (device, 2, Some(3));
    match run.try_with(&mut |_| {}) {
        Err(error) => assert_says(error, &["card 2 is wanted, of 1"]),
        Ok(trained) => {
            let losses: Vec<f32> = trained.history.iter().map(|record| record.loss).collect();
            assert_close(&losses, &parity::expected(SMOLVLM, "lora")[..3], 1e-4);
        }
    }
}

macro_rules! on {
    ($name:ident, $device:expr) => {
        mod $name {
            use super::*;

            #[test]
            fn every_family_answers_as_on_the_cpu() {
                let _turn = take_turn();
                answers_as_the_cpu_does($device);
            }

            #[test]
            #[ignore = "downloads a model"]
            fn the_detector_sees_as_on_the_cpu() {
                let _turn = take_turn();
                detects_as_the_cpu_does($device);
            }

            #[test]
            fn training_follows_peft_and_the_cpu() {
                let _turn = take_turn();
                trains_as_peft_does($device);
            }

            #[test]
            fn workers_add_their_gradients() {
                let _turn = take_turn();
                two_workers_train_as_one($device);
            }
        }
    };
}

#[cfg(feature = "cuda")]
on!(cuda, Device::Cuda);
#[cfg(feature = "wgpu")]
on!(wgpu, Device::Wgpu);
