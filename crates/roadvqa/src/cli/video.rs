//! The flags of the commands that take a clip.

use std::num::NonZero;
use std::path::{Path, PathBuf};

use vlm_api::{Video, VideoError};

#[derive(clap::Args)]
#[command(next_help_heading = "Video")]
pub(crate) struct VideoFlags {
    /// A video file, or a folder of its frames
    #[arg(long, value_name = "FILE|DIR", allow_hyphen_values = true)]
    video: Option<PathBuf>,
    /// Where the clip starts: seconds, MM:SS or H:MM:SS
    #[arg(long, value_name = "TIME", requires = "video", value_parser = seconds)]
    start: Option<f64>,
    /// Where the clip ends
    #[arg(long, value_name = "TIME", requires = "video", value_parser = seconds)]
    end: Option<f64>,
    /// How many frames of a folder make a second [default: 1]
    #[arg(long, value_name = "N", requires = "video")]
    fps: Option<f64>,
    /// The most frames that the model takes [default: its own choice]
    #[arg(long, value_name = "N", requires = "video")]
    frames: Option<NonZero<usize>>,
}

impl VideoFlags {
    pub(crate) fn open(&self) -> Result<Option<Video>, VideoError> {
        self.video.as_deref().map(|path| self.clip(path)).transpose()
    }

    pub(crate) fn path(&self) -> Option<&PathBuf> {
        self.video.as_ref()
    }

    fn clip(&self, path: &Path) -> Result<Video, VideoError> {
        let video = Video::open(path)?;
        let rate = self.fps.unwrap_or(video.rate());
        Ok(video
            .at_rate(rate)?
            .between(self.start, self.end)?
            .at_most(self.frames.map_or(usize::MAX, NonZero::get)))
    }
}

pub(crate) fn seconds(text: &str) -> Result<f64, &'static str> {
    let add = |total: f64, part: &str| {
        Some(
            60.0 * total
                + part.trim().parse::<f64>().ok().filter(|part| (0.0..1e9).contains(part))?,
        )
    };
    text.splitn(3, ':').try_fold(0.0, add).ok_or("write it as seconds, MM:SS or H:MM:SS")
}
