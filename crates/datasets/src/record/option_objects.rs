//! Options as quiz programs store them: each an object, which may say whether it is right.

use serde_json::{Map, Value};

use super::columns::Found;
use super::{Field, fold};
use crate::sample::letters;

const TEXT_KEYS: [&str; 9] = [
    "text",
    "answertext",
    "optiontext",
    "choicetext",
    "answer",
    "option",
    "choice",
    "content",
    "value",
];
const FLAG_KEYS: [&str; 6] =
    ["iscorrect", "correct", "isright", "right", "isanswer", "correctanswer"];

/// Replaces such a list with the texts as options, and the right ones' letters as answers.
pub(super) fn unpack(found: &mut Found) -> Result<(), String> {
    for field in [Field::Options, Field::Answers] {
        let objects: Vec<&Map<String, Value>> = match found.only(field).map(|value| &*value) {
            Some(Value::Array(items)) if items.iter().all(Value::is_object) => {
                items.iter().filter_map(Value::as_object).collect()
            }
            // The hub stores a list of objects as an object of lists.
            Some(Value::Object(lists))
                if field == Field::Options && lists.get("text").is_some_and(Value::is_array) =>
            {
                let texts = lists["text"].clone();
                found.set(field, texts);
                continue;
            }
            _ => continue,
        };
        let flags: Vec<Option<&Value>> =
            objects.iter().map(|object| entry(object, &FLAG_KEYS)).collect();
        let has_flags = flags.iter().any(Option::is_some);
        if objects.is_empty() || field == Field::Answers && !has_flags {
            continue;
        }
        let text = |object: &&Map<String, Value>| {
            entry(object, &TEXT_KEYS).or_else(|| entry(object, &["label"])).cloned()
        };
        let texts: Option<Value> = objects.iter().map(text).collect();
        let texts = texts.ok_or_else(|| format!("an object in {field} has no \"text\""))?;
        let right = letters().zip(flags).filter(|(_, flag)| flag.is_some_and(is_true));
        let right: Value = right.map(|(letter, _)| letter.to_string()).collect();
        found.set(Field::Options, texts);
        if has_flags {
            found.set(Field::Answers, right);
        }
    }
    Ok(())
}

fn entry<'a>(object: &'a Map<String, Value>, keys: &[&str]) -> Option<&'a Value> {
    keys.iter()
        .find_map(|wanted| object.iter().find(|(key, _)| fold(key) == *wanted))
        .map(|(_, value)| value)
}

fn is_true(flag: &Value) -> bool {
    ["true", "1", "yes"].contains(&&*fold(&flag.to_string()))
}
