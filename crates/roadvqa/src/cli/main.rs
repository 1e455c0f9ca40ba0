//! The `roadvqa` command: arguments, progress and printing around the library crates.

mod answer;
mod citations;
mod commands;
mod dataset;
mod documents;
mod model;
mod output;
mod survey;
mod token;
mod video;

use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

/// Answers questions about road scenes, citing the traffic rules behind each answer.
#[derive(Parser)]
#[command(
    name = "roadvqa",
    version,
    after_help = "Example:\n  roadvqa ask --image road.jpg --docs rules/ \"May I overtake here?\""
)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    /// Threads to compute on [default: one for each core]
    #[arg(long, global = true, value_name = "N", display_order = 100, value_parser = clap::value_parser!(u16).range(1..=1024))]
    threads: Option<u16>,
}

#[derive(Subcommand)]
enum Command {
    Ask(Box<commands::ask::Args>),
    Chat(Box<commands::chat::Args>),
    Serve(Box<commands::serve::Args>),
    Watch(Box<commands::watch::Args>),
    Zones(Box<commands::watch::ZonesArgs>),
    Index(Box<commands::index::Args>),
    Search(Box<commands::search::Args>),
    Eval(Box<commands::eval::Args>),
    Score(Box<commands::score::Args>),
    Data(Box<commands::data::Args>),
    Teach(Box<commands::teach::Args>),
    Train(Box<commands::train::Args>),
    Merge(Box<commands::train::MergeArgs>),
    Generate(Box<commands::generate::Args>),
    Annotate(Box<commands::annotate::Args>),
    /// Print the built-in prompts, thresholds and words, to edit and give to --config
    #[command(after_help = "Example:\n  roadvqa config")]
    Config,
    /// Print a script that completes this command in a shell
    #[command(after_help = "Example:\n  source <(roadvqa completions bash)")]
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
}

fn main() -> ExitCode {
    let cli = match Cli::try_parse() {
        Ok(cli) => cli,
        // The message quotes an argument, which may be any file's name, or an address with a password.
        Err(error) if error.use_stderr() => {
            let addresses = std::env::args_os()
                .filter_map(|argument| argument.into_string().ok())
                .filter(|argument| argument.contains("://"));
            let hide = |message: String, address: String| {
                message.replace(address.split_once("://").map_or("", |(_, rest)| rest), "…")
            };
            output::note(
                addresses
                    .filter(|address| !address.ends_with("://"))
                    .fold(error.render().to_string(), hide)
                    .trim_end(),
            );
            return ExitCode::from(2);
        }
        Err(help) => help.exit(),
    };
    match run(cli) {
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
        Command::Chat(args) => args.run(),
        Command::Serve(args) => args.run(),
        Command::Watch(args) => args.run(),
        Command::Zones(args) => args.run(),
        Command::Index(args) => args.run(),
        Command::Search(args) => args.run(),
        Command::Eval(args) => args.run(),
        Command::Data(args) => args.run(),
        Command::Score(args) => args.run(),
        Command::Teach(args) => args.run(),
        Command::Train(args) => args.run(),
        Command::Merge(args) => args.run(),
        Command::Generate(args) => args.run(),
        Command::Annotate(args) => args.run(),
        Command::Config => Ok(write!(
            output::Stdout,
            "{}{}",
            roadvqa::Config::BUILT_IN,
            roadvqa::SceneConfig::BUILT_IN
        )?),
        Command::Completions { shell } => {
            // Written straight to a closed pipe, the generator would panic.
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "roadvqa", &mut script);
            Ok(write!(output::Stdout, "{}", String::from_utf8_lossy(&script))?)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_help_has_an_example_that_parses() {
        Cli::command().debug_assert();
        let mut commands = vec![Cli::command()];
        while let Some(command) = commands.pop() {
            let help = command
                .get_after_help()
                .unwrap_or_else(|| panic!("{command} has no example"))
                .to_string();
            let line = help[help.find("roadvqa").unwrap()..].trim_end_matches(')');
            let quoted = line.split('"').enumerate();
            let words = quoted.flat_map(|(index, part)| {
                if index % 2 == 1 { vec![part] } else { part.split_whitespace().collect() }
            });
            assert!(Cli::try_parse_from(words).is_ok(), "{line}");
            commands.extend(command.get_subcommands().cloned());
        }
    }
}
