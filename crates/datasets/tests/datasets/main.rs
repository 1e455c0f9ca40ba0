//! The crate as a user calls it, on small files.

mod banks;
mod benchmarks;
mod binary;
mod check;
mod json;
mod split;
mod stats;
mod tables;
mod write;

use std::fs;
use std::path::{Path, PathBuf};

use datasets::{Field, Picture, ReadOptions, Sample};

/// A temporary folder.
struct Folder(tempfile::TempDir);

impl Folder {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn write(&self, name: &str, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, content).unwrap();
        path
    }

    fn write_lines(
        &self,
        name: &str,
        lines: impl IntoIterator<Item = serde_json::Value>,
    ) -> PathBuf {
        self.write(name, lines.into_iter().map(|line| format!("{line}\n")).collect::<String>())
    }

    fn picture(&self, name: &str) -> Picture {
        Picture::File(self.path(name))
    }
}

fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures").join(name)
}

fn png(colour: &str) -> Vec<u8> {
    fs::read(fixture(&format!("{colour}.png"))).unwrap()
}

fn embedded(colour: &str) -> Picture {
    Picture::Embedded(png(colour).into())
}

fn options(change: impl FnOnce(&mut ReadOptions)) -> ReadOptions {
    let mut options = ReadOptions::default();
    change(&mut options);
    options
}

fn mapping(columns: &[(Field, &str)]) -> ReadOptions {
    let columns = columns.iter().map(|&(field, name)| (field, name.to_owned()));
    options(|options| options.columns = columns.collect())
}

/// The good samples, and the message of every error, whether from opening or from a record.
fn read_with(path: &Path, options: &ReadOptions) -> (Vec<Sample>, Vec<String>) {
    let (mut samples, mut errors) = (Vec::new(), Vec::new());
    match datasets::open(path, options) {
        Err(error) => errors.push(error.to_string()),
        Ok(items) => items.for_each(|item| match item {
            Ok(sample) => samples.push(sample),
            Err(error) => errors.push(error.to_string()),
        }),
    }
    (samples, errors)
}

fn read(path: &Path) -> (Vec<Sample>, Vec<String>) {
    read_with(path, &ReadOptions::default())
}

#[track_caller]
fn read_clean_with(path: &Path, options: &ReadOptions) -> Vec<Sample> {
    let (samples, errors) = read_with(path, options);
    assert_eq!(errors, [""; 0]);
    samples
}

#[track_caller]
fn read_clean(path: &Path) -> Vec<Sample> {
    read_clean_with(path, &ReadOptions::default())
}

fn ids(samples: &[Sample]) -> Vec<&str> {
    samples.iter().map(|sample| sample.id.as_str()).collect()
}

/// Asserts that there are as many messages as parts, and that each holds its part.
#[track_caller]
fn assert_messages(messages: &[String], parts: &[&str]) {
    let each_holds = messages.iter().zip(parts).all(|(message, part)| message.contains(part));
    assert!(messages.len() == parts.len() && each_holds, "{messages:#?}\nshould hold {parts:#?}");
}
