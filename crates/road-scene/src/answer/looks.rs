//! What the model is asked, about the whole picture or about one object.

use phrasebook::{Phrases, Tokens};
use vlm_api::{BoundingBox, Error, GenerateOptions, Image, Part, Prompt, Step, fill};

use super::objects::SURE;
use super::{Finding, Inquiry};
use crate::config::Thing;
use crate::scene::shrunk;

const TOP_TOKENS: usize = 10;
const WORD_TOKENS: usize = 4;
/// A served model may write a few words before its answer.
const SERVED_TOKENS: usize = 64;
/// Something that the detector does not know is taken to be absent below these log-odds.
const ABSENT: f32 = -1.5;
const MAX_NAME_WORDS: usize = 2;

impl Inquiry<'_> {
    /// The model's log-odds of a yes. One that gives no probabilities is taken at its word.
    pub(super) fn log_odds(&mut self, image: &Image, question: &str) -> Result<f32, Error> {
        let words = &self.config.words;
        let prompt = Prompt::new()
            .image(image.clone())
            .text(fill(&self.config.prompts.yes_or_no, &[("question", question)]));
        // Some servers refuse a request for log-probabilities. Only a local model knows its size.
        let is_local = self.model.parameters().is_some();
        let mut options =
            GenerateOptions::default().with_max_tokens(if is_local { 1 } else { SERVED_TOKENS });
        options.top_logprobs = is_local.then_some(TOP_TOKENS);
        let reply = self.model.generate(&prompt, &options)?;

        let first = reply.logprobs.first().map_or(&[][..], |token| &token.top);
        let share = |wanted: &Phrases| {
            let tokens = first
                .iter()
                .filter(|token| wanted.start(&Tokens::new(&String::from_utf8_lossy(&token.bytes))));
            tokens.map(|token| token.logprob.exp()).sum::<f32>().max(1e-5)
        };
        let odds = match first {
            [] if words.yes.start(&Tokens::new(&reply.text)) => SURE,
            [] => -SURE,
            _ => (share(&words.yes) / share(&words.no)).ln(),
        };
        self.steps.push(Step::new(
            "look",
            format!("{odds:.2} {question} ({}×{})", image.width(), image.height()),
        ));
        Ok(odds)
    }

    /// The log-odds that there is `thing` in a box.
    pub(super) fn shows(&mut self, bounds: BoundingBox, thing: &Thing) -> Result<f32, Error> {
        self.log_odds(
            &self.scene.closer(bounds),
            &fill(&self.config.prompts.is_there, &[("what", &thing.one)]),
        )
    }

    /// Whether the model says yes to the question when it sees only this object and its surroundings.
    pub(super) fn fits_question(&mut self, place: usize) -> Result<bool, Error> {
        let bounds = self.scene.bounds(place);
        let around = self.scene.image.crop(bounds.grown(0.7 * bounds.width().max(bounds.height())));
        Ok((self.log_odds(&shrunk(&around), &self.question.text)? > 0.0)
            != self.question.is_negated)
    }

    pub(super) fn has_named_colour(&mut self, place: usize) -> Result<bool, Error> {
        let question =
            fill(&self.config.prompts.colour, &[("what", &self.scene.seen[place].label)]);
        let prompt = Prompt::new()
            .image(shrunk(&self.scene.image.crop(self.scene.bounds(place))))
            .text(&question);
        let tokens = if self.model.parameters().is_some() { WORD_TOKENS } else { SERVED_TOKENS };
        let reply =
            self.model.generate(&prompt, &GenerateOptions::default().with_max_tokens(tokens))?.text;
        self.steps.push(Step::new("look", format!("{question} {}", reply.trim())));
        let reply = Tokens::new(&reply);
        let is_asked = |colour: &&Phrases| {
            self.question.colours.iter().any(|named| colour.start(&Tokens::new(named)))
        };
        Ok(self.config.words.colours.iter().filter(is_asked).any(|colour| colour.occur_in(&reply)))
    }

    /// Says so if the question is about something that the detector does not know, and the model does not see.
    pub(super) fn missing_stranger(&mut self) -> Result<Option<Finding>, Error> {
        let (words, image) = (&self.question.stranger, self.scene.overview());
        // Nothing says where the name ends, so both its first word and its first two must be absent.
        for length in 1..=words.len().min(MAX_NAME_WORDS) {
            let question =
                fill(&self.config.prompts.is_there_any, &[("what", &words[..length].join(" "))]);
            if self.log_odds(&image, &question)? > ABSENT {
                return Ok(None);
            }
        }
        Ok(words.first().map(|name| {
            let finding = self.cannot_tell(fill(&self.config.messages.unseen, &[("what", name)]));
            Finding { logits: self.logits_of_none(), ..finding }
        }))
    }

    /// The prompt with the object in question in place of its picture.
    pub(crate) fn closer_look(&self) -> Option<Prompt> {
        let closer = self.scene.closer(self.scene.bounds(self.focus?));
        let mut prompt = self.prompt.clone();
        let picture = prompt.parts.iter_mut().find(|part| matches!(part, Part::Image(_)))?;
        *picture = Part::Image(closer);
        Some(prompt)
    }

    /// The prompt with a list of what is seen before its question.
    pub(crate) fn with_observations(&self) -> Prompt {
        let (mut prompt, what) = (self.prompt.clone(), self.road_users_in_words());
        let text = prompt.parts.iter().position(|part| matches!(part, Part::Text(_)));
        if let Some(text) = text.filter(|_| !what.is_empty()) {
            prompt
                .parts
                .insert(text, Part::Text(fill(&self.config.prompts.seen, &[("what", &what)])));
        }
        prompt
    }
}
