use datasets::{Error, Split, SplitOptions};
use serde_json::{Value, json};

use crate::*;

fn split(path: &Path, out: &Path, validation: f64, seed: u64) -> Result<Split, Error> {
    let mut options = SplitOptions::default();
    (options.validation, options.seed) = (validation, seed);
    datasets::split(path, &ReadOptions::default(), out, &options, &mut |_| {})
}

/// 100 scenes of three samples. Scenes 0 and 1, 2 and 3 and so on show the same picture.
fn records() -> impl DoubleEndedIterator<Item = Value> {
    (0..300).map(|n| {
        json!({"id": n, "question": format!("{n}?"), "scene": n / 3, "image": format!("{}.png", n / 6)})
    })
}

fn test_ids(out: &Path) -> Vec<u32> {
    let samples = read_clean(&out.join("test.jsonl"));
    let mut ids: Vec<_> = samples.iter().map(|sample| sample.id.parse().unwrap()).collect();
    ids.sort();
    ids
}

#[test]
fn parts_have_their_shares_and_nothing_in_common() {
    let folder = Folder::new();
    for n in 0..50 {
        folder.write(&format!("{n}.png"), [png("red"), vec![n]].concat());
    }
    let path = folder.write_lines("all.jsonl", records());
    let parts = split(&path, &folder.path("out"), 0.1, 0).unwrap().parts;
    let sizes: Vec<_> = parts.iter().map(|part| (part.name, part.samples, part.groups)).collect();
    assert_eq!(sizes, [("train", 210, 35), ("validation", 30, 5), ("test", 60, 10)]);

    let paths: Vec<_> = parts.iter().map(|part| &part.path).collect();
    let report = datasets::check(&paths, &ReadOptions::default(), &mut |_| {});
    assert_eq!((report.samples, report.problems.len()), (300, 0), "{report:?}");
    let stale = split(&path, &folder.path("out"), 0.0, 1).unwrap_err().to_string();
    assert!(stale.contains("validation.jsonl: it is left from another split"), "{stale}");
}

#[test]
fn only_the_seed_decides_the_test_part() {
    let folder = Folder::new();
    let forward = folder.write_lines("forward.jsonl", records());
    let backward = folder.write_lines("backward.jsonl", records().rev());
    let run = |path, out, validation, seed| {
        split(path, &folder.path(out), validation, seed).unwrap();
        test_ids(&folder.path(out))
    };
    let first = run(&forward, "a", 0.0, 7);
    assert_eq!(run(&backward, "b", 0.1, 7), first);
    assert_ne!(run(&forward, "c", 0.0, 8), first);
}

#[test]
fn few_groups_give_a_part_each_or_a_reason() {
    let folder = Folder::new();
    let two = folder.write_lines("two.jsonl", records().take(8));
    split(&two, &folder.path("out"), 0.0, 0).unwrap();
    assert_eq!(test_ids(&folder.path("out")), [6, 7]);

    let error =
        |validation| split(&two, &folder.path("none"), validation, 0).unwrap_err().to_string();
    assert_messages(
        &[0.1, 0.8, f64::NAN].map(error),
        &["3 parts need", "less than 1", "less than 1"],
    );
    assert!(!folder.path("none").exists());
}
