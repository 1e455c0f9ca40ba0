use std::ops::ControlFlow;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};

use kg_rag::{CiteOptions, CitedVlm, Config, Found, Index, Mode, Query, Report, SearchOptions};
use tempfile::TempDir;
use vlm_api::{
    Answer, Embedder, Error, Finish, GenerateOptions, OnText, OptionScores, Prompt, Vlm,
};

pub(crate) const RULES: &str = "\
# Town rules

## Article 1. Overtaking

Never overtake on a bend or near the top of a hill. Leave two metres when you pass a cyclist.

![](signs/no%20overtaking.png)

Round sign that forbids overtaking

## Article 2. Parking

You **must not** park

* on a bridge that carries a tram line
* in front of a fire hydrant
* within ten metres of a school gate.

## Article 3. Fog

Use fog lamps only when visibility is poor (see Article 4).

## Article 4. Definitions

Anything under one hundred metres counts as such.

| Vehicle | Limit |
| --- | --- |
| Tractor | 25 km/h |
| Coach | 80 km/h |
";

/// Texts are alike as far as their longer words start alike. It counts the texts that it embeds.
#[derive(Default)]
pub(crate) struct BagOfWords {
    pub name: Option<&'static str>,
    pub embedded: AtomicUsize,
    /// A text with this word makes it fail.
    pub fails_on: Option<&'static str>,
}

impl Embedder for BagOfWords {
    fn name(&self) -> &str {
        self.name.unwrap_or("bag-of-words")
    }

    fn embed(&self, texts: &[&str]) -> Result<Vec<Vec<f32>>, Error> {
        if self.fails_on.is_some_and(|word| texts.iter().any(|text| text.contains(word))) {
            return Err(Error::other("the embedder broke"));
        }
        self.embedded.fetch_add(texts.len(), Ordering::Relaxed);
        let embed = |text: &&str| {
            let mut vector = vec![0.0f32; 251];
            for word in text
                .to_lowercase()
                .split(|c: char| !c.is_alphanumeric())
                .filter(|word| word.len() > 2)
            {
                vector[word
                    .bytes()
                    .take(5)
                    .fold(0, |hash, byte| (hash * 31 + usize::from(byte)) % 251)] += 1.0;
            }
            let length = vector.iter().map(|x| x * x).sum::<f32>().sqrt().max(1.0);
            vector.iter().map(|x| x / length).collect()
        };
        Ok(texts.iter().map(embed).collect())
    }
}

/// A folder of documents, and a place beside it for an index.
pub(crate) struct Folder(TempDir);

impl Folder {
    pub(crate) fn with(files: &[(&str, &str)]) -> Self {
        let folder = Self(tempfile::tempdir().unwrap());
        std::fs::create_dir(folder.docs()).unwrap();
        for (name, text) in files {
            folder.write(name, text);
        }
        folder
    }

    pub(crate) fn docs(&self) -> PathBuf {
        self.0.path().join("docs")
    }

    pub(crate) fn index_file(&self) -> PathBuf {
        self.0.path().join("index.db")
    }

    pub(crate) fn write(&self, name: &str, bytes: impl AsRef<[u8]>) {
        let path = self.docs().join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, bytes).unwrap();
    }

    pub(crate) fn indexed(&self) -> Index {
        let mut index = Index::in_memory().unwrap();
        add(&mut index, &self.docs());
        index
    }

    pub(crate) fn indexed_on_disk(&self) -> Index {
        let mut index = Index::open_or_create(self.index_file()).unwrap();
        add(&mut index, &self.docs());
        index
    }
}

pub(crate) fn add(index: &mut Index, path: &Path) -> Report {
    index.add([path], &BagOfWords::default(), &mut |_| {}).unwrap()
}

pub(crate) fn search(index: &Index, question: &str) -> Found {
    search_by(index, question, Mode::Graph, 300)
}

pub(crate) fn search_by(index: &Index, question: &str, mode: Mode, budget: usize) -> Found {
    let mut options = SearchOptions::default();
    (options.mode, options.budget) = (mode, budget);
    index.search(&Query::new(question), &BagOfWords::default(), &options).unwrap()
}

pub(crate) fn texts(found: &Found) -> Vec<&str> {
    found.passages.iter().map(|passage| passage.text.as_str()).collect()
}

pub(crate) fn names(index: &Index) -> Vec<String> {
    index.documents().unwrap().into_iter().map(|document| document.document).collect()
}

/// The built-in configuration with these keys changed.
pub(crate) fn config(toml: &str) -> Result<Config, kg_rag::Error> {
    let folder = Folder::with(&[("own.toml", toml)]);
    Config::read(folder.docs().join("own.toml"))
}

/// Says its piece a few characters at a time, and keeps what it was asked.
pub(crate) struct Parrot {
    pub reply: &'static str,
    pub finish: Finish,
    /// The longest prompt that it takes, in bytes.
    pub context: usize,
    pub parameters: Option<u64>,
    pub asked: Mutex<Vec<String>>,
}

impl Parrot {
    pub(crate) fn says(reply: &'static str) -> Self {
        Self {
            reply,
            finish: Finish::Complete,
            context: usize::MAX,
            parameters: None,
            asked: Mutex::default(),
        }
    }

    /// One that is too small to be trusted with rewording a rule.
    pub(crate) fn small() -> Self {
        Self { parameters: Some(1000), ..Self::says("It costs 500 pounds.") }
    }

    fn hear(&self, prompt: &Prompt) -> Result<(), Error> {
        let text = prompt.question();
        if text.len() > self.context {
            return Err(Error::PromptTooLong { tokens: text.len(), context: self.context });
        }
        self.asked.lock().unwrap().push(text);
        Ok(())
    }

    pub(crate) fn last_asked(&self) -> String {
        self.asked.lock().unwrap().last().unwrap().clone()
    }

    pub(crate) fn citing(&self, rules: &str, options: CiteOptions) -> impl Vlm {
        let mut index = Index::in_memory().unwrap();
        index.add_text("rules.md", rules, &BagOfWords::default()).unwrap();
        CitedVlm::new(self, BagOfWords::default(), index, options).unwrap()
    }
}

impl Vlm for Parrot {
    fn name(&self) -> &str {
        "parrot"
    }

    fn parameters(&self) -> Option<u64> {
        self.parameters
    }

    fn stream(
        &self,
        prompt: &Prompt,
        _: &GenerateOptions,
        on_text: OnText,
    ) -> Result<Answer, Error> {
        self.hear(prompt)?;
        let characters: Vec<char> = self.reply.chars().collect();
        let stopped =
            characters.chunks(3).any(|piece| on_text(&String::from_iter(piece)).is_break());
        let mut answer = Answer::new(self.reply);
        answer.finish = if stopped { Finish::Interrupted } else { self.finish };
        Ok(answer)
    }

    fn score_options(&self, prompt: &Prompt) -> Result<OptionScores, Error> {
        self.hear(prompt)?;
        Ok(OptionScores::from_logits(&vec![0.0; prompt.options.len()]))
    }
}

/// The model's answer, which must be what it streamed.
pub(crate) fn ask(model: &impl Vlm, prompt: &Prompt) -> Result<Answer, Error> {
    let mut streamed = String::new();
    let answer = model.stream(prompt, &GenerateOptions::default(), &mut |text| {
        streamed.push_str(text);
        ControlFlow::Continue(())
    })?;
    assert_eq!(streamed, answer.text);
    Ok(answer)
}

/// The nearest heading of each passage that an answer rests on, once.
pub(crate) fn cited(answer: &Answer) -> Vec<&str> {
    let passages = answer.sources.passages.iter().filter(|passage| passage.cited);
    let mut headings: Vec<_> =
        passages.filter_map(|passage| passage.heading.rsplit(" > ").next()).collect();
    headings.dedup();
    headings
}
