//! The turns of LLaVA's and InternVL's records.

use serde::Deserialize;
use serde_json::Value;

use super::Question;
use super::choices::{Options, split_question};
use crate::Field;
use crate::error::quoted;

#[derive(Deserialize)]
struct Turn {
    #[serde(alias = "role")]
    from: String,
    #[serde(alias = "content", default)]
    value: Value,
}

/// The system turn, and a question for each exchange. The last may go unanswered.
pub(super) fn read(turns: Value) -> Result<(Option<String>, Vec<Question>), String> {
    let turns: Vec<Turn> = match turns {
        Value::String(cell) => serde_json::from_str(&cell),
        turns => serde_json::from_value(turns),
    }
    .map_err(|cause| {
        format!("the conversation is not a list of \"from\" and \"value\": {cause}")
    })?;

    let mut system = None;
    let mut questions = Vec::new();
    let mut asked: Option<String> = None;
    for (number, turn) in (1..).zip(turns) {
        let text = super::values::text(turn.value, Field::Conversations)?;
        match (turn.from.trim().to_lowercase().as_str(), asked.take()) {
            ("system", None) if number == 1 => system = text,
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
    Ok((system, questions))
}

fn question(asked: &str, answer: Option<String>) -> Result<Question, String> {
    let text = without_markers(asked);
    if text.is_empty() {
        return Err("the question is empty".to_owned());
    }
    let (text, options) = split_question(&text, answer.as_deref()).unwrap_or((text, Vec::new()));
    let options = Options::new(vec![options.into()])?;
    Ok(Question { text, options, answers: answer.into_iter().collect() })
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
