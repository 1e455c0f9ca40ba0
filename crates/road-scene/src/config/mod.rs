//! The words, prompts and thresholds that seeing and answering use.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use phrasebook::{Classifier, Phrases, Tokens, settings};
use serde::Deserialize;
use vlm_api::Value;

use crate::lights::Lamp;
use crate::question::Intent;
use crate::quiz::Quiz;
use crate::scene::{self, Side};
use crate::watch::EventKind;

/// The words, prompts and thresholds that seeing and answering use: the table `scene` of a TOML file.
///
/// ```
/// # let folder = tempfile::tempdir()?;
/// # let path = folder.path().join("strict.toml");
/// std::fs::write(&path, "scene.scores.bus = { seen = 0.95, doubtful = 0.5 }")?;
/// let mut options = road_scene::SceneOptions::default();
/// options.config = road_scene::SceneConfig::read(&path)?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SceneConfig {
    pub(crate) messages: Messages,
    pub(crate) prompts: Prompts,
    scores: BTreeMap<String, Scores>,
    pub(crate) way: Way,
    pub(crate) things: BTreeMap<String, Thing>,
    lamps: [LampWords; 3],
    sides: [SideWords; 3],
    pub(crate) conditions: BTreeMap<String, Condition>,
    pub(crate) words: Words,
    pub(crate) watching: Watching,
    pub(crate) quiz: Quiz,
    intents: BTreeMap<Intent, Vec<String>>,
    clip_intents: BTreeMap<Intent, Vec<String>>,
    /// A hash of all the values.
    #[serde(skip)]
    pub(crate) digest: String,
}

/// Why a configuration was refused.
#[derive(Debug, thiserror::Error)]
#[error("cannot use the configuration {}: {cause}", path.display())]
pub struct ConfigError {
    path: PathBuf,
    cause: String,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Messages {
    pub yes: String,
    pub no: String,
    pub and: String,
    pub seen: String,
    pub unseen: String,
    pub crowd: String,
    pub in_all: String,
    pub fits: String,
    pub rule: String,
    pub none_fits: String,
    pub lamp: String,
    pub unlit: String,
    pub mixed_lamps: String,
    pub cannot_tell: String,
    pub sign: String,
    pub in_the_way: String,
    pub stop: String,
    pub may_not_go: String,
    pub no_leave: String,
    pub no_advice: String,
    pub no_offence: String,
    pub picture: String,
    pub over_time: String,
    pub at_times: String,
    pub span: String,
    pub more: String,
    pub turns: String,
    pub no_change: String,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Prompts {
    pub yes_or_no: String,
    pub is_there: String,
    pub is_there_any: String,
    pub colour: String,
    pub seen: String,
    pub sign: String,
    pub in_the_way: String,
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Scores {
    pub seen: f32,
    pub doubtful: f32,
    #[serde(default)]
    pub often_missed: bool,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Way {
    pub half_width: f32,
    pub least_height: f32,
}

/// What is tracked over time, and how its events are told.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Watching {
    /// The labels that are tracked. One object can be taken for any label of its group.
    pub groups: Vec<Vec<String>>,
    /// The labels that can commit an offence, unless a place names others.
    pub offenders: Vec<String>,
    /// The scores from which a box starts a track, confirms one, and continues one.
    pub start: f32,
    pub confirm: f32,
    pub resume: f32,
    pub says: BTreeMap<EventKind, String>,
    /// What the documents are asked.
    pub rules: BTreeMap<EventKind, String>,
}

/// Something that a question can name.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Thing {
    #[serde(skip)]
    pub name: String,
    pub one: String,
    pub many: String,
    #[serde(default)]
    pub words: Phrases,
    /// The labels under which it is observed. By default its name.
    #[serde(default)]
    pub labels: Vec<String>,
    /// Whether only some objects with those labels are it, so that the model must look at each.
    #[serde(default)]
    pub checked: bool,
    /// The labels that the detector often gives it by mistake.
    #[serde(default)]
    pub lookalikes: Vec<String>,
    /// What to ask the documents when it is near.
    pub rule: Option<String>,
    /// Whether only the detector names it, so that it is spoken of only when asked about.
    #[serde(skip)]
    pub is_minor: bool,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct SideWords {
    pub name: String,
    pub words: Phrases,
}

/// A lamp's colour.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct LampWords {
    pub name: String,
    pub one: String,
    pub many: String,
    pub words: Phrases,
    pub rule: String,
}

/// A property of the whole scene, such as its weather.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Condition {
    pub examples: Vec<String>,
    pub states: BTreeMap<String, State>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct State {
    pub says: String,
    pub words: Phrases,
    /// Questions for the model, each with the weight of its log-odds of a yes.
    #[serde(default)]
    pub probes: BTreeMap<String, f32>,
    #[serde(default)]
    pub bias: f32,
    pub rule: Option<String>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Words {
    pub yes: Phrases,
    pub no: Phrases,
    pub unsure: Phrases,
    pub negations: Phrases,
    pub polar: Phrases,
    pub how_many: Phrases,
    pub or: Phrases,
    pub definite: Phrases,
    pub nearest: Phrases,
    pub colours: Vec<Phrases>,
    pub numbers: Vec<String>,
    pub at_most: Phrases,
    pub at_least: Phrases,
    pub more_than: Phrases,
    pub fewer_than: Phrases,
    pub asks_leave: Phrases,
    pub halts: Phrases,
    pub goes_on: Phrases,
    pub advises: Phrases,
    pub accuses: Phrases,
    pub passing: Phrases,
    pub standing: Phrases,
    pub in_view: Phrases,
    pub changing: Phrases,
    pub not_things: Phrases,
    pub filler: Phrases,
}

impl SceneConfig {
    /// The text of the built-in configuration, to save and edit.
    pub const BUILT_IN: &str = concat!(
        include_str!("scene.toml"),
        include_str!("watching.toml"),
        include_str!("quiz.toml"),
        include_str!("intents.toml")
    );

    /// Reads a TOML file like [`BUILT_IN`](Self::BUILT_IN). A key that it leaves out keeps its built-in value, and
    /// tables other than `scene` are left to others.
    pub fn read(path: impl AsRef<Path>) -> Result<Self, ConfigError> {
        let path = path.as_ref();
        let config = settings::read(path).and_then(|text| Self::parse(&text));
        config.map_err(|cause| ConfigError { path: path.to_owned(), cause })
    }

    fn parse(text: &str) -> Result<Self, String> {
        #[derive(Deserialize)]
        struct File {
            scene: SceneConfig,
        }
        let (File { scene: mut config }, digest) =
            settings::overlay(Self::BUILT_IN, text, |table| table == "scene")?;
        let most = Classifier::<Intent>::MAX_EXAMPLES;
        if config.examples_for_clips().map(|(_, examples)| examples.len()).sum::<usize>() > most {
            return Err(format!("`scene` has over {most} examples"));
        }
        for (name, thing) in &mut config.things {
            thing.complete(name);
        }
        if let Some(name) =
            config.quiz.things.iter().find(|name| !config.things.contains_key(*name))
        {
            return Err(format!(
                "`scene.quiz.things` has `{name}`, which is not among `scene.things`"
            ));
        }
        Ok(Self { digest, ..config })
    }

    /// Fits the things to a detector. One that it cannot find is left to the model, and one that has no entry gets one.
    pub(crate) fn for_labels(mut self, labels: &[String]) -> Self {
        let mut known: Vec<&str> = labels.iter().map(String::as_str).collect();
        if known.contains(&scene::PERSON) {
            let riders = scene::RIDERS
                .iter()
                .filter(|(mount, _)| known.contains(mount))
                .map(|&(_, rider)| rider);
            known.extend(riders.chain([scene::PEDESTRIAN, scene::OCCUPANT]).collect::<Vec<_>>());
        }
        for label in labels {
            let tokens = Tokens::new(label);
            let is_named = self.things.values().any(|thing| thing.words.start(&tokens));
            if !is_named
                && !self.words.colours.iter().any(|colour| colour.start(&tokens))
                && !self.words.filler.occur_in(&tokens)
            {
                let mut thing = Thing {
                    one: format!("1 {label}"),
                    many: format!("{label}s"),
                    is_minor: true,
                    ..Thing::default()
                };
                thing.complete(label);
                self.things.insert(label.clone(), thing);
            }
        }
        self.things
            .values_mut()
            .for_each(|thing| thing.labels.retain(|label| known.contains(&label.as_str())));
        self
    }

    pub(crate) fn examples(&self) -> impl Iterator<Item = (Intent, Vec<String>)> {
        let conditions = self.conditions.values().enumerate();
        let conditions = conditions
            .map(|(number, condition)| (Intent::Condition(number), condition.examples.clone()));
        conditions.chain(self.intents.clone())
    }

    pub(crate) fn examples_for_clips(&self) -> impl Iterator<Item = (Intent, Vec<String>)> {
        let mut all = BTreeMap::<_, Vec<_>>::new();
        for (intent, examples) in self.examples().chain(self.clip_intents.clone()) {
            all.entry(intent).or_default().extend(examples);
        }
        all.into_iter()
    }

    /// The count, or the yes or no, that a model's own reply gives to a question.
    ///
    /// ```
    /// let config = road_scene::SceneConfig::default();
    /// assert_eq!(config.value_of("How many lanes are there?", "There are three."), Some(vlm_api::Value::Count(3)));
    /// assert_eq!(config.value_of("What does the sign say?", "No entry."), None);
    /// ```
    pub fn value_of(&self, question: &str, reply: &str) -> Option<Value> {
        let (words, asked, said) = (&self.words, Tokens::new(question), Tokens::new(reply));
        if words.unsure.occur_in(&said) {
            return None;
        }
        if words.how_many.occur_in(&asked) {
            // "1,200" and "2.5" are two tokens each, and so no single count.
            let range = crate::numbers::range(reply, words)?;
            return (range.start() == range.end()).then(|| Value::Count(*range.start()));
        }
        let is_yes = words.yes.start(&said);
        (words.polar.start(&asked)
            && !words.negations.occur_in(&asked)
            && (is_yes || words.no.start(&said)))
        .then_some(Value::Truth(is_yes))
    }

    pub(crate) fn scores_of(&self, label: &str) -> Scores {
        *self.scores.get(label).unwrap_or(&self.scores["default"])
    }

    pub(crate) fn lamp(&self, lamp: Lamp) -> &LampWords {
        &self.lamps[lamp as usize]
    }

    pub(crate) fn side(&self, side: Side) -> &SideWords {
        &self.sides[side as usize]
    }
}

impl Default for SceneConfig {
    fn default() -> Self {
        Self::parse("").expect("the built-in configuration is valid")
    }
}

impl Thing {
    fn complete(&mut self, name: &str) {
        name.clone_into(&mut self.name);
        self.words.extend(Phrases::new([name, &self.many]));
        if self.labels.is_empty() {
            self.labels.push(name.to_owned());
        }
    }
}
