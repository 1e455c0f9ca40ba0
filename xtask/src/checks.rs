//! `test`, `lint` and `arm-check`.
//!
//! The first two use the release profile: models are too slow without it, and the README's first command
//! has built most of it already.

use anyhow::Context;
use xshell::{Shell, cmd};

use crate::{invariants, llama_cpp, programs, python, templates};

/// The examples that end in seconds. The second downloads a small model.
const QUICK_EXAMPLES: [&str; 2] = ["own_burn_model", "own_vlm"];

/// With AVX2 alone, these take longer than all the others together.
const SLOW_TESTS: [&str; 2] = ["published_smolvlm", "the_default_mode_finds_the_most_evidence"];

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub(crate) enum Slow {
    Skip,
    Only,
}

pub(crate) fn test(shell: &Shell, without_smolvlm: bool, slow: Option<Slow>) -> anyhow::Result<()> {
    programs::install(shell)?;
    let ignored = shell.var_os("ROADVQA_TEST_DATA").map(|_| "--include-ignored");
    if ignored.is_some() {
        llama_cpp::prepare(shell, without_smolvlm)?;
        templates::prepare(shell)?;
    }
    let skip = without_smolvlm.then_some("--skip=published_smolvlm");
    let filters: &[String] = match slow {
        Some(Slow::Skip) => &SLOW_TESTS.map(|name| format!("--skip={name}")),
        Some(Slow::Only) => &SLOW_TESTS.map(String::from),
        None => &[],
    };
    let no_docs = (slow == Some(Slow::Only)).then_some("--tests");
    cmd!(shell, "cargo test --release --locked --workspace --no-fail-fast {no_docs...} -- {ignored...} {skip...} {filters...}").run()?;
    if slow == Some(Slow::Only) {
        return Ok(());
    }
    // The tests built them. `cargo run` would build them again, with other features.
    let target = shell.var("CARGO_TARGET_DIR").unwrap_or("target".into());
    for example in QUICK_EXAMPLES.iter().take(if ignored.is_some() { usize::MAX } else { 1 }) {
        cmd!(shell, "{target}/release/examples/{example}").run()?;
    }
    test_package(shell, &target)
}

/// Puts the Python package together as maturin does, which would build the workspace again with other features.
fn test_package(shell: &Shell, target: &str) -> anyhow::Result<()> {
    use std::env::consts::{DLL_PREFIX, DLL_SUFFIX};

    cmd!(shell, "cargo build --release --locked --workspace --lib --examples").run()?;
    let staged = shell.create_temp_dir()?;
    let package = shell.create_dir(staged.path().join("roadvqa"))?;
    for file in
        shell.read_dir("crates/roadvqa-python/python/roadvqa")?.iter().filter(|path| path.is_file())
    {
        shell.copy_file(file, &package)?;
    }
    let module = package.join(if cfg!(windows) { "_native.pyd" } else { "_native.so" });
    shell.copy_file(format!("{target}/release/{DLL_PREFIX}roadvqa_native{DLL_SUFFIX}"), module)?;
    let python = python::with(shell, "package")?;
    let pytest = cmd!(
        shell,
        "{python} -B -m pytest --quiet -p no:cacheprovider crates/roadvqa-python/tests"
    );
    Ok(pytest.env("PYTHONPATH", staged.path()).run()?)
}

pub(crate) fn arm(shell: &Shell) -> anyhow::Result<()> {
    let test = cmd!(
        shell,
        "cargo test --locked --ignore-rust-version --profile gpu-check --target aarch64-unknown-linux-gnu --package tensor-backend --lib"
    );
    test.env("CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER", "aarch64-linux-gnu-gcc")
        .env("CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_RUNNER", "qemu-aarch64 -cpu max -L /usr/aarch64-linux-gnu")
        .arg("--config=profile.gpu-check.package.tensor-backend.opt-level=2")
        // Its Arm assembly compiles only when inlined.
        .arg("--config=profile.gpu-check.package.gemm-f16.opt-level=3")
        .run()
        .context("this needs Rust's aarch64-unknown-linux-gnu target, gcc-aarch64-linux-gnu and qemu-user")
}

pub(crate) fn lint(shell: &Shell) -> anyhow::Result<()> {
    cmd!(shell, "cargo fmt --all --check").run()?;
    cmd!(shell, "cargo clippy --release --locked --workspace --all-targets -- -D warnings")
        .run()?;
    cmd!(shell, "cargo doc --release --locked --workspace --no-deps")
        .env("RUSTDOCFLAGS", "-D warnings")
        .run()?;
    invariants::check(shell)?;

    let python = python::with(shell, "lint")?;
    cmd!(shell, "{python} -m ruff format --check .").run()?;
    cmd!(shell, "{python} -m ruff check .").run()?;
    Ok(cmd!(shell, "{python} -m mypy").run()?)
}
