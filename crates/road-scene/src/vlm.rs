use std::fmt;
use std::time::Instant;

use phrasebook::Classifier;
use vlm_api::{
    Answer, Cancel, Embedder, Error, GenerateOptions, Identity, Image, Observation, OnText,
    OptionScores, Perceiver, Prompt, Status, Step, Vlm, fill,
};

use crate::SceneConfig;
use crate::answer::{Finding, History, Inquiry, wants_tracks};
use crate::question::{Intent, Question};
use crate::scene::Scene;

/// How many frames of a clip the detector looks at.
const FRAMES: usize = 3;

/// How a [`SceneVlm`] sees and answers.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct SceneOptions {
    /// The words, prompts and thresholds.
    pub config: SceneConfig,
    /// Fills [`Answer::steps`].
    pub explain: bool,
}

/// A [`Vlm`] that answers from what a detector sees, and gives the boxes as its [evidence](Answer::observations).
///
/// - What is there, how many, where, and a light's colour follow from the observations.
/// - Of a clip, how many, when and whether follow from [tracks](crate::watch).
/// - A question about something that is not there is told so.
/// - What to do is answered with the hazards seen, and the [rule](Self::with_rules) for each. No answer gives
///   leave to go, or reports an offence.
/// - For the rest the model gets the observations, or a closer look at the object in question.
pub struct SceneVlm<V> {
    model: V,
    detector: Box<dyn Perceiver>,
    embedder: Box<dyn Embedder>,
    rules: Option<Box<dyn Vlm>>,
    signs: Option<Box<dyn Perceiver>>,
    options: SceneOptions,
    intents: Classifier<Intent>,
    clip_intents: Classifier<Intent>,
    name: String,
}

impl<V: Vlm> SceneVlm<V> {
    /// `detector` labels objects as COCO does, or as the configuration's things say. `embedder` compares a
    /// question with examples.
    pub fn new(
        model: V,
        detector: impl Perceiver + 'static,
        embedder: impl Embedder + 'static,
        mut options: SceneOptions,
    ) -> Self {
        options.config = options.config.for_labels(detector.labels());
        let intents = Classifier::new(options.config.examples());
        let name = name(&model, &detector, &options.config);
        Self {
            model,
            detector: Box::new(detector),
            embedder: Box::new(embedder),
            rules: None,
            signs: None,
            clip_intents: Classifier::new(options.config.examples_for_clips()),
            options,
            intents,
            name,
        }
    }

    /// Has `rules` answer questions about the rules, and give the rule for each hazard. It is meant for a model
    /// that cites documents.
    #[must_use]
    pub fn with_rules(self, rules: impl Vlm + 'static) -> Self {
        Self {
            name: name(&rules, &self.detector, &self.options.config),
            rules: Some(Box::new(rules)),
            ..self
        }
    }

    /// Has `signs` look too, when a question is about a sign or about what to do.
    #[must_use]
    pub fn with_signs(self, signs: impl Perceiver + 'static) -> Self {
        Self { signs: Some(Box::new(signs)), ..self }
    }

    fn rules(&self) -> &dyn Vlm {
        self.rules.as_deref().unwrap_or(&self.model)
    }

    fn intent(&self, question: &Question, is_of_clip: bool) -> Result<Intent, Error> {
        let asks_leave = self.options.config.words.asks_leave.occur_in(&question.tokens);
        let intents = if is_of_clip { &self.clip_intents } else { &self.intents };
        Ok(match intents.classify(&question.text, &self.embedder)?.unwrap_or(Intent::Other) {
            intent
                if intent.is_about_conduct() || matches!(intent, Intent::Sign | Intent::Rules) =>
            {
                intent
            }
            _ if asks_leave => Intent::Conduct,
            _ if self.options.config.words.accuses.occur_in(&question.tokens) => Intent::Offence,
            intent => intent,
        })
    }

    fn look(&self, image: Image, intent: Intent) -> Result<Scene, Error> {
        let started = Instant::now();
        let mut found =
            if intent == Intent::Sign { Vec::new() } else { self.detector.perceive(&image)? };
        if let Some(signs) =
            self.signs.as_ref().filter(|_| intent == Intent::Sign || intent.is_about_conduct())
        {
            found.extend(signs.perceive(&image)?);
        }
        Ok(Scene {
            seconds: started.elapsed().as_secs_f64(),
            ..Scene::new(image, found, &self.options.config)
        })
    }

    /// A scene for each picture, and then one for each clip: its last frame if the question is about now, and
    /// otherwise the frame with the most of what is asked about.
    fn scenes(
        &self,
        prompt: &Prompt,
        question: &Question,
        intent: Intent,
    ) -> Result<Vec<Scene>, Error> {
        let mut scenes = prompt
            .images()
            .map(|image| self.look(image.clone(), intent))
            .collect::<Result<Vec<_>, _>>()?;
        for clip in prompt.videos() {
            let is_about_now = intent.is_about_conduct() || intent == Intent::Light;
            let frames = if is_about_now {
                Vec::from_iter(clip.frame_count().checked_sub(1))
            } else {
                clip.evenly(FRAMES)
            };
            let seen = clip
                .frames(&frames)
                .map(|frame| self.look(frame?, intent))
                .collect::<Result<Vec<_>, _>>()?;
            let subjects = |scene: &Scene| {
                question.subjects.iter().map(|thing| scene.all(thing).len()).sum::<usize>()
            };
            scenes.extend(seen.into_iter().max_by_key(subjects));
        }
        Ok(scenes)
    }

    /// Looks at the prompt's pictures. Each has a finding, unless the model must answer.
    fn inquire<'a>(
        &'a self,
        prompt: &'a Prompt,
        question: &'a Question,
        intent: Intent,
        cancel: &Cancel,
    ) -> Result<Vec<Inquiry<'a>>, Error> {
        let config = &self.options.config;
        let about =
            |scene| Inquiry::new(&self.model, &self.embedder, config, prompt, question, scene);
        // A limit on the frames is a wish not to have the whole clip watched.
        if let ([clip], 0) = (&Vec::from_iter(prompt.videos())[..], prompt.images().count())
            && clip.frame_count() > 1
            && clip.most_frames() == clip.frame_count()
            && wants_tracks(question, intent, config)
        {
            let started = Instant::now();
            let history = History::of(clip, &self.detector, config, cancel)?;
            let scene = Scene::new(history.last_frame.clone(), Vec::new(), config);
            let mut inquiry = about(Scene { seconds: started.elapsed().as_secs_f64(), ..scene });
            inquiry.finding = inquiry.over_time(intent, &history);
            if inquiry.finding.is_some() {
                return Ok(vec![inquiry]);
            }
        }
        let mut inquiries = Vec::new();
        for scene in self.scenes(prompt, question, intent)? {
            let mut inquiry = about(scene);
            inquiry.settle(intent)?;
            inquiries.push(inquiry);
        }
        Ok(inquiries)
    }

    /// The observations and the steps of all the pictures.
    fn evidence(
        &self,
        intent: Intent,
        inquiries: Vec<Inquiry>,
        later: Vec<Step>,
    ) -> (Vec<Observation>, Vec<Step>) {
        let (mut observations, mut steps) =
            (Vec::new(), vec![Step::new("intent", intent.name(&self.options.config))]);
        for (image, inquiry) in inquiries.into_iter().enumerate() {
            steps.extend(inquiry.steps);
            observations.extend(inquiry.scene.seen.into_iter().map(|mut observation| {
                observation.image = image;
                observation
            }));
        }
        steps.extend(later);
        steps.retain(|_| self.options.explain);
        (observations, steps)
    }

    /// The findings in words, each followed by the rules that it calls for.
    fn tell(&self, findings: &[&Finding], options: &GenerateOptions) -> Result<Answer, Error> {
        let mut answer = Answer::new("");
        let config = &self.options.config;
        for (number, finding) in (1..).zip(findings) {
            if findings.len() > 1 {
                let label = fill(&config.messages.picture, &[("number", &number.to_string())]);
                answer.text += &format!("{}{label} ", if number > 1 { "\n\n" } else { "" });
            }
            answer.text += &finding.text;
            if finding.status == Status::CannotTell {
                answer.status = Status::CannotTell;
            }
            for (lookup, rules) in
                finding.rules.iter().filter_map(|lookup| Some((lookup, self.rules.as_ref()?)))
            {
                lookup.add_to(&mut answer, rules, options, config)?;
            }
        }
        if let ([only], false) = (findings, answer.status == Status::CannotTell) {
            answer.value = only.value;
        }
        Ok(answer)
    }

    /// Who answers when the observations do not, and what they are asked.
    fn hand_over(
        &self,
        prompt: &Prompt,
        intent: Intent,
        inquiries: &[Inquiry],
    ) -> (&dyn Vlm, Prompt) {
        match inquiries {
            _ if intent == Intent::Sign => (self.rules(), prompt.clone()),
            [only] if intent.is_about_conduct() => (self.rules(), only.with_observations()),
            [only] => (&self.model, only.closer_look().unwrap_or_else(|| only.with_observations())),
            _ if intent.is_about_conduct() => (self.rules(), prompt.clone()),
            _ => (&self.model, prompt.clone()),
        }
    }

    /// The question and what it wants, unless it needs no picture.
    fn read(&self, prompt: &Prompt) -> Result<Option<(Question<'_>, Intent)>, Error> {
        if prompt.images().count() + prompt.videos().count() == 0 {
            return Ok(None);
        }
        let question = Question::new(&prompt.question(), &self.options.config);
        let intent = self.intent(&question, prompt.videos().count() > 0)?;
        Ok((intent != Intent::Rules).then_some((question, intent)))
    }

    /// The options' probabilities, if the observations settle them.
    fn settled(inquiries: &[Inquiry]) -> Option<OptionScores> {
        if let [only] = inquiries { only.scores() } else { None }
    }
}

impl<V: Vlm> Vlm for SceneVlm<V> {
    fn name(&self) -> &str {
        &self.name
    }

    fn identity(&self) -> Identity {
        let (model, rules) = (self.model.identity(), self.rules().identity());
        // The rules are usually answered around the same model, which they then describe.
        let is_shared = model.facts().all(|(fact, value)| rules.get(fact) == Some(value));
        rules
            .with_part("model", (!is_shared).then_some(model))
            .with_part("detector", self.detector.identity())
            .with_part("signs", self.signs.as_ref().map(Perceiver::identity))
            .with_part("scene embedder", self.embedder.identity())
            .with("scene configuration", &self.options.config.digest)
    }

    fn weighs_options(&self) -> bool {
        self.rules().weighs_options()
    }

    fn parameters(&self) -> Option<u64> {
        self.model.parameters()
    }

    fn stream(
        &self,
        prompt: &Prompt,
        options: &GenerateOptions,
        on_text: OnText,
    ) -> Result<Answer, Error> {
        let Some((question, intent)) = self.read(prompt)? else {
            return self.rules().stream(prompt, options, on_text);
        };
        let inquiries = self.inquire(prompt, &question, intent, &options.cancel)?;
        let findings: Option<Vec<&Finding>> =
            inquiries.iter().map(|inquiry| inquiry.finding.as_ref()).collect();
        let settled = match findings {
            Some(findings) if prompt.options.is_empty() => Some(self.tell(&findings, options)?),
            _ => Self::settled(&inquiries).map(|scores| scores.into_answer(&prompt.options)),
        };
        let mut answer = match settled {
            Some(answer) => {
                let _ = on_text(&answer.text);
                answer
            }
            None => match self.hand_over(prompt, intent, &inquiries) {
                (model, prompt) if intent == Intent::Sign || !prompt.options.is_empty() => {
                    model.stream(&prompt, options, on_text)?
                }
                (model, prompt) => {
                    crate::answer::guarded(model, &prompt, options, &self.options.config, on_text)?
                }
            },
        };
        if answer.status == Status::Answered && inquiries.len() == 1 && prompt.options.is_empty() {
            answer.value =
                answer.value.or_else(|| self.options.config.value_of(&question.text, &answer.text));
        }
        answer.seconds.perceive = inquiries.iter().map(|inquiry| inquiry.scene.seconds).sum();
        (answer.observations, answer.steps) = self.evidence(intent, inquiries, answer.steps);
        Ok(answer)
    }

    fn score_options(&self, prompt: &Prompt) -> Result<OptionScores, Error> {
        let read = if prompt.options.is_empty() { None } else { self.read(prompt)? };
        let Some((question, intent)) = read else { return self.rules().score_options(prompt) };
        let inquiries = self.inquire(prompt, &question, intent, &Cancel::default())?;
        let mut scores = match Self::settled(&inquiries) {
            Some(scores) => scores,
            None => {
                let (model, prompt) = self.hand_over(prompt, intent, &inquiries);
                let mut scores = model.score_options(&prompt)?;
                inquiries.iter().for_each(|inquiry| inquiry.restrain(&mut scores));
                scores
            }
        };
        scores.seconds.perceive = inquiries.iter().map(|inquiry| inquiry.scene.seconds).sum();
        (scores.observations, scores.steps) = self.evidence(intent, inquiries, scores.steps);
        Ok(scores)
    }
}

impl<V> fmt::Debug for SceneVlm<V> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_tuple("SceneVlm").field(&self.name).finish()
    }
}

fn name(model: &dyn Vlm, detector: &dyn Perceiver, config: &SceneConfig) -> String {
    format!(
        "{}, seeing with {} under configuration {}",
        model.name(),
        detector.name(),
        &config.digest[..8]
    )
}
