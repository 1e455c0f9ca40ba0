use std::fmt;
use std::time::Instant;

use tensor_backend::Cpu;
use vlm_api::{
    Answer, Error, Finish, GenerateOptions, OnText, OptionScores, Part, Prompt, TokenLogprob, Vlm,
    option_letter,
};

use crate::checkpoint::Checkpoint;
use crate::generation::{Chat, Sampler, Sequence, TextStream, Tokenised, log_probabilities};
use crate::media::{Clip, Medium};
use crate::network::Network;
use crate::{LoadError, LoadOptions, Precision, families};

/// No token is longer, so a text's size shows that it is too long before it is tokenised.
const MAX_TOKEN_BYTES: usize = 128;

/// A vision-language model that runs in this process.
///
/// It keeps the features of the last few pictures, so a further question about one is quick. One
/// model can answer from several threads at once.
pub struct LocalVlm {
    name: String,
    precision: Precision,
    network: Network<Cpu>,
    chat: Chat,
}

impl LocalVlm {
    /// The model that the `roadvqa` command uses unless told otherwise.
    pub const DEFAULT: &str = "HuggingFaceTB/SmolVLM-500M-Instruct";

    /// Loads a checkpoint from a folder, or by its name on the Hugging Face hub: SmolVLM, SmolVLM2,
    /// InternVL3, Qwen2.5-VL, LLaVA-OneVision or Phi-4-multimodal.
    pub fn load(name: &str, options: &LoadOptions) -> Result<Self, LoadError> {
        let (checkpoint, cpu) = (Checkpoint::open(name, options)?, Cpu::new(options.precision));
        let (network, chat) = families::load(&checkpoint, cpu, options.detail)?;
        Ok(Self { name: checkpoint.name, precision: cpu.precision(), network, chat })
    }

    /// The precision in use, with [`Precision::Auto`] resolved.
    pub fn precision(&self) -> Precision {
        self.precision
    }

    /// The token ids that the model reads for this prompt, with a placeholder for each picture feature.
    ///
    /// Fails if they leave no room in the context for an answer.
    pub fn tokenize(&self, prompt: &Prompt) -> Result<Vec<u32>, Error> {
        Ok(self.fit(prompt, 1)?.0.tokens)
    }

    /// The logits of the reply's first token, one for each entry of the vocabulary.
    pub fn logits(&self, prompt: &Prompt) -> Result<Vec<f32>, Error> {
        Ok(self.read(&self.fit(prompt, 1)?.0, 0)?.logits)
    }

    /// The prompt with as many frames as leave `room` for the answer, and a warning for each clip
    /// that lost some.
    fn fit<'a>(
        &self,
        prompt: &'a Prompt,
        room: usize,
    ) -> Result<(Tokenised<'a>, Vec<String>), Error> {
        let (turn, context) = (prompt.turn()?, self.network.decoder.context);
        if turn.is_empty() {
            return Err(Error::invalid("the prompt is empty"));
        }
        let fewest_tokens = |part: &Part| {
            if let Part::Text(text) = part { text.len() / MAX_TOKEN_BYTES } else { 1 }
        };
        let tokens = turn.iter().map(fewest_tokens).sum::<usize>()
            + prompt.reply_start.len() / MAX_TOKEN_BYTES;
        if tokens >= context {
            return Err(Error::PromptTooLong { tokens, context });
        }

        let mut most_frames = usize::MAX;
        loop {
            let tokenised = self.chat.tokenise(&turn, &prompt.reply_start, |index| {
                let medium = self.medium(prompt, index, most_frames)?;
                let markup = self.network.markup(&medium);
                Some((medium, markup))
            })?;
            let clips = tokenised.media.iter().filter_map(|placed| match &placed.medium {
                Medium::Clip(clip) => Some(clip),
                Medium::Picture { .. } => None,
            });
            let (tokens, wanted) =
                (tokenised.tokens.len(), context.saturating_sub(room.min(context / 4)));
            let can_thin = |clip: &&Clip| clip.indices.len() > clip.video.fewest_frames();
            match clips.clone().filter(can_thin).map(|clip| clip.indices.len()).max() {
                Some(frames) if tokens > wanted => {
                    most_frames = (frames * wanted / tokens).min(frames - 1)
                }
                _ if tokens >= context => return Err(Error::PromptTooLong { tokens, context }),
                _ => {
                    let warnings = clips.filter_map(|clip| self.lost_frames(clip)).collect();
                    return Ok((tokenised, warnings));
                }
            }
        }
    }

    fn medium<'a>(
        &self,
        prompt: &'a Prompt,
        index: usize,
        most_frames: usize,
    ) -> Option<Medium<'a>> {
        match prompt.parts.get(index)? {
            Part::Image(image) => {
                Some(Medium::Picture { image, alone: prompt.images().count() == 1 })
            }
            Part::Video(video) => {
                let limited = video.clone().at_most(most_frames.max(video.fewest_frames()));
                Some(Medium::Clip(Clip { video, indices: self.network.vision.sample(&limited) }))
            }
            _ => None,
        }
    }

    fn lost_frames(&self, clip: &Clip) -> Option<String> {
        let (all, kept) = (self.network.vision.sample(clip.video).len(), clip.indices.len());
        (kept < all).then(|| {
            format!("{} of the {all} frames were left out to fit the model's context", all - kept)
        })
    }

    fn read(&self, prompt: &Tokenised, more: usize) -> Result<Sequence<'_, Cpu>, Error> {
        let sequence = self.network.read(prompt, more)?;
        if sequence.logits.iter().all(|logit| logit.is_finite()) {
            Ok(sequence)
        } else {
            Err(Error::other(format!(
                "the model {} gives scores that are not numbers: its weights are damaged",
                self.name
            )))
        }
    }

    fn logprob(&self, logits: &[f32], token: u32, top: usize) -> TokenLogprob {
        let entry = |(token, logprob)| TokenLogprob::new(self.chat.bytes(token), logprob);
        let (logprob, likeliest) = log_probabilities(logits, token, top);
        let mut written = entry((token, logprob));
        written.top = likeliest.into_iter().map(entry).collect();
        written
    }
}

impl Vlm for LocalVlm {
    fn name(&self) -> &str {
        &self.name
    }

    fn stream(
        &self,
        prompt: &Prompt,
        options: &GenerateOptions,
        on_text: OnText,
    ) -> Result<Answer, Error> {
        let started = Instant::now();
        let mut sampler = Sampler::new(options)?;
        let (tokenised, warnings) = self.fit(prompt, options.max_tokens)?;
        let limit = options.max_tokens.min(self.network.decoder.context - tokenised.tokens.len());
        let mut sequence = self.read(&tokenised, limit)?;
        let first_token = Instant::now();

        let (mut answer, mut text) =
            (Answer::default(), TextStream::new(prompt.reply_start.is_empty()));
        answer.finish = Finish::Length;
        while answer.tokens.generated < limit {
            let token = sampler.pick(&sequence.logits);
            answer.tokens.generated += 1;
            answer
                .logprobs
                .extend(options.top_logprobs.map(|top| self.logprob(&sequence.logits, token, top)));
            if self.chat.ends_reply(token) {
                answer.finish = Finish::Complete;
                break;
            }
            let piece =
                if self.chat.is_special(token) { "" } else { text.push(&self.chat.bytes(token)) };
            if !piece.is_empty() && on_text(piece).is_break() {
                answer.finish = Finish::Interrupted;
                break;
            }
            if answer.tokens.generated < limit {
                sequence.push(token);
            }
        }
        answer.text = text.into_text();
        (answer.tokens.prompt, answer.warnings) = (tokenised.tokens.len(), warnings);
        answer.seconds.first_token = (first_token - started).as_secs_f64();
        answer.seconds.decode = first_token.elapsed().as_secs_f64();
        Ok(answer)
    }

    /// Compares the options' letters as the next token after "Answer:", or after the prompt's own
    /// [`reply_start`](Prompt::reply_start).
    fn score_options(&self, prompt: &Prompt) -> Result<OptionScores, Error> {
        let started = Instant::now();
        if prompt.options.is_empty() {
            return Err(Error::invalid("the question has no options to score"));
        }
        let mut prompt = prompt.clone();
        if prompt.reply_start.is_empty() {
            prompt.reply_start = "Answer:".to_owned();
        }
        let (mut tokenised, warnings) = self.fit(&prompt, 1)?;
        let spellings = (0..prompt.options.len())
            .map(|index| self.chat.encode(&format!(" {}", option_letter(index))));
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

        let logits = self.read(&tokenised, 0)?.logits;
        let mut scores = OptionScores::from_logits(
            &letters.iter().map(|&letter| logits[letter as usize]).collect::<Vec<_>>(),
        );
        (scores.tokens.prompt, scores.warnings) = (tokenised.tokens.len(), warnings);
        scores.seconds.first_token = started.elapsed().as_secs_f64();
        Ok(scores)
    }
}

impl fmt::Debug for LocalVlm {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_struct("LocalVlm")
            .field("name", &self.name)
            .field("precision", &self.precision)
            .finish_non_exhaustive()
    }
}
