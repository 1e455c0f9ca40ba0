//! How evidence is put to a model.

use vlm_api::{Part, Prompt};

use crate::{Found, Query};

/// The prompt with the evidence before its question, the best of it nearest.
pub(super) fn with_evidence(prompt: &Prompt, _query: &Query, found: &Found) -> Prompt {
    let mut prompt = prompt.clone();
    if found.sections.is_empty() {
        return prompt;
    }
    let sections: Vec<&str> =
        found.sections.iter().rev().map(|section| section.prose.as_str()).collect();
    let evidence = format!("Rules:\n{}\n\nQuestion: ", sections.join("\n\n"));
    let question = prompt.parts.iter().position(|part| matches!(part, Part::Text(_)));
    prompt.parts.insert(question.unwrap_or(prompt.parts.len()), Part::Text(evidence));
    prompt
}
