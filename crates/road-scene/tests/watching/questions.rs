//! Questions about a whole clip.

use road_scene::{SceneOptions, SceneVlm};

use crate::words::Words;
use crate::*;

#[test]
fn how_many_when_and_whether_follow_from_the_tracks() {
    let pass = |start: f64| actor("car", &[(start, [-20.0, 100.0]), (start + 3.0, [340.0, 100.0])]);
    let parked = actor("truck", &[(0.0, [130.0, 200.0]), (12.0, [130.0, 200.0])]);
    let bus = actor("bus", &[(5.0, [20.0, 150.0]), (8.0, [300.0, 150.0])]);
    let glimpse = actor("person", &[(1.9, [40.0, 60.0]), (2.1, [40.0, 60.0])]);
    let clip = Stage {
        actors: vec![pass(0.0), pass(4.5), pass(9.0), parked, bus, glimpse],
        ..Stage::default()
    }
    .clip(12.0);
    let model =
        SceneVlm::new(Parrot::default(), ByColour::default(), Words, SceneOptions::default());
    let ask = |question: &str| {
        model
            .generate(
                &Prompt::new().video(clip.clone()).text(question),
                &GenerateOptions::default(),
            )
            .unwrap()
    };
    for (question, value) in [
        ("How many cars go past?", Value::Count(3)),
        ("How many lorries go past?", Value::Count(0)),
        ("How many vehicles came to a stop?", Value::Count(1)),
        ("Did any bus go by?", Value::Truth(true)),
        ("Was there a bicycle in the video?", Value::Truth(false)),
    ] {
        let answer = ask(question);
        assert_eq!(answer.value, Some(value), "{question} {}", answer.text);
    }
    let when = ask("When does the bus appear?").text;
    let times = Vec::from_iter(when.split(' ').filter_map(|word| word.parse::<f64>().ok()));
    assert!(
        matches!(times[..], [.., from, to] if (from - 5.0).abs() < 1.0 && (to - 8.0).abs() < 1.0),
        "{when}"
    );
    for question in [
        "How many cars go past too fast?",
        "Did any vehicle stop in the red lane?",
        "Was there a pedestrian in the video?",
    ] {
        assert_eq!(ask(question).status, Status::CannotTell, "{question}");
    }
}
