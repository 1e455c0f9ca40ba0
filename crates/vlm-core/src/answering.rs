//! Writing replies and scoring options, on any device.

use std::time::Instant;

use caf_attention::CafBackend;
use tensor_backend::Kernels;
use vlm_api::{
    Answer, Error, Finish, GenerateOptions, Image, OnText, OptionScores, Prompt, TokenLogprob, Vlm,
    option_letter,
};

use crate::Precision;
use crate::front::Front;
use crate::generation::{Next, Sampler, Sequence, TextStream, Tokenised, log_probabilities};
use crate::network::RoadMind;

/// A model that is twenty times likelier to start an option's text than any letter answers by text, as tuned ones do.
const TEXT_MARGIN: f32 = 3.0;

/// What [`LocalVlm`](crate::LocalVlm) offers, without the device's type.
pub(crate) trait Local: Vlm {
    fn precision(&self) -> Precision;
    fn tokenize(&self, prompt: &Prompt) -> Result<Vec<u32>, Error>;
    fn logits(&self, prompt: &Prompt) -> Result<Vec<f32>, Error>;
    fn anchors(&self, prompt: &Prompt) -> Result<Image, Error>;
}

pub(crate) struct Answering<K: Kernels<Backend: CafBackend>> {
    pub(crate) name: String,
    pub(crate) model: RoadMind<K>,
}

impl<K: Kernels<Backend: CafBackend>> Local for Answering<K> {
    fn precision(&self) -> Precision {
        self.front().kernels.precision()
    }

    fn tokenize(&self, prompt: &Prompt) -> Result<Vec<u32>, Error> {
        Ok(self.front().fit(prompt, 1)?.0.tokens)
    }

    fn logits(&self, prompt: &Prompt) -> Result<Vec<f32>, Error> {
        let _member = self.model.network.batcher.join();
        Ok(self.read(&self.front().fit(prompt, 1)?.0, 0)?.1)
    }

    fn anchors(&self, prompt: &Prompt) -> Result<Image, Error> {
        self.model.anchors(&self.front().fit(prompt, 1)?.0)
    }
}

impl<K: Kernels<Backend: CafBackend>> Answering<K> {
    fn front(&self) -> &Front<K> {
        &self.model.network.front
    }

    fn read(&self, prompt: &Tokenised, more: usize) -> Result<(Sequence<'_, K>, Vec<f32>), Error> {
        let (sequence, logits) = self.model.read(prompt, more)?;
        if logits.iter().all(|logit| logit.is_finite()) {
            Ok((sequence, logits))
        } else {
            Err(Error::other(format!(
                "the model {} gives scores that are not numbers: its weights are damaged",
                self.name
            )))
        }
    }

    /// Each option as the rest of a reply after `lead`, with the token that ends it; none if one cannot be.
    fn spell_options(
        &self,
        options: &[String],
        lead: &[u32],
        prompt: &[u32],
    ) -> Result<Vec<Vec<u32>>, Error> {
        let (chat, mut texts) = (&self.front().chat, Vec::new());
        for option in options {
            let tokens = chat.encode(&format!(" {}", option.trim()))?;
            match tokens.strip_prefix(lead).zip(chat.end_token(prompt)) {
                Some((rest, end)) => texts.push([rest, &[end]].concat()),
                None => return Ok(Vec::new()),
            }
        }
        Ok(texts)
    }

    fn logprob(&self, logits: &[f32], token: u32, top: usize) -> TokenLogprob {
        let entry = |(token, logprob)| TokenLogprob::new(self.front().chat.bytes(token), logprob);
        let (logprob, likeliest) = log_probabilities(logits, token, top);
        let mut written = entry((token, logprob));
        written.top = likeliest.into_iter().map(entry).collect();
        written
    }
}

impl<K: Kernels<Backend: CafBackend>> Vlm for Answering<K> {
    fn name(&self) -> &str {
        &self.name
    }

    fn parameters(&self) -> Option<u64> {
        Some(self.model.parameters)
    }

    fn stream(
        &self,
        prompt: &Prompt,
        options: &GenerateOptions,
        on_text: OnText,
    ) -> Result<Answer, Error> {
        let (started, _member) = (Instant::now(), self.model.network.batcher.join());
        let mut sampler = Sampler::new(options)?;
        let (tokenised, warnings) = self.front().fit(prompt, options.max_tokens)?;
        let limit = options.max_tokens.min(self.front().context - tokenised.tokens.len());
        let (mut sequence, logits) = self.read(&tokenised, limit)?;
        let wants_logits = options.temperature > 0.0 || options.top_logprobs.is_some();
        let mut next = Next::Logits(logits);
        let first_token = Instant::now();

        let (mut answer, mut text) =
            (Answer::default(), TextStream::new(prompt.reply_start.is_empty()));
        answer.finish = Finish::Length;
        while answer.tokens.generated < limit {
            let token = match &next {
                Next::Likeliest(token) => *token,
                Next::Logits(logits) => {
                    let token = sampler.pick(logits);
                    answer
                        .logprobs
                        .extend(options.top_logprobs.map(|top| self.logprob(logits, token, top)));
                    token
                }
            };
            answer.tokens.generated += 1;
            if self.front().chat.ends_reply(token) {
                answer.finish = Finish::Complete;
                break;
            }
            let piece = if self.front().chat.is_special(token) {
                ""
            } else {
                text.push(&self.front().chat.bytes(token))
            };
            if !piece.is_empty() && on_text(piece).is_break() {
                answer.finish = Finish::Interrupted;
                break;
            }
            if answer.tokens.generated < limit {
                next = sequence.push(token, wants_logits)?;
            }
        }
        answer.text = text.into_text();
        (answer.tokens.prompt, answer.warnings) = (tokenised.tokens.len(), warnings);
        answer.seconds.first_token = (first_token - started).as_secs_f64();
        answer.seconds.decode = first_token.elapsed().as_secs_f64();
        Ok(answer)
    }

    fn score_options(&self, prompt: &Prompt) -> Result<OptionScores, Error> {
        let (started, _member) = (Instant::now(), self.model.network.batcher.join());
        if prompt.options.is_empty() {
            return Err(Error::invalid("the question has no options to score"));
        }
        let mut prompt = prompt.clone();
        if prompt.reply_start.is_empty() {
            prompt.reply_start = "Answer:".to_owned();
        }
        let (mut tokenised, warnings) = self.front().fit(&prompt, 1)?;
        let spellings = (0..prompt.options.len())
            .map(|index| self.front().chat.encode(&format!(" {}", option_letter(index))));
        let mut spellings = spellings.collect::<Result<Vec<_>, _>>()?;
        let letters: Vec<u32> = spellings.iter_mut().filter_map(Vec::pop).collect();
        // What is left is nothing, or in some vocabularies a token for the space.
        if letters.len() < spellings.len() || spellings.iter().any(|lead| *lead != spellings[0]) {
            return Err(Error::Unsupported {
                model: self.name.clone(),
                ability: "score options by their letters",
            });
        }
        tokenised.tokens.extend(&spellings[0]);

        let texts = self.spell_options(&prompt.options, &spellings[0], &tokenised.tokens)?;
        let (mut sequence, logits) =
            self.read(&tokenised, texts.iter().map(Vec::len).max().unwrap_or(0))?;
        let of_letters: Vec<f32> = letters.iter().map(|&letter| logits[letter as usize]).collect();
        let best_letter = of_letters.iter().copied().fold(f32::NEG_INFINITY, f32::max);
        let mut scores =
            if texts.iter().any(|text| logits[text[0] as usize] > best_letter + TEXT_MARGIN) {
                let each = texts.iter().map(|text| sequence.likelihood(&logits, text));
                OptionScores::from_logits(&each.collect::<Result<Vec<_>, _>>()?)
            } else {
                OptionScores::from_logits(&of_letters)
            };
        (scores.tokens.prompt, scores.warnings) = (tokenised.tokens.len(), warnings);
        scores.seconds.first_token = started.elapsed().as_secs_f64();
        Ok(scores)
    }
}
