use vlm_api::{GenerateOptions, Image, Prompt, Vlm};

use crate::words;

/// A question with fewer words of substance than this leaves its subject to the picture.
const FEW_WORDS: usize = 4;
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
        let texts = self.options.iter().chain([&self.question]);
        let named = texts.flat_map(|text| words::content_words(text)).take(FEW_WORDS).count();
        !self.images.is_empty() && self.scene.is_empty() && named < FEW_WORDS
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
