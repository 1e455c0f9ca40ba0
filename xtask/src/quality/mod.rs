//! `quality`: how often the command's answers are right, on the questions of `crates/roadvqa/tests/fixtures`.

mod judge;
mod runner;
mod scenes;

use std::path::PathBuf;

use clap::ValueEnum;
use serde_json::{Value, json};
use xshell::Shell;

use judge::{Share, is_choice_right};
use runner::{Corpus, Runner};

const FIXTURES: &str = "crates/roadvqa/tests/fixtures";
/// Routing does not depend on the model, so one with random weights stands in.
const QUICK_MODEL: [&str; 4] =
    ["--model", "crates/vlm-core/tests/fixtures/tiny-smolvlm", "--max-tokens=1", "--reranker=none"];
const DASHCAM: &str = "bdd100k/test.jsonl";
const NO_GRAPH: &str = "graph = { section = 0.0, references = 0.0, with_exceptions = 0 }";

#[derive(clap::Args)]
pub(crate) struct Args {
    /// What to measure [default: all]
    parts: Vec<Part>,
    /// Ask the questions that the defaults were tuned on, and not those that the docs report
    #[arg(long)]
    tuning: bool,
    /// Ask only this many questions of each set, evenly spread
    #[arg(long, value_name = "N")]
    limit: Option<usize>,
    /// A build of the command [default: this workspace's]
    #[arg(long, value_name = "FILE")]
    command: Option<PathBuf>,
    /// More flags for the command, such as --config FILE
    #[arg(last = true)]
    flags: Vec<String>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Part {
    /// Open questions about the rules
    Open,
    /// Test questions with options
    Choices,
    /// Whether search finds their evidence, with the graph and without
    Recall,
    /// Whether a question is taken to be about the picture or the rules
    Topics,
    /// Questions about dashcam pictures, with documents and without
    Pictures,
    /// Questions with options about people's labels of scenes, alone and with the detector
    Scenes,
    /// Open questions about scenes
    Hazards,
    /// Whether the documents' figure of a sign is found in a scene
    Signs,
    /// Counts and IDF1 of `watch` beside ByteTrack's, in a table of their own
    Tracking,
}

impl Args {
    pub(crate) fn run(self, shell: &Shell) -> anyhow::Result<()> {
        let runner = Runner::new(shell, self.command.clone(), self.flags.clone())?;
        println!("| Measure | Questions | Share | Count |\n| --- | --- | --: | --: |");
        let wanted = |part: &&Part| self.parts.is_empty() || self.parts.contains(part);
        Part::value_variants().iter().filter(wanted).try_for_each(|part| match part {
            Part::Open => self.open(&runner),
            Part::Choices => self.choices(&runner),
            Part::Recall => self.recall(&runner),
            Part::Topics => self.topics(&runner),
            Part::Pictures => self.pictures(&runner),
            Part::Scenes => self.scenes(&runner),
            Part::Hazards => self.hazards(&runner),
            Part::Signs => self.signs(&runner),
            Part::Tracking => runner.tracking(),
        })
    }

    /// The first, third and so on are for tuning, and the others for reporting.
    fn half(&self, samples: Vec<Value>) -> Vec<Value> {
        self.limited(samples.into_iter().skip(usize::from(!self.tuning)).step_by(2).collect())
    }

    fn limited(&self, samples: Vec<Value>) -> Vec<Value> {
        let count = self.limit.unwrap_or(usize::MAX).min(samples.len());
        (0..count).map(|place| samples[place * samples.len() / count].clone()).collect()
    }

    fn fixture(&self, runner: &Runner, name: &str) -> anyhow::Result<Vec<Value>> {
        Ok(self.half(runner.read(format!("{FIXTURES}/{name}.jsonl"))?))
    }

    fn open(&self, runner: &Runner) -> anyhow::Result<()> {
        let mut all = Vec::new();
        for corpus in [Corpus::HIGHWAY_CODE, Corpus::MANUALS, Corpus::TAIWAN] {
            let samples = self.fixture(runner, &format!("open-{}", corpus.name))?;
            let asked = runner.eval("open", samples, Some(corpus), &[])?;
            print_open(corpus.name, &asked);
            all.extend(asked);
        }
        print_open("all", &all);
        let answered = all.iter().filter(|(_, reply)| !judge::is_declined(reply));
        Share::of(answered.clone(), |(sample, reply)| judge::has_facts(sample, reply))
            .print("Right, of the answers given", "all");
        Share::of(answered, |(_, reply)| judge::cites_every_number(reply))
            .print("Every number is in a cited rule", "all");
        Ok(())
    }

    fn choices(&self, runner: &Runner) -> anyhow::Result<()> {
        let ids = runner.shell.read_file(format!("{FIXTURES}/taiwan-answered.txt"))?;
        let bank = runner.read(runner.data.join("bank-taiwan/questions.jsonl"))?;
        let of_bank = |task: &str| {
            let is_wanted = |sample: &&Value| {
                sample["task"] == task && ids.lines().any(|id| sample["id"] == id)
            };
            self.half(bank.iter().filter(is_wanted).cloned().collect())
        };
        for (name, samples, corpus) in [
            ("theory", self.fixture(runner, "theory-questions")?, Corpus::HIGHWAY_CODE),
            ("taiwan, three options", of_bank("single"), Corpus::TAIWAN),
            ("taiwan, true or false", of_bank("true-false"), Corpus::TAIWAN),
        ] {
            let asked = runner.eval("choices", samples, Some(corpus), &["--score-options"])?;
            Share::of(&asked, is_choice_right).print("Right choice", name);
        }
        Ok(())
    }

    fn recall(&self, runner: &Runner) -> anyhow::Result<()> {
        let samples = self.fixture(runner, "theory-questions")?;
        for (measure, config) in
            [("Evidence found", None), ("Evidence found without the graph", Some(NO_GRAPH))]
        {
            let searched = runner.search(samples.clone(), Corpus::HIGHWAY_CODE, config)?;
            for category in ["single", "two-hop"] {
                let of_kind = searched.iter().filter(|(sample, _)| sample["category"] == category);
                Share::of(of_kind, judge::has_evidence)
                    .print(measure, &format!("theory, {category}"));
            }
        }
        Ok(())
    }

    fn topics(&self, runner: &Runner) -> anyhow::Result<()> {
        // No example of the configuration is among these, so all are reported.
        let mut samples = runner.read(format!("{FIXTURES}/topics.jsonl"))?;
        samples.extend(runner.pictures(DASHCAM)?.into_iter().map(|mut sample| {
            sample["topic"] = json!("bdd100k");
            sample
        }));
        let picture = runner.shell.current_dir().join("crates/vlm-core/tests/fixtures/noise.png");
        for (id, sample) in samples.iter_mut().enumerate() {
            (sample["id"], sample["images"], sample["answers"]) =
                (json!(id.to_string()), json!([picture]), json!(["A"]));
        }
        let asked =
            runner.eval("topics", self.limited(samples), Some(Corpus::TAIWAN), &QUICK_MODEL)?;
        let is_alone = |(_, reply): &(Value, Value)| reply["steps"][0]["detail"] == "the picture";
        let about =
            |topic: &'static str| asked.iter().filter(move |(sample, _)| sample["topic"] == topic);
        for topic in ["bdd100k", "picture"] {
            Share::of(about(topic), is_alone).print("Gets no rules", topic);
        }
        for topic in ["rules", "both"] {
            Share::of(about(topic), |asked| !is_alone(asked)).print("Gets rules", topic);
        }
        Ok(())
    }

    fn pictures(&self, runner: &Runner) -> anyhow::Result<()> {
        for (measure, corpus) in
            [("Right alone", None), ("Right with documents", Some(Corpus::HIGHWAY_CODE))]
        {
            let asked = runner.eval(
                "pictures",
                self.limited(runner.pictures(DASHCAM)?),
                corpus,
                &["--score-options"],
            )?;
            Share::of(&asked, is_choice_right).print(measure, "bdd100k");
        }
        Ok(())
    }
}

fn print_open(name: &str, asked: &[(Value, Value)]) {
    let with = |is_covered| {
        asked.iter().filter(move |(sample, _)| (sample["facts"] != json!([])) == is_covered)
    };
    Share::of(with(true), |(sample, reply)| judge::has_facts(sample, reply))
        .print("Right, of those covered", name);
    Share::of(with(false), |(_, reply)| judge::is_declined(reply))
        .print("Declined, of those not covered", name);
}
