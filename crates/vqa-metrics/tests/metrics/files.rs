use std::fs;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use vqa_metrics::{Error, Item, read_coco, read_items};

const LINE: &str = r#"{"id": "q1", "candidate": "Arrêt", "references": ["Stop"], "other": 1}"#;

fn read(bytes: impl AsRef<[u8]>) -> Result<Vec<Item>, Error> {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, bytes).unwrap();
    read_items(file.path())
}

fn coco(results: &str, captions: &str) -> Result<Vec<Item>, Error> {
    let folder = tempfile::tempdir().unwrap();
    let paths = ["results.json", "captions.json"].map(|name| folder.path().join(name));
    fs::write(&paths[0], results).unwrap();
    fs::write(&paths[1], captions).unwrap();
    read_coco(&paths[0], &paths[1])
}

#[track_caller]
fn assert_refused(result: Result<Vec<Item>, Error>, words: &[&str]) {
    let message = result.unwrap_err().to_string();
    assert!(words.iter().all(|word| message.contains(word)), "{words:?} not in: {message}");
}

#[test]
fn files_read_alike_however_they_were_saved() {
    let windows = format!("\u{feff}\r\n{LINE}\r\n \r\n");
    let utf16: Vec<u8> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let single = LINE.replace(r#"["Stop"]"#, r#""Stop""#);
    for bytes in [LINE.as_bytes(), windows.as_bytes(), &utf16, single.as_bytes()] {
        assert_eq!(read(bytes).unwrap(), [Item::new("q1", "Arrêt", ["Stop"])]);
    }
}

#[test]
fn errors_name_the_line() {
    let second = |line: &str| read(format!("{LINE}\n\n{line}\n"));
    assert_refused(second(LINE), &["line 3", "q1 is repeated from line 1"]);
    assert_refused(
        second(r#"{"id": 2, "candidate": "a", "references": []}"#),
        &["line 3", "no references"],
    );
    assert_refused(second(r#"{"id": 2, "candidate": "a"}"#), &["line 3", "no references"]);
    assert_refused(second(r#"{"id": 2, "references": ["a"]}"#), &["line 3", "`candidate`"]);
    assert_refused(
        second(r#"{"id": 2, "candidate": "a", "references": [1]}"#),
        &["line 3", "strings"],
    );
    assert_refused(second(r#"{"id": 2, "cand"#), &["line 3", "EOF"]);
    assert_refused(read(b"{\"id\": \"\xE9\"}"), &["line 1", "not UTF-8"]);
    assert_refused(read("\n"), &["no items"]);
}

#[test]
fn coco_results_take_all_their_images_captions() {
    let captions = r#"{"images": [], "annotations": [
        {"image_id": 1, "caption": "a"}, {"image_id": 2, "caption": "b"}, {"image_id": 1, "caption": "c"}]}"#;
    let result = |id: i64| format!(r#"{{"image_id": {id}, "caption": "x"}}"#);
    assert_eq!(
        coco(&format!("[{}]", result(1)), captions).unwrap(),
        [Item::new(1, "x", ["a", "c"])]
    );

    let two =
        |first, second| coco(&format!("[\n{},\n{}]", result(first), result(second)), captions);
    assert_refused(two(1, 1), &["results.json, line 3", "repeated from line 2"]);
    assert_refused(two(1, 9), &["results.json, line 3", "item 9", "no references"]);
    assert_refused(coco("[]", "{}"), &["captions.json", "`annotations`"]);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn a_damaged_line_gives_one_item_or_an_error(place: prop::sample::Index, byte: u8) {
        let mut bytes = LINE.as_bytes().to_vec();
        *place.get_mut(&mut bytes) = byte;
        prop_assert!(read(bytes).map_or(true, |items| items.len() == 1));
    }
}
