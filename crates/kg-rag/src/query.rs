use vlm_api::{GenerateOptions, Image, Prompt, Vlm};

use crate::words;

/// A question with fewer words of substance than this leaves its subject to the picture.
const FEW_WORDS: usize = 3;
/// The stems of words with which one asks about a picture without naming anything in it.
const VAGUE_WORDS: &[&str] = &[
    "act", "advice", "advise", "allow", "appli", "attent", "awar", "best", "care", "correct",
    "describ", "explain", "go", "happen", "imag", "know", "legal", "look", "mean", "need", "next",
    "ok", "okay", "out", "pay", "photo", "pictur", "proceed", "relev", "rule", "safe", "say",
    "scene", "see", "select", "show", "shown", "situat", "take", "tell", "thing", "watch",
];
const SCENE_REQUEST: &str = "Describe the road, the traffic and the weather in one sentence.";
const SCENE_TOKENS: usize = 48;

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
    /// What the pictures show, in words. [`look`](Self::look) fills it in.
    pub scene: String,
}

impl Query {
    /// A question with no options and no pictures.
    pub fn new(question: impl Into<String>) -> Self {
        Self { question: question.into(), ..Self::default() }
    }

    /// Whether the query has pictures not yet described, and names too little to do without them.
    pub fn needs_scene(&self) -> bool {
        !self.images.is_empty() && self.scene.is_empty() && self.named_words() < FEW_WORDS
    }

    pub(crate) fn named_words(&self) -> usize {
        self.options.iter().chain([&self.question]).map(|text| named_words(text)).sum()
    }

    /// Has `model` describe the pictures.
    pub fn look(&mut self, model: &dyn Vlm) -> Result<(), vlm_api::Error> {
        let prompt =
            self.images.iter().cloned().fold(Prompt::new(), Prompt::image).text(SCENE_REQUEST);
        let options = GenerateOptions::default().with_max_tokens(SCENE_TOKENS);
        self.scene = words::tidy(&model.generate(&prompt, &options)?.text);
        Ok(())
    }
}

/// How many words of `text` name a subject.
pub(crate) fn named_words(text: &str) -> usize {
    words::content_words(text)
        .filter(|word| !VAGUE_WORDS.contains(&words::stem(&word.text).as_str()))
        .count()
}

impl From<&Prompt> for Query {
    fn from(prompt: &Prompt) -> Self {
        Self {
            question: prompt.question(),
            options: prompt.options.clone(),
            images: prompt.images().cloned().collect(),
            scene: String::new(),
        }
    }
}
