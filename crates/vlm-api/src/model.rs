use std::ops::ControlFlow;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use crate::{Answer, Error, Identity, Image, Observation, OptionScores, Perceiver, Prompt};

/// Receives each new piece of an answer, in whole characters. `Break` ends the answer there.
pub type OnText<'a> = &'a mut dyn FnMut(&str) -> ControlFlow<()>;

/// A vision-language model.
pub trait Vlm: Send + Sync {
    /// What people call it, such as a hub name or a folder.
    fn name(&self) -> &str;

    /// What decides its answers. A run is resumed only by a model of the same identity.
    ///
    /// The default is the name alone. A wrapper adds its own settings to its model's identity.
    fn identity(&self) -> Identity {
        Identity::named(self.name())
    }

    /// Whether it makes a single choice by [scoring the options](Self::score_options) even when it is asked for a reply.
    fn weighs_options(&self) -> bool {
        false
    }

    /// How many parameters it has, if that is known. A wrapper trusts a very small model with less.
    fn parameters(&self) -> Option<u64> {
        None
    }

    /// Answers the prompt, passing the text to `on_text` as it is written.
    fn stream(
        &self,
        prompt: &Prompt,
        options: &GenerateOptions,
        on_text: OnText,
    ) -> Result<Answer, Error>;

    /// Answers the prompt.
    fn generate(&self, prompt: &Prompt, options: &GenerateOptions) -> Result<Answer, Error> {
        self.stream(prompt, options, &mut |_| ControlFlow::Continue(()))
    }

    /// Gives each of the [prompt's options](Prompt::options) a probability, without writing a reply.
    fn score_options(&self, _prompt: &Prompt) -> Result<OptionScores, Error> {
        Err(Error::Unsupported { model: self.name().to_owned(), ability: "score options" })
    }
}

/// A model that turns texts into vectors whose dot product measures how alike they are in meaning.
pub trait Embedder: Send + Sync {
    /// What people call it.
    fn name(&self) -> &str;

    /// What decides its vectors, which compare only within one identity. The default is the name alone.
    fn identity(&self) -> Identity {
        Identity::named(self.name())
    }

    /// One vector of length 1 for each text. Text beyond the model's window is ignored.
    fn embed(&self, texts: &[&str]) -> Result<Vec<Vec<f32>>, Error>;

    /// The vectors of questions to search with. Some models want a prefix before those.
    fn embed_queries(&self, texts: &[&str]) -> Result<Vec<Vec<f32>>, Error> {
        self.embed(texts)
    }

    /// The vectors of passages to be searched.
    fn embed_documents(&self, texts: &[&str]) -> Result<Vec<Vec<f32>>, Error> {
        self.embed(texts)
    }

    /// As [`embed`](Self::embed), for texts that every run will ask for again. Their vectors may be kept on disk.
    fn embed_examples(&self, texts: &[&str]) -> Result<Vec<Vec<f32>>, Error> {
        self.embed(texts)
    }

    /// How many tokens it reads of these texts, if that is known.
    fn count_tokens(&self, _texts: &[&str]) -> Option<usize> {
        None
    }
}

/// A model that reads a question and a passage together, and says how well the passage answers it.
pub trait Reranker: Send + Sync {
    /// What people call it.
    fn name(&self) -> &str;

    /// What decides its scores. The default is the name alone.
    fn identity(&self) -> Identity {
        Identity::named(self.name())
    }

    /// A logit for each passage: higher is more relevant.
    fn relevance(&self, question: &str, passages: &[&str]) -> Result<Vec<f32>, Error>;
}

impl std::fmt::Debug for dyn Reranker {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_tuple("Reranker").field(&self.name()).finish()
    }
}

/// A model of text alone that says how likely it is to give each of some replies.
pub trait Reader: Send + Sync {
    /// What people call it.
    fn name(&self) -> &str;

    /// What decides its scores. The default is the name alone.
    fn identity(&self) -> Identity {
        Identity::named(self.name())
    }

    /// For each prompt, the natural logarithm of each whole reply's probability.
    fn log_likelihoods(&self, prompts: &[&str], replies: &[&str]) -> Result<Vec<Vec<f32>>, Error>;
}

impl std::fmt::Debug for dyn Reader {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_tuple("Reader").field(&self.name()).finish()
    }
}

/// How an answer is decoded. The default is greedy.
#[derive(Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct GenerateOptions {
    /// The most tokens to write.
    pub max_tokens: usize,
    /// Zero takes the likeliest token; higher values sample more freely.
    pub temperature: f32,
    /// Sample only from the likeliest tokens that together hold this much probability.
    pub top_p: f32,
    /// The same seed gives the same sample.
    pub seed: u64,
    /// Fill [`Answer::logprobs`], with this many of the likeliest tokens at each position.
    pub top_logprobs: Option<usize>,
    /// A model that [weighs options](Vlm::weighs_options) writes its choice instead, as any other model does.
    pub written_choice: bool,
    /// The reply ends before the first of these that it writes.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub stop: Vec<String>,
    /// Above 1, tokens that were already seen grow less likely. `None` is the model's own setting.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub repetition_penalty: Option<f32>,
    /// Ends the reply from another thread, even before its first token.
    #[serde(skip)]
    pub cancel: Cancel,
}

/// A switch that ends a reply as [interrupted](crate::Finish::Interrupted). Clones share it.
#[derive(Clone, Debug, Default)]
pub struct Cancel(Arc<AtomicBool>);

impl Cancel {
    /// Throws the switch, for good.
    pub fn cancel(&self) {
        self.0.store(true, Ordering::Relaxed);
    }

    /// Whether it was thrown.
    pub fn is_cancelled(&self) -> bool {
        self.0.load(Ordering::Relaxed)
    }
}

impl PartialEq for Cancel {
    fn eq(&self, other: &Self) -> bool {
        self.is_cancelled() == other.is_cancelled()
    }
}

impl Default for GenerateOptions {
    fn default() -> Self {
        Self {
            max_tokens: 256,
            temperature: 0.0,
            top_p: 1.0,
            seed: 0,
            top_logprobs: None,
            written_choice: false,
            stop: Vec::new(),
            repetition_penalty: None,
            cancel: Cancel::default(),
        }
    }
}

impl GenerateOptions {
    /// These options with another limit on the answer's length.
    pub fn with_max_tokens(self, max_tokens: usize) -> Self {
        Self { max_tokens, ..self }
    }
}

macro_rules! forward_through {
    ($($pointer:ty),*) => {$(
        impl<T: Vlm + ?Sized> Vlm for $pointer {
            fn name(&self) -> &str {
                (**self).name()
            }

            fn identity(&self) -> Identity {
                (**self).identity()
            }

            fn weighs_options(&self) -> bool {
                (**self).weighs_options()
            }

            fn parameters(&self) -> Option<u64> {
                (**self).parameters()
            }

            fn stream(&self, prompt: &Prompt, options: &GenerateOptions, on_text: OnText) -> Result<Answer, Error> {
                (**self).stream(prompt, options, on_text)
            }

            fn generate(&self, prompt: &Prompt, options: &GenerateOptions) -> Result<Answer, Error> {
                (**self).generate(prompt, options)
            }

            fn score_options(&self, prompt: &Prompt) -> Result<OptionScores, Error> {
                (**self).score_options(prompt)
            }
        }

        impl<T: Perceiver + ?Sized> Perceiver for $pointer {
            fn name(&self) -> &str {
                (**self).name()
            }

            fn identity(&self) -> Identity {
                (**self).identity()
            }

            fn labels(&self) -> &[String] {
                (**self).labels()
            }

            fn perceive(&self, image: &Image) -> Result<Vec<Observation>, Error> {
                (**self).perceive(image)
            }

            fn glance(&self, image: &Image) -> Result<Vec<Observation>, Error> {
                (**self).glance(image)
            }
        }

        impl<T: Embedder + ?Sized> Embedder for $pointer {
            fn name(&self) -> &str {
                (**self).name()
            }

            fn identity(&self) -> Identity {
                (**self).identity()
            }

            fn embed(&self, texts: &[&str]) -> Result<Vec<Vec<f32>>, Error> {
                (**self).embed(texts)
            }

            fn embed_queries(&self, texts: &[&str]) -> Result<Vec<Vec<f32>>, Error> {
                (**self).embed_queries(texts)
            }

            fn embed_documents(&self, texts: &[&str]) -> Result<Vec<Vec<f32>>, Error> {
                (**self).embed_documents(texts)
            }

            fn embed_examples(&self, texts: &[&str]) -> Result<Vec<Vec<f32>>, Error> {
                (**self).embed_examples(texts)
            }

            fn count_tokens(&self, texts: &[&str]) -> Option<usize> {
                (**self).count_tokens(texts)
            }
        }
    )*};
}

forward_through!(&T, Box<T>, Arc<T>);
