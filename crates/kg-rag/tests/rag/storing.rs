use kg_rag::{Error, Index, Query, SearchOptions};

use crate::fakes::{BagOfWords, Folder, RULES, search};
use crate::figures::{photo_of, recognise, sign};

fn altered(statement: &str) -> Folder {
    let folder = Folder::with(&[("rules.md", RULES)]);
    folder.indexed_on_disk();
    rusqlite::Connection::open(folder.index_file()).unwrap().execute_batch(statement).unwrap();
    folder
}

#[test]
fn a_newer_format_is_refused() {
    let message =
        Index::open(altered("PRAGMA user_version = 2").index_file()).unwrap_err().to_string();
    assert!(message.contains("index.db has format 2, newer than the format 1"), "{message}");
}

#[test]
fn other_files_are_refused_and_left_alone() {
    let folder = Folder::with(&[("rules.md", RULES)]);
    let (text, database) = (folder.docs().join("rules.md"), folder.docs().join("other.db"));
    rusqlite::Connection::open(&database).unwrap().execute_batch("CREATE TABLE t (x)").unwrap();
    for path in [&text, &database, &folder.docs()] {
        assert!(matches!(Index::open_or_create(path), Err(Error::NotAnIndex { .. })), "{path:?}");
    }
    assert_eq!(std::fs::read_to_string(text).unwrap(), RULES);
    assert!(matches!(Index::open(folder.index_file()), Err(Error::Missing { .. })));
    assert!(!folder.index_file().exists());
}

#[test]
fn another_embedder_is_refused_by_name() {
    let folder = Folder::with(&[("rules.md", RULES)]);
    let (mut index, other) =
        (folder.indexed(), BagOfWords { name: Some("other"), ..BagOfWords::default() });
    let searching =
        index.search(&Query::new("fog"), &other, &SearchOptions::default()).unwrap_err();
    for error in [searching, index.add([folder.docs()], &other, &mut |_| {}).unwrap_err()] {
        assert!(error.to_string().contains("embedder bag-of-words, not other"), "{error}");
    }
}

#[test]
fn damage_is_found() {
    for statement in [
        "DELETE FROM passages WHERE number = 2",
        "DELETE FROM texts WHERE passage = 2",
        "DELETE FROM chunks WHERE number = 1",
        "DELETE FROM entities WHERE id = 1",
        "UPDATE passages SET vector = x'00'",
        "UPDATE passages SET lead = number",
        "UPDATE mentions SET passage = 999",
    ] {
        let result = Index::open(altered(statement).index_file()).unwrap().check();
        assert!(matches!(result, Err(Error::Damaged { .. })), "{statement}: {result:?}");
    }
}

#[test]
fn a_removed_document_leaves_no_row() {
    let folder = altered("");
    let mut index = Index::open(folder.index_file()).unwrap();
    assert!(!search(&index, "fog lamps").passages.is_empty());
    index.remove(["rules.md"]).unwrap();
    let connection = rusqlite::Connection::open(folder.index_file()).unwrap();
    for table in ["chunks", "passages", "texts", "figures", "links", "entities", "mentions"] {
        let rows: i64 = connection
            .query_row(&format!("SELECT count(*) FROM {table}"), [], |row| row.get(0))
            .unwrap();
        assert_eq!(rows, 0, "{table}");
    }
}

/// `format-1.db` indexes `RULES` and `book_of_signs` with `BagOfWords`. It is never written again.
#[test]
fn an_index_of_format_1_opens_whole() {
    let folder = Folder::with(&[]);
    std::fs::write(folder.index_file(), include_bytes!("../fixtures/format-1.db")).unwrap();
    let index = Index::open(folder.index_file()).unwrap();
    assert_eq!(index.check().unwrap(), ["rules.md", "signs.md"]);
    assert!(search(&index, "fog lamps").passages[0].text.starts_with("Use fog lamps"));
    assert_eq!(recognise(&index, photo_of(&sign(2))).figures[0].caption, "No geese");
}

#[test]
fn an_index_of_format_1_takes_more_documents_and_keeps_its_own() {
    let folder = Folder::with(&[("more.md", "Test the brakes after a ford.")]);
    std::fs::write(folder.index_file(), include_bytes!("../fixtures/format-1.db")).unwrap();
    let index = folder.indexed_on_disk();
    assert_eq!(crate::fakes::names(&index), ["more.md", "rules.md", "signs.md"]);
    assert_eq!(recognise(&index, photo_of(&sign(2))).figures[0].caption, "No geese");
}
