//! Prompt lookup decoding.
//!
//! A step waits on memory, so reading a few tokens costs little more than reading one. Each step therefore also
//! reads a draft of what comes next, copied from earlier in the sequence. A drafted token is used only if the
//! model then picks that very token, so answers do not change.

/// How many tokens are drafted after a match of one, two, or three and more tokens.
const DRAFT_LENGTHS: [usize; 3] = [1, 3, 5];

/// What followed the longest, and then the latest, earlier occurrence of the sequence's ending.
pub(super) fn draft_tokens(tokens: &[u32]) -> &[u32] {
    let matching = |end: usize| {
        let pairs = tokens[..end].iter().rev().zip(tokens.iter().rev());
        pairs.take(2 * DRAFT_LENGTHS.len()).take_while(|(earlier, last)| earlier == last).count()
    };
    match (1..tokens.len()).map(|end| (matching(end), end)).max() {
        Some((matched @ 1.., end)) => {
            let length = DRAFT_LENGTHS[matched.min(DRAFT_LENGTHS.len()) - 1];
            &tokens[end..tokens.len().min(end + length)]
        }
        _ => &[],
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_longer_match_wins_and_drafts_further() {
        assert_eq!(draft_tokens(&[1, 2, 3]), [0; 0]);
        assert_eq!(draft_tokens(&[2, 3, 4, 2, 5, 6, 2]), [5]);
        assert_eq!(draft_tokens(&[1, 2, 3, 4, 5, 2, 6, 1, 2]), [3, 4, 5]);
    }
}
