//! One watch, frame by frame.

use std::collections::HashMap;
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant, SystemTime};

use image::{RgbImage, imageops};
use vlm_api::{BoundingBox, Camera, Error, Image, Signal, Video};

use super::advice::{Rulebook, answer, question_about};
use super::monitor::Monitor;
use super::{Event, EventKind, OnUpdate, Summary, Update, Watcher};

/// About how many frames a second tracks are followed in.
const FOLLOWED: f64 = 12.0;
/// A live stream that is behind puts off a look, but for no more than so many looks' time.
const MOST_PUT_OFF: f64 = 4.0;
/// The questions about a live stream that may wait for the model.
const WAITING_QUESTIONS: usize = 8;
/// How often a live watch that gets no frames sees whether it should end.
const POLL: Duration = Duration::from_millis(100);

struct Session<'a> {
    watcher: &'a Watcher<'a>,
    on_update: OnUpdate<'a>,
    rulebook: Option<Rulebook<'a>>,
    /// Made at the first frame, whose size it takes.
    monitor: Option<Monitor<'a>>,
    /// The usual seconds between frames.
    step: f64,
    next_look: f64,
    next_question: f64,
    /// What each standing question last came to.
    answers: HashMap<String, String>,
    /// Of a live stream, when its seconds start.
    origin: Option<SystemTime>,
}

pub(super) fn watch_clip(
    watcher: &Watcher,
    clip: &Video,
    on_update: OnUpdate,
) -> Result<Summary, Error> {
    let stride = (clip.rate() / FOLLOWED.max(watcher.options.looks)).round().max(1.0) as usize;
    let on_update = &mut |update: Update| on_update(update);
    let mut session = Session::new(watcher, on_update, stride as f64 / clip.rate());
    for (index, frame) in (0..).step_by(stride).zip(clip.every(stride)) {
        let seconds = clip.start() + index as f64 / clip.rate();
        let frame = match frame {
            // An interrupt from the terminal also ends FFmpeg.
            _ if watcher.options.cancel.is_cancelled() => break,
            Err(error) if error.is_of_one_frame() => {
                (session.on_update)(Update::Warning(&error.to_string()))?;
                continue;
            }
            frame => frame?,
        };
        // A last look confirms those that came late.
        let is_due =
            session.is_due(seconds, if index + stride >= clip.frame_count() { -0.5 } else { 0.0 });
        for question in session.see(seconds, frame, is_due)? {
            session.take_answer(ask(watcher, question))?;
        }
    }
    session.finish()
}

pub(super) fn watch_live(
    watcher: &Watcher,
    camera: &Camera,
    on_update: OnUpdate,
) -> Result<Summary, Error> {
    let (options, rate) = (&watcher.options, FOLLOWED.max(watcher.options.looks));
    let on_update = &mut |update: Update| on_update(update);
    let mut session = Session::new(watcher, on_update, 1.0 / rate);
    session.rulebook.iter_mut().try_for_each(Rulebook::prepare)?;
    let (feed, started) = (camera.play(rate), Instant::now());
    let (mut is_lost, mut reconnections, mut unasked) = (false, 0, 0);
    // The model answers on a thread of its own, so that tracks are not lost while it writes.
    thread::scope(|scope| {
        let ((to_model, questions), (to_watch, answers)) =
            (mpsc::sync_channel(WAITING_QUESTIONS), mpsc::channel());
        scope.spawn(move || {
            questions
                .into_iter()
                .try_for_each(|question| to_watch.send(ask(watcher, question)).ok())
        });
        while !options.cancel.is_cancelled()
            && options.duration.is_none_or(|most| started.elapsed().as_secs_f64() < most)
        {
            answers.try_iter().try_for_each(|answer| session.take_answer(answer))?;
            match feed.next_within(POLL).transpose()? {
                _ if options.cancel.is_cancelled() => {}
                Some(Signal::Frame(seconds, frame)) => {
                    // The camera's clock drifts from this machine's, so the origin is set anew whenever no frame waits.
                    if session.origin.is_none() || !feed.is_behind() {
                        session.origin =
                            SystemTime::now().checked_sub(Duration::from_secs_f64(seconds));
                    }
                    let has_resumed = std::mem::take(&mut is_lost);
                    if has_resumed {
                        reconnections += 1;
                        session.report(Event {
                            kind: EventKind::Resumed,
                            seconds,
                            text: format!("{camera} is back"),
                            ..Event::default()
                        })?;
                    }
                    let is_due = has_resumed
                        || session
                            .is_due(seconds, if feed.is_behind() { MOST_PUT_OFF } else { 0.0 });
                    for question in session.see(seconds, frame, is_due)? {
                        unasked += u64::from(to_model.try_send(question).is_err());
                    }
                }
                Some(Signal::Lost(cause)) => {
                    is_lost = true;
                    let seconds =
                        session.monitor.as_ref().map_or(0.0, |monitor| monitor.summary.seconds);
                    session.report(Event {
                        kind: EventKind::Lost,
                        seconds,
                        text: format!("{camera} is lost: {cause}"),
                        ..Event::default()
                    })?;
                }
                _ => {}
            }
        }
        let dropped = feed.dropped();
        drop((feed, to_model));
        answers.into_iter().try_for_each(|answer| session.take_answer(answer))?;
        Ok(Summary { dropped, reconnections, unasked, ..session.finish()? })
    })
}

/// `None` once the watch is cancelled.
fn ask(watcher: &Watcher, question: Event) -> Option<Result<Event, Error>> {
    let (options, mut generate) = (&watcher.options, watcher.options.generate.clone());
    generate.cancel = options.cancel.clone();
    let model = watcher.model.filter(|_| !options.cancel.is_cancelled())?;
    Some(answer(model, question, &options.config, &generate))
        .filter(|_| !options.cancel.is_cancelled())
}

impl<'a> Session<'a> {
    fn new(watcher: &'a Watcher, on_update: OnUpdate<'a>, step: f64) -> Self {
        let rulebook = watcher
            .rules
            .map(|rules| Rulebook::new(rules, &watcher.options.config, &watcher.options.zones));
        let (next_look, next_question) = (f64::NEG_INFINITY, f64::NEG_INFINITY);
        Self {
            watcher,
            on_update,
            rulebook,
            monitor: None,
            step,
            next_look,
            next_question,
            answers: HashMap::new(),
            origin: None,
        }
    }

    /// Whether a look is due, and late by so many looks' time.
    fn is_due(&self, seconds: f64, late: f64) -> bool {
        seconds + self.step / 2.0 >= self.next_look + late / self.watcher.options.looks
    }

    /// Reports a frame's events, and gives the questions that they and its time call for.
    fn see(&mut self, seconds: f64, frame: Image, looks: bool) -> Result<Vec<Event>, Error> {
        let Watcher { detector, options, .. } = self.watcher;
        let monitor = match &mut self.monitor {
            Some(monitor) => monitor,
            none => none.insert(Monitor::new(
                &options.config,
                &options.zones,
                frame.bounds(),
                self.step,
            )?),
        };
        let frame = resized(frame, monitor.whole);
        let seen = monitor.see(seconds, &frame, looks.then_some(*detector))?;
        if looks {
            let is_on_time = (seconds - self.next_look).abs() < self.step;
            self.next_look =
                if is_on_time { self.next_look } else { seconds } + 1.0 / options.looks;
        }

        let mut questions = Vec::from_iter(
            seen.events.iter().filter_map(|event| question_about(event, &options.zones)),
        );
        if seconds >= self.next_question {
            self.next_question = seconds + options.every - self.step / 2.0;
            let standing = |question: &String| Event {
                kind: EventKind::Answer,
                seconds,
                question: Some(question.clone()),
                frame: Some(frame.clone()),
                ..Event::default()
            };
            questions.extend(options.questions.iter().map(standing));
        }
        seen.events.into_iter().try_for_each(|event| self.report(event))?;
        seen.ended
            .iter()
            .map(Update::Track)
            .chain(seen.look.iter().map(Update::Look))
            .try_for_each(&mut *self.on_update)?;
        Ok(questions)
    }

    fn take_answer(&mut self, answer: Option<Result<Event, Error>>) -> Result<(), Error> {
        let event = match answer {
            Some(Ok(event)) => event,
            Some(Err(error)) => {
                return (self.on_update)(Update::Warning(&format!(
                    "a question got no answer: {error}"
                )));
            }
            None => return Ok(()),
        };
        let gist = event.value.map_or_else(|| event.text.clone(), |value| format!("{value:?}"));
        let standing = event.question.clone().filter(|_| event.track.is_none());
        match standing.and_then(|question| self.answers.insert(question, gist.clone())) {
            Some(before) if before == gist => Ok(()),
            _ => self.report(event),
        }
    }

    fn report(&mut self, mut event: Event) -> Result<(), Error> {
        self.rulebook.iter_mut().try_for_each(|rulebook| rulebook.add_to(&mut event))?;
        let time = self.origin.map(|origin| origin + Duration::from_secs_f64(event.seconds));
        event.clock = time.map(|time| humantime::format_rfc3339_millis(time).to_string());
        (self.on_update)(Update::Event(&event))
    }

    fn finish(&mut self) -> Result<Summary, Error> {
        let Some(mut monitor) = self.monitor.take() else { return Ok(Summary::default()) };
        monitor.finish().iter().map(Update::Track).try_for_each(&mut *self.on_update)?;
        Ok(monitor.summary)
    }
}

/// A camera may come back at another resolution, and a folder may mix several.
fn resized(frame: Image, whole: BoundingBox) -> Image {
    if frame.bounds() == whole {
        return frame;
    }
    let pixels = RgbImage::from_raw(frame.width(), frame.height(), frame.rgb().to_vec())
        .expect("an Image has all its pixels");
    let pixels =
        imageops::resize(&pixels, whole.x1 as u32, whole.y1 as u32, imageops::FilterType::Triangle);
    Image::from_rgb(pixels.width(), pixels.height(), pixels.into_raw())
        .expect("the size is that of an Image")
}
