use datasets::{Benchmark, Kind, Region};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::json;

use crate::*;

#[test]
fn version_1_opens() {
    let [choice, open] = &read_clean(&fixture("version-1.jsonl"))[..] else { panic!() };
    assert_eq!(choice.question, "May the car turn left?");
    assert_eq!(choice.images, [Picture::File(fixture("red.png"))]);
    assert_eq!((choice.kind(), choice.right_options()), (Kind::SingleChoice, vec![1]));
    assert_eq!(choice.scene.as_deref(), Some("junction-4"));
    assert_eq!(choice.extra["evidence"][0]["start"], 4);

    assert_eq!(open.full_question(), "Hint: It is night.\nWhat is in the box?");
    assert_eq!(open.video, Some(fixture("clip.mp4")));
    assert_eq!(open.regions, [Region::from([1.0, 2.0, 3.5, 4.0])]);
    assert_eq!((open.kind(), open.answers.len()), (Kind::Open, 2));
}

#[test]
fn a_bad_line_is_named_and_the_rest_are_read() {
    let folder = Folder::new();
    let lines: [&[u8]; 11] = [
        br#"{"question": "cut"#,
        b"",
        br#"{"question": "Good?"}"#,
        br#"{"prompt": "Where?"}"#,
        b"{\"question\": \"Stra\xDFe?\"}",
        br#"{"id": "x", "question": "Go?", "options": ["Yes", "No"], "answers": ["C"]}"#,
        br#"{"roadvqa_format": 2, "question": "New?"}"#,
        br#"{"question": "Far?", "images": ["https://example.org/a.jpg"]}"#,
        br#"{"question": "Gap?", "options": ["Yes", "", "No"]}"#,
        &[b'['; 100_000],
        br#"{"question": "Last?"}"#,
    ];
    let (samples, errors) = read(&folder.write("a.jsonl", lines.join(&b"\r\n"[..])));
    assert_eq!(ids(&samples), ["2", "10"]);
    let expected = [
        "a.jsonl, line 1: invalid JSON",
        "line 4: there is no \"question\" or \"conversations\"; if one of the other keys (\"prompt\")",
        "line 5: the text is not UTF-8",
        "line 6: sample \"x\": the answer \"C\" is not one of the options A, B",
        "line 7: it is in version 2",
        "line 8: \"https://example.org/a.jpg\" is a URL",
        "line 9: option B is empty",
        "line 10: invalid JSON: recursion limit",
    ];
    assert_messages(&errors, &expected);
}

#[test]
fn a_line_past_the_limit_is_skipped() {
    let folder = Folder::new();
    let text = format!("{{\"question\": \"{}\"}}\n{{\"question\": \"Go?\"}}", "a".repeat(64 << 20));
    let (samples, errors) = read(&folder.write("a.jsonl", text));
    assert_eq!(ids(&samples), ["2"]);
    assert_messages(&errors, &["line 1: the record is longer than the limit of 64 MiB"]);
}

#[test]
fn an_array_is_read_up_to_where_it_is_cut_off() {
    let folder = Folder::new();
    let text = "[\n{\"question\": \"A ]\\\"}?\"},\n{\"question\":\n nope},\n7, {\"question\": \"B?\"},\n{\"que";
    let (samples, errors) = read(&folder.write("a.json", text));
    assert_eq!(samples[0].question, "A ]\"}?");
    assert_eq!(ids(&samples), ["1", "4"]);
    let expected = [
        "line 4, record 2: invalid JSON",
        "record 3: the record is not",
        "line 6: the file is cut off",
    ];
    assert_messages(&errors, &expected);
}

#[test]
fn conversations_become_a_sample_for_each_exchange() {
    let folder = Folder::new();
    let turn = |from, value| json!({"from": from, "value": value});
    let records = json!([
        {"id": 7, "image": "a.jpg", "conversations": [
            turn("system", "Be brief."),
            turn("human", "<image>\nWet road?"), turn("gpt", "Yes."),
            turn("human", "Speed?\nA. 30\nB. 50"), turn("gpt", "B")]},
        {"id": "two", "image": ["a.jpg", "b.jpg"], "conversations": [
            turn("human", "Image-1: <image>\nImage-2: <image>\nSame car?")]},
        {"id": "clip", "image": "", "video": "a.mp4", "conversations": [
            turn("human", "Who braked?\n<video>"), turn("gpt", "The van.")]},
        {"conversations": [turn("gpt", "Hello.")]},
    ]);
    let root = options(|options| options.image_root = Some(folder.path("pool")));
    let llava = read_with(&folder.write("llava.json", format!("{records:#}")), &root);
    let lines = folder.write_lines("internvl.jsonl", records.as_array().unwrap().clone());
    assert_eq!(read_with(&lines, &root).0, llava.0);

    let (samples, errors) = llava;
    assert_eq!(ids(&samples), ["7#1", "7#2", "two", "clip"]);
    let questions: Vec<_> = samples.iter().map(|sample| &sample.question).collect();
    assert_eq!(questions, ["Wet road?", "Speed?", "Same car?", "Who braked?"]);
    assert_eq!(samples[0].extra["system"], "Be brief.");
    assert_eq!(samples[1].images, [folder.picture("pool/a.jpg")]);
    assert_eq!(samples[1].options, ["30", "50"]);
    assert_eq!(samples[1].scene.as_deref(), Some("7"));
    assert_eq!((samples[2].images.len(), samples[2].answers.len()), (2, 0));
    assert_eq!((samples[3].images.len(), &samples[3].video), (0, &Some(folder.path("pool/a.mp4"))));
    assert_messages(&errors, &["record 4: turn 1 is from \"gpt\", where \"human\" should speak"]);
}

#[test]
fn a_mapping_and_a_benchmark_give_the_papers_names() {
    let folder = Folder::new();
    let record = |kind, topic| {
        json!({"q": "Who yields?", "question": "unused", "opts": {"A": "Car", "B": "Bus"}, "gt": "AB",
               "meta": {"kind": kind, "topic": topic}})
    };
    let records = [
        record(Some("Corner Cases"), "General questions"),
        record(None, "Right of way determination"),
        record(None, "Emergency handling"),
    ];
    let path = folder.write_lines("a.jsonl", records);
    let mut options = mapping(&[
        (Field::Question, "q"),
        (Field::Options, "opts"),
        (Field::Answers, "gt"),
        (Field::Task, "meta.kind"),
        (Field::Category, "meta.topic"),
    ]);
    options.benchmark = Some(Benchmark::SafeDrive228k);
    let samples = read_clean_with(&path, &options);
    let labels: Vec<_> =
        samples.iter().map(|sample| (sample.task.as_deref(), sample.category.as_deref())).collect();
    let expected = [
        (Some("corner-case"), Some("general")),
        (Some("accident"), Some("right-of-way-determination")),
        (None, Some("emergency-handling")),
    ];
    assert_eq!(labels, expected);
    assert_eq!(samples[0].kind(), Kind::MultipleChoice);
    assert_eq!(samples[0].extra["original_question"], "unused");

    let (_, errors) = read_with(&path, &mapping(&[(Field::Answers, "tg")]));
    assert_messages(&errors, &["no record has what --column names: \"tg\""]);
}

#[test]
fn what_is_no_dataset_is_refused_with_its_cause() {
    let folder = Folder::new();
    let cases: [(&str, &[u8], &str); 7] = [
        ("empty.jsonl", b"", "it is empty"),
        ("none.json", b"[]", "it holds no samples"),
        ("a.jsonl.gz", b"\x1f\x8b\x08\x00", "unpack it"),
        ("old.xls", b"\xd0\xcf\x11\xe0", "save it as xlsx"),
        ("cut.parquet", b"PAR1 and no more", "cut off or not Parquet"),
        ("cut.xlsx", b"PK\x03\x04", "damaged or not a workbook"),
        ("wide.csv", b"q\0u\0", "not UTF-8"),
    ];
    for (name, content, cause) in cases {
        assert_messages(&read(&folder.write(name, content)).1, &[cause]);
    }
    assert_messages(&read(&folder.path("absent.jsonl")).1, &["absent.jsonl: "]);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn any_jumble_of_syntax_is_read_to_an_end(
        name in prop::sample::select(&["a.json", "a.jsonl", "a.csv", "a.tsv"][..]),
        pieces in prop::collection::vec(prop::sample::select(&[
            "{", "}", "[", "]", ",", ":", "\"", "\\", "\n", "\r", "\t", " ", "1", "é", "\0", "A. ",
            "\"question\"", "\"questions\"", "\"options\"", "\"key_frames\"", "index,image,question\n",
        ][..]), 0..30),
    ) {
        let folder = Folder::new();
        if let Ok(samples) = datasets::open(folder.write(name, pieces.concat()), &ReadOptions::default()) {
            prop_assert!((1..=32).contains(&samples.take(100).count()));
        }
    }
}
