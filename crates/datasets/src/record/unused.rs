//! Names the columns that look like a part of a question, and that no field took.

use serde_json::Value;

use super::field::option_label;
use super::{Field, fold, values};
use crate::Sample;
use crate::error::quoted;

/// The field that one of a sample's other keys seems to hold.
fn seeming_field(sample: &Sample, name: &str, value: &Value) -> Option<Field> {
    let folded = fold(name);
    let has = |parts: &[&str]| parts.iter().any(|part| folded.contains(part));
    let lacks_pictures = sample.images.is_empty() && sample.video.is_none();
    let is_labelled = folded.len() > 1 && option_label(&folded).is_some();
    match value {
        Value::Null | Value::Object(_) | Value::Bool(_) => None,
        _ if values::names_pictures(value) => {
            let is_shown = |text: &str| sample.files().any(|file| file.ends_with(text.trim()));
            let is_copy = value.as_str().is_some_and(is_shown)
                || Field::Images.headings().any(|known| known == folded);
            (lacks_pictures || !is_copy && sample.files().next().is_some()).then_some(Field::Images)
        }
        _ if lacks_pictures
            && super::field::may_name_pictures(&folded)
            && has(&["im", "pic", "photo"]) =>
        {
            Some(Field::Images)
        }
        _ if sample.answers.is_empty()
            && (has(&["answer", "correct", "solution"])
                || ["label", "target", "gt", "key"].contains(&&*folded)) =>
        {
            Some(Field::Answers)
        }
        _ if is_labelled
            || sample.options.is_empty()
                && has(&["options", "choices", "distractor", "incorrect", "wrong"]) =>
        {
            Some(Field::Options)
        }
        _ => None,
    }
}

/// The same column gives the same warning in every sample.
pub(super) fn warnings(sample: &Sample) -> impl Iterator<Item = String> {
    sample.extra.iter().filter_map(|(name, value)| {
        let field = seeming_field(sample, name, value)?;
        let count = match field {
            Field::Answers if value.is_number() && !sample.options.is_empty() => " and --first-option 0 or 1",
            _ => "",
        };
        let (name, flag) = (quoted(name), quoted(&format!("{field}={name}")));
        Some(format!("{name} looks like it holds {field}, and is not used; to use it, add --column {flag}{count}"))
    })
}
