//! The SQLite file of items under review.

mod export;
mod item;
mod review;
mod samples;
mod undo;

use std::num::NonZero;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rusqlite::{Connection, OpenFlags, Row, Transaction, TransactionBehavior};
use serde::de::DeserializeOwned;

pub use self::item::{Action, Candidate, Comment, Item, Progress, Stage};
pub(crate) use self::review::person;
use crate::Error;

/// "RVQR", which tells a store from other SQLite files.
const APPLICATION: i32 = 0x5256_5152;
const VERSION: i32 = 1;

/// Items on their way through picking, revision and a vote.
///
/// An action is on disk when it returns. Several processes may have one store open.
#[derive(Debug)]
pub struct Store {
    path: PathBuf,
    /// Where the paths of media start from.
    folder: PathBuf,
    connection: Connection,
}

/// A failure inside a transaction, before it is given the store's name.
enum Fault {
    Sqlite(rusqlite::Error),
    Refused(Error),
}

impl From<rusqlite::Error> for Fault {
    fn from(error: rusqlite::Error) -> Self {
        Self::Sqlite(error)
    }
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        Self::Refused(error)
    }
}

impl Store {
    /// Opens a store, or starts an empty one with a panel of seven.
    pub fn open(path: impl AsRef<Path>) -> Result<Self, Error> {
        let path = path.as_ref().to_owned();
        let folder =
            std::path::absolute(&path).map(|whole| whole.with_file_name("")).and_then(|folder| {
                std::fs::create_dir_all(&folder)?;
                folder.canonicalize()
            });
        let folder = folder.map_err(|error| Error::file(&path, error))?;
        // By its whole path, so that a name such as `file:x` or `:memory:` is a file too.
        let file = folder.join(path.file_name().unwrap_or_default());
        let connection = match safekeep::has_locks(&file) {
            true => Connection::open(file),
            false => Connection::open_with_flags_and_vfs(file, OpenFlags::default(), "unix-none"),
        };
        let connection = connection.map_err(|error| Error::file(&path, error))?;
        connection
            .busy_timeout(Duration::from_secs(30))
            .map_err(|error| Error::file(&path, error))?;
        let mut store = Self { path: path.clone(), folder, connection };
        store.change(|database| {
            let pragma = |name| database.pragma_query_value(None, name, |row| row.get::<_, i32>(0));
            match (pragma("application_id")?, pragma("user_version")?, pragma("schema_version")?) {
                (0, 0, 0) => {
                    database.execute_batch(include_str!("schema.sql"))?;
                    database.pragma_update(None, "application_id", APPLICATION)?;
                    Ok(database.pragma_update(None, "user_version", VERSION)?)
                }
                (APPLICATION, version, _) => {
                    let checked = safekeep::check_version(version as u64, VERSION as u64);
                    Ok(checked.map_err(|cause| Error::file(&path, cause))?)
                }
                _ => Err(Error::file(&path, "it is not a store of annotations").into()),
            }
        })?;
        // With a write-ahead log, a copy of the file after Ctrl-C would lack the latest edits.
        let durable = store.connection.execute_batch("PRAGMA synchronous = EXTRA");
        durable.map_err(|error| Error::file(&path, error))?;
        Ok(store)
    }

    /// The file, as it was named.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Sets how many people vote on an item. It applies from each item's next vote on.
    pub fn set_panel(&mut self, size: NonZero<u16>) -> Result<(), Error> {
        self.change(|database| {
            Ok(database.execute("UPDATE tally SET panel = ?", [size.get()]).map(drop)?)
        })
    }

    fn read<T>(&self, work: impl FnOnce(&Connection) -> Result<T, Fault>) -> Result<T, Error> {
        let outcome = self
            .connection
            .unchecked_transaction()
            .map_err(Fault::from)
            .and_then(|snapshot| work(&snapshot));
        outcome.map_err(|fault| fault.of(&self.path))
    }

    fn change<T>(
        &mut self,
        work: impl FnOnce(&Transaction) -> Result<T, Fault>,
    ) -> Result<T, Error> {
        let run = || {
            let transaction =
                Transaction::new_unchecked(&self.connection, TransactionBehavior::Immediate)?;
            let result = work(&transaction)?;
            transaction.commit()?;
            Ok(result)
        };
        run().map_err(|fault: Fault| fault.of(&self.path))
    }
}

impl Fault {
    fn of(self, store: &Path) -> Error {
        match self {
            Self::Sqlite(error) => Error::file(store, error),
            Self::Refused(error) => error,
        }
    }
}

impl Stage {
    fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }
}

fn to_json(value: &impl serde::Serialize) -> String {
    serde_json::to_string(value).expect("the value is JSON")
}

fn json_column<T: DeserializeOwned>(row: &Row, column: usize) -> rusqlite::Result<T> {
    let parsed = serde_json::from_str(row.get_ref(column)?.as_str()?);
    parsed.map_err(|error| {
        rusqlite::Error::FromSqlConversionFailure(column, rusqlite::types::Type::Text, error.into())
    })
}
