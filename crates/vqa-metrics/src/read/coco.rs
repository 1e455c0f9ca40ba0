use std::io::Read;
use std::path::Path;

use rustc_hash::FxHashMap;
use serde::Deserialize;
use serde_json::value::RawValue;

use super::{at_line, checked, json_cause, open};
use crate::{Error, Id, Item};

/// Ten times COCO's largest caption file.
const MAX_FILE_BYTES: u64 = 1 << 30;

#[derive(Deserialize)]
#[serde(expecting = "COCO captions: an object with `annotations`")]
struct Captions {
    annotations: Vec<Caption>,
}

#[derive(Deserialize)]
#[serde(expecting = "an object with `image_id` and `caption`")]
struct Caption {
    image_id: Id,
    caption: String,
}

/// Reads COCO's result file, a list of `image_id` and `caption`, with its file of reference
/// captions. Images without a result are left out, as pycocoevalcap's example does.
///
/// Each file may take up to 1 GiB.
pub fn read_coco(
    results: impl AsRef<Path>,
    captions: impl AsRef<Path>,
) -> Result<Vec<Item>, Error> {
    let (path, captions_path) = (results.as_ref(), captions.as_ref());
    let captions: Captions =
        parse(captions_path, &read(captions_path)?, "COCO's reference captions")?;
    let mut references: FxHashMap<String, Vec<String>> = FxHashMap::default();
    for Caption { image_id, caption } in captions.annotations {
        references.entry(image_id.to_string()).or_default().push(caption);
    }

    let bytes = read(path)?;
    let results: Vec<&RawValue> = parse(path, &bytes, "a list of COCO results")?;
    let line_of = |index: usize| {
        let offset = results[index].get().as_ptr().addr() - bytes.as_ptr().addr();
        1 + bytes[..offset].iter().filter(|&&byte| byte == b'\n').count()
    };
    let items = results.iter().enumerate().map(|(index, result)| {
        let Caption { image_id, caption } =
            serde_json::from_str(result.get()).map_err(|error| {
                at_line(
                    path,
                    line_of(index),
                    format!("result {}: {}", index + 1, json_cause(&error)),
                )
            })?;
        let references = references.remove(&image_id.to_string()).unwrap_or_default();
        Ok(Item::new(image_id, caption, references))
    });
    checked(path, items.collect::<Result<_, Error>>()?, line_of)
}

fn read(path: &Path) -> Result<Vec<u8>, Error> {
    let mut bytes = Vec::new();
    let read = open(path)?.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes);
    if read.map_err(|cause| Error::file(path, cause))? as u64 > MAX_FILE_BYTES {
        return Err(Error::file(path, "it is larger than the limit of 1 GiB"));
    }
    Ok(bytes)
}

fn parse<'a, T: Deserialize<'a>>(path: &Path, bytes: &'a [u8], what: &str) -> Result<T, Error> {
    serde_json::from_slice(bytes).map_err(|error| {
        at_line(path, error.line(), format!("cannot read {what}: {}", json_cause(&error)))
    })
}
