//! Pictures and clips, as a model family is given them and as it writes them into a prompt.

use vlm_api::{Error, Image, Video};

use crate::pixels::Size;

pub(crate) enum Medium {
    /// `alone` if the prompt has no other picture.
    Picture {
        image: Image,
        alone: bool,
    },
    Clip(Clip),
}

/// A video, and the frames of it that the model takes.
#[derive(Clone)]
pub(crate) struct Clip {
    pub(crate) video: Video,
    pub(crate) indices: Vec<usize>,
}

impl Clip {
    pub(crate) fn size(&self) -> Size {
        let (width, height) = self.video.size();
        (width as usize, height as usize)
    }

    pub(crate) fn frames(&self) -> impl Iterator<Item = Result<Image, Error>> {
        self.video.frames(&self.indices).map(|frame| Ok(frame?))
    }
}

/// The first frames of up to `count` equal parts of a video.
pub(crate) fn starts_of_parts(video: &Video, count: usize) -> Vec<usize> {
    let step = video.frame_count() as f64 / count as f64;
    (0..count).map(|part| (part as f64 * step) as usize).collect()
}

/// What stands for a medium in a prompt.
#[derive(Default)]
pub(crate) struct Markup {
    pub(crate) marks: Vec<Mark>,
    /// For a decoder whose positions have three axes: where the features lie.
    pub(crate) grid: Option<Grid>,
}

pub(crate) enum Mark {
    /// Special tokens in it are read as such.
    Text(String),
    /// So many placeholder tokens, whose embeddings the medium's next features replace.
    Features(usize),
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Grid {
    pub(crate) size: Size,
    /// How far the position in time moves from one layer of features to the next.
    pub(crate) time_step: f32,
}

impl Markup {
    pub(crate) fn text(mut self, text: impl Into<String>) -> Self {
        self.marks.push(Mark::Text(text.into()));
        self
    }

    pub(crate) fn features(mut self, count: usize) -> Self {
        self.marks.push(Mark::Features(count));
        self
    }
}
