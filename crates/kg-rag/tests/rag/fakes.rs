use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};

use kg_rag::{Found, Index, Mode, Query, Report, SearchOptions};
use tempfile::TempDir;
use vlm_api::{Embedder, Error};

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
