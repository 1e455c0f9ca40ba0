//! From pictures to a tuned model: generate questions, have a teacher reason about them, train, and evaluate.
//!
//!     cargo run --release -p roadvqa-examples --example pipeline -- OUT [PICTURES]
//!
//! The scores measure agreement with the teacher, who also wrote the questions. Review them before you trust them.

#[cfg(test)]
mod tests;

use std::path::{Path, PathBuf};

use anyhow::Context;
use vlm_api::Vlm;
use vlm_core::{Adapter, Detail, LoadOptions, LocalVlm};
use vlm_train::{Config, TeachOptions, TrainOptions};
use vqa_annotate::{Author, GenerateOptions, Material};
use vqa_eval::{Dataset, ReportOptions, Run, RunOptions};

const STUDENT: &str = "HuggingFaceTB/SmolVLM-256M-Instruct";
const PICTURE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/assets/road.png");

fn main() -> anyhow::Result<()> {
    let mut arguments = std::env::args_os().skip(1).map(PathBuf::from);
    let out = arguments.next().context("name a folder for the results")?;
    let pictures = arguments.next().unwrap_or(PICTURE.into());
    let mut load = LoadOptions::default();
    load.detail = Detail::Low;
    // Any `Vlm` can teach, such as a larger model on a server.
    let teacher = LocalVlm::load(LocalVlm::DEFAULT, &load)?;
    run(&teacher, STUDENT, load, pictures, &out)
}

fn run(
    teacher: &dyn Vlm,
    student: &str,
    mut load: LoadOptions,
    pictures: PathBuf,
    out: &Path,
) -> anyhow::Result<()> {
    let read = |name: &str| {
        datasets::open(out.join(name), &Default::default())?.collect::<Result<Vec<_>, _>>()
    };

    let mut writing = GenerateOptions::default();
    (writing.count, writing.kinds) = (Some(8), vec![datasets::Kind::SingleChoice]);
    let (material, author) = (Material::open(&[pictures], false)?, Author::new(teacher, teacher));
    let made = vqa_annotate::generate(
        &material,
        out.join("questions.jsonl"),
        Some(author),
        &writing,
        &mut |_| {},
    )?;
    anyhow::ensure!(made.samples >= 2, "too few questions passed the checks; give more pictures");
    let mut training = read("questions.jsonl")?;
    let test = Dataset::from_samples("held out", training.split_off(training.len() * 3 / 4));
    vlm_train::teach(
        &training,
        out.join("taught.jsonl"),
        teacher,
        &TeachOptions::default(),
        &mut |_| {},
    )?;

    let mut options = TrainOptions::new(student);
    (options.config, options.load) = (Config::preset("roadmind")?, load.clone());
    vlm_train::train(&read("taught.jsonl")?, out.join("adapter"), &options, &mut |_| {})?;

    load.adapter = Some(Adapter::open(out.join("adapter"))?);
    let run = Run::predict(
        out.join("run"),
        &test,
        &LocalVlm::load(student, &load)?,
        &RunOptions::default(),
        &mut |_| {},
    )?;
    print!("{}", run.report(&ReportOptions::default(), &mut |_| {})?);
    Ok(())
}
