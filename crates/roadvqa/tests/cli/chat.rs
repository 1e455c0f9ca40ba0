use std::fs::{self, File};

use roadvqa::kg_rag::standalone_question;
use roadvqa::vlm_core::{LocalEmbedder, LocalVlm};
use roadvqa::{Assistant, GenerateOptions, Image, Prompt, Vlm};
use serde_json::Value;

use crate::annotate::ROAD;
use crate::*;

/// The answers, the messages and whether it ended well.
fn chat(lines: &str, flags: &[&str]) -> (Vec<Value>, String, bool) {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("input"), lines).unwrap();
    let mut command =
        roadvqa(folder.path(), &["chat", "--json", "--model", TINY_VLM, "--max-tokens=8"]);
    let output = command
        .args(flags)
        .stdin(File::open(folder.path().join("input")).unwrap())
        .output()
        .unwrap();
    let answers = serde_json::Deserializer::from_slice(&output.stdout)
        .into_iter()
        .map(Result::unwrap)
        .collect();
    (answers, String::from_utf8(output.stderr).unwrap(), output.status.success())
}

#[test]
fn each_line_goes_on_from_the_last_and_a_bad_one_is_reported() {
    let lines = format!(
        "\u{feff}/image '{ROAD}'\r\nWet?\r\n\r\n/image missing.png\r\nWhy?\r\n/clear\r\nWhy?\r\n/quit\r\nUnread?"
    );
    let (answers, messages, succeeded) = chat(&lines, &["--detector=none", "--system=Be brief."]);
    assert!(
        !succeeded && messages.contains("line 4: cannot read the picture missing.png"),
        "{messages}"
    );

    let model = LocalVlm::load(TINY_VLM, &Default::default()).unwrap();
    let start = Prompt::new().with_system("Be brief.");
    let first = start.clone().image(Image::open(ROAD).unwrap()).text("Wet?");
    let second = first.clone().reply(answers[0]["answer"].as_str().unwrap()).text("Why?");
    let expected = [first, second, start.text("Why?")]
        .map(|prompt| model.tokenize(&prompt).unwrap().len() as u64);
    assert_eq!(
        Vec::from_iter(answers.iter().map(|answer| answer["tokens"]["prompt"].as_u64().unwrap())),
        expected
    );
}

#[test]
fn a_long_conversation_loses_its_oldest_turns_and_says_so() {
    let assistant = Assistant::builder().model(TINY_VLM).detector("none").build().unwrap();
    let prompt = (0..8).fold(Prompt::new().with_system("Be brief."), |prompt, _| {
        prompt.text("Wet? ".repeat(150)).reply("No.")
    });
    let answer = assistant
        .generate(&prompt.text("Dry?"), &GenerateOptions::default().with_max_tokens(1))
        .unwrap();
    assert!(
        (3000..4096).contains(&answer.tokens.prompt) && answer.warnings[0].contains("the first 4 "),
        "{answer:?}"
    );
}

#[test]
#[ignore = "downloads a model"]
fn a_follow_up_is_completed_and_a_new_question_is_left_alone() {
    let embedder = LocalEmbedder::load(LocalEmbedder::DEFAULT, &Default::default()).unwrap();
    let complete = |start: &Prompt, turns: &[&str]| {
        let (last, earlier) = turns.split_last().unwrap();
        let mut prompt = earlier
            .iter()
            .fold(Prompt::new(), |prompt, question| prompt.text(*question).reply("…"));
        prompt.parts.clone_from(&start.parts);
        standalone_question(&prompt.text(*last), &embedder, &Default::default()).unwrap()
    };
    let (rules, scene) = (&Prompt::new(), &Prompt::new().image(Image::open(ROAD).unwrap()));
    let limit = "What is the speed limit for cars on a motorway?";
    for (start, turns, expected) in [
        (rules, &["May I park on a bridge?", "And in a tunnel?"][..], "May I park in a tunnel?"),
        (
            rules,
            &["May I park on a bridge?", "What is the fine for that?"],
            "What is the fine for park on a bridge?",
        ),
        (
            rules,
            &[limit, "What about buses?", "and on a dual carriageway"],
            "What is the speed limit for buses on a dual carriageway?",
        ),
        (
            rules,
            &["Can I use fog lights?", "What if it is snowing?"],
            "Can I use fog lights if it is snowing?",
        ),
        (
            rules,
            &["Must I wear a seat belt?", "Are there exceptions?"],
            "Are there exceptions: wear a seat belt?",
        ),
        (
            rules,
            &["May I park on the pavement?", "And in Leeds?"],
            "May I park on the pavement in Leeds?",
        ),
        (
            rules,
            &["Must cyclists wear helmets?", "Must motorcyclists?"],
            "Must motorcyclists wear helmets?",
        ),
        (rules, &["May I stop on a bridge?", "Can I overtake on it?"], "Can I overtake on bridge?"),
        (scene, &["How many cars are there?", "And buses?"], "How many buses are there?"),
        (scene, &["Is there a truck?", "What colour is it?"], "What colour is truck?"),
    ] {
        assert_eq!(complete(start, turns), expected);
    }
    for question in [
        "Is it legal to park on the pavement?",
        "Is there a minimum tread?",
        "penalty for no insurance",
        "When may I sound the horn?",
        "And may cyclists ride side by side?",
    ] {
        assert_eq!(complete(rules, &[limit, question]), question);
    }
    for question in
        ["Is it raining?", "What should I do?", "Can I park there?", "What colour is that van?"]
    {
        assert_eq!(complete(scene, &["How many cars are there?", question]), question);
    }
}

#[test]
#[ignore = "needs ROADVQA_TEST_DATA and downloads models"]
fn a_follow_up_gets_its_own_rule_and_is_about_the_same_picture() {
    let (docs, photo) = (
        test_data("highway-code/docs"),
        test_data("road-photos/cctv/london-congestion-red-buses.jpg"),
    );
    let lines = format!(
        "What is the stopping distance at 50 mph?\nAnd at 30 mph?\n/image {}\nHow many horses are there?\nAnd buses?\n",
        photo.display()
    );
    let (answers, messages, succeeded) = chat(&lines, &["--docs", docs.to_str().unwrap()]);
    assert!(succeeded, "{messages}");
    for (answer, words) in answers.iter().zip(["53 metres", "23 metres", "no horse", " buses."]) {
        assert!(answer["answer"].as_str().unwrap().contains(words), "{}", answer["answer"]);
    }
}
