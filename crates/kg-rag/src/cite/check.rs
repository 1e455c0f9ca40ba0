//! Checks each sentence that a model wrote against the rules that it was given.
//!
//! The check compares words, so it errs towards failing a sentence. That costs little, since the rule's
//! own words then stand in its place.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use regex::Regex;
use unicode_segmentation::UnicodeSegmentation;

use super::parties;
use super::quantities::{self, Quantity};
use crate::Rule;
use crate::config::{Config, Tokens};
use crate::words::{self, Term};

/// Citations such as "[1]" or "[1, 2]", with any end of a sentence before them.
static CITATIONS: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"([.!?]?)((?:[ \t]*\[\d{1,2}(?:, ?\d{1,2})*\])+)").expect("the pattern is valid")
});
/// The number of a list's item, which is no fact.
static ITEM_NUMBER: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"(?m)^([ \t]*)\d{1,2}[.)][ \t]+").expect("the pattern is valid"));

#[derive(Debug, thiserror::Error)]
pub(super) enum Fault {
    #[error("no source gives the number {0} with that unit")]
    Number(String),
    #[error("its source gives the number {0} for something else")]
    MisplacedNumber(String),
    #[error("its source is about someone else")]
    Party,
    #[error("it allows, forbids or excuses what its source does not")]
    Modality,
    #[error("no source has most of its words")]
    Unbacked,
}

pub(super) struct Sentence {
    /// As it was written, without its citations.
    pub text: String,
    /// The rules that it rests on; none if it states no fact of its own.
    pub backing: Result<Vec<usize>, Fault>,
}

pub(super) struct Checker<'a> {
    pub rules: &'a [Rule],
    pub question: &'a str,
    /// Whether the rules seem to cover the question. If so, an answer may reuse its words.
    pub is_covered: bool,
    /// Whether a sentence may describe a picture, which no rule can back.
    pub has_picture: bool,
    pub config: &'a Config,
}

#[derive(Clone, Copy)]
struct Modality {
    forbids: bool,
    permits: bool,
    requires: bool,
    waives: bool,
    is_conditional: bool,
}

impl Checker<'_> {
    pub(super) fn check(&self, reply: &str) -> Vec<Sentence> {
        let reply = ITEM_NUMBER.replace_all(reply, "$1- ");
        // A citation after a full stop belongs to the sentence before it.
        let reply = CITATIONS.replace_all(&reply, "$2$1");
        let is_conditional = self.modality(&reply).is_conditional;
        let check = |sentence: &str| {
            let citations = CITATIONS.find_iter(sentence);
            let cited: Vec<usize> = citations
                .flat_map(|citation| citation.as_str().split(|c: char| !c.is_ascii_digit()))
                .filter_map(|number| number.parse::<usize>().ok()?.checked_sub(1))
                .collect();
            let text = CITATIONS.replace_all(sentence, "$1").into_owned();
            Sentence { backing: self.backing(&text, &cited, is_conditional), text }
        };
        reply.split_sentence_bounds().map(check).collect()
    }

    /// Whether the answer gives a rule's ban, and not the exception that the rule makes to it.
    pub(super) fn loses_exception(&self, answer: &str, rule: &Rule) -> bool {
        let (said, words) = (self.modality(answer), &self.config.words);
        let is_exception = |statement: &String| {
            let (tokens, modality) = (Tokens::new(statement), self.modality(statement));
            let has_cue = (0..tokens.0.len())
                .any(|start| words.exception_starts.length_at_start(&tokens.0[start..]).is_some());
            words.exceptions.occur_in(&tokens)
                || (has_cue && (modality.forbids || modality.permits))
        };
        (said.forbids || words.no.start(&Tokens::new(answer)))
            && !(said.permits || said.is_conditional)
            && statements(rule).iter().any(is_exception)
    }

    fn backing(
        &self,
        sentence: &str,
        cited: &[usize],
        is_conditional: bool,
    ) -> Result<Vec<usize>, Fault> {
        let words = &self.config.words;
        let (own, asked) = (self.terms(sentence), self.terms(self.question));
        let sources: Vec<String> = self.rules.iter().map(source).collect();
        // The sentence's own words count most, then its citation, then the question's words.
        let fit = |&rule: &usize| {
            let terms = self.terms(&sources[rule]);
            let count = |wanted: &BTreeSet<Term>| wanted.intersection(&terms).count();
            (
                3 * count(&own) + 2 * usize::from(cited.contains(&rule)) + count(&asked),
                std::cmp::Reverse(rule),
            )
        };
        let nearest = (0..sources.len()).max_by_key(fit).ok_or(Fault::Unbacked)?;

        let stated = quantities::in_text(sentence, words);
        let subject: BTreeSet<Term> = own.union(&asked).copied().collect();
        let mut backing = Vec::new();
        for quantity in &stated {
            let holders =
                (0..sources.len()).filter(|&rule| quantity.is_stated_in(&sources[rule], words));
            let holder =
                holders.max_by_key(fit).ok_or_else(|| Fault::Number(quantity.value.clone()))?;
            let texts: Vec<&str> = self.rules.iter().map(|rule| rule.text.as_str()).collect();
            let clauses: Vec<&str> =
                texts[holder].split([';', '\n']).flat_map(|part| part.split(" or ")).collect();
            let is_misplaced = |parts: &Vec<&str>| {
                [&own, &subject]
                    .iter()
                    .any(|about| self.is_misplaced(quantity, &stated, about, parts))
            };
            if [texts, clauses].iter().any(is_misplaced) {
                return Err(Fault::MisplacedNumber(quantity.value.clone()));
            }
            backing.push(holder);
        }
        if backing.is_empty() || !self.is_backed(&own, &backing) {
            backing.push(nearest);
        }

        let mut said = Modality { is_conditional, ..self.modality(sentence) };
        let tokens = Tokens::new(sentence);
        if self.modality(self.question).permits && !said.permits && !said.forbids {
            (said.permits, said.forbids) = (words.yes.start(&tokens), words.no.start(&tokens));
        }
        if !self.is_backed(&own, &backing) {
            let is_modal = said.forbids || said.permits || said.requires || said.waives;
            let describes = self.has_picture && stated.is_empty() && !is_modal;
            return if describes { Ok(Vec::new()) } else { Err(Fault::Unbacked) };
        }

        let rule = &self.rules[backing[0]];
        let context = Tokens::new(&format!(
            "{} {}",
            self.question,
            backing.iter().map(|&rule| sources[rule].as_str()).collect::<Vec<_>>().join(" ")
        ));
        let known = parties::named_in(&context, words);
        let is_stranger = |party: &usize| !known.contains(party) && !self.has_picture;
        if parties::named_in(&tokens, words).iter().any(is_stranger)
            || parties::is_for_others(
                rule,
                &Tokens::new(&format!("{} {sentence}", self.question)),
                words,
            )
        {
            return Err(Fault::Party);
        }
        if !self.modality_agrees(said, if own.is_empty() { &asked } else { &own }, rule) {
            return Err(Fault::Modality);
        }
        Ok(if own.is_empty() && stated.is_empty() { Vec::new() } else { backing })
    }

    fn is_backed(&self, own: &BTreeSet<Term>, rules: &[usize]) -> bool {
        let mut known: BTreeSet<Term> =
            rules.iter().flat_map(|&rule| self.terms(&source(&self.rules[rule]))).collect();
        if self.is_covered {
            known.extend(self.terms(self.question));
        }
        own.intersection(&known).count() as f32
            >= self.config.thresholds.backed_words * own.len() as f32
    }

    /// Whether some part gives another number, and is nearer to the subject than each part that gives this one.
    fn is_misplaced(
        &self,
        quantity: &Quantity,
        stated: &[Quantity],
        subject: &BTreeSet<Term>,
        parts: &[&str],
    ) -> bool {
        let words = &self.config.words;
        let matched = |part: &str| &self.terms(part) & subject;
        let is_rival = |part: &&&str| {
            let given = quantities::in_text(part, words);
            given.iter().any(|other| other.unit.is_some() == quantity.unit.is_some())
                && !stated.iter().any(|said| {
                    said.value != quantity.value
                        && said.unit == quantity.unit
                        && said.is_stated_in(part, words)
                })
                && !quantity.is_stated_in(part, words)
        };
        let holders: Vec<_> = parts
            .iter()
            .filter(|part| quantity.is_stated_in(part, words))
            .map(|part| matched(part))
            .collect();
        let outdoes = |rival: BTreeSet<Term>| {
            holders.iter().all(|holder| rival.len() > holder.len() && rival.is_superset(holder))
        };
        !holders.is_empty() && parts.iter().filter(is_rival).map(|part| matched(part)).any(outdoes)
    }

    /// Whether one of the rule's statements that are nearest to `subject` allows, forbids or excuses as `said` does.
    fn modality_agrees(&self, said: Modality, subject: &BTreeSet<Term>, rule: &Rule) -> bool {
        let statements = statements(rule);
        let overlap = |statement: &String| self.terms(statement).intersection(subject).count();
        let most = statements.iter().map(overlap).max();
        let agrees = |statement: &String| {
            let source = self.modality(statement);
            if said.waives {
                source.waives || !source.requires
            } else if said.permits && !said.forbids {
                let is_qualified = source.is_conditional && said.is_conditional;
                is_qualified || !(source.forbids || (source.permits && source.is_conditional))
            } else if said.forbids && !said.permits {
                source.forbids || source.is_conditional || !source.permits
            } else {
                !(said.requires && source.waives)
            }
        };
        statements.iter().filter(|statement| Some(overlap(statement)) == most).any(agrees)
    }

    fn modality(&self, text: &str) -> Modality {
        let (words, tokens) = (&self.config.words, Tokens::new(text));
        // "Do not have to" forbids nothing, and "may not" permits nothing.
        let unwaived = words.waives.removed_from(&tokens);
        let positive = words.forbids.removed_from(&unwaived);
        Modality {
            waives: unwaived != tokens,
            forbids: positive != unwaived,
            permits: words.permits.occur_in(&positive),
            requires: words.requires.occur_in(&positive),
            is_conditional: words.conditions.occur_in(&tokens),
        }
    }

    /// What a text is about: its terms, less numbers, units and the words that allow or forbid.
    fn terms(&self, text: &str) -> BTreeSet<Term> {
        let words = &self.config.words;
        let cues =
            [&words.waives, &words.forbids, &words.permits, &words.requires, &words.exceptions];
        let Tokens(mut tokens) = cues
            .into_iter()
            .chain(&words.units)
            .fold(Tokens::new(text), |tokens, cues| cues.removed_from(&tokens));
        tokens.retain(|token| {
            let is_vague = words.vague.contains(&words::stem(token));
            !is_vague && !token.starts_with(char::is_numeric) && !words.numbers.contains(token)
        });
        words::terms(&tokens.join(" ")).into_iter().collect()
    }
}

/// All that the model was shown of a rule.
fn source(rule: &Rule) -> String {
    format!("{}.\n{}", rule.heading(), rule.text)
}

/// A rule's sentences, with each item of a list after its lead-in.
fn statements(rule: &Rule) -> Vec<String> {
    let (mut statements, mut lead) = (Vec::new(), "");
    for line in rule.text.lines() {
        match line.strip_prefix("- ") {
            Some(item) => statements.push(format!("{lead} {item}")),
            // What goes on after a list, as in "except when…", qualifies every item.
            None if line.starts_with(char::is_lowercase) => {
                let items = statements.iter_mut().filter(|statement| statement.starts_with(lead));
                items.for_each(|item| item.extend([" ", line]));
                statements.push(format!("{lead} {line}"));
            }
            None => {
                statements.extend(line.unicode_sentences().map(str::to_owned));
                lead = line.unicode_sentences().last().unwrap_or_default();
            }
        }
    }
    statements
}
