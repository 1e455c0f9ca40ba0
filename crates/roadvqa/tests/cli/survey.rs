//! `ask --each`.

use std::fs;
use std::process::Stdio;
use std::sync::{Mutex, mpsc};

use serde_json::Value;
use tempfile::TempDir;

use crate::mock::{Mock, Request, completion};
use crate::*;

/// Each picture differs from every other.
fn photos(count: usize) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    fs::create_dir(folder.path().join("photos")).unwrap();
    for number in 0..count {
        let pixel = image::Rgb([number as u8, (number >> 8) as u8, 0]);
        image::RgbImage::from_pixel(8, 8, pixel)
            .save(folder.path().join(format!("photos/{number:04}.png")))
            .unwrap();
    }
    folder
}

fn survey(folder: &TempDir, mock: &Mock, arguments: &[&str]) -> Command {
    let mut command = roadvqa(
        folder.path(),
        &["ask", "--each=photos", "--bare", "--model=m", "--endpoint", &mock.url],
    );
    command.args(arguments);
    command
}

fn content(request: &Request) -> String {
    request.json["messages"].to_string()
}

fn rows(folder: &TempDir, name: &str) -> Vec<Value> {
    let text = fs::read_to_string(folder.path().join(name)).unwrap();
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

#[test]
fn a_thousand_pictures_go_through_a_kill_each_once() {
    let (folder, (reached, is_reached)) = (photos(1000), mpsc::channel());
    let reached = Mutex::new(reached);
    let mock = Mock::new(move |request| {
        if request.number == 400 {
            reached.lock().unwrap().send(()).unwrap();
            std::thread::sleep(std::time::Duration::from_secs(600));
        }
        completion("Three.")
    });
    let arguments =
        ["--question", "How many lanes are there?", "--out=lanes.jsonl", "--concurrency=1"];
    let mut first = survey(&folder, &mock, &arguments).stderr(Stdio::null()).spawn().unwrap();
    is_reached.recv().unwrap();
    first.kill().unwrap();
    first.wait().unwrap();
    assert!(!folder.path().join("lanes.jsonl").exists());

    stdout(&mut survey(&folder, &mock, &arguments));
    let rows = rows(&folder, "lanes.jsonl");
    assert_eq!(
        Vec::from_iter(rows.iter().map(|row| row["file"].as_str().unwrap())),
        Vec::from_iter((0..1000).map(|number| format!("photos/{number:04}.png")))
    );
    assert!(rows.iter().all(|row| row["answers"][0]["value"] == 3));
    // Only what was under way at the kill is asked again.
    assert!((1001..=1002).contains(&mock.requests().len()), "{}", mock.requests().len());
    assert_fails(&mut survey(&folder, &mock, &arguments), &["lanes.jsonl", "--force"]);
}

#[test]
fn a_table_has_numbers_truths_and_no_formulas_and_a_bad_file_stops_nothing() {
    let folder = photos(1);
    let photo = |name: &str| folder.path().join("photos").join(name);
    fs::write(photo("0001.jpg"), "cut off").unwrap();
    fs::copy(photo("0000.png"), photo("0002.PNG")).unwrap();
    fs::write(photo("notes.txt"), "").unwrap();
    let mock = Mock::new(|request| match content(request) {
        asked if asked.contains("How many") => completion("There are 12 cones."),
        asked if asked.contains("Is it") => completion("Yes, it is."),
        _ => completion("=1+1"),
    });
    let arguments =
        ["--out=all.csv", "--question", "How many cones?", "Is it dark?", "What is written?"];
    assert_fails(
        &mut survey(&folder, &mock, &arguments),
        &["0001.jpg", "notes.txt", "1 of the files"],
    );
    let table = || fs::read_to_string(folder.path().join("all.csv")).unwrap();
    let answers =
        r#"12,answered,There are 12 cones.,yes,answered,"Yes, it is.",'=1+1,answered,'=1+1,"#;
    let before = table();
    let lines = Vec::from_iter(before.lines());
    assert!(lines[0].starts_with("\u{feff}file,How many cones?,"), "{before}");
    assert_eq!(
        [lines[1], lines[3]],
        ["0000.png", "0002.PNG"].map(|name| format!("photos/{name},{answers}"))
    );
    assert!(lines[2].starts_with("photos/0001.jpg,,,,,,,,,,") && lines.len() == 4, "{before}");

    fs::copy(photo("0000.png"), photo("0001.jpg")).unwrap();
    stdout(&mut survey(&folder, &mock, &arguments));
    assert_eq!((table().matches(answers).count(), mock.requests().len()), (3, 9));
}

#[test]
fn shards_share_out_the_files() {
    let (folder, mock) = (photos(5), Mock::new(|_| completion("No.")));
    let mut files = Vec::new();
    for shard in ["1/2", "2/2"] {
        stdout(&mut survey(
            &folder,
            &mock,
            &["--question=Is it dark?", "--out=a.jsonl", "--force", "--shard", shard],
        ));
        files.extend(rows(&folder, "a.jsonl").iter().map(|row| row["file"].to_string()));
    }
    files.sort();
    files.dedup();
    assert_eq!((files.len(), mock.requests().len()), (5, 5));
}
