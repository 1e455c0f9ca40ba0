//! Brings the store up to date with files and folders.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use rustc_hash::FxHashSet;
use vlm_api::Embedder;
use walkdir::WalkDir;

use crate::analyse::{self, Analysis};
use crate::error::{DocumentError, Unreadable};
use crate::read::{self, Format};
use crate::store::{Embedded, Fault, Record, Store};
use crate::vectors;

/// How many texts are embedded between two reports of progress.
const BATCH: usize = 256;

/// What [`Index::add`](crate::Index::add) did.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Report {
    /// The documents that are new.
    pub added: Vec<String>,
    /// The documents that had changed.
    pub updated: Vec<String>,
    /// The documents that needed no work.
    pub unchanged: Vec<String>,
    /// The documents whose files are gone, or hold no readable text any more.
    pub removed: Vec<String>,
    /// The files that could not be read.
    pub failed: Vec<DocumentError>,
    /// Documents inside a folder whose format has no reader.
    pub skipped: Vec<DocumentError>,
}

/// How far [`Index::add`](crate::Index::add) is. It is reported only while there is work to do.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Progress<'a> {
    /// The document in hand.
    pub document: &'a str,
    /// The bytes of all the files that are done.
    pub done: u64,
    /// The bytes of all the files.
    pub total: u64,
}

/// The documents under some paths.
#[derive(Default)]
pub(crate) struct Listing {
    roots: Vec<PathBuf>,
    files: Vec<File>,
    report: Report,
}

struct File {
    /// As the caller would write it.
    path: PathBuf,
    /// Under the canonical path of what was added.
    source: PathBuf,
    /// How many parts of `source`, from its end, make the document's name.
    name_parts: usize,
    format: Format,
    bytes: u64,
}

impl Listing {
    pub(crate) fn extend(&mut self, path: &Path) -> Result<(), DocumentError> {
        let root = path.canonicalize().map_err(|error| DocumentError::new(path, error))?;
        let is_hidden = |entry: &walkdir::DirEntry| {
            entry.depth() > 0 && entry.file_name().as_encoded_bytes().starts_with(b".")
        };
        let walk = WalkDir::new(path).follow_links(true).sort_by_file_name();
        for entry in walk.into_iter().filter_entry(|entry| !is_hidden(entry)) {
            match entry {
                Ok(entry) if entry.file_type().is_dir() => {}
                Ok(entry) => self.file(entry, path, &root),
                Err(error) if error.loop_ancestor().is_some() => {}
                Err(error) => {
                    let path = error.path().unwrap_or(path).to_owned();
                    let cause = error.into_io_error().map_or(Unreadable::Format, Unreadable::Io);
                    self.report.failed.push(DocumentError::new(path, cause));
                }
            }
        }
        self.roots.push(root);
        Ok(())
    }

    fn file(&mut self, entry: walkdir::DirEntry, given: &Path, root: &Path) {
        let (path, depth) = (entry.path(), entry.depth());
        let unreadable = || DocumentError::new(path, Unreadable::Format);
        match Format::of(path).filter(|_| entry.file_type().is_file()) {
            None | Some(Format::Unsupported) if depth == 0 => self.report.failed.push(unreadable()),
            None => {}
            Some(Format::Unsupported) => self.report.skipped.push(unreadable()),
            Some(format) => self.files.push(File {
                path: path.to_owned(),
                source: root.iter().chain(path.strip_prefix(given).unwrap_or(path)).collect(),
                name_parts: depth.max(1),
                format,
                bytes: entry.metadata().map_or(0, |metadata| metadata.len()),
            }),
        }
    }
}

pub(crate) fn update(
    store: &Store,
    listing: Listing,
    embedder: &dyn Embedder,
    on_progress: &mut dyn FnMut(Progress),
) -> Result<Report, Fault> {
    store.expect_embedder(embedder.name(), None)?;
    let Listing { roots, mut files, report } = listing;
    let mut seen = FxHashSet::default();
    files.retain(|file| seen.insert(file.source.clone()));
    let total = files.iter().map(|file| file.bytes).sum();
    let mut update = Update { store, embedder, on_progress, report, done: 0, total };

    let is_gone = |record: &Record| {
        let source = Path::new(&record.source);
        roots.iter().any(|root| source.starts_with(root)) && has_vanished(source)
    };
    let gone: Vec<String> =
        store.records()?.into_iter().filter(is_gone).map(|record| record.name).collect();
    if !gone.is_empty() {
        store.delete(&gone)?;
    }
    for file in &files {
        update.file(file)?;
        update.done += file.bytes;
    }

    let mut report = update.report;
    if !report.updated.is_empty() || !report.removed.is_empty() {
        store.delete(&report.removed)?;
    }
    report.removed.extend(gone);
    Ok(report)
}

fn has_vanished(source: &Path) -> bool {
    matches!(source.try_exists(), Ok(false))
}

struct Update<'a> {
    store: &'a Store,
    embedder: &'a dyn Embedder,
    on_progress: &'a mut dyn FnMut(Progress),
    report: Report,
    done: u64,
    total: u64,
}

impl Update<'_> {
    fn file(&mut self, file: &File) -> Result<(), Fault> {
        let bytes = match read::file(&file.path) {
            Ok(bytes) => bytes,
            Err(cause) => {
                self.report.failed.push(DocumentError::new(&file.path, cause));
                return Ok(());
            }
        };
        let (source, digest) =
            (file.source.to_string_lossy().into_owned(), *blake3::hash(&bytes).as_bytes());
        let (name, earlier) = self.identify(file, &source, digest)?;
        if let Some(earlier) =
            earlier.as_ref().filter(|old| (old.digest, old.analysis) == (digest, analyse::VERSION))
        {
            if earlier.source != source && has_vanished(Path::new(&earlier.source)) {
                self.store.relocate(&name, &source)?;
            }
            self.report.unchanged.push(name);
            return Ok(());
        }

        match file.format.parse(&bytes).and_then(|content| analyse::analyse(&name, &content)) {
            Ok(analysis) => {
                let record =
                    Record { name: name.clone(), source, digest, analysis: analyse::VERSION };
                let document = self.embed(record, analysis, file.bytes)?;
                self.store.put(&document)?;
                let list = if earlier.is_some() {
                    &mut self.report.updated
                } else {
                    &mut self.report.added
                };
                list.push(name);
            }
            Err(cause) => {
                self.report.failed.push(DocumentError::new(&file.path, cause));
                // Its passages would cite bytes that the file no longer has.
                self.report.removed.extend(earlier.map(|earlier| earlier.name));
            }
        }
        Ok(())
    }

    /// The document's name, and what the index has under it. Where a different file has the name
    /// already, the folders above this one are put before it until it is free.
    fn identify(
        &self,
        file: &File,
        source: &str,
        digest: [u8; 32],
    ) -> Result<(String, Option<Record>), Fault> {
        if let Some(earlier) = self.store.record(source)? {
            return Ok((earlier.name.clone(), Some(earlier)));
        }
        let parts: Vec<_> = file.source.iter().map(|part| part.to_string_lossy()).collect();
        for first in (1..=parts.len().saturating_sub(file.name_parts)).rev() {
            let name = parts[first..].join("/");
            match self.store.record(&name)? {
                Some(other)
                    if other.digest != digest && !has_vanished(Path::new(&other.source)) => {}
                earlier => return Ok((name, earlier)),
            }
        }
        Ok((source.to_owned(), None))
    }

    fn embed(&mut self, record: Record, analysis: Analysis, bytes: u64) -> Result<Embedded, Fault> {
        let mentions = analysis.passages.iter().flat_map(|passage| &passage.mentions);
        let mut entities = BTreeMap::new();
        let mut texts: Vec<String> =
            analysis.passages.iter().map(analyse::Passage::text_to_embed).collect();
        let reading = self.store.begin_reading()?;
        for name in mentions.map(|mention| &mention.entity).collect::<BTreeSet<_>>() {
            match self.store.entity_vector(name)? {
                Some(vector) => _ = entities.insert(name.clone(), vector),
                None => texts.push(name.clone()),
            }
        }
        drop(reading);

        let length = |texts: &[String]| texts.iter().map(|text| text.len() as u64).sum::<u64>();
        let (work, mut worked) = (length(&texts).max(1), 0);
        let mut vectors = Vec::with_capacity(texts.len());
        for batch in texts.chunks(BATCH) {
            let done = self.done + bytes * worked / work;
            (self.on_progress)(Progress { document: &record.name, done, total: self.total });
            vectors.extend(vectors::embed(self.embedder, batch)?);
            worked += length(batch);
        }
        let passages = analysis.passages.len();
        entities.extend(texts.drain(passages..).zip(vectors.drain(passages..)));
        Ok(Embedded {
            record,
            analysis,
            embedder: self.embedder.name().to_owned(),
            vectors,
            entities,
        })
    }
}
