//! SmolVLM2's choice of frames, and the words around them.

use serde::Deserialize;
use serde_json::json;
use vlm_api::Video;

use super::tiling::{Edge, MAX_EDGE};
use crate::LoadError;
use crate::checkpoint::{Checkpoint, resample};
use crate::processor::Clip;

/// A long video loses this many seconds at each end.
const SKIPPED: f64 = 1.0;

#[derive(Deserialize)]
pub(super) struct Sampling {
    size: Edge,
    video_sampling: Option<Published>,
    fps: f64,
    num_frames: u16,
}

/// The older place of the same settings. `size` overrides its frame size, as in transformers.
#[derive(Deserialize)]
struct Published {
    fps: f64,
    max_frames: u16,
}

impl Sampling {
    pub(super) fn load(checkpoint: &Checkpoint) -> Result<Self, LoadError> {
        let mut sampling: Self = checkpoint.video_settings(
            json!({"fps": 1, "num_frames": 64}),
            &json!({"resample": resample::LANCZOS}),
        )?;
        if let Some(Published { fps, max_frames }) = sampling.video_sampling {
            (sampling.fps, sampling.num_frames) = (fps, max_frames);
        }
        Ok(sampling)
    }

    pub(super) fn longest_edge(&self) -> usize {
        self.size.longest_edge.clamp(1, MAX_EDGE)
    }

    pub(super) fn frames(&self, video: &Video) -> Vec<usize> {
        let (total, most) = (video.frame_count(), usize::from(self.num_frames));
        let count = ((self.fps * video.seconds()).round_ties_even() as usize)
            .min(most)
            .clamp(1, video.most_frames());
        let (mut first, mut last) = (0, total - 1);
        if video.seconds() - 2.0 * SKIPPED > most as f64 * self.fps {
            let skipped = SKIPPED * video.rate();
            (first, last) = (skipped as usize, ((total as f64 - skipped) as usize).min(last));
        }
        let step = (last - first) as f64 / (count - 1).max(1) as f64;
        let frame = |index| {
            if index > 0 && index + 1 == count {
                last
            } else {
                (index as f64 * step + first as f64) as usize
            }
        };
        let mut frames: Vec<usize> = (0..count).map(frame).collect();
        frames.dedup();
        frames
    }
}

pub(super) fn introduction(clip: &Clip) -> String {
    let (count, seconds) = (in_words(clip.indices.len()), clip.video.seconds() as usize);
    let length = format!("{}:{:02}:{:02}", seconds / 3600, seconds / 60 % 60, seconds % 60);
    format!(
        "You are provided the following series of {count} frames from a {length} [H:MM:SS] video.\n"
    )
}

pub(super) fn label(clip: &Clip, index: usize) -> String {
    let seconds = clip.video.time_of(index) as usize;
    format!("\nFrame from {:02}:{:02}:", seconds / 60, seconds % 60)
}

fn in_words(number: usize) -> String {
    const SMALL: &str = "zero one two three four five six seven eight nine ten eleven twelve thirteen \
        fourteen fifteen sixteen seventeen eighteen nineteen";
    const TENS: &str = "twenty thirty forty fifty sixty seventy eighty ninety";
    let word = |words: &'static str, index| words.split(' ').nth(index).unwrap_or_default();
    let rest =
        |joint, rest| if rest == 0 { String::new() } else { format!("{joint}{}", in_words(rest)) };
    match number {
        0..20 => word(SMALL, number).to_owned(),
        20..100 => format!("{}{}", word(TENS, number / 10 - 2), rest("-", number % 10)),
        _ => format!("{} hundred{}", in_words(number / 100), rest(" and ", number % 100)),
    }
}
