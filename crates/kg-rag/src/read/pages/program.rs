//! Runs the outside programs that read PDFs and scans.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Read, Seek};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use crate::error::Unreadable;

const TIME_LIMIT: Duration = Duration::from_secs(300);
const MAX_OUTPUT_BYTES: u64 = 512 << 20;
const POLL_INTERVAL: Duration = Duration::from_millis(3);

const POPPLER: &str = "Poppler (`apt install poppler-utils`, `brew install poppler`)";
pub(super) const PDFTOHTML: Program = Program { name: "pdftohtml", package: POPPLER };
pub(super) const PDFTOTEXT: Program = Program { name: "pdftotext", package: POPPLER };
pub(super) const PDFTOPPM: Program = Program { name: "pdftoppm", package: POPPLER };
pub(super) const TESSERACT: Program = Program {
    name: "tesseract",
    package: "Tesseract (`apt install tesseract-ocr`, `brew install tesseract`)",
};

#[derive(Clone, Copy, Debug)]
pub(crate) struct Program {
    pub name: &'static str,
    pub package: &'static str,
}

impl Program {
    /// What the program writes to its standard output.
    pub(super) fn run(self, arguments: &[&dyn AsRef<OsStr>]) -> Result<Vec<u8>, Unreadable> {
        let failed = |message: String| Unreadable::Program { program: self.name, message };
        let (output, messages) = (tempfile::tempfile()?, tempfile::tempfile()?);
        let spawned = Command::new(self.name)
            .args(arguments)
            // Pages are read side by side, and Tesseract's own threads would only wait on each other.
            .env("OMP_THREAD_LIMIT", "1")
            .stdin(Stdio::null())
            .stdout(output.try_clone()?)
            .stderr(messages.try_clone()?)
            .spawn();
        let mut child = spawned.map_err(|error| match error.kind() {
            io::ErrorKind::NotFound => Unreadable::NoProgram(self),
            _ => failed(error.to_string()),
        })?;

        let started = Instant::now();
        let status = loop {
            if let Some(status) = child.try_wait()? {
                break status;
            }
            let written = output.metadata()?.len() + messages.metadata()?.len();
            if started.elapsed() > TIME_LIMIT || written > MAX_OUTPUT_BYTES {
                child.kill()?;
                child.wait()?;
                let (seconds, size) = (TIME_LIMIT.as_secs(), MAX_OUTPUT_BYTES >> 20);
                return Err(failed(format!("it ran past {seconds} seconds or {size} MiB")));
            }
            std::thread::sleep(POLL_INTERVAL);
        };
        if status.success() {
            return Ok(contents(output)?);
        }
        let messages = String::from_utf8_lossy(&contents(messages)?).into_owned();
        Err(failed(messages.lines().take(3).collect::<Vec<_>>().join("; ")))
    }
}

fn contents(mut file: File) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    file.rewind()?;
    file.read_to_end(&mut bytes).map(|_| bytes)
}
