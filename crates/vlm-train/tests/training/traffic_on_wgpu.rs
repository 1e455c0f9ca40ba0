//! What a model asks of a GPU, counted. On a real card, these counts are most of the time.

use kernel_testing::traffic::{Traffic, assert_on_tensor_cores, take, take_turn};
use tensor_backend::gpu::on_wgpu;
use tensor_backend::{Draw, Kernels};
use vlm_api::{GenerateOptions, Prompt, Vlm};
use vlm_core::model::{Model, Step, StepInput};

use crate::gpu::on;
use crate::*;

/// Outside the layers: the embeddings, the angles, the last norm, the head and the draw.
const FIXED_LAUNCHES: usize = 5;

#[test]
fn a_token_takes_six_launches_a_layer_whatever_the_batch() {
    let (_turn, gpu) = (take_turn(), on_wgpu(0, Precision::Bf16).unwrap());
    // Qwen3 has the most to do, since it normalises its heads.
    let (_, model) = Model::load(&model("tiny-qwen3"), &exact(None), gpu.clone()).unwrap();
    for batch in [1, 5, 32] {
        let mut caches = Vec::from_iter(
            (0..batch).map(|_| model.decoder().new_cache(Default::default(), 8, None)),
        );
        let mut step = || {
            let steps = caches.iter_mut().map(|cache| Step {
                input: StepInput::Tokens(vec![7]),
                cache,
                logits: 1,
            });
            let logits = model.decoder().forward(&mut Vec::from_iter(steps)).unwrap().unwrap();
            gpu.draw(logits, &vec![Draw::LIKELIEST; batch]);
            take()
        };
        let (_first, traffic) = (step(), step());
        assert_eq!(traffic.launches, 6 * model.spec().decoder.layers.len() + FIXED_LAUNCHES);
        assert_eq!((traffic.uploads(), traffic.reads), (0, vec![4 * batch]));
    }
}

#[test]
fn a_sampled_token_takes_one_small_read_and_no_upload() {
    let _turn = take_turn();
    let vlm = LocalVlm::load(&model("tiny-qwen"), &on(Device::Wgpu, Precision::Bf16)).unwrap();
    let [_cold, (short, few), (long, many)] = [2, 2, 12].map(|tokens| {
        let mut options = GenerateOptions::default().with_max_tokens(tokens);
        (options.temperature, options.top_p, options.repetition_penalty) = (0.8, 0.9, Some(1.2));
        let answer = vlm.generate(&Prompt::new().text("Is the road wet?"), &options).unwrap();
        (take(), answer.tokens.generated)
    });
    assert_eq!((few, many), (2, 12));
    assert_eq!(long.uploads(), short.uploads());
    let further = &long.reads[short.reads.len()..];
    // A step also draws for up to five drafted tokens.
    assert!(
        further.len() <= many - few && further.iter().all(|&bytes| bytes <= 6 * 4),
        "{further:?}"
    );
}

#[test]
fn a_new_length_compiles_nothing() {
    let _turn = take_turn();
    let vlm = LocalVlm::load(&model(SMOLVLM), &on(Device::Wgpu, Precision::Bf16)).unwrap();
    let ask = |words: usize| {
        let prompt = samples_for(SMOLVLM)[4]
            .prompt()
            .unwrap()
            .text(format!("{words} {}", "road ".repeat(words)));
        vlm.generate(&prompt, &GenerateOptions::default().with_max_tokens(3)).unwrap();
    };
    // The second starts from a cached prefix, and the third has few tokens after it.
    [40, 41, 0].into_iter().for_each(ask);
    if on_wgpu(0, Precision::Bf16).unwrap().has_tensor_cores() {
        assert_on_tensor_cores(&["cubek_matmul", "cubek_attention"]);
    }
    take();
    [1, 2, 7, 16, 33, 64, 77].into_iter().for_each(ask);
    assert_eq!(take().compiled, [""; 0]);
}

#[test]
fn no_weight_crosses_to_the_host_in_a_training_step() {
    let _turn = take_turn();
    for settings in ["tuning = 'full'", "lora.dropout = 0.1"] {
        let mut run = Run::new(SMOLVLM, &format!("epochs = 3\nvalidation = 0\n{settings}"));
        (run.options.load.device, run.options.load.precision) = (Device::Wgpu, Precision::Bf16);
        run.samples.truncate(1);
        let mut steps: Vec<Traffic> = Vec::new();
        run.try_with(&mut |event| steps.extend(matches!(event, Event::Step { .. }).then(take)))
            .unwrap();
        // The three losses, and the gradients' sums of squares.
        let Traffic { reads, refusals, .. } = &steps[2];
        assert!(
            reads.len() == 4 && reads[..3] == [4; 3] && refusals.is_empty(),
            "{reads:?} {refusals:?}"
        );
    }
}
