use std::fs::{self, File};
use std::io::Write;
use std::path::Path;

use flate2::write::GzEncoder;
use vqa_metrics::{Error, Item, Metric, ScoreOptions, Scores, score};

use crate::{assert_close, offline};

fn write_paraphrases(folder: &Path, table: &str) {
    let file = File::create(folder.join("paraphrase-en.gz")).unwrap();
    GzEncoder::new(file, Default::default()).write_all(table.as_bytes()).unwrap();
}

fn scored(folder: &Path, metric: Metric) -> Result<Scores, Error> {
    let mut options = ScoreOptions::default().with_metrics([metric]);
    options.tables.folder = Some(folder.to_owned());
    options.tables.cache = folder.join("cache");
    score(
        &[Item::new(1, "brake", ["slow right down"]), Item::new(2, "van", ["truck"])],
        &options,
        &mut |_| {},
    )
}

#[test]
fn without_tables_meteor_says_so() {
    let scores = offline(&[Item::new(1, "cars", ["car"])], &[Metric::Meteor]).unwrap();
    assert_close(&[scores.total(Metric::Meteor).unwrap()], &[0.6]);
    assert_eq!(scores.methods[&Metric::Meteor], "stages: exact, stem");
    let [warning] = &scores.warnings[..] else { panic!("{:?}", scores.warnings) };
    assert!(warning.to_string().contains("downloads are off"), "{warning}");
}

#[test]
fn a_named_folder_is_indexed_again_when_it_changes() {
    let folder = tempfile::tempdir().unwrap();
    let meteor = || scored(folder.path(), Metric::Meteor);
    write_paraphrases(folder.path(), "0.1\nslow right down\nbrake\n");
    let scores = meteor().unwrap();
    assert_eq!(scores.methods[&Metric::Meteor], "stages: exact, stem, paraphrase");
    assert_close(crate::values(&scores, Metric::Meteor), &[0.6, 0.0]);

    write_paraphrases(folder.path(), "0.1\nvan\ntruck\n");
    assert_close(crate::values(&meteor().unwrap(), Metric::Meteor), &[0.0, 0.6]);

    fs::write(folder.path().join("paraphrase-en.gz"), "not compressed").unwrap();
    assert!(meteor().unwrap_err().to_string().contains("paraphrase-en.gz: cannot index it"));
    assert!(scored(&folder.path().join("absent"), Metric::Meteor).is_err());
}

#[test]
fn wordnet_is_read_from_a_named_folder_if_it_is_version_3_0() {
    let write = |version: &str| {
        let folder = tempfile::tempdir().unwrap();
        for part in ["noun", "verb", "adj", "adv"] {
            let index = format!("  1 WordNet {version}\r\nvan n 1 0 1 0 00000001\r\n");
            fs::write(folder.path().join(format!("index.{part}")), index).unwrap();
            fs::write(folder.path().join(format!("data.{part}")), "00000001 06 n 02 van 0 truck 0")
                .unwrap();
            fs::write(folder.path().join(format!("{part}.exc")), "").unwrap();
        }
        folder
    };
    let scores = scored(write("3.0").path(), Metric::MeteorNltk).unwrap();
    assert_close(crate::values(&scores, Metric::MeteorNltk), &[0.0, 0.5]);
    let refusal = scored(write("3.1").path(), Metric::MeteorNltk).unwrap_err();
    assert!(refusal.to_string().contains("not WordNet 3.0"), "{refusal}");
}
