//! `test` and `lint`.
//!
//! Both use the release profile: models are too slow without it, and the README's first command
//! has built most of it already.

use anyhow::ensure;
use xshell::{Shell, cmd};

use crate::{llama_cpp, python};

/// The crates that may depend on burn. The rest must build in seconds.
const BURN_CRATES: &[&str] = &[
    "adcot-loss",
    "caf-attention",
    "kernel-testing",
    "roadvqa",
    "tensor-backend",
    "vlm-core",
    "vlm-train",
];

pub(crate) fn test(shell: &Shell) -> anyhow::Result<()> {
    let ignored = shell.var_os("ROADVQA_TEST_DATA").map(|_| "--include-ignored");
    if ignored.is_some() {
        llama_cpp::prepare(shell)?;
    }
    Ok(cmd!(shell, "cargo test --release --locked --workspace --no-fail-fast -- {ignored...}")
        .run()?)
}

pub(crate) fn lint(shell: &Shell) -> anyhow::Result<()> {
    cmd!(shell, "cargo fmt --all --check").run()?;
    cmd!(shell, "cargo clippy --release --locked --workspace --all-targets -- -D warnings")
        .run()?;
    cmd!(shell, "cargo doc --release --locked --workspace --no-deps")
        .env("RUSTDOCFLAGS", "-D warnings")
        .run()?;
    check_burn_stays_contained(shell)?;

    let python = python::with(shell, "lint")?;
    cmd!(shell, "{python} -m ruff format --check .").run()?;
    cmd!(shell, "{python} -m ruff check .").run()?;
    Ok(cmd!(shell, "{python} -m mypy").run()?)
}

fn check_burn_stays_contained(shell: &Shell) -> anyhow::Result<()> {
    for folder in shell.read_dir("crates")? {
        let name = folder.file_name().unwrap_or_default().to_string_lossy().into_owned();
        if !BURN_CRATES.contains(&name.as_str()) {
            let tree =
                cmd!(shell, "cargo tree --package {name} --edges normal --prefix none").read()?;
            ensure!(
                !tree.lines().any(|line| line.starts_with("burn")),
                "{name} must not depend on burn"
            );
        }
    }
    Ok(())
}
