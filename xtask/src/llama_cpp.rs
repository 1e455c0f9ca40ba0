//! llama.cpp's server and its models, which vlm-openai is tested against.

use std::env;

use anyhow::Context;
use xshell::{Shell, cmd};

use crate::python;

const PACKAGE: &str = "llama.cpp=9222";

/// Puts `llama-server` on the shell's path, and the models' folder in `ROADVQA_TEST_GGUF`.
///
/// What the machine lacks is installed under `target/`.
pub(crate) fn prepare(shell: &Shell, without_smolvlm: bool) -> anyhow::Result<()> {
    let target = shell.current_dir().join("target");
    let (programs, models) = (target.join("llama.cpp"), target.join("gguf"));

    let path = shell.var_os("PATH").unwrap_or_default();
    shell.set_var("PATH", env::join_paths(env::split_paths(&path).chain([programs.join("bin")]))?);
    if cmd!(shell, "llama-server --version").quiet().output().is_err() {
        cmd!(shell, "micromamba create --yes --quiet --prefix {programs} -c conda-forge {PACKAGE}")
            .run()
            .context("the tests on real models need llama-server, or micromamba to install it")?;
    }

    if shell.var_os("ROADVQA_TEST_GGUF").is_none() {
        let python = python::with(shell, "gguf")?;
        let skip = without_smolvlm.then_some("--without-smolvlm");
        cmd!(shell, "{python} reference/gguf_models.py {models} {skip...}").run()?;
        shell.set_var("ROADVQA_TEST_GGUF", models);
    }
    Ok(())
}
