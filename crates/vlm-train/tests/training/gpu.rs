//! Whole models on a GPU, against the CPU and PEFT.

use vlm_api::{GenerateOptions, Vlm};

use crate::*;

fn answers_as_the_cpu_does(device: Device, families: &[&str]) {
    for family in families {
        let (cpu, mut options) =
            (LocalVlm::load(&model(family), &exact(None)).unwrap(), exact(None));
        options.device = device;
        let (gpu, prompt) = (
            LocalVlm::load(&model(family), &options).unwrap(),
            read(fixture("samples.jsonl"))[4].prompt().unwrap(),
        );
        let (logits, short) =
            (cpu.logits(&prompt).unwrap(), GenerateOptions::default().with_max_tokens(6));
        assert_close(&gpu.logits(&prompt).unwrap(), &logits, 1e-4);
        assert_eq!(
            gpu.generate(&prompt, &short).unwrap().text,
            cpu.generate(&prompt, &short).unwrap().text
        );

        options.precision = Precision::Auto;
        assert_close(
            &LocalVlm::load(&model(family), &options).unwrap().logits(&prompt).unwrap(),
            &logits,
            0.1,
        );
    }
}

fn trains_as_peft_does(device: Device) {
    let mut run = Run::as_in_peft(SMOLVLM);
    (run.options.load.device, run.options.stop_after) = (device, Some(3));
    assert_close(&run.losses(), &parity::expected(SMOLVLM, "lora")[..3], 1e-4);

    let [cpu, gpu] = [Device::Cpu, device].map(|device| {
        let mut run =
            Run::new(SMOLVLM, "preset = 'roadmind'\nepochs = 3\nwarmup = 0\nlearning_rate = 0.01");
        (run.samples, run.options.load.device) = (teaching::taught()[..1].into(), device);
        run.losses()
    });
    assert_close(&gpu, &cpu, 1e-3);
}

macro_rules! on {
    ($name:ident, $device:expr) => {
        mod $name {
            use super::*;

            #[test]
            fn every_family_answers_as_on_the_cpu() {
                answers_as_the_cpu_does(
                    $device,
                    &[
                        SMOLVLM,
                        "tiny-qwen",
                        "tiny-llava",
                        "tiny-internvl",
                        "tiny-phi4",
                        "tiny-qwen3-vl",
                    ],
                );
            }

            #[test]
            fn training_follows_peft_and_the_cpu() {
                trains_as_peft_does($device);
            }
        }
    };
}

#[cfg(feature = "cuda")]
on!(cuda, Device::Cuda);
#[cfg(feature = "wgpu")]
on!(wgpu, Device::Wgpu);
