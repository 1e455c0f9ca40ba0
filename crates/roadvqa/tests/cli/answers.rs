//! Kinds of question that are easy to get wrong, with the default models and the Highway Code. The right answers
//! are model-labelled.

use std::sync::LazyLock;

use roadvqa::{Answer, Assistant, Image, Prompt, Status};

use crate::*;

/// An answer about the rules does not use a model this small, so one with random weights stands in for the default.
static ASSISTANT: LazyLock<Assistant> = LazyLock::new(|| {
    Assistant::builder()
        .model(TINY_VLM)
        .detector("none")
        .docs(test_data("highway-code/docs"))
        .build()
        .unwrap()
});

fn ask(question: &str) -> Answer {
    ASSISTANT.ask(&Prompt::new().text(question)).unwrap()
}

/// Checks the words that an answer has and lacks, and that it rests on at most three sections, this one first.
#[track_caller]
fn assert_answer(question: &str, has: &[&str], lacks: &[&str], section: &str) {
    let Answer { text, sources, .. } = ask(question);
    assert!(
        has.iter().all(|words| text.contains(words))
            && !lacks.iter().any(|words| text.contains(words)),
        "{text}"
    );
    let mut cited: Vec<_> = sources
        .passages
        .iter()
        .filter(|passage| passage.cited)
        .map(|passage| &passage.heading)
        .collect();
    cited.dedup();
    assert!(cited.len() <= 3 && cited[0].contains(section), "{cited:?}");
}

#[test]
#[ignore = "needs ROADVQA_TEST_DATA and downloads models"]
fn a_tables_cell() {
    let question = "What is the speed limit for a car towing a caravan on a motorway?";
    assert_answer(question, &["towing caravans", "Motorways: 60 mph"], &["70"], "Speed limits");
}

#[test]
#[ignore = "needs ROADVQA_TEST_DATA and downloads models"]
fn a_tables_usual_case_comes_first() {
    let text = ask("What is the speed limit on a motorway?").text;
    let first = text.lines().next().unwrap();
    assert!(first.starts_with("Cars & motorcycles") && first.contains("70 mph"), "{text}");
}

#[test]
#[ignore = "needs ROADVQA_TEST_DATA and downloads models"]
fn a_number_that_stands_only_in_a_figure() {
    assert_answer(
        "What is the stopping distance at 50 mph?",
        &["53 metres"],
        &["12 metres"],
        "Rule 126",
    );
}

#[test]
#[ignore = "needs ROADVQA_TEST_DATA and downloads models"]
fn a_caption_does_not_lend_its_words_to_the_next() {
    assert_answer(
        "What does a red traffic light mean?",
        &["RED means ‘Stop’"],
        &["GREEN means"],
        "Traffic light signals",
    );
}

#[test]
#[ignore = "needs ROADVQA_TEST_DATA and downloads models"]
fn the_second_half_of_a_sentence() {
    assert_answer(
        "What is the blood alcohol limit in Scotland?",
        &["50 milligrammes"],
        &[],
        "Rule 95",
    );
}

#[test]
#[ignore = "needs ROADVQA_TEST_DATA and downloads models"]
fn a_rule_has_its_own_exceptions() {
    assert_answer(
        "May I ever cross a double white line?",
        &["MUST NOT cross", "stationary vehicle"],
        &[],
        "Rule 129",
    );
    assert_answer(
        "Can I use a bus lane?",
        &["Unless otherwise indicated", "period of operation"],
        &[],
        "Rule 141",
    );
    assert_answer(
        "When may I wait in a box junction?",
        &["turn right", "only stopped from doing so"],
        &[],
        "Rule 174",
    );
}

#[test]
#[ignore = "needs ROADVQA_TEST_DATA and downloads models"]
fn the_rule_is_for_the_one_who_asks() {
    let question = "May I overtake on the zig-zag lines at a zebra crossing?";
    assert_answer(question, &["MUST NOT overtake"], &["MUST NOT cross"], "Rule 191");
}

#[test]
#[ignore = "needs ROADVQA_TEST_DATA and downloads models"]
fn the_citation_backs_the_answer() {
    assert_answer(
        "May I use my phone while stopped at a red light?",
        &["MUST NOT pick up and use your hand-held phone", "stationary in traffic"],
        &["red light"],
        "Rule 149",
    );
}

#[test]
#[ignore = "needs ROADVQA_TEST_DATA and downloads models"]
fn what_is_not_covered_is_declined() {
    for question in
        ["How much is the London congestion charge?", "What is the limit on a German autobahn?"]
    {
        let answer = ask(question);
        assert_eq!(
            (answer.status, answer.text.as_str()),
            (Status::NotCovered, "The documents do not say.")
        );
        assert!(answer.sources.passages.iter().all(|passage| !passage.cited));
    }
}

#[test]
#[ignore = "needs ROADVQA_TEST_DATA and downloads models"]
fn a_question_about_the_picture_gets_no_rules() {
    let picture = Image::from_rgb(8, 8, vec![90; 192]).unwrap();
    for (question, has_rules) in [
        ("Is the road wet?", false),
        ("How many buses are there?", false),
        ("May I overtake this bus?", true),
    ] {
        let prompt =
            Prompt::new().image(picture.clone()).text(question).with_options(["Yes", "No"]);
        assert_eq!(
            !ASSISTANT.ask(&prompt).unwrap().sources.passages.is_empty(),
            has_rules,
            "{question}"
        );
    }
}
