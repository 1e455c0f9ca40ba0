//! Samples as a store's rows.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

use datasets::{Picture, Sample};
use rusqlite::{Connection, OptionalExtension, params};
use serde_json::json;

use super::item::Fixed;
use super::{Candidate, Fault, Stage, Store, json_column, to_json};
use crate::{Draft, Error};

impl Store {
    /// Adds samples at the stage of revision, and says how many were new or corrected.
    ///
    /// A sample that was added before is corrected only while nobody has worked on it. See [`conflicts`](Self::conflicts).
    pub fn add_for_revision(&mut self, samples: &[Sample]) -> Result<usize, Error> {
        let folder = self.folder.clone();
        self.change(|database| {
            let add = |sample| {
                Ok(insert(database, &folder, sample, Stage::Revise, &[])?
                    || correct(database, &folder, sample)?)
            };
            samples.iter().map(|sample| add(sample).map(usize::from)).sum()
        })
    }

    /// A line for each of these samples of which the store has another version.
    pub fn conflicts(&self, samples: &[Sample]) -> Result<Vec<String>, Error> {
        self.read(|database| {
            let mut by_id: HashMap<String, Vec<(i64, String)>> = HashMap::new();
            let mut select = database.prepare(
                "SELECT fixed ->> 'id', id, origin FROM items WHERE stage != 'discarded'",
            )?;
            for row in select.query_map([], |row| row.try_into())? {
                let (name, id, origin): (String, i64, String) = row?;
                by_id.entry(name).or_default().push((id, origin));
            }
            let origins: HashSet<String> =
                samples.iter().map(|given| origin(&self.folder, given)).collect();
            let mut conflicts = Vec::new();
            for given in samples {
                let own = origin(&self.folder, given);
                for (id, origin) in by_id.get(&given.id).into_iter().flatten() {
                    let stored = sample(database, &self.folder, *id)?;
                    let places = |sample| {
                        media(&self.folder, sample).map(|medium| medium.path).collect::<Vec<_>>()
                    };
                    let reason = match *origin == own {
                        true if Draft::of(&stored) != Draft::of(given) => {
                            "people have worked on it, so their version stays"
                        }
                        false if !origins.contains(origin) && places(&stored) == places(given) => {
                            "the store also has an earlier question under this id"
                        }
                        _ => continue,
                    };
                    conflicts
                        .push(format!("sample {:?} differs from the store's: {reason}", given.id));
                }
            }
            Ok(conflicts)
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
}

fn insert(
    database: &Connection,
    folder: &Path,
    sample: &Sample,
    stage: Stage,
    candidates: &[Candidate],
) -> Result<bool, Fault> {
    let values = params![
        origin(folder, sample),
        stage.name(),
        to_json(&fixed(sample)),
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

/// Puts a sample's new content in its item, unless anyone has acted on that, and says whether it changed.
fn correct(database: &Connection, folder: &Path, sample: &Sample) -> Result<bool, Fault> {
    let mut update = database.prepare_cached(
        "UPDATE items SET fixed = ?2, draft = ?3, version = version + 1
         WHERE origin = ?1 AND (fixed != ?2 OR draft != ?3) AND NOT EXISTS (SELECT * FROM actions WHERE item = items.id)",
    )?;
    Ok(update.execute((
        origin(folder, sample),
        to_json(&fixed(sample)),
        to_json(&Draft::of(sample)),
    ))? > 0)
}

fn fixed(sample: &Sample) -> Fixed {
    let Sample { id, hint, scene, regions, extra, .. } = sample.clone();
    Fixed {
        id,
        hint,
        scene,
        regions,
        extra,
        media: sample.media_digest().map(|digest| digest.to_string()),
    }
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

pub(super) fn sample(database: &Connection, folder: &Path, id: i64) -> rusqlite::Result<Sample> {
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
        media: _,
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
