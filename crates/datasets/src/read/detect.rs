//! Recognises a dataset's format from what it holds.

use std::io::Read;
use std::path::Path;

use serde_json::{Map, Value};

use super::benchmarks::{coda_lm, internvl, lingoqa};
use super::cursor::Cursor;
use super::{parquet, text};
use crate::{Error, Format, paths};

pub(super) fn format(path: &Path) -> Result<Format, Error> {
    if !path.is_file() && parquet::has_shards(path) {
        return Ok(parquet_format(path));
    }
    if path.is_dir() {
        if coda_lm::is_folder(path)? {
            return Ok(Format::CodaLm);
        }
        let reason =
            "this folder has neither Parquet shards nor CODA-LM's files; name a file in it";
        return Err(Error::file(path, reason));
    }

    let mut start = Vec::new();
    text::open_file(path)?.take(4).read_to_end(&mut start).map_err(Error::io(path))?;
    let refuse = |reason| Err(Error::file(path, reason));
    match (&start[..], paths::extension(path).as_str()) {
        ([], _) => refuse("it is empty"),
        ([0x1F, 0x8B, ..], _) | (_, "zip") => refuse("it is compressed; unpack it first"),
        ([0xD0, 0xCF, 0x11, 0xE0], _) | (_, "ods") => {
            refuse("this kind of workbook cannot be read; save it as xlsx, without a password")
        }
        (b"PAR1", _) | (_, "parquet") => Ok(parquet_format(path)),
        (b"PK\x03\x04", _) | (_, "xlsx") => Ok(Format::Xlsx),
        ([0, ..] | [_, 0, ..], _) => refuse(text::NOT_UTF8),
        (_, "csv") => Ok(Format::Csv),
        (_, "tsv") => Ok(Format::Tsv),
        _ if coda_lm::is_converted(path) => Ok(Format::CodaLm),
        (_, "jsonl" | "ndjson") => Ok(Format::Jsonl),
        (_, extension) => match Cursor::open(path)?.peek()? {
            // If the file is damaged, the plain reader will say where.
            Some(b'{') => Ok(object_format(path).unwrap_or(Format::Jsonl)),
            Some(b'[') => Ok(Format::Jsonl),
            _ if extension == "json" => Ok(Format::Jsonl),
            _ => Ok(Format::Csv),
        },
    }
}

fn parquet_format(path: &Path) -> Format {
    // The reader reports a damaged shard, and goes on to the next.
    let columns = parquet::column_names(path).unwrap_or_default();
    let is_lingoqa = lingoqa::COLUMNS.iter().all(|name| columns.iter().any(|found| found == name));
    if is_lingoqa { Format::LingoQa } else { Format::Parquet }
}

/// Reads the first object up to the first key that only one format has.
fn object_format(path: &Path) -> Result<Format, Error> {
    let mut cursor = Cursor::open(path)?;
    cursor.expect(b'{')?;
    while let Some(key) = cursor.next_key()? {
        match key.as_str() {
            "question" | "conversations" => break,
            key if coda_lm::TASKS.contains(&key) => return Ok(Format::CodaLm),
            "questions" | "annotations" => {
                cursor.expect(b'[')?;
                let Some(first) = cursor.next_item()? else { break };
                let first: Map<String, Value> = first.parse()?;
                if first.contains_key("sample_token") {
                    return Ok(Format::NuScenesQa);
                }
                if first.contains_key("question_id") && first.contains_key("image_id") {
                    return Ok(Format::VqaV2);
                }
                break;
            }
            _ => {
                let value: Value = cursor.value()?.parse()?;
                if value.get("key_frames").is_some() {
                    return Ok(Format::DriveLm);
                }
                if internvl::is_meta_entry(&value) {
                    return Ok(Format::InternVl);
                }
            }
        }
    }
    Ok(Format::Jsonl)
}
