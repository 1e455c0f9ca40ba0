//! `watch` and `zones`, with their pages in Chromium.

use std::fs;

use serde_json::Value;

use crate::browser::Browser;
use crate::*;

const ROAD: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples/assets/road.png");

fn open(folder: &Path, page: &str) -> Browser {
    Browser::open(&folder.join("profile"), &format!("file://{}", folder.join(page).display()))
}

#[test]
fn what_is_drawn_on_the_page_opens_again() {
    let folder = tempfile::tempdir().unwrap();
    let source = ["-v", "error", "-i", ROAD, "-s", "400x200", "-pix_fmt", "yuv420p", "road.mp4"];
    stdout(Command::new("ffmpeg").args(source).current_dir(&folder));
    stdout(&mut roadvqa(folder.path(), &["zones", "road.mp4"]));
    let mut page = open(folder.path(), "zones.html");
    page.wait_for_text("Click a line");
    for (tool, points) in [
        ("#lines", &[[0.25, 0.75], [0.75, 0.75]][..]),
        ("#lights", &[[0.9, 0.3], [0.8, 0.1]]),
        ("#zones", &[[0.1, 0.5], [0.5, 0.5], [0.3, 0.9], [0.9, 0.9]]),
    ] {
        page.click(tool, 1);
        points.iter().for_each(|&point| page.click_at("#frame", point, 1));
    }
    page.click("#undo", 1);
    page.click("#close", 1);
    let mut set = |field: &str, value: &str| {
        let script = format!(
            "{{ const it = document.querySelector('[name={field}]'); it.value = {value:?}; it.onchange() }}"
        );
        page.evaluate(&script);
        page.evaluate("document.querySelector('#save').disabled")
    };
    assert_eq!(set("name", "</script> \"stop\" line"), false);
    assert_eq!(set("light", "light 1"), true, "a stop line needs a direction");
    assert_eq!(set("direction", "↑"), false);
    page.screenshot("zones");
    let file = page.evaluate("document.querySelector('textarea').value");
    let text = file.as_str().unwrap();
    let drawn = [
        "from = [100, 150]",
        "box = [320, 20, 360, 60]",
        "points = [[40, 100], [200, 100], [120, 180]]",
    ];
    assert!(drawn.iter().all(|line| text.contains(line)), "{text}");
    drop(page);

    fs::write(folder.path().join("zones.toml"), text).unwrap();
    let again = ["zones", "road.mp4", "--zones=zones.toml"];
    assert_fails(&mut roadvqa(folder.path(), &again), &["zones.html", "--force"]);
    stdout(roadvqa(folder.path(), &again).arg("--force"));
    let mut page = open(folder.path(), "zones.html");
    page.wait_for_text("Click a line");
    page.use_phone();
    page.screenshot("zones-phone");
    let sorted = |file: &Value| {
        std::collections::BTreeSet::from_iter(file.as_str().unwrap().lines().map(String::from))
    };
    assert_eq!(sorted(&page.evaluate("document.querySelector('textarea').value")), sorted(&file));
}

#[test]
fn a_mistyped_address_does_not_show_its_password() {
    for source in ["admin:secret@127.0.0.1/main", "rtps://admin:secret@127.0.0.1/main"] {
        let output = roadvqa(Path::new("."), &["watch", source]).output().unwrap();
        let message = String::from_utf8_lossy(&output.stderr);
        assert!(
            !output.status.success() && message.contains("rtsp") && !message.contains("secret"),
            "{message}"
        );
    }
}

#[test]
#[ignore = "needs ROADVQA_TEST_DATA and downloads models"]
fn a_real_clip_gives_a_table_and_a_report_of_the_same_events() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(
        folder.path().join("zones.toml"),
        "lines = [{name = '=<b>gate', from = [0, 190], to = [352, 190]}]",
    )
    .unwrap();
    let mut command = roadvqa(
        folder.path(),
        &["watch", "--json", "--end=4", "--zones=zones.toml", "--out=events.csv", "--report=."],
    );
    let printed = stdout(command.arg(test_data("road-clips/cctv-london-box-junction.mp4")));
    let mut events =
        Vec::from_iter(printed.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()));
    let totals = events.pop().unwrap();
    let count = |kind: &str| events.iter().filter(|event| event["event"] == kind).count();
    assert!(
        totals["is_camera_fixed"] == true && count("appear") > 0 && count("cross") > 0,
        "{printed}"
    );
    let table = fs::read_to_string(folder.path().join("events.csv")).unwrap();
    assert_eq!(
        [table.lines().count(), table.matches(",'=<b>gate,").count()],
        [1 + events.len() + totals["counts"].as_object().unwrap().len(), count("cross")],
        "{table}"
    );

    let mut page = open(folder.path(), "report.html");
    page.wait_for_text("Across “=<b>gate”");
    page.evaluate("[...document.images].forEach(image => image.loading = 'eager')");
    page.wait_for("[...document.images].every(image => image.naturalWidth)");
    page.screenshot("events");
    assert_eq!(
        page.evaluate("[...document.images].filter(image => image.naturalWidth == 352).length"),
        events.len()
    );
    assert_eq!(page.evaluate("document.querySelectorAll('.lane a').length"), events.len());
    page.use_phone();
}
