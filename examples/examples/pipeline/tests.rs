use vlm_api::{Answer, Error, OnText, OptionScores, Prompt};

use super::*;

const TINY: &str =
    concat!(env!("CARGO_MANIFEST_DIR"), "/../crates/vlm-core/tests/fixtures/tiny-smolvlm");

/// Writes numbered questions whose answer is yes. The rest is left to a model, for its token probabilities.
struct Teacher(LocalVlm);

impl Vlm for Teacher {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn stream(
        &self,
        prompt: &Prompt,
        options: &vlm_api::GenerateOptions,
        on_text: OnText,
    ) -> Result<Answer, Error> {
        let (request, seed) = (prompt.question(), options.seed);
        if request.contains("Write one") {
            Ok(Answer::new(format!("Is {seed} below {}?", seed + 1)))
        } else if request.ends_with("in a few words.") {
            Ok(Answer::new("Yes."))
        } else {
            self.0.stream(prompt, &options.clone().with_max_tokens(8), on_text)
        }
    }

    fn score_options(&self, prompt: &Prompt) -> Result<OptionScores, Error> {
        let logits = prompt.options.iter().map(|option| f32::from(option == "Yes"));
        Ok(OptionScores::from_logits(&logits.collect::<Vec<_>>()))
    }
}

#[test]
fn trains_on_three_quarters_of_the_questions_and_answers_the_rest() {
    let (out, load) = (tempfile::tempdir().unwrap(), LoadOptions::default());
    let teacher = Teacher(LocalVlm::load(TINY, &load).unwrap());
    run(&teacher, TINY, load, PICTURE.into(), out.path()).unwrap();

    let lines = |name| std::fs::read_to_string(out.path().join(name)).unwrap().lines().count();
    assert_eq!(["questions.jsonl", "taught.jsonl", "run/predictions.jsonl"].map(lines), [8, 6, 2]);
    assert!(out.path().join("run/report.html").is_file());
}
