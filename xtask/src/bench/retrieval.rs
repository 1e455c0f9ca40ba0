//! A graph query beside LightRAG's, on a corpus of SafeDriveRAG's size.

use std::path::{Path, PathBuf};
use std::time::Instant;

use serde::Deserialize;
use xshell::{Shell, cmd};

use super::process::{build, measure};
use super::{Comparison, median};
use crate::python;

/// Query time beside LightRAG, with model calls left out on both sides
#[derive(clap::Args)]
pub(super) struct Args {
    /// The size of the corpus
    #[arg(long, default_value_t = 1_300_000)]
    tokens: usize,
    /// Markdown to grow it from [default: the test data's Highway Code, or else the example rules]
    #[arg(long, value_name = "DIR")]
    text: Option<PathBuf>,
    /// Also time a corpus of ten times the size
    #[arg(long)]
    tenfold: bool,
    /// Also time the `roadvqa` command with its embedder and reranker, which takes minutes
    #[arg(long)]
    with_models: bool,
}

/// In seconds.
#[derive(Deserialize)]
struct Times {
    indexing: f64,
    queries: Vec<f64>,
    /// How many times the queries of one thread two answer. The peer gives none.
    #[serde(default)]
    two_threads: f64,
}

impl Times {
    fn query_milliseconds(&self) -> f64 {
        1e3 * median(self.queries.iter().copied())
    }
}

impl Args {
    pub(super) fn run(self, shell: &Shell) -> anyhow::Result<Vec<Comparison>> {
        let (bench, python) = (build(shell, "retrieval-bench")?, python::with(shell, "lightrag")?);
        let in_test_data = shell
            .var_os("ROADVQA_TEST_DATA")
            .map(|data| Path::new(&data).join("highway-code/docs"));
        let text = self.text.as_ref().map(std::path::absolute).transpose()?;
        let text = text.or(in_test_data).unwrap_or("examples/assets/rules".into());
        let scratch = shell.create_temp_dir()?;
        let time_ours = |tokens: usize| {
            let (size, folder) = (tokens.to_string(), scratch.path().join(tokens.to_string()));
            cmd!(shell, "{python} benches/retrieval_corpus.py {text} {size} {folder}").run()?;
            let ours = measure::<Times>(cmd!(shell, "{bench} {folder}"))?;
            let (Times { indexing, queries, two_threads }, query) =
                (&ours.output, ours.output.query_milliseconds());
            eprintln!(
                "{tokens} tokens, no models: indexing {indexing:.1} s, first query {:.2} s, later {query:.1} ms, two threads {two_threads:.2} times one, {:.0} MB",
                queries[0], ours.megabytes
            );
            anyhow::Ok((folder, query))
        };

        let (folder, ours) = time_ours(self.tokens)?;
        let theirs =
            measure::<Times>(cmd!(shell, "{python} benches/peers/lightrag_query.py {folder}"))?;
        if self.tenfold {
            time_ours(10 * self.tokens)?;
        }
        if self.with_models {
            time_with_models(shell, &folder)?;
        }
        let case = format!("{} tokens", self.tokens);
        Ok(vec![Comparison::cost(
            "query_time",
            case,
            "lightrag",
            ours,
            theirs.output.query_milliseconds(),
            "ms",
        )])
    }
}

fn time_with_models(shell: &Shell, folder: &Path) -> anyhow::Result<()> {
    #[derive(Deserialize)]
    struct Line {
        seconds: f64,
    }
    let (roadvqa, index, started) =
        (build(shell, "roadvqa")?, folder.join("embedded.db"), Instant::now());
    let added = measure::<serde_json::Value>(cmd!(
        shell,
        "{roadvqa} index add {folder}/docs --index {index} --json"
    ))?;
    eprintln!(
        "with the embedder: indexing {:.0} s, {:.0} MB",
        started.elapsed().as_secs_f64(),
        added.megabytes
    );
    for (name, flags) in
        [("embedder", &["--reranker", "none"][..]), ("embedder and the reranker", &[])]
    {
        let lines = cmd!(
            shell,
            "{roadvqa} search --index {index} --dataset {folder}/questions.jsonl --json {flags...}"
        )
        .read()?;
        let lines = lines.lines().map(serde_json::from_str).collect::<Result<Vec<Line>, _>>()?;
        eprintln!(
            "with the {name}: a query {:.0} ms",
            1e3 * median(lines.iter().map(|line| line.seconds))
        );
    }
    Ok(())
}
