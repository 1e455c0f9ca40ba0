//! The SQLite file.
//!
//! It keeps SQLite's rollback journal, so at rest it is one file that can be copied, or read from
//! a folder that is not writable. Models run outside transactions, so readers wait only while a
//! finished document is being written.

mod load;
mod write;

use std::path::Path;
use std::time::Duration;

use rusqlite::{
    Connection, ErrorCode, OpenFlags, OptionalExtension, Transaction, TransactionBehavior,
};

pub(crate) use write::Embedded;

use crate::Error;
use crate::corpus::Corpus;
use crate::vectors::Vector;

const APPLICATION_ID: u32 = u32::from_be_bytes(*b"kgRG");
const FORMAT: u32 = 1;
const LOCK_TIMEOUT: Duration = Duration::from_secs(120);

/// An [`Error`] that does not know its file yet.
#[derive(Debug)]
pub(crate) enum Fault {
    Sqlite(rusqlite::Error),
    NotAnIndex,
    NewerFormat(u32),
    OtherEmbedder { recorded: String, given: String },
    Damaged(String),
    Model(vlm_api::Error),
}

impl From<rusqlite::Error> for Fault {
    fn from(error: rusqlite::Error) -> Self {
        match error.sqlite_error_code() {
            Some(ErrorCode::NotADatabase) => Self::NotAnIndex,
            Some(ErrorCode::DatabaseCorrupt) => Self::Damaged(error.to_string()),
            _ => Self::Sqlite(error),
        }
    }
}

impl From<rusqlite::types::FromSqlError> for Fault {
    fn from(error: rusqlite::types::FromSqlError) -> Self {
        Self::Damaged(error.to_string())
    }
}

impl From<vlm_api::Error> for Fault {
    fn from(error: vlm_api::Error) -> Self {
        Self::Model(error)
    }
}

impl Fault {
    pub(crate) fn at(self, path: &Path) -> Error {
        let path = path.to_owned();
        match self {
            Self::Sqlite(error) => Error::Storage { path, cause: error.to_string() },
            Self::NotAnIndex => Error::NotAnIndex { path },
            Self::NewerFormat(found) => Error::NewerFormat { path, found, supported: FORMAT },
            Self::OtherEmbedder { recorded, given } => {
                Error::OtherEmbedder { path, recorded, given }
            }
            Self::Damaged(cause) => Error::Damaged { path, cause },
            Self::Model(error) => Error::Model(error),
        }
    }
}

/// What the index knows of a document's file.
pub(crate) struct Record {
    pub name: String,
    pub source: String,
    pub digest: [u8; 32],
    pub analysis: u32,
    pub extractor: Option<String>,
}

impl Record {
    /// Starts the source of a document that came from memory. No canonical path starts so.
    pub(crate) const IN_MEMORY: &str = "text:";

    pub(crate) fn has_file(&self) -> bool {
        !self.source.starts_with(Self::IN_MEMORY)
    }
}

type LinkedPicture = (String, Option<[u8; 32]>);

/// A passage's words and place.
pub(crate) struct Text {
    pub start: usize,
    pub end: usize,
    pub gap: String,
    pub text: String,
    pub prose: String,
    pub context: String,
}

impl Text {
    /// The prose after its headings and lead-ins.
    pub(crate) fn statement(&self) -> String {
        format!("{} {}", self.context, self.prose)
    }
}

pub(crate) struct Store {
    connection: Connection,
}

impl Store {
    /// Opens a file, or with no path a store in memory. An empty one is given the schema.
    pub(crate) fn open(path: Option<&Path>) -> Result<Self, Fault> {
        let flags = OpenFlags::SQLITE_OPEN_READ_WRITE
            | OpenFlags::SQLITE_OPEN_CREATE
            | OpenFlags::SQLITE_OPEN_NO_MUTEX;
        let connection = match path {
            // With a folder before it, SQLite cannot take a name for a URI or for ":memory:".
            Some(path) => Connection::open_with_flags(Path::new(".").join(path), flags)?,
            None => Connection::open_in_memory()?,
        };
        connection.busy_timeout(LOCK_TIMEOUT)?;
        connection.execute_batch(
            "PRAGMA page_size = 8192; PRAGMA foreign_keys = ON; PRAGMA cache_size = -32768",
        )?;
        let store = Self { connection };
        store.create_if_empty()?;
        match (store.pragma("application_id")?, store.pragma("user_version")?) {
            (APPLICATION_ID, FORMAT) => Ok(store),
            (APPLICATION_ID, found @ FORMAT..) => Err(Fault::NewerFormat(found)),
            _ => Err(Fault::NotAnIndex),
        }
    }

    fn create_if_empty(&self) -> Result<(), Fault> {
        if self.pragma("schema_version")? == 0 {
            let transaction = self.begin_writing()?;
            // Another process may have got there first.
            if self.pragma("schema_version")? == 0 {
                transaction.execute_batch(include_str!("schema.sql"))?;
                transaction.pragma_update(None, "application_id", APPLICATION_ID)?;
                transaction.pragma_update(None, "user_version", FORMAT)?;
            }
            transaction.commit()?;
        }
        Ok(())
    }

    fn pragma(&self, name: &str) -> Result<u32, Fault> {
        let value: i64 = self.connection.pragma_query_value(None, name, |row| row.get(0))?;
        Ok(value as u32)
    }

    fn begin_writing(&self) -> Result<Transaction<'_>, Fault> {
        Ok(Transaction::new_unchecked(&self.connection, TransactionBehavior::Immediate)?)
    }

    /// Until the result is dropped, reads see one state of the file.
    pub(crate) fn begin_reading(&self) -> Result<Transaction<'_>, Fault> {
        Ok(self.connection.unchecked_transaction()?)
    }

    /// Changes whenever this connection or another writes.
    pub(crate) fn revision(&self) -> Result<(u32, u64), Fault> {
        Ok((self.pragma("data_version")?, self.connection.total_changes()))
    }

    /// The name and the vector size of the embedder that made the vectors, if there are any.
    pub(crate) fn embedder(&self) -> Result<Option<(String, usize)>, Fault> {
        let mut select = self.connection.prepare_cached("SELECT name, dimensions FROM embedder")?;
        Ok(select.query_row([], |row| Ok((row.get(0)?, index(row, 1)?))).optional()?)
    }

    /// Fails if the index holds vectors of another name, or of another size than `sample`.
    pub(crate) fn expect_embedder(&self, name: &str, sample: Option<&Vector>) -> Result<(), Fault> {
        let Some((recorded, size)) = self.embedder()? else { return Ok(()) };
        match sample.map(Vector::dimensions) {
            _ if recorded != name => Err(Fault::OtherEmbedder { recorded, given: name.to_owned() }),
            Some(given) if given != size => Err(Fault::OtherEmbedder {
                recorded: format!("{recorded} ({size} dimensions)"),
                given: format!("{name} ({given} dimensions)"),
            }),
            _ => Ok(()),
        }
    }

    /// Every document, by name.
    pub(crate) fn records(&self) -> Result<Vec<Record>, Fault> {
        let mut select = self.connection.prepare_cached(
            "SELECT name, source, digest, analysis, extractor FROM documents ORDER BY name",
        )?;
        Ok(select.query_map([], record)?.collect::<Result<_, _>>()?)
    }

    /// The document that has this name or this source.
    pub(crate) fn record(&self, name_or_source: &str) -> Result<Option<Record>, Fault> {
        let mut select = self.connection.prepare_cached(
            "SELECT name, source, digest, analysis, extractor FROM documents WHERE name = ?1 OR source = ?1",
        )?;
        Ok(select.query_row([name_or_source], record).optional()?)
    }

    /// Each document's name and how many chunks, passages and figures it has.
    pub(crate) fn documents(&self) -> Result<Vec<crate::Document>, Fault> {
        let mut select = self.connection.prepare(
            "SELECT name, (SELECT count(*) FROM chunks WHERE document = id), passages,
                    (SELECT count(*) FROM figures WHERE document = id)
             FROM documents ORDER BY name",
        )?;
        let documents = select.query_map([], |row| {
            Ok(crate::Document {
                document: row.get(0)?,
                chunks: index(row, 1)?,
                passages: index(row, 2)?,
                figures: index(row, 3)?,
            })
        })?;
        Ok(documents.collect::<Result<_, _>>()?)
    }

    /// The address of each picture that a document links to, and the hash that its file had.
    pub(crate) fn linked_pictures(&self, name: &str) -> Result<Vec<LinkedPicture>, Fault> {
        let mut select = self.connection.prepare_cached(
            "SELECT address, figures.digest FROM figures JOIN documents ON id = document
             WHERE name = ? AND address IS NOT NULL",
        )?;
        Ok(select.query_map([name], |row| row.try_into())?.collect::<Result<_, _>>()?)
    }

    pub(crate) fn jpeg(&self, document: &str, path: &str) -> Result<Option<Vec<u8>>, Fault> {
        let mut select = self.connection.prepare_cached(
            "SELECT jpeg FROM figures JOIN documents ON id = document WHERE name = ? AND path = ?",
        )?;
        Ok(select.query_row([document, path], |row| row.get(0)).optional()?.flatten())
    }

    pub(crate) fn entity_vector(&self, name: &str) -> Result<Option<Vector>, Fault> {
        let mut select =
            self.connection.prepare_cached("SELECT vector FROM entities WHERE name = ?")?;
        Ok(select.query_row([name], |row| row.get(0).map(Vector)).optional()?)
    }

    pub(crate) fn text(&self, corpus: &Corpus, passage: usize) -> Result<Text, Fault> {
        let document = corpus.document_of(passage);
        let mut select = self.connection.prepare_cached(
            "SELECT start_byte, end_byte, gap, text, prose, context FROM texts WHERE document = ? AND passage = ?",
        )?;
        let text =
            select.query_row((document.id, (passage - document.first_passage) as i64), |row| {
                Ok(Text {
                    start: index(row, 0)?,
                    end: index(row, 1)?,
                    gap: row.get(2)?,
                    text: row.get(3)?,
                    prose: row.get(4)?,
                    context: row.get(5)?,
                })
            });
        text.optional()?.ok_or_else(|| Fault::Damaged("a passage has no text".to_owned()))
    }

    /// Checks what [loading](Self::load) does not read.
    pub(crate) fn check(&self) -> Result<(), Fault> {
        for find_fault in [
            "SELECT * FROM pragma_integrity_check WHERE integrity_check != 'ok'",
            r#"SELECT 'a row of ' || "table" || ' has no document' FROM pragma_foreign_key_check"#,
            "SELECT 'text is missing from ' || name FROM documents
             WHERE passages != (SELECT count(*) FROM texts WHERE document = id)",
        ] {
            if let Some(fault) =
                self.connection.query_row(find_fault, [], |row| row.get(0)).optional()?
            {
                return Err(Fault::Damaged(fault));
            }
        }
        Ok(())
    }
}

fn record(row: &rusqlite::Row) -> rusqlite::Result<Record> {
    Ok(Record {
        name: row.get(0)?,
        source: row.get(1)?,
        digest: row.get(2)?,
        analysis: row.get(3)?,
        extractor: row.get(4)?,
    })
}

/// A column that holds a count or a position.
fn index(row: &rusqlite::Row, column: usize) -> rusqlite::Result<usize> {
    row.get::<_, u32>(column).map(|value| value as usize)
}
