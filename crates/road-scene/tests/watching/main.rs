//! Events on composed clips.

mod live;
mod questions;
mod stage;
mod words;
mod zones;

use std::sync::atomic::{AtomicUsize, Ordering};

use road_scene::watch::{Event, EventKind, Source, Summary, Update, WatchOptions, Watcher};
use stage::{Actor, ByColour, Stage, actor};
use vlm_api::{Answer, Error, GenerateOptions, OnText, Passage, Prompt, Status, Value, Vlm};

const JUNCTION: &str = "
lines = [{ name = 'stop line', from = [160, 60], to = [160, 140], direction = [1, 0], light = 'main' }]
zones = [{ name = 'box junction', points = [[40, 170], [280, 170], [280, 230], [40, 230]], direction = [1, 0] }]
lights = [{ name = 'main', box = [296, 8, 308, 38] }]
";

fn options(zones: &str) -> WatchOptions {
    let mut options = WatchOptions::default();
    options.zones = zones.parse().unwrap();
    options
}

fn run(watcher: &Watcher, source: &Source) -> (Vec<Event>, Summary) {
    let mut events = Vec::new();
    let summary = watcher.watch(source, &mut |update| {
        events.extend(if let Update::Event(event) = update { Some(event.clone()) } else { None });
        Ok(())
    });
    events.sort_by(|a, b| a.seconds.total_cmp(&b.seconds));
    (events, summary.unwrap())
}

fn watch(stage: &Stage, seconds: f64) -> (Vec<Event>, Summary) {
    run(&Watcher::new(&ByColour::default(), options(JUNCTION)), &stage.clip(seconds).into())
}

/// The events, but for appearing, are exactly these, each within a second.
#[track_caller]
fn assert_events(events: &[Event], expected: &[(f64, &str)]) {
    let found = Vec::from_iter(
        events
            .iter()
            .filter(|event| event.kind != EventKind::Appear)
            .map(|event| (event.seconds, &event.text[..])),
    );
    let is_found = |(time, text): &(f64, &str)| {
        found.iter().any(|own| own.1 == *text && (own.0 - time).abs() < 1.0)
    };
    assert!(found.len() == expected.len() && expected.iter().all(is_found), "{found:#?}");
}

fn busy() -> Stage {
    Stage {
        actors: vec![
            actor("car", &[(2.0, [-20.0, 100.0]), (8.0, [340.0, 100.0])]),
            actor(
                "truck",
                &[
                    (0.0, [10.0, 200.0]),
                    (2.0, [130.0, 200.0]),
                    (7.0, [130.0, 200.0]),
                    (10.0, [340.0, 200.0]),
                ],
            ),
            actor("bus", &[(10.0, [330.0, 215.0]), (14.0, [10.0, 215.0])]),
        ],
        lamps: vec![(0.0, "green"), (1.0, "amber"), (3.0, "red"), (9.0, "green")],
        ..Stage::default()
    }
}

#[test]
fn each_kind_of_event_is_reported_once_and_within_a_second() {
    let (events, summary) = watch(&busy(), 14.0);
    assert_events(
        &events,
        &[
            (0.5, "truck 1 enters “box junction”"),
            (1.0, "“main” turns amber"),
            (3.0, "“main” turns red"),
            (5.0, "car 2 crosses “stop line”, going right"),
            (5.0, "car 2 crosses “stop line” at red"),
            (5.0, "truck 1 stands in “box junction”"),
            (9.0, "“main” turns green"),
            (10.6, "bus 3 enters “box junction”"),
            (10.6, "bus 3 goes against the direction of “box junction”"),
        ],
    );
    let appearances = Vec::from_iter(
        events.iter().filter(|event| event.kind == EventKind::Appear).map(|event| event.seconds),
    );
    assert!(
        appearances.len() == 3
            && appearances
                .iter()
                .zip([0.0, 2.0, 10.0])
                .all(|(found, time)| (found - time).abs() <= 1.0),
        "{appearances:?}"
    );
    assert_eq!(summary.counts, [("bus".into(), 1), ("car".into(), 1), ("truck".into(), 1)].into());
    assert_eq!(summary.crossings["stop line"]["right"]["car"], 1);
}

#[test]
fn no_offence_is_invented() {
    let through = || actor("car", &[(0.0, [20.0, 100.0]), (5.0, [320.0, 100.0])]);
    let red = || vec![(0.0, "red")];
    let hiding =
        Actor { size: [60.0, 50.0], ..actor("bus", &[(0.0, [295.0, 50.0]), (6.0, [295.0, 50.0])]) };
    for (case, actors, lamps, crossings) in [
        ("at green", vec![through()], vec![(0.0, "green")], 1),
        ("on the line when it turns red", vec![through()], vec![(0.0, "amber"), (2.1, "red")], 1),
        ("a red bus before the light", vec![through(), hiding], vec![(0.0, "green")], 1),
        (
            "stopping at the line",
            vec![actor(
                "car",
                &[(0.0, [20.0, 100.0]), (2.0, [159.0, 100.0]), (6.0, [159.0, 100.0])],
            )],
            red(),
            0,
        ),
        ("oncoming", vec![actor("car", &[(0.0, [300.0, 100.0]), (5.0, [0.0, 100.0])])], red(), 1),
        (
            "past the line's end",
            vec![actor("car", &[(0.0, [20.0, 160.0]), (5.0, [320.0, 160.0])])],
            red(),
            0,
        ),
        (
            "on foot",
            vec![actor("person", &[(0.0, [110.0, 100.0]), (6.0, [210.0, 100.0])])],
            red(),
            1,
        ),
        (
            "walking against the zone",
            vec![actor("person", &[(0.0, [210.0, 200.0]), (6.0, [110.0, 200.0])])],
            red(),
            0,
        ),
        (
            "creeping through the zone",
            vec![actor("car", &[(0.0, [100.0, 200.0]), (6.0, [140.0, 200.0])])],
            red(),
            0,
        ),
        (
            "crossing the zone",
            vec![actor("car", &[(0.0, [230.0, 240.0]), (3.0, [220.0, 150.0])])],
            red(),
            0,
        ),
    ] {
        let (events, _) = watch(&Stage { actors, lamps, ..Stage::default() }, 6.0);
        let count =
            |kinds: &[EventKind]| events.iter().filter(|event| kinds.contains(&event.kind)).count();
        let texts = Vec::from_iter(events.iter().map(|event| &event.text));
        assert_eq!(
            [
                count(&[EventKind::RedLight, EventKind::WrongWay, EventKind::Stand]),
                count(&[EventKind::Cross])
            ],
            [0, crossings],
            "{case}: {texts:?}"
        );
    }

    let parked = actor("car", &[(0.0, [250.0, 200.0]), (6.0, [250.0, 200.0])]);
    let (events, summary) =
        watch(&Stage { actors: vec![parked], pan: -25.0, ..Stage::default() }, 6.0);
    assert_events(&events, &[]);
    assert!(!summary.is_camera_fixed);
}

#[test]
fn a_parked_car_is_counted_once_though_a_bus_hides_it() {
    let bus = Actor {
        size: [110.0, 60.0],
        ..actor(
            "bus",
            &[
                (3.0, [-50.0, 120.0]),
                (5.0, [100.0, 120.0]),
                (10.0, [100.0, 120.0]),
                (13.0, [380.0, 120.0]),
            ],
        )
    };
    let stage = Stage {
        actors: vec![actor("car", &[(0.0, [100.0, 100.0]), (15.0, [100.0, 100.0])]), bus],
        ..Stage::default()
    };
    assert_eq!(watch(&stage, 15.0).1.counts, [("bus".into(), 1), ("car".into(), 1)].into());
}

/// Quotes any question about the rules back. Of a picture it says yes, but no from its fourth on.
#[derive(Default)]
struct Parrot(AtomicUsize);

impl Vlm for Parrot {
    fn name(&self) -> &str {
        "parrot"
    }

    fn stream(&self, prompt: &Prompt, _: &GenerateOptions, _: OnText) -> Result<Answer, Error> {
        if prompt.images().count() > 0 {
            return Ok(Answer::new(if self.0.fetch_add(1, Ordering::Relaxed) < 3 {
                "Yes."
            } else {
                "No."
            }));
        }
        let mut answer = Answer::new(prompt.question());
        answer.status = Status::Quoted;
        answer.sources.passages.push(Passage::new("rules.md", prompt.question()));
        answer.sources.passages[0].cited = true;
        Ok(answer)
    }
}

#[test]
fn an_event_carries_its_rule_and_the_model_looks_only_when_asked() {
    let (detector, parrot) = (ByColour::default(), Parrot::default());
    let (events, _) = run(
        &Watcher::new(&detector, options(JUNCTION)).with_model(&parrot).with_rules(&parrot),
        &busy().clip(14.0).into(),
    );
    let rule = |kind| {
        events
            .iter()
            .find(|event| event.kind == kind)
            .and_then(|event| Some((event.rule.as_deref()?, &event.passages[0].document[..])))
    };
    assert_eq!(
        rule(EventKind::RedLight),
        Some(("What does a red traffic light mean?", "rules.md"))
    );
    assert_eq!(rule(EventKind::Stand), Some(("May I stop in the box junction?", "rules.md")));
    assert!(rule(EventKind::WrongWay).is_some() && rule(EventKind::Cross).is_none());
    assert_eq!(parrot.0.load(Ordering::Relaxed), 0);

    let mut asking = options(&JUNCTION.replace("light = 'main'", "question = 'Is it a taxi?'"));
    (asking.questions, asking.every) = (vec!["Is the road wet?".into()], 4.0);
    let (events, _) =
        run(&Watcher::new(&detector, asking).with_model(&parrot), &busy().clip(14.0).into());
    let answers = events
        .iter()
        .filter(|event| event.kind == EventKind::Answer)
        .map(|event| (event.seconds.round(), event.track, event.value));
    let [yes, no] = [true, false].map(|truth| Some(Value::Truth(truth)));
    assert_eq!(Vec::from_iter(answers), [(0.0, None, yes), (5.0, Some(2), yes), (8.0, None, no)]);
    assert_eq!(parrot.0.load(Ordering::Relaxed), 5);
}
