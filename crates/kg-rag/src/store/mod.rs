//! The SQLite file.
//!
//! It keeps SQLite's rollback journal, so at rest it is one file that can be copied, or read from
//! a folder that is not writable. Models run outside transactions, so readers wait only while a
//! finished document is being written.

mod load;
mod record;
mod write;

use std::path::Path;
use std::time::Duration;

use rusqlite::{
    Connection, ErrorCode, OpenFlags, OptionalExtension, Transaction, TransactionBehavior,
};
use vlm_api::Embedder;

pub(crate) use record::{EmbedderRecord, Record, Source, name_from};
pub(crate) use write::Embedded;

use crate::Error;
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

type LinkedPicture = (String, Option<[u8; 32]>);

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
            Some(path) if safekeep::has_locks(path) => {
                Connection::open_with_flags(Path::new(".").join(path), flags)?
            }
            Some(path) => {
                Connection::open_with_flags_and_vfs(Path::new(".").join(path), flags, "unix-none")?
            }
            None => Connection::open_in_memory()?,
        };
        connection.busy_timeout(LOCK_TIMEOUT)?;
        connection.execute_batch(
            "PRAGMA page_size = 8192; PRAGMA foreign_keys = ON; PRAGMA cache_size = -32768; PRAGMA secure_delete = ON",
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

    fn has_additions(&self) -> Result<bool, Fault> {
        Ok(self
            .connection
            .prepare_cached("SELECT * FROM sqlite_schema WHERE name = 'recognised'")?
            .exists([])?)
    }

    /// The embedder that made the vectors, if there are any.
    pub(crate) fn embedder(&self) -> Result<Option<EmbedderRecord>, Fault> {
        let mut select = self.connection.prepare_cached(match self.has_additions()? {
            true => "SELECT name, dimensions, digest FROM embedder LEFT JOIN embedder_identity USING (name)",
            false => "SELECT name, dimensions, NULL FROM embedder",
        })?;
        let record = |row: &rusqlite::Row| {
            Ok(EmbedderRecord {
                name: row.get(0)?,
                dimensions: index(row, 1)?,
                identity: row.get(2)?,
            })
        };
        Ok(select.query_row([], record).optional()?)
    }

    /// Fails if the index holds the vectors of another embedder, or of another size than `sample`.
    pub(crate) fn expect_embedder(
        &self,
        embedder: &dyn Embedder,
        sample: Option<&Vector>,
    ) -> Result<(), Fault> {
        self.embedder()?.map_or(Ok(()), |recorded| recorded.expect(embedder, sample))
    }

    /// Every document, by name.
    pub(crate) fn records(&self) -> Result<Vec<Record>, Fault> {
        self.select_records("ORDER BY name", [])
    }

    pub(crate) fn record_named(&self, name: &str) -> Result<Option<Record>, Fault> {
        Ok(self.select_records("WHERE name = ?", [name])?.pop())
    }

    pub(crate) fn record_of(&self, source: &Source) -> Result<Option<Record>, Fault> {
        Ok(self.select_records("WHERE source = ?", [source.encode()])?.pop())
    }

    fn select_records(
        &self,
        clause: &str,
        values: impl rusqlite::Params,
    ) -> Result<Vec<Record>, Fault> {
        let language = if self.has_additions()? {
            "(SELECT language FROM recognised WHERE document = id)"
        } else {
            "NULL"
        };
        let mut select = self.connection.prepare_cached(&format!(
            "SELECT name, source, digest, analysis, extractor, {language} FROM documents {clause}"
        ))?;
        let records = select.query_map(values, |row| {
            Ok(Record {
                name: row.get(0)?,
                source: Source::decode(row.get(1)?),
                digest: row.get(2)?,
                analysis: row.get(3)?,
                extractor: row.get(4)?,
                ocr_language: row.get(5)?,
            })
        })?;
        Ok(records.collect::<Result<_, _>>()?)
    }

    /// Each document's name and how many chunks, passages and figures it has.
    pub(crate) fn documents(&self) -> Result<Vec<crate::Document>, Fault> {
        let mut select = self.connection.prepare(
            "SELECT name, (SELECT count(*) FROM chunks WHERE document = id), passages,
                    (SELECT count(*) FROM figures WHERE document = id), source
             FROM documents ORDER BY name",
        )?;
        let documents = select.query_map([], |row| {
            Ok(crate::Document {
                document: row.get(0)?,
                chunks: index(row, 1)?,
                passages: index(row, 2)?,
                figures: index(row, 3)?,
                file: Source::decode(row.get(4)?).file().map(Path::to_owned),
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

    /// Checks what [loading](Self::load) does not read.
    pub(crate) fn check(&self) -> Result<(), Fault> {
        for find_fault in [
            "SELECT * FROM pragma_integrity_check WHERE integrity_check != 'ok'",
            r#"SELECT 'a row of ' || "table" || ' has no document' FROM pragma_foreign_key_check"#,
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

/// A column that holds a count or a position.
fn index(row: &rusqlite::Row, column: usize) -> rusqlite::Result<usize> {
    row.get::<_, u32>(column).map(|value| value as usize)
}
