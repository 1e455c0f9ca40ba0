//! Brings the store up to date with files and folders.

mod departures;
mod lettering;
mod listing;
mod pictures;
mod unused;

use std::cell::OnceCell;
use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use rustc_hash::FxHashSet;
use vlm_api::Embedder;

use listing::File;
pub(crate) use listing::Listing;
pub(crate) use pictures::Links;

use crate::analyse::{self, Analysis};
use crate::error::{DocumentError, Unreadable};
use crate::read::{self, Format, Ocr, Reading};
use crate::store::{Embedded, Fault, Record, Source, Store, name_from};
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
    /// The documents whose files have been deleted, or hold no text any more.
    pub removed: Vec<String>,
    /// The files that could not be read, and folders that look unmounted. What the index had of them is kept.
    pub failed: Vec<DocumentError>,
    /// Documents inside a folder whose format has no reader, and symbolic links that lead out of it.
    pub skipped: Vec<DocumentError>,
    /// Parts of indexed documents that could not be read, each after its file's name.
    pub warnings: Vec<String>,
    /// A line for the pictures in a folder that no document shows, and one for its files of other kinds.
    pub unused: Vec<String>,
}

impl Report {
    /// A line for each file, and each part of a file, that was left out.
    pub fn problems(&self) -> impl Iterator<Item = String> {
        let files = self.failed.iter().chain(&self.skipped).map(ToString::to_string);
        files.chain(self.warnings.iter().chain(&self.unused).cloned())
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
    mut listing: Listing,
    embedder: &dyn Embedder,
    options: &AddOptions,
    on_progress: &mut dyn FnMut(Progress),
) -> Result<Report, Fault> {
    store.expect_embedder(embedder, None)?;
    departures::follow_moves(store, &listing)?;
    let gone = departures::find_deleted(store, &mut listing)?;
    if !gone.is_empty() {
        store.delete(&gone)?;
    }

    let (folders, Listing { files, pictures, others, report, .. }) = (listing.folders(), listing);
    let total = files.iter().map(|file| file.bytes).sum();
    let has_ocr = OnceCell::new();
    let mut update = Update {
        store,
        embedder,
        options,
        folders: &folders,
        has_ocr,
        on_progress,
        report,
        done: 0,
        total,
    };
    for file in &files {
        update.file(file)?;
        update.done += file.bytes;
    }

    let mut report = update.report;
    if !report.updated.is_empty() || !report.removed.is_empty() {
        store.delete(&report.removed)?;
    }
    report.removed.extend(gone);
    let mut linked = FxHashSet::default();
    for file in &files {
        let Some(record) = store.record_of(&Source::File(file.source.clone()))? else { continue };
        let links = Links { document: &file.path, within: &folders };
        let addresses = store.linked_pictures(&record.name)?;
        linked.extend(
            addresses.iter().filter_map(|(address, _)| links.path(address)?.canonicalize().ok()),
        );
    }
    report.unused = unused::warnings(pictures, others, &linked);
    Ok(report)
}

/// Indexes Markdown that is in no file, unless the index has it already.
pub(crate) fn add_text(
    store: &Store,
    name: &str,
    text: &str,
    embedder: &dyn Embedder,
) -> Result<Result<(), DocumentError>, Fault> {
    store.expect_embedder(embedder, None)?;
    let record = Record {
        name: name.to_owned(),
        source: Source::Memory(name.to_owned()),
        digest: blake3::hash(text.as_bytes()).into(),
        analysis: analyse::VERSION,
        extractor: None,
        ocr_language: None,
    };
    match store.record_named(name)? {
        Some(earlier) if earlier.source != record.source => {
            return Ok(Err(DocumentError::new(name, Unreadable::NameTaken)));
        }
        Some(earlier) if (earlier.digest, earlier.analysis) == (record.digest, record.analysis) => {
            return Ok(Ok(()));
        }
        _ => {}
    }
    match read::text(text).and_then(|content| analyse::analyse(name, &content)) {
        Ok(analysis) => {
            store.put(&embed(store, embedder, record, analysis, &mut |_| {})?, embedder).map(Ok)
        }
        Err(cause) => Ok(Err(DocumentError::new(name, cause))),
    }
}

/// Whether the document's file, which has this digest, and its linked pictures are as they were.
pub(crate) fn is_current(
    store: &Store,
    record: &Record,
    links: Links,
    digest: [u8; 32],
) -> Result<bool, Fault> {
    let is_same = |(address, digest): &(String, _)| links.digest(address) == *digest;
    Ok(record.digest == digest && store.linked_pictures(&record.name)?.iter().all(is_same))
}

/// Whether a document has changed or gone, where the folders that it was added with are not known.
pub(crate) fn is_stale(store: &Store, record: &Record) -> Result<bool, Fault> {
    let Some(document) = record.source.file() else { return Ok(false) };
    let (anywhere, beside) =
        (document.ancestors().last().map(PathBuf::from), document.with_file_name(""));
    // A picture that the index lacks may have been left out for lying outside them.
    let has_changed = |(address, digest): &(String, Option<_>)| {
        let within =
            if digest.is_some() { anywhere.as_slice() } else { std::slice::from_ref(&beside) };
        Links { document, within }.digest(address) != *digest
    };
    let is_same = read::file(document).is_ok_and(|bytes| blake3::hash(&bytes) == record.digest);
    Ok(!is_same || store.linked_pictures(&record.name)?.iter().any(has_changed))
}

struct Update<'a> {
    store: &'a Store,
    embedder: &'a dyn Embedder,
    options: &'a AddOptions<'a>,
    /// Where links may lead.
    folders: &'a [PathBuf],
    has_ocr: OnceCell<bool>,
    on_progress: &'a mut dyn FnMut(Progress),
    report: Report,
    done: u64,
    total: u64,
}

impl<'a> Update<'a> {
    fn file(&mut self, file: &File) -> Result<(), Fault> {
        let source = Source::File(file.source.clone());
        let earlier = self.store.record_of(&source)?;
        let bytes = match read::file(&file.path) {
            Ok(bytes) => bytes,
            Err(cause) => {
                self.fail(file, earlier, cause);
                return Ok(());
            }
        };
        let digest = *blake3::hash(&bytes).as_bytes();
        let extractor = self.options.extractor.map(|extractor| extractor.digest().to_string());
        if let Some(earlier) = &earlier
            && earlier.analysis == analyse::VERSION
            && (extractor.is_none() || extractor == earlier.extractor)
            && is_current(self.store, earlier, self.links(file), digest)?
            && !self.wants_ocr_again(file, earlier)
        {
            self.report.unchanged.push(earlier.name.clone());
            return Ok(());
        }

        let name = match &earlier {
            Some(earlier) => earlier.name.clone(),
            None => self.free_name(file)?,
        };
        let (ocr, warnings) = (Ocr::new(self.options.ocr_language), self.report.warnings.len());
        let mut analysis = match self.read(file, &name, &bytes, &ocr) {
            Ok(analysis) => analysis,
            Err(cause) => {
                self.fail(file, earlier, cause);
                return Ok(());
            }
        };
        // Reading the same file again must not cost it pages.
        let lost_pages = file.format == Format::Pdf
            && self.report.warnings.len() > warnings
            && ocr.outcome().is_some_and(|language| language.is_empty());
        if lost_pages && earlier.as_ref().is_some_and(|earlier| earlier.digest == digest) {
            self.warn(file, ["the index keeps its earlier text".to_owned()]);
            self.report.unchanged.push(name);
            return Ok(());
        }
        self.warn(file, lettering::read(&mut analysis, &ocr));
        self.extract(file, &name, &mut analysis)?;

        let ocr_language = ocr.outcome();
        let record = Record {
            name: name.clone(),
            source,
            digest,
            analysis: analyse::VERSION,
            extractor,
            ocr_language,
        };
        let (store, embedder) = (self.store, self.embedder);
        let on_progress = &mut |share: f64| self.report_progress(file, &name, 0.5 + share / 2.0);
        store.put(&embed(store, embedder, record, analysis, on_progress)?, embedder)?;
        if earlier.is_some() { &mut self.report.updated } else { &mut self.report.added }
            .push(name);
        Ok(())
    }

    /// Only a file that is known to hold no text loses its document. Any other fault may pass.
    fn fail(&mut self, file: &File, earlier: Option<Record>, mut cause: Unreadable) {
        match (earlier, &cause) {
            (Some(earlier), Unreadable::NoText) => self.report.removed.push(earlier.name),
            (Some(_), _) => cause = Unreadable::KeptEarlier(cause.into()),
            (None, _) => {}
        }
        self.report.failed.push(DocumentError::new(&file.path, cause));
    }

    /// Whether a document was recognised in another language, or not at all, and now can be.
    fn wants_ocr_again(&mut self, file: &File, earlier: &Record) -> bool {
        let wanted = self.options.ocr_language;
        let Some(used) = earlier.ocr_language.as_ref().filter(|used| *used != wanted) else {
            return false;
        };
        let is_available = *self.has_ocr.get_or_init(|| Ocr::new(wanted).is_available());
        if !is_available && !used.is_empty() {
            self.warn(file, [format!("it stays as it was read in {used}, since Tesseract is not installed with {wanted}")]);
        }
        is_available
    }

    fn links<'f>(&self, file: &'f File) -> Links<'f>
    where
        'a: 'f,
    {
        Links { document: &file.path, within: self.folders }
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

    fn read(
        &mut self,
        file: &File,
        name: &str,
        bytes: &[u8],
        ocr: &Ocr,
    ) -> Result<Analysis, Unreadable> {
        let on_progress = &mut |share: f64| self.report_progress(file, name, share / 2.0);
        let content = file.format.parse(bytes, Reading { ocr, on_progress })?;
        let mut analysis = analyse::analyse(name, &content)?;
        self.warn(file, content.warnings);
        self.warn(file, self.links(file).load(&mut analysis.figures));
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

    /// Where another document has the name already, the folders above this one are put before it until it is free.
    fn free_name(&self, file: &File) -> Result<String, Fault> {
        let parts: Vec<_> = file.source.iter().collect();
        for first in (1..=parts.len().saturating_sub(file.name_parts)).rev() {
            let name = name_from(&parts[first..]);
            // Another writer may have added this very file meanwhile.
            let is_own = |record: Record| record.source.file() == Some(file.source.as_path());
            if self.store.record_named(&name)?.is_none_or(is_own) {
                return Ok(name);
            }
        }
        Ok(name_from(&parts))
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
        vectors.extend(vectors::embed(embedder, vectors::Role::Document, batch)?);
        worked += length(batch);
    }
    let passages = analysis.passages.len();
    entities.extend(texts.drain(passages..).zip(vectors.drain(passages..)));
    Ok(Embedded { record, analysis, vectors, entities })
}
