//! From a sample to what a model is asked, alike in evaluation, teaching and training.

use vlm_api::{Error, Image, ImageError, Prompt, Video};

use crate::{Kind, Picture, Sample};

impl Picture {
    /// The pixels.
    pub fn decode(&self) -> Result<Image, ImageError> {
        match self {
            Self::File(path) => Image::open(path),
            Self::Embedded(bytes) => Image::decode(bytes, "in the sample"),
        }
    }
}

impl Sample {
    /// The key of [`extra`](Self::extra) that holds what a teacher model said of the sample.
    pub const TEACHER: &str = "teacher";

    /// The pictures with any regions drawn, the clip, the question and the options.
    pub fn prompt(&self) -> Result<Prompt, Error> {
        self.prompt_with(self.images.iter().map(Picture::decode).collect::<Result<_, _>>()?)
    }

    /// [`prompt`](Self::prompt), for pictures that are decoded already.
    #[doc(hidden)]
    pub fn prompt_with(&self, mut images: Vec<Image>) -> Result<Prompt, Error> {
        if let Some(first) = images.first_mut() {
            *first = self.outlined(first);
        }
        let mut prompt = images.into_iter().fold(Prompt::new(), Prompt::image);
        if let Some(path) = &self.video {
            prompt = prompt.video(Video::open(path)?);
        }
        let mut prompt = prompt.text(self.full_question()).with_options(&self.options);
        prompt.multiple = self.kind() == Kind::MultipleChoice;
        Ok(prompt)
    }

    /// The sample's first picture with its regions drawn.
    pub fn outlined(&self, first: &Image) -> Image {
        if self.regions.is_empty() {
            return first.clone();
        }
        let mut pixels = first.rgb().to_vec();
        self.regions.iter().for_each(|region| region.outline(&mut pixels, first.width()));
        Image::from_rgb(first.width(), first.height(), pixels).expect("the size is an Image's")
    }

    /// The sample with its teacher's reasoning after the question, if it has any.
    pub fn with_reasoning(&self) -> Option<Self> {
        let reasoning = self.extra.get(Self::TEACHER)?.get("reasoning")?.as_str()?.trim();
        let question = format!("{}\nReasoning: {reasoning}", self.question);
        Some(Self {
            question: if reasoning.is_empty() { self.question.clone() } else { question },
            ..self.clone()
        })
    }
}
