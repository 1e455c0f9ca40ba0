use std::io::{self, BufRead, IsTerminal, Read};
use std::path::PathBuf;

use anyhow::{bail, ensure};
use roadvqa::Assistant;
use vlm_api::{Image, Prompt, Video};

use crate::answer::Printer;
use crate::documents::DocumentFlags;
use crate::model::{DetectorFlag, ModelFlags};
use crate::output;
use crate::video::VideoFlags;

const COMMANDS: &str =
    "/image FILE and /video FILE add to the next question, /clear starts again, and /quit ends";
const MAX_LINE_BYTES: u64 = 1 << 20;

/// Hold a conversation: each line of standard input is a question, and may follow up on the last
#[derive(clap::Args)]
#[command(after_help = format!("{COMMANDS}.\n\nExample:\n  roadvqa chat --image road.jpg --docs rules/"))]
pub(crate) struct Args {
    /// A picture to start with; repeat for several
    #[arg(long = "image", value_name = "FILE")]
    images: Vec<PathBuf>,
    /// A system message, in place of the model's own
    #[arg(long, value_name = "TEXT")]
    system: Option<String>,
    #[command(flatten)]
    detector: DetectorFlag,
    /// Print a JSON object for each answer instead of streaming
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    video: VideoFlags,
    #[command(flatten)]
    documents: DocumentFlags,
    #[command(flatten)]
    model: ModelFlags,
}

impl Args {
    pub(crate) fn run(self) -> anyhow::Result<()> {
        let pictures = Image::all(self.images.iter().map(Image::open))?;
        let prompt = pictures.into_iter().fold(self.start(), Prompt::image);
        let mut prompt = self.video.open()?.into_iter().fold(prompt, Prompt::video);
        let assistant = self
            .documents
            .assistant(self.model.builder(&self.detector.name)?, || self.model.load())?;

        let (is_typed, mut failures) = (io::stdin().is_terminal(), 0);
        if is_typed {
            output::note(format_args!("{COMMANDS}."));
        }
        for number in 1.. {
            if is_typed {
                output::prompt("\n> ");
            }
            let Some(line) = read_line()? else { break };
            let line = line.trim_start_matches('\u{feff}').trim();
            if ["/quit", "/exit"].contains(&line) {
                break;
            }
            match self.take(line, prompt.clone(), &assistant) {
                Ok(next) => prompt = next,
                Err(error) if output::is_closed_pipe(&error) => return Err(error),
                Err(error) if is_typed => output::note(format_args!("error: {error:#}")),
                Err(error) => {
                    output::note(format_args!("error: line {number}: {error:#}"));
                    failures += 1;
                }
            }
        }
        ensure!(failures == 0, "{failures} of the lines failed");
        Ok(())
    }

    fn start(&self) -> Prompt {
        self.system.iter().fold(Prompt::new(), Prompt::with_system)
    }

    /// The conversation after one more line.
    fn take(&self, line: &str, prompt: Prompt, assistant: &Assistant) -> anyhow::Result<Prompt> {
        let (word, rest) = line.split_once(char::is_whitespace).unwrap_or((line, ""));
        // A terminal puts quotes around a file that is dragged onto it.
        let path = rest.trim().trim_matches(['"', '\'']);
        Ok(match word {
            "" => prompt,
            "/clear" => self.start(),
            "/image" if !path.is_empty() => prompt.image(Image::open_file(path.as_ref())?),
            "/video" if !path.is_empty() => prompt.video(Video::open(path)?),
            _ if word.starts_with('/') => bail!("{COMMANDS}"),
            _ => {
                let (prompt, printer) =
                    (prompt.text(line), Printer { json: self.json, bare: self.documents.bare });
                let report = printer.ask(assistant, &prompt, &self.model.generate_options())?;
                printer.finish(&report)?;
                prompt.reply(report.answer)
            }
        })
    }
}

fn read_line() -> anyhow::Result<Option<String>> {
    let mut line = Vec::new();
    let length = io::stdin().lock().take(MAX_LINE_BYTES).read_until(b'\n', &mut line)?;
    ensure!(
        (length as u64) < MAX_LINE_BYTES,
        "a line is too long: the limit is {} MiB",
        MAX_LINE_BYTES >> 20
    );
    let line =
        String::from_utf8(line).map_err(|_| anyhow::anyhow!("standard input is not UTF-8"))?;
    Ok((length > 0).then_some(line))
}
