//! A model writes questions, rules and a judge check them, and people get what the judge objects to.

mod fields;
mod judge;
mod letters;
mod run;
mod slot;

use std::collections::{BTreeMap, HashSet};
use std::num::NonZero;
use std::path::{Path, PathBuf};

use datasets::{Kind, Sample, Writer};
use safekeep::Journal;
use vlm_api::Vlm;

use self::letters::Letters;
use self::run::Run;
use self::slot::{Outcome, Slot};
use crate::{Candidate, Error, Material, Prompts, Store};

/// The questions for each subject, unless a count is given.
const DEFAULT_COUNT: usize = 3;
/// The candidates that a person picks from.
const CANDIDATES: usize = 4;
/// No more than this many times the wanted questions are tried.
const TRIES: usize = 4;

/// The model that writes questions, and the one that checks them. They may be the same.
#[derive(Clone, Copy)]
pub struct Author<'a> {
    writer: &'a dyn Vlm,
    judge: &'a dyn Vlm,
}

impl<'a> Author<'a> {
    /// A judge that is not the writer catches more.
    pub fn new(writer: &'a dyn Vlm, judge: &'a dyn Vlm) -> Self {
        Self { writer, judge }
    }
}

/// What is written.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct GenerateOptions {
    /// How many questions should pass every check, besides those of test papers. The default is three a subject.
    pub count: Option<usize>,
    /// The kinds of question, which take turns.
    pub kinds: Vec<Kind>,
    /// The requests and the categories.
    pub prompts: Prompts,
    /// How often a malformed field is asked for.
    pub attempts: NonZero<usize>,
    /// The same seed gives the same questions.
    pub seed: u64,
    /// How many questions are written at once.
    pub concurrency: NonZero<usize>,
    /// The [`Store`] that gets the questions to which the judge objects. The default is the output with `.review.db` for its extension.
    pub queue: Option<PathBuf>,
    /// Replace an output that a finished run wrote. Otherwise it is refused.
    pub force: bool,
}

impl Default for GenerateOptions {
    fn default() -> Self {
        Self {
            count: None,
            kinds: vec![
                Kind::SingleChoice,
                Kind::Open,
                Kind::SingleChoice,
                Kind::Open,
                Kind::MultipleChoice,
            ],
            prompts: Prompts::default(),
            attempts: NonZero::new(4).expect("it is not zero"),
            seed: 0,
            concurrency: NonZero::<usize>::MIN,
            queue: None,
            force: false,
        }
    }
}

/// Receives [`Event`]s as they happen.
pub type OnEvent<'a> = &'a mut dyn FnMut(Event);

/// Something to show while questions are written.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Event<'a> {
    /// So many of the wanted questions, or subjects, are done.
    Progress {
        /// How many are done.
        done: usize,
        /// How many are wanted.
        total: usize,
    },
    /// A subject could not be read, or the model failed on it. The others go on.
    Skipped {
        /// The subject's name.
        subject: &'a str,
        /// Why.
        reason: &'a str,
    },
}

/// What [`generate`] made.
#[derive(Clone, Debug, Default, PartialEq, serde::Serialize)]
#[non_exhaustive]
pub struct Generated {
    /// The samples in the output.
    pub samples: usize,
    /// How many of them come from test papers.
    pub from_papers: usize,
    /// How many fewer the model wrote than were wanted.
    pub missing: usize,
    /// The questions that wait for people in the queue.
    pub queued: usize,
    /// The queue, if any wait there.
    pub queue: Option<PathBuf>,
    /// The tries that gave no question, by the rule that stopped them.
    pub dropped: BTreeMap<String, usize>,
}

/// Writes samples to `out`. `author` may be `None` for material that [needs no model](Material::needs_model).
///
/// Questions are saved as they come, so a rerun after a kill goes on. If no sample is made, `out` is left as it was.
pub fn generate(
    material: &Material,
    out: impl AsRef<Path>,
    author: Option<Author>,
    options: &GenerateOptions,
    on_event: OnEvent,
) -> Result<Generated, Error> {
    let out = out.as_ref();
    let queue = options.queue.clone().unwrap_or_else(|| out.with_extension("review.db"));
    safekeep::protect_inputs([out, &queue], material.files())?;
    if !options.force {
        Journal::<Outcome>::protect_finished(out)?;
    }
    drop(Writer::create(out, None)?);
    let (mut samples, mut queued) = (material.paper_samples().to_vec(), Vec::new());
    let mut report = Generated { from_papers: samples.len(), ..Generated::default() };
    let mut journal = None;
    if material.needs_model() {
        let author =
            author.ok_or_else(|| Error::invalid("pictures, clips and documents need a model"))?;
        let (subjects, wanted) =
            (&material.subjects, options.count.unwrap_or(DEFAULT_COUNT * material.subjects.len()));
        let mut run = Run::new(author, options, out, false)?;
        // Each round spreads over all the subjects, with a subject's questions side by side.
        let slots = (0..wanted.saturating_mul(TRIES)).map(|number| Slot {
            number,
            subject: &subjects
                [(number % wanted * subjects.len() / wanted + number / wanted) % subjects.len()],
        });
        let mut letters = [Letters::new(options.seed), Letters::new(options.seed)];
        on_event(Event::Progress { done: 0, total: wanted });
        run.fill(slots, wanted, on_event, |slot, made, on_event| {
            let is_agreed = made.objection.is_none();
            let mut sample = made
                .draft(&letters[usize::from(is_agreed)].place(made))
                .onto(slot.subject.sample(slot.id()));
            made.record(&mut sample, author);
            if is_agreed { &mut samples } else { &mut queued }.push(sample);
            on_event(Event::Progress { done: samples.len() - report.from_papers, total: wanted });
            is_agreed
        })?;
        (report.missing, report.dropped, journal) =
            (wanted + report.from_papers - samples.len(), run.dropped, Some(run.journal));
    }

    if !queued.is_empty() {
        Store::open(&queue)?.add_for_revision(&queued)?;
        (report.queued, report.queue) = (queued.len(), Some(queue));
    }
    report.samples = samples.len();
    if !samples.is_empty() {
        write_all(&mut samples, out)?;
    }
    journal.map(Journal::remove).transpose()?;
    Ok(report)
}

/// Files of one name in two folders would share their ids.
fn write_all(samples: &mut [Sample], out: &Path) -> Result<u64, datasets::Error> {
    let (mut writer, mut ids) = (Writer::create(out, None)?, HashSet::new());
    for (sample, number) in samples.iter_mut().zip(1..) {
        while !ids.insert(sample.id.clone()) {
            sample.id += &format!("-{number}");
        }
        writer.write(sample)?;
    }
    writer.finish()
}

/// Adds each subject that the store lacks, with four scored candidates to pick from, and says how many that made.
pub fn propose(
    material: &Material,
    store: &mut Store,
    author: Author,
    options: &GenerateOptions,
    on_event: OnEvent,
) -> Result<usize, Error> {
    let (mut run, mut added) = (Run::new(author, options, store.path(), true)?, 0);
    for (index, subject) in material.subjects.iter().enumerate() {
        on_event(Event::Progress { done: index, total: material.subjects.len() });
        let mut sample = subject.sample(subject.name.clone());
        if store.has(&sample)? {
            continue;
        }
        let (mut candidates, mut letters) =
            (Vec::new(), Letters::new(options.seed.wrapping_add(index as u64)));
        run.recent.clear();
        let slots = (0..CANDIDATES * TRIES)
            .map(|number| Slot { number: index * CANDIDATES + number, subject });
        run.fill(slots, CANDIDATES, on_event, |_, made, _| {
            made.record(&mut sample, author);
            let checks = sample.extra["checks"].clone();
            candidates.push(Candidate {
                draft: made.draft(&letters.place(made)),
                score: made.score.unwrap_or(0.0),
                checks,
            });
            true
        })?;
        candidates.sort_by(|a, b| b.score.total_cmp(&a.score));
        if !candidates.is_empty() {
            store.add_for_picking(&sample, &candidates)?;
            added += 1;
        } else if !run.failed.contains(&subject.path) {
            on_event(Event::Skipped {
                subject: &subject.name,
                reason: "the model wrote no sound question",
            });
        }
    }
    on_event(Event::Progress { done: material.subjects.len(), total: material.subjects.len() });
    run.journal.remove()?;
    Ok(added)
}
