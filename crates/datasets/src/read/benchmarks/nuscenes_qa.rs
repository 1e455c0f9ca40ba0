//! NuScenes-QA: questions that name their pictures only by a token in nuScenes' own tables.

use std::collections::HashMap;
use std::path::Path;

use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::{CAMERAS, rename};
use crate::error::quoted;
use crate::read::cursor::Cursor;
use crate::read::{Records, entries, until_error};
use crate::record::Record;
use crate::{Error, Field, paths};

/// A row of `sample.json`.
#[derive(Deserialize)]
struct SampleRow {
    token: String,
    scene_token: String,
}

/// A row of `sample_data.json`.
#[derive(Deserialize)]
struct SensorRow {
    sample_token: String,
    filename: String,
    is_key_frame: bool,
}

/// One moment of a drive.
struct Frame {
    scene: String,
    pictures: [Option<String>; CAMERAS.len()],
}

pub(in crate::read) fn records(
    path: &Path,
    root: Option<&Path>,
    warnings: &mut Vec<String>,
) -> Result<Records, Error> {
    let mut cursor = Cursor::open_array_at(path, "questions")?;
    let frames = frames(root.unwrap_or(paths::folder(path)))?;
    if frames.is_empty() {
        const TABLES: &str = "nuScenes' tables, such as v1.0-trainval/sample_data.json";
        if let Some(root) = root {
            return Err(Error::file(root, format!("this folder does not hold {TABLES}")));
        }
        warnings.push(format!(
            "{}: the samples have no pictures; give the folder of {TABLES}, with --image-root",
            path.display()
        ));
    }
    let items = until_error(move || cursor.next_item());
    Ok(Box::new(items.enumerate().map(move |(position, raw)| {
        let mut record = raw?.into_record()?;
        record.set(Field::Id, position);
        rename(&mut record, "template_type", Field::Category);
        add_frame(&mut record, &frames)?;
        Ok(record)
    })))
}

fn add_frame(record: &mut Record, frames: &HashMap<String, Frame>) -> Result<(), Error> {
    let token = record.values.get("sample_token").and_then(|token| token.as_str());
    let token = token.ok_or_else(|| record.place.error("there is no \"sample_token\""))?.to_owned();
    if frames.is_empty() {
        record.set(Field::Scene, token);
        return Ok(());
    }
    let frame = frames.get(&token).filter(|frame| frame.pictures.iter().any(Option::is_some));
    let frame = frame.ok_or_else(|| {
        record.place.error(format!("nuScenes' tables have no pictures of {}", quoted(&token)))
    })?;
    record.set(Field::Images, frame.pictures.to_vec());
    record.set(Field::Scene, frame.scene.as_str());
    Ok(())
}

/// The frames in every set of tables under `root`, by their tokens.
fn frames(root: &Path) -> Result<HashMap<String, Frame>, Error> {
    let mut frames = HashMap::new();
    for tables in entries(root)? {
        if !paths::name(&tables).starts_with("v1.0-") || !tables.is_dir() {
            continue;
        }
        visit_table(&tables.join("sample.json"), |row: SampleRow| {
            frames
                .insert(row.token, Frame { scene: row.scene_token, pictures: Default::default() });
        })?;
        visit_table(&tables.join("sample_data.json"), |row: SensorRow| {
            let sensor = paths::name(paths::folder(Path::new(&row.filename)));
            if row.is_key_frame
                && let Some(camera) = CAMERAS.iter().position(|camera| *camera == sensor)
                && let Some(frame) = frames.get_mut(&row.sample_token)
            {
                frame.pictures[camera] = Some(row.filename);
            }
        })?;
    }
    Ok(frames)
}

fn visit_table<T: DeserializeOwned>(path: &Path, mut visit: impl FnMut(T)) -> Result<(), Error> {
    let mut cursor = Cursor::open(path)?;
    cursor.expect(b'[')?;
    while let Some(row) = cursor.next_item()? {
        visit(row.parse()?);
    }
    Ok(())
}
