//! Watches a clip or a camera: tracks its road users, and reports what they do at the user's lines and zones.
//!
//! ```
//! use road_scene::watch::{Update, WatchOptions, Watcher};
//! use vlm_api::{Error, Image, Kind, Observation, Perceiver, Video};
//!
//! struct ParkedCar;
//!
//! impl Perceiver for ParkedCar {
//!     fn name(&self) -> &str {
//!         "parked car"
//!     }
//!
//!     fn perceive(&self, _: &Image) -> Result<Vec<Observation>, Error> {
//!         Ok(vec![Observation::new(Kind::Object, "car", 0.99).at([8.0, 8.0, 24.0, 16.0].into())])
//!     }
//! }
//!
//! let clip = Video::from_frames(vec![Image::from_rgb(32, 32, vec![0; 32 * 32 * 3])?; 20], 10.0)?;
//! let summary = Watcher::new(&ParkedCar, WatchOptions::default()).watch(&clip.into(), &mut |update| {
//!     if let Update::Event(event) = update {
//!         assert_eq!(event.text, "car 1 appears");
//!     }
//!     Ok(())
//! })?;
//! assert_eq!(summary.counts["car"], 1);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod advice;
mod event;
mod geometry;
mod monitor;
mod pages;
mod places;
mod session;
mod signals;
mod tracker;
mod zones;

use std::fmt;
use std::time::Duration;

use vlm_api::{Camera, Cancel, Error, GenerateOptions, Image, Perceiver, Signal, Video, Vlm};

pub use self::event::{Event, EventKind, Look, Sighting, Summary};
pub use self::pages::{Report, editor};
pub use self::zones::{Zones, ZonesError};
use crate::SceneConfig;

/// What is watched.
#[derive(Clone, Debug)]
pub enum Source {
    /// A file, a folder of frames or frames in memory. None of it is skipped, however long that takes.
    Clip(Video),
    /// A live stream, until the watch is cancelled.
    Live(Camera),
}

impl From<Video> for Source {
    fn from(clip: Video) -> Self {
        Self::Clip(clip)
    }
}

impl Source {
    /// A frame to draw [zones](editor) on.
    pub fn first_frame(&self) -> Result<Image, Error> {
        let frame = match self {
            Self::Clip(clip) => clip.frames(&[0]).next().transpose()?,
            Self::Live(camera) => {
                match camera.play(1.0).next_within(Duration::from_secs(60)).transpose()? {
                    Some(Signal::Frame(_, frame)) => Some(frame),
                    _ => None,
                }
            }
        };
        frame.ok_or_else(|| Error::other("no frame came"))
    }
}

/// What to watch for.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct WatchOptions {
    /// What is tracked, and the events' words.
    pub config: SceneConfig,
    /// The lines, zones and lights.
    pub zones: Zones,
    /// How often a second the detector looks. A live stream gets fewer looks if the machine is too slow.
    pub looks: f64,
    /// What the [model](Watcher::with_model) is asked of the whole frame. An answer is reported when it changes.
    pub questions: Vec<String>,
    /// The seconds between two askings.
    pub every: f64,
    /// How the model writes.
    pub generate: GenerateOptions,
    /// After so many seconds of a live stream, the watch ends.
    pub duration: Option<f64>,
    /// Ends the watch from another thread.
    pub cancel: Cancel,
}

impl Default for WatchOptions {
    fn default() -> Self {
        Self {
            config: SceneConfig::default(),
            zones: Zones::default(),
            looks: 2.0,
            questions: Vec::new(),
            every: 10.0,
            generate: GenerateOptions::default(),
            duration: None,
            cancel: Cancel::default(),
        }
    }
}

/// News of a watch.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Update<'a> {
    /// Something happened.
    Event(&'a Event),
    /// The detector has looked.
    Look(&'a Look),
    /// A road user is gone, or the watch has ended.
    Track(&'a Sighting),
    /// A frame could not be read, or a question got no answer. The watch goes on.
    Warning(&'a str),
}

/// Receives each [`Update`]. An error ends the watch.
pub type OnUpdate<'a> = &'a mut dyn FnMut(Update) -> Result<(), Error>;

/// A detector, and what it watches for.
pub struct Watcher<'a> {
    detector: &'a dyn Perceiver,
    options: WatchOptions,
    model: Option<&'a dyn Vlm>,
    rules: Option<&'a dyn Vlm>,
}

impl<'a> Watcher<'a> {
    /// `detector` labels objects as COCO does, or as the configuration's groups say.
    pub fn new(detector: &'a dyn Perceiver, options: WatchOptions) -> Self {
        Self { detector, options, model: None, rules: None }
    }

    /// Has `model` answer the standing questions, and those of lines and zones. It runs for nothing else.
    #[must_use]
    pub fn with_model(self, model: &'a dyn Vlm) -> Self {
        Self { model: Some(model), ..self }
    }

    /// Has `rules`, a model that cites documents, give the rule for each event.
    #[must_use]
    pub fn with_rules(self, rules: &'a dyn Vlm) -> Self {
        Self { rules: Some(rules), ..self }
    }

    /// Watches to the source's end, in constant memory.
    pub fn watch(&self, source: &Source, on_update: OnUpdate) -> Result<Summary, Error> {
        let WatchOptions { looks, every, questions, zones, .. } = &self.options;
        if !(0.01..=60.0).contains(looks) || !(0.01..=1e9).contains(every) {
            return Err(Error::invalid(
                "the looks a second must be from 0.01 to 60, and the seconds between questions at least 0.01",
            ));
        }
        if self.model.is_none() && (!questions.is_empty() || zones.have_questions()) {
            return Err(Error::invalid("questions need a model"));
        }
        match source {
            Source::Clip(clip) => session::watch_clip(self, clip, on_update),
            Source::Live(camera) => session::watch_live(self, camera, on_update),
        }
    }
}

impl fmt::Debug for Watcher<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_tuple("Watcher").field(&self.detector.name()).finish()
    }
}
