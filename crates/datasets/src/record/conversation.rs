//! The turns of LLaVA's, InternVL's and OpenAI's records.

use serde::Deserialize;
use serde_json::{Value, json};

use super::Question;
use super::choices::{Options, split_question};
use super::columns::Found;
use crate::error::quoted;
use crate::{Field, Sample};

#[derive(Deserialize)]
struct Turn {
    #[serde(alias = "role")]
    from: String,
    #[serde(alias = "content", default)]
    value: Value,
}

/// A question for each exchange. The last may go unanswered. The system turn and any media go to `found`.
pub(super) fn read(turns: Value, found: &mut Found) -> Result<Vec<Question>, String> {
    let turns: Vec<Turn> = match turns {
        Value::String(cell) => serde_json::from_str(&cell),
        turns => serde_json::from_value(turns),
    }
    .map_err(|cause| {
        format!("the conversation is not a list of \"from\" and \"value\": {cause}")
    })?;

    let mut questions = Vec::new();
    let mut asked: Option<String> = None;
    for (number, turn) in (1..).zip(turns) {
        let text = super::values::text(content(turn.value, found)?, Field::Conversations)?;
        match (turn.from.trim().to_lowercase().as_str(), asked.take()) {
            ("system" | "developer", None) if number == 1 => {
                text.into_iter().for_each(|text| found.add_extra(Sample::SYSTEM, text.into()));
            }
            ("human" | "user", None) => asked = Some(text.unwrap_or_default()),
            ("gpt" | "assistant", Some(asked)) => questions.push(question(&asked, text)?),
            (_, asked) => {
                let due = if asked.is_some() { "gpt" } else { "human" };
                let from = quoted(&turn.from);
                return Err(format!("turn {number} is from {from}, where \"{due}\" should speak"));
            }
        }
    }
    if let Some(asked) = asked {
        questions.push(question(&asked, None)?);
    }
    if questions.is_empty() {
        return Err("the conversation has no question".to_owned());
    }
    Ok(questions)
}

/// The text of a turn that may be a list of parts.
fn content(value: Value, found: &mut Found) -> Result<Value, String> {
    let Value::Array(parts) = value else { return Ok(value) };
    let mut texts = Vec::new();
    for part in &parts {
        let source = |keys: &[&str]| {
            let given =
                keys.iter().map(|key| &part[key]).map(|value| value.get("url").unwrap_or(value));
            given
                .filter_map(Value::as_str)
                .map(|text| text.trim_start_matches("file://").into())
                .next()
        };
        match (
            part["type"].as_str().unwrap_or_default().trim_start_matches("input_"),
            part["text"].as_str().or(part.as_str()),
        ) {
            (_, Some(text)) => texts.push(text),
            // A part without a source only says where a picture of the record goes.
            ("image" | "image_url", _) => {
                source(&["image", "image_url", "url", "path"])
                    .into_iter()
                    .for_each(|path| found.add(Field::Images, path));
            }
            ("video" | "video_url", _) => {
                source(&["video", "video_url", "url", "path"])
                    .into_iter()
                    .for_each(|path| found.set(Field::Video, path));
            }
            (kind, _) => {
                return Err(format!(
                    "a turn has a part of the type {}, which is no text, picture or video",
                    quoted(kind)
                ));
            }
        }
    }
    Ok(texts.join("\n").into())
}

fn question(asked: &str, answer: Option<String>) -> Result<Question, String> {
    let text = without_markers(asked);
    if text.is_empty() {
        return Err("the question is empty".to_owned());
    }
    let exchange = json!([text, answer.as_deref().unwrap_or_default()]);
    let (text, options) = split_question(&text, answer.as_deref()).unwrap_or((text, Vec::new()));
    let options = Options::new(vec![options.into()])?;
    Ok(Question { text, options, answers: answer.into_iter().collect(), exchange })
}

/// Drops the markers that say where pictures go, and labels such as "Image-1: " before them.
fn without_markers(text: &str) -> String {
    let is_labelled_marker = |line: &str| {
        let label = line.trim().strip_suffix(": <image>");
        label.is_some_and(|label| label.starts_with("Image-") || label.starts_with("Frame"))
    };
    let lines: Vec<_> = text.split('\n').filter(|line| !is_labelled_marker(line)).collect();
    let markers = ["<image>\n", "<video>\n", "<image>", "<video>"];
    let text = markers.iter().fold(lines.join("\n"), |text, marker| text.replace(marker, ""));
    text.trim().to_owned()
}
