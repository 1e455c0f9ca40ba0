//! `roadvqa watch` and `roadvqa zones`

use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use road_scene::watch::{
    self, Event, Report, Source, Summary, Update, WatchOptions, Watcher, Zones,
};
use roadvqa::EventLog;
use safekeep::Log;
use vlm_api::{Camera, Cancel, Video};

use super::ask::not_blank;
use crate::documents::DocumentFlags;
use crate::model::{DetectorFlag, ModelFlags};
use crate::output::{self, Meter};
use crate::video::seconds;

#[derive(clap::Args)]
struct SourceFlags {
    /// A video file, a folder of frames, or a live stream such as rtsp://user:password@host/path
    #[arg(env = "ROADVQA_SOURCE", hide_env_values = true)]
    source: PathBuf,
    /// The lines, zones and lights, as `roadvqa zones` draws them
    #[arg(long, value_name = "FILE.toml")]
    zones: Option<PathBuf>,
    /// Where in a file to start: seconds, MM:SS or H:MM:SS
    #[arg(long, value_name = "TIME", value_parser = seconds)]
    start: Option<f64>,
    /// Replace outputs that are there already
    #[arg(long)]
    force: bool,
}

/// Track the road users of a clip or a camera, and report what they do
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  roadvqa watch junction.mp4 --zones zones.toml --docs rules/ --report events/"
)]
pub(crate) struct Args {
    #[command(flatten)]
    input: SourceFlags,
    /// Where in a file to end, or how long to watch a live stream [default: until interrupted]
    #[arg(long, value_name = "TIME", value_parser = seconds)]
    end: Option<f64>,
    /// How many frames of a folder make a second [default: 1]
    #[arg(long, value_name = "N")]
    fps: Option<f64>,
    /// How often a second the detector looks
    #[arg(long, value_name = "N", default_value_t = WatchOptions::default().looks)]
    looks: f64,
    /// A standing question, whose answer is reported when it changes; repeat for several
    #[arg(long = "question", value_name = "TEXT", value_parser = not_blank)]
    questions: Vec<String>,
    /// The time between two askings of those
    #[arg(long, value_name = "TIME", value_parser = seconds, default_value_t = WatchOptions::default().every)]
    every: f64,
    /// Also write the events to a .csv or .jsonl file
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
    /// A folder for report.html, with a timeline and each event's frame
    #[arg(long, value_name = "DIR")]
    report: Option<PathBuf>,
    /// Write each look's detections and tracks as JSON Lines
    #[arg(long, value_name = "FILE")]
    tracks: Option<PathBuf>,
    /// Print a line of JSON for each event
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    detector: DetectorFlag,
    #[command(flatten)]
    documents: DocumentFlags,
    #[command(flatten)]
    model: ModelFlags,
}

/// Write a page on which to draw the lines, zones and lights that `watch` takes
#[derive(clap::Args)]
#[command(after_help = "Example:\n  roadvqa zones junction.mp4 --out zones.html")]
pub(crate) struct ZonesArgs {
    #[command(flatten)]
    input: SourceFlags,
    /// The page
    #[arg(long, value_name = "FILE.html", default_value = "zones.html")]
    out: PathBuf,
}

impl SourceFlags {
    /// The source and a name for it that holds no password.
    fn open(&self, fps: Option<f64>, end: Option<f64>) -> anyhow::Result<(Source, String)> {
        if let Some(address) = self.source.to_str().filter(|text| Camera::is_address(text)) {
            ensure!(self.start.or(fps).is_none(), "--start and --fps are not for a live stream");
            let camera = Camera::new(address)?;
            return Ok((Source::Live(camera.clone()), camera.to_string()));
        }
        // An address that lacks its start would be named in full as a file.
        let is_garbled =
            !self.source.exists() && self.source.to_string_lossy().contains(['@', '=']);
        ensure!(
            !is_garbled,
            "the source is no file, and a stream's address starts with rtsp:// or the like"
        );
        let video = Video::open(&self.source)?;
        let rate = fps.unwrap_or(video.rate());
        Ok((
            video.at_rate(rate)?.between(self.start, end)?.into(),
            self.source.display().to_string(),
        ))
    }

    fn zones(&self) -> anyhow::Result<Zones> {
        Ok(self.zones.as_ref().map(Zones::read).transpose()?.unwrap_or_default())
    }

    fn protect<'a>(
        &'a self,
        outputs: &[&Path],
        inputs: impl Iterator<Item = &'a PathBuf>,
    ) -> anyhow::Result<()> {
        safekeep::protect_inputs(outputs, inputs.chain([&self.source]).chain(&self.zones))?;
        for (place, output) in outputs.iter().enumerate() {
            ensure!(
                !outputs[..place].contains(output),
                "{} is named for two outputs",
                output.display()
            );
            if !self.force {
                safekeep::protect_existing(output)?;
            }
        }
        Ok(())
    }
}

impl ZonesArgs {
    pub(crate) fn run(self) -> anyhow::Result<()> {
        self.input.protect(&[&self.out], [].into_iter())?;
        let (zones, (source, _)) = (self.input.zones()?, self.input.open(None, None)?);
        safekeep::write(&self.out, watch::editor(&source.first_frame()?, &zones)?)?;
        output::note(format_args!(
            "Open {} in a browser, and give the file that it saves to `watch --zones`.",
            self.out.display()
        ));
        Ok(())
    }
}

impl Args {
    pub(crate) fn run(self) -> anyhow::Result<()> {
        let page = self.report.as_deref().map(Report::page_in);
        let outputs = Vec::from_iter(
            [&self.out, &page, &self.tracks].into_iter().filter_map(Option::as_deref),
        );
        self.input.protect(&outputs, self.documents.inputs())?;
        self.out.iter().try_for_each(|out| EventLog::check(out))?;
        let (source, name) = self.input.open(self.fps, self.end)?;

        let mut options = WatchOptions::default();
        (options.config, options.zones) = (self.documents.scene()?, self.input.zones()?);
        (options.looks, options.every, options.duration) = (self.looks, self.every, self.end);
        (options.questions, options.generate) =
            (self.questions.clone(), self.model.generate_options());
        let builder = self.model.builder(&self.detector.name)?;
        let detector = builder.load_detector()?.context("watching needs a detector")?;
        let needs_model = self.documents.are_given()
            || !self.questions.is_empty()
            || options.zones.have_questions();
        let assistant = needs_model
            .then(|| {
                self.documents.assistant(builder.perceiver(detector.clone()), || self.model.load())
            })
            .transpose()?;

        let mut log = self.out.as_deref().map(EventLog::create).transpose()?;
        let mut report = self
            .report
            .as_ref()
            .map(|folder| Report::create(folder, name, &options.zones))
            .transpose()?;
        let mut tracks = self
            .tracks
            .as_deref()
            .map(|path| safekeep::write(path, "").and_then(|()| Log::open(path)))
            .transpose()?;
        end_on_interrupt(options.cancel.clone())?;
        let mut watcher = Watcher::new(&detector, options);
        if let Some(assistant) = &assistant {
            watcher = watcher.with_model(assistant);
            if self.documents.are_given() {
                watcher = watcher.with_rules(assistant);
            }
        }

        let (mut meter, mut failure) = (Meter::default(), None);
        let mut take = |update: Update| -> anyhow::Result<()> {
            match update {
                Update::Event(event) => {
                    log.iter_mut().try_for_each(|log| log.add(event))?;
                    report.iter_mut().try_for_each(|report| report.add(event))?;
                    meter.suspend(|| {
                        if self.json { output::json_line(event) } else { print(event) }
                    })?;
                }
                Update::Look(look) => {
                    tracks.iter_mut().try_for_each(|tracks| tracks.append(look))?;
                    report.iter_mut().try_for_each(Report::refresh)?;
                    if let Source::Clip(clip) = &source {
                        meter.show(
                            "Watching",
                            (look.seconds - clip.start()) as usize,
                            clip.seconds() as usize,
                            " (seconds)",
                        );
                    }
                }
                Update::Warning(warning) => meter.note(format_args!("warning: {warning}")),
                _ => {}
            }
            Ok(())
        };
        let summary = watcher.watch(&source, &mut |update| {
            take(update).map_err(|error| vlm_api::Error::other(failure.insert(error).to_string()))
        });
        let summary = summary.map_err(|error| failure.unwrap_or(error.into()))?;
        meter.show("Watching", 0, 0, "");
        log.map(|log| log.finish(&summary)).transpose()?;
        report.map(|report| report.finish(&summary)).transpose()?;
        if self.json { output::json_line(&summary) } else { print_totals(&summary) }
    }
}

/// The first interrupt ends the watch with its totals, and a second at once.
fn end_on_interrupt(cancel: Cancel) -> anyhow::Result<()> {
    Ok(ctrlc::set_handler(move || {
        if cancel.is_cancelled() { std::process::exit(130) } else { cancel.cancel() }
    })?)
}

fn print(event: &Event) -> anyhow::Result<()> {
    let tenths = (event.seconds * 10.0).round() as u64;
    let time = event
        .clock
        .clone()
        .unwrap_or_else(|| format!("{}:{:02}.{}", tenths / 600, tenths / 10 % 60, tenths % 10));
    let about =
        event.label.iter().zip(event.track).map(|(label, track)| format!("{label} {track}: "));
    let asked = event
        .question
        .as_ref()
        .map(|question| format!("{}{question} ", String::from_iter(about)))
        .unwrap_or_default();
    writeln!(output::Stdout, "{time}  {asked}{}", event.text.replace('\n', " "))?;
    if let Some(rule) = &event.rule {
        let source = event.passages.first().map(|passage| {
            format!(
                " ({})",
                [&passage.document[..], &passage.heading].join(": ").trim_end_matches(": ")
            )
        });
        writeln!(
            output::Stdout,
            "        {}{}",
            rule.replace('\n', " "),
            source.unwrap_or_default()
        )?;
    }
    Ok(())
}

fn print_totals(summary: &Summary) -> anyhow::Result<()> {
    let listed = |counts: &std::collections::BTreeMap<String, u64>| {
        Vec::from_iter(counts.iter().map(|(label, count)| format!("{label} {count}"))).join(", ")
    };
    for (line, headings) in &summary.crossings {
        for (heading, counts) in headings {
            writeln!(output::Stdout, "Across “{line}”, going {heading}: {}", listed(counts))?;
        }
    }
    if summary.dropped + summary.unasked > 0 {
        output::warn([format!(
            "{} frames and {} questions came too fast, and were dropped",
            summary.dropped, summary.unasked
        )]);
    }
    Ok(writeln!(
        output::Stdout,
        "Counts: {}",
        if summary.counts.is_empty() { "none".into() } else { listed(&summary.counts) }
    )?)
}
