//! The system's programs that the tests run.

use anyhow::{Context, bail};
use xshell::{Shell, cmd};

/// A command that succeeds once the Debian package beside it, or its like, is installed.
const NEEDED: [(&[&str], &str); 5] = [
    (&["chromium", "--version"], "chromium"),
    (&["ffmpeg", "-version"], "ffmpeg"),
    (&["pdftotext", "-v"], "poppler-utils"),
    (&["python3", "-c", "import ensurepip"], "python3-venv"),
    (&["tesseract", "--version"], "tesseract-ocr"),
];
/// For PDF files and pages that bring no font of their own.
const FONT: &str = "fonts-dejavu-core";

/// Installs those that are missing with apt, through sudo unless the user is root.
pub(crate) fn install(shell: &Shell) -> anyhow::Result<()> {
    let works =
        |command: &[&str]| shell.cmd(command[0]).args(&command[1..]).quiet().output().is_ok();
    let missing = Vec::from_iter(
        NEEDED.into_iter().filter(|(command, _)| !works(command)).map(|(_, package)| package),
    );
    if missing.is_empty() {
        return Ok(());
    }
    let names = missing.join(", ");
    if !works(&["apt-get", "--version"]) {
        bail!(
            "the tests need {names}, as Debian names them; install them with this system's package manager"
        );
    }
    eprintln!("The tests need {names}, which will be installed with apt.");
    let runner = if cmd!(shell, "id -u").quiet().read()? == "0" { "env" } else { "sudo" };
    (cmd!(shell, "{runner} apt-get update --quiet").run())
        .and_then(|()| {
            cmd!(shell, "{runner} env DEBIAN_FRONTEND=noninteractive apt-get install --yes --quiet --no-install-recommends {missing...} {FONT}").run()
        })
        .with_context(|| format!("cannot install {names}"))
}
