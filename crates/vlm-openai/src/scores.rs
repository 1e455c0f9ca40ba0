//! The options' probabilities, from a reply and its tokens' log-probabilities.

use vlm_api::{Answer, Finish, OptionScores, TokenLogprob, option_letter, read_letters};

/// Where letters hold less of the probability than this, the model is not choosing, and their ratios mean nothing.
const LEAST_MASS: f64 = 0.5;

/// From the token at which the reply names its option, or else from the name alone. `None` if it names no one option.
pub(crate) fn from_answer(answer: &Answer, options: &[String]) -> Option<OptionScores> {
    let option_of = |token: &TokenLogprob| {
        let label = str::from_utf8(&token.bytes).ok()?.trim().trim_matches(['(', ')', '*', '.']);
        (0..options.len()).find(|&index| label.chars().eq([option_letter(index)]))
    };
    let scores_at = |position: &TokenLogprob| {
        // "B" and " B" are different tokens for one answer.
        let mut mass = vec![0.0_f64; options.len()];
        for token in &position.top {
            if let Some(index) = option_of(token) {
                mass[index] += f64::from(token.logprob).exp();
            }
        }
        let logits: Vec<f32> = mass.iter().map(|mass| mass.ln() as f32).collect();
        (mass.iter().sum::<f64>() >= LEAST_MASS).then(|| OptionScores::from_logits(&logits))
    };

    let letters = read_letters(&answer.text, options);
    let chosen = (0..options.len()).find(|&index| letters == [option_letter(index)])?;
    let mut written = answer.logprobs.iter().filter(|token| option_of(token) == Some(chosen));
    let opens_with_it =
        answer.logprobs.iter().take(2).any(|token| option_of(token) == Some(chosen));
    // Prose that was cut off may name an option only to reject it.
    if answer.finish != Finish::Complete && !opens_with_it {
        return None;
    }
    // Later in prose, an earlier "A" can be the article.
    let position = if opens_with_it { written.next() } else { written.next_back() };
    let mut scores = position.and_then(scores_at).unwrap_or_else(|| {
        let mut scores = OptionScores::default();
        scores.probabilities = (0..options.len()).map(|index| f32::from(index == chosen)).collect();
        scores.from_reply = true;
        scores
    });
    (scores.tokens, scores.seconds) = (answer.tokens, answer.seconds);
    Some(scores)
}
