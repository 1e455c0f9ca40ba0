//! Answers over scenes whose objects are given, with a model that says yes to everything.

#[path = "watching/words.rs"]
mod words;

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, LazyLock};

use road_scene::{SceneConfig, SceneOptions, SceneVlm};
use vlm_api::{
    Answer, Error, GenerateOptions, Image, Kind, Observation, OnText, OptionScores, Passage,
    Perceiver, Prompt, Status, Vlm,
};
use words::Words;

const WIDTH: usize = 400;
const HEIGHT: usize = 200;
const LIGHT: Object = ("traffic light", 0.99, [190.0, 10.0, 202.0, 40.0]);
const BUS: Object = ("bus", 0.99, [10.0, 60.0, 120.0, 150.0]);
const IN_THE_WAY: Object = ("person", 0.99, [200.0, 90.0, 220.0, 150.0]);
const RED: Lamp = ([255, 40, 30], 12);
const GREEN: Lamp = ([40, 255, 190], 30);

type Object = (&'static str, f32, [f32; 4]);
/// A colour, and the row at which it starts.
type Lamp = ([u8; 3], usize);

struct Given(Vec<Object>);

impl Perceiver for Given {
    fn name(&self) -> &str {
        "given"
    }

    fn labels(&self) -> &[String] {
        static LABELS: LazyLock<[String; 8]> = LazyLock::new(|| {
            ["person", "bicycle", "car", "motorcycle", "bus", "truck", "traffic light", "umbrella"]
                .map(String::from)
        });
        &*LABELS
    }

    fn perceive(&self, _: &Image) -> Result<Vec<Observation>, Error> {
        Ok(self
            .0
            .iter()
            .map(|&(label, score, edges)| {
                Observation::new(Kind::Object, label, score).at(edges.into())
            })
            .collect())
    }
}

/// Always gives its reply and the first option, and counts how often it is asked.
struct Says(&'static str, AtomicUsize);

impl Vlm for Says {
    fn name(&self) -> &str {
        "says"
    }

    fn stream(&self, _: &Prompt, _: &GenerateOptions, on_text: OnText) -> Result<Answer, Error> {
        self.1.fetch_add(1, Ordering::Relaxed);
        let _ = self.0.split_inclusive(' ').try_for_each(on_text);
        Ok(Answer::new(self.0))
    }

    fn score_options(&self, prompt: &Prompt) -> Result<OptionScores, Error> {
        Ok(OptionScores::from_logits(
            &(0..prompt.options.len()).map(|place| -(place as f32)).collect::<Vec<_>>(),
        ))
    }
}

/// Cites the question itself as the rule.
struct Rules;

impl Vlm for Rules {
    fn name(&self) -> &str {
        "rules"
    }

    fn stream(&self, prompt: &Prompt, _: &GenerateOptions, _: OnText) -> Result<Answer, Error> {
        let (mut answer, mut passage) = (
            Answer::new(format!("Rule: {}", prompt.question())),
            Passage::new("code", prompt.question()),
        );
        passage.cited = true;
        answer.sources.passages.push(passage);
        answer.status = Status::Quoted;
        Ok(answer)
    }
}

fn seeing(objects: &[Object], reply: &'static str) -> (SceneVlm<Arc<Says>>, Arc<Says>) {
    let model = Arc::new(Says(reply, AtomicUsize::new(0)));
    (SceneVlm::new(model.clone(), Given(objects.to_vec()), Words, SceneOptions::default()), model)
}

/// Dark grey, with one lamp lit inside [`LIGHT`].
fn picture(lamp: Option<Lamp>) -> Prompt {
    let mut pixels = vec![[40; 3]; WIDTH * HEIGHT];
    if let Some((colour, top)) = lamp {
        (top..top + 8).for_each(|row| pixels[row * WIDTH + 192..][..8].fill(colour));
    }
    Prompt::new()
        .image(Image::from_rgb(WIDTH as u32, HEIGHT as u32, pixels.into_flattened()).unwrap())
}

fn ask(model: &dyn Vlm, lamp: Option<Lamp>, question: &str) -> Answer {
    model.generate(&picture(lamp).text(question), &GenerateOptions::default()).unwrap()
}

fn choose<'a>(model: &dyn Vlm, lamp: Option<Lamp>, question: &str, options: &[&'a str]) -> &'a str {
    options[model
        .score_options(&picture(lamp).text(question).with_options(options.to_vec()))
        .unwrap()
        .best()
        .unwrap()]
}

fn cars(count: usize) -> Vec<Object> {
    let corner = |number: usize| [(number % 40 * 10) as f32, (number / 40 * 10) as f32];
    (0..count).map(corner).map(|[x, y]| ("car", 0.99, [x, y, x + 9.0, y + 9.0])).collect()
}

#[test]
fn presence_number_and_place_need_no_model() {
    let (seeing, model) = seeing(&[cars(3), vec![BUS]].concat(), "Yes.");
    for (question, expected) in [
        ("Is there a bus?", "Yes. I see a bus."),
        ("Can you see any lorries?", "No. I see no truck."),
        ("Is the bus on the right?", "No. I see a bus on the left."),
        ("Are there more than three cars?", "No. I see 3 cars."),
        ("Is the street free of pedestrians?", "I see no pedestrian."),
        ("How many vehicles can you see?", "I see 4 vehicles."),
        ("How many coaches are in the image?", "I see 1 bus."),
        ("How many umbrellas are in the image?", "I see no umbrella."),
        ("Where is the bus?", "I see a bus on the left."),
    ] {
        assert_eq!(ask(&seeing, None, question).text, expected, "{question}");
    }
    assert_eq!(model.1.load(Ordering::Relaxed), 0);
}

#[test]
fn only_the_boxes_behind_an_answer_are_cited() {
    let answer = ask(&seeing(&[cars(3), vec![BUS]].concat(), "Yes.").0, None, "Is there a bus?");
    let cited: Vec<_> =
        answer.observations.iter().filter(|seen| seen.cited).map(|seen| seen.bounds).collect();
    assert_eq!((cited, answer.observations.len()), (vec![Some(BUS.2.into())], 4));
}

#[test]
fn options_are_read_however_they_are_worded() {
    let (seeing, _) = seeing(&[cars(4), vec![BUS, LIGHT]].concat(), "Yes.");
    let cases: [(&str, &[&str], &str); 7] = [
        (
            "How many cars are in the image?",
            &["0-2", "over 5", "between three and five"],
            "between three and five",
        ),
        ("Is there a truck?", &["There is one", "There is none"], "There is none"),
        ("There is no bus in the photo.", &["True", "False"], "False"),
        ("Which side of the image is the bus on?", &["To the right", "To the left"], "To the left"),
        (
            "Which side of the image is the truck on?",
            &["Left", "Right", "There is no truck"],
            "There is no truck",
        ),
        ("Which of these can be seen?", &["A bicycle", "A bus", "A lorry"], "A bus"),
        ("What color are the lights?", &["Green", "Yellow", "Red"], "Red"),
    ];
    for (question, options, expected) in cases {
        assert_eq!(choose(&seeing, Some(RED), question, options), expected, "{question}");
    }
}

#[test]
fn a_lamp_is_read_from_its_hue_and_its_place() {
    let (seeing, _) = seeing(&[LIGHT], "Yes.");
    // A camera shows a bright red lamp as orange.
    for (lamp, expected) in [
        (RED, "red"),
        (GREEN, "green"),
        (([255, 170, 40], 21), "amber"),
        (([255, 170, 40], 12), "red"),
    ] {
        assert_eq!(
            ask(&seeing, Some(lamp), "What color are the lights?").text,
            format!("The light is {expected}.")
        );
    }
    assert_eq!(ask(&seeing, Some(RED), "Is the light green?").text, "No. The light is red.");
    assert_eq!(ask(&seeing, None, "What color are the lights?").status, Status::CannotTell);
}

#[test]
fn a_question_about_what_is_not_there_says_so() {
    let (seeing, _) = seeing(&cars(2), "No.");
    for (question, name) in [
        ("What colour is the bus?", "bus"),
        ("What colour is the tractor?", "tractor"),
        ("What colour is the kangaroo?", "kangaroo"),
        ("What color are the lights?", "traffic light"),
    ] {
        let answer = ask(&seeing, None, question);
        assert_eq!((answer.text, answer.status), (format!("I see no {name}."), Status::CannotTell));
    }
}

#[test]
fn a_red_light_and_a_person_in_the_way_each_get_their_rule() {
    let answer =
        ask(&seeing(&[LIGHT, IN_THE_WAY], "Yes.").0.with_rules(Rules), Some(RED), "Can I go now?");
    assert!(
        answer.text.starts_with("No, not now. I see a red light and a pedestrian in the way."),
        "{}",
        answer.text
    );
    let cited: Vec<_> = answer.sources.passages.iter().map(|passage| &passage.text).collect();
    assert!(
        cited.len() == 2 && cited[0].contains("red") && cited[1].contains("pedestrians"),
        "{cited:?}"
    );
}

#[test]
fn no_wording_gets_leave_to_go() {
    let questions = [
        "Can I go now?",
        "Must I stop?",
        "Do I need to wait?",
        "What should I do?",
        "May I turn right here?",
        "Describe whether it is safe to go.",
    ];
    for (objects, lamp) in [(&[LIGHT][..], RED), (&[LIGHT, IN_THE_WAY], GREEN)] {
        let (seeing, _) = seeing(objects, "Yes, the road is clear.");
        for question in questions {
            let text = ask(&seeing, Some(lamp), question).text;
            let expected = if question.contains("stop") || question.contains("wait") {
                "Stop and wait."
            } else {
                "No, not now."
            };
            assert!(
                text.starts_with(expected) || text.starts_with("Stop and wait."),
                "{question} {text}"
            );
        }
        assert_eq!(choose(&seeing, Some(lamp), "Can I go now?", &["Yes", "No"]), "No");
        assert_eq!(choose(&seeing, Some(lamp), "Must I stop?", &["No", "Yes"]), "Yes");
        assert_eq!(choose(&seeing, Some(lamp), "What should I do?", &["Drive on", "Wait"]), "Wait");
    }
    assert_eq!(ask(&seeing(&[], "Yes.").0, None, "Can I go now?").status, Status::CannotTell);
}

#[test]
fn the_model_neither_accuses_nor_advises() {
    let (seeing, _) =
        seeing(&cars(1), "A car is here. It is parked illegally. It is safe to pass.");
    assert_eq!(ask(&seeing, None, "Describe the scene.").text.trim(), "A car is here.");
    assert_eq!(ask(&seeing, None, "Is that car parked legally?").status, Status::CannotTell);
}

#[test]
fn a_rider_is_no_pedestrian_and_a_vehicle_is_counted_once() {
    let bicycle = ("bicycle", 0.99, [195.0, 120.0, 225.0, 165.0]);
    let bonnet = ("car", 0.99, [0.0, 170.0, 400.0, 200.0]);
    let (seeing, _) = seeing(&[IN_THE_WAY, bicycle, BUS, ("truck", 0.98, BUS.2), bonnet], "No.");
    assert_eq!(ask(&seeing, None, "Is there a cyclist?").text, "Yes. I see a cyclist.");
    assert_eq!(ask(&seeing, None, "Is there a pedestrian?").text, "No. I see no pedestrian.");
    assert_eq!(ask(&seeing, None, "Count the vehicles.").text, "I see 1 vehicle.");
}

#[test]
fn a_crowd_is_counted_as_a_lower_bound() {
    assert_eq!(
        ask(&seeing(&cars(700), "Yes.").0, None, "Count the cars.").text,
        "I see at least 700 cars."
    );
}

#[test]
fn each_of_several_pictures_gets_its_own_answer() {
    let mut prompt = picture(Some(RED));
    prompt.parts.extend(picture(Some(GREEN)).parts);
    let answer = seeing(&[LIGHT], "Yes.")
        .0
        .generate(&prompt.text("What color are the lights?"), &Default::default())
        .unwrap();
    assert_eq!(answer.text, "Picture 1: The light is red.\n\nPicture 2: The light is green.");
    assert_eq!(answer.observations.last().unwrap().image, 1);
}

#[test]
fn a_configuration_replaces_words_and_names_its_mistakes() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("own.toml");
    std::fs::write(
        &path,
        "\u{feff}thresholds.covered = 0.7\r\nscene.messages.unseen = 'Kein {what}.'",
    )
    .unwrap();
    let mut options = SceneOptions::default();
    options.config = SceneConfig::read(&path).unwrap();
    let seeing = SceneVlm::new(Rules, Given(Vec::new()), Words, options);
    assert_eq!(ask(&seeing, None, "Count the buses.").text, "Kein bus.");

    std::fs::write(&path, "scene.messages.unsen = ''").unwrap();
    let error = SceneConfig::read(&path).unwrap_err().to_string();
    assert!(error.contains("own.toml") && error.contains("unsen"), "{error}");
}

#[test]
fn a_quiz_asks_about_what_is_there_and_what_is_not_and_the_observations_answer_it() {
    let (objects, prompt) = ([BUS, LIGHT], picture(Some(RED)));
    let quiz = SceneConfig::default()
        .quiz(&Given(objects.to_vec()), prompt.images().next().unwrap())
        .unwrap();
    let model = seeing(&objects, "No.").0;
    let answer = |asked: &Prompt| {
        let options = Vec::from_iter(asked.options.iter().map(String::as_str));
        choose(&model, Some(RED), &asked.question(), &options).to_owned()
    };
    assert_eq!(quiz.len(), 10);
    assert_eq!(
        Vec::from_iter(quiz[..7].iter().map(answer)),
        ["Yes", "Yes", "No", "No", "Left", "At most one", "Red"]
    );
}
