//! Results go to standard output; progress and warnings go to standard error.
//!
//! Commands write results with `writeln!` and `?`, never `println!`, so that a closed pipe is an
//! error that `main` can end on quietly.

use std::fmt::Display;
use std::io::{self, Write};
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};
use serde::Serialize;
use vlm_core::Download;

/// Prints a value as one line of JSON.
pub(crate) fn json_line(value: &impl Serialize) -> anyhow::Result<()> {
    let line = serde_json::to_string(value)?;
    Ok(writeln!(io::stdout(), "{line}")?)
}

/// Prints a line to standard error, if anyone is listening.
pub(crate) fn note(message: impl Display) {
    let _ = writeln!(io::stderr(), "{message}");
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
        .with_message(message.into())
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
        let message = format!("Downloading {}", file.name);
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
