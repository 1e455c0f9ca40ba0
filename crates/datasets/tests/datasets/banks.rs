//! Question banks as people keep them.

use serde_json::json;

use crate::*;

fn warnings_after(path: &Path) -> Vec<String> {
    let mut samples = datasets::open(path, &ReadOptions::default()).unwrap();
    assert!(samples.all(|sample| sample.is_ok()));
    samples.warnings().to_vec()
}

#[test]
fn every_way_to_write_a_choice_gives_the_same_options_and_answer() {
    let folder = Folder::new();
    for (name, text) in [
        ("zero.csv", "question,option0,option1,option2,answer\nRed?,Go,Stop,Wait,1"),
        ("short.csv", "question;a0;a1;a2;answer\nRed?;Go;Stop;Wait;1"),
        ("answers.csv", "Question,Answer 1,Answer 2,Answer 3,Correct\nRed?,Go,Stop,Wait,2"),
        ("opt.csv", "question,Opt A,Opt B,Opt C,answer\nRed?,Go,Stop,Wait,b"),
        ("nan.csv", "question,A,B,C,D,answer\nRed?,Go,Stop,Wait,nan,B"),
        ("lettered.csv", "question,A,B,C,answer\nRed?,A. Go,B. Stop,C. Wait,B. Stop"),
        (
            "keys.jsonl",
            r#"{"question": "Red?", "choice_0": "Go", "choice_1": "Stop", "choice_2": "Wait", "answer": 1}"#,
        ),
        (
            "python.jsonl",
            r#"{"question": "Red?", "A": "Go", "B": "Stop", "C": "Wait", "D": NaN, "answer": "B"}"#,
        ),
        (
            "marked.json",
            r#"[{"question": "Red?", "options": ["(a) Go", "(b) Stop", "(c) Wait"], "answer": "Stop"}]"#,
        ),
        (
            "flags.json",
            r#"[{"question": "Red?", "answers": [{"answer_text": "Go", "is_correct": false}, {"answer_text": "Stop", "is_correct": true}, {"answer_text": "Wait"}]}]"#,
        ),
        (
            "objects.json",
            r#"[{"question": "Red?", "choices": [{"label": "A", "text": "Go"}, {"label": "B", "text": "Stop"}, {"label": "C", "text": "Wait"}], "answer": "B"}]"#,
        ),
        (
            "lists.json",
            r#"[{"question": "Red?", "choices": {"label": ["A", "B", "C"], "text": ["Go", "Stop", "Wait"]}, "answer": "B"}]"#,
        ),
        (
            "rows.jsonl",
            "[\"question\",\"option0\",\"option1\",\"option2\",\"answer\"]\n[\"Red?\",\"Go\",\"Stop\",\"Wait\",1]",
        ),
        (
            "rows.json",
            r#"[["question", "A", "B", "C", "answer"], ["Red?", "Go", "Stop", "Wait", "B"]]"#,
        ),
    ] {
        let path = folder.write(name, text);
        let [sample] = &read_clean(&path)[..] else { panic!("{name}") };
        assert_eq!(
            (sample.options.join("|"), sample.answers.concat()),
            ("Go|Stop|Wait".into(), "B".into()),
            "{name}"
        );
        assert_eq!(warnings_after(&path), [""; 0], "{name}");
    }
}

#[test]
fn a_number_that_is_both_a_position_and_a_text_is_not_guessed() {
    let folder = Folder::new();
    let path = folder.write(
        "a.csv",
        "question,option0,option1,option2,answer\nLanes?,1,2,3,2\nLimit?,30,50,70,50",
    );
    let (samples, errors) = read(&path);
    assert_messages(&errors, &["--first-option"]);
    assert_eq!(samples[0].answers, ["B"]);
}

#[test]
fn pictures_are_found_under_their_usual_names() {
    let folder = Folder::new();
    for name in ["image_name", "file_name", "img", "Picture File"] {
        let line = folder.write_lines("a.jsonl", [json!({"question": "Red?", name: "a.JPG"})]);
        let table = folder.write("a.csv", format!("question,{name}\nRed?,a.JPG"));
        for path in [line, table] {
            assert_eq!(read_clean(&path)[0].images, [folder.picture("a.JPG")], "{name}");
        }
    }
}

#[test]
fn a_column_that_looks_like_a_field_and_is_not_used_is_named_once() {
    let folder = Folder::new();
    for (record, expected) in [
        (json!({"question": "Red?", "answer": "No", "Bild": "a.png"}), "--column \"images=Bild\""),
        (
            json!({"question": "Red?", "options": ["Go", "Stop"], "correctIndex": 1}),
            "--column \"answers=correctIndex\" and --first-option",
        ),
        (
            json!({"question": "Red?", "answer": "Stop", "distractors": ["Go"]}),
            "options=distractors",
        ),
        (json!({"question": "Red?", "answer 1": "Stop"}), "answers=answer 1"),
    ] {
        assert_messages(
            &warnings_after(&folder.write_lines("a.jsonl", [record.clone(), record])),
            &[expected],
        );
    }
}

#[test]
fn a_quote_in_a_plain_tsv_is_text_and_a_long_id_keeps_its_digits() {
    let folder = Folder::new();
    let table =
        "question\tanswer\n\"Stop\" means?\tHalt\n\"Is it 6\tNo\nOr 7\"?\t\"Say \"\"yes\"\"\"\n";
    let samples = read_clean(&folder.write("a.tsv", table));
    let questions: Vec<&str> = samples.iter().map(|sample| &*sample.question).collect();
    assert_eq!(questions, ["\"Stop\" means?", "\"Is it 6", "Or 7\"?"]);
    assert_eq!(samples[2].answers, ["Say \"yes\""]);

    let line = r#"{"id": 123456789012345678901234567, "question": "Is \"NaN 123456789012345678901\" red?"}"#;
    let sample = &read_clean(&folder.write("a.jsonl", line))[0];
    assert_eq!(
        (&*sample.id, &*sample.question),
        ("123456789012345678901234567", "Is \"NaN 123456789012345678901\" red?")
    );
}

#[test]
fn messages_in_parts_keep_their_pictures_and_their_earlier_turns() {
    let folder = Folder::new();
    folder.write("red.png", png("red"));
    let messages = json!([
        {"role": "system", "content": [{"type": "text", "text": "Be brief."}]},
        {"role": "user", "content": [{"type": "image_url", "image_url": {"url": "red.png"}}, {"type": "text", "text": "Colour?"}]},
        {"role": "assistant", "content": [{"type": "text", "text": "Red."}]},
        {"role": "user", "content": "So?"},
        {"role": "assistant", "content": "Stop."},
    ]);
    let samples = read_clean(&folder.write_lines("a.jsonl", [json!({"messages": messages})]));
    let prompt = samples[1].prompt().unwrap();
    let history: Vec<_> = prompt
        .history
        .iter()
        .map(|turn| format!("{}: {}", turn.role.name(), turn.text()))
        .collect();
    assert_eq!(history, ["system: Be brief.", "user: Colour?", "assistant: Red."]);
    assert_eq!((prompt.question().as_str(), prompt.images().count()), ("So?", 1));
}

#[test]
fn internvls_meta_file_has_paths_from_the_folder_above() {
    let folder = Folder::new();
    let turns =
        json!([{"from": "human", "value": "<image>\nRed?"}, {"from": "gpt", "value": "Yes."}]);
    folder.write_lines(
        "data/train.jsonl",
        [json!({"id": 0, "image": "a.jpg", "conversations": turns})],
    );
    let meta = json!({"roads": {"root": "data/pictures/", "annotation": "data/train.jsonl", "repeat_time": 1}});
    let samples = read_clean(&folder.write("shell/data/meta.json", meta.to_string()));
    assert_eq!(samples[0].images, [folder.picture("data/pictures/a.jpg")]);
}

#[test]
fn a_picture_that_is_pasted_in_a_workbook_belongs_to_its_row() {
    let samples = read_clean(&fixture("pasted.xlsx"));
    let pictures: Vec<_> = samples.iter().map(|sample| sample.images.clone()).collect();
    assert_eq!(pictures, [vec![embedded("red")], vec![], vec![embedded("green")]]);
}
