//! Makes questions about a picture that has none, for a teacher to answer.

use safekeep::Digest;
use serde::Deserialize;
use vlm_api::{Error, Image, Kind, Perceiver, Prompt, fill};

use crate::SceneConfig;
use crate::config::Thing;
use crate::scene::{Scene, Side};

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Quiz {
    pub things: Vec<String>,
    asked: usize,
    presence: Template,
    side: Template,
    count: Template,
    lamp: Template,
    always: Vec<Template>,
}

/// With no wording, nothing is asked.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
struct Template {
    questions: Vec<String>,
    options: Vec<String>,
}

impl SceneConfig {
    /// Single choices that suit what the detector sees in a picture. The same picture always gets the same ones.
    ///
    /// The prompts hold a question and its options, and not the picture.
    pub fn quiz(&self, detector: &dyn Perceiver, image: &Image) -> Result<Vec<Prompt>, Error> {
        let (config, seed) =
            (self.clone().for_labels(detector.labels()), Digest::of(image.digest()));
        let (scene, quiz) =
            (Scene::new(image.clone(), detector.perceive(image)?, &config), &config.quiz);
        let chance = |purpose: &str| seed.and(purpose).to_u128();

        let mut things = Vec::from_iter(quiz.things.iter().map(|name| &config.things[name]));
        things.retain(|thing| !thing.labels.is_empty());
        things.sort_by_key(|thing| chance(&thing.name));
        let (seen, unseen): (Vec<&Thing>, Vec<&Thing>) =
            things.iter().partition(|thing| !scene.all(thing).is_empty());
        let is_aside = |thing: &&&Thing| {
            let places = scene.all(thing);
            [Side::Left, Side::Right]
                .iter()
                .any(|&side| places.iter().all(|&place| scene.side(place) == side))
        };
        let has_lamp = scene.seen.iter().any(|seen| seen.kind == Kind::Light);

        let present = seen.iter().take(quiz.asked);
        let about_things =
            (present.chain(unseen.iter().take(quiz.asked)).map(|thing| (&quiz.presence, thing)))
                .chain(seen.iter().find(is_aside).map(|thing| (&quiz.side, thing)))
                .chain(seen.first().map(|thing| (&quiz.count, thing)));
        let (others, nothing) =
            (has_lamp.then_some(&quiz.lamp).into_iter().chain(&quiz.always), &Thing::default());
        let ask = |(Template { questions, options }, Thing { name, one, many, .. }): (
            &Template,
            &Thing,
        )| {
            let wording =
                questions.iter().min_by_key(|wording| chance(&format!("{name} {wording}")))?;
            let mut options = options.clone();
            options.sort_by_key(|option| chance(&format!("{name} {option}")));
            Some(
                Prompt::new()
                    .text(fill(wording, &[("name", name), ("one", one), ("many", many)]))
                    .with_options(options),
            )
        };
        let all = about_things.map(|(template, &thing)| (template, thing));
        Ok(all.chain(others.map(|template| (template, nothing))).filter_map(ask).collect())
    }
}
