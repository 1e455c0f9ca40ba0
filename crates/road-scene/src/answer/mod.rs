//! Answers one question from one scene.

mod choices;
mod clips;
mod conditions;
mod conduct;
mod guard;
mod lamps;
mod looks;
mod lookup;
mod objects;
mod wording;

use phrasebook::Phrases;
use vlm_api::{Embedder, Error, Prompt, Status, Step, Vlm};

pub(crate) use clips::{History, wants_tracks};
pub(crate) use guard::guarded;
pub(crate) use lookup::Lookup;

use crate::SceneConfig;
use crate::question::{Intent, Question};
use crate::scene::Scene;

pub(crate) struct Inquiry<'a> {
    model: &'a dyn Vlm,
    embedder: &'a dyn Embedder,
    config: &'a SceneConfig,
    prompt: &'a Prompt,
    question: &'a Question<'a>,
    /// The object that the model should look at, by its place in the scene.
    focus: Option<usize>,
    /// Whether a red light or a person bars the way.
    must_stop: bool,
    pub scene: Scene,
    /// Absent if the model must answer.
    pub finding: Option<Finding>,
    pub steps: Vec<Step>,
}

pub(crate) struct Finding {
    pub text: String,
    pub status: Status,
    pub value: Option<vlm_api::Value>,
    /// What to ask the documents.
    pub rules: Vec<Lookup>,
    /// For a question with options, the logit of each, if the finding bears on them.
    logits: Option<Vec<f32>>,
}

/// What a finding says, in a form that options can be compared with.
enum Value<'a> {
    /// The log-odds of a yes.
    Truth(f32),
    Count(usize),
    /// The words of each possible answer, and its probability.
    Shares(Vec<(&'a Phrases, f32)>),
    Unknown,
}

impl<'a> Inquiry<'a> {
    pub(crate) fn new(
        model: &'a dyn Vlm,
        embedder: &'a dyn Embedder,
        config: &'a SceneConfig,
        prompt: &'a Prompt,
        question: &'a Question<'a>,
        scene: Scene,
    ) -> Self {
        let listed = scene.seen.iter().map(|seen| {
            let [x0, y0, x1, y1] = crate::scene::bounds_of(seen).into();
            format!("{:.2} {} [{x0:.0}, {y0:.0}, {x1:.0}, {y1:.0}]", seen.score, seen.label)
        });
        let steps = vec![Step::new("observations", listed.collect::<Vec<_>>().join("\n"))];
        Self {
            model,
            embedder,
            config,
            prompt,
            question,
            focus: None,
            must_stop: false,
            scene,
            finding: None,
            steps,
        }
    }

    pub(crate) fn settle(&mut self, intent: Intent) -> Result<(), Error> {
        let has_subject = !self.question.subjects.is_empty();
        self.finding = match self.suited(intent) {
            Intent::Presence if has_subject => Some(self.presence()?),
            Intent::Presence | Intent::Other if self.options_name_things() => {
                Some(self.presence_of_options()?)
            }
            Intent::Count if has_subject => Some(self.count()?),
            Intent::Place if has_subject => Some(self.place()?),
            Intent::Light => Some(self.light()?),
            Intent::Condition(number) => self.condition(number)?,
            intent @ (Intent::Go | Intent::Manoeuvre | Intent::Conduct) => {
                Some(self.conduct(intent)?)
            }
            Intent::Offence => Some(self.offence()),
            Intent::Unknowable | Intent::When => match self.false_premise()? {
                None => Some(self.cannot_tell(self.config.messages.cannot_tell.clone())),
                missing => missing,
            },
            Intent::Sign | Intent::Rules => {
                let signs = self.scene.largest_first(|seen| seen.kind == vlm_api::Kind::Sign);
                self.scene.cite(&signs);
                None
            }
            intent => self.rest(intent)?,
        };
        Ok(())
    }

    /// What the question names, and its options, correct an intent that only its wording suggested.
    fn suited(&self, intent: Intent) -> Intent {
        use Intent::*;
        let question = self.question;
        let is_light = |thing: &&crate::config::Thing| thing.labels == [crate::scene::LIGHT];
        let is_of_light = question.subjects.iter().any(is_light);
        let is_of_other = !question.subjects.is_empty() && !is_of_light;
        match intent {
            Presence | Count | Place | Light | Appearance | Other | Unknowable
                if !question.subjects.is_empty() && self.options_are_sides() =>
            {
                Place
            }
            Presence | Place | Light | Appearance | Other
                if !question.subjects.is_empty() && self.options_are_counts() =>
            {
                Count
            }
            Presence | Place | Appearance | Other
                if is_of_light && (!self.named_lamps().is_empty() || self.options_are_lamps()) =>
            {
                Light
            }
            Appearance if is_of_light && !question.is_qualified() => Light,
            // What a road user does at a light.
            Light if is_of_other && question.landmarks.iter().any(is_light) => Offence,
            Light if is_of_other => Appearance,
            Light
                if question.is_polar
                    && is_of_light
                    && self.named_lamps().is_empty()
                    && !question.is_qualified() =>
            {
                Presence
            }
            Place if question.is_polar && question.sides.len() < 2 => Presence,
            Presence if question.sides.len() > 1 => Place,
            Appearance | Other
                if question.is_polar
                    && is_of_other
                    && !question.is_qualified()
                    && question.colours.is_empty() =>
            {
                Presence
            }
            Presence | Place | Appearance | Other | Condition(_)
                if question.subjects.is_empty() =>
            {
                self.condition_of_options().map_or(intent, Condition)
            }
            _ => intent,
        }
    }

    /// A question that the model answers, unless what it is about is not there.
    fn rest(&mut self, intent: Intent) -> Result<Option<Finding>, Error> {
        if intent != Intent::Presence
            && let Some(missing) = self.false_premise()?
        {
            return Ok(Some(missing));
        }
        if intent != Intent::Appearance || !self.question.landmarks.is_empty() {
            self.focus = None;
        }
        // A small model is much better at yes or no when the two are not lettered options.
        if !self.options_are_yes_and_no() || self.prompt.videos().count() > 0 {
            return Ok(None);
        }
        let image = self
            .focus
            .map_or(self.scene.image.clone(), |place| self.scene.closer(self.scene.bounds(place)));
        let odds = self.log_odds(&image, &self.question.text)?;
        Ok(Some(self.answered(String::new(), Value::Truth(odds))))
    }

    fn answered(&self, text: String, value: Value) -> Finding {
        let stated = match value {
            // A yes or a no to a negated question would be read both ways.
            Value::Truth(odds) if !self.question.is_negated => {
                Some(vlm_api::Value::Truth(odds > 0.0))
            }
            Value::Count(count) => Some(vlm_api::Value::Count(count)),
            _ => None,
        };
        Finding {
            text,
            status: Status::Answered,
            value: stated,
            rules: Vec::new(),
            logits: self.logits(&value),
        }
    }

    fn cannot_tell(&self, text: String) -> Finding {
        Finding { status: Status::CannotTell, ..self.answered(text, Value::Unknown) }
    }
}
