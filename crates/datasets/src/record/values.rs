//! Reads a field from whichever JSON value a file gave for it.

use std::str::Chars;

use serde::Deserialize;
use serde_json::Value;

use super::Field;
use crate::Region;
use crate::error::quoted;

/// A text, a number or a truth value as text. Only a null or a blank is missing: `None` is text.
pub(super) fn text(value: Value, field: Field) -> Result<Option<String>, String> {
    match value {
        Value::Null => Ok(None),
        Value::String(text) => Ok(Some(text).filter(|text| !text.trim().is_empty())),
        Value::Bool(truth) => Ok(Some(truth.to_string())),
        // A table that has a gap in a column of whole numbers stores 12 as 12.0.
        Value::Number(number) if number.is_f64() => Ok(number.as_f64().map(|x| x.to_string())),
        Value::Number(number) => Ok(Some(number.to_string())),
        Value::Array(_) => Err(format!("{field} has a list where text should be")),
        Value::Object(_) => Err(format!("{field} has an object where text should be")),
    }
}

/// A list, a list written out in a cell, or a lone value as a list of one.
pub(super) fn list(value: Value, field: Field) -> Result<Vec<Option<String>>, String> {
    let items = match value {
        Value::Array(items) => items,
        Value::String(cell) => match list_literal(&cell) {
            Some(items) => items.into_iter().map(Value::String).collect(),
            None => vec![Value::String(cell)],
        },
        lone => vec![lone],
    };
    let item_text = |item| match item {
        // VQAv2 and its copies on the hub wrap each reference.
        Value::Object(mut wrapper) if field == Field::Answers && wrapper.contains_key("answer") => {
            text(wrapper["answer"].take(), field)
        }
        item => text(item, field),
    };
    items.into_iter().map(item_text).collect()
}

/// Whether it is the name of a picture's file, or a list that starts with one.
pub(super) fn names_pictures(value: &Value) -> bool {
    let text = value.get(0).unwrap_or(value).as_str().unwrap_or_default();
    vlm_api::Image::is_named_as_one(text.trim().trim_end_matches(['"', '\'', ']']).as_ref())
}

pub(super) fn regions(value: Value) -> Result<Vec<Region>, String> {
    #[derive(Deserialize)]
    #[serde(untagged)]
    enum Regions {
        One(Region),
        Many(Vec<Region>),
    }

    let parsed = match &value {
        Value::Null => return Ok(Vec::new()),
        Value::String(cell) => serde_json::from_str(cell),
        value => Regions::deserialize(value),
    };
    let regions = match parsed {
        Ok(Regions::One(region)) => Some(vec![region]),
        Ok(Regions::Many(regions)) => Some(regions),
        Err(_) => None,
    };
    regions
        .filter(|regions| regions.iter().all(|region| region.width >= 0.0 && region.height >= 0.0))
        .ok_or_else(|| {
            format!("a region is [x, y, width, height], not {}", quoted(&value.to_string()))
        })
}

/// The strings of a list as JSON or Python writes it, such as `['a', "it's"]`.
pub(crate) fn list_literal(cell: &str) -> Option<Vec<String>> {
    let inside = cell.trim().strip_prefix('[')?.strip_suffix(']')?;
    if let Ok(items) = serde_json::from_str(cell) {
        return Some(items);
    }
    let mut letters = inside.chars();
    let mut items = Vec::new();
    while let Some(first) = letters.find(|letter| !letter.is_whitespace()) {
        items.push(python_string(first, &mut letters)?);
        if letters.find(|letter| !letter.is_whitespace()).is_some_and(|next| next != ',') {
            return None;
        }
    }
    Some(items)
}

fn python_string(quote: char, letters: &mut Chars) -> Option<String> {
    if !matches!(quote, '\'' | '"') {
        return None;
    }
    let code_point = |letters: &mut Chars, digits| {
        let hex: String = letters.take(digits).collect();
        char::from_u32(u32::from_str_radix(&hex, 16).ok()?)
    };
    let mut text = String::new();
    loop {
        match letters.next()? {
            letter if letter == quote => return Some(text),
            '\\' => text.push(match letters.next()? {
                'n' => '\n',
                'r' => '\r',
                't' => '\t',
                'x' => code_point(letters, 2)?,
                'u' => code_point(letters, 4)?,
                'U' => code_point(letters, 8)?,
                plain @ ('\\' | '\'' | '"') => plain,
                _ => return None,
            }),
            letter => text.push(letter),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn python_lists_are_read_as_python_reads_them() {
        let items = list_literal(r#"['a, b', "it's", 'x\n\xa0\\', 'None',]"#).unwrap();
        assert_eq!(items, ["a, b", "it's", "x\n\u{a0}\\", "None"]);
    }

    #[test]
    fn other_text_in_brackets_is_no_list() {
        for cell in ["[1, 2]", "[unclear]", "['a' 'b']", "['open]", "[a] or [b]"] {
            assert_eq!(list_literal(cell), None, "{cell}");
        }
    }
}
