use std::fmt;
use std::time::Instant;

use caf_attention::CafBackend;
use tensor_backend::Kernels;
use vlm_api::{
    Answer, Cancel, Error, Finish, GenerateOptions, Identity, Image, OnText, OptionScores, Prompt,
    TokenLogprob, Vlm, option_letter,
};

use crate::device::on_device;
use crate::engine::{Engine, Goal, Scoring, TextStream, Token};
use crate::model::{AnchorMap, Model};
use crate::{Device, LoadError, LoadOptions, Precision};

/// A vision-language model, or one of text alone, that runs in this process.
///
/// It keeps the features of the last few pictures and its reading of the last few prompts, so a
/// further question about one is quick. Questions that are asked from several threads at once run
/// as a batch. Neither changes an answer.
pub struct LocalVlm {
    name: String,
    engine: Engine,
    identity: Identity,
    parameters: u64,
    precision: Precision,
    device: Device,
}

impl LocalVlm {
    /// The model that the `roadvqa` command uses unless told otherwise.
    pub const DEFAULT: &str = "HuggingFaceTB/SmolVLM-500M-Instruct";

    /// Loads a checkpoint from a folder, or by its name on the Hugging Face hub: SmolVLM, SmolVLM2, InternVL3 and 3.5,
    /// Qwen2.5-VL, Qwen3-VL, LLaVA-OneVision or Phi-4-multimodal, or for text alone Llama, Qwen2 or Qwen3.
    pub fn load(name: &str, options: &LoadOptions) -> Result<Self, LoadError> {
        let device = options.device.resolve(options.precision)?;
        on_device!(device, options.precision, |kernels| Self::load_on(
            kernels, device, name, options
        ))
    }

    fn load_on<K: Kernels<Backend: CafBackend>>(
        kernels: K,
        device: Device,
        name: &str,
        options: &LoadOptions,
    ) -> Result<Self, LoadError> {
        let (processor, model) = Model::load(name, options, kernels)?;
        Ok(Self {
            name: match &options.adapter {
                Some(adapter) => format!("{name} with the adapter {}", adapter.digest()?),
                None => name.to_owned(),
            },
            identity: model.spec().identity.clone(),
            parameters: model.parameters(),
            precision: model.kernels().precision(),
            device,
            engine: Engine::start(processor, model).map_err(LoadError::Threads)?,
        })
    }

    /// What runs it, for a program that wants tokens and not text.
    pub fn engine(&self) -> &Engine {
        &self.engine
    }

    /// The precision in use, with [`Precision::Auto`] resolved.
    pub fn precision(&self) -> Precision {
        self.precision
    }

    /// The device in use, with [`Device::Auto`] resolved.
    pub fn device(&self) -> Device {
        self.device
    }

    /// The token ids that the model reads for this prompt, with a placeholder for each picture feature.
    ///
    /// Fails if they leave no room in the context for an answer.
    pub fn tokenize(&self, prompt: &Prompt) -> Result<Vec<u32>, Error> {
        self.engine.processor().tokenize(prompt)
    }

    /// The logits of the reply's first token, one for each entry of the vocabulary.
    pub fn logits(&self, prompt: &Prompt) -> Result<Vec<f32>, Error> {
        self.engine.compute(self.engine.prepare(prompt, 1, &Cancel::default())?, Goal::Logits)
    }

    /// The prompt's first picture, left bright where the question anchors and darkened elsewhere.
    pub fn anchors(&self, prompt: &Prompt) -> Result<Image, Error> {
        Ok(self.anchor_map(prompt)?.draw())
    }

    /// Where in the prompt's first picture the question anchors.
    ///
    /// It needs an adapter with CAF or softmax fusion. Of a tiled picture, the map is the overview's.
    pub fn anchor_map(&self, prompt: &Prompt) -> Result<AnchorMap, Error> {
        let first = self.engine.processor().first_picture(prompt)?;
        let (image, overview) =
            first.ok_or_else(|| Error::invalid("anchors need a picture, ahead of any clip"))?;
        let weights = self
            .engine
            .compute(self.engine.prepare(prompt, 1, &Cancel::default())?, Goal::Anchors)?;
        Ok(AnchorMap::new(image, overview, weights))
    }

    fn logprob(&self, Token { id, logprobs }: &Token) -> Option<TokenLogprob> {
        let entry = |&(token, logprob): &(u32, f32)| {
            TokenLogprob::new(self.engine.processor().token_bytes(token), logprob)
        };
        let (logprob, likeliest) = logprobs.as_ref()?;
        let mut written = entry(&(*id, *logprob));
        written.top = likeliest.iter().map(entry).collect();
        Some(written)
    }

    /// The tokens that come before any letter, which are none or one for the space, and each letter's own.
    fn spell_letters(&self, count: usize) -> Result<(Vec<u32>, Vec<u32>), Error> {
        let chat = &self.engine.processor().chat;
        let spellings = (0..count).map(|index| chat.encode(&format!(" {}", option_letter(index))));
        let mut leads = spellings.collect::<Result<Vec<_>, _>>()?;
        let letters: Vec<u32> = leads.iter_mut().filter_map(Vec::pop).collect();
        if letters.len() < leads.len() || leads.iter().any(|lead| *lead != leads[0]) {
            return Err(Error::Unsupported {
                model: self.name.clone(),
                ability: "score options by their letters",
            });
        }
        Ok((leads.swap_remove(0), letters))
    }

    /// Each option as the rest of a reply after `lead`, with the token that ends it; none if one cannot be.
    fn spell_options(
        &self,
        options: &[String],
        lead: &[u32],
        prompt: &[u32],
    ) -> Result<Vec<Vec<u32>>, Error> {
        let (chat, mut texts) = (&self.engine.processor().chat, Vec::new());
        for option in options {
            let tokens = chat.encode(&format!(" {}", option.trim()))?;
            match tokens.strip_prefix(lead).zip(chat.end_token(prompt)) {
                Some((rest, end)) => texts.push([rest, &[end]].concat()),
                None => return Ok(Vec::new()),
            }
        }
        Ok(texts)
    }
}

impl Vlm for LocalVlm {
    fn name(&self) -> &str {
        &self.name
    }

    /// Hashes of its files and of any adapter, its precision and its detail.
    fn identity(&self) -> Identity {
        self.identity.clone()
    }

    fn parameters(&self) -> Option<u64> {
        Some(self.parameters)
    }

    fn stream(
        &self,
        prompt: &Prompt,
        options: &GenerateOptions,
        on_text: OnText,
    ) -> Result<Answer, Error> {
        let started = Instant::now();
        let mut generation = self.engine.submit(prompt, options)?;
        let chat = &self.engine.processor().chat;
        let mut text = TextStream::new(prompt.reply_start.is_empty(), &options.stop);
        let (mut answer, mut first_token, mut finish) = (Answer::default(), None, None);
        while let Some(token) = finish.is_none().then(|| generation.next()).flatten().transpose()? {
            first_token.get_or_insert_with(Instant::now);
            answer.tokens.generated += 1;
            answer.logprobs.extend(self.logprob(&token));
            let is_text = !chat.ends_reply(token.id) && !chat.is_special(token.id);
            let piece = if is_text { text.push(&chat.bytes(token.id)) } else { "" };
            if !piece.is_empty() && on_text(piece).is_break() {
                finish = Some(Finish::Interrupted);
            } else if text.is_stopped() {
                finish = Some(Finish::Complete);
            }
        }
        answer.finish = finish.or(generation.finish()).unwrap_or_default();
        if answer.finish != Finish::Interrupted
            && let rest = text.flush()
            && !rest.is_empty()
        {
            let _ = on_text(rest);
        }
        answer.text = text.into_text();
        answer.tokens.prompt = generation.prompt_tokens();
        answer.warnings = generation.warnings().to_vec();
        let first_token = first_token.unwrap_or_else(Instant::now);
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
        let mut prepared = self.engine.prepare(&prompt, 1, &Cancel::default())?;
        let (lead, letters) = self.spell_letters(prompt.options.len())?;
        prepared.input.tokens.extend(&lead);
        let texts = self.spell_options(&prompt.options, &lead, &prepared.input.tokens)?;

        let (tokens, warnings) = (prepared.input.tokens.len(), prepared.input.warnings.clone());
        let mut scores = OptionScores::from_logits(
            &self.engine.compute(prepared, Goal::Score(Scoring { letters, texts }))?,
        );
        scores.tokens.prompt = tokens;
        scores.warnings = warnings;
        scores.seconds.first_token = started.elapsed().as_secs_f64();
        Ok(scores)
    }
}

impl fmt::Debug for LocalVlm {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_struct("LocalVlm")
            .field("name", &self.name())
            .field("precision", &self.precision())
            .field("device", &self.device)
            .finish_non_exhaustive()
    }
}
