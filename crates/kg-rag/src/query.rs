use unicode_segmentation::UnicodeSegmentation;
use vlm_api::{GenerateOptions, Image, Prompt, Video, Vlm, fill};

use crate::config::Tokens;
use crate::{Config, words};

/// A question with fewer words of substance than this leaves its subject to the picture.
const FEW_WORDS: usize = 3;
const SCENE_TOKENS: usize = 48;
const SCENE_FRAMES: usize = 2;

/// What to find evidence for.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Query {
    /// The question.
    pub question: String,
    /// The options of a choice question. Evidence is sought for each.
    pub options: Vec<String>,
    /// The pictures that the question is about.
    pub images: Vec<Image>,
    /// The clips that it is about.
    pub videos: Vec<Video>,
    /// What the pictures and clips show, in words. [`look`](Self::look) fills it in.
    pub scene: String,
    /// More to search for, such as an [`Extractor`](crate::Extractor)'s keywords.
    pub keywords: Vec<String>,
}

impl Query {
    /// A question with no options and no pictures.
    pub fn new(question: impl Into<String>) -> Self {
        Self { question: question.into(), ..Self::default() }
    }

    /// Whether the query has pictures not yet described, and names too little to do without them.
    pub(crate) fn needs_scene(&self, config: &Config) -> bool {
        self.images.len() + self.videos.len() > 0
            && self.scene.is_empty()
            && self.named_words(config) < FEW_WORDS
    }

    pub(crate) fn named_words(&self, config: &Config) -> usize {
        self.options.iter().chain([&self.question]).map(|text| named_words(text, config)).sum()
    }

    /// Has `model` describe the pictures and clips.
    pub fn look(&mut self, model: &dyn Vlm) -> Result<(), vlm_api::Error> {
        self.look_with(model, &Config::built_in())
    }

    /// Like [`look`](Self::look), with the prompts of a configuration.
    pub fn look_with(&mut self, model: &dyn Vlm, config: &Config) -> Result<(), vlm_api::Error> {
        let prompt = self.images.iter().cloned().fold(Prompt::new(), Prompt::image);
        let clips = self.videos.iter().map(|video| video.clone().at_most(SCENE_FRAMES));
        let prompt = clips.fold(prompt, Prompt::video);
        let options = GenerateOptions::default().with_max_tokens(SCENE_TOKENS);
        let ask = |request: &str| {
            let reply = model.generate(&prompt.clone().text(request), &options)?.text;
            Ok::<_, vlm_api::Error>(words::tidy(
                reply.unicode_sentences().next().unwrap_or_default(),
            ))
        };
        self.scene = ask(&config.prompts.scene)?;
        let weather = ask(&config.prompts.weather)?.to_lowercase();
        if !weather.is_empty()
            && !config.words.fair_weather.iter().any(|fair| weather.contains(fair))
        {
            self.scene += " ";
            self.scene += &fill(&config.prompts.bad_weather, &[("weather", &weather)]);
        }
        Ok(())
    }
}

/// How many words of `text` name a subject.
pub(crate) fn named_words(text: &str, config: &Config) -> usize {
    named(text, config).count()
}

fn named(text: &str, config: &Config) -> impl Iterator<Item = words::Word> {
    words::content_words(text).filter(|word| !config.words.vague.contains(&words::stem(&word.text)))
}

/// What a question asks, without the circumstances after it: "May I smoke" of "May I smoke while refuelling?"
pub(crate) fn main_clause<'a>(question: &'a str, config: &Config) -> Option<&'a str> {
    let asking = question.unicode_sentences().last()?;
    let first_named = named(asking, config).next()?.span.start;
    let (joint, _) = asking.unicode_word_indices().find(|&(start, word)| {
        start > first_named && config.words.circumstances.start(&Tokens::new(word))
    })?;
    let (main, rest) = asking.split_at(joint);
    (named_words(rest, config) > 0).then_some(main)
}

impl From<&Prompt> for Query {
    fn from(prompt: &Prompt) -> Self {
        Self {
            question: prompt.question(),
            options: prompt.options.clone(),
            images: prompt.images().cloned().collect(),
            videos: prompt.videos().cloned().collect(),
            ..Self::default()
        }
    }
}
