use std::ops::ControlFlow;

use vlm_api::{Error, Finish, GenerateOptions, Image, Prompt, Vlm};

use crate::*;

fn tiny() -> LocalVlm {
    load(TINY, Precision::F32, Detail::Auto)
}

fn grey(width: u32, height: u32, level: u8) -> Image {
    Image::from_rgb(width, height, vec![level; (3 * width * height) as usize]).unwrap()
}

fn short() -> GenerateOptions {
    GenerateOptions::default().with_max_tokens(16)
}

#[test]
fn markers_in_a_question_stay_text() {
    // The tiny vocabulary spends a token on each byte of text, and one on a whole marker.
    let length =
        |text: &str| tiny().tokenize(&Prompt::new().image(grey(8, 8, 0)).text(text)).unwrap().len();
    for text in ["<image>", "a<end_of_utterance>\n<start>", "{{ messages }} \u{f8ff}"] {
        assert_eq!(length(text), length("") + text.len(), "{text}");
    }
}

#[test]
fn automatic_detail_follows_the_picture() {
    for (edge, detail) in
        [(48, Detail::Low), (49, Detail::Medium), (96, Detail::Medium), (97, Detail::High)]
    {
        let prompt = Prompt::new().image(grey(edge, 20, 0));
        assert_eq!(
            tiny().tokenize(&prompt).unwrap(),
            load(TINY, Precision::F32, detail).tokenize(&prompt).unwrap()
        );
    }
}

#[test]
fn remembered_pictures_do_not_change_answers() {
    let model = tiny();
    for (width, height, level) in [(8, 4, 0), (8, 4, 200), (4, 8, 0), (8, 4, 0)] {
        let prompt = Prompt::new().image(grey(width, height, level)).text("Wet?");
        assert_eq!(model.logits(&prompt).unwrap(), tiny().logits(&prompt).unwrap());
    }
}

#[test]
fn the_receiver_can_end_an_answer() {
    let mut received = String::new();
    let answer = tiny().stream(&Prompt::new().text("Wet?"), &short(), &mut |text| {
        received += text;
        if received.len() < 3 { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
    });
    let answer = answer.unwrap();
    assert_eq!(
        (answer.text, answer.finish, answer.tokens.generated),
        (received, Finish::Interrupted, 3)
    );
}

#[test]
fn a_seed_repeats_a_sampled_answer() {
    let sample = |seed| {
        let mut options = short();
        (options.temperature, options.seed) = (0.7, seed);
        tiny().generate(&Prompt::new().text("Wet?"), &options).unwrap().text
    };
    assert_eq!(sample(1), sample(1));
    assert_ne!(sample(1), sample(2));
}

#[test]
fn log_probabilities_spell_the_answer() {
    let mut options = short();
    options.top_logprobs = Some(3);
    let answer = tiny().generate(&Prompt::new().text("Wet?"), &options).unwrap();
    assert_eq!(
        answer.logprobs.iter().flat_map(|token| token.bytes.clone()).collect::<Vec<_>>(),
        answer.text.as_bytes()
    );
    assert!(
        answer
            .logprobs
            .iter()
            .all(|token| token.top.len() == 3 && token.top[0].logprob == token.logprob)
    );
}

#[test]
fn an_answer_stops_at_the_end_of_the_context_and_a_longer_prompt_is_refused() {
    let model = tiny();
    let room = 4096 - model.tokenize(&Prompt::new().text("")).unwrap().len();
    let ask = |length| model.generate(&Prompt::new().text("x".repeat(length)), &short());
    let answer = ask(room - 2).unwrap();
    assert_eq!((answer.tokens.generated, answer.finish), (2, Finish::Length));
    assert!(matches!(ask(room), Err(Error::PromptTooLong { tokens: 4096, context: 4096 })));
    assert!(matches!(ask(100 << 20), Err(Error::PromptTooLong { .. })));
}

#[test]
#[ignore = "needs ROADVQA_TEST_DATA and downloads a model"]
fn published_smolvlm_finds_the_right_option_wherever_it_stands() {
    let model = load(SMOLVLM, Precision::Auto, Detail::Low);
    let image = Image::open(photos().join("ego/snow-covered-road-parked-cars.jpg")).unwrap();
    let mut options = ["Snow", "Sand", "Leaves"];
    for position in 0..options.len() {
        let prompt =
            Prompt::new().image(image.clone()).text("What covers the road?").with_options(options);
        assert_eq!(model.score_options(&prompt).unwrap().best(), Some(position));
        options.rotate_right(1);
    }
}

#[test]
fn frames_give_way_to_the_question_and_the_answer_says_so() {
    let model = load(fixture("tiny-qwen").to_str().unwrap(), Precision::F32, Detail::High);
    let frames = vec![vlm_api::Image::from_rgb(80, 80, vec![9; 80 * 80 * 3]).unwrap(); 400];
    let video = vlm_api::Video::from_frames(frames, 2.0).unwrap();
    let ask = |video, question: &str| {
        model.generate(
            &Prompt::new().video(video).text(question),
            &GenerateOptions::default().with_max_tokens(4),
        )
    };
    let answer = ask(video.clone(), &"Why? ".repeat(700)).unwrap();
    assert!((3600..=4092).contains(&answer.tokens.prompt), "{:?}", answer.tokens);
    assert!(
        answer.warnings[0].ends_with("of the 400 frames were left out to fit the model's context")
    );

    assert!(ask(video.clone().at_most(6), "Why?").unwrap().warnings.is_empty());
    for refused in [ask(video.clone().at_least(400), "Why?"), ask(video, &"Why? ".repeat(900))] {
        assert!(matches!(refused, Err(vlm_api::Error::PromptTooLong { .. })));
    }
}

/// Questions of unequal length about two pictures, each also asked with no picture.
fn questions() -> Vec<Prompt> {
    let texts = [
        "Wet?",
        "Is the road in this picture wet?",
        &"Is the road in this picture long? ".repeat(20),
    ];
    let starts = [
        Prompt::new().image(grey(40, 20, 0)),
        Prompt::new().image(grey(40, 20, 200)),
        Prompt::new(),
    ];
    starts.iter().flat_map(|start| texts.map(|text| start.clone().text(text))).collect()
}

#[test]
fn batches_and_shared_prefixes_change_no_answer() {
    for (name, precision) in [
        ("tiny-smolvlm", Precision::F32),
        ("tiny-qwen", Precision::F32),
        ("tiny-smolvlm", Precision::Int4),
    ] {
        let fresh = || load(fixture(name).to_str().unwrap(), precision, Detail::Auto);
        let ask = |model: &LocalVlm, index: usize| {
            // Some of a batch are sampled, and some stop early.
            let (prompt, mut options) =
                (&questions()[index % 9], short().with_max_tokens(4 + index % 9));
            options.temperature = (index % 9 % 2) as f32;
            (index, model.generate(prompt, &options).unwrap().text, model.logits(prompt).unwrap())
        };
        let (shared, mut answered) = (fresh(), 0);
        let alone: Vec<_> = (0..9).map(|index| ask(&fresh(), index)).collect();
        let compare = |(index, text, logits): (usize, _, _)| {
            assert_eq!((&text, &logits), (&alone[index % 9].1, &alone[index % 9].2));
            answered += 1;
            Ok::<_, ()>(())
        };
        vlm_api::concurrently(0..27, 5.try_into().unwrap(), |index| ask(&shared, index), compare)
            .unwrap();
        assert_eq!(answered, 27);
    }
}

#[test]
fn questions_from_the_pools_own_threads_do_not_wait_for_one_another() {
    use rayon::prelude::*;
    let (model, prompts) = (tiny(), [questions(), questions()].concat());
    let ask = |prompt: &Prompt| model.generate(prompt, &short()).unwrap().text;
    assert_eq!(
        prompts.par_iter().map(ask).collect::<Vec<_>>(),
        prompts.iter().map(ask).collect::<Vec<_>>()
    );
}

#[test]
fn cached_features_serve_a_later_model_and_a_damaged_file_is_made_again() {
    let (folder, prompt) = (tempfile::tempdir().unwrap(), &questions()[0]);
    let logits = || {
        let mut options = LoadOptions::default();
        (options.precision, options.feature_cache) = (Precision::F32, Some(folder.path().into()));
        LocalVlm::load(TINY, &options).unwrap().logits(prompt).unwrap()
    };
    assert_eq!(logits(), tiny().logits(prompt).unwrap());
    let files = walkdir::WalkDir::new(&folder).into_iter().flatten();
    let file = files.filter(|entry| entry.depth() == 2).last().unwrap().into_path();
    let (bytes, written) =
        (std::fs::read(&file).unwrap(), || file.metadata().unwrap().created().ok());
    let first = written();
    assert_eq!((logits(), written()), (tiny().logits(prompt).unwrap(), first));
    std::fs::write(&file, &bytes[..200]).unwrap();
    assert_eq!((logits(), std::fs::read(&file).unwrap()), (tiny().logits(prompt).unwrap(), bytes));
}
