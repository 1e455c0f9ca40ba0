//! Divides a dataset so that nothing in a test part has been seen in training.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use safekeep::Replacement;
use serde::Serialize;

use crate::identity::Identities;
use crate::{Error, Event, ReadOptions, Writer};

/// Training comes first: it takes whatever the others leave.
const NAMES: [&str; 3] = ["train", "validation", "test"];

/// How to divide a dataset.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct SplitOptions {
    /// The share of samples to aim for in `validation.jsonl`. By default there is none.
    pub validation: f64,
    /// The share of samples to aim for in `test.jsonl`: 0.2 by default.
    pub test: f64,
    /// The same seed gives the same parts, on any machine.
    pub seed: u64,
    /// Replace the parts of an earlier split. Otherwise they are refused.
    pub force: bool,
}

impl Default for SplitOptions {
    fn default() -> Self {
        Self { validation: 0.0, test: 0.2, seed: 0, force: false }
    }
}

/// What [`split`] did.
#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct Split {
    /// The files written.
    pub parts: Vec<Part>,
    /// The bad records left out.
    pub skipped: u64,
}

/// One file of a [`Split`].
#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct Part {
    /// `train`, `validation` or `test`.
    pub name: &'static str,
    /// The file.
    pub path: PathBuf,
    /// The samples in it.
    pub samples: u64,
    /// The groups that they form.
    pub groups: u64,
}

/// Samples that stay together.
struct Group {
    members: Vec<usize>,
    /// The least of the members' seeded hashes. It does not depend on the order of the records.
    rank: [u8; 32],
}

/// Writes `train.jsonl`, `test.jsonl` and perhaps `validation.jsonl` into the folder `out`.
///
/// Samples that share a scene, a picture, a video or their whole question go to the same part,
/// so the shares are met only as nearly as whole groups allow. All the parts are written, or none.
pub fn split(
    path: &Path,
    reading: &ReadOptions,
    out: &Path,
    options: &SplitOptions,
    on_event: &mut dyn FnMut(Event),
) -> Result<Split, Error> {
    let shares = [1.0 - options.validation - options.test, options.validation, options.test];
    if !(shares[0] > 0.0 && shares[0] < 1.0 && shares.iter().all(|share| *share >= 0.0)) {
        let reason = "the test and validation shares must add up to more than 0 and less than 1";
        return Err(Error::file(path, reason));
    }
    let files = NAMES.map(|name| out.join(format!("{name}.jsonl")));
    safekeep::protect_inputs(&files, crate::files(path, reading))?;
    for (file, share) in files.iter().zip(shares) {
        if share == 0.0 && file.exists() {
            let reason = "it is left from another split and would overlap this one; remove it";
            return Err(Error::file(file, reason));
        }
    }
    if !options.force {
        files.iter().try_for_each(|file| safekeep::protect_existing(file))?;
    }

    let (groups, skipped) = find_groups(path, reading, options.seed, on_event)?;
    let wanted = shares.iter().filter(|share| **share > 0.0).count();
    if groups.len() < wanted {
        let reason = format!(
            "{wanted} parts need as many groups of samples that share no scene or picture, \
             and it has {}",
            groups.len()
        );
        return Err(Error::file(path, reason));
    }
    let part_of_group = assign(&groups, shares);

    let mut part_of_sample = vec![0; groups.iter().map(|group| group.members.len()).sum()];
    for (group, &part) in groups.iter().zip(&part_of_group) {
        group.members.iter().for_each(|&member| part_of_sample[member] = part);
    }
    let mut writers = Vec::new();
    for part in (0..NAMES.len()).filter(|&part| shares[part] > 0.0) {
        writers.push((part, Writer::create(&files[part], None)?));
    }
    for (sample, part) in crate::open(path, reading)?.flatten().zip(part_of_sample) {
        on_event(Event::Progress);
        for (_, writer) in writers.iter_mut().filter(|(own, _)| *own == part) {
            writer.write(&sample)?;
        }
    }

    let (mut parts, mut replacement) = (Vec::new(), Replacement::default());
    for (part, writer) in writers {
        let groups = part_of_group.iter().filter(|&&own| own == part).count() as u64;
        let (name, path) = (NAMES[part], files[part].clone());
        parts.push(Part { name, path, samples: writer.stage(&mut replacement)?, groups });
    }
    replacement.commit()?;
    Ok(Split { parts, skipped })
}

/// The groups in the seed's order, and the number of bad records.
fn find_groups(
    path: &Path,
    reading: &ReadOptions,
    seed: u64,
    on_event: &mut dyn FnMut(Event),
) -> Result<(Vec<Group>, u64), Error> {
    let mut identities = Identities::default();
    let mut first_with_tie = HashMap::new();
    let mut leaders = Vec::new();
    let mut ranks = Vec::new();
    let skipped = crate::open(path, reading)?.visit(on_event, |sample| {
        let position = leaders.len();
        leaders.push(position);
        for tie in identities.of(&sample).ties {
            let first = *first_with_tie.entry(tie).or_insert(position);
            let (theirs, ours) = (leader(&mut leaders, first), leader(&mut leaders, position));
            leaders[ours] = theirs;
        }
        let name = sample.scene.unwrap_or(sample.id);
        ranks.push(*blake3::hash(format!("{seed} {name}").as_bytes()).as_bytes());
        Ok(())
    })?;

    let mut groups = HashMap::new();
    for (position, rank) in ranks.into_iter().enumerate() {
        let empty = Group { members: Vec::new(), rank };
        let group = groups.entry(leader(&mut leaders, position)).or_insert(empty);
        group.members.push(position);
        group.rank = group.rank.min(rank);
    }
    let mut groups: Vec<_> = groups.into_values().collect();
    groups.sort_by_key(|group| (group.rank, group.members[0]));
    Ok((groups, skipped))
}

/// The sample that stands for a group, in a disjoint-set forest.
fn leader(leaders: &mut [usize], mut sample: usize) -> usize {
    while leaders[sample] != sample {
        leaders[sample] = leaders[leaders[sample]];
        sample = leaders[sample];
    }
    sample
}

/// The part that each group goes to. Every part with a share gets at least one group.
fn assign(groups: &[Group], shares: [f64; 3]) -> Vec<usize> {
    const TRAIN: usize = 0;
    let size = |group: usize| groups[group].members.len();
    let total: usize = (0..groups.len()).map(size).sum();
    let mut parts = vec![TRAIN; groups.len()];

    // Test goes first, so that adding a validation part leaves it as it was.
    let held_out: Vec<_> = (1..shares.len()).rev().filter(|&part| shares[part] > 0.0).collect();
    for (done, &part) in held_out.iter().enumerate() {
        let to_leave = held_out.len() - done;
        let free: Vec<_> = (0..groups.len()).filter(|&group| parts[group] == TRAIN).collect();
        let mut lacking = shares[part] * total as f64;
        let mut taken = Vec::new();
        for &group in &free {
            let comes_nearer = (size(group) as f64) < 2.0 * lacking;
            if comes_nearer && free.len() - taken.len() > to_leave {
                lacking -= size(group) as f64;
                taken.push(group);
            }
        }
        if taken.is_empty() {
            taken.extend(free.into_iter().min_by_key(|&group| size(group)));
        }
        taken.into_iter().for_each(|group| parts[group] = part);
    }
    parts
}
