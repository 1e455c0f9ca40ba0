//! CODA-LM: a JSON file for each picture, with answers to three kinds of question.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde_json::{Map, Value};

use crate::error::{Spot, quoted_list};
use crate::read::cursor::Cursor;
use crate::read::{Records, entries, json};
use crate::record::Record;
use crate::{Error, Field, Place, paths};

const GENERAL: &str = "general_perception";
const REGION: &str = "region_perception";
const SUGGESTION: &str = "driving_suggestion";
pub(in crate::read) const TASKS: [&str; 3] = [GENERAL, REGION, SUGGESTION];

const SPLITS: [&str; 4] = ["Train", "Val", "Test", "Mini"];
const ANSWER: &str = "description and explanation";

/// The files hold no questions.
fn question(task: &str) -> &'static str {
    match task {
        GENERAL => {
            "This picture was taken from the ego car. Describe the objects that most affect how \
             it should drive, and explain why each of them does."
        }
        REGION => {
            "Describe the object in the red rectangle, and explain how it affects the way the \
             ego car should drive."
        }
        _ => "This picture was taken from the ego car. How should the car drive in this scene?",
    }
}

pub(in crate::read) fn is_folder(path: &Path) -> Result<bool, Error> {
    let is_ours = |entry: &PathBuf| picture_of(entry).is_some() || is_split_folder(entry);
    Ok(entries(path)?.iter().any(is_ours))
}

/// Whether this is a file that CODA-LM's own converter wrote.
pub(in crate::read) fn is_converted(path: &Path) -> bool {
    TASKS.contains(&&*paths::stem(path)) && paths::folder_name(paths::folder(path)) == "vqa_anno"
}

pub(in crate::read) fn records(path: &Path, root: Option<&Path>) -> Result<Records, Error> {
    if is_converted(path) {
        return converted_records(path, root);
    }
    let (folder, files) = if path.is_dir() {
        (path, annotation_files(path)?)
    } else {
        (paths::folder(path), vec![path.to_owned()])
    };
    let root = root.map_or_else(|| paths::above(folder, 2), Path::to_owned);
    // Some copies of the test split have their answers withheld.
    let needs_answers = paths::folder_name(folder) != "Test";
    Ok(Box::new(files.into_iter().flat_map(move |file| {
        file_records(file.into(), &root, needs_answers).unwrap_or_else(|error| vec![Err(error)])
    })))
}

fn is_split_folder(path: &Path) -> bool {
    SPLITS.contains(&&*paths::name(path)) && path.is_dir()
}

pub(in crate::read) fn annotation_files(folder: &Path) -> Result<Vec<PathBuf>, Error> {
    let (splits, mut files): (Vec<_>, Vec<_>) =
        entries(folder)?.into_iter().partition(|entry| is_split_folder(entry));
    files.retain(|file| paths::extension(file) == "json");
    if files.is_empty() && !splits.is_empty() {
        let splits = quoted_list(splits.iter().map(|split| paths::name(split)));
        return Err(Error::file(folder, format!("name one of the splits in it: {splits}")));
    }
    Ok(files)
}

/// `val_0001.json` is about `val/images/0001.jpg`.
fn picture_of(file: &Path) -> Option<String> {
    let name = paths::name(file);
    let (folder, number) = name.strip_suffix(".json")?.split_once('_')?;
    number.parse::<u32>().is_ok().then(|| format!("{folder}/images/{number}.jpg"))
}

fn file_records(
    file: Arc<Path>,
    root: &Path,
    needs_answers: bool,
) -> Result<Vec<Result<Record, Error>>, Error> {
    let picture = picture_of(&file)
        .ok_or_else(|| Error::file(&file, "its name should give its picture, as val_0001.json"))?;
    let annotation: Value = Cursor::open(&file)?.value()?.parse()?;
    let scene = paths::stem(&file);

    let record = |task: &str, id: String, key: String, answer: &Value| {
        let mut record = Record::object(Place::new(&file, Spot::Key(key.into())), Map::new());
        if needs_answers && answer.is_null() {
            return Err(record.place.error("the answer is missing"));
        }
        record.root = Some(root.to_owned());
        record.set(Field::Id, format!("{scene}_{id}"));
        record.set(Field::Question, question(task));
        record.set(Field::Images, picture.as_str());
        record.set(Field::Answers, vec![answer.clone()]);
        record.set(Field::Task, task);
        record.set(Field::Scene, &*scene);
        Ok(record)
    };
    let whole_picture = |task: &str, answer| record(task, task.to_owned(), task.to_owned(), answer);

    let mut records = vec![whole_picture(GENERAL, &annotation[GENERAL][ANSWER])];
    for (key, object) in annotation[REGION].as_object().into_iter().flatten() {
        let region =
            record(REGION, format!("object_{key}"), format!("{REGION}.{key}"), &object[ANSWER]);
        records.push(region.and_then(|mut record| {
            let area = object.get("box").ok_or_else(|| record.place.error("the box is missing"))?;
            record.set(Field::Regions, vec![area.clone()]);
            record.set(Field::Category, object["category_name"].clone());
            Ok(record)
        }));
    }
    records.push(whole_picture(SUGGESTION, &annotation[SUGGESTION]));
    Ok(records)
}

/// `CODA-LM/Val/vqa_anno/TASK.jsonl`, whose pictures have their boxes drawn in already.
fn converted_records(path: &Path, root: Option<&Path>) -> Result<Records, Error> {
    let root = root.map_or_else(|| paths::above(paths::folder(path), 3), Path::to_owned);
    let task = paths::stem(path).into_owned();
    Ok(Box::new(json::records(path)?.map(move |record| {
        let mut record = record?;
        record.root = Some(root.clone());
        record.set(Field::Task, task.as_str());
        // Ids restart in each task's file.
        if let Some(id) = record.values.get("question_id") {
            record.set(Field::Id, format!("{task}_{}", super::plain(id)));
        }
        Ok(record)
    })))
}
