use serde::Deserialize;
use vlm_api::{GenerateOptions, Image, Prompt, Video, Vlm};

use crate::*;

#[derive(Deserialize)]
struct Case {
    detail: String,
    parts: Vec<CasePart>,
    /// Token ids, each with how often it repeats.
    prompt: Vec<(u32, usize)>,
    logit_stride: usize,
    logits: Vec<f32>,
    generated: usize,
    answer: String,
}

#[derive(Debug, Deserialize)]
#[serde(untagged)]
enum CasePart {
    Text(String),
    /// A file, repeated or cropped to a width and height.
    Picture(String, usize, usize),
    /// The same, with a number of frames and their rate. Each frame starts one row further down.
    Clip(String, usize, usize, usize, f64),
    System {
        system: String,
    },
    /// It ends a turn.
    Reply {
        reply: String,
    },
}

impl Case {
    fn prompt(&self, pictures: &Path) -> Prompt {
        self.parts.iter().fold(Prompt::new(), |prompt, part| match part {
            CasePart::Text(text) => prompt.text(text),
            CasePart::System { system } => prompt.with_system(system),
            CasePart::Reply { reply } => prompt.reply(reply),
            CasePart::Picture(file, width, height) => {
                prompt.image(repeated(&Image::open(pictures.join(file)).unwrap(), *width, *height))
            }
            &CasePart::Clip(ref file, width, height, count, rate) => {
                let strip =
                    repeated(&Image::open(pictures.join(file)).unwrap(), width, height + count);
                let frame = |row: usize| {
                    let pixels = &strip.rgb()[3 * width * row..][..3 * width * height];
                    Image::from_rgb(width as u32, height as u32, pixels.to_vec()).unwrap()
                };
                prompt.video(Video::from_frames((0..count).map(frame).collect(), rate).unwrap())
            }
        })
    }

    fn logit_error(&self, model: &LocalVlm, prompt: &Prompt) -> f32 {
        largest_difference(
            model.logits(prompt).unwrap().iter().step_by(self.logit_stride),
            &self.logits,
        )
    }
}

fn repeated(image: &Image, width: usize, height: usize) -> Image {
    let rows = image.rgb().chunks(3 * image.width() as usize).cycle().take(height);
    let pixels = rows.flat_map(|row| row.iter().copied().cycle().take(3 * width));
    Image::from_rgb(width as u32, height as u32, pixels.collect()).unwrap()
}

fn assert_parity(name: &str, expected: &str, pictures: &Path, tolerance: f32) {
    for case in cases::<Case>(expected) {
        let detail = match case.detail.as_str() {
            "low" => Detail::Low,
            "medium" => Detail::Medium,
            _ => Detail::High,
        };
        let (model, prompt) = (load(name, Precision::F32, detail), case.prompt(pictures));
        let tokens: Vec<u32> = case
            .prompt
            .iter()
            .flat_map(|&(token, count)| std::iter::repeat_n(token, count))
            .collect();
        assert_eq!(model.tokenize(&prompt).unwrap(), tokens, "{:?}", case.parts);

        let error = case.logit_error(&model, &prompt);
        println!("{} tokens at {detail:?}: logits differ by {error:e}", tokens.len());
        assert!(error < tolerance, "logits differ by {error} for {:?} at {detail:?}", case.parts);

        let answer =
            model.generate(&prompt, &GenerateOptions::default().with_max_tokens(32)).unwrap();
        assert_eq!(
            (answer.text, answer.tokens.generated),
            (case.answer, case.generated),
            "{:?}",
            case.parts
        );
    }
}

#[test]
fn a_tiny_checkpoint_matches_transformers() {
    assert_parity(TINY, "tiny-smolvlm.jsonl", &fixture(""), 1e-4);
}

fn assert_family_parity(checkpoint: &str, expected: &str) {
    assert_parity(
        fixture(checkpoint).to_str().unwrap(),
        &format!("{expected}.jsonl"),
        &fixture(""),
        1e-4,
    );
}

#[test]
fn smolvlm2_matches_transformers() {
    assert_family_parity("tiny-smolvlm2", "tiny-smolvlm2");
}

#[test]
fn internvl_matches_transformers_in_both_layouts() {
    assert_family_parity("tiny-internvl", "tiny-internvl");
    assert_family_parity("tiny-internvl-original", "tiny-internvl-original");
}

#[test]
fn qwen_matches_transformers() {
    assert_family_parity("tiny-qwen", "tiny-qwen");
}

#[test]
fn llava_matches_transformers() {
    assert_family_parity("tiny-llava", "tiny-llava");
}

#[test]
fn phi4_matches_transformers_in_both_layouts() {
    assert_family_parity("tiny-phi4", "tiny-phi4");
    assert_family_parity("tiny-phi4-published", "tiny-phi4");
}

#[test]
fn qwen3_vl_matches_transformers() {
    assert_family_parity("tiny-qwen3-vl", "tiny-qwen3-vl");
}

#[test]
fn internvl3_5_matches_transformers() {
    assert_family_parity("tiny-internvl3_5", "tiny-internvl3_5");
}

#[test]
fn models_of_text_match_transformers() {
    for family in ["tiny-llama", "tiny-qwen2", "tiny-qwen3"] {
        assert_family_parity(family, family);
    }
}

#[test]
#[ignore = "needs the templates that `cargo xtask test` fetches"]
fn conversations_match_transformers_under_the_makers_templates() {
    let folder = PathBuf::from(
        std::env::var_os("ROADVQA_TEST_TEMPLATES").expect("ROADVQA_TEST_TEMPLATES is set"),
    );
    for (family, template) in [
        ("tiny-qwen3-vl", "qwen3_vl"),
        ("tiny-qwen", "qwen2_5_vl"),
        ("tiny-smolvlm2", "smolvlm"),
        ("tiny-llama", "llama3_2"),
        ("tiny-llama", "smollm2"),
        ("tiny-qwen2", "qwen2_5"),
        ("tiny-qwen3", "qwen3"),
        ("tiny-qwen3", "qwen3_instruct_2507"),
    ] {
        println!("{template}");
        let copy = Copied::of(family);
        std::fs::copy(
            folder.join(format!("{template}.jinja")),
            copy.0.path().join("chat_template.jinja"),
        )
        .unwrap();
        assert_parity(copy.name(), &format!("{family}.{template}.jsonl"), &fixture(""), 1e-4);
    }
}

#[test]
#[ignore = "downloads a model"]
fn published_smollm2_matches_transformers() {
    assert_parity("HuggingFaceTB/SmolLM2-135M-Instruct", "smollm2-135m.jsonl", &fixture(""), 1e-3);
}

#[test]
#[ignore = "needs ROADVQA_TEST_DATA and downloads a model"]
fn published_smolvlm_matches_transformers() {
    assert_parity(SMOLVLM, "smolvlm-256m.jsonl", &photos(), 1e-3);
}

#[test]
#[ignore = "needs ROADVQA_TEST_DATA and downloads a model"]
fn published_smolvlm_in_bf16_stays_near_f32() {
    let model = load(SMOLVLM, Precision::Bf16, Detail::Low);
    for case in cases::<Case>("smolvlm-256m.jsonl").iter().filter(|case| case.detail == "low") {
        let error = case.logit_error(&model, &case.prompt(&photos()));
        println!("logits differ by {error}");
        assert!(error < 0.5, "logits differ by {error} for {:?}", case.parts);
    }
}

#[test]
#[ignore = "needs ROADVQA_TEST_DATA and downloads a model"]
fn published_smolvlm_keeps_most_answers_with_another_jpeg_decoder() {
    #[derive(Deserialize)]
    struct Case {
        photo: String,
        question: String,
        answer: String,
    }
    let (model, cases) =
        (load(SMOLVLM, Precision::F32, Detail::Low), cases::<Case>("smolvlm-256m-jpeg.jsonl"));
    let agrees = |case: &&Case| {
        let prompt = Prompt::new()
            .image(Image::open(photos().join(&case.photo)).unwrap())
            .text(&case.question);
        model.generate(&prompt, &GenerateOptions::default().with_max_tokens(32)).unwrap().text
            == case.answer
    };
    let agreeing = cases.iter().filter(agrees).count();
    println!("{agreeing} of {} answers agree", cases.len());
    assert!(2 * agreeing > cases.len());
}

#[test]
#[ignore = "needs ROADVQA_TEST_DATA and downloads a model"]
fn published_smolvlm2_describes_clips_as_transformers_does() {
    #[derive(Deserialize)]
    struct Case {
        clip: String,
        question: String,
        prompt: usize,
        logits: Vec<f32>,
        answer: String,
    }
    let model = load("HuggingFaceTB/SmolVLM2-500M-Video-Instruct", Precision::F32, Detail::Auto);
    for case in cases::<Case>("smolvlm2-500m-clips.jsonl") {
        let video = Video::open(photos().with_file_name("road-clips").join(&case.clip)).unwrap();
        let prompt = Prompt::new().video(video).text(&case.question);
        let error =
            largest_difference(model.logits(&prompt).unwrap().iter().step_by(97), &case.logits);
        println!("{}: logits differ by {error:e}", case.clip);
        assert!(error < 1e-3, "logits differ by {error} for {}", case.clip);
        let answer =
            model.generate(&prompt, &GenerateOptions::default().with_max_tokens(32)).unwrap();
        assert_eq!((answer.text, answer.tokens.prompt), (case.answer, case.prompt));
    }
}
