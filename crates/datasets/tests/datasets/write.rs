use datasets::{Format, Writer};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

use crate::*;

fn write(path: PathBuf, format: Option<Format>, samples: &[Sample]) -> PathBuf {
    let mut writer = Writer::create(&path, format).unwrap();
    samples.iter().for_each(|sample| writer.write(sample).unwrap());
    assert_eq!(writer.finish().unwrap(), samples.len() as u64);
    path
}

fn first_line(path: &Path) -> Value {
    serde_json::from_str(fs::read_to_string(path).unwrap().lines().next().unwrap()).unwrap()
}

#[test]
fn unknown_keys_survive_json_lines_and_csv() {
    let folder = Folder::new();
    let original = fs::read_to_string(fixture("version-1.jsonl")).unwrap();
    let samples = read_clean(&folder.write("a.jsonl", &original));
    let through_csv = read_clean(&write(folder.path("b.csv"), None, &samples));
    let written = write(folder.path("c.jsonl"), None, &through_csv);
    assert_eq!(fs::read_to_string(written).unwrap(), original);
}

#[test]
fn a_cell_that_starts_like_a_formula_stays_text() {
    let folder = Folder::new();
    let mut sample = Sample::new("-1", "=HYPERLINK(\"x\")");
    sample.options = ["+30", "@home", "'=quoted", "'tis"].map(String::from).into();
    sample.extra.insert("=key".to_owned(), json!("=value"));
    let samples = [sample];

    let path = write(folder.path("a.csv"), None, &samples);
    let expected = "id,question,A,B,C,D,answers,'=key\n\
        '-1,\"'=HYPERLINK(\"\"x\"\")\",'+30,'@home,''=quoted,'tis,,'=value\n";
    assert_eq!(fs::read_to_string(&path).unwrap(), expected);
    assert_eq!(read_clean(&path), samples);
}

#[test]
fn conversations_have_a_marker_for_each_picture_and_no_other() {
    let folder = Folder::new();
    let mut sample = Sample::new("q", "Is <image> a tag?");
    sample.images = vec![folder.picture("a.jpg"), folder.picture("b.jpg")];
    sample.options = ["Yes", "No", "Both"].map(String::from).into();
    sample.answers = ["A", "C"].map(String::from).into();
    let path = write(folder.path("a.jsonl"), Some(Format::InternVl), &[sample.clone()]);

    let asked = "Image-1: <image>\nImage-2: <image>\nIs < image> a tag?\nA. Yes\nB. No\nC. Both\n\
        Answer with the letter of each right option.";
    let turns = json!([{"from": "human", "value": asked}, {"from": "gpt", "value": "A, C"}]);
    assert_eq!(
        first_line(&path),
        json!({"id": "q", "image": ["a.jpg", "b.jpg"], "conversations": turns})
    );

    sample.question = "Which apply?".to_owned();
    let mut open = Sample::new("r", "Why?");
    open.answers = ["Ice.", "Snow."].map(String::from).into();
    open.extra.insert("system".to_owned(), json!("Be brief."));
    let samples = [sample, open];
    let llava = write(folder.path("a.json"), None, &samples);
    assert!(serde_json::from_slice::<Value>(&fs::read(&llava).unwrap()).unwrap().is_array());
    assert_eq!(read_clean(&llava), samples);
}

#[test]
fn paths_lead_from_the_new_file_and_embedded_pictures_are_saved_once() {
    let folder = Folder::new();
    let mut sample = Sample::new("q", "Go?");
    sample.images = vec![folder.picture("in/../pool/a.jpg"), embedded("red"), embedded("red")];
    let path = write(folder.path("out/deep/a.jsonl"), None, &[sample]);

    let images = &first_line(&path)["images"];
    assert_eq!(images[0], "../../pool/a.jpg");
    assert_eq!(fs::read(path.with_file_name(images[1].as_str().unwrap())).unwrap(), png("red"));
    assert_eq!(fs::read_dir(folder.path("out/deep/a-images")).unwrap().count(), 1);
}

#[cfg(unix)]
#[test]
fn paths_hold_when_the_folder_is_a_link() {
    let folder = Folder::new();
    let mut sample = Sample::new("q", "Go?");
    sample.images = vec![Picture::File(folder.write("pool/a.png", png("red")))];
    fs::create_dir_all(folder.path("far/away")).unwrap();
    std::os::unix::fs::symlink(folder.path("far/away"), folder.path("link")).unwrap();
    let samples = read_clean(&write(folder.path("link/a.jsonl"), None, &[sample]));
    let samples = read_clean(&write(folder.path("again/a.jsonl"), None, &samples));
    assert!(matches!(&samples[0].images[0], Picture::File(path) if path.is_file()));
}

#[test]
fn a_failed_conversion_leaves_files_as_they_were() {
    let folder = Folder::new();
    let (bad, old) = (folder.write("bad.jsonl", "{}"), folder.write("old.jsonl", "precious"));
    let convert = |out| datasets::convert(&bad, &ReadOptions::default(), out, None, &mut |_| {});
    assert!(convert(&old).unwrap_err().to_string().contains("nothing was written"));
    assert!(convert(&bad).unwrap_err().to_string().contains("this file is being read"));
    assert_eq!(fs::read_to_string(&old).unwrap(), "precious");
    assert_eq!(fs::read_dir(folder.path("")).unwrap().count(), 2);
}

/// Text made of what CSV, lists and formulas give a meaning to. A table trims its cells.
fn text() -> impl Strategy<Value = String> {
    let pieces =
        &["=", "'", "\"", ",", ";", "\t", "\n", " ", "[", "]", "-", "A", "C", "None", "é"][..];
    let text = prop::collection::vec(prop::sample::select(pieces), 1..6);
    text.prop_map(|pieces| pieces.concat().trim().to_owned())
        .prop_filter("blank", |text| !text.is_empty())
}

fn sample() -> impl Strategy<Value = Sample> {
    let texts = || prop::collection::vec(text(), 0..4);
    let key = prop_oneof![text(), "(index|answer|image|choices|A|B|extra_json)"];
    let extra = prop::collection::vec((key, text()), 0..3);
    (text(), text(), texts(), texts(), extra).prop_map(|(id, question, options, answers, extra)| {
        let mut sample = Sample::new(id, question);
        let letters = ["A", "B", "C"].into_iter().take(options.len().min(answers.len()));
        sample.answers =
            if options.is_empty() { answers } else { letters.map(String::from).collect() };
        sample.options = options;
        sample.extra = extra.into_iter().map(|(key, value)| (key, json!(value))).collect();
        sample
    })
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn any_samples_survive_a_round_trip(samples in prop::collection::vec(sample(), 1..4)) {
        let folder = Folder::new();
        for name in ["a.jsonl", "a.csv"] {
            prop_assert_eq!(read(&write(folder.path(name), None, &samples)), (samples.clone(), vec![]));
        }
        let mut table = csv::ReaderBuilder::new().has_headers(false).from_path(folder.path("a.csv"))?;
        for row in table.records() {
            prop_assert!(row?.iter().all(|cell| !cell.starts_with(['=', '+', '-', '@', '\t'])));
        }
    }
}
