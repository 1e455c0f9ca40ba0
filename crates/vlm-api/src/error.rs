use crate::{ImageError, VideoError};

/// Why a model gave no result.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A picture could not be read.
    #[error(transparent)]
    Image(#[from] ImageError),
    /// A video could not be read.
    #[error(transparent)]
    Video(#[from] VideoError),
    /// The prompt leaves no room in the model's context for an answer.
    #[error(
        "the prompt is too long: it takes at least {tokens} tokens, and the model's context holds {context}: \
         shorten the text, or use fewer pictures or less detail"
    )]
    PromptTooLong {
        /// The prompt's length. Counting may stop early, so the true length can be greater.
        tokens: usize,
        /// The most tokens that the prompt and the answer may take together.
        context: usize,
    },
    /// The reply stopped before it held an answer, as when a model spends all its tokens on reasoning.
    #[error("{reason}")]
    Unfinished {
        /// Who was asked, and why the reply stopped.
        reason: String,
    },
    /// The prompt or the options ask for something that makes no sense.
    #[error("{reason}")]
    InvalidRequest {
        /// What is wrong with them.
        reason: String,
    },
    /// The model lacks an ability that the request needs.
    #[error("{model} cannot {ability}")]
    Unsupported {
        /// The model's name.
        model: String,
        /// What it was asked to do, such as "score options".
        ability: &'static str,
    },
    /// A failure particular to one implementation, such as a server's refusal.
    #[error(transparent)]
    Other(Box<dyn std::error::Error + Send + Sync>),
}

impl Error {
    /// Wraps an implementation's own error.
    pub fn other(error: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> Self {
        Self::Other(error.into())
    }

    /// Refuses a request for the given reason.
    pub fn invalid(reason: impl Into<String>) -> Self {
        Self::InvalidRequest { reason: reason.into() }
    }
}
