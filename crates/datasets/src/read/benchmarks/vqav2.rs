//! VQAv2: a file of questions, joined with the file of annotations beside it.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use serde::Deserialize;

use crate::read::cursor::Cursor;
use crate::read::{Records, until_error};
use crate::record::Record;
use crate::{Error, Field, paths};

#[derive(Deserialize)]
struct Annotation {
    question_id: u64,
    question_type: Option<String>,
    answer_type: Option<String>,
    answers: Vec<Reference>,
}

#[derive(Deserialize)]
struct Reference {
    answer: String,
}

pub(in crate::read) fn annotations_beside(questions: &Path) -> PathBuf {
    let name = paths::name(questions);
    questions.with_file_name(name.replace("OpenEnded_", "").replace("questions", "annotations"))
}

pub(in crate::read) fn records(
    path: &Path,
    root: Option<&Path>,
    warnings: &mut Vec<String>,
) -> Result<Records, Error> {
    let name = paths::name(path);
    if name.contains("annotations") {
        return Err(Error::file(path, "these are VQAv2's answers; name the file of questions"));
    }
    let mut cursor = Cursor::open_array_at(path, "questions")?;
    let subset = subset(path)?;
    let root = root.unwrap_or(paths::folder(path));
    let root = Some(root.join(&subset)).filter(|inner| inner.is_dir()).unwrap_or(root.to_owned());

    let beside = annotations_beside(path);
    let (annotations, errors) = if beside != path && beside.exists() {
        let (annotations, errors) = read_annotations(&beside)?;
        (Some(annotations), errors)
    } else {
        let wanted =
            if beside == path { "a file of annotations".into() } else { paths::name(&beside) };
        let path = path.display();
        warnings.push(format!("{path}: the samples have no answers, as {wanted} is not beside it"));
        (None, Vec::new())
    };

    let records = until_error(move || cursor.next_item()).map(move |raw| {
        let mut record = raw?.into_record()?;
        add_picture(&mut record, &subset, root.clone())?;
        if let Some(annotations) = &annotations {
            add_answers(&mut record, annotations)?;
        }
        Ok(record)
    });
    Ok(Box::new(errors.into_iter().map(Err).chain(records)))
}

/// The part of COCO that the pictures are from, such as `val2014`.
fn subset(path: &Path) -> Result<String, Error> {
    let name = paths::name(path);
    let named = ["train2014", "val2014", "test2015", "test-dev2015"];
    let subset = match named.into_iter().find(|subset| name.contains(subset)) {
        Some(subset) => subset.to_owned(),
        None => stated_subset(path)?.ok_or_else(|| {
            Error::file(path, "neither its name nor a \"data_subtype\" gives a part of COCO")
        })?,
    };
    Ok(subset.replace("-dev", ""))
}

fn stated_subset(path: &Path) -> Result<Option<String>, Error> {
    #[derive(Deserialize)]
    struct Header {
        data_subtype: Option<String>,
    }
    Ok(Cursor::open(path)?.value()?.parse::<Header>()?.data_subtype)
}

/// The annotations by their question, and an error for each that is unreadable.
fn read_annotations(path: &Path) -> Result<(HashMap<u64, Annotation>, Vec<Error>), Error> {
    let mut cursor = Cursor::open_array_at(path, "annotations")?;
    let (mut annotations, mut errors) = (HashMap::new(), Vec::new());
    while let Some(raw) = cursor.next_item()? {
        match raw.parse::<Annotation>() {
            Ok(annotation) => annotations.extend([(annotation.question_id, annotation)]),
            Err(error) => errors.push(error),
        }
    }
    Ok((annotations, errors))
}

fn add_picture(record: &mut Record, subset: &str, root: PathBuf) -> Result<(), Error> {
    let image = number(record, "image_id")?;
    record.root = Some(root);
    record.set(Field::Images, format!("COCO_{subset}_{image:012}.jpg"));
    record.set(Field::Scene, image);
    Ok(())
}

fn add_answers(record: &mut Record, annotations: &HashMap<u64, Annotation>) -> Result<(), Error> {
    let id = number(record, "question_id")?;
    let annotation = annotations
        .get(&id)
        .ok_or_else(|| record.place.error(format!("question {id} has no annotation")))?;
    let answers = annotation.answers.iter().map(|reference| reference.answer.as_str());
    record.set(Field::Answers, answers.collect::<Vec<_>>());
    record.set(Field::Task, annotation.answer_type.clone());
    record.set(Field::Category, annotation.question_type.clone());
    Ok(())
}

fn number(record: &Record, key: &str) -> Result<u64, Error> {
    let number = record.values.get(key).and_then(|value| super::plain(value).parse().ok());
    number.ok_or_else(|| record.place.error(format!("{key:?} is not a whole number")))
}
