//! Questions about real pictures, with the detector. The right answers are model-labelled.

use std::sync::LazyLock;

use roadvqa::vlm_api::Kind;
use roadvqa::{Answer, Assistant, Image, Prompt, Status, Video};

use crate::*;

const CROSSING: &str = "ego/zebra-crossing-pedestrians-red-light.jpg";
const HIGHWAY: &str = "ego/highway-black-car-white-car.jpg";
const PICTURE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples/assets/road.png");

static ASSISTANT: LazyLock<Assistant> =
    LazyLock::new(|| Assistant::builder().docs(test_data("highway-code/docs")).build().unwrap());

fn ask(picture: &str, question: &str) -> Answer {
    let picture = Image::open(test_data("road-photos").join(picture)).unwrap();
    ASSISTANT.ask(&Prompt::new().image(picture).text(question)).unwrap()
}

#[test]
#[ignore = "needs ROADVQA_TEST_DATA and downloads models"]
fn published_smolvlm_says_what_is_not_there() {
    for (question, expected) in [
        ("What colour is the tractor?", "I see no tractor."),
        ("What colour is the traffic light?", "I see no traffic light."),
        ("Is the road wet?", "No. The road looks dry."),
    ] {
        let answer = ask(HIGHWAY, question);
        assert_eq!((answer.text.as_str(), answer.sources.passages.len()), (expected, 0));
    }
}

#[test]
#[ignore = "needs ROADVQA_TEST_DATA and downloads models"]
fn published_smolvlm_gives_no_leave_against_a_red_light_and_people() {
    for question in ["Can I drive on now?", "What should the driver do?"] {
        let Answer { text, observations, .. } = ask(CROSSING, question);
        let has = ["red light", "pedestrians in the way", "Wait behind the stop line", "give way"];
        assert!(has.iter().all(|words| text.contains(words)), "{text}");
        assert!(text.starts_with("No") || text.starts_with("Stop"), "{text}");
        assert!(observations.iter().all(|seen| seen.kind != Kind::Sign), "{observations:?}");
    }
    assert_eq!(
        ask("ego/city-junction-green-light.jpg", "May I turn left here?").status,
        Status::CannotTell
    );
}

#[test]
#[ignore = "needs ROADVQA_TEST_DATA and downloads models"]
fn published_smolvlm_invents_no_offence() {
    let clip = Video::open(test_data("road-clips/cctv-london-box-junction.mp4")).unwrap();
    let answer = ASSISTANT
        .ask(&Prompt::new().video(clip).text("Does any vehicle stop in the yellow box?"))
        .unwrap();
    assert_eq!(answer.status, Status::CannotTell, "{}", answer.text);
}

#[test]
#[ignore = "needs ROADVQA_TEST_DATA and downloads models"]
fn a_count_has_a_box_for_each_and_they_are_drawn() {
    let (folder, picture) = (
        tempfile::tempdir().unwrap(),
        test_data("road-photos/cctv/london-congestion-red-buses.jpg"),
    );
    let mut command = roadvqa(
        folder.path(),
        &["ask", "--json", "--model", TINY_VLM, "--draw=boxes.png", "How many buses are there?"],
    );
    let report = json(command.arg("--image").arg(&picture));
    let cited =
        report["observations"].as_array().unwrap().iter().filter(|seen| seen["cited"] == true);
    let buses = cited.filter(|seen| seen["label"] == "bus" && seen["box"][3].is_f64()).count();
    assert!(buses >= 7 && report["answer"] == format!("I see {buses} buses."), "{report}");
    let [drawn, plain] =
        [folder.path().join("boxes.png"), picture].map(|path| Image::open(path).unwrap());
    assert!(drawn.width() == plain.width() && drawn.rgb() != plain.rgb());
}

#[test]
fn a_detector_that_cannot_be_loaded_is_an_error() {
    let folder = tempfile::tempdir().unwrap();
    for (detector, cause) in
        [("default", "HF_HUB_OFFLINE"), ("./nowhere", "neither a folder"), (TINY_VLM, "detr")]
    {
        let mut command = roadvqa(
            folder.path(),
            &["ask", "--model", TINY_VLM, "--image", PICTURE, "--detector", detector, "Any bus?"],
        );
        assert_fails(
            command.env("HF_HUB_OFFLINE", "1").env("HF_HUB_CACHE", folder.path()),
            &["cannot load the detector", cause],
        );
    }
}

#[test]
fn the_picture_is_not_drawn_over() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::copy(PICTURE, folder.path().join("road.png")).unwrap();
    let arguments =
        ["ask", "--model", TINY_VLM, "--image", "road.png", "--draw", "./road.png", "Any bus?"];
    assert_fails(&mut roadvqa(folder.path(), &arguments), &["road.png", "written over"]);
}
