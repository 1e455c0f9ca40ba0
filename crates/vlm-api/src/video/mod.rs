//! Clips, of which only the frames that a model wants are ever decoded.

mod camera;
mod ffmpeg;
mod folder;
mod timeline;

use std::fmt;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

pub use self::camera::{Camera, Feed, Signal};
use crate::{Digest, Image, ImageError};

/// A video file, a folder of frames, or frames in memory. Cloning shares them.
///
/// Frames follow one another at an even [rate](Self::rate): where a file holds one for longer, it
/// repeats. Each model chooses its own frames. Files are read through the `ffprobe` and `ffmpeg` programs.
///
/// ```
/// use vlm_api::{Image, Video};
///
/// let frame = Image::from_rgb(1, 1, vec![0; 3])?;
/// let clip = Video::from_frames(vec![frame; 50], 25.0)?.between(Some(1.0), None)?;
/// assert_eq!((clip.frame_count(), clip.seconds()), (25, 1.0));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone)]
pub struct Video {
    name: Arc<str>,
    source: Arc<Source>,
    size: (u32, u32),
    rate: f64,
    /// The source's frames that belong to the clip.
    range: Range<usize>,
    most_frames: usize,
    fewest_frames: usize,
}

enum Source {
    File(ffmpeg::Stream),
    Folder(Vec<PathBuf>),
    Memory(Vec<Image>),
}

/// A video that could not be read.
#[derive(Debug, thiserror::Error)]
#[error("cannot read the video {name}: {cause}")]
pub struct VideoError {
    name: Arc<str>,
    cause: Cause,
}

impl VideoError {
    /// Whether one picture of a folder is at fault, so that the others may still be read.
    pub fn is_of_one_frame(&self) -> bool {
        matches!(self.cause, Cause::Frame(_))
    }
}

#[derive(Debug, thiserror::Error)]
enum Cause {
    #[error("{0}")]
    Io(#[from] std::io::Error),
    #[error("{0}")]
    Frame(#[from] ImageError),
    #[error(
        "the program {0} is needed; install FFmpeg 5.1 or later (`apt install ffmpeg`, `brew install ffmpeg`)"
    )]
    NoProgram(&'static str),
    #[error("it is damaged, cut off or not a video ({0})")]
    Damaged(String),
    #[error(
        "it is cut off after {0} of its {1} frames; `ffmpeg -i FILE -c copy whole.mp4` keeps those"
    )]
    CutOff(usize, usize),
    #[error("{0}")]
    Refused(String),
}

impl Video {
    /// The frames a second of a folder, unless [`at_rate`](Self::at_rate) says otherwise.
    pub const FOLDER_RATE: f64 = 1.0;

    /// Opens a video file, upright, or a folder of pictures in the order of the numbers in their names.
    pub fn open(path: impl AsRef<Path>) -> Result<Self, VideoError> {
        let (path, name) = (path.as_ref(), path.as_ref().display().to_string());
        if Camera::is_address(&name) && !path.exists() {
            let cause = Cause::Refused(
                "only files are read here, and a live stream can only be watched".into(),
            );
            return Err(VideoError { name: Camera::new(&name)?.to_string().into(), cause });
        }
        let name = Arc::from(name);
        let open = || {
            if path.is_dir() {
                let files = folder::frames_in(path)?;
                let first = Image::open(&files[0])?;
                return Ok((
                    files.len(),
                    (first.width(), first.height()),
                    Self::FOLDER_RATE,
                    Source::Folder(files),
                ));
            }
            let stream = ffmpeg::Stream::probe(path)?;
            Ok((stream.timeline.ticks, stream.size, stream.timeline.rate, Source::File(stream)))
        };
        match open() {
            Ok((count, size, rate, source)) => Ok(Self::new(name, source, count, size, rate)),
            Err(cause) => Err(VideoError { name, cause }),
        }
    }

    /// Whether the file's extension is a video's.
    pub fn is_named_as_one(path: &Path) -> bool {
        const EXTENSIONS: &str = "3gp asf avi dav flv h264 h265 hevc m2ts m4v mjpeg mkv mov mp4 mpeg mpg mts mxf ogv ts webm wmv y4m";
        path.extension()
            .is_some_and(|own| EXTENSIONS.split(' ').any(|known| own.eq_ignore_ascii_case(known)))
    }

    /// A hash of the content of what [`open`](Self::open) would read at `path`.
    pub fn digest_of(path: &Path) -> Result<Digest, VideoError> {
        let digest = || {
            let files =
                if path.is_dir() { folder::frames_in(path)? } else { vec![path.to_owned()] };
            files.iter().try_fold(Digest::default(), |digest, file| {
                Ok(digest.and(Digest::of_file(file).map_err(std::io::Error::from)?))
            })
        };
        digest().map_err(|cause| VideoError { name: path.display().to_string().into(), cause })
    }

    /// Wraps frames that follow one another at `rate` a second.
    pub fn from_frames(frames: Vec<Image>, rate: f64) -> Result<Self, VideoError> {
        let name = Arc::from("in memory");
        let Some(first) = frames.first() else {
            return Err(VideoError { name, cause: Cause::Refused("it has no frames".into()) });
        };
        let (count, size) = (frames.len(), (first.width(), first.height()));
        Self::new(name, Source::Memory(frames), count, size, rate).at_rate(rate)
    }

    fn new(name: Arc<str>, source: Source, count: usize, size: (u32, u32), rate: f64) -> Self {
        Self {
            name,
            source: Arc::new(source),
            size,
            rate,
            range: 0..count,
            most_frames: usize::MAX,
            fewest_frames: 1,
        }
    }

    fn refuse(&self, reason: String) -> VideoError {
        VideoError { name: self.name.clone(), cause: Cause::Refused(reason) }
    }

    /// Sets how many frames make a second.
    pub fn at_rate(self, rate: f64) -> Result<Self, VideoError> {
        if !(1e-6..=1e6).contains(&rate) {
            return Err(self.refuse(format!("{rate} is no number of frames a second")));
        }
        Ok(Self { rate, ..self })
    }

    /// The part from `start` to `end`, in seconds. Times in it count from its own start.
    pub fn between(self, start: Option<f64>, end: Option<f64>) -> Result<Self, VideoError> {
        let frame_at = |seconds: f64| {
            let frames = (seconds * self.rate - 1e-6).ceil() as usize;
            self.range.start.saturating_add(frames).min(self.range.end)
        };
        let range = start.map_or(self.range.start, frame_at)..end.map_or(self.range.end, frame_at);
        if range.is_empty() {
            let (start, length) = (start.unwrap_or(0.0), self.seconds());
            let end = end.map_or("its end".to_owned(), |end| format!("{end} s"));
            return Err(self.refuse(format!(
                "it is {length:.1} s long, and has no frame from {start} s to {end}"
            )));
        }
        Ok(Self { range, ..self })
    }

    /// Limits the frames that a model takes.
    pub fn at_most(self, frames: usize) -> Self {
        Self { most_frames: frames.clamp(1, self.most_frames), ..self }
    }

    /// Stops a model from leaving out frames to fit its context, once it is down to so many.
    pub fn at_least(self, frames: usize) -> Self {
        Self { fewest_frames: frames.max(1), ..self }
    }

    /// The limit of [`at_most`](Self::at_most), or the frames that there are.
    pub fn most_frames(&self) -> usize {
        self.most_frames.min(self.frame_count())
    }

    /// The limit of [`at_least`](Self::at_least).
    pub fn fewest_frames(&self) -> usize {
        self.fewest_frames
    }

    /// At least 1.
    pub fn frame_count(&self) -> usize {
        self.range.len()
    }

    /// The width and height of its first frame.
    pub fn size(&self) -> (u32, u32) {
        self.size
    }

    /// Frames a second.
    pub fn rate(&self) -> f64 {
        self.rate
    }

    /// Its length.
    pub fn seconds(&self) -> f64 {
        self.frame_count() as f64 / self.rate
    }

    /// When the picture at `index` was taken, in seconds from the clip's start.
    pub fn time_of(&self, index: usize) -> f64 {
        let ticks = match &*self.source {
            Source::File(stream) => {
                stream.timeline.first_shown(self.range.start + index) - self.range.start as f64
            }
            _ => index as f64,
        };
        ticks.max(0.0) / self.rate
    }

    /// The middle frames of up to `count` equal parts. A picture that is held across parts comes once.
    pub fn evenly(&self, count: usize) -> Vec<usize> {
        let count = count.min(self.most_frames());
        let middle = |part| {
            ((2 * part + 1) as u128 * self.frame_count() as u128 / (2 * count) as u128) as usize
        };
        let mut indices: Vec<usize> = (0..count).map(middle).collect();
        indices.dedup_by_key(|index| self.time_of(*index));
        indices
    }

    /// Where the clip starts in its file or folder, in seconds.
    pub fn start(&self) -> f64 {
        self.range.start as f64 / self.rate
    }

    /// Decodes the first frame and every `step`th after it, in one pass and in constant memory.
    pub fn every(&self, step: usize) -> impl Iterator<Item = Result<Image, VideoError>> + use<'_> {
        let ticks = self.range.clone().step_by(step.max(1));
        let frames: Box<dyn Iterator<Item = Result<Image, Cause>> + Send> = match &*self.source {
            Source::File(stream) => Box::new(stream.play(self.range.clone(), step.max(1))),
            Source::Folder(files) => Box::new(ticks.map(|index| Ok(Image::open(&files[index])?))),
            Source::Memory(frames) => Box::new(ticks.map(|index| Ok(frames[index].clone()))),
        };
        frames.map(|frame| frame.map_err(|cause| VideoError { name: self.name.clone(), cause }))
    }

    /// Decodes these frames, one at a time.
    ///
    /// # Panics
    /// If they are not in rising order and below [`frame_count`](Self::frame_count).
    pub fn frames<'a>(
        &'a self,
        indices: &[usize],
    ) -> impl Iterator<Item = Result<Image, VideoError>> + use<'a> {
        assert!(
            indices.is_sorted_by(|a, b| a < b)
                && indices.last().is_none_or(|&last| last < self.frame_count()),
            "the frames must rise, and lie in the clip"
        );
        let indices: Vec<usize> = indices.iter().map(|index| self.range.start + index).collect();
        let frames: Box<dyn Iterator<Item = Result<Image, Cause>> + Send> = match &*self.source {
            Source::File(stream) => Box::new(stream.decode(&indices)),
            Source::Folder(files) => {
                Box::new(indices.into_iter().map(|index| Ok(Image::open(&files[index])?)))
            }
            Source::Memory(frames) => {
                Box::new(indices.into_iter().map(|index| Ok(frames[index].clone())))
            }
        };
        frames.map(|frame| frame.map_err(|cause| VideoError { name: self.name.clone(), cause }))
    }
}

impl fmt::Debug for Video {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "Video({}, frames {:?})", self.name, self.range)
    }
}
