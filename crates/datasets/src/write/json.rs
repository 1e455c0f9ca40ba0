//! A sample as a JSON object: our own, or a conversation.

use serde_json::{Map, Value, json};

use super::media::Files;
use crate::record::{fold, may_name_pictures, option_label};
use crate::sample::letters;
use crate::{Field, Sample};

type Object = Map<String, Value>;

pub(super) fn sample(sample: &Sample, files: Files) -> Object {
    let fields = [
        (Field::Id, json!(sample.id)),
        (Field::Question, json!(sample.question)),
        (Field::Hint, json!(sample.hint)),
        (Field::Images, json!(files.images)),
        (Field::Video, json!(files.video)),
        (Field::Regions, json!(sample.regions)),
        (Field::Options, json!(sample.options)),
        (Field::Answers, json!(sample.answers)),
    ];
    let mut object = Object::new();
    add_fields(&mut object, sample, fields);
    add_labels_and_extra(&mut object, sample);
    object
}

/// One exchange. InternVL wants several pictures to be numbered, and LLaVA does not.
pub(super) fn conversation(sample: &Sample, files: Files, numbers_pictures: bool) -> Object {
    let system = sample.extra.get(Sample::SYSTEM).filter(|system| system.is_string());
    let mut turns = Vec::from_iter(system.map(|text| json!({"from": "system", "value": text})));
    let asked = markers(&files, numbers_pictures) + &without_markers(&question(sample));
    turns.push(json!({"from": "human", "value": asked}));
    let is_open = sample.options.is_empty();
    if let Some(first) = sample.answers.first() {
        let answer = if is_open { without_markers(first) } else { sample.answers.join(", ") };
        turns.push(json!({"from": "gpt", "value": answer}));
    }

    let mut object = Object::from_iter([("id".to_owned(), json!(sample.id))]);
    match &files.images[..] {
        [] => {}
        [one] => object.extend([("image".to_owned(), json!(one))]),
        several => object.extend([("image".to_owned(), json!(several))]),
    }
    // A turn has room for one reference only.
    let references = (is_open && sample.answers.len() > 1).then_some(&sample.answers);
    let fields = [
        (Field::Video, json!(files.video)),
        (Field::Conversations, json!(turns)),
        (Field::Regions, json!(sample.regions)),
        (Field::Answers, json!(references)),
    ];
    add_fields(&mut object, sample, fields);
    add_labels_and_extra(&mut object, sample);
    if system.is_some() {
        object.shift_remove(Sample::SYSTEM);
    }
    object
}

fn markers(files: &Files, numbers_pictures: bool) -> String {
    let mut markers = match files.images.len() {
        count @ 2.. if numbers_pictures => {
            (1..=count).map(|number| format!("Image-{number}: <image>\n")).collect()
        }
        count => "<image>\n".repeat(count),
    };
    if files.video.is_some() {
        markers.push_str("<video>\n");
    }
    markers
}

fn question(sample: &Sample) -> String {
    let mut lines = vec![sample.full_question()];
    let options = letters().zip(&sample.options);
    lines
        .extend(options.map(|(letter, option)| format!("{letter}. {}", option.replace('\n', " "))));
    if !sample.options.is_empty() {
        lines.push("Answer with the letter of each right option.".to_owned());
    }
    lines.join("\n")
}

/// Trainers put a picture wherever they find a marker, so one in the user's text is broken up.
fn without_markers(text: &str) -> String {
    text.replace("<image>", "< image>").replace("<video>", "< video>")
}

/// Leaves out an empty field, unless a reader would then take one of the other keys for it.
fn add_fields(
    object: &mut Object,
    sample: &Sample,
    fields: impl IntoIterator<Item = (Field, Value)>,
) {
    for (field, value) in fields {
        let is_empty = value.is_null() || value.as_array().is_some_and(Vec::is_empty);
        let passes_for_it = |key: &String| {
            let key = fold(key);
            field.keys().contains(&key.as_str())
                || field == Field::Options && option_label(&key).is_some()
                || field == Field::Images && may_name_pictures(&key)
        };
        if !is_empty || sample.extra.keys().any(passes_for_it) {
            object.insert(field.name().to_owned(), value);
        }
    }
}

fn add_labels_and_extra(object: &mut Object, sample: &Sample) {
    let labels = [
        (Field::Task, json!(sample.task)),
        (Field::Category, json!(sample.category)),
        (Field::Scene, json!(sample.scene)),
    ];
    add_fields(object, sample, labels);
    for (key, value) in &sample.extra {
        let key = if object.contains_key(key) { format!("original_{key}") } else { key.clone() };
        object.insert(key, value.clone());
    }
}
