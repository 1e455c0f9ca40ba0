//! Fills slots in waves, saves each outcome, and leaves out repeats.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::{Path, PathBuf};

use safekeep::{Digest, Journal};
use vlm_api::concurrently;

use super::slot::{Made, Outcome, Slot};
use super::{Author, Event, GenerateOptions, OnEvent, fields};
use crate::Error;
use crate::draft::are_nearly_the_same;
use crate::material::Subject;

/// A question may not repeat this many of the latest, nor any about its own subject.
const RECENT: usize = 50;

pub(super) struct Run<'a> {
    author: Author<'a>,
    options: &'a GenerateOptions,
    is_scored: bool,
    pub(super) journal: Journal<Outcome>,
    pub(super) recent: Vec<String>,
    by_subject: HashMap<&'a str, Vec<String>>,
    /// The files that are not tried again.
    pub(super) failed: HashSet<&'a PathBuf>,
    pub(super) dropped: BTreeMap<String, usize>,
}

impl<'a> Run<'a> {
    pub(super) fn new(
        author: Author<'a>,
        options: &'a GenerateOptions,
        beside: &Path,
        is_scored: bool,
    ) -> Result<Self, Error> {
        if options.kinds.is_empty() {
            return Err(Error::invalid("no kind of question is wanted"));
        }
        let identity = (author.writer.identity())
            .with_part("judge's", author.judge.identity())
            .with("seed", options.seed)
            .with("number of attempts", options.attempts)
            .with(
                "set of prompts",
                Digest::of(format!("{:?} {:?}", options.kinds, options.prompts)),
            );
        let journal = Journal::beside(beside, identity)?;
        Ok(Self {
            author,
            options,
            is_scored,
            journal,
            recent: Vec::new(),
            by_subject: HashMap::new(),
            failed: HashSet::new(),
            dropped: BTreeMap::new(),
        })
    }

    /// Gives `take` the sound questions in the slots' order, until it has counted `wanted` of them.
    pub(super) fn fill(
        &mut self,
        mut slots: impl Iterator<Item = Slot<'a>>,
        mut wanted: usize,
        on_event: OnEvent,
        mut take: impl FnMut(Slot, &Made, OnEvent) -> bool,
    ) -> Result<(), Error> {
        while wanted > 0 {
            let usable = slots.by_ref().filter(|slot| !self.failed.contains(&slot.subject.path));
            let wave: Vec<Slot> = usable.take(self.options.concurrency.get().min(wanted)).collect();
            if wave.is_empty() {
                break;
            }
            self.write(&wave, on_event)?;
            for slot in wave {
                let reason = match self.journal.get(&slot.key()) {
                    None => continue,
                    Some(Outcome::Malformed(reason)) => reason,
                    Some(Outcome::Made(made))
                        if self
                            .earlier(slot.subject)
                            .iter()
                            .any(|other| are_nearly_the_same(other, &made.written.question)) =>
                    {
                        fields::REPEATED
                    }
                    Some(Outcome::Made(made)) => {
                        self.recent.push(made.written.question.clone());
                        self.by_subject
                            .entry(&slot.subject.name)
                            .or_default()
                            .push(made.written.question.clone());
                        wanted -= usize::from(take(slot, made, on_event));
                        continue;
                    }
                };
                *self.dropped.entry(reason.to_owned()).or_default() += 1;
            }
        }
        Ok(())
    }

    /// Puts the outcomes of these slots in the journal.
    fn write(&mut self, wave: &[Slot<'a>], on_event: OnEvent) -> Result<(), Error> {
        let open = wave.iter().filter(|slot| self.journal.get(&slot.key()).is_none());
        let jobs: Vec<(Slot, Vec<String>)> = open
            .map(|&slot| (slot, self.earlier(slot.subject).into_iter().map(String::from).collect()))
            .collect();
        let (author, options, is_scored) = (self.author, self.options, self.is_scored);
        let work = |(slot, earlier): (Slot<'a>, Vec<String>)| {
            (
                slot,
                slot.fill(
                    author,
                    options,
                    &Vec::from_iter(earlier.iter().map(String::as_str)),
                    is_scored,
                ),
            )
        };
        concurrently(jobs.into_iter(), options.concurrency, work, |(slot, outcome)| match outcome {
            Ok(outcome) => Ok(self.journal.add(slot.key(), outcome)?),
            Err(Error::Model(
                error @ (vlm_api::Error::Image(_)
                | vlm_api::Error::Video(_)
                | vlm_api::Error::PromptTooLong { .. }),
            )) => {
                if self.failed.insert(&slot.subject.path) {
                    on_event(Event::Skipped {
                        subject: &slot.subject.name,
                        reason: &error.to_string(),
                    });
                }
                Ok(())
            }
            // The model itself fails, and would on every other subject.
            Err(error) => Err(error),
        })
    }

    fn earlier(&self, subject: &Subject) -> Vec<&str> {
        let own = self.by_subject.get(&subject.name[..]).into_iter().flatten();
        self.recent.iter().rev().take(RECENT).chain(own).map(String::as_str).collect()
    }
}
