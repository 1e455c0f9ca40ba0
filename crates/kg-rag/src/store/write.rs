use std::collections::BTreeMap;

use rusqlite::params;
use rustc_hash::FxHashMap;
use vlm_api::Embedder;

use super::record::identity_of;
use super::{Fault, Record, Source, Store};
use crate::analyse::{Analysis, Passage, phrases};
use crate::vectors::Vector;
use crate::words;

/// A document that is ready to be written.
pub(crate) struct Embedded {
    pub record: Record,
    pub analysis: Analysis,
    /// One for each passage.
    pub vectors: Vec<Vector>,
    /// One for each spelling that the document mentions.
    pub entities: BTreeMap<String, Vector>,
}

impl Store {
    /// Writes a document in place of any with its source: all of it, or nothing.
    pub(crate) fn put(&self, document: &Embedded, embedder: &dyn Embedder) -> Result<(), Fault> {
        let Embedded { record, analysis, vectors, .. } = document;
        let transaction = self.begin_writing()?;
        transaction.execute_batch(include_str!("additions.sql"))?;
        self.expect_embedder(embedder, vectors.first())?;
        // The same embedder may have a new name, as when its folder has moved.
        let dimensions = vectors.first().map_or(0, Vector::dimensions) as i64;
        transaction.execute_batch("DELETE FROM embedder; DELETE FROM embedder_identity")?;
        transaction.execute("INSERT INTO embedder VALUES (?, ?)", (embedder.name(), dimensions))?;
        transaction.execute(
            "INSERT INTO embedder_identity VALUES (?, ?)",
            (embedder.name(), identity_of(embedder)),
        )?;

        transaction.execute("DELETE FROM documents WHERE source = ?", [record.source.encode()])?;
        transaction.execute(
            "INSERT INTO documents VALUES (NULL, ?, ?, ?, ?, ?, ?)",
            (
                &record.name,
                record.source.encode(),
                record.digest,
                record.analysis,
                analysis.passages.len() as i64,
                &record.extractor,
            ),
        )?;
        let id = transaction.last_insert_rowid();
        if let Some(language) = &record.ocr_language {
            transaction.execute("INSERT INTO recognised VALUES (?, ?)", (id, language))?;
        }
        self.put_passages(id, document)?;
        self.put_structure(id, analysis)?;
        self.put_mentions(id, document)?;
        Ok(transaction.commit()?)
    }

    fn put_passages(&self, id: i64, document: &Embedded) -> Result<(), Fault> {
        let mut passages = self
            .connection
            .prepare_cached("INSERT INTO passages VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)")?;
        let mut texts =
            self.connection.prepare_cached("INSERT INTO texts VALUES (?, ?, ?, ?, ?, ?, ?, ?)")?;
        let mut links =
            self.connection.prepare_cached("INSERT OR IGNORE INTO links VALUES (?, ?, ?)")?;
        for (number, (passage, vector)) in
            (0i64..).zip(document.analysis.passages.iter().zip(&document.vectors))
        {
            passages.execute(params![
                id,
                number,
                passage.page,
                passage.lead.map(|lead| lead as i64),
                words::count(&passage.text) as i64,
                words::count(&passage.gap) as i64,
                packed_terms(&passage.prose),
                packed_terms(&passage.context),
                vector.0,
            ])?;
            let (start, end) = (passage.span.start as i64, passage.span.end as i64);
            let Passage { gap, text, prose, context, .. } = passage;
            texts.execute((id, number, start, end, gap, text, prose, context))?;
            for target in &passage.references {
                links.execute((id, number, target))?;
            }
        }
        Ok(())
    }

    fn put_structure(&self, id: i64, analysis: &Analysis) -> Result<(), Fault> {
        let mut chunks =
            self.connection.prepare_cached("INSERT INTO chunks VALUES (?, ?, ?, ?, ?, ?)")?;
        for (number, chunk) in (0i64..).zip(&analysis.chunks) {
            let (first, end) = (chunk.passages.start as i64, chunk.passages.end as i64);
            chunks.execute((id, number, first, end, &chunk.heading, chunk.names.join("\n")))?;
        }
        let mut figures = self
            .connection
            .prepare_cached("INSERT INTO figures VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)")?;
        for (number, figure) in (0i64..).zip(&analysis.figures) {
            let drawing = figure.drawing.as_ref();
            figures.execute(params![
                id,
                number,
                figure.passage as i64,
                figure.path,
                figure.caption,
                figure.address,
                figure.digest,
                drawing.and_then(|drawing| Some(drawing.pattern.as_ref()?.to_bytes())),
                drawing.map(|drawing| &drawing.jpeg),
            ])?;
        }
        Ok(())
    }

    fn put_mentions(&self, id: i64, document: &Embedded) -> Result<(), Fault> {
        let mut insert = self
            .connection
            .prepare_cached("INSERT OR IGNORE INTO entities VALUES (NULL, ?, ?, ?)")?;
        let mut select =
            self.connection.prepare_cached("SELECT id FROM entities WHERE name = ?")?;
        let mut entities = FxHashMap::<&str, i64>::default();
        for (name, vector) in &document.entities {
            insert.execute((name, phrases::key(name), &vector.0))?;
            entities.insert(name, select.query_row([name], |row| row.get(0))?);
        }

        let mut insert =
            self.connection.prepare_cached("INSERT INTO mentions VALUES (?, ?, ?, ?, ?, ?, ?)")?;
        let mentions = (0i64..).zip(&document.analysis.passages).flat_map(|(number, passage)| {
            passage.mentions.iter().map(move |mention| (number, mention))
        });
        for (number, (passage, mention)) in (0i64..).zip(mentions) {
            let (start, end) = (mention.span.start as i64, mention.span.end as i64);
            let entity = entities[mention.entity.as_str()];
            insert.execute((id, number, passage, entity, start, end, &mention.relation))?;
        }
        Ok(())
    }

    /// Notes that a document's file has moved.
    pub(crate) fn relocate(&self, name: &str, source: &Source) -> Result<(), Fault> {
        self.connection
            .execute("UPDATE documents SET source = ? WHERE name = ?", (source.encode(), name))?;
        Ok(())
    }

    /// Deletes documents, and the entities that no document mentions any more. Nothing of them stays in the file.
    pub(crate) fn delete(&self, names: &[String]) -> Result<(), Fault> {
        let transaction = self.begin_writing()?;
        for name in names {
            transaction.execute("DELETE FROM documents WHERE name = ?", [name])?;
        }
        transaction.execute_batch(
            "DELETE FROM entities WHERE id NOT IN (SELECT entity FROM mentions);
             DELETE FROM embedder WHERE NOT EXISTS (SELECT * FROM documents);",
        )?;
        transaction.commit()?;
        // Deleted rows are overwritten, but copies of them can be left where SQLite moved rows between pages.
        if !names.is_empty() {
            self.connection.execute_batch("VACUUM")?;
        }
        Ok(())
    }
}

fn packed_terms(text: &str) -> Vec<u8> {
    words::terms(text).into_iter().flat_map(u32::to_le_bytes).collect()
}
