use std::fs;
use std::process::Stdio;
use std::time::Instant;

use tempfile::TempDir;

use crate::documents::{TINY_EMBEDDER, folder_with_rules};
use crate::pdf::{Page, pdf};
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

#[test]
fn the_graph_is_exported_in_the_format_that_the_name_says() {
    let folder = folder_with_rules();
    stdout(&mut add_rules(&folder));
    let export = |arguments: &[&str]| {
        stdout(&mut index(&folder, &[&["export"], arguments].concat()));
        fs::read_to_string(folder.path().join(arguments[0])).unwrap()
    };
    assert!(export(&["graph.GraphML"]).contains(r#"<data key="label">fog lamps</data>"#));
    assert!(export(&["graph.html", "--query", "Fog?"]).contains(r#""question":"Fog?""#));
    assert_fails(&mut index(&folder, &["export", "rules.db"]), &[".graphml or .html"]);
}

#[test]
fn a_missing_program_is_named_with_how_to_install_it() {
    let folder = folder_with_rules();
    fs::write(folder.path().join("rules/manual.pdf"), "%PDF-1.4").unwrap();
    assert_fails(add_rules(&folder).env("PATH", ""), &["manual.pdf", "pdftohtml", "poppler-utils"]);
}

#[test]
fn after_each_of_fifty_kills_every_document_is_whole_or_absent() {
    let folder = folder_with_rules();
    for number in 0..30 {
        let rule =
            |line| format!("Rule {line}: lorry{number} must stop at gate{line} before dusk.\n\n");
        fs::write(
            folder.path().join(format!("rules/{number}.md")),
            (0..30).map(rule).collect::<String>(),
        )
        .unwrap();
    }
    let listed =
        || json(&mut index(&folder, &["list", "--json"]))["documents"].as_array().unwrap().clone();
    let started = Instant::now();
    stdout(&mut add_rules(&folder));
    let (whole_run, whole) = (started.elapsed(), listed());

    let mut interrupted = 0;
    for kill in 0..50 {
        // The index goes on from each kill, and is emptied once it is complete.
        let before = listed();
        if before == whole {
            let names = before.iter().map(|document| document["document"].as_str().unwrap());
            stdout(index(&folder, &["remove"]).args(names));
        }
        let mut adding =
            add_rules(&folder).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
        std::thread::sleep(whole_run * (kill * 7 % 50) / 100);
        adding.kill().unwrap();
        adding.wait().unwrap();

        stdout(&mut index(&folder, &["check"]));
        let documents = listed();
        assert!(documents.iter().all(|document| whole.contains(document)), "{documents:?}");
        interrupted += usize::from((1..whole.len()).contains(&documents.len()));
    }
    assert!(interrupted > 0);
    stdout(&mut add_rules(&folder));
    assert_eq!(listed(), whole);
}

#[test]
#[ignore = "needs ROADVQA_TEST_DATA"]
fn real_manuals_index_and_their_citations_name_the_page() {
    let folder = tempfile::tempdir().unwrap();
    stdout(
        index(&folder, &["add", "--embedder", TINY_EMBEDDER])
            .args(["manuals", "highway-code/html"].map(test_data)),
    );
    for (words, document, page) in [
        ("snow chains maximum permissible speed", "germany-stvo-english.pdf", Some(3)),
        ("Character 259 pedestrian traffic prohibited", "germany-stvo-english.pdf", Some(52)),
        ("symbols showing emergency diversion route", "uk-highway-code-traffic-signs.pdf", Some(6)),
        ("MUST NOT proceed further in this lane", "uk-highway-code-light-signals.pdf", Some(1)),
        ("đoàn xe tang", "vietnam-road-traffic-law-36-2024.docx", None),
    ] {
        let found = json(&mut roadvqa(
            folder.path(),
            &["search", "--index", "rules.db", "--mode", "bm25", "--json", words],
        ));
        let mut best = found["passages"].as_array().unwrap().iter().take(2);
        assert!(
            best.any(|passage| passage["document"] == document && passage["page"].as_u64() == page),
            "{found}"
        );
    }
}

#[cfg(unix)]
#[test]
fn a_scan_is_kept_without_poppler_and_read_again_in_another_language() {
    let folder = tempfile::tempdir().unwrap();
    let at = |name: &str| folder.path().join(name);
    let print = |text: &str| {
        fs::write(at("rules/a.pdf"), pdf(&[Page::default().text(60.0, 200.0, text)], "")).unwrap()
    };
    fs::create_dir(at("rules")).unwrap();
    print("Cyclists must carry a white lamp at the front.");
    stdout(
        Command::new("pdftoppm")
            .args(["-r", "150", "-tiff", "-singlefile"])
            .args([at("rules/a.pdf"), at("rules/scan")]),
    );
    assert_eq!(stdout(&mut add_rules(&folder)), "2 added, 0 updated, 0 unchanged, 0 removed\n");

    print("Cyclists must carry a red lamp at the back.");
    assert_fails(
        add_rules(&folder).env("PATH", ""),
        &["a.pdf", "install Poppler", "keeps its earlier text"],
    );
    assert_eq!(stdout(&mut add_rules(&folder)), "0 added, 1 updated, 1 unchanged, 0 removed\n");

    // A user's own folder of languages has nothing else in it.
    let listed = stdout(Command::new("tesseract").arg("--list-langs"));
    fs::create_dir(at("languages")).unwrap();
    fs::copy(
        Path::new(listed.split('"').nth(1).unwrap()).join("eng.traineddata"),
        at("languages/own.traineddata"),
    )
    .unwrap();
    let mut again = add_rules(&folder);
    again.arg("--ocr-language=own").env("TESSDATA_PREFIX", at("languages"));
    assert_eq!(stdout(&mut again), "0 added, 1 updated, 1 unchanged, 0 removed\n");
}
