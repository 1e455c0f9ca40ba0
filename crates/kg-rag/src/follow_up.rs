//! Completes a follow-up from the questions before it. A small model cannot be trusted to, so this goes by the words.

use std::ops::Range;

use phrasebook::cosine;
use unicode_segmentation::UnicodeSegmentation;
use vlm_api::{Embedder, Error, Message, Prompt, Role};

use crate::Config;
use crate::words::{fold_case, is_stop_word, stem};

/// A chain of follow-ups is followed back this far.
const MAX_TURNS: usize = 8;
/// A longer question stands by itself, and a longer one before it lends only its end.
const MAX_WORDS: usize = 40;

/// The prompt's question with what it leaves to earlier turns filled in, so that it can be searched for.
///
/// After "May I park on a bridge?", "And in a tunnel?" becomes "May I park in a tunnel?", and "What is the fine for
/// that?" becomes "What is the fine for park on a bridge?". A question that stands by itself is returned as it is.
pub fn standalone_question(
    prompt: &Prompt,
    embedder: &dyn Embedder,
    config: &Config,
) -> Result<String, Error> {
    let has_picture = prompt.images().count() + prompt.videos().count() > 0;
    let rewriter = Rewriter { embedder, config, has_picture };
    let asked = prompt.history.iter().filter(|message| message.role == Role::User);
    let mut questions: Vec<String> = asked.rev().take(MAX_TURNS).map(Message::text).collect();
    questions.reverse();
    questions.into_iter().chain([prompt.question()]).try_fold(String::new(), |earlier, question| {
        Ok(rewriter
            .complete(&Sentence::new(&earlier), &Sentence::new(&question))?
            .unwrap_or(question))
    })
}

/// A question's words in lower case, and where each stands in it.
struct Sentence<'a> {
    text: &'a str,
    words: Vec<String>,
    spans: Vec<Range<usize>>,
}

impl<'a> Sentence<'a> {
    fn new(text: &'a str) -> Self {
        let last: Vec<_> = text.unicode_word_indices().rev().take(MAX_WORDS).collect();
        let (words, spans) = last
            .iter()
            .rev()
            .map(|&(start, word)| (fold_case(word), start..start + word.len()))
            .unzip();
        Self { text, words, spans }
    }

    fn quote(&self, words: Range<usize>) -> &'a str {
        &self.text[self.spans[words.start].start..self.spans[words.end - 1].end]
    }

    fn replacing(&self, words: Range<usize>, by: &str) -> String {
        [
            &self.text[self.spans[0].start..self.spans[words.start].start],
            by,
            &self.text[self.spans[words.end - 1].end..],
        ]
        .concat()
    }

    fn followed_by(&self, more: &str) -> String {
        format!("{}{more}?", self.quote(0..self.words.len()))
    }

    fn is(&self, position: usize, class: &[String]) -> bool {
        self.words.get(position).is_some_and(|word| class.contains(word))
    }
}

/// What the word before a phrase makes of it.
#[derive(Clone, Copy, PartialEq)]
enum Lead {
    Party,
    Place,
    Condition,
}

/// A phrase's grammar. By meaning alone, "lorries" is nearer to "motorway" than to "cars".
struct Shape {
    /// With its position.
    lead: Option<(usize, Lead)>,
    is_plural: bool,
    is_noun: bool,
    is_name: bool,
}

impl Shape {
    fn may_replace(&self, other: &Self) -> bool {
        match (self.lead.map(|(_, lead)| lead), other.lead.map(|(_, lead)| lead)) {
            // "In London" adds to "on the pavement".
            _ if self.is_name != other.is_name => false,
            (Some(own), Some(its)) => own == its,
            (Some(Lead::Place | Lead::Condition), None) => false,
            _ => other.is_noun && self.is_plural == other.is_plural,
        }
    }
}

struct Rewriter<'a> {
    embedder: &'a dyn Embedder,
    config: &'a Config,
    has_picture: bool,
}

impl Rewriter<'_> {
    fn complete(&self, earlier: &Sentence, question: &Sentence) -> Result<Option<String>, Error> {
        if earlier.words.is_empty() || !(1..MAX_WORDS).contains(&question.words.len()) {
            return Ok(None);
        }
        match self.fragment(question) {
            Some(fragment) => self.substitute(earlier, question, fragment).map(Some),
            None => Ok(self.refer(earlier, question)),
        }
    }

    /// The words after any opener, if they are a phrase or a condition, and no whole question.
    fn fragment(&self, question: &Sentence) -> Option<Range<usize>> {
        let (classes, length) = (&self.config.follow_ups, question.words.len());
        let mut start = 0;
        while let Some(opener) = classes.openers.length_at_start(&question.words[start..]) {
            start += opener;
        }
        // As in "do cyclists?"
        if length == start + 2
            && question.is(start, &classes.verbs)
            && self.is_plural(&question.words[start + 1])
        {
            start += 1;
        }
        // As in "what if".
        start += usize::from(
            question.is(start, &classes.verbs) && question.is(start + 1, &classes.conjunctions),
        );
        let is_condition = question.is(start, &classes.conjunctions)
            && !question.is(start + 1, &classes.verbs)
            && !question.quote(start..length).contains(',');
        let is_phrase = !(start..length).any(|position| question.is(position, &classes.verbs))
            && (start > 0
                || length == 1 && question.text.contains('?')
                || question.is(0, &classes.prepositions));
        let names_something = question.words[start..].iter().any(|word| self.is_specific(word));
        ((is_condition || is_phrase) && names_something).then_some(start..length)
    }

    /// The earlier question with the fragment in place of its likest words, or else after them.
    fn substitute(
        &self,
        earlier: &Sentence,
        question: &Sentence,
        fragment: Range<usize>,
    ) -> Result<String, Error> {
        let classes = &self.config.follow_ups;
        let first_content =
            fragment.clone().find(|&position| self.is_specific(&question.words[position]));
        let core = first_content.unwrap_or(fragment.start)..fragment.end;
        let phrase = self.specific_runs(question).into_iter().find(|run| run.start == core.start);
        let mut own = self.shape(question, phrase.unwrap_or(core.clone()));
        // The "about" of "what about" leads nothing.
        own.lead.take_if(|(position, _)| *position < fragment.start);

        let runs = self.specific_runs(earlier);
        let texts: Vec<&str> = [question.quote(core.clone())]
            .into_iter()
            .chain(runs.iter().map(|run| earlier.quote(run.clone())))
            .collect();
        let vectors = self.embedder.embed(&texts)?;
        let candidates = runs.into_iter().zip(&vectors[1..]).map(|(run, vector)| {
            let other = self.shape(earlier, run.clone());
            let least =
                if own.may_replace(&other) { classes.alike_in_shape } else { classes.alike };
            let (words, by) = match own.lead.zip(other.lead) {
                Some((_, (start, _))) => (start..run.end, fragment.clone()),
                None => (run, core.clone()),
            };
            (cosine(&vectors[0], vector) - least, words, question.quote(by))
        });
        Ok(match candidates.max_by(|a, b| a.0.total_cmp(&b.0)).filter(|best| best.0 >= 0.0) {
            Some((_, words, by)) => earlier.replacing(words, by),
            None => earlier.followed_by(&format!(" {}", question.quote(fragment))),
        })
    }

    fn shape(&self, sentence: &Sentence, run: Range<usize>) -> Shape {
        let classes = &self.config.follow_ups;
        let is_filler = |position: usize| {
            is_stop_word(&sentence.words[position]) && self.lead(sentence, position).is_none()
        };
        // "If it is wet" has its lead further back than "on a bridge".
        let lead = (0..run.start)
            .rfind(|&position| !is_filler(position))
            .and_then(|start| Some((start, self.lead(sentence, start)?)));
        let is_plural = self.is_plural(&sentence.words[run.end - 1]);
        let has_article = run.start > 0 && sentence.is(run.start - 1, &classes.articles);
        let is_name = run.start > 0 && sentence.quote(run).starts_with(char::is_uppercase);
        Shape { lead, is_plural, is_name, is_noun: is_plural || has_article || lead.is_some() }
    }

    fn lead(&self, sentence: &Sentence, position: usize) -> Option<Lead> {
        let classes = &self.config.follow_ups;
        if self.config.words.addresses.length_at_start(&sentence.words[position..]).is_some() {
            Some(Lead::Party)
        } else if sentence.is(position, &classes.prepositions) {
            Some(Lead::Place)
        } else {
            (sentence.is(position, &classes.conjunctions)
                && !sentence.is(position + 1, &classes.verbs))
            .then_some(Lead::Condition)
        }
    }

    fn is_plural(&self, word: &String) -> bool {
        word.ends_with('s') && stem(word) != *word || self.config.follow_ups.plurals.contains(word)
    }

    /// The question with the earlier one's subject in place of its pronoun, or after it if it names none of its own.
    fn refer(&self, earlier: &Sentence, question: &Sentence) -> Option<String> {
        let runs = self.specific_runs(earlier);
        let (first, last) = runs.first().zip(runs.last())?;
        let subject = earlier.quote(first.start..last.end);
        if let Some(position) =
            (0..question.words.len()).rfind(|&position| self.refers_back(question, position))
        {
            // "On it" stands for a place, and "for it" for all that was done there.
            let is_place = position > 0 && self.lead(question, position - 1) == Some(Lead::Place);
            return Some(question.replacing(
                position..position + 1,
                if is_place { earlier.quote(last.clone()) } else { subject },
            ));
        }
        let has_subject = question.words.iter().any(|word| self.is_specific(word));
        let asks_aspect =
            question.words.iter().any(|word| self.config.follow_ups.aspects.contains(&stem(word)));
        (!has_subject && (asks_aspect || !self.has_picture))
            .then(|| question.followed_by(&format!(": {subject}")))
    }

    fn refers_back(&self, question: &Sentence, position: usize) -> bool {
        let classes = &self.config.follow_ups;
        let (before, after) = (&question.words[..position], &question.words[position + 1..]);
        let named = |words: &[String]| words.iter().filter(|word| self.is_specific(word)).count();
        let is_pointer = !self.has_picture && question.is(position, &classes.pointers);
        // After two such words, it may well stand for one of them.
        if !is_pointer && !question.is(position, &classes.pronouns) || named(before) > 1 {
            return false;
        }
        match after.first() {
            None => true,
            Some(next) if classes.relates.contains(&stem(next)) => true,
            // "That bus", "is there a bus" and "is it legal to park" name their subjects themselves.
            Some(_) if is_pointer => named(after) == 0 && !question.is(position, &classes.dummies),
            Some(_) if question.is(position, &classes.dummies) => {
                named(after) == 0 || named(before) > 0
            }
            Some(_) => true,
        }
    }

    fn specific_runs(&self, sentence: &Sentence) -> Vec<Range<usize>> {
        let mut runs: Vec<Range<usize>> = Vec::new();
        for position in (0..sentence.words.len())
            .filter(|&position| self.is_specific(&sentence.words[position]))
        {
            match runs.last_mut() {
                // A plural ends its phrase, as in "motorcyclists wear helmets".
                Some(run)
                    if run.end == position && !self.is_plural(&sentence.words[position - 1]) =>
                {
                    run.end += 1
                }
                _ => runs.push(position..position + 1),
            }
        }
        runs
    }

    fn is_specific(&self, word: &String) -> bool {
        let (classes, stem) = (&self.config.follow_ups, stem(word));
        !is_stop_word(word)
            && !classes.prepositions.contains(word)
            && ![&classes.aspects, &classes.relates, &self.config.words.vague]
                .iter()
                .any(|class| class.contains(&stem))
    }
}
