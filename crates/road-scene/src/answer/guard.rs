//! Keeps leave to go, and accusations, out of a model's own reply.

use std::ops::ControlFlow;

use phrasebook::Tokens;
use unicode_segmentation::UnicodeSegmentation;
use vlm_api::{Answer, Error, Finish, GenerateOptions, OnText, Prompt, Status, Step, Vlm};

use crate::SceneConfig;

/// The model's reply, shown a sentence at a time, without any sentence that advises or accuses.
pub(crate) fn guarded(
    model: &dyn Vlm,
    prompt: &Prompt,
    options: &GenerateOptions,
    config: &SceneConfig,
    on_text: OnText,
) -> Result<Answer, Error> {
    let (mut pending, mut shown, mut withheld) = (String::new(), String::new(), Vec::new());
    let mut pass = |sentence: &str| {
        let tokens = Tokens::new(sentence);
        if config.words.advises.occur_in(&tokens) || config.words.accuses.occur_in(&tokens) {
            withheld.push(Step::new("withheld", sentence.trim()));
            return ControlFlow::Continue(());
        }
        shown.push_str(sentence);
        on_text(sentence)
    };
    let mut answer = model.stream(prompt, options, &mut |piece| {
        pending.push_str(piece);
        while let Some((end, _)) = pending.split_sentence_bound_indices().nth(1) {
            let sentence: String = pending.drain(..end).collect();
            pass(&sentence)?;
        }
        ControlFlow::Continue(())
    })?;
    if answer.finish != Finish::Interrupted && !pending.is_empty() {
        let _ = pass(&pending);
    }

    if !withheld.is_empty() {
        answer.logprobs.clear();
        if shown.trim().is_empty() {
            (shown, answer.status) = (config.messages.cannot_tell.clone(), Status::CannotTell);
            let _ = on_text(&shown);
        }
    }
    answer.text = shown;
    answer.steps.extend(withheld);
    Ok(answer)
}
