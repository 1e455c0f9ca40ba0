//! DriveLM: one object of scenes, each with key frames, each with four lists of questions.

use std::path::Path;
use std::sync::Arc;

use serde::Deserialize;
use serde_json::{Map, Value};

use super::{CAMERAS, rename};
use crate::error::Spot;
use crate::read::cursor::{Cursor, Raw};
use crate::read::{Records, until_error};
use crate::record::{Record, split_question};
use crate::{Error, Field, Place};

/// In the order through which the challenge counts a frame's questions.
const TASKS: [&str; 4] = ["perception", "prediction", "planning", "behavior"];

#[derive(Deserialize)]
struct Scene {
    key_frames: Map<String, Value>,
}

pub(in crate::read) fn records(path: &Path) -> Result<Records, Error> {
    let mut cursor = Cursor::open(path)?;
    cursor.expect(b'{')?;
    let scenes = until_error(move || match cursor.next_key()? {
        Some(token) => Ok(Some((token, cursor.value()?))),
        None => Ok(None),
    });
    Ok(Box::new(scenes.flat_map(|scene| {
        let records = scene.and_then(|(token, raw)| scene_records(&token, &raw));
        records.unwrap_or_else(|error| vec![Err(error)])
    })))
}

fn scene_records(scene: &str, raw: &Raw) -> Result<Vec<Result<Record, Error>>, Error> {
    let place = |key: String| Place::new(&raw.place.file, Spot::Key(Arc::from(key)));
    let mut records = Vec::new();
    for (token, frame) in raw.parse::<Scene>()?.key_frames {
        if !frame["QA"].is_object() || !frame["image_paths"].is_object() {
            let reason = "the frame lacks \"QA\" or \"image_paths\"";
            records.push(Err(place(format!("{scene}.{token}")).error(reason)));
            continue;
        }
        let pictures = CAMERAS.iter().filter_map(|camera| frame["image_paths"].get(camera));
        let pictures: Value = pictures.cloned().collect();
        let pairs = TASKS.iter().flat_map(|&task| {
            let list = frame["QA"][task].as_array().into_iter().flatten();
            list.enumerate().map(move |(position, pair)| (task, position, pair))
        });
        for (number, (task, position, pair)) in pairs.enumerate() {
            let place = place(format!("{scene}.{token}.QA.{task}[{position}]"));
            records.push(pair_record(place, pair).map(|mut record| {
                record.set(Field::Id, format!("{scene}_{token}_{number}"));
                record.set(Field::Images, pictures.clone());
                record.set(Field::Task, task);
                record.set(Field::Scene, scene);
                record
            }));
        }
    }
    Ok(records)
}

fn pair_record(place: Place, pair: &Value) -> Result<Record, Error> {
    let (Some(values), Some(text)) = (pair.as_object(), pair["Q"].as_str()) else {
        return Err(place.error("there is no question \"Q\""));
    };
    let mut record = Record::object(place, values.clone());
    record.values.retain(|_, value| !value.is_null());
    rename(&mut record, "Q", Field::Question);
    rename(&mut record, "A", Field::Answers);

    // The challenge's files write options into the question.
    let answer = pair["A"].as_str().filter(|answer| !answer.is_empty());
    if let Some((question, options)) = split_question(text, answer) {
        record.set(Field::Question, question);
        record.set(Field::Options, options);
    }
    Ok(record)
}
