//! Cuts pictures and clips into the pieces that a tower encodes one at a time.

use safekeep::Digest;
use vlm_api::{Error, Image, Video};

use super::{Clip, Markup, Medium};
use crate::nn::Arrangement;
use crate::pixels::Size;

/// How a model family lays pictures and clips out in a prompt.
pub(crate) trait ImageProcessor: Send + Sync {
    /// The frames that the model takes of a video: no more than its limit, in rising order.
    fn sample(&self, video: &Video) -> Vec<usize>;

    fn picture_markup(&self, image: &Image, alone: bool) -> Markup;

    fn picture_arrangement(&self, _image: &Image, _alone: bool) -> Arrangement {
        Arrangement::AsTheyAre
    }

    fn overview(&self, image: &Image, alone: bool) -> Overview;

    fn clip_markup(&self, clip: &Clip) -> Markup;

    /// How many frames are encoded together. The last group repeats its last frame.
    fn frames_a_group(&self) -> usize {
        1
    }

    fn frame_arrangement(&self, _is_last: bool) -> Arrangement {
        Arrangement::AsTheyAre
    }
}

/// The grid among a picture's arranged features that shows all of it.
pub(crate) struct Overview {
    pub(crate) first: usize,
    pub(crate) size: Size,
    /// The features from one row's start to the next's.
    pub(crate) stride: usize,
    /// Whether the picture lies in the middle of a square.
    pub(crate) is_padded: bool,
}

impl Overview {
    /// The square tile with this index.
    pub(crate) fn of_tile(index: usize, side: usize) -> Self {
        Self { first: index * side * side, size: (side, side), stride: side, is_padded: false }
    }
}

/// A picture, or a group of frames.
#[derive(Clone, Copy, Debug)]
pub struct Piece {
    /// A hash of all that its features depend on, besides the model.
    pub(crate) stamp: Digest,
    pub(crate) arrangement: Arrangement,
}

impl Piece {
    /// A hash of its pixels.
    pub fn digest(self) -> u128 {
        self.stamp.to_u128()
    }
}

/// The pixels of a [`Piece`].
pub struct PixelValues(pub(crate) Content);

pub(crate) enum Content {
    Picture { image: Image, alone: bool },
    Frames { frames: Vec<Image>, clip: Clip },
}

/// Calls `visit` with each piece of a medium. A clip's frames are decoded only as they are needed.
pub(super) fn for_each_piece(
    processor: &dyn ImageProcessor,
    medium: &Medium,
    mut visit: impl FnMut(Piece, PixelValues) -> Result<(), Error>,
) -> Result<(), Error> {
    let clip = match *medium {
        Medium::Picture { ref image, alone } => {
            let stamp = Digest::default().and(image.digest()).and([u8::from(alone)]);
            let piece = Piece { stamp, arrangement: processor.picture_arrangement(image, alone) };
            return visit(piece, PixelValues(Content::Picture { image: image.clone(), alone }));
        }
        Medium::Clip(ref clip) => clip,
    };
    let (mut decoded, size) = (clip.frames(), processor.frames_a_group());
    let of_clip = Digest::default().and(format!("{:?} {}", clip.size(), clip.indices.len()));
    for left in (0..clip.indices.len().div_ceil(size)).rev() {
        let mut frames = decoded.by_ref().take(size).collect::<Result<Vec<_>, _>>()?;
        frames.resize(size, frames[frames.len() - 1].clone());
        let stamp = frames.iter().fold(of_clip, |stamp, frame| stamp.and(frame.digest()));
        let piece = Piece { stamp, arrangement: processor.frame_arrangement(left == 0) };
        visit(piece, PixelValues(Content::Frames { frames, clip: clip.clone() }))?;
    }
    Ok(())
}
