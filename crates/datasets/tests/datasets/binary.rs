//! Files that `reference/dataset_fixtures.py` wrote with pyarrow, openpyxl and Pillow.

use datasets::Region;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::*;

#[test]
fn parquet_pictures_are_told_by_their_type() {
    let samples =
        read_clean_with(&fixture("hub/train"), &mapping(&[(Field::Category, "meta.topic")]));
    assert_eq!(ids(&samples), ["1", "2", "3", "4"]);
    let pictures: Vec<_> = samples.iter().map(|sample| sample.images.clone()).collect();
    let linked = Picture::File(fixture("hub/../green.png"));
    let both = vec![embedded("red"), embedded("green")];
    assert_eq!(pictures, [vec![embedded("red")], vec![linked], vec![], both]);

    let answers: Vec<_> = samples.iter().map(|sample| sample.answers.join(" ")).collect();
    assert_eq!(answers, ["B", "A C", "2", "Yes."]);
    assert_eq!(samples[1].category.as_deref(), Some("weather"));
    assert_eq!(samples[0].extra["day"], "2020-01-02");
}

#[test]
fn splits_of_a_folder_are_not_mixed() {
    assert_messages(&read(&fixture("hub")).1, &["it holds the splits \"test\", \"train\""]);
    let from_zero = options(|options| options.first_option = Some(0));
    assert_eq!(read_clean_with(&fixture("hub/test"), &from_zero)[0].answers, ["B"]);
}

#[test]
fn a_damaged_shard_does_not_stop_the_next() {
    let folder = Folder::new();
    let whole = fs::read(fixture("hub/train-00001-of-00002.parquet")).unwrap();
    folder.write("train-00000-of-00002.parquet", &whole[..whole.len() / 2]);
    folder.write("train-00001-of-00002.parquet", &whole);
    let (samples, errors) = read(&folder.path(""));
    assert_eq!(ids(&samples), ["4"]);
    assert_messages(&errors, &["train-00000-of-00002.parquet: it is cut off"]);
}

#[test]
fn lingoqa_rows_are_grouped_by_both_ids() {
    let samples = read_clean(&fixture("lingoqa.parquet"));
    assert_eq!(ids(&samples), ["s1_q1", "s2_q1"]);
    assert_eq!(samples[0].answers, ["Red light", "The light is red"]);
    assert_eq!(samples[1].answers, ["A queue"]);
    assert_eq!(samples[1].images[4], Picture::File(fixture("images/val/s2/4.jpg")));
    assert_eq!(samples[1].scene.as_deref(), Some("s2"));
}

#[test]
fn a_workbook_is_read_as_it_is_shown() {
    let (samples, errors) = read(&fixture("quiz.xlsx"));
    assert_eq!(ids(&samples), ["1", "2", "3"]);
    let options: Vec<_> = samples.iter().map(|sample| sample.options.join(" ")).collect();
    assert_eq!(options, ["30 50.5 None", "7% 50%", "TRUE FALSE 2020-01-02"]);
    let answers: Vec<_> = samples.iter().map(|sample| sample.answers.concat()).collect();
    assert_eq!(answers, ["C", "B", "AC"]);
    assert_eq!(samples[1].images, [Picture::File(fixture("red.png"))], "the cell is merged");
    assert_eq!(samples[2].question, "=1+1");
    assert_messages(&errors, &["sheet \"Quiz\", row 8: a cell holds the error #REF!"]);
}

#[test]
fn one_of_two_sheets_must_be_chosen() {
    let path = fixture("two-sheets.xlsx");
    assert_messages(&read(&path).1, &["the sheets \"Day\", \"Night\" all have questions"]);
    let night = options(|options| options.sheet = Some("night".to_owned()));
    let sample = &read_clean_with(&path, &night)[0];
    assert_eq!((&*sample.id, &*sample.question), ("0", "Night?"));
    assert_eq!(sample.extra["prediction"], "No");
}

#[test]
fn regions_are_outlined_as_pillow_outlines_them() {
    let expected = image::open(fixture("outlines.png")).unwrap().into_rgb8();
    let mut rgb = vec![0; expected.len()];
    for region in [[2.0, 3.0, 9.0, 7.0], [14.6, 1.2, 8.7, 6.5], [25.0, 15.0, 20.0, 20.0]] {
        Region::from(region).outline(&mut rgb, expected.width());
    }
    assert_eq!(rgb, *expected);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn a_damaged_file_is_read_to_an_end_or_refused_by_name(
        name in prop::sample::select(&["lingoqa.parquet", "quiz.xlsx"][..]),
        changes in prop::collection::vec(any::<(prop::sample::Index, u8)>(), 1..4),
    ) {
        let (folder, mut bytes) = (Folder::new(), fs::read(fixture(name)).unwrap());
        changes.into_iter().for_each(|(place, byte)| *place.get_mut(&mut bytes) = byte);
        match datasets::open(folder.write(name, bytes), &ReadOptions::default()) {
            Ok(samples) => prop_assert!(samples.take(100).count() < 100),
            Err(error) => prop_assert!(error.to_string().contains(name), "{}", error),
        }
    }
}
