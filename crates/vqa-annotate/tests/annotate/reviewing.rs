use vqa_annotate::{Action, Error, Item, Stage, Store};

use crate::*;

fn sample(id: &str) -> Sample {
    let mut sample = Sample::new(id, "Stop?");
    (sample.options, sample.answers) = (vec!["Yes".into(), "No".into()], vec!["A".into()]);
    sample
}

fn vote(store: &mut Store, item: &Item, name: &str, approve: bool) -> Result<Item, Error> {
    store.act(
        item.id,
        item.version,
        name,
        &Action::Vote {
            approve,
            comment: if approve { String::new() } else { format!("No, says {name}") },
        },
    )
}

fn submit(store: &mut Store, item: &Item) -> Item {
    store
        .act(item.id, item.version, "reviser", &Action::Revise { draft: item.draft.clone() })
        .unwrap()
}

#[test]
fn four_of_seven_decide_and_a_rejection_returns_with_its_comments() {
    let folder = tempfile::tempdir().unwrap();
    let mut store = Store::open(folder.path().join("review.db")).unwrap();
    assert_eq!(store.add_for_revision(&[sample("q"), sample("q")]).unwrap(), 1);
    let mut item = store.item(1).unwrap();
    for (votes, outcome) in [("ynynynn", Stage::Revise), ("yyyny", Stage::Admitted)] {
        item = submit(&mut store, &item);
        for (voter, choice) in votes.chars().enumerate() {
            assert_eq!(
                store.next(Stage::Vote, &format!("v{voter}"), 0).unwrap().unwrap().stage,
                Stage::Vote
            );
            item = vote(&mut store, &item, &format!("v{voter}"), choice == 'y').unwrap();
        }
        assert_eq!(item.stage, outcome);
        assert_eq!((&item.comments[3].by[..], &item.comments[3].text[..]), ("v6", "No, says v6"));
    }

    // Of 21 + 10 pairs, 3 + 6 and 6 are alike. 7 of the 12 votes approve.
    let (progress, by_chance) = (store.progress().unwrap(), (49.0 + 25.0) / 144.0);
    assert_eq!(
        (progress.votes, progress.agreement, progress.people["reviser"]),
        (12, Some(15.0 / 31.0), 2)
    );
    assert!(
        (progress.kappa.unwrap() - (15.0 / 31.0 - by_chance) / (1.0 - by_chance)).abs() < 1e-12
    );

    store.export(folder.path().join("out.jsonl")).unwrap();
    let exported = read(folder.path().join("out.jsonl")).remove(0);
    let review = serde_json::json!({"revised_by": ["reviser"], "approved_by": ["v0", "v1", "v2", "v4"], "rejected_by": ["v3"]});
    assert_eq!((&exported.extra["reviewed"], &exported.extra["review"]), (&true.into(), &review));
}

#[test]
fn no_update_is_lost_and_nobody_votes_twice() {
    let folder = tempfile::tempdir().unwrap();
    let [mut first, mut second] =
        [(); 2].map(|()| Store::open(folder.path().join("review.db")).unwrap());
    first.add_for_revision(&[sample("q")]).unwrap();
    let seen = first.item(1).unwrap();

    let mut broken = seen.draft.clone();
    broken.options[1] = " yes. ".into();
    assert_says(
        first.act(1, seen.version, "one", &Action::Revise { draft: broken }).unwrap_err(),
        &["two options are the same"],
    );
    assert_says(vote(&mut first, &seen, "one", true).unwrap_err(), &["stage `revise`"]);
    let voting = submit(&mut first, &seen);
    assert!(matches!(
        second.act(1, seen.version, "two", &Action::Discard),
        Err(Error::Conflict { .. })
    ));

    vote(&mut first, &voting, "Voter One", true).unwrap();
    assert_says(
        vote(&mut second, &voting, " voter  ONE", false).unwrap_err(),
        &["voted on this already"],
    );
    assert!(second.next(Stage::Vote, "VOTER ONE", 0).unwrap().is_none());
    assert_eq!(
        second.progress().unwrap().people,
        [("reviser".into(), 1), ("voter one".into(), 1)].into()
    );
}

#[test]
fn the_first_format_opens_and_other_files_are_refused() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("review.db");
    let sql = |text: &str| rusqlite::Connection::open(&path).unwrap().execute_batch(text).unwrap();
    sql(include_str!("version-1.sql"));
    let store = Store::open(&path).unwrap();
    assert_eq!(store.progress().unwrap().stages, [(Stage::Pick, 1), (Stage::Admitted, 1)].into());
    assert_eq!(store.item(2).unwrap().candidates[0].draft.question, "Is it dark?");
    store.export(folder.path().join("out.jsonl")).unwrap();
    let exported = read(folder.path().join("out.jsonl")).remove(0);
    assert_eq!(
        (&exported.question[..], &exported.extra["review"]["approved_by"][0]),
        ("Is it wet?", &"voter".into())
    );
    assert_says(format!("{:?}", exported.images), &["photos/a.png"]);
    drop(store);

    sql("PRAGMA user_version = 2");
    assert_says(Store::open(&path).unwrap_err(), &["review.db", "newer release", "version 2"]);
    sql("PRAGMA application_id = 0");
    assert_says(Store::open(&path).unwrap_err(), &["not a store"]);
    std::fs::write(&path, "text ".repeat(200)).unwrap();
    assert_says(Store::open(&path).unwrap_err(), &["review.db", "not a database"]);
}

#[test]
fn a_corrected_sample_replaces_its_item_until_people_have_worked_on_that() {
    let folder = tempfile::tempdir().unwrap();
    let mut store = Store::open(folder.path().join("review.db")).unwrap();
    let mut samples = ["untouched", "revised", "reworded"].map(sample);
    store.add_for_revision(&samples).unwrap();
    let revised = store.item(2).unwrap();
    submit(&mut store, &revised);
    assert!(store.conflicts(&samples).unwrap().is_empty());

    samples.iter_mut().for_each(|sample| sample.answers = vec!["B".into()]);
    samples[2].question = "Stop here?".into();
    assert_eq!(store.add_for_revision(&samples).unwrap(), 2);
    assert_eq!([1, 2].map(|id| store.item(id).unwrap().draft.answers), [["B"], ["A"]]);
    assert_says(
        store.conflicts(&samples).unwrap().join("\n"),
        &["\"revised\"", "worked on it", "\"reworded\"", "earlier question"],
    );
}

#[test]
fn an_export_replaces_only_an_export_and_only_with_something() {
    let folder = tempfile::tempdir().unwrap();
    let [picture, out, source] =
        ["a.png", "out.jsonl", "source.jsonl"].map(|name| folder.path().join(name));
    std::fs::write(&picture, "one picture").unwrap();
    std::fs::write(&source, r#"{"question": "Mine?"}"#).unwrap();
    let (mut store, mut pictured) =
        (Store::open(folder.path().join("review.db")).unwrap(), sample("q"));
    pictured.images.push(datasets::Picture::File(picture.clone()));
    store.add_for_revision(&[pictured]).unwrap();
    assert_says(store.export(&out).unwrap_err(), &["nothing is written", "1 at revise"]);
    assert!(!out.exists());

    store.set_panel(1.try_into().unwrap()).unwrap();
    let item = store.item(1).unwrap();
    let voting = submit(&mut store, &item);
    vote(&mut store, &voting, "voter", true).unwrap();
    assert_eq!([(); 2].map(|()| store.export(&out).unwrap()), [1, 1]);
    assert_says(store.export(&source).unwrap_err(), &["source.jsonl", "not an earlier export"]);

    std::fs::write(&picture, "another one").unwrap();
    assert_eq!(store.stale().unwrap(), ["q"]);
    assert!(store.export(&out).is_err() && read(&out).len() == 1);
}

#[test]
fn every_action_can_be_undone_until_someone_builds_on_it() {
    let folder = tempfile::tempdir().unwrap();
    let mut store = Store::open(folder.path().join("review.db")).unwrap();
    store.set_panel(3.try_into().unwrap()).unwrap();
    store.add_for_revision(&[sample("q")]).unwrap();
    let first = store.item(1).unwrap();
    let mut draft = first.draft.clone();
    draft.question = "Go?".into();
    let mut item = first.clone();
    for action in [Action::Discard, Action::Revise { draft }] {
        store.act(1, item.version, "reviser", &action).unwrap();
        item = store.undo(1, "Reviser").unwrap();
        assert_eq!((item.stage, &item.draft), (Stage::Revise, &first.draft));
    }

    item = submit(&mut store, &item);
    vote(&mut store, &item, "one", true).unwrap();
    let before = serde_json::json!(store.progress().unwrap());
    assert!(matches!(store.undo(1, "reviser"), Err(Error::Conflict { .. })));
    assert_eq!(vote(&mut store, &item, "two", true).unwrap().stage, Stage::Admitted);
    item = store.undo(1, "two").unwrap();
    assert_eq!(serde_json::json!(store.progress().unwrap()), before);

    // The first vote still counts, and only once.
    assert!(store.next(Stage::Vote, "one", 0).unwrap().is_none());
    assert_eq!(vote(&mut store, &item, "three", true).unwrap().stage, Stage::Admitted);
}

#[test]
fn a_rewritten_sample_loses_what_its_teacher_said() {
    let folder = tempfile::tempdir().unwrap();
    let mut store = Store::open(folder.path().join("review.db")).unwrap();
    store.set_panel(1.try_into().unwrap()).unwrap();
    let mut samples = [sample("kept"), sample("rewritten")];
    samples
        .iter_mut()
        .for_each(|sample| _ = sample.extra.insert(Sample::TEACHER.into(), "A".into()));
    store.add_for_revision(&samples).unwrap();
    for (id, question) in [(1, "Stop?"), (2, "Go?")] {
        let mut item = store.item(id).unwrap();
        item.draft.question = question.into();
        item = submit(&mut store, &item);
        vote(&mut store, &item, "one", true).unwrap();
    }
    store.export(folder.path().join("out.jsonl")).unwrap();
    let exported = read(folder.path().join("out.jsonl"));
    assert_eq!(
        Vec::from_iter(exported.iter().map(|sample| sample.extra.contains_key(Sample::TEACHER))),
        [true, false]
    );
}
