//! `cross-check`: whether the code compiles for macOS and Windows.

use anyhow::Context;
use xshell::{Shell, cmd};

const TARGETS: [&str; 2] = ["aarch64-apple-darwin", "x86_64-pc-windows-msvc"];
/// Nothing is linked, so the C in dependencies need not compile, and no SDK is needed. This stands in for a
/// compiler and an archiver, and leaves an empty file wherever their output is expected.
const STAND_IN: &str = r#"#!/bin/sh
for argument; do
  case "$argument" in
    -Fo* | -out:*) file=${argument#-Fo}; : >"${file#-out:}" ;;
    *.o | *.a) [ -e "$argument" ] || : >"$argument" ;;
  esac
done
"#;

pub(crate) fn check(shell: &Shell) -> anyhow::Result<()> {
    let stand_in = shell.current_dir().join("target/cross/stand-in");
    shell.write_file(&stand_in, STAND_IN)?;
    cmd!(shell, "chmod +x {stand_in}").run()?;
    for target in TARGETS {
        cmd!(shell, "cargo check --locked --ignore-rust-version --profile gpu-check --target {target} --package roadvqa --features wgpu")
            .envs(["CC", "AR"].map(|tool| (format!("{tool}_{target}"), &stand_in)))
            // Otherwise blake3 would look for Microsoft's assembler.
            .env("CARGO_FEATURE_PURE", "1")
            .run()
            .with_context(|| format!("this needs Rust's {target} target"))?;
    }
    Ok(())
}
