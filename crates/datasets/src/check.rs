//! Finds what would spoil a training run or a score.

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::fmt;
use std::path::Path;

use blake3::Hash;
use serde::Serialize;

use crate::error::quoted;
use crate::identity::{Identities, Tie, plain};
use crate::{Error, Event, Place, ReadOptions, Sample};

/// What [`check`] found.
#[derive(Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Report {
    /// The samples that could be read.
    pub samples: u64,
    /// How many problems there are of each kind.
    pub counts: BTreeMap<ProblemKind, u64>,
    /// The problems, file by file.
    pub problems: Vec<Problem>,
}

/// One thing to mend.
#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct Problem {
    /// What sort of problem it is.
    pub kind: ProblemKind,
    /// The sample that has it, if one could be made out.
    pub id: Option<String>,
    /// The file, the place and the cause.
    pub message: String,
}

/// A sort of [`Problem`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ProblemKind {
    /// A record or a file cannot be read.
    Unreadable,
    /// A picture or a video is missing, empty or no picture. Each file is reported once.
    MissingPicture,
    /// An answer is not among the options.
    AnswerOutsideOptions,
    /// A sample has no answer, though others of its split have.
    MissingAnswer,
    /// Two options say the same, or there is only one.
    PoorOptions,
    /// Two samples of one file have the same id.
    RepeatedId,
    /// Two samples of one split have the same question, options and pictures.
    RepeatedSample,
    /// A scene, a picture or a sample is in two splits. Each is reported once.
    Leak,
}

impl fmt::Display for ProblemKind {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::Unreadable => "unreadable records",
            Self::MissingPicture => "missing pictures",
            Self::AnswerOutsideOptions => "answers outside the options",
            Self::MissingAnswer => "missing answers",
            Self::PoorOptions => "repeated or lone options",
            Self::RepeatedId => "repeated ids",
            Self::RepeatedSample => "repeated samples",
            Self::Leak => "leaks between splits",
        })
    }
}

/// Checks the splits of one dataset, each by itself and against the others.
///
/// Each path is a split. Given one path, its samples' `split` keys tell the splits apart.
/// Pictures are compared by content, but are not decoded.
pub fn check(
    paths: &[impl AsRef<Path>],
    options: &ReadOptions,
    on_event: &mut dyn FnMut(Event),
) -> Report {
    let mut checker = Checker { splits_are_files: paths.len() > 1, ..Checker::default() };
    for (file, path) in paths.iter().enumerate() {
        match crate::open(path, options) {
            Err(error) => checker.add_error(error),
            Ok(mut samples) => {
                while let Some(item) = samples.next() {
                    on_event(Event::Progress);
                    match (item, samples.place()) {
                        (Ok(sample), Some(place)) => checker.add_sample(&sample, place, file),
                        (Ok(_), None) => unreachable!("a sample has a place"),
                        (Err(error), _) => checker.add_error(error),
                    }
                }
                samples.warnings().iter().for_each(|warning| on_event(Event::Warning(warning)));
            }
        }
        checker.end_file();
    }
    checker.report
}

#[derive(Default)]
struct Checker {
    report: Report,
    identities: Identities,
    splits_are_files: bool,
    split_numbers: HashMap<String, usize>,
    /// Where each tie was first seen: the split and the place.
    ties: HashMap<Tie, (usize, Place)>,
    reported_leaks: HashSet<(Tie, usize)>,
    file: FileState,
}

/// What is compared within one file only.
#[derive(Default)]
struct FileState {
    ids: HashMap<String, Place>,
    /// The first place of each content in each split, and a hash of its answers there.
    contents: HashMap<(usize, Hash), (Place, Hash)>,
    answered_splits: HashSet<usize>,
    unanswered: Vec<(usize, String, Place)>,
}

impl Checker {
    fn add_error(&mut self, error: Error) {
        let message = error.to_string();
        self.report.add(match error {
            Error::Answer { id, .. } => {
                Problem { kind: ProblemKind::AnswerOutsideOptions, id: Some(id), message }
            }
            _ => Problem { kind: ProblemKind::Unreadable, id: None, message },
        });
    }

    fn add_sample(&mut self, sample: &Sample, place: &Place, file: usize) {
        let split = if self.splits_are_files { file } else { self.split_number(sample) };
        let identity = self.identities.of(sample);
        let found = [
            (ProblemKind::PoorOptions, poor_options(sample)),
            (ProblemKind::RepeatedId, self.file.repeated_id(sample, place)),
            (ProblemKind::RepeatedSample, self.file.repeat(sample, place, split, identity.content)),
            (ProblemKind::Leak, self.leak(identity.ties, place, split)),
        ];
        let faults = identity.faults.into_iter().map(|fault| (ProblemKind::MissingPicture, fault));
        let found = found.into_iter().filter_map(|(kind, cause)| Some((kind, cause?)));
        for (kind, cause) in faults.chain(found) {
            self.report.add(Problem::new(kind, &sample.id, place, &cause));
        }

        self.report.samples += 1;
        if sample.answers.is_empty() {
            self.file.unanswered.push((split, sample.id.clone(), place.clone()));
        } else {
            self.file.answered_splits.insert(split);
        }
    }

    fn split_number(&mut self, sample: &Sample) -> usize {
        let name = sample.extra.get("split").map(|name| plain(&name.to_string()));
        let next = self.split_numbers.len();
        *self.split_numbers.entry(name.unwrap_or_default()).or_insert(next)
    }

    /// Names the sample's first tie to another split, unless that has been reported already.
    fn leak(&mut self, ties: Vec<Tie>, place: &Place, split: usize) -> Option<String> {
        let mut cause = None;
        let mut has_leaked = false;
        for tie in ties {
            let (first_split, first) =
                self.ties.entry(tie.clone()).or_insert_with(|| (split, place.clone()));
            if *first_split == split {
                continue;
            }
            let what = match &tie {
                Tie::Scene(scene) => format!("its scene {}", quoted(scene)),
                Tie::Media(_) => "its picture or video".to_owned(),
                Tie::Content(_) => "the same question".to_owned(),
            };
            if self.reported_leaks.insert((tie, split)) && !has_leaked {
                cause = Some(format!("{what} is in another split too, at {first}"));
            }
            has_leaked = true;
        }
        cause
    }

    /// A split with no answers at all has them withheld, which is no fault.
    fn end_file(&mut self) {
        let file = std::mem::take(&mut self.file);
        for (split, id, place) in file.unanswered {
            if file.answered_splits.contains(&split) {
                let kind = ProblemKind::MissingAnswer;
                self.report.add(Problem::new(kind, &id, &place, "it has no answer"));
            }
        }
    }
}

impl FileState {
    fn repeated_id(&mut self, sample: &Sample, place: &Place) -> Option<String> {
        match self.ids.entry(sample.id.clone()) {
            Entry::Occupied(first) => Some(format!("its id is repeated from {}", first.get())),
            Entry::Vacant(entry) => {
                entry.insert(place.clone());
                None
            }
        }
    }

    fn repeat(
        &mut self,
        sample: &Sample,
        place: &Place,
        split: usize,
        content: Hash,
    ) -> Option<String> {
        let answers = answers_hash(sample);
        match self.contents.entry((split, content)) {
            Entry::Occupied(entry) => {
                let (first, first_answers) = entry.get();
                let how = if *first_answers == answers { "" } else { ", with another answer" };
                Some(format!("it repeats the question at {first}{how}"))
            }
            Entry::Vacant(entry) => {
                entry.insert((place.clone(), answers));
                None
            }
        }
    }
}

/// By the right options' texts, as a repeat may have its options in another order.
fn answers_hash(sample: &Sample) -> Hash {
    let mut texts: Vec<_> = if sample.options.is_empty() {
        sample.answers.iter().map(|answer| plain(answer)).collect()
    } else {
        sample.right_options().into_iter().map(|right| plain(&sample.options[right])).collect()
    };
    texts.sort();
    blake3::hash(texts.join("\n").as_bytes())
}

fn poor_options(sample: &Sample) -> Option<String> {
    if sample.options.len() == 1 {
        return Some("it has only one option".to_owned());
    }
    let mut seen = HashSet::new();
    let repeated = sample.options.iter().find(|option| !seen.insert(plain(option)))?;
    Some(format!("the option {} is there twice", quoted(repeated)))
}

impl Problem {
    fn new(kind: ProblemKind, id: &str, place: &Place, cause: &str) -> Self {
        let message = format!("{place}: sample {}: {cause}", quoted(id));
        Self { kind, id: Some(id.to_owned()), message }
    }
}

impl Report {
    fn add(&mut self, problem: Problem) {
        *self.counts.entry(problem.kind).or_default() += 1;
        self.problems.push(problem);
    }
}
