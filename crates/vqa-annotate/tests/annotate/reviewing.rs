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
