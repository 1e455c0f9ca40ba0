//! The virtual environment in which reference tools, peers and linters run.

use std::path::PathBuf;

use anyhow::Context;
use xshell::{Shell, cmd};

/// The interpreter of an environment that has the packages of `reference/requirements/NAME.txt`.
///
/// The environment is `target/venv`, or the folder in `ROADVQA_VENV`.
pub(crate) fn with(shell: &Shell, requirements: &str) -> anyhow::Result<PathBuf> {
    let folder =
        shell.current_dir().join(shell.var("ROADVQA_VENV").as_deref().unwrap_or("target/venv"));
    let python = folder.join(if cfg!(windows) { "Scripts/python.exe" } else { "bin/python" });
    if !python.exists() {
        cmd!(shell, "python3 -m venv {folder}")
            .run()
            .context("this task needs Python 3.11 or later, with venv")?;
    }
    let list = format!("reference/requirements/{requirements}.txt");
    let (wanted, installed) =
        (shell.read_file(&list)?, folder.join(format!("installed-{requirements}.txt")));
    if shell.read_file(&installed).ok().as_ref() != Some(&wanted) {
        cmd!(shell, "{python} -m pip install --quiet --requirement {list}").run()?;
        shell.write_file(installed, wanted)?;
    }
    Ok(python)
}
