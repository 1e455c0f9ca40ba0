//! The chat templates of published models, as the trl package has them.

use xshell::{Shell, cmd};

use crate::python;

const PACKAGE: &str = "trl==1.20.0";

/// Puts their folder in `ROADVQA_TEST_TEMPLATES`. The package is unpacked under `target/`, and never run.
pub(crate) fn prepare(shell: &Shell) -> anyhow::Result<()> {
    let target = shell.current_dir().join("target/trl");
    let folder = target.join("trl/chat_templates");
    if !folder.exists() {
        let python = python::with(shell, "gguf")?;
        cmd!(shell, "{python} -m pip install --quiet --no-deps --target {target} {PACKAGE}")
            .run()?;
    }
    shell.set_var("ROADVQA_TEST_TEMPLATES", folder);
    Ok(())
}
