//! Brings the store up to date with files and folders.

mod lettering;
mod listing;
mod pictures;

pub(crate) use pictures::linked_file;

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use rustc_hash::FxHashSet;
use vlm_api::Embedder;

use listing::File;
pub(crate) use listing::Listing;

use crate::analyse::{self, Analysis};
use crate::error::{DocumentError, Unreadable};
use crate::read::{self, Reading};
use crate::store::{Embedded, Fault, Record, Store};
use crate::{Extractor, vectors};

/// How many texts are embedded between two reports of progress.
const BATCH: usize = 256;

/// How [`Index::add_with`](crate::Index::add_with) reads documents.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct AddOptions<'a> {
    /// A model that finds more entities and relations. Documents that it has not read are redone.
    pub extractor: Option<&'a Extractor<'a>>,
    /// The language of scanned pages and of the text in figures, as Tesseract names it: `eng`, `deu`, or `deu+eng` for both.
    pub ocr_language: &'a str,
}

impl Default for AddOptions<'_> {
    fn default() -> Self {
        Self { extractor: None, ocr_language: "eng" }
    }
}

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
    /// Parts of indexed documents that could not be read, each after its file's name.
    pub warnings: Vec<String>,
}

impl Report {
    /// A line for each file, and each part of a file, that was left out.
    pub fn problems(&self) -> impl Iterator<Item = String> {
        let files = self.failed.iter().chain(&self.skipped).map(ToString::to_string);
        files.chain(self.warnings.iter().cloned())
    }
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

pub(crate) fn update(
    store: &Store,
    listing: Listing,
    embedder: &dyn Embedder,
    options: &AddOptions,
    on_progress: &mut dyn FnMut(Progress),
) -> Result<Report, Fault> {
    store.expect_embedder(embedder.name(), None)?;
    let Listing { roots, mut files, report } = listing;
    let mut seen = FxHashSet::default();
    files.retain(|file| seen.insert(file.source.clone()));
    let total = files.iter().map(|file| file.bytes).sum();
    let mut update = Update { store, embedder, options, on_progress, report, done: 0, total };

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

/// Indexes Markdown that is in no file, unless the index has it already.
pub(crate) fn add_text(
    store: &Store,
    name: &str,
    text: &str,
    embedder: &dyn Embedder,
) -> Result<Result<(), DocumentError>, Fault> {
    store.expect_embedder(embedder.name(), None)?;
    let record = Record {
        name: name.to_owned(),
        source: format!("{}{name}", Record::IN_MEMORY),
        digest: blake3::hash(text.as_bytes()).into(),
        analysis: analyse::VERSION,
        extractor: None,
    };
    match store.record(name)? {
        Some(earlier) if earlier.has_file() => {
            return Ok(Err(DocumentError::new(name, Unreadable::NameTaken)));
        }
        Some(earlier) if (earlier.digest, earlier.analysis) == (record.digest, record.analysis) => {
            return Ok(Ok(()));
        }
        _ => {}
    }
    match read::text(text).and_then(|content| analyse::analyse(name, &content)) {
        Ok(analysis) => store.put(&embed(store, embedder, record, analysis, &mut |_| {})?).map(Ok),
        Err(cause) => Ok(Err(DocumentError::new(name, cause))),
    }
}

/// Whether the document's file, which has this digest, and its linked pictures are as they were.
pub(crate) fn is_current(
    store: &Store,
    record: &Record,
    file: &Path,
    digest: [u8; 32],
) -> Result<bool, Fault> {
    let is_same = |(address, digest): &(String, _)| pictures::digest(file, address) == *digest;
    Ok(record.digest == digest && store.linked_pictures(&record.name)?.iter().all(is_same))
}

fn has_vanished(source: &Path) -> bool {
    matches!(source.try_exists(), Ok(false))
}

struct Update<'a> {
    store: &'a Store,
    embedder: &'a dyn Embedder,
    options: &'a AddOptions<'a>,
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
        let extractor = self.options.extractor.map(|extractor| extractor.name().to_owned());
        if let Some(earlier) = &earlier
            && earlier.analysis == analyse::VERSION
            && (extractor.is_none() || extractor == earlier.extractor)
            && is_current(self.store, earlier, &file.path, digest)?
        {
            if earlier.source != source && has_vanished(Path::new(&earlier.source)) {
                self.store.relocate(&name, &source)?;
            }
            self.report.unchanged.push(name);
            return Ok(());
        }

        match self.read(file, &name, &bytes) {
            Ok(mut analysis) => {
                self.extract(file, &name, &mut analysis)?;
                let record = Record {
                    name: name.clone(),
                    source,
                    digest,
                    analysis: analyse::VERSION,
                    extractor,
                };
                let (store, embedder) = (self.store, self.embedder);
                let on_progress =
                    &mut |share: f64| self.report_progress(file, &name, 0.5 + share / 2.0);
                let document = embed(store, embedder, record, analysis, on_progress)?;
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

    /// Reading takes the first half of a file's share of the progress, and embedding the second.
    fn report_progress(&mut self, file: &File, document: &str, share: f64) {
        let done = self.done + (file.bytes as f64 * share) as u64;
        (self.on_progress)(Progress { document, done, total: self.total });
    }

    fn warn(&mut self, file: &File, warnings: impl IntoIterator<Item = String>) {
        let named = |warning| format!("{}: {warning}", file.path.display());
        self.report.warnings.extend(warnings.into_iter().map(named));
    }

    fn read(&mut self, file: &File, name: &str, bytes: &[u8]) -> Result<Analysis, Unreadable> {
        let ocr_language = self.options.ocr_language;
        let on_progress = &mut |share: f64| self.report_progress(file, name, share / 2.0);
        let content = file.format.parse(bytes, Reading { ocr_language, on_progress })?;
        let mut analysis = analyse::analyse(name, &content)?;
        self.warn(file, content.warnings);
        self.warn(file, pictures::load(&file.path, &mut analysis.figures));
        self.warn(file, lettering::read(&mut analysis, ocr_language));
        Ok(analysis)
    }

    fn extract(&mut self, file: &File, name: &str, analysis: &mut Analysis) -> Result<(), Fault> {
        if let Some(extractor) = self.options.extractor {
            let tally = extractor
                .enrich(analysis, &mut |share| self.report_progress(file, name, share / 2.0))?;
            self.warn(file, tally.warning());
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
                    if !other.has_file()
                        || (other.digest != digest && !has_vanished(Path::new(&other.source))) => {}
                earlier => return Ok((name, earlier)),
            }
        }
        Ok((source.to_owned(), None))
    }
}

fn embed(
    store: &Store,
    embedder: &dyn Embedder,
    record: Record,
    analysis: Analysis,
    on_progress: &mut dyn FnMut(f64),
) -> Result<Embedded, Fault> {
    let mentions = analysis.passages.iter().flat_map(|passage| &passage.mentions);
    let mut entities = BTreeMap::new();
    let mut texts: Vec<String> =
        analysis.passages.iter().map(analyse::Passage::text_to_embed).collect();
    let reading = store.begin_reading()?;
    for name in mentions.map(|mention| &mention.entity).collect::<BTreeSet<_>>() {
        match store.entity_vector(name)? {
            Some(vector) => _ = entities.insert(name.clone(), vector),
            None => texts.push(name.clone()),
        }
    }
    drop(reading);

    let length = |texts: &[String]| texts.iter().map(|text| text.len() as u64).sum::<u64>();
    let (work, mut worked) = (length(&texts).max(1), 0);
    let mut vectors = Vec::with_capacity(texts.len());
    for batch in texts.chunks(BATCH) {
        on_progress(worked as f64 / work as f64);
        vectors.extend(vectors::embed(embedder, batch)?);
        worked += length(batch);
    }
    let passages = analysis.passages.len();
    entities.extend(texts.drain(passages..).zip(vectors.drain(passages..)));
    Ok(Embedded { record, analysis, embedder: embedder.name().to_owned(), vectors, entities })
}
