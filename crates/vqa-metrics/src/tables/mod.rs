use std::path::PathBuf;

/// Where WordNet and Meteor's tables come from.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct TableOptions {
    /// A folder that holds them. If it is named, nothing else is searched or downloaded.
    pub folder: Option<PathBuf>,
    /// Whether to download what is missing. Otherwise the stages that need it do not run.
    pub download: bool,
    /// Where they are kept, indexed, between runs: the user's cache folder unless changed.
    pub cache: PathBuf,
}

impl Default for TableOptions {
    fn default() -> Self {
        let cache = dirs::cache_dir().unwrap_or_else(std::env::temp_dir);
        Self { folder: None, download: true, cache: cache.join("roadvqa").join("metrics") }
    }
}
