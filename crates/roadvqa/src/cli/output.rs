//! Results go to standard output; progress and warnings go to standard error.
//!
//! Commands write results with `writeln!` and `?`, never `println!`, so that a closed pipe is an
//! error that `main` can end on quietly.
//!
//! Everything reaches the terminal through here, so that no file name, document or answer can drive it with escape codes.

use std::fmt::{self, Display};
use std::io::{self, Write};
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use indicatif::{HumanDuration, ProgressBar, ProgressStyle};
use serde::Serialize;
use vlm_core::Download;

/// Standard output, less control characters.
pub(crate) struct Stdout;

impl Stdout {
    /// What `write!` and `writeln!` call.
    pub(crate) fn write_fmt(&self, text: fmt::Arguments) -> io::Result<()> {
        let mut stdout = io::stdout().lock();
        stdout.write_all(printable(text).as_bytes())?;
        stdout.flush()
    }
}

fn printable(text: impl Display) -> String {
    text.to_string().replace(|c: char| c.is_control() && !matches!(c, '\n' | '\t'), "")
}

/// Prints a value as one line of JSON. serde escapes only the first block of control characters, so this does the rest.
pub(crate) fn json_line(value: &impl Serialize) -> anyhow::Result<()> {
    let mut line = String::new();
    for character in serde_json::to_string(value)?.chars() {
        match character.is_control() {
            true => line += &format!("\\u{:04x}", u32::from(character)),
            false => line.push(character),
        }
    }
    Ok(writeln!(Stdout, "{line}")?)
}

/// Prints a line to standard error, if anyone is listening.
pub(crate) fn note(message: impl Display) {
    let _ = writeln!(io::stderr(), "{}", printable(message));
}

/// Shows that a line is awaited.
pub(crate) fn prompt(mark: &str) {
    let _ = write!(io::stderr(), "{mark}");
}

/// Sets a bar's message, or prints it where there is no terminal, unless it is the bar's already.
pub(crate) fn announce(bar: &ProgressBar, message: impl Display) {
    let message = printable(message);
    if bar.is_hidden() && bar.message() != message {
        note(&message);
    }
    bar.set_message(message);
}

pub(crate) fn warn(warnings: impl IntoIterator<Item: Display>) {
    warnings.into_iter().for_each(|warning| note(format_args!("warning: {warning}")));
}

pub(crate) fn is_closed_pipe(error: &anyhow::Error) -> bool {
    error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
}

/// A bar that shows `counts`, an indicatif template, and the time left. It draws only on a terminal.
pub(crate) fn progress_bar(message: impl Into<String>, total: u64, counts: &str) -> ProgressBar {
    let style =
        ProgressStyle::with_template(&format!("{{msg}} {{wide_bar}} {counts}, {{eta}} left"));
    ProgressBar::new(total)
        .with_style(style.expect("the template is valid"))
        .with_message(printable(message.into()))
}

/// A bar for each step of some long work, or now and then a line where there is no terminal, as in a job's log.
#[derive(Default)]
pub(crate) struct Meter(Option<(&'static str, ProgressBar, Instant)>);

impl Meter {
    const LOG_INTERVAL: Duration = Duration::from_secs(10);

    pub(crate) fn show(&mut self, step: &'static str, done: usize, total: usize, detail: &str) {
        if let Some((_, bar, _)) = self.0.take_if(|(current, ..)| *current != step || done >= total)
        {
            bar.finish_and_clear();
        }
        if done >= total {
            return;
        }
        let start = || {
            (
                step,
                progress_bar(step, total as u64, "{pos}/{len}").with_position(done as u64),
                Instant::now(),
            )
        };
        let (_, bar, logged) = self.0.get_or_insert_with(start);
        bar.set_message(format!("{step}{detail}"));
        bar.set_position(done as u64);
        if bar.is_hidden() && logged.elapsed() >= Self::LOG_INTERVAL {
            note(format_args!("{step} {done}/{total}{detail}, {} left", HumanDuration(bar.eta())));
            *logged = Instant::now();
        }
    }

    /// Prints a line above the bar.
    pub(crate) fn note(&self, message: impl Display) {
        self.suspend(|| note(message));
    }

    /// Lets `print` write without the bar in its way.
    pub(crate) fn suspend<T>(&self, print: impl FnOnce() -> T) -> T {
        match &self.0 {
            Some((_, bar, _)) => bar.suspend(print),
            None => print(),
        }
    }
}

/// Shows on a terminal how long a step of unknown length has taken, until it is cleared or dropped.
pub(crate) fn spinner(message: &'static str) -> ProgressBar {
    let style =
        ProgressStyle::with_template("{spinner} {msg}, {elapsed}").expect("the template is valid");
    let spinner = ProgressBar::new_spinner().with_style(style).with_message(message);
    spinner.enable_steady_tick(Duration::from_millis(200));
    spinner
}

/// Shows a bar for each file that downloads, or a line where there is no terminal.
pub(crate) fn download_progress() -> impl Fn(Download) + Send + Sync {
    let current: Mutex<Option<ProgressBar>> = Mutex::default();
    move |file| {
        let mut current = current.lock().unwrap_or_else(PoisonError::into_inner);
        let message = format!("Downloading {} of {}", file.name, file.model);
        let bar = match current.take() {
            Some(bar) if bar.message() == message => bar,
            _ => {
                let bar = progress_bar(&message, file.total.unwrap_or(0), "{bytes}/{total_bytes}");
                if bar.is_hidden() {
                    note(&message);
                }
                bar
            }
        };
        bar.set_position(file.done);
        if file.total == Some(file.done) {
            bar.finish_and_clear();
        }
        *current = Some(bar);
    }
}
