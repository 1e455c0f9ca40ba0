//! A user's TOML file, laid over built-in settings. An error is its cause in words.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use serde::de::DeserializeOwned;

const MAX_FILE_BYTES: u64 = 1 << 20;

/// The text of a file of at most 1 MiB.
pub fn read(path: &Path) -> Result<String, String> {
    let text = File::open(path).and_then(|file| io::read_to_string(file.take(MAX_FILE_BYTES + 1)));
    let text = text.map_err(|error| error.to_string())?;
    if text.len() as u64 > MAX_FILE_BYTES { Err("it is over 1 MiB".into()) } else { Ok(text) }
}

/// The settings in which the keys of `given` replace those of `built_in`, and a hash of their values.
/// Of `given`, only the tables that `is_own` are read.
///
/// # Panics
/// If `built_in` is not TOML.
pub fn overlay<T: DeserializeOwned>(
    built_in: &str,
    given: &str,
    is_own: fn(&str) -> bool,
) -> Result<(T, String), String> {
    let mut table: toml::Table = built_in.parse().expect("the built-in text is TOML");
    let mut given: toml::Table =
        given.parse().map_err(|error: toml::de::Error| error.to_string())?;
    given.retain(|key, _| is_own(key));
    merge(&mut table, given);
    table.iter().try_for_each(|(key, value)| check_numbers(key, value))?;
    let digest = blake3::hash(table.to_string().as_bytes()).to_string();
    Ok((table.try_into().map_err(|error| error.to_string().trim().replace('\n', " "))?, digest))
}

/// Refuses the numbers that would make a probability NaN.
fn check_numbers(key: &str, value: &toml::Value) -> Result<(), String> {
    match value {
        toml::Value::Table(table) => table
            .iter()
            .try_for_each(|(inner, value)| check_numbers(&format!("{key}.{inner}"), value)),
        toml::Value::Float(number) if !(-1e6..=1e6).contains(number) => {
            Err(format!("`{key}` is not between -1e6 and 1e6"))
        }
        _ => Ok(()),
    }
}

fn merge(table: &mut toml::Table, given: toml::Table) {
    for (key, value) in given {
        match (table.get_mut(&key), value) {
            (Some(toml::Value::Table(inner)), toml::Value::Table(given)) => merge(inner, given),
            (_, value) => drop(table.insert(key, value)),
        }
    }
}
