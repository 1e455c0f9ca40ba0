//! RoadSceneVQA's ablations: its Table 5 (the two methods), 6 (the fusions) and 7 (the parts of AD-CoT).
//!
//!     roadvqa teach --dataset train.jsonl --out taught-train.jsonl --detail low
//!     roadvqa teach --dataset test.jsonl --out taught-test.jsonl --detail low
//!     cargo run --release -p roadvqa-examples --example ablations -- \
//!         taught-train.jsonl taught-test.jsonl OUT [TABLES [CONFIG.toml [MODEL]]]
//!
//! TABLES is some of the digits 5, 6 and 7. A rerun resumes, and rows with the same settings share one run.

use std::path::Path;

use anyhow::bail;
use caf_attention::Wiring;
use datasets::Sample;
use vlm_core::{Adapter, Detail, LoadOptions, LocalVlm};
use vlm_train::{Config, FusionMethod, TrainOptions};
use vqa_eval::{ChoiceSource, Dataset, ReportOptions, Run, RunOptions};

/// What a row changes in the settings.
#[derive(Clone, Copy, Debug)]
enum Teaching {
    None,
    All,
    QuestionOnly,
    GroundTruthOnly,
    ConclusiveAnswerOnly,
}

const ROWS: [(char, &str, FusionMethod, Wiring, Teaching); 14] = {
    use FusionMethod::*;
    use Wiring::*;
    [
        ('5', "LoRA", Concat, Gated, Teaching::None),
        ('5', "With CAF", Caf, Gated, Teaching::None),
        ('5', "With AD-CoT", Concat, Gated, Teaching::All),
        ('5', "With both", Caf, Gated, Teaching::All),
        ('6', "CAF, gated", Caf, Gated, Teaching::All),
        ('6', "CAF in place of the features", Caf, Replace, Teaching::All),
        ('6', "Linformer", Linformer, Gated, Teaching::All),
        ('6', "Softmax", Softmax, Gated, Teaching::All),
        ('6', "Concatenation", Concat, Gated, Teaching::All),
        ('6', "Image as query", ImageAsQuery, Gated, Teaching::All),
        ('7', "AD-CoT", Caf, Gated, Teaching::All),
        ('7', "Question only", Caf, Gated, Teaching::QuestionOnly),
        ('7', "Ground truth only", Caf, Gated, Teaching::GroundTruthOnly),
        ('7', "Conclusive answer only", Caf, Gated, Teaching::ConclusiveAnswerOnly),
    ]
};

fn main() -> anyhow::Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [train, test, out, rest @ ..] = &arguments[..] else {
        bail!("give TRAIN TEST OUT [TABLES [CONFIG [MODEL]]]")
    };
    let (out, tables) = (Path::new(out), rest.first().map_or("567", String::as_str));
    let samples: Vec<Sample> =
        datasets::open(train, &Default::default())?.collect::<Result<_, _>>()?;
    let test = Dataset::open(test, &Default::default())?;
    let mut base = TrainOptions::new(
        rest.get(2).map_or("HuggingFaceTB/SmolVLM-256M-Instruct", String::as_str),
    );
    base.config = rest.get(1).map(Config::read).transpose()?.unwrap_or_default();
    (base.load.detail, base.load.feature_cache) = (Detail::Low, Some(out.join("features")));

    println!(
        "| Table | Model | Without reasoning | With the teacher's reasoning |\n| --- | --- | --: | --: |"
    );
    println!("| | Untuned | {} |", score(&base.model, &base.load, &test, &out.join("untuned"))?);
    for (table, name, method, wiring, teaching) in
        ROWS.into_iter().filter(|row| tables.contains(row.0))
    {
        let (mut options, folder) =
            (base.clone(), out.join(format!("{method:?}-{wiring:?}-{teaching:?}").to_lowercase()));
        let Config { fusion, adcot, .. } = &mut options.config;
        (fusion.method, fusion.wiring) = (method, wiring);
        match teaching {
            Teaching::All => {}
            Teaching::None => (adcot.reasoning, adcot.conclusive_answer) = (0.0, false),
            Teaching::QuestionOnly => adcot.reasoning = 0.0,
            Teaching::GroundTruthOnly => adcot.conclusive_answer = false,
            Teaching::ConclusiveAnswerOnly => adcot.ground_truth = false,
        }
        eprintln!("Training {}", folder.display());
        vlm_train::train(&samples, &folder, &options, &mut |_| {})?;
        options.load.adapter = Some(Adapter::open(&folder)?);
        println!("| {table} | {name} | {} |", score(&base.model, &options.load, &test, &folder)?);
    }
    Ok(())
}

/// Accuracy, or for open questions METEOR, with its 95% interval: without the reasoning, and with it.
fn score(model: &str, load: &LoadOptions, test: &Dataset, folder: &Path) -> anyhow::Result<String> {
    let (model, mut cells) = (LocalVlm::load(model, load)?, Vec::new());
    for (name, with_reasoning) in [("plain", false), ("reasoned", true)] {
        let mut options = RunOptions::default();
        (options.with_reasoning, options.choice_source, options.concurrency) =
            (with_reasoning, ChoiceSource::Scores, 8.try_into()?);
        let run = Run::predict(folder.join(name), test, &model, &options, &mut |_| {})?;
        let overall = run.report(&ReportOptions::default(), &mut |_| {})?.overall;
        let metric = if overall.values.contains_key("accuracy") { "accuracy" } else { "meteor" };
        let interval = overall
            .intervals
            .get(metric)
            .map(|range| format!(" ({:.1} to {:.1})", 100.0 * range.low, 100.0 * range.high));
        cells.push(format!(
            "{:.1}{}",
            100.0 * overall.values[metric],
            interval.unwrap_or_default()
        ));
    }
    Ok(cells.join(" | "))
}
