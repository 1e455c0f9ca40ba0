//! What the assistant makes of earlier turns.

use std::sync::Arc;

use kg_rag::{Config, standalone_question};
use vlm_api::{Embedder, Error, Part, Prompt, Role, Step};

/// Makes a follow-up into a question that the detector and the search can answer by itself.
pub(crate) struct FollowUps {
    pub(crate) embedder: Arc<dyn Embedder>,
    pub(crate) config: Arc<Config>,
    pub(crate) explain: bool,
}

impl FollowUps {
    /// The prompt with the latest pictures and a whole question in its turn, and the step that says so.
    pub(crate) fn resolve(&self, mut prompt: Prompt) -> Result<(Prompt, Option<Step>), Error> {
        let is_text = |part: &Part| matches!(part, Part::Text(_));
        let latest = prompt.history.iter_mut().rfind(|message| !message.parts.iter().all(is_text));
        if let Some(message) = latest.filter(|_| prompt.parts.iter().all(is_text)) {
            prompt.parts.splice(..0, message.parts.extract_if(.., |part| !is_text(part)));
        }
        if prompt.history.is_empty() {
            return Ok((prompt, None));
        }
        let question = standalone_question(&prompt, &self.embedder, &self.config)?;
        if question == prompt.question() {
            return Ok((prompt, None));
        }
        prompt.parts.retain(|part| !is_text(part));
        let step = self.explain.then(|| Step::new("follow-up", &question));
        Ok((prompt.text(question), step))
    }
}

/// Asks, and leaves out the older half of the conversation for as long as it is too long. Gives a warning if it did.
pub(crate) fn within_context<T>(
    mut prompt: Prompt,
    mut ask: impl FnMut(&Prompt) -> Result<T, Error>,
) -> Result<(T, Option<String>), Error> {
    let mut left_out = 0;
    loop {
        let history = prompt.history.iter().enumerate();
        let questions: Vec<usize> =
            history.filter(|(_, message)| message.role == Role::User).map(|(at, _)| at).collect();
        match ask(&prompt) {
            Err(Error::PromptTooLong { .. }) if !questions.is_empty() => {
                let half = questions.len().div_ceil(2);
                prompt.history.drain(
                    questions[0]..questions.get(half).copied().unwrap_or(prompt.history.len()),
                );
                left_out += half;
            }
            result => {
                let warning = format!(
                    "the first {left_out} of the earlier questions were left out to fit the model's context"
                );
                return Ok((result?, (left_out > 0).then_some(warning)));
            }
        }
    }
}
