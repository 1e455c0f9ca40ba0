use std::fs;

use tempfile::TempDir;

use crate::documents::{TINY_EMBEDDER, folder_with_rules};
use crate::*;

fn index(folder: &TempDir, arguments: &[&str]) -> Command {
    let mut command = roadvqa(folder.path(), &["index"]);
    command.args(arguments).args(["--index", "rules.db"]);
    command
}

pub(crate) fn add_rules(folder: &TempDir) -> Command {
    index(folder, &["add", "rules", "--embedder", TINY_EMBEDDER])
}

#[test]
fn documents_are_added_listed_checked_and_removed() {
    let folder = folder_with_rules();
    assert_eq!(stdout(&mut add_rules(&folder)), "2 added, 0 updated, 0 unchanged, 0 removed\n");
    // The index remembers its embedder.
    assert_eq!(
        stdout(&mut index(&folder, &["add", "rules"])),
        "0 added, 0 updated, 2 unchanged, 0 removed\n"
    );

    stdout(&mut index(&folder, &["remove", "town/parking.txt"]));
    assert_fails(
        &mut index(&folder, &["remove", "town/parking.txt"]),
        &["no document named town/parking.txt"],
    );
    assert_eq!(
        json(&mut index(&folder, &["list", "--json"]))["documents"],
        serde_json::json!([{"document": "fog.md", "chunks": 1, "passages": 1, "figures": 0}])
    );

    fs::write(folder.path().join("rules/fog.md"), "Changed.").unwrap();
    assert_eq!(json(&mut index(&folder, &["check", "--json"]))["stale"][0], "fog.md");
}

#[test]
fn a_bad_file_fails_the_command_after_the_rest_are_added() {
    let folder = folder_with_rules();
    fs::write(folder.path().join("rules/a.txt"), b"\xFF").unwrap();
    assert_fails(&mut add_rules(&folder), &["a.txt: line 1 is not UTF-8", "1 of the files"]);
    assert_eq!(
        json(&mut index(&folder, &["list", "--json"]))["documents"].as_array().unwrap().len(),
        2
    );
}

#[test]
fn a_mistyped_path_leaves_no_index() {
    let folder = folder_with_rules();
    assert_fails(&mut index(&folder, &["add", "absent"]), &["cannot index absent"]);
    assert_fails(&mut index(&folder, &["list"]), &["no index at rules.db"]);
}

#[test]
fn a_cut_off_index_fails_its_check() {
    let folder = folder_with_rules();
    stdout(&mut add_rules(&folder));
    let file = fs::OpenOptions::new().write(true).open(folder.path().join("rules.db")).unwrap();
    file.set_len(file.metadata().unwrap().len() / 2).unwrap();
    assert_fails(&mut index(&folder, &["check"]), &["rules.db is damaged"]);
}
