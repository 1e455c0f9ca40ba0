use std::ops::ControlFlow;
use std::sync::Mutex;

use kg_rag::{CiteOptions, CitedVlm};
use vlm_api::{Answer, Error, Finish, GenerateOptions, Image, OnText, OptionScores, Prompt, Vlm};

use crate::fakes::{BagOfWords, Folder, RULES};
use crate::figures::{book_of_signs, photo_of, sign};

/// Says its piece a few characters at a time, and keeps what it was asked.
struct Parrot {
    reply: &'static str,
    finish: Finish,
    /// The longest prompt that it takes, in bytes.
    context: usize,
    asked: Mutex<Vec<String>>,
}

impl Parrot {
    fn says(reply: &'static str) -> Self {
        Self { reply, finish: Finish::Complete, context: usize::MAX, asked: Mutex::default() }
    }

    fn hear(&self, prompt: &Prompt) -> Result<(), Error> {
        let text = prompt.question();
        if text.len() > self.context {
            return Err(Error::PromptTooLong { tokens: text.len(), context: self.context });
        }
        self.asked.lock().unwrap().push(text);
        Ok(())
    }

    fn last_asked(&self) -> String {
        self.asked.lock().unwrap().last().unwrap().clone()
    }

    fn cited(&self) -> impl Vlm {
        let index = Folder::with(&[("rules.md", RULES)]).indexed();
        let mut options = CiteOptions::default();
        options.max_sentences = 3;
        CitedVlm::new(self, BagOfWords::default(), index, options).unwrap()
    }

    /// The answer, which must be what was streamed.
    fn ask(&self, prompt: &Prompt) -> Result<Answer, Error> {
        let mut streamed = String::new();
        let answer = self.cited().stream(prompt, &GenerateOptions::default(), &mut |text| {
            streamed.push_str(text);
            ControlFlow::Continue(())
        })?;
        assert_eq!(streamed, answer.text);
        Ok(answer)
    }
}

impl Vlm for Parrot {
    fn name(&self) -> &str {
        "parrot"
    }

    fn stream(
        &self,
        prompt: &Prompt,
        _: &GenerateOptions,
        on_text: OnText,
    ) -> Result<Answer, Error> {
        self.hear(prompt)?;
        let characters: Vec<char> = self.reply.chars().collect();
        let stopped =
            characters.chunks(3).any(|piece| on_text(&String::from_iter(piece)).is_break());
        let mut answer = Answer::new(self.reply);
        answer.finish = if stopped { Finish::Interrupted } else { self.finish };
        Ok(answer)
    }

    fn score_options(&self, prompt: &Prompt) -> Result<OptionScores, Error> {
        self.hear(prompt)?;
        Ok(OptionScores::from_logits(&vec![0.0; prompt.options.len()]))
    }
}

fn about_parking() -> Prompt {
    Prompt::new().text("May I park in front of a fire hydrant?")
}

#[test]
fn the_model_reads_the_passages_without_markup_and_they_are_cited() {
    let model = Parrot::says("No.");
    let answer = model.ask(&about_parking()).unwrap();
    assert!(answer.sources.passages[0].text.contains("fire hydrant"));
    assert!(answer.seconds.retrieve > 0.0);
    let asked = model.last_asked();
    assert!(
        asked.contains("You must not park") && asked.contains(&about_parking().question()),
        "{asked}"
    );
}

#[test]
fn scored_options_are_cited_too() {
    let model = Parrot::says("");
    let scores = model.cited().score_options(&about_parking().with_options(["Yes", "No"])).unwrap();
    assert_eq!(scores.probabilities, [0.5, 0.5]);
    assert!(!scores.sources.passages.is_empty() && scores.seconds.retrieve > 0.0);
    assert!(model.last_asked().contains("You must not park"));
}

#[test]
fn the_evidence_decides_a_choice_that_the_model_cannot() {
    let prompt = Prompt::new()
        .text("How much room do I leave a cyclist?")
        .with_options(["1 metre", "2 metres", "None"]);
    assert_eq!(Parrot::says("A").ask(&prompt).unwrap().text, "B. 2 metres");
}

#[test]
fn a_recognised_sign_is_named_to_the_model_and_figures_go_first_when_room_is_short() {
    let prompt = Prompt::new().image(photo_of(&sign(2))).text("What is this?");
    let ask = |model: &Parrot| {
        let mut options = CiteOptions::default();
        options.figures = 1;
        let cited = CitedVlm::new(model, BagOfWords::default(), book_of_signs().indexed(), options);
        cited.unwrap().generate(&prompt, &GenerateOptions::default()).unwrap().warnings
    };
    let roomy = Parrot::says("A sign.");
    assert!(ask(&roomy).is_empty() && roomy.asked.lock().unwrap().len() == 1);
    let asked = roomy.last_asked();
    assert!(
        asked.contains("The picture shows: No geese") && asked.contains("Figure from the rules"),
        "{asked}"
    );

    let tight = Parrot { context: asked.len() - 1, ..Parrot::says("A sign.") };
    assert_eq!(ask(&tight), ["1 of the 1 figures were left out to fit the model's context"]);
}

#[test]
fn with_nothing_relevant_the_prompt_is_untouched_and_nothing_is_cited() {
    let model = Parrot::says("With flour.");
    let answer = model.ask(&Prompt::new().text("How do I bake sourdough bread?")).unwrap();
    assert_eq!(answer.sources, Default::default());
    assert_eq!(model.last_asked(), "How do I bake sourdough bread?");
}

#[test]
fn the_picture_supplies_the_keywords_only_when_the_question_names_little() {
    let picture = Prompt::new().image(Image::from_rgb(1, 1, vec![0; 3]).unwrap());
    let model = Parrot::says("Fog, with poor visibility.");
    let answer = model.ask(&picture.clone().text("What should I do here?")).unwrap();
    assert!(answer.sources.passages[0].heading.ends_with("Fog"));

    let answer = model.ask(&picture.clone().text("Is this sourdough?")).unwrap();
    assert_eq!(answer.sources, Default::default());

    let model = Parrot::says("No.");
    model.ask(&picture.text(about_parking().question())).unwrap();
    assert_eq!(model.asked.lock().unwrap().len(), 1);
}

#[test]
fn evidence_shrinks_to_fit_the_context_and_the_question_is_never_cut() {
    let prompt = Prompt::new().text("May I park on a bridge, overtake on a bend or use fog lamps?");
    let roomy = Parrot::says("No.");
    let words = |answer: Answer| {
        answer.sources.passages.iter().map(|passage| passage.text.len()).sum::<usize>()
    };
    let all = words(roomy.ask(&prompt).unwrap());

    let tight = Parrot { context: roomy.last_asked().len() - 1, ..Parrot::says("No.") };
    let shortened = tight.ask(&prompt).unwrap();
    assert!(shortened.warnings[0].contains("words of evidence were left out"));
    assert!((1..all).contains(&words(shortened)));
    let bare = Parrot { context: prompt.question().len(), ..Parrot::says("No.") };
    assert_eq!(words(bare.ask(&prompt).unwrap()), 0);
    let too_small = Parrot { context: 10, ..Parrot::says("No.") };
    assert!(matches!(too_small.ask(&prompt), Err(Error::PromptTooLong { .. })));
}

#[test]
fn an_answer_ends_before_it_repeats_or_rambles() {
    for (reply, expected) in [
        (" leave 1.5 metres. Then pass slowly.", "Leave 1.5 metres. Then pass slowly."),
        ("Do not park here. You must not park here. Do not park here.", "Do not park here."),
        ("Stop. Look left. Listen well. Cross over.", "Stop. Look left. Listen well."),
        (
            "Do this:\n1. Brake.\n2. Signal.\n3. Turn.\n4. Wave.",
            "Do this:\n1. Brake.\n2. Signal.\n3. Turn.",
        ),
        (
            "No. Look left. Listen well. Cross over. Wave.",
            "No. Look left. Listen well. Cross over.",
        ),
        ("请停车。请停车。", "请停车。"),
    ] {
        let answer = Parrot::says(reply).ask(&about_parking()).unwrap();
        assert_eq!((answer.text.as_str(), answer.finish), (expected, Finish::Complete));
    }
    let looping = "Mind the car, the bus, the car, the bus, the car, the bus, the car, the bus, the car, the bus";
    assert!(Parrot::says(looping).ask(&about_parking()).unwrap().text.matches("car").count() <= 3);
}

#[test]
fn a_later_sentence_that_the_token_limit_cut_off_is_dropped() {
    let model = Parrot { finish: Finish::Length, ..Parrot::says("Do not park. A hydrant is for") };
    let answer = model.ask(&about_parking()).unwrap();
    assert_eq!((answer.text.as_str(), answer.finish), ("Do not park.", Finish::Length));
}

#[test]
fn the_receiver_can_end_the_answer() {
    let model = Parrot::says("Do not park here.");
    let answer = model
        .cited()
        .stream(&about_parking(), &GenerateOptions::default(), &mut |_| ControlFlow::Break(()))
        .unwrap();
    assert_eq!((answer.text.as_str(), answer.finish), ("Do", Finish::Interrupted));
}
