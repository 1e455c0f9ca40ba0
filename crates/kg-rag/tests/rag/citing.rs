use std::ops::ControlFlow;

use kg_rag::{CiteOptions, CitedVlm, Found, Query, Retriever, SearchOptions};
use vlm_api::{Answer, Error, Finish, GenerateOptions, Image, Passage, Prompt, Status, Vlm};

use crate::fakes::{BagOfWords, Parrot, RULES, ask, cited};
use crate::figures::{book_of_signs, photo_of, sign};

fn about_parking() -> Prompt {
    Prompt::new().text("May I park in front of a fire hydrant?")
}

fn with_picture(question: &str) -> Prompt {
    Prompt::new().image(Image::from_rgb(1, 1, vec![0; 3]).unwrap()).text(question)
}

fn checked(model: &Parrot) -> impl Vlm {
    model.citing(RULES, CiteOptions::default())
}

fn bare(model: &Parrot) -> impl Vlm {
    let mut options = CiteOptions::default();
    options.bare = true;
    model.citing(RULES, options)
}

#[test]
fn a_small_model_is_not_asked_and_the_rule_is_quoted() {
    let model = Parrot::small();
    let answer = ask(&checked(&model), &about_parking()).unwrap();
    assert!(
        answer.text.starts_with("You must not park\n")
            && answer.text.contains("\n- in front of a fire hydrant")
    );
    assert_eq!((answer.status, cited(&answer)), (Status::Quoted, vec!["Article 2. Parking"]));
    assert!(answer.seconds.retrieve > 0.0 && model.asked.lock().unwrap().is_empty());
}

#[test]
fn a_capable_model_gets_numbered_rules_and_its_whole_reply_is_shown() {
    let model = Parrot::says(
        "No. You must not park in front of a fire hydrant [1]. You must not park on a bridge with a tram line. [1]",
    );
    let answer = ask(&checked(&model), &about_parking()).unwrap();
    assert_eq!(
        answer.text,
        "No. You must not park in front of a fire hydrant. You must not park on a bridge with a tram line."
    );
    assert_eq!((answer.status, answer.finish), (Status::Answered, Finish::Complete));
    assert_eq!(cited(&answer), ["Article 2. Parking"]);
    let asked = model.last_asked();
    assert!(asked.contains("[1] Town rules > Article 2. Parking\nYou must not park\n"), "{asked}");
    assert!(
        asked.contains("NOT COVERED") && asked.ends_with(&about_parking().question()),
        "{asked}"
    );
}

#[test]
fn what_the_documents_do_not_cover_gets_no_answer() {
    let bread = Prompt::new().text("How do I bake sourdough bread?");
    let fee = Prompt::new().text("How much is the fee to park in Oslo?");
    for (model, prompt) in [
        (Parrot::small(), &bread),
        (Parrot::small(), &fee),
        (Parrot::says("With flour."), &bread),
        (Parrot::says("The fee is 500 pounds [1]."), &fee),
        (Parrot::says("NOT COVERED"), &about_parking()),
    ] {
        let answer = ask(&checked(&model), prompt).unwrap();
        assert_eq!(
            (answer.text.as_str(), answer.status),
            ("The documents do not say.", Status::NotCovered)
        );
        assert_eq!(cited(&answer), [""; 0]);
    }
}

#[test]
fn a_question_about_the_picture_reaches_the_model_untouched_and_cites_nothing() {
    let model = Parrot::says("Yes. There are two.");
    let answer = ask(&checked(&model), &with_picture("Is there a cyclist on the bridge?")).unwrap();
    assert_eq!((answer.text.as_str(), answer.sources), ("Yes. There are two.", Default::default()));
    assert_eq!(*model.asked.lock().unwrap(), ["Is there a cyclist on the bridge?"]);

    let choice = with_picture("Does it look like fog?").with_options(["Yes", "No"]);
    assert_eq!(checked(&model).score_options(&choice).unwrap().sources, Default::default());
    assert_eq!(model.last_asked(), "Does it look like fog?");
}

#[test]
fn scored_options_are_cited_too() {
    let model = Parrot::says("");
    let scores =
        checked(&model).score_options(&about_parking().with_options(["Yes", "No"])).unwrap();
    assert_eq!(scores.probabilities, [0.5, 0.5]);
    assert!(scores.sources.passages[0].cited && scores.seconds.retrieve > 0.0);
    assert!(model.last_asked().contains("You must not park"));
}

#[test]
fn the_evidence_decides_a_choice_that_the_model_cannot() {
    let prompt = Prompt::new()
        .text("How much room do I leave a cyclist?")
        .with_options(["1 metre", "2 metres", "None"]);
    assert_eq!(ask(&checked(&Parrot::says("A")), &prompt).unwrap().text, "B. 2 metres");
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
fn a_small_model_answers_a_sign_with_its_caption() {
    let model = Parrot::small();
    let model = CitedVlm::new(
        &model,
        BagOfWords::default(),
        book_of_signs().indexed(),
        CiteOptions::default(),
    );
    let answer =
        ask(&model.unwrap(), &Prompt::new().image(photo_of(&sign(2))).text("What is this?"))
            .unwrap();
    assert!(answer.text.starts_with("No geese"), "{}", answer.text);
}

#[test]
fn the_picture_supplies_the_keywords_only_when_the_question_names_little() {
    let model = Parrot::says("Fog, with poor visibility.");
    let answer = ask(&checked(&model), &with_picture("What should I do here?")).unwrap();
    assert!(answer.sources.passages[0].heading.ends_with("Fog"));

    let answer = ask(&bare(&model), &with_picture("Is this sourdough?")).unwrap();
    assert_eq!(answer.sources, Default::default());

    let model = Parrot::says("No.");
    ask(&checked(&model), &with_picture(&about_parking().question())).unwrap();
    assert_eq!(model.asked.lock().unwrap().len(), 1);
}

#[test]
fn a_bare_reply_is_the_models_own_and_with_nothing_relevant_the_prompt_is_untouched() {
    let model = Parrot::says("Yes. It costs 500 pounds.");
    let answer = ask(&bare(&model), &about_parking()).unwrap();
    assert_eq!(answer.text, model.reply);
    assert!(
        model.last_asked().starts_with("Rules:\nYou must not park")
            && answer.sources.passages[0].cited
    );

    let answer = ask(&bare(&model), &Prompt::new().text("How do I bake sourdough bread?")).unwrap();
    assert_eq!((answer.sources, answer.status), (Default::default(), Status::NotCovered));
    assert_eq!(model.last_asked(), "How do I bake sourdough bread?");
}

#[test]
fn evidence_shrinks_to_fit_the_context_and_the_question_is_never_cut() {
    let prompt = Prompt::new().text("May I park on a bridge, overtake on a bend or use fog lamps?");
    let roomy = Parrot::says("No.");
    let words = |answer: Answer| {
        answer.sources.passages.iter().map(|passage| passage.text.len()).sum::<usize>()
    };
    let all = words(ask(&bare(&roomy), &prompt).unwrap());

    let tight = Parrot { context: roomy.last_asked().len() - 1, ..Parrot::says("No.") };
    let shortened = ask(&bare(&tight), &prompt).unwrap();
    assert!(shortened.warnings[0].contains("words of evidence were left out"));
    assert!((1..all).contains(&words(shortened)));
    let full = Parrot { context: prompt.question().len(), ..Parrot::says("No.") };
    assert_eq!(words(ask(&bare(&full), &prompt).unwrap()), 0);
    let too_small = Parrot { context: 10, ..Parrot::says("No.") };
    assert!(matches!(ask(&bare(&too_small), &prompt), Err(Error::PromptTooLong { .. })));
}

#[test]
fn a_reply_that_a_limit_cuts_is_not_reported_as_complete() {
    let mut options = CiteOptions::default();
    (options.bare, options.max_sentences) = (true, 2);
    for (reply, expected, finish) in [
        ("Stop. Look left. Listen well.", "Stop. Look left.", Finish::Length),
        ("Stop. Look left.", "Stop. Look left.", Finish::Complete),
    ] {
        let answer =
            ask(&Parrot::says(reply).citing(RULES, options.clone()), &about_parking()).unwrap();
        assert_eq!((answer.text.as_str(), answer.finish), (expected, finish));
    }
    let model =
        Parrot { finish: Finish::Length, ..Parrot::says("You must not park in front of a fire") };
    assert_eq!(ask(&checked(&model), &about_parking()).unwrap().finish, Finish::Length);
}

#[test]
fn the_receiver_can_end_a_bare_reply() {
    let stop = &mut |_: &str| ControlFlow::Break(());
    let answer = bare(&Parrot::says("Do not park.")).stream(
        &about_parking(),
        &GenerateOptions::default(),
        stop,
    );
    assert_eq!(answer.unwrap().finish, Finish::Interrupted);
}

#[test]
fn steps_are_given_only_when_asked_for() {
    let model = Parrot::says("You must not park within 99 metres of a hydrant.");
    assert!(ask(&checked(&model), &about_parking()).unwrap().steps.is_empty());
    let mut options = CiteOptions::default();
    options.explain = true;
    let steps = ask(&model.citing(RULES, options), &about_parking()).unwrap().steps;
    let mut names: Vec<&str> = steps.iter().map(|step| step.name.as_str()).collect();
    names.dedup();
    assert_eq!(names, ["topic", "search", "rule", "covered", "prompt", "reply", "check"]);
    assert!(
        steps
            .last()
            .unwrap()
            .detail
            .ends_with("fails: no source gives the number 99 with that unit")
    );
}

#[test]
fn a_retriever_of_ones_own_is_cited() {
    struct Notice;

    impl Retriever for Notice {
        fn name(&self) -> &str {
            "notice"
        }

        fn retrieve(&self, _: &Query, _: &SearchOptions) -> Result<Found, Error> {
            Ok(Found::new(vec![Passage::new("gate", "Never reverse in the yard without a guide.")]))
        }
    }

    let model = CitedVlm::with_retriever(
        Parrot::small(),
        BagOfWords::default(),
        Notice,
        CiteOptions::default(),
    );
    let answer = ask(&model, &Prompt::new().text("May I reverse in the yard?")).unwrap();
    assert_eq!(answer.text, "Never reverse in the yard without a guide.");
    assert_eq!(
        (answer.sources.passages[0].document.as_str(), answer.sources.passages[0].cited),
        ("gate", true)
    );
    assert_eq!(
        ask(&model, &Prompt::new().text("How much is diesel?")).unwrap().status,
        Status::NotCovered
    );
}
