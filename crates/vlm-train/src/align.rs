//! Carries a teacher's token probabilities over to the student's vocabulary, by their bytes.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;

use crate::lesson::Lesson;

/// Some of the student's tokens, with their log-probabilities.
pub(crate) type Distribution = Vec<(u32, f32)>;

/// The teacher's distribution before each of the student's tokens, where both cut the answer at the same places.
///
/// `reply` is the teacher's answer in the student's tokens with their bytes, and ends with the end token.
/// With no probabilities to go by, each token is certain.
pub(crate) fn align(
    lesson: &Lesson,
    reply: &[(u32, Vec<u8>)],
    vocabulary: &HashMap<Vec<u8>, u32>,
) -> Vec<Option<Distribution>> {
    let answer = lesson.answer.trim().as_bytes();
    let written: Vec<&[u8]> = lesson.tokens.iter().map(|position| position.token.bytes()).collect();
    let has_probabilities =
        !written.is_empty() && written.concat().trim_ascii_start().starts_with(answer);
    let by_span: HashMap<Range<usize>, _> =
        spans(&written).zip(&lesson.tokens).filter(|_| has_probabilities).collect();
    let after_answer =
        by_span.iter().find(|(span, _)| span.start == answer.len() && !span.is_empty());

    let own: Vec<&[u8]> = reply.iter().map(|(_, bytes)| &bytes[..]).collect();
    let each = reply.iter().zip(spans(&own)).enumerate().map(|(index, ((token, bytes), span))| {
        let (is_end, certain) = (index + 1 == reply.len(), Some(vec![(*token, 0.0)]));
        let position = match (is_end, after_answer) {
            (true, _) if lesson.cut_short => return None,
            (true, Some((_, position))) => *position,
            (true, None) => return certain,
            (false, _) if !has_probabilities => return certain,
            (false, _) => *by_span.get(&span)?,
        };
        // At the start, one template may have a space where the other has none.
        let (theirs, ours) = (leading_space(position.token.bytes()), leading_space(bytes));
        let mut merged: BTreeMap<u32, f32> = BTreeMap::new();
        for (spelling, log_probability) in &position.top {
            let respelled = match spelling.bytes().strip_prefix(theirs) {
                Some(rest) if span.start == 0 => [ours, rest].concat(),
                _ => spelling.bytes().to_vec(),
            };
            let first_token = || {
                (1..=respelled.len()).rev().find_map(|length| vocabulary.get(&respelled[..length]))
            };
            if let Some(&id) = if *spelling == position.token { Some(token) } else { first_token() }
            {
                *merged.entry(id).or_default() += log_probability.exp();
            }
        }
        // A server's rounding, or its sampling settings, can leave more than the whole.
        let total = merged.values().sum::<f32>().max(1.0);
        let shares = merged.into_iter().map(|(id, probability)| (id, (probability / total).ln()));
        Some(shares.filter(|(_, share)| share.is_finite()).collect())
            .filter(|shares: &Distribution| !shares.is_empty())
    });
    each.collect()
}

/// Where each token lies in the text, without the white space at its start.
fn spans<'a>(tokens: &'a [&[u8]]) -> impl Iterator<Item = Range<usize>> + 'a {
    let (skipped, mut end) = (leading_space(&tokens.concat()).len(), 0usize);
    tokens.iter().map(move |token| {
        let start = end;
        end += token.len();
        start.saturating_sub(skipped)..end.saturating_sub(skipped)
    })
}

fn leading_space(bytes: &[u8]) -> &[u8] {
    &bytes[..bytes.len() - bytes.trim_ascii_start().len()]
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use serde_json::json;

    use super::*;

    const WORDS: [&str; 7] = [" Stop", " G", " Go", " n", "ow", ".", "<end>"];

    fn aligned(lesson: serde_json::Value, reply: &[u32]) -> Vec<Option<Vec<(u32, i32)>>> {
        let vocabulary = WORDS.iter().map(|word| word.as_bytes().to_vec()).zip(0..).collect();
        let reply: Vec<_> =
            reply.iter().map(|&token| (token, WORDS[token as usize].into())).collect();
        let percent = |row: Distribution| {
            row.into_iter().map(|(id, log)| (id, (100.0 * log.exp()).round() as i32)).collect()
        };
        align(&serde_json::from_value(lesson).unwrap(), &reply, &vocabulary)
            .into_iter()
            .map(|row| row.map(percent))
            .collect()
    }

    #[test]
    fn only_positions_with_the_same_boundaries_are_used() {
        let ln = f32::ln;
        let lesson = json!({"answer": "Stop now.", "tokens": [
            {"token": "Stop", "top": [["Stop", ln(0.5)], ["Go", ln(0.2)], ["Gone", ln(0.1)], ["Wait", ln(0.1)]]},
            {"token": " now", "top": [[" now", 0.0]]},
            {"token": ".", "top": [[".", ln(0.9)]]},
            {"token": "</s>", "top": [["</s>", ln(0.7)], [" Go", ln(0.3)]]},
        ]});
        assert_eq!(
            aligned(lesson, &[0, 3, 4, 5, 6]),
            [
                Some(vec![(0, 50), (2, 30)]),
                None,
                None,
                Some(vec![(5, 90)]),
                Some(vec![(2, 30), (6, 70)])
            ]
        );
    }

    #[test]
    fn an_answer_without_its_probabilities_is_certain_and_a_cut_one_has_no_end() {
        let of_another_answer = json!([{"token": "Stop", "top": [["Stop", -1.0]]}]);
        for tokens in [json!([]), of_another_answer] {
            assert_eq!(
                aligned(json!({"answer": "Go", "tokens": tokens}), &[2, 6]),
                [Some(vec![(2, 100)]), Some(vec![(6, 100)])]
            );
        }
        assert_eq!(
            aligned(json!({"answer": "Go", "cut_short": true}), &[2, 6]),
            [Some(vec![(2, 100)]), None]
        );
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(5), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn whatever_a_teacher_wrote_gives_distributions(
            tokens in prop::collection::vec(("[ Go.]{0,3}", prop::collection::vec(("[ Go.]{0,3}", -200f32..200.0), 0..4)), 0..5),
            reply in prop::collection::vec(0..6u32, 0..5),
        ) {
            let answer: String = tokens.iter().map(|(token, _)| &token[..]).collect();
            let tokens: Vec<_> = tokens.iter().map(|(token, top)| json!({"token": token, "top": top})).collect();
            let rows = aligned(json!({"answer": answer, "tokens": tokens}), &[&reply[..], &[6]].concat());
            prop_assert_eq!(rows.len(), reply.len() + 1);
            prop_assert!(rows.iter().flatten().all(|row| row.iter().map(|(_, percent)| percent).sum::<i32>() <= 102));
        }
    }
}
