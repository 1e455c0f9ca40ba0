use std::io::{BufRead, Read};
use std::path::Path;

use serde::Deserialize;

use super::{at_line, checked, json_cause, open};
use crate::{Error, Id, Item};

const MAX_LINE_BYTES: u64 = 64 << 20;

#[derive(Deserialize)]
struct Line {
    id: Id,
    candidate: String,
    references: Option<References>,
    scene: Option<Id>,
    question: Option<String>,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "`references` must be a list of strings")]
enum References {
    Several(Vec<String>),
    One(String),
}

/// Reads JSON Lines of `id`, `candidate` and `references`, and optionally `scene` and `question`.
///
/// Other keys and blank lines are skipped. A line may take up to 64 MiB.
pub fn read_items(path: impl AsRef<Path>) -> Result<Vec<Item>, Error> {
    let path = path.as_ref();
    let mut reader = open(path)?;
    let (mut items, mut numbers, mut bytes) = (Vec::new(), Vec::new(), Vec::new());
    for number in 1.. {
        bytes.clear();
        let read = reader.by_ref().take(MAX_LINE_BYTES + 1).read_until(b'\n', &mut bytes);
        if read.map_err(|cause| Error::file(path, cause))? == 0 {
            break;
        }
        if let Some(item) = parse(&bytes).map_err(|cause| at_line(path, number, cause))? {
            items.push(item);
            numbers.push(number);
        }
    }
    checked(path, items, |index| numbers[index])
}

fn parse(bytes: &[u8]) -> Result<Option<Item>, String> {
    if bytes.len() as u64 > MAX_LINE_BYTES {
        return Err(format!("it is longer than the limit of {} MiB", MAX_LINE_BYTES >> 20));
    }
    let text = str::from_utf8(bytes).map_err(|_| "it is not UTF-8; save the file as UTF-8")?;
    // Joining files leaves their byte order marks at the start of lines.
    let text = text.trim_start_matches('\u{feff}').trim_end();
    let line: Line = match text.trim_start().as_bytes() {
        [] => return Ok(None),
        [b'[', ..] => {
            return Err("expected a JSON object on each line, not a list; COCO results are read \
                        together with a file of references"
                .into());
        }
        b"{" => return Err("expected a whole JSON object on each line".into()),
        _ => serde_json::from_str(text).map_err(|error| json_cause(&error))?,
    };
    let references = match line.references {
        Some(References::Several(references)) => references,
        Some(References::One(reference)) => vec![reference],
        None => Vec::new(),
    };
    let scene = line.scene.map(|scene| scene.to_string()).filter(|scene| !scene.is_empty());
    Ok(Some(Item {
        scene,
        question: line.question,
        ..Item::new(line.id, line.candidate, references)
    }))
}
