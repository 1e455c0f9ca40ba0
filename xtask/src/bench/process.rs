//! Builds and measures whole processes.

use std::path::PathBuf;
use std::process::{Command, Stdio};

use anyhow::{Context, ensure};
use serde::de::DeserializeOwned;
use wait4::Wait4;
use xshell::{Cmd, Shell, cmd};

/// What a process printed, and what it cost.
pub(super) struct Measured<T> {
    pub(super) output: T,
    /// Peak resident memory.
    pub(super) megabytes: f64,
}

/// Runs a command that prints JSON.
pub(super) fn measure<T: DeserializeOwned>(command: Cmd) -> anyhow::Result<Measured<T>> {
    let line = command.to_string();
    let mut child = Command::from(command)
        .stdout(Stdio::piped())
        .spawn()
        .with_context(|| format!("cannot run {line}"))?;
    let printed = std::io::read_to_string(child.stdout.take().expect("the output is piped"))?;
    let usage = child.wait4()?;
    ensure!(usage.status.success(), "{line} failed: {}", usage.status);
    Ok(Measured {
        output: serde_json::from_str(&printed)?,
        megabytes: usage.rusage.maxrss as f64 / 1e6,
    })
}

/// Builds a program, and returns its path. It is built as the tests build it, since other features would build all again.
pub(crate) fn build(shell: &Shell, program: &str) -> anyhow::Result<PathBuf> {
    build_in(shell, "release", program)
}

pub(super) fn build_in(shell: &Shell, profile: &str, program: &str) -> anyhow::Result<PathBuf> {
    let messages = cmd!(
        shell,
        "cargo build --profile {profile} --workspace --bin {program} --message-format json-render-diagnostics"
    )
    .read()?;
    let mut messages =
        messages.lines().filter_map(|line| serde_json::from_str::<serde_json::Value>(line).ok());
    messages
        .find_map(|message| message["executable"].as_str().map(PathBuf::from))
        .context("cargo built no executable")
}
