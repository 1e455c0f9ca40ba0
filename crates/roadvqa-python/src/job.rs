//! Work on a thread of its own, for which Python waits without the GIL.
//!
//! Rust never calls Python. What it needs of a Python model goes back to whoever waits, so that the function runs on the
//! caller's thread, where Ctrl-C and exceptions reach it.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::thread;
use std::time::Duration;

use crossbeam_channel::{Receiver, Sender, never, select_biased, unbounded};
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use roadvqa::vlm_api::Cancel;
use serde_json::{Value, json};

use crate::function::Call;

/// How long a piece of a Python model's reply is waited for, on its way through the assistant.
const GLANCE: Duration = Duration::from_micros(200);
/// How often Python gets to handle its signals.
const POLL: Duration = Duration::from_millis(50);

enum News {
    /// Its kind, and its content as JSON.
    Data(&'static str, Value),
    Made(crate::Made),
}

/// What a job tells Python, and learns from it.
#[derive(Clone)]
pub(crate) struct Line {
    news: Sender<News>,
    texts: Sender<String>,
    pub cancel: Cancel,
}

impl Line {
    pub(crate) fn send(&self, kind: &'static str, content: impl serde::Serialize) {
        let _ = self.news.send(News::Data(kind, json!(content)));
    }

    pub(crate) fn write(&self, text: &str) {
        let _ = self.texts.send(text.to_owned());
    }

    pub(crate) fn hand_over(&self, made: crate::Made) {
        let _ = self.news.send(News::Made(made));
    }
}

/// Dropping it cancels the work.
#[pyclass(frozen)]
pub(crate) struct Job {
    news: Receiver<News>,
    texts: Receiver<String>,
    calls: Receiver<Call>,
    cancel: Cancel,
}

impl Job {
    /// `work` ends by sending its result. `calls` are those of any Python model that it asks.
    pub(crate) fn start(
        calls: Option<Receiver<Call>>,
        work: impl FnOnce(&Line) -> anyhow::Result<()> + Send + 'static,
    ) -> Self {
        let ((sender, news), (writer, texts), cancel) =
            (unbounded(), unbounded(), Cancel::default());
        let line = Line { news: sender, texts: writer, cancel: cancel.clone() };
        thread::spawn(move || match catch_unwind(AssertUnwindSafe(|| work(&line))) {
            Ok(Ok(())) => {}
            Ok(Err(error)) => line.send("error", format!("{error:#}")),
            Err(_) => line.send("error", "roadvqa failed; its message is on standard error"),
        });
        Self { news, texts, calls: calls.unwrap_or_else(never), cancel }
    }

    /// What is left once the work has ended.
    fn last_news(&self) -> News {
        self.news.try_recv().unwrap_or(News::Data("error", json!("the work has ended")))
    }
}

#[pymethods]
impl Job {
    /// Waits for the next piece of news, and gives its kind and its content.
    fn next(&self, py: Python) -> PyResult<(&'static str, Py<PyAny>)> {
        loop {
            let waited = py.detach(|| select_biased! {
                recv(self.texts) -> text => Some(Ok(text.map_or_else(|_| self.last_news(), |text| News::Data("text", json!(text))))),
                recv(self.news) -> news => news.ok().map(Ok),
                recv(self.calls) -> call => call.ok().map(Err),
                default(POLL) => None,
            });
            match waited {
                Some(Ok(News::Data(kind, content))) => {
                    return Ok((kind, content.to_string().into_py_any(py)?));
                }
                Some(Ok(News::Made(made))) => {
                    return Ok(("made", made.into_pyobject(py)?.unbind()));
                }
                Some(Err(call)) if call.is_wanted() => return Ok(("call", call.into_py_any(py)?)),
                _ => py.check_signals()?,
            }
        }
    }

    /// Any text that has been written, while a Python model is between two pieces of its reply.
    fn text(&self, py: Python) -> Option<String> {
        py.detach(|| self.texts.recv_timeout(GLANCE).ok())
    }

    fn cancel(&self) {
        self.cancel.cancel();
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        self.cancel.cancel();
    }
}
