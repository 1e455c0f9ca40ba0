//! Two pages that need no server: a watch's report, and the editor of zones.

use std::collections::VecDeque;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use base64::prelude::{BASE64_STANDARD, Engine};
use image::ExtendedColorType;
use image::codecs::jpeg::JpegEncoder;
use serde_json::{Value, json};
use vlm_api::{Error, Image, fill};

use super::{Event, Summary, Zones};
use crate::scene::shrunk;

/// A watch of days would otherwise fill the disk.
const MOST_EVENTS: usize = 2000;
const REWRITTEN_EVERY: Duration = Duration::from_secs(5);

/// A folder with `report.html`, a timeline of the latest 2,000 events, and the frame of each. It is kept up to date
/// while the watch runs.
#[derive(Debug)]
pub struct Report {
    folder: PathBuf,
    title: String,
    zones: Zones,
    /// Each as the page shows it, after its number.
    events: VecDeque<(u64, Value)>,
    count: u64,
    written: Instant,
}

impl Report {
    /// Starts an empty report, in place of any that the folder has.
    pub fn create(
        folder: impl Into<PathBuf>,
        title: impl Into<String>,
        zones: &Zones,
    ) -> Result<Self, Error> {
        let (events, written) = (VecDeque::new(), Instant::now());
        let mut report = Self {
            folder: folder.into(),
            title: title.into(),
            zones: zones.clone(),
            events,
            count: 0,
            written,
        };
        report.write(None)?;
        Ok(report)
    }

    /// The page within a report's folder.
    pub fn page_in(folder: &Path) -> PathBuf {
        folder.join("report.html")
    }

    /// Adds an event, and saves its frame.
    pub fn add(&mut self, event: &Event) -> Result<(), Error> {
        self.count += 1;
        let mut shown = json!(event);
        if let Some(frame) = &event.frame {
            safekeep::write(&self.folder.join(frame_name(self.count)), jpeg(&shrunk(frame))?)
                .map_err(Error::other)?;
            shown["frame"] =
                json!({"path": frame_name(self.count), "size": [frame.width(), frame.height()]});
        }
        self.events.push_back((self.count, shown));
        if self.events.len() > MOST_EVENTS
            && let Some((oldest, _)) = self.events.pop_front()
        {
            // Not every event has a frame.
            let _ = std::fs::remove_file(self.folder.join(frame_name(oldest)));
        }
        self.refresh()
    }

    /// Writes the page again, if that was not done in the last few seconds.
    pub fn refresh(&mut self) -> Result<(), Error> {
        if self.written.elapsed() < REWRITTEN_EVERY { Ok(()) } else { self.write(None) }
    }

    /// Writes the page with its totals.
    pub fn finish(mut self, summary: &Summary) -> Result<(), Error> {
        self.write(Some(summary))
    }

    fn write(&mut self, summary: Option<&Summary>) -> Result<(), Error> {
        let events = Vec::from_iter(self.events.iter().map(|(_, event)| event));
        let data = json!({"title": self.title, "zones": self.zones, "events": events, "count": self.count, "summary": summary});
        self.written = Instant::now();
        safekeep::write(&Self::page_in(&self.folder), page(include_str!("report.html"), &data))
            .map_err(Error::other)
    }
}

/// A page on which to draw lines, zones and lights over `frame`, and save them as a file for [`Zones::read`].
pub fn editor(frame: &Image, zones: &Zones) -> Result<String, Error> {
    let classes = Vec::from_iter(zones.classes().map(|class| class.trim().to_lowercase()));
    let zones = zones.fitted(frame.bounds(), &Vec::from_iter(&classes)).map_err(Error::other)?;
    let picture = format!("data:image/jpeg;base64,{}", BASE64_STANDARD.encode(jpeg(frame)?));
    Ok(page(include_str!("editor.html"), &json!({"picture": picture, "zones": zones})))
}

fn frame_name(number: u64) -> String {
    format!("frames/event-{number}.jpg")
}

/// With `<` escaped, no text can end the script that holds it.
fn page(template: &str, data: &Value) -> String {
    let data = data.to_string().replace('<', "\\u003c");
    fill(
        template,
        &[("style", local_web::STYLE), ("shapes", include_str!("shapes.js")), ("data", &data)],
    )
}

fn jpeg(image: &Image) -> Result<Vec<u8>, Error> {
    let mut bytes = Vec::new();
    JpegEncoder::new_with_quality(&mut bytes, 85)
        .encode(image.rgb(), image.width(), image.height(), ExtendedColorType::Rgb8)
        .map_err(Error::other)?;
    Ok(bytes)
}
