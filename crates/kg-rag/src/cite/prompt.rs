//! How evidence is put to a model.

use vlm_api::{Image, Part, Prompt, fill};

use crate::{Found, Rule, SearchOptions, words};

/// A weaker rule than this many is noise, even if it fits.
const MAX_BEST: usize = 6;

/// How the evidence is laid out.
#[derive(Clone, Copy)]
pub(super) enum Layout {
    /// Every passage, the best section first.
    Sections,
    /// Whole rules under numbers, as many as fit the budget.
    Numbered,
    /// The best rules that fit this many words, and the budget.
    Best(usize),
}

/// The best rule and those others that fit `limit` words with it, a line each.
pub(super) fn best(rules: &[Rule], limit: usize) -> String {
    let (mut lines, mut total) = (Vec::new(), 0);
    for rule in rules.iter().take(MAX_BEST) {
        let length = words::count(&rule.text);
        if lines.is_empty() || total + length <= limit {
            total += length;
            lines.push(rule.text.replace("\n- ", " "));
        }
    }
    lines.join("\n")
}

/// The first rules that fit the budget together.
pub(super) fn within(rules: &[Rule], budget: usize) -> &[Rule] {
    let totals = rules.iter().scan(0, |total, rule| {
        *total += rule.passages.iter().map(|passage| words::count(&passage.text)).sum::<usize>();
        Some(*total)
    });
    &rules[..totals.take_while(|&total| total <= budget).count()]
}

/// The prompt with the evidence before its question. `figures` have their captions.
pub(super) fn with_evidence(
    prompt: &Prompt,
    scene: &str,
    found: &Found,
    figures: &[(Image, String)],
    layout: Layout,
    options: &SearchOptions,
) -> Prompt {
    let (templates, budget) = (&options.config.prompts, options.budget);
    let mut prompt = prompt.clone();
    let (template, rules) = match layout {
        Layout::Sections => (&templates.evidence, found.sections.clone()),
        Layout::Best(_) if found.rules.is_empty() => return prompt,
        Layout::Best(limit) => (&templates.evidence, vec![best(&found.rules, limit.min(budget))]),
        Layout::Numbered => {
            let numbered = |(rule, number): (&Rule, u8)| {
                format!("[{number}] {}\n{}", rule.heading(), rule.text)
            };
            (
                &templates.write,
                within(&found.rules, budget).iter().zip(1..u8::MAX).map(numbered).collect(),
            )
        }
    };
    if rules.is_empty() {
        return prompt;
    }
    let mut evidence = Vec::new();
    for (picture, caption) in figures {
        evidence.push(Part::Text(fill(&templates.figure, &[("caption", caption)])));
        evidence.push(Part::Image(picture.clone()));
    }
    let sign = found.figures.first().filter(|_| found.recognised > 0);
    let seen = match sign.map_or(scene, |figure| &figure.caption) {
        "" => String::new(),
        seen => fill(&templates.seen, &[("seen", seen)]),
    };
    evidence.push(Part::Text(fill(template, &[("rules", &rules.join("\n\n")), ("seen", &seen)])));
    if matches!(layout, Layout::Sections)
        && prompt.options.is_empty()
        && prompt.reply_start.is_empty()
    {
        prompt.reply_start.clone_from(&templates.evidence_reply_start);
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
