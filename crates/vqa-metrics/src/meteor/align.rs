//! Meteor's beam search for an alignment. It is not exact, so equal scores take equal choices,
//! down to the order of ties.

use super::matcher::{Match, Stage};

const BEAM: usize = 40;

/// Chooses matches that share no word. `matches` and the result are in the reference's order.
pub(super) fn align(matches: &[Match], candidate_length: usize) -> Vec<Match> {
    let reference_length = matches.iter().map(|found| found.reference.end).max().unwrap_or(0);
    let mut candidate_claims = vec![0_u32; candidate_length];
    let mut reference_claims = vec![0_u32; reference_length as usize];
    for found in matches {
        candidate_claims[found.candidate.range()].iter_mut().for_each(|claims| *claims += 1);
        reference_claims[found.reference.range()].iter_mut().for_each(|claims| *claims += 1);
    }
    let has_no_rival = |found: &Match| {
        let mut claims = candidate_claims[found.candidate.range()]
            .iter()
            .chain(&reference_claims[found.reference.range()]);
        claims.all(|&claims| claims == 1)
    };

    let mut beam = Beam::new(candidate_length);
    let mut remaining = matches;
    for at in 0..reference_length {
        let here = remaining.iter().take_while(|found| found.reference.start == at).count();
        let (here, later) = remaining.split_at(here);
        match here {
            [] => beam.pass(at),
            [only] if has_no_rival(only) => beam.force(only),
            _ => beam.branch(at, here),
        }
        remaining = later;
    }
    beam.best()
}

/// A partial alignment.
#[derive(Clone, Copy, Default)]
struct Path {
    /// Exactly matched words on both sides. Other matches count half their length, rounded down.
    gain: u32,
    closed_chunks: u32,
    distance: u64,
    /// Where the open chunk ends in the candidate.
    chunk_end: Option<u32>,
    /// Where the last match ends in the reference.
    reference_end: u32,
    /// The last choice, in [`Beam::choices`].
    last_choice: Option<u32>,
    /// Its row of [`Beam::used`].
    row: u32,
}

impl Path {
    /// Lower is better. The last 32 bits are left for breaking ties.
    fn rank(&self) -> u128 {
        let matches = u128::from(!self.gain & 0xFF_FFFF) << 24 | u128::from(self.closed_chunks);
        (matches << 48 | u128::from(self.distance)) << 32
    }

    fn take(&mut self, found: &Match) {
        let (ours, theirs) = (found.candidate.range().len(), found.reference.range().len());
        self.gain += if found.stage == Stage::Exact { 2 } else { (ours / 2 + theirs / 2) as u32 };
        self.closed_chunks +=
            u32::from(self.chunk_end.is_some_and(|end| end != found.candidate.start));
        self.chunk_end = Some(found.candidate.end);
        self.reference_end = found.reference.end;
    }

    /// Leaves the reference's word `at` unmatched, unless a phrase already covers it.
    fn skip(&mut self, at: u32) {
        if at >= self.reference_end {
            self.closed_chunks += u32::from(self.chunk_end.take().is_some());
        }
    }
}

struct Beam {
    /// Best first.
    paths: Vec<Path>,
    /// For each path, a row of bits: the candidate's words that it has used.
    used: Vec<u64>,
    row_length: usize,
    /// Each match that a path chose, with the choice before it.
    choices: Vec<(Match, Option<u32>)>,
    /// The matches that every path holds.
    forced: Vec<Match>,
}

/// The bits of an extension's rank that name its match. Those above them name its parent.
const MATCH_BITS: u32 = 26;

impl Beam {
    fn new(candidate_length: usize) -> Self {
        let row_length = candidate_length.div_ceil(64);
        let (paths, used) = (vec![Path::default()], vec![0; row_length]);
        Self { paths, used, row_length, choices: Vec::new(), forced: Vec::new() }
    }

    fn pass(&mut self, at: u32) {
        self.paths.iter_mut().for_each(|path| path.skip(at));
        self.paths.sort_by_key(Path::rank);
    }

    fn force(&mut self, found: &Match) {
        self.forced.push(*found);
        self.paths.iter_mut().for_each(|path| path.take(found));
        self.paths.sort_by_key(Path::rank);
    }

    /// Extends each path by each free match and by a skip, and keeps the best.
    fn branch(&mut self, at: u32, matches: &[Match]) {
        let extensions = self.best_extensions(at, matches);
        let mut paths = Vec::with_capacity(extensions.len());
        let mut used = Vec::with_capacity(extensions.len() * self.row_length);
        for (row, rank) in extensions.into_iter().enumerate() {
            let mut path = self.paths[(rank as u32 >> MATCH_BITS) as usize];
            used.extend_from_slice(self.used_by(&path));
            path.row = row as u32;
            path.distance = (rank >> 32) as u64 & ((1 << 48) - 1);
            match matches.get(rank as usize & ((1 << MATCH_BITS) - 1)) {
                Some(found) => {
                    path.take(found);
                    self.choices.push((*found, path.last_choice));
                    path.last_choice = Some(self.choices.len() as u32 - 1);
                    for word in found.candidate.range() {
                        used[row * self.row_length + word / 64] |= 1 << (word % 64);
                    }
                }
                None => path.skip(at),
            }
            paths.push(path);
        }
        (self.paths, self.used) = (paths, used);
    }

    /// The ranks of the best extensions, in order. Each names its parent and its match, where the
    /// index past the last match is the skip.
    fn best_extensions(&self, at: u32, matches: &[Match]) -> Vec<u128> {
        let mut ranks = Vec::with_capacity(4 * BEAM);
        let mut worst_kept = u128::MAX;
        for (parent, mut path) in self.paths.iter().copied().enumerate() {
            let name = |index: usize| (parent << MATCH_BITS | index) as u128;
            let used = self.used_by(&path);
            let is_used = |word: usize| used[word / 64] >> (word % 64) & 1 == 1;
            let offered = if at < path.reference_end { &[] } else { matches };
            for (index, found) in offered.iter().enumerate() {
                if found.candidate.range().any(is_used) {
                    continue;
                }
                let mut extended = path;
                extended.take(found);
                ranks.extend(Some(extended.rank() | name(index)).filter(|&rank| rank < worst_kept));
                // Meteor charges a match's distance to its later siblings instead of to itself.
                path.distance += u64::from(at.abs_diff(found.candidate.start));
            }
            path.skip(at);
            ranks.extend(Some(path.rank() | name(matches.len())).filter(|&rank| rank < worst_kept));
            if ranks.len() >= 2 * BEAM {
                worst_kept = *ranks.select_nth_unstable(BEAM - 1).1;
                ranks.truncate(BEAM);
            }
        }
        ranks.sort_unstable();
        ranks.truncate(BEAM);
        ranks
    }

    fn used_by(&self, path: &Path) -> &[u64] {
        &self.used[path.row as usize * self.row_length..][..self.row_length]
    }

    fn best(mut self) -> Vec<Match> {
        self.pass(u32::MAX);
        let mut alignment = self.forced;
        let mut choice = self.paths[0].last_choice;
        while let Some(index) = choice {
            let (found, before) = self.choices[index as usize];
            alignment.push(found);
            choice = before;
        }
        alignment.sort_unstable_by_key(|found| found.reference.start);
        alignment
    }
}
