//! Runs the command over sets of questions. Runs are kept under `target/quality`, so a second call resumes.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};

use anyhow::Context;
use serde_json::Value;
use xshell::{Shell, cmd};

/// Documents of the test data.
#[derive(Clone, Copy, Hash)]
pub(super) struct Corpus {
    pub name: &'static str,
    paths: &'static [&'static str],
}

impl Corpus {
    pub(super) const HIGHWAY_CODE: Self =
        Self { name: "highway-code", paths: &["highway-code/docs"] };
    pub(super) const MANUALS: Self = Self {
        name: "manuals",
        paths: &[
            "manuals/germany-stvo-english.pdf",
            "manuals/uk-highway-code-light-signals.pdf",
            "manuals/uk-highway-code-traffic-signs.pdf",
        ],
    };
    pub(super) const GERMANY: Self =
        Self { name: "germany", paths: &["manuals/germany-stvo-english.pdf"] };
    pub(super) const TAIWAN: Self = Self { name: "taiwan", paths: &["bank-taiwan/docs"] };
}

pub(super) struct Runner<'a> {
    pub shell: &'a Shell,
    pub data: PathBuf,
    command: PathBuf,
    flags: Vec<String>,
}

impl<'a> Runner<'a> {
    pub(super) fn new(
        shell: &'a Shell,
        command: Option<PathBuf>,
        flags: Vec<String>,
    ) -> anyhow::Result<Self> {
        let data = shell
            .var("ROADVQA_TEST_DATA")
            .context("set ROADVQA_TEST_DATA; see docs/contributing.md")?;
        let command = match command {
            Some(command) => std::path::absolute(command)?,
            None => crate::bench::process::build(shell, "roadvqa")?,
        };
        Ok(Self { shell, data: data.into(), command, flags })
    }

    pub(super) fn read(&self, path: impl AsRef<Path>) -> anyhow::Result<Vec<Value>> {
        lines(&self.shell.read_file(path)?)
    }

    /// The samples of a file of the test data, with whole paths to their pictures.
    pub(super) fn pictures(&self, name: &str) -> anyhow::Result<Vec<Value>> {
        let path = self.data.join(name);
        let mut samples = self.read(&path)?;
        for sample in &mut samples {
            let picture = sample["images"][0].as_str().or(sample["image"].as_str());
            sample["images"] =
                serde_json::json!([path.with_file_name("").join(picture.unwrap_or_default())]);
        }
        Ok(samples)
    }

    pub(super) fn tracking(&self) -> anyhow::Result<()> {
        let Self { shell, command, flags, .. } = self;
        let (python, clips) =
            (crate::python::with(shell, "tracking")?, self.data.join("cctv-london"));
        println!();
        Ok(cmd!(shell, "{python} benches/tracking.py {command} {clips} {flags...}")
            .quiet()
            .run()?)
    }

    /// Each sample with its prediction.
    pub(super) fn eval(
        &self,
        part: &str,
        samples: Vec<Value>,
        corpus: Option<Corpus>,
        flags: &[&str],
    ) -> anyhow::Result<Vec<(Value, Value)>> {
        let (command, given) = (&self.command, &self.flags);
        let folder = self.folder(part, &samples, (corpus, flags))?;
        let docs = corpus.iter().flat_map(|&corpus| self.docs(corpus));
        let explain = corpus.map(|_| "--explain");
        let eval = cmd!(
            self.shell,
            "{command} eval --dataset {folder}/questions.jsonl --out {folder}/run --metrics exact_match {explain...} {docs...} {flags...} {given...}"
        );
        eval.quiet().ignore_stdout().run()?;
        pair(samples, self.read(folder.join("run/predictions.jsonl"))?)
    }

    /// Each sample with what was found for it, under this configuration if one is given.
    pub(super) fn search(
        &self,
        samples: Vec<Value>,
        corpus: Corpus,
        config: Option<&str>,
    ) -> anyhow::Result<Vec<(Value, Value)>> {
        let (command, given, docs) = (&self.command, &self.flags, self.docs(corpus));
        let folder = self.folder("search", &samples, config)?;
        let mut search = cmd!(
            self.shell,
            "{command} search --json --dataset {folder}/questions.jsonl {docs...} {given...}"
        );
        if let Some(config) = config {
            self.shell.write_file(folder.join("config.toml"), config)?;
            search = search.arg("--config").arg(folder.join("config.toml"));
        }
        pair(samples, lines(&search.read()?)?)
    }

    fn docs(&self, corpus: Corpus) -> Vec<PathBuf> {
        corpus.paths.iter().flat_map(|path| ["--docs".into(), self.data.join(path)]).collect()
    }

    /// A folder with the samples in it, for this build of the command and these settings alone.
    fn folder(
        &self,
        part: &str,
        samples: &[Value],
        settings: impl Hash,
    ) -> anyhow::Result<PathBuf> {
        let text: String = samples.iter().map(|sample| format!("{sample}\n")).collect();
        let built = self.command.metadata().and_then(|file| file.modified());
        let built = built.with_context(|| format!("cannot read {}", self.command.display()))?;
        let mut key = DefaultHasher::new();
        (built, &self.flags, &text, settings).hash(&mut key);
        let folder = PathBuf::from(format!("target/quality/{part}-{:016x}", key.finish()));
        self.shell.write_file(folder.join("questions.jsonl"), text)?;
        eprintln!("{} questions in {}", samples.len(), folder.display());
        Ok(folder)
    }
}

fn lines(text: &str) -> anyhow::Result<Vec<Value>> {
    Ok(text.lines().map(serde_json::from_str).collect::<Result<_, _>>()?)
}

fn pair(samples: Vec<Value>, replies: Vec<Value>) -> anyhow::Result<Vec<(Value, Value)>> {
    let with_reply = |sample: Value| {
        let reply =
            replies.iter().find(|reply| reply["id"] == sample["id"] && reply["error"].is_null());
        let reply = reply.with_context(|| format!("sample {} got no answer", sample["id"]))?;
        Ok((sample, reply.clone()))
    };
    samples.into_iter().map(with_reply).collect()
}
