//! Every command, against losing a file, mixing results and leaking.

use std::collections::BTreeMap;
use std::fs;

use serde_json::json;
use tempfile::TempDir;

use crate::documents::{TINY_EMBEDDER, folder_with_rules};
use crate::mock::{Mock, completion};
use crate::*;

/// Rules, a picture and a dataset about it.
fn project() -> TempDir {
    let folder = folder_with_rules();
    image::RgbImage::new(8, 8).save(folder.path().join("a.png")).unwrap();
    let sample = |id| json!({"id": id, "question": format!("Stop at {id}?"), "options": ["Yes", "No"], "answers": ["A"]});
    fs::write(
        folder.path().join("d.jsonl"),
        String::from_iter((0..4).map(|id| format!("{}\n", sample(id)))),
    )
    .unwrap();
    folder
}

/// The command for a line of arguments, in which `VLM` and `BERT` stand for the tiny models.
fn command(folder: &TempDir, line: &str) -> Command {
    let words = line.split(' ').map(|word| match word {
        "VLM" => TINY_VLM,
        "BERT" => TINY_EMBEDDER,
        word => word,
    });
    roadvqa(folder.path(), &Vec::from_iter(words))
}

fn stderr(command: &mut Command) -> String {
    String::from_utf8(command.output().unwrap().stderr).unwrap()
}

fn contents(folder: &TempDir) -> BTreeMap<PathBuf, Vec<u8>> {
    let entries = walkdir::WalkDir::new(folder).into_iter().flatten();
    let files = entries.filter(|entry| entry.path().is_file() && entry.file_name() != ".lock");
    files.map(|file| (file.path().to_owned(), fs::read(file.path()).unwrap())).collect()
}

#[test]
fn no_command_writes_over_what_it_reads() {
    let folder = project();
    let at = |name: &str| folder.path().join(name);
    fs::write(at("rules/page.html"), "<p>Keep left.</p>").unwrap();
    fs::write(at("answers.jsonl"), r#"{"id": 1, "candidate": "a", "references": ["a"]}"#).unwrap();
    fs::create_dir(at("out")).unwrap();
    for copy in ["out/train.jsonl", "out/log.jsonl", "out/predictions.jsonl"] {
        fs::copy(at("d.jsonl"), at(copy)).unwrap();
    }
    fs::hard_link(at("d.jsonl"), at("same.jsonl")).unwrap();
    fs::write(at("meta.json"), r#"{"part": {"root": ".", "annotation": "d.jsonl"}}"#).unwrap();
    stdout(&mut command(&folder, "index add rules --index i.db --embedder BERT"));
    let before = contents(&folder);
    for line in [
        "teach --dataset d.jsonl --out d.jsonl --force --model VLM",
        "teach --dataset d.jsonl --out same.jsonl --force --model VLM",
        "index export rules/page.html --index i.db",
        "index export rules/page.html --docs rules --embedder BERT",
        "ask Wet? --image a.png --anchors a.png --model VLM",
        "ask Wet? --image a.png --draw ./a.png --model VLM",
        "data convert meta.json --out d.jsonl",
        "data split out/train.jsonl --out out --force",
        "train --dataset out/log.jsonl --out out --model VLM",
        "eval --dataset out/predictions.jsonl --out out --model VLM",
        "generate a.png --out a.png --force --model VLM",
        "score answers.jsonl --metrics gpt_score --judge-log answers.jsonl --model VLM",
    ] {
        assert_fails(&mut command(&folder, line), &["is being read"]);
        assert!(contents(&folder) == before, "{line}");
    }
}

#[test]
fn training_leaves_the_users_own_config_as_it_is() {
    let (folder, config) = (project(), "# Why one epoch\nepochs = 1\n");
    safekeep::write(&folder.path().join("out/config.toml"), config).unwrap();
    let train = "train --dataset d.jsonl --out out --model VLM";
    assert_fails(&mut command(&folder, train), &["config.toml and no checkpoint"]);
    stdout(command(&folder, train).args(["--config", "out/config.toml"]));
    assert_eq!(fs::read_to_string(folder.path().join("out/config.toml")).unwrap(), config);
}

#[test]
fn earlier_parts_and_generated_files_are_replaced_only_by_force() {
    let folder = project();
    fs::write(folder.path().join("paper.txt"), "1. Stop at red?\nA. Yes\nB. No\nAnswer: A\n")
        .unwrap();
    for line in ["data split d.jsonl", "generate paper.txt --papers --out made.jsonl"] {
        stdout(&mut command(&folder, line));
        assert_fails(&mut command(&folder, line), &["exists already", "--force"]);
        stdout(command(&folder, line).arg("--force"));
    }
}

/// Past its limit on a file's size, a write fails as on a full disk.
#[test]
fn a_failed_write_leaves_every_part_as_it_was() {
    let folder = project();
    let long = |id| {
        json!({"id": id, "question": format!("{id} {}", "Why? ".repeat(400))}).to_string() + "\n"
    };
    fs::write(folder.path().join("long.jsonl"), String::from_iter((0..3).map(long))).unwrap();
    stdout(&mut command(&folder, "data split d.jsonl --out parts"));
    stdout(&mut command(&folder, "index add rules --index i.db --embedder BERT"));
    fs::write(folder.path().join("graph.html"), "earlier").unwrap();
    let before = contents(&folder);
    for line in [
        "data split long.jsonl --out parts --test 0.7 --force",
        "index export graph.html --index i.db",
    ] {
        let mut limited = Command::new("sh");
        limited.args([
            "-c",
            r#"trap "" XFSZ && ulimit -f 6 && exec "$0" "$@""#,
            env!("CARGO_BIN_EXE_roadvqa"),
        ]);
        assert_fails(limited.args(line.split(' ')).current_dir(&folder), &["too large"]);
        assert!(contents(&folder) == before, "{line}");
    }
}

#[test]
fn a_file_is_removed_by_its_path_before_any_name() {
    let folder = project();
    for country in ["uk", "de", "fr"] {
        safekeep::write(
            &folder.path().join(country).join("rules.md"),
            format!("Rules of {country}."),
        )
        .unwrap();
    }
    stdout(&mut command(&folder, "index add uk de --index i.db --embedder BERT"));
    let remove = || command(&folder, "index remove rules.md --index ../i.db");
    assert_fails(remove().current_dir(folder.path().join("fr")), &["stands for", "uk/rules.md"]);
    stdout(remove().current_dir(folder.path().join("de")));
    assert_eq!(
        json(&mut command(&folder, "index list --index i.db --json"))["documents"][0]["document"],
        "rules.md"
    );
}

#[test]
fn eval_does_not_resume_with_other_weights_or_another_embedder_but_does_with_a_copy() {
    let folder = project();
    for (source, copy) in [(TINY_VLM, "model"), (TINY_VLM, "copy"), (TINY_EMBEDDER, "embedder")] {
        stdout(Command::new("cp").args(["-r", source, copy]).current_dir(&folder));
    }
    let eval = |model: &str| {
        let mut eval = command(
            &folder,
            "eval --dataset d.jsonl --out run --docs rules --embedder embedder --model",
        );
        eval.arg(model).env("ROADVQA_CACHE", folder.path().join("cache"));
        eval
    };
    stdout(&mut eval("model"));
    assert!(stderr(&mut eval("copy")).contains("Resuming after 4"));
    for (file, fact) in [
        ("model/model-00001-of-00003.safetensors", "its weights"),
        ("embedder/model.safetensors", "embedder weights"),
    ] {
        let mut bytes = fs::read(folder.path().join(file)).unwrap();
        let last = bytes.len() - 4;
        bytes[last] ^= 1;
        fs::write(folder.path().join(file), bytes).unwrap();
        assert_fails(&mut eval("model"), &["different run", fact]);
    }
}

#[test]
fn a_run_with_documents_chooses_as_its_baseline_did_and_records_how() {
    let folder = project();
    let run = |out: &str, flags: &str| {
        let line =
            format!("eval --dataset d.jsonl --model VLM --max-tokens 3 --json --out {out} {flags}");
        let scores =
            json(command(&folder, line.trim()).env("ROADVQA_CACHE", folder.path().join("cache")));
        let predictions =
            fs::read_to_string(folder.path().join(out).join("predictions.jsonl")).unwrap();
        (scores["run"]["settings"]["choices_from"].clone(), predictions.contains("probabilities"))
    };
    let (by_reply, by_scores) = ((json!("reply"), false), (json!("scores"), true));
    assert_eq!(
        [run("reply", ""), run("scores", "--score-options")],
        [by_reply.clone(), by_scores.clone()]
    );
    assert_eq!(run("alone", "--docs rules --embedder BERT"), by_scores);
    assert_eq!(run("a", "--docs rules --embedder BERT --baseline reply"), by_reply);
    assert_eq!(run("b", "--docs rules --embedder BERT --baseline scores"), by_scores);
    assert!(
        stderr(&mut command(&folder, "eval report alone --baseline reply"))
            .contains("one run scored")
    );
}

#[test]
fn each_server_gets_only_its_own_key_and_the_judge_takes_the_flags() {
    let folder = project();
    fs::write(folder.path().join("open.jsonl"), r#"{"question": "Why?", "answers": ["Fog"]}"#)
        .unwrap();
    let [model, judge] = [(); 2].map(|()| Mock::new(|_| completion("90")));
    let eval = |out: &str, judge: &str| {
        let mut eval = command(
            &folder,
            "eval --dataset open.jsonl --metrics gpt_score --model m --judge j --retries 0",
        );
        eval.args(["--out", out, "--endpoint", &model.url, "--judge-endpoint", judge]);
        eval.env("OPENAI_API_KEY", "sk-model").env_remove("ROADVQA_JUDGE_API_KEY");
        eval
    };
    stdout(&mut eval("a", &judge.url));
    stdout(eval("b", &judge.url).env("ROADVQA_JUDGE_API_KEY", "sk-judge"));
    let keys = |mock: &Mock| {
        Vec::from_iter(
            mock.requests()
                .iter()
                .map(|request| ["sk-model", "sk-judge"].map(|key| request.head.contains(key))),
        )
    };
    assert_eq!(
        (keys(&model), keys(&judge)),
        (vec![[true, false]; 2], vec![[false, false], [false, true]])
    );

    let busy = Mock::new(|_| crate::mock::response(503, "", ""));
    assert_fails(&mut eval("c", &busy.url), &["503"]);
    assert_eq!(busy.requests().len(), 1);
}

#[test]
fn no_escape_code_reaches_the_terminal() {
    const CODES: &str = "\u{1b}]0;x\u{7}\u{9b}2J";
    let folder = project();
    fs::write(folder.path().join(format!("rules/{CODES}.md")), format!("Fog {CODES} lamps."))
        .unwrap();
    fs::write(folder.path().join(format!("rules/{CODES}.txt")), b"\xFF").unwrap();
    let sample = json!({"id": CODES, "question": CODES, "task": CODES, "images": [format!("{CODES}.png")], "answers": ["a"]});
    fs::write(folder.path().join("odd.jsonl"), sample.to_string()).unwrap();
    let mock = Mock::new(|_| completion(CODES));
    for line in [
        "index add rules --index i.db --embedder BERT",
        "index list --index i.db",
        "index list --index i.db --json",
        "search --index i.db --dataset odd.jsonl",
        "data check odd.jsonl",
        "eval --dataset odd.jsonl --out run --model VLM --metrics exact_match",
        &format!("ask Fog? --model m --endpoint {}", mock.url),
        &format!("ask Fog? {CODES}"),
    ] {
        let output = command(&folder, line).output().unwrap();
        let shown = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        assert!(
            shown.contains("2J") && !shown.contains(['\u{1b}', '\u{7}', '\u{9b}']),
            "{line}: {shown:?}"
        );
    }
}

/// A preloaded library makes `flock` fail, as on a cluster's file system.
#[cfg(target_os = "linux")]
#[test]
fn a_file_system_without_locks_is_no_obstacle() {
    let folder = project();
    let shim = "#include <errno.h>\nint flock(int file, int how) { errno = ENOLCK; return -1; }";
    fs::write(folder.path().join("shim.c"), shim).unwrap();
    stdout(
        Command::new("cc")
            .args(["-shared", "-fPIC", "-o", "shim.so", "shim.c"])
            .current_dir(&folder),
    );
    for line in [
        "teach --dataset d.jsonl --out taught.jsonl --model VLM --max-tokens 2",
        "train --dataset d.jsonl --out adapter --model VLM",
        "eval --dataset d.jsonl --out run --model VLM --docs rules --embedder BERT",
    ] {
        let mut run = command(&folder, line);
        stdout(
            run.env("LD_PRELOAD", folder.path().join("shim.so"))
                .env("ROADVQA_CACHE", folder.path().join("cache")),
        );
    }
}
