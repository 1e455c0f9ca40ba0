//! Reads the store into a [`Corpus`], trusting no number in it.

use std::ops::Range;
use std::sync::Arc;

use inner_loops::figures::Pattern;
use rusqlite::{Connection, OptionalExtension};
use rustc_hash::FxHashMap;

use super::{Fault, Store, index};
use crate::corpus::{Chunk, Corpus, Document, Figure, Passage, Text};
use crate::graph::{Graph, Mention};
use crate::words::{self, Term};

impl Store {
    pub(crate) fn load(&self) -> Result<Corpus, Fault> {
        let mut loader = Loader {
            connection: &self.connection,
            corpus: Corpus::new(self.embedder()?),
            entity_by_spelling: FxHashMap::default(),
            entity_by_key: FxHashMap::default(),
            relation_by_name: FxHashMap::default(),
            mentions: Vec::new(),
            links: Vec::new(),
        };
        let mut select =
            self.connection.prepare("SELECT id, name, passages FROM documents ORDER BY name")?;
        let mut rows = select.query([])?;
        while let Some(row) = rows.next()? {
            loader.document(row.get(0)?, row.get(1)?, index(row, 2)?)?;
        }

        let Loader { mut corpus, mentions, links, .. } = loader;
        let resolve =
            |(passage, name): &(usize, String)| Some((*passage, corpus.resolve(*passage, name)?));
        let mut references: Vec<_> = links.iter().filter_map(resolve).collect();
        references.retain(|&(passage, chunk)| corpus.passages[passage].chunk != chunk);
        references.sort_unstable();
        references.dedup();
        let chunk =
            |passage: &Passage| if passage.searchable { passage.chunk as u32 } else { u32::MAX };
        corpus.searchable_chunks = corpus.passages.iter().map(chunk).collect();
        corpus.graph = Graph::new(&corpus, &mentions, &references);
        Ok(corpus)
    }
}

struct Loader<'a> {
    connection: &'a Connection,
    corpus: Corpus,
    entity_by_spelling: FxHashMap<i64, u32>,
    entity_by_key: FxHashMap<String, u32>,
    relation_by_name: FxHashMap<String, u32>,
    mentions: Vec<Mention>,
    links: Vec<(usize, String)>,
}

impl Loader<'_> {
    fn document(&mut self, id: i64, name: String, passages: usize) -> Result<(), Fault> {
        let first_passage = self.corpus.passages.len();
        self.corpus.documents.push(Document { name, first_passage });
        let terms = self.passages(id)?;
        if terms.len() != passages {
            return Err(self.damaged("the passages"));
        }
        self.chunks(id, &terms)?;
        self.texts(id)?;

        self.each_row(
            "SELECT passage, path, caption, pattern FROM figures WHERE document = ? ORDER BY number",
            id,
            |this, row| {
                let figure = Figure {
                    passage: this.passage(index(row, 0)?)?,
                    path: row.get(1)?,
                    caption: row.get(2)?,
                };
                if let Some(bytes) = row.get_ref(3)?.as_blob_or_null()? {
                    let pattern = Pattern::from_bytes(bytes).ok_or_else(|| this.damaged("the figures"))?;
                    this.corpus.matcher.push(this.corpus.figures.len(), pattern);
                }
                this.corpus.figures.push(figure);
                Ok(())
            },
        )?;
        self.each_row("SELECT passage, target FROM links WHERE document = ?", id, |this, row| {
            this.links.push((this.passage(index(row, 0)?)?, row.get(1)?));
            Ok(())
        })?;
        self.each_row(
            "SELECT passage, entity, relation FROM mentions WHERE document = ? ORDER BY number",
            id,
            |this, row| {
                let mention = Mention {
                    passage: this.passage(index(row, 0)?)? as u32,
                    entity: this.entity(row.get(1)?)?,
                    relation: this.relation(row.get_ref(2)?.as_str()?),
                };
                this.mentions.push(mention);
                Ok(())
            },
        )
    }

    /// Loads a document's passages, and returns the terms of each.
    fn passages(&mut self, id: i64) -> Result<Vec<Vec<Term>>, Fault> {
        let mut all_terms = Vec::new();
        let select = "SELECT page, lead, words, gap_words, terms, context_terms, vector
                      FROM passages WHERE document = ? ORDER BY number";
        self.each_row(select, id, |this, row| {
            let lead: Option<u32> = row.get(1)?;
            let lead = lead.map(|lead| this.passage(lead as usize)).transpose()?;
            let terms: Vec<Term> = unpack(row.get_ref(4)?.as_blob()?).collect();
            this.corpus
                .passage_lexicon
                .push(terms.iter().copied(), unpack(row.get_ref(5)?.as_blob()?));
            let pushed = this.corpus.passage_vectors.push(row.get_ref(6)?.as_blob()?);
            pushed.ok_or_else(|| this.damaged("the vectors"))?;
            this.corpus.passages.push(Passage {
                chunk: 0,
                page: row.get(0)?,
                lead,
                words: index(row, 2)?,
                gap_words: index(row, 3)?,
                searchable: !terms.is_empty(),
            });
            all_terms.push(terms);
            Ok(())
        })?;
        Ok(all_terms)
    }

    fn texts(&mut self, id: i64) -> Result<(), Fault> {
        let select = "SELECT start_byte, end_byte, gap, text, prose, context FROM texts WHERE document = ? ORDER BY passage";
        self.each_row(select, id, |this, row| {
            let shared = |column: usize, likely: Option<&Arc<str>>| {
                let text = row.get_ref(column)?.as_str()?;
                Ok::<_, Fault>(
                    likely
                        .filter(|likely| ***likely == *text)
                        .cloned()
                        .unwrap_or_else(|| text.into()),
                )
            };
            let (before, text) = (this.corpus.texts.last(), shared(3, None)?);
            let text = Text {
                start: index(row, 0)?,
                end: index(row, 1)?,
                gap: shared(2, before.map(|before| &before.gap))?,
                prose: shared(4, Some(&text))?,
                context: shared(5, before.map(|before| &before.context))?,
                text,
            };
            this.corpus.texts.push(text);
            Ok(())
        })?;
        if self.corpus.texts.len() == self.corpus.passages.len() {
            Ok(())
        } else {
            Err(self.damaged("the texts"))
        }
    }

    fn chunks(&mut self, id: i64, terms: &[Vec<Term>]) -> Result<(), Fault> {
        let mut covered = 0;
        let select = "SELECT first_passage, end_passage, heading, names FROM chunks WHERE document = ? ORDER BY number";
        self.each_row(select, id, |this, row| {
            let Range { start, end } = index(row, 0)?..index(row, 1)?;
            if start > covered || end <= start || end > terms.len() {
                return Err(this.damaged("the chunks"));
            }
            covered = end;
            let first = this.passage(start)?;
            let (passages, heading): (_, String) = (first..first + end - start, row.get(2)?);

            let corpus = &mut this.corpus;
            let number = corpus.chunks.len();
            for passage in &mut corpus.passages[passages.clone()] {
                passage.chunk = number;
            }
            for name in row.get_ref(3)?.as_str()?.lines() {
                corpus.named_chunks.entry(name.to_owned()).or_default().push(number);
            }
            let own_terms = terms[start..end].iter().flatten().copied();
            corpus.chunk_lexicon.push(own_terms, words::terms(&heading).into_iter());
            corpus.chunks.push(Chunk { document: corpus.documents.len() - 1, heading, passages });
            Ok(())
        })?;
        if covered == terms.len() { Ok(()) } else { Err(self.damaged("the chunks")) }
    }

    /// The entity that a spelling stands for. Entities are numbered as they are first mentioned.
    fn entity(&mut self, spelling: i64) -> Result<u32, Fault> {
        if let Some(&entity) = self.entity_by_spelling.get(&spelling) {
            return Ok(entity);
        }
        let mut select = self
            .connection
            .prepare_cached("SELECT name, key, vector FROM entities WHERE id = ?")?;
        let row = select.query_row([spelling], |row| Ok((row.get(0)?, row.get(1)?, row.get(2)?)));
        let (name, key, vector): (String, String, Vec<u8>) =
            row.optional()?.ok_or_else(|| self.damaged("the entities"))?;

        let next = self.corpus.entities.len() as u32;
        let entity = *self.entity_by_key.entry(key).or_insert(next);
        if entity == next {
            self.corpus.entities.push(name);
            self.corpus.entity_vectors.push(&vector).ok_or_else(|| self.damaged("the vectors"))?;
        }
        self.entity_by_spelling.insert(spelling, entity);
        Ok(entity)
    }

    fn relation(&mut self, name: &str) -> Option<u32> {
        if !name.is_empty() && !self.relation_by_name.contains_key(name) {
            self.relation_by_name.insert(name.to_owned(), self.corpus.relations.len() as u32);
            self.corpus.relations.push(name.to_owned());
        }
        self.relation_by_name.get(name).copied()
    }

    /// The number in the corpus of a passage, already loaded, of the present document.
    fn passage(&self, number: usize) -> Result<usize, Fault> {
        let passage =
            self.corpus.documents.last().map_or(0, |document| document.first_passage) + number;
        if passage < self.corpus.passages.len() {
            Ok(passage)
        } else {
            Err(self.damaged("the passages"))
        }
    }

    fn damaged(&self, what: &str) -> Fault {
        let name = self.corpus.documents.last().map_or("", |document| &document.name);
        Fault::Damaged(format!("{what} of {name} are not as they were written"))
    }

    fn each_row(
        &mut self,
        select: &str,
        document: i64,
        mut visit: impl FnMut(&mut Self, &rusqlite::Row) -> Result<(), Fault>,
    ) -> Result<(), Fault> {
        let connection = self.connection;
        let mut select = connection.prepare_cached(select)?;
        let mut rows = select.query([document])?;
        while let Some(row) = rows.next()? {
            visit(self, row)?;
        }
        Ok(())
    }
}

fn unpack(bytes: &[u8]) -> impl Iterator<Item = Term> {
    bytes.as_chunks().0.iter().copied().map(Term::from_le_bytes)
}
