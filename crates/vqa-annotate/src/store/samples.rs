//! Samples into a store, and out of it.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use datasets::{Picture, Sample, Writer};
use rusqlite::{Connection, OptionalExtension, params};
use serde_json::json;

use super::item::Fixed;
use super::{Candidate, Fault, Stage, Store, json_column, to_json};
use crate::{Draft, Error};

impl Store {
    /// Adds samples at the stage of revision, and says how many were new.
    pub fn add_for_revision(&mut self, samples: &[Sample]) -> Result<usize, Error> {
        let folder = self.folder.clone();
        self.change(|database| {
            samples
                .iter()
                .map(|sample| {
                    insert(database, &folder, sample, Stage::Revise, &[]).map(usize::from)
                })
                .sum()
        })
    }

    pub(crate) fn add_for_picking(
        &mut self,
        sample: &Sample,
        candidates: &[Candidate],
    ) -> Result<(), Error> {
        let folder = self.folder.clone();
        self.change(|database| insert(database, &folder, sample, Stage::Pick, candidates).map(drop))
    }

    pub(crate) fn has(&self, sample: &Sample) -> Result<bool, Error> {
        self.read(|database| {
            Ok(database
                .prepare_cached("SELECT 1 FROM items WHERE origin = ?")?
                .exists([origin(&self.folder, sample)])?)
        })
    }

    pub(crate) fn sample(&self, id: i64) -> Result<Option<Sample>, Error> {
        self.read(|database| Ok(sample(database, &self.folder, id).optional()?))
    }

    /// Writes the admitted items as a dataset, each with who reviewed it, and says how many they are.
    pub fn export(&self, out: impl AsRef<Path>) -> Result<u64, Error> {
        let (mut writer, mut ids) = (Writer::create(out, None)?, HashSet::new());
        self.read(|database| {
            for admitted in database.prepare("SELECT id, version FROM items WHERE stage = 'admitted' ORDER BY id")?.query_map([], |row| row.try_into())? {
                let (id, version): (i64, i64) = admitted?;
                let mut sample = sample(database, &self.folder, id)?;
                let query = "SELECT json_object(
                    'revised_by', json_group_array(DISTINCT person) FILTER (WHERE action ->> 'action' = 'revise'),
                    'approved_by', json_group_array(person) FILTER (WHERE version = ?2 AND approves),
                    'rejected_by', json_group_array(person) FILTER (WHERE version = ?2 AND NOT approves)) FROM actions WHERE item = ?1";
                let review = database.prepare_cached(query)?.query_row([id, version - 1], |row| json_column(row, 0))?;
                sample.extra.extend([("reviewed".into(), json!(true)), ("review".into(), review)]);
                while !ids.insert(sample.id.clone()) {
                    sample.id += &format!("-{id}");
                }
                writer.write(&sample).map_err(Error::from)?;
            }
            Ok(())
        })?;
        Ok(writer.finish()?)
    }
}

fn insert(
    database: &Connection,
    folder: &Path,
    sample: &Sample,
    stage: Stage,
    candidates: &[Candidate],
) -> Result<bool, Fault> {
    let Sample { id, hint, scene, regions, extra, .. } = sample.clone();
    let values = params![
        origin(folder, sample),
        stage.name(),
        to_json(&Fixed { id, hint, scene, regions, extra }),
        to_json(&candidates),
        to_json(&Draft::of(sample))
    ];
    if database.prepare_cached("INSERT OR IGNORE INTO items (origin, stage, fixed, candidates, draft) VALUES (?, ?, ?, ?, ?)")?.execute(values)? == 0 {
        return Ok(false);
    }
    let (item, mut add) = (
        database.last_insert_rowid(),
        database.prepare_cached("INSERT INTO media VALUES (?, ?, ?, ?, ?)")?,
    );
    for (medium, number) in media(folder, sample).zip(0..) {
        add.execute(params![item, number, medium.is_clip, medium.path, medium.bytes])?;
    }
    Ok(true)
}

struct Medium<'a> {
    is_clip: bool,
    path: Option<String>,
    bytes: Option<&'a [u8]>,
}

fn media<'a>(folder: &'a Path, sample: &'a Sample) -> impl Iterator<Item = Medium<'a>> {
    let file = |path: &PathBuf, is_clip| Medium {
        is_clip,
        path: Some(relative(folder, path)),
        bytes: None,
    };
    let pictures = sample.images.iter().map(move |picture| match picture {
        Picture::File(path) => file(path, false),
        Picture::Embedded(bytes) => Medium { is_clip: false, path: None, bytes: Some(bytes) },
    });
    pictures.chain(sample.video.iter().map(move |path| file(path, true)))
}

fn origin(folder: &Path, sample: &Sample) -> String {
    let mut hasher = blake3::Hasher::new();
    hasher.update(json!([sample.id, sample.question]).to_string().as_bytes());
    for medium in media(folder, sample) {
        hasher
            .update(medium.path.unwrap_or_default().as_bytes())
            .update(medium.bytes.unwrap_or_default());
    }
    hasher.finalize().to_hex()[..32].to_owned()
}

/// The way from the store's folder to a file, so that both can move together.
fn relative(folder: &Path, file: &Path) -> String {
    let file = file
        .canonicalize()
        .or_else(|_| std::path::absolute(file))
        .unwrap_or_else(|_| file.to_owned());
    let way = folder.ancestors().zip(0..).find_map(|(shared, steps)| {
        Some(PathBuf::from("../".repeat(steps)).join(file.strip_prefix(shared).ok()?))
    });
    way.unwrap_or(file).display().to_string()
}

fn sample(database: &Connection, folder: &Path, id: i64) -> rusqlite::Result<Sample> {
    let read =
        |row: &rusqlite::Row| Ok((json_column::<Fixed>(row, 0)?, json_column::<Draft>(row, 1)?));
    let (fixed, draft) = database
        .prepare_cached("SELECT fixed, draft FROM items WHERE id = ?")?
        .query_row([id], read)?;
    let mut sample = draft.onto(Sample::default());
    Fixed {
        id: sample.id,
        hint: sample.hint,
        scene: sample.scene,
        regions: sample.regions,
        extra: sample.extra,
    } = fixed;
    for medium in database
        .prepare_cached("SELECT is_clip, path, bytes FROM media WHERE item = ? ORDER BY number")?
        .query_map([id], |row| row.try_into())?
    {
        let medium: (bool, Option<String>, Option<Vec<u8>>) = medium?;
        match medium {
            (true, path, _) => sample.video = path.map(|path| folder.join(path)),
            (false, Some(path), _) => sample.images.push(Picture::File(folder.join(path))),
            (false, None, bytes) => {
                sample.images.push(Picture::Embedded(bytes.unwrap_or_default().into()))
            }
        }
    }
    Ok(sample)
}
