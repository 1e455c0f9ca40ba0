use std::net::SocketAddr;

use anyhow::Context;
use vlm_serve::{Listener, Server};

use crate::documents::DocumentFlags;
use crate::model::{DetectorFlag, ModelFlags};
use crate::token;

/// Serve the assistant and the bare model through OpenAI's API, and a page to ask on
#[derive(clap::Args)]
#[command(after_help = "Example:\n  roadvqa serve --docs rules/")]
pub(crate) struct Args {
    /// Where to listen; any address but loopback needs a token in ROADVQA_TOKEN
    #[arg(long, value_name = "ADDRESS:PORT", default_value = "127.0.0.1:8751")]
    listen: SocketAddr,
    /// How many requests may be under way or waiting; one more gets the status 429
    #[arg(long, value_name = "N", default_value_t = Server::QUEUE as u16, value_parser = clap::value_parser!(u16).range(1..=256))]
    queue: u16,
    #[command(flatten)]
    detector: DetectorFlag,
    #[command(flatten)]
    documents: DocumentFlags,
    #[command(flatten)]
    model: ModelFlags,
}

impl Args {
    pub(crate) fn run(self) -> anyhow::Result<()> {
        let listener =
            Listener::bind(self.listen, token::read().as_deref()).context(token::ADVICE)?;
        let assistant = self
            .documents
            .assistant(self.model.builder(&self.detector.name)?, || self.model.load())?;
        token::print_link(listener.address())?;
        let server = assistant.into_server().defaults(self.model.generate_options());
        Ok(server.queue(self.queue.into()).run(listener)?)
    }
}
