//! Stop strings, the repetition penalty, cancelling, and conversations.

use std::ops::ControlFlow;

use vlm_api::{Error, Finish, GenerateOptions, Image, Prompt, Vlm};

use crate::*;

fn tiny(family: &str) -> LocalVlm {
    load(fixture(family).to_str().unwrap(), Precision::F32, Detail::Auto)
}

fn short() -> GenerateOptions {
    GenerateOptions::default().with_max_tokens(24)
}

fn picture() -> Image {
    Image::open(fixture("noise.png")).unwrap()
}

#[test]
fn a_reply_ends_before_its_first_stop_string_and_none_of_that_is_streamed() {
    let (model, prompt, mut options) = (tiny("tiny-qwen2"), Prompt::new().text("Wet?"), short());
    options.temperature = 1.0;
    let whole = model.generate(&prompt, &options).unwrap().text;
    let stop: String = whole.chars().skip(8).take(3).collect();
    options.stop = vec!["never written".into(), stop.clone()];
    let mut streamed = String::new();
    let answer = model.stream(&prompt, &options, &mut |text| {
        streamed += text;
        ControlFlow::Continue(())
    });
    let (answer, expected) = (answer.unwrap(), &whole[..whole.find(&stop).unwrap()]);
    assert_eq!(
        (answer.text.as_str(), streamed.as_str(), answer.finish),
        (expected, expected, Finish::Complete)
    );
}

#[test]
fn a_penalty_that_is_asked_for_acts_as_the_checkpoints_own() {
    let (prompt, mut options) = (Prompt::new().text("Wet?"), short());
    let copy = Copied::of("tiny-qwen2").set("generation_config.json", &["repetition_penalty"], 3.0);
    let penalised = load(copy.name(), Precision::F32, Detail::Auto);
    let [plain, expected] = [&tiny("tiny-qwen2"), &penalised]
        .map(|model| model.generate(&prompt, &options).unwrap().text);
    assert_ne!(plain, expected);
    options.repetition_penalty = Some(3.0);
    assert_eq!(tiny("tiny-qwen2").generate(&prompt, &options).unwrap().text, expected);
    options.repetition_penalty = Some(1.0);
    assert_eq!(penalised.generate(&prompt, &options).unwrap().text, plain);
}

#[test]
fn cancelling_at_any_moment_ends_that_reply_and_changes_no_other() {
    let (model, prompt) = (tiny("tiny-qwen3-vl"), Prompt::new().image(picture()).text("Wet?"));
    let expected = tiny("tiny-qwen3-vl").generate(&prompt, &short()).unwrap().text;
    for microseconds in [0, 100, 300, 1000, 3000, 10_000] {
        let endless = GenerateOptions::default().with_max_tokens(4000);
        let other = Image::from_rgb(80, 80, vec![microseconds as u8; 80 * 80 * 3]).unwrap();
        std::thread::scope(|scope| {
            let (start, started) = std::sync::mpsc::channel::<()>();
            let (model, endless) = (&model, &endless);
            // The receiver holds the reply back, so that it cannot end first.
            let cancelled = scope.spawn(move || {
                model.stream(&Prompt::new().image(other).text("Dry?"), endless, &mut |_| {
                    let _ = started.recv();
                    ControlFlow::Continue(())
                })
            });
            let beside = scope.spawn(|| model.generate(&prompt, &short()));
            std::thread::sleep(std::time::Duration::from_micros(microseconds));
            endless.cancel.cancel();
            drop(start);
            assert_eq!(cancelled.join().unwrap().unwrap().finish, Finish::Interrupted);
            assert_eq!(beside.join().unwrap().unwrap().text, expected);
        });
    }
}

#[test]
fn a_conversation_that_goes_on_from_its_cache_has_the_logits_of_a_fresh_model() {
    for family in ["tiny-qwen3-vl", "tiny-internvl3_5", "tiny-smolvlm2"] {
        let (model, mut prompt) =
            (tiny(family), Prompt::new().with_system("Be brief.").image(picture()).text("Wet?"));
        for question in ["Why?", "And the sky?"] {
            let answer = model.generate(&prompt, &short()).unwrap().text;
            prompt = prompt.reply(answer).text(question);
            assert_eq!(
                model.logits(&prompt).unwrap(),
                tiny(family).logits(&prompt).unwrap(),
                "{family}"
            );
        }
    }
}

#[test]
fn a_model_of_text_refuses_a_picture() {
    let error = tiny("tiny-llama")
        .generate(&Prompt::new().image(picture()).text("Wet?"), &short())
        .unwrap_err();
    assert!(
        matches!(error, Error::Unsupported { .. }) && error.to_string().contains("text alone"),
        "{error}"
    );
}
