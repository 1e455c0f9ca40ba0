//! Runs the scripts in `reference/`, which write the tests' expected values.

use anyhow::ensure;
use xshell::{Shell, cmd};

use crate::{python, templates};

/// Each script, with the requirements that it runs under.
const SCRIPTS: &[(&str, &str)] = &[
    ("tiny_models", "torch"),
    ("tiny_families", "torch"),
    ("tiny_conversations", "torch"),
    ("smolvlm", "torch"),
    ("clips", "torch"),
    ("embedders", "torch"),
    ("reader", "torch"),
    ("detector", "torch"),
    ("pictures", "torch"),
    ("kernel_fixtures", "torch"),
    ("training", "torch"),
    ("variations", "torch"),
    ("proportions", "torch"),
    ("eval_loop", "torch"),
    ("dataset_fixtures", "tables"),
    ("metrics", "metrics"),
    ("semscore", "torch"),
];

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The scripts to run [default: all]
    #[arg(value_parser = SCRIPTS.iter().map(|&(script, _)| script).collect::<Vec<_>>())]
    scripts: Vec<String>,
}

impl Args {
    pub(crate) fn run(self, shell: &Shell) -> anyhow::Result<()> {
        ensure!(
            shell.var_os("ROADVQA_TEST_DATA").is_some(),
            "set ROADVQA_TEST_DATA to the test data; see docs/contributing.md"
        );
        templates::prepare(shell)?;
        for &(script, requirements) in SCRIPTS {
            if self.scripts.is_empty() || self.scripts.iter().any(|wanted| wanted == script) {
                let python = python::with(shell, requirements)?;
                cmd!(shell, "{python} reference/{script}.py").run()?;
            }
        }
        Ok(())
    }
}
