//! Single choices that are learned as the right option's text.
//!
//! A small model needs thousands of samples to learn which letter stands before a text, and few to learn the text.

use std::collections::BTreeMap;

use datasets::{Kind, Sample};
use vlm_api::option_letter;

use crate::align::Distribution;
use crate::lesson::Lesson;

/// The reply for each option. There are none if a text could be taken for a letter, as "A bus" could.
pub(crate) fn replies(sample: &Sample) -> Option<Vec<String>> {
    let is_clear = |option: &String| {
        let first_word = option.split(|c: char| !c.is_alphanumeric()).find(|word| !word.is_empty());
        first_word.is_some_and(
            |word| !matches!(word.as_bytes(), [letter] if letter.is_ascii_alphabetic()),
        )
    };
    (sample.kind() == Kind::SingleChoice && sample.options.iter().all(is_clear))
        .then(|| sample.options.iter().map(|option| format!("Answer: {}", option.trim())).collect())
}

/// For a teacher that answered with a letter: that option's reply, and before each of its tokens the distribution that
/// the letters' probabilities imply.
pub(crate) fn respell(
    lesson: &Lesson,
    replies: &[Vec<u32>],
) -> Option<(Vec<u32>, Vec<Option<Distribution>>)> {
    let option = |text: &[u8]| {
        (0..replies.len()).find(|&index| text.trim_ascii() == [option_letter(index) as u8])
    };
    let answer = lesson.answer.trim().trim_start_matches("Answer:");
    let chosen = option(answer.split(['.', ')', '\n']).next()?.as_bytes())?;
    let position =
        lesson.tokens.iter().find(|position| option(position.token.bytes()) == Some(chosen));
    let listed = position.into_iter().flat_map(|position| &position.top);
    let mut weights: Vec<_> = listed
        .filter_map(|(token, log)| Some((option(token.bytes())?, log.min(0.0).exp())))
        .collect();
    if !weights.iter().any(|&(index, weight)| index == chosen && weight > 0.0) {
        weights = vec![(chosen, 1.0)];
    }

    let reply = &replies[chosen];
    let row = |length: usize| {
        let mut by_token: BTreeMap<u32, f32> = BTreeMap::new();
        for &(index, weight) in weights.iter().filter(|(_, weight)| *weight > 0.0) {
            if let Some(&token) =
                replies[index].strip_prefix(&reply[..length]).and_then(<[u32]>::first)
            {
                *by_token.entry(token).or_default() += weight;
            }
        }
        let total: f32 = by_token.values().sum();
        Some(by_token.into_iter().map(|(token, weight)| (token, (weight / total).ln())).collect())
    };
    Some((reply.clone(), (0..reply.len()).map(row).collect()))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_letters_probabilities_are_shared_out_where_the_texts_part() {
        let top = [(" B", 0.4f32), (" A", 0.2), (" C", 0.2), (" The", 0.2)]
            .map(|(token, share)| (token, share.ln()));
        let lesson = json!({"answer": "Answer: B", "tokens": [{"token": " B", "top": top}]});
        let replies = [vec![1, 2, 0], vec![1, 3, 0], vec![4, 0]];
        let (reply, rows) = respell(&serde_json::from_value(lesson).unwrap(), &replies).unwrap();
        let percent = |row: &Distribution| {
            Vec::from_iter(
                row.iter().map(|(token, log)| (*token, (100.0 * log.exp()).round() as u32)),
            )
        };
        assert_eq!(reply, replies[1]);
        assert_eq!(
            Vec::from_iter(rows.iter().flatten().map(percent)),
            [vec![(1, 75), (4, 25)], vec![(2, 33), (3, 67)], vec![(0, 100)]]
        );
    }
}
