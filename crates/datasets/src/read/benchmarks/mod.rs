//! Layouts that belong to one benchmark. Each is rearranged into records with our own keys.

pub(super) mod coda_lm;
pub(super) mod drivelm;
pub(super) mod internvl;
pub(super) mod lingoqa;
pub(super) mod nuscenes_qa;
pub(super) mod vqav2;

use serde_json::Value;

use crate::Field;
use crate::record::Record;

/// nuScenes' cameras, in the order in which a sample holds their pictures.
const CAMERAS: [&str; 6] = [
    "CAM_FRONT",
    "CAM_FRONT_LEFT",
    "CAM_FRONT_RIGHT",
    "CAM_BACK",
    "CAM_BACK_LEFT",
    "CAM_BACK_RIGHT",
];

/// Makes the value under a benchmark's own key one of our fields.
fn rename(record: &mut Record, key: &str, field: Field) {
    if let Some(value) = record.values.shift_remove(key) {
        record.set(field, value);
    }
}

/// A text without its quotes, or a number.
fn plain(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}
