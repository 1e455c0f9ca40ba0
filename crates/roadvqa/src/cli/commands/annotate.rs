use std::net::SocketAddr;
use std::num::NonZero;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use vqa_annotate::{Server, Store};

use super::generate::{WritingFlags, open_material, show_events};
use crate::dataset::DatasetFlags;
use crate::{output, token};

const DEFAULT_STORE: &str = "annotations.db";

/// Serve the page on which people pick, revise and vote on questions
#[derive(clap::Args)]
#[command(
    args_conflicts_with_subcommands = true,
    after_help = "Example:\n  roadvqa annotate photos/ --panel 3"
)]
pub(crate) struct Args {
    #[command(subcommand)]
    action: Option<Action>,
    /// Pictures, clips or documents to add first, each with four candidates from the model
    #[arg(value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// The store of items under review
    #[arg(long, value_name = "FILE", default_value = DEFAULT_STORE)]
    store: PathBuf,
    /// A dataset to add first, at the stage of revision
    #[arg(long, value_name = "FILE")]
    dataset: Option<PathBuf>,
    /// How many people vote on an item; a majority admits it [default: the store's, at first 7]
    #[arg(long, value_name = "N")]
    panel: Option<NonZero<u16>>,
    /// Where to listen; any address but loopback needs a token in ROADVQA_TOKEN
    #[arg(long, value_name = "ADDRESS:PORT", default_value = "127.0.0.1:8750")]
    listen: SocketAddr,
    #[command(flatten)]
    writing: WritingFlags,
    #[command(flatten)]
    reading: DatasetFlags,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Write the admitted items as a dataset
    #[command(after_help = "Example:\n  roadvqa annotate export --out checked.jsonl")]
    Export {
        /// The store of items under review
        #[arg(long, value_name = "FILE", default_value = DEFAULT_STORE)]
        store: PathBuf,
        /// The dataset to write
        #[arg(long, value_name = "FILE")]
        out: PathBuf,
    },
}

impl Args {
    pub(crate) fn run(self) -> anyhow::Result<()> {
        if let Some(Action::Export { store, out }) = &self.action {
            let store = existing(store)?;
            output::warn(
                store.stale()?.iter().map(|id| {
                    format!("sample {id:?} is left out: its picture or clip has changed")
                }),
            );
            let count = store.export(out)?;
            return Ok(writeln!(
                output::Stdout,
                "Wrote {count} admitted samples: {}",
                out.display()
            )?);
        }
        let server = Server::bind(self.listen, token::read().as_deref()).context(token::ADVICE)?;
        let samples = self.dataset.as_ref().map(|path| self.reading.read_all(path)).transpose()?;
        let material = open_material(&self.paths, false)?;
        let mut store = if samples.is_none() && self.paths.is_empty() {
            existing(&self.store)?
        } else {
            Store::open(&self.store)?
        };

        self.panel.map(|size| store.set_panel(size)).transpose()?;
        let samples = [&samples.unwrap_or_default(), material.paper_samples()].concat();
        let mut added = store.add_for_revision(&samples)?;
        output::warn(store.conflicts(&samples)?);
        if material.needs_model() {
            let options = self.writing.options()?;
            added += self.writing.with_author(|author| {
                vqa_annotate::propose(&material, &mut store, author, &options, &mut show_events())
            })?;
        }
        if added > 0 {
            output::note(format_args!("Added {added} items"));
        }
        token::print_link(server.address())?;
        Ok(server.run(store)?)
    }
}

fn existing(path: &Path) -> anyhow::Result<Store> {
    ensure!(
        path.exists(),
        "there is no store {}: start one by naming pictures or a --dataset to `annotate`",
        path.display()
    );
    Ok(Store::open(path)?)
}
