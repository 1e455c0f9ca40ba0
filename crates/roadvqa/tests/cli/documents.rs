//! `ask` with `--docs` and `--index`.

use std::fs;
use std::process::Stdio;

use tempfile::TempDir;

use crate::*;

/// A BERT with random weights. It finds everything alike, so words decide the ranking.
pub(crate) const TINY_EMBEDDER: &str =
    concat!(env!("CARGO_MANIFEST_DIR"), "/../vlm-core/tests/fixtures/tiny-bert");
pub(crate) const FOG: &str = "\u{FEFF}# Fog\r\n\r\nUse fog lamps under 100 metres.\r\n";

/// A folder with `rules/fog.md` and `rules/town/parking.txt`.
pub(crate) fn folder_with_rules() -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    fs::create_dir_all(folder.path().join("rules/town")).unwrap();
    fs::write(folder.path().join("rules/fog.md"), FOG).unwrap();
    fs::write(folder.path().join("rules/town/parking.txt"), "Never park on a bridge.").unwrap();
    folder
}

fn ask(folder: &TempDir, arguments: &[&str]) -> Command {
    let mut command =
        roadvqa(folder.path(), &["ask", "--model", TINY_VLM, "--embedder", TINY_EMBEDDER]);
    command.args(["--max-tokens", "4", "--mode", "bm25"]).args(arguments);
    command.env("ROADVQA_CACHE", folder.path().join("cache"));
    command
}

/// The documents that a run indexed.
fn indexed(output: Output) -> Vec<String> {
    assert!(output.status.success(), "{output:?}");
    let notes = String::from_utf8(output.stderr).unwrap();
    notes.lines().filter_map(|line| line.strip_prefix("Indexing ")).map(str::to_owned).collect()
}

#[test]
fn an_answer_is_followed_by_its_rules() {
    let folder = folder_with_rules();
    let text = stdout(&mut ask(&folder, &["--docs", "rules", "Fog lamps?"]));
    assert_eq!(text, "Use fog lamps under 100 metres.\n\n[1] Fog (fog.md)\n");
    let report = json(&mut ask(&folder, &["--docs", "rules", "--json", "Fog lamps?"]));
    let passage = &report["passages"][0];
    assert!(report["status"] == "quoted" && passage["cited"] == true, "{report}");
    assert!(
        passage["start"] == 12 && passage["end"] == 43 && passage["text"] == FOG[12..43],
        "{passage}"
    );

    let report = json(&mut ask(
        &folder,
        &["--docs", "rules", "--json", "--option", "Yes", "--option", "No", "Park?"],
    ));
    assert_eq!(report["passages"][0]["document"], "town/parking.txt");
    assert!(report["seconds"]["retrieve"].as_f64() > Some(0.0));

    let text = stdout(&mut ask(&folder, &["--docs", "rules", "Sourdough?"]));
    assert_eq!(text, "The documents do not say.\n");
}

#[test]
fn the_library_gives_the_commands_answer() {
    let folder = folder_with_rules();
    let mut documents = roadvqa::Documents::default();
    documents.embedder = Some(TINY_EMBEDDER.into());
    let mut options = roadvqa::CiteOptions::default();
    options.search.mode = kg_rag::Mode::Bm25;
    let builder = roadvqa::Assistant::builder()
        .model(TINY_VLM)
        .detector("none")
        .documents(documents)
        .options(options);
    let assistant = builder
        .text("fog.md", FOG)
        .text("town/parking.txt", "Never park on a bridge.")
        .build()
        .unwrap();
    for question in ["Fog lamps?", "May I park on a bridge?", "Sourdough?"] {
        let answer = assistant.ask(&roadvqa::Prompt::new().text(question)).unwrap();
        let report = json(&mut ask(&folder, &["--docs", "rules", "--json", question]));
        assert_eq!(report["answer"], answer.text);
        assert_eq!(report["status"], serde_json::json!(answer.status));
    }
}

#[test]
fn the_printed_configuration_can_be_edited_and_steps_go_to_standard_error() {
    let folder = folder_with_rules();
    let config = stdout(&mut roadvqa(folder.path(), &["config"]))
        .replace("The documents do not say.", "Unbekannt.");
    fs::write(folder.path().join("own.toml"), config).unwrap();
    let output =
        ask(&folder, &["--docs", "rules", "--config", "own.toml", "--explain", "Sourdough?"])
            .output()
            .unwrap();
    assert_eq!(String::from_utf8_lossy(&output.stdout), "Unbekannt.\n");
    assert!(String::from_utf8_lossy(&output.stderr).contains("topic: the rules"), "{output:?}");
    assert_fails(
        &mut ask(&folder, &["--docs", "rules", "--config", "absent.toml", "Fog?"]),
        &["absent.toml"],
    );
}

#[test]
fn a_servers_reply_keeps_its_exception() {
    const REPLY: &str = "No, not as a rule. However, you may park on a bridge to let a tram pass.";
    let folder = folder_with_rules();
    let rule = "Never park on a bridge. However, you may do so to let a tram pass.";
    fs::write(folder.path().join("rules/town/parking.txt"), rule).unwrap();
    let server = mock::Mock::new(|_| mock::completion(REPLY));
    for flags in [&[][..], &["--bare"]] {
        let mut command = roadvqa(
            folder.path(),
            &["ask", "--json", "--endpoint", &server.url, "--model", "served"],
        );
        command.args([
            "--embedder",
            TINY_EMBEDDER,
            "--mode",
            "bm25",
            "--docs",
            "rules",
            "May I park on a bridge?",
        ]);
        let report = json(command.args(flags).env("ROADVQA_CACHE", folder.path().join("cache")));
        assert!(
            report["answer"] == REPLY
                && report["finish"] == "complete"
                && report["status"] == "answered",
            "{report}"
        );
    }
}

#[test]
fn only_what_has_changed_is_indexed_again() {
    let folder = folder_with_rules();
    let run = |docs| indexed(ask(&folder, &["--docs", docs, "Park?"]).output().unwrap());
    assert_eq!(run("rules"), ["fog.md", "town/parking.txt"]);
    assert_eq!(run("./rules/town/.."), [""; 0]);

    fs::write(folder.path().join("rules/fog.md"), "Do not park in fog.").unwrap();
    fs::remove_file(folder.path().join("rules/town/parking.txt")).unwrap();
    assert_eq!(run("rules"), ["fog.md"]);
    let report = json(&mut ask(&folder, &["--docs", "rules", "--json", "Park?"]));
    assert_eq!(report["passages"].as_array().unwrap().len(), 1);
    assert_eq!(report["passages"][0]["text"], "Do not park in fog.");
}

#[test]
fn asks_at_once_index_each_document_once() {
    let folder = folder_with_rules();
    let start = |_| {
        ask(&folder, &["--docs", "rules", "Park?"])
            .stdout(Stdio::null())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap()
    };
    let work = [0; 3].map(start).map(|child| indexed(child.wait_with_output().unwrap()));
    assert_eq!(work.concat(), ["fog.md", "town/parking.txt"]);
}

#[test]
fn missing_documents_are_named() {
    let folder = folder_with_rules();
    fs::create_dir(folder.path().join("bare")).unwrap();
    assert_fails(&mut ask(&folder, &["--docs", "absent", "Park?"]), &["cannot index absent"]);
    assert_fails(
        &mut ask(&folder, &["--docs", "bare", "Park?"]),
        &["no readable Markdown", "bare"],
    );
    assert_fails(&mut ask(&folder, &["--index", "absent.db", "Park?"]), &["no index at absent.db"]);
}
