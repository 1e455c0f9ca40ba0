//! From a sample to what a model is asked, alike in evaluation, teaching and training.

use std::path::Path;

use serde_json::Value;
use vlm_api::{Digest, Error, Image, ImageError, Prompt, Video};

use crate::{Kind, Picture, Sample};

impl Picture {
    /// The pixels.
    pub fn decode(&self) -> Result<Image, ImageError> {
        match self {
            Self::File(path) => Image::open_file(path),
            Self::Embedded(bytes) => Image::decode(bytes, "in the sample"),
        }
    }
}

/// A hash of the content of some pictures and a clip. `None` if a file cannot be read.
#[doc(hidden)]
pub fn media_digest(pictures: &[Picture], video: Option<&Path>) -> Option<Digest> {
    let pictures = pictures.iter().map(|picture| match picture {
        Picture::File(path) => Digest::of_file(path).ok(),
        Picture::Embedded(bytes) => Some(Digest::of(bytes)),
    });
    let mut all = pictures.chain(video.map(|path| Video::digest_of(path).ok()));
    all.try_fold(Digest::default(), |digest, one| Some(digest.and(one?)))
}

impl Sample {
    /// The key of [`extra`](Self::extra) that holds what a teacher model said of the sample.
    pub const TEACHER: &str = "teacher";

    /// The key of [`extra`](Self::extra) that holds the earlier exchanges of a conversation, each as `[asked, replied]`.
    pub const HISTORY: &str = "history";
    /// The key of [`extra`](Self::extra) that holds a system message.
    pub const SYSTEM: &str = "system";

    /// The files of its pictures and its clip.
    pub fn files(&self) -> impl Iterator<Item = &Path> {
        let pictures = self.images.iter().filter_map(|picture| match picture {
            Picture::File(path) => Some(path.as_path()),
            Picture::Embedded(_) => None,
        });
        pictures.chain(self.video.as_deref())
    }

    /// A hash of the content of its pictures and its clip. `None` if a file cannot be read.
    pub fn media_digest(&self) -> Option<Digest> {
        media_digest(&self.images, self.video.as_deref())
    }

    /// After any system message and history: the pictures with any regions drawn, the clip, the question and the options.
    pub fn prompt(&self) -> Result<Prompt, Error> {
        self.prompt_with(Image::all(self.images.iter().map(Picture::decode))?)
    }

    /// [`prompt`](Self::prompt), for pictures that are decoded already.
    #[doc(hidden)]
    pub fn prompt_with(&self, mut images: Vec<Image>) -> Result<Prompt, Error> {
        if let Some(first) = images.first_mut() {
            *first = self.outlined(first);
        }
        let mut prompt = images.into_iter().fold(self.conversation(), Prompt::image);
        if let Some(path) = &self.video {
            prompt = prompt.video(Video::open(path)?);
        }
        let mut prompt = prompt.text(self.full_question()).with_options(&self.options);
        prompt.multiple = self.kind() == Kind::MultipleChoice;
        Ok(prompt)
    }

    fn conversation(&self) -> Prompt {
        let system =
            self.extra.get(Self::SYSTEM).and_then(Value::as_str).filter(|text| !text.is_empty());
        let exchanges =
            self.extra.get(Self::HISTORY).and_then(Value::as_array).into_iter().flatten();
        let exchanges =
            exchanges.filter_map(|exchange| exchange[0].as_str().zip(exchange[1].as_str()));
        let start = system.into_iter().fold(Prompt::new(), Prompt::with_system);
        exchanges.fold(start, |prompt, (asked, replied)| prompt.text(asked).reply(replied))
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
