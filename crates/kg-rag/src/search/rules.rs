//! Makes the best passages whole. A sentence alone loses who it is for, and when it does not hold.

use std::collections::BTreeSet;
use std::iter::successors;

use super::texts::{Piece, Texts};
use super::{Rule, cells};
use crate::config::{Tokens, Words};
use crate::words::{self, Term};

pub(super) const MAX_RULES: usize = 16;
/// How many words a rule may grow to with its neighbours, then with the items of its list, and then
/// with its exceptions.
const WORDS_WITH_NEIGHBOURS: usize = 70;
const WORDS_WITH_ITEMS: usize = 100;
const WORDS_WITH_EXCEPTIONS: usize = 150;

pub(super) struct Rules<'a> {
    pub texts: &'a Texts<'a>,
    pub words: &'a Words,
    /// The terms of the question.
    pub asked: &'a [Term],
    /// How well each passage matches the query.
    pub scores: &'a [f32],
    pub budget: usize,
}

/// The passages of one rule, as it grows.
#[derive(Default)]
struct Extent {
    passages: BTreeSet<usize>,
    words: usize,
    budget_used: usize,
}

impl Rules<'_> {
    /// The rules around the best passages. `seen` is the caption of a figure that the pictures show.
    pub(super) fn around(&self, ranked: &[(usize, f32)], seen: Option<usize>) -> Vec<Rule> {
        let corpus = self.texts.corpus;
        let mut extents: Vec<(usize, f32, BTreeSet<usize>)> = Vec::new();
        for &(hit, score) in ranked.iter().filter(|&&(hit, _)| corpus.passages[hit].searchable) {
            if extents.len() == MAX_RULES {
                break;
            }
            if extents.iter().all(|(.., passages)| !passages.contains(&hit)) {
                let passages = self.extent(hit);
                extents.extend((!passages.is_empty()).then_some((hit, score, passages)));
            }
        }

        let mut rules = Vec::new();
        for (hit, score, passages) in &extents {
            let piece = |&number: &usize| {
                let prose = cells::prose(self.texts, number, self.asked);
                Piece { number, score: *score, with_gap: false, prose }
            };
            let pieces: Vec<Piece> = passages.iter().map(piece).collect();
            let first = pieces.iter().find(|piece| !piece.prose.is_empty());
            let cited: BTreeSet<usize> = passages
                .iter()
                .flat_map(|&passage| corpus.graph.chunks_cited_by(passage))
                .collect();
            let mut rule = Rule {
                text: self.texts.prose(&pieces),
                passages: self.texts.cite(&pieces),
                subject: self
                    .texts
                    .get(first.map_or(*hit, |piece| piece.number))
                    .context
                    .to_string(),
                share: score / extents[0].1,
                coverage: None,
                refers_to: (0..extents.len())
                    .filter(|&other| cited.contains(&corpus.passages[extents[other].0].chunk))
                    .collect(),
                is_row: cells::is_row_of_figures(self.texts, *hit),
                is_seen: seen.is_some_and(|seen| passages.contains(&seen)),
            };
            let terms = words::terms(&rule.statement());
            rule.coverage =
                Some(corpus.passage_lexicon.share(self.asked, |term| terms.contains(&term)));
            rules.push(rule);
        }
        rules
    }

    /// Empty if not even the hit and its lead-ins fit the budget.
    fn extent(&self, hit: usize) -> BTreeSet<usize> {
        let passages = &self.texts.corpus.passages;
        let mut extent = Extent::default();
        let with_leads: Vec<usize> = successors(Some(hit), |&item| passages[item].lead).collect();
        if !self.take(&mut extent, &with_leads, usize::MAX) {
            return BTreeSet::new();
        }

        // What follows a sentence qualifies it more often than what comes before.
        let (mut first, mut last) = (hit, hit);
        for forwards in [true, false, true, true, false] {
            let (next, joint) =
                if forwards { (last + 1, last + 1) } else { (first.wrapping_sub(1), first) };
            if self.texts.continues(joint) && self.take(&mut extent, &[next], WORDS_WITH_NEIGHBOURS)
            {
                (first, last) = (first.min(next), last.max(next));
            }
        }
        if let Some(lead) = passages[hit].lead.filter(|&lead| passages[lead].searchable) {
            self.take(&mut extent, &self.items(lead), WORDS_WITH_NEIGHBOURS);
        }
        self.take_items(&mut extent, last, WORDS_WITH_ITEMS);
        for exception in self.exceptions(hit, last) {
            if self.take(&mut extent, &[exception], WORDS_WITH_EXCEPTIONS) {
                self.take_items(&mut extent, exception, WORDS_WITH_EXCEPTIONS);
            }
        }
        for note in cells::notes(self.texts, hit, self.asked) {
            self.take(&mut extent, &[note], WORDS_WITH_EXCEPTIONS);
        }
        if let Some(row) = cells::usual_row(self.texts, hit, self.asked) {
            let with_notes = [vec![row], cells::notes(self.texts, row, self.asked)].concat();
            self.take(&mut extent, &with_notes, WORDS_WITH_EXCEPTIONS);
        }
        extent.passages
    }

    /// Takes all of the passages, if the rule then has at most `limit` words and fits the budget.
    fn take(&self, extent: &mut Extent, passages: &[usize], limit: usize) -> bool {
        let (mut words, mut budget_used) = (extent.words, extent.budget_used);
        for &passage in passages.iter().filter(|passage| !extent.passages.contains(passage)) {
            words += words::count(&cells::prose(self.texts, passage, self.asked));
            budget_used += self.texts.corpus.passages[passage].words;
            if words > limit || budget_used > self.budget {
                return false;
            }
        }
        extent.passages.extend(passages);
        (extent.words, extent.budget_used) = (words, budget_used);
        true
    }

    /// Takes the items of the list that `lead` opens, the best matches first.
    fn take_items(&self, extent: &mut Extent, lead: usize, limit: usize) {
        let mut items = self.items(lead);
        items.sort_by(|&a, &b| self.scores[b].total_cmp(&self.scores[a]));
        for item in items {
            // An item's later sentence, or a nested item, is misread without what it follows.
            let mut whole = vec![item];
            while let Some(&first) = whole.last().filter(|&&first| first > lead + 1)
                && self.texts.continues(first)
            {
                whole.push(first - 1);
            }
            whole.extend(self.leads(item).take_while(|&outer| outer != lead));
            self.take(extent, &whole, limit);
        }
    }

    fn leads(&self, item: usize) -> impl Iterator<Item = usize> {
        let passages = &self.texts.corpus.passages;
        successors(passages[item].lead, |&lead| passages[lead].lead)
    }

    /// The passages of the list that `lead` opens, at any depth.
    fn items(&self, lead: usize) -> Vec<usize> {
        let after = lead + 1..self.texts.corpus.chunk_of(lead).passages.end;
        after.take_while(|&item| self.leads(item).any(|outer| outer == lead)).collect()
    }

    /// The passages that qualify `hit`. They follow `last`, or the paragraph or the list that it is in.
    pub(super) fn exceptions(&self, hit: usize, last: usize) -> Vec<usize> {
        let corpus = self.texts.corpus;
        let end = corpus.chunk_of(hit).passages.end;
        let after_list = |lead: usize| self.items(lead).last().map_or(lead, |&item| item) + 1;
        let mut after_paragraph = last + 1;
        while after_paragraph < end && self.texts.continues(after_paragraph) {
            after_paragraph += 1;
        }
        let mut starts = vec![last + 1, after_list(after_paragraph - 1)];
        starts.extend(self.leads(hit).map(after_list));

        let mut exceptions = Vec::new();
        for start in starts {
            for passage in start..end {
                let is_other_item =
                    corpus.passages[passage].lead.is_some() && !self.texts.continues(passage);
                let tokens = Tokens::new(&self.texts.get(passage).prose);
                let qualifies = self.words.exception_starts.start(&tokens)
                    || self.words.exceptions.occur_in(&tokens);
                if is_other_item || !qualifies || exceptions.contains(&passage) {
                    break;
                }
                exceptions.push(passage);
            }
        }
        exceptions
    }
}
