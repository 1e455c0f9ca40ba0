//! The `roadvqa` command: arguments, progress and printing around the library crates.

mod citations;
mod commands;
mod dataset;
mod documents;
mod model;
mod output;
mod video;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

/// Answers questions about road scenes, citing the traffic rules behind each answer.
#[derive(Parser)]
#[command(name = "roadvqa", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    /// Threads to compute on [default: one for each core]
    #[arg(long, global = true, value_name = "N", display_order = 100, value_parser = clap::value_parser!(u16).range(1..=1024))]
    threads: Option<u16>,
}

#[derive(Subcommand)]
enum Command {
    Ask(commands::ask::Args),
    Index(commands::index::Args),
    Search(commands::search::Args),
    Eval(Box<commands::eval::Args>),
    Data(commands::data::Args),
    Score(commands::score::Args),
}

fn main() -> ExitCode {
    match run(Cli::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) if output::is_closed_pipe(&error) => ExitCode::SUCCESS,
        Err(error) => {
            output::note(format_args!("error: {error:#}"));
            ExitCode::FAILURE
        }
    }
}

fn run(cli: Cli) -> anyhow::Result<()> {
    if let Some(threads) = cli.threads {
        rayon::ThreadPoolBuilder::new().num_threads(threads.into()).build_global()?;
    }
    match cli.command {
        Command::Ask(args) => args.run(),
        Command::Index(args) => args.run(),
        Command::Search(args) => args.run(),
        Command::Eval(args) => args.run(),
        Command::Data(args) => args.run(),
        Command::Score(args) => args.run(),
    }
}
