//! How evidence is put to a model.

use vlm_api::{Image, Part, Prompt};

use crate::Found;

/// Without this start, a small model tends to answer "Yes." and leave the rules unread.
const REPLY_START: &str = "According to the rules,";

/// The prompt with the evidence before its question, the best of it first. `figures` have their captions.
pub(super) fn with_evidence(
    prompt: &Prompt,
    scene: &str,
    found: &Found,
    figures: &[(Image, String)],
) -> Prompt {
    let mut prompt = prompt.clone();
    if found.sections.is_empty() {
        return prompt;
    }
    let mut evidence = Vec::new();
    for (picture, caption) in figures {
        evidence.push(Part::Text(format!("Figure from the rules, \"{caption}\":")));
        evidence.push(Part::Image(picture.clone()));
    }
    let sections: Vec<&str> = found.sections.iter().map(|section| section.prose.as_str()).collect();
    let sign = found.figures.first().filter(|_| found.recognised > 0);
    let seen = match sign.map_or(scene, |figure| &figure.caption) {
        "" => String::new(),
        seen => format!("The picture shows: {seen}\n"),
    };
    evidence.push(Part::Text(format!("Rules:\n{}\n\n{seen}Question: ", sections.join("\n\n"))));
    if prompt.options.is_empty() && prompt.reply_start.is_empty() {
        prompt.reply_start = REPLY_START.to_owned();
    }

    let question = prompt.parts.iter().position(|part| matches!(part, Part::Text(_)));
    let question = question.unwrap_or(prompt.parts.len());
    prompt.parts.splice(question..question, evidence);
    prompt
}

pub(super) fn keeping_frames(mut prompt: Prompt, frames: usize) -> Prompt {
    for part in &mut prompt.parts {
        if let Part::Video(video) = part {
            *video = video.clone().at_least(frames.max(video.fewest_frames()));
        }
    }
    prompt
}
