//! What becomes of Parquet files without the feature `parquet`.

use std::path::{Path, PathBuf};

use super::Records;
use crate::Error;

pub(super) fn records(path: &Path) -> Result<Records, Error> {
    Err(Error::not_built(path, "parquet"))
}

pub(super) fn has_shards(_: &Path) -> bool {
    false
}

pub(super) fn column_names(path: &Path) -> Result<Vec<String>, Error> {
    Err(Error::not_built(path, "parquet"))
}

pub(super) fn shards(path: &Path) -> Result<Vec<PathBuf>, Error> {
    Err(Error::not_built(path, "parquet"))
}
