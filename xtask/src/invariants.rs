//! Holds the workspace to `docs/architecture.md`.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::{Context, ensure};
use xshell::{Shell, cmd};

/// Only the tests use it.
const UNLISTED: &str = "kernel-testing";

pub(crate) fn check(shell: &Shell) -> anyhow::Result<()> {
    let page = shell.read_file("docs/architecture.md")?;
    let crates = shell.read_dir("crates")?;
    let names: BTreeSet<&str> = crates
        .iter()
        .filter_map(|folder| folder.file_name()?.to_str())
        .filter(|&name| name != UNLISTED)
        .collect();
    for &name in &names {
        let row = page
            .lines()
            .find(|line| line.starts_with(&format!("| `{name}` |")))
            .with_context(|| format!("the table of crates lacks {name}"))?;
        let cells: Vec<&str> = row.split('|').map(str::trim).collect();
        let tree = |depth: &str| {
            cmd!(shell, "cargo tree --package {name} --edges normal --prefix none --depth {depth}")
                .read()
        };

        let direct = tree("1")?;
        let used: BTreeSet<&str> = direct
            .lines()
            .skip(1)
            .filter_map(|line| line.split(' ').next())
            .filter(|used| names.contains(used))
            .collect();
        let listed: BTreeSet<&str> =
            cells[3].split(", ").filter(|listed| !listed.is_empty()).collect();
        ensure!(
            name == "roadvqa" || used == listed,
            "{name} uses {used:?}, and the table says {listed:?}"
        );
        ensure!(
            cells[4] != "no" || !tree("99")?.lines().any(|line| line.starts_with("burn")),
            "{name} must not depend on burn"
        );
        ensure!(shell.path_exists(format!("crates/{name}/README.md")), "{name} has no README");
    }

    let files = cmd!(shell, "git ls-files crates/*/src/*.rs").read()?;
    for file in files.lines().filter(|file| !file.contains(UNLISTED)) {
        let source = shell.read_file(file)?;
        let code = source
            .split("#[cfg(test)]")
            .next()
            .unwrap_or_default()
            .lines()
            .filter(|line| !line.trim_start().starts_with("//"));
        for line in code {
            ensure!(
                !line.contains("allow(unsafe_code)")
                    || Path::new(file).starts_with("crates/tensor-backend/src/cpu"),
                "{file} is no CPU kernel, and allows unsafe code"
            );
            ensure!(
                !line.contains("println!") && !line.contains("print!"),
                "{file} prints: report through a callback, or write to a handle"
            );
            ensure!(
                !line.contains("io::stdout()") && !line.contains("io::stderr()")
                    || file.ends_with("cli/output.rs"),
                "{file} writes to the terminal: go through the command's `output`, which takes out escape codes"
            );
        }
    }
    Ok(())
}
