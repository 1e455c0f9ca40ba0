//! What a search holds in memory. It follows from the set of documents alone, not from the order
//! in which they were added or from those that were removed. It never changes, so any number of searches share it.

use std::ops::Range;
use std::sync::Arc;

use inner_loops::figures::Matcher;
use rustc_hash::FxHashMap;

use crate::graph::Graph;
use crate::lexicon::Lexicon;
use crate::store::EmbedderRecord;
use crate::vectors::{LEAST_SHARED, Vectors};

/// Passages, chunks and figures are numbered through all the documents, taken by name.
pub(crate) struct Corpus {
    /// `None` while there are no documents.
    pub embedder: Option<EmbedderRecord>,
    pub documents: Vec<Document>,
    pub chunks: Vec<Chunk>,
    pub passages: Vec<Passage>,
    /// One for each passage.
    pub texts: Vec<Text>,
    /// Each passage's chunk again, compactly, or `u32::MAX` if the passage is not searchable.
    pub searchable_chunks: Vec<u32>,
    pub figures: Vec<Figure>,
    /// The entities' names, each as it is first spelt.
    pub entities: Vec<String>,
    /// The types of relation between entities.
    pub relations: Vec<String>,
    /// The chunks that go by each name.
    pub named_chunks: FxHashMap<String, Vec<usize>>,
    pub passage_vectors: Vectors,
    pub entity_vectors: Vectors,
    pub passage_lexicon: Lexicon,
    pub chunk_lexicon: Lexicon,
    pub graph: Graph,
    pub matcher: Matcher,
}

pub(crate) struct Document {
    pub name: String,
    pub first_passage: usize,
}

pub(crate) struct Chunk {
    pub document: usize,
    pub heading: String,
    pub passages: Range<usize>,
}

pub(crate) struct Passage {
    /// Where chunks overlap, the later one.
    pub chunk: usize,
    pub page: Option<u32>,
    /// The passage that must be cited with this one.
    pub lead: Option<usize>,
    pub words: usize,
    /// The words between the passage before it and this one.
    pub gap_words: usize,
    /// Whether it has words to match. The head of a table has none.
    pub searchable: bool,
}

/// A passage's words and place. Texts that are equal share their memory.
pub(crate) struct Text {
    pub start: usize,
    pub end: usize,
    pub gap: Arc<str>,
    pub text: Arc<str>,
    pub prose: Arc<str>,
    pub context: Arc<str>,
}

impl Text {
    /// The prose after its headings and lead-ins.
    pub(crate) fn statement(&self) -> String {
        format!("{} {}", self.context, self.prose)
    }
}

pub(crate) struct Figure {
    pub passage: usize,
    pub path: String,
    pub caption: String,
}

impl Corpus {
    pub(crate) fn new(embedder: Option<EmbedderRecord>) -> Self {
        let dimensions = embedder.as_ref().map_or(0, |embedder| embedder.dimensions);
        Self {
            embedder,
            texts: Vec::new(),
            documents: Vec::new(),
            chunks: Vec::new(),
            passages: Vec::new(),
            searchable_chunks: Vec::new(),
            figures: Vec::new(),
            entities: Vec::new(),
            relations: Vec::new(),
            named_chunks: FxHashMap::default(),
            passage_vectors: Vectors::new(dimensions),
            entity_vectors: Vectors::new(dimensions),
            passage_lexicon: Lexicon::default(),
            chunk_lexicon: Lexicon::default(),
            graph: Graph::default(),
            matcher: Matcher::default(),
        }
    }

    /// Whether one search is worth sharing among rayon's threads. A smaller one stays on its caller's.
    pub(crate) fn is_large(&self) -> bool {
        self.passages.len() >= LEAST_SHARED
    }

    pub(crate) fn chunk_of(&self, passage: usize) -> &Chunk {
        &self.chunks[self.passages[passage].chunk]
    }

    pub(crate) fn document_of(&self, passage: usize) -> &Document {
        &self.documents[self.chunk_of(passage).document]
    }

    /// The chunk that `passage` means by `name`: one in its own document, or else the only one.
    pub(crate) fn resolve(&self, passage: usize, name: &str) -> Option<usize> {
        let chunks = self.named_chunks.get(name)?;
        let document = self.chunk_of(passage).document;
        let nearest =
            chunks.get(chunks.partition_point(|&chunk| self.chunks[chunk].document < document));
        let own = nearest.filter(|&&chunk| self.chunks[chunk].document == document);
        own.or(chunks.first().filter(|_| chunks.len() == 1)).copied()
    }
}
