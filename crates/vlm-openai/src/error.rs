use std::io;
use std::time::Duration;

/// Why a server gave no result.
///
/// Callers of the traits get it as [`vlm_api::Error::Other`], or as `PromptTooLong` or `Unfinished` if it is that.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The endpoint cannot be read. It is not quoted, as it may hold a key.
    #[error("the endpoint is not an HTTP URL such as http://localhost:8080/v1")]
    InvalidEndpoint,
    /// The key cannot go in a header.
    #[error("the API key holds a space, a line break or a character outside ASCII")]
    InvalidKey,
    /// The server lists several models, and none was chosen.
    #[error("{endpoint} serves {} models, so name one: {}", models.len(), first_few(models))]
    SeveralModels {
        /// The server, without any credentials.
        endpoint: String,
        /// The names that it lists.
        models: Vec<String>,
    },
    /// A request failed, and retrying did not or would not help.
    #[error("{url}: {cause}{}", if *attempts > 1 { format!(" (tried {attempts} times)") } else { String::new() })]
    Request {
        /// Where it went, without any credentials.
        url: String,
        /// How often it was sent.
        attempts: u32,
        /// What went wrong the last time.
        cause: Cause,
    },
}

/// What went wrong with one attempt at a request.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Cause {
    /// The connection could not be made, or broke.
    #[error("the connection failed: {detail}")]
    Connection {
        /// What the system said.
        detail: String,
    },
    /// The reply was not complete in time.
    #[error("the request timed out")]
    Timeout,
    /// The server refused, with an HTTP status or with an error in its reply.
    #[error("the server answered {status}: {message}{}", describe_wait(*retry_after))]
    Refused {
        /// The HTTP status.
        status: u16,
        /// The server's own words.
        message: String,
        /// How long it asked the client to wait.
        retry_after: Option<Duration>,
    },
    /// The reply is not what the API specifies.
    #[error("the reply does not follow the OpenAI API: {detail}")]
    Malformed {
        /// What is wrong with it.
        detail: String,
    },
    /// The reply is well formed, and holds no answer.
    #[error("no answer came: {detail}")]
    NoAnswer {
        /// What it holds instead.
        detail: String,
    },
    /// The reply reached its limit before any of the answer.
    #[error("no answer came: the model spent all its tokens on reasoning, so allow it more")]
    OutOfTokens,
    /// The server ended the reply before the model did.
    #[error("the server broke the reply off, with the finish_reason `{reason}`")]
    Aborted {
        /// The server's own word.
        reason: String,
    },
}

impl Cause {
    pub(crate) fn malformed(detail: impl ToString) -> Self {
        Self::Malformed { detail: detail.to_string() }
    }

    /// Reads the message out of the shapes that servers give their errors.
    pub(crate) fn refused(status: u16, body: &str, retry_after: Option<Duration>) -> Self {
        let json: serde_json::Value = serde_json::from_str(body).unwrap_or_default();
        let message = ["/error/message", "/0/error/message", "/error", "/message", "/detail"]
            .into_iter()
            .find_map(|pointer| json.pointer(pointer)?.as_str())
            .unwrap_or(body);
        Self::Refused { status, message: message.to_owned(), retry_after }
    }

    /// Whether the server says that the input exceeds the model's window. No code marks this.
    pub(crate) fn is_input_too_long(&self) -> bool {
        const PHRASES: [&str; 8] = [
            "too large",
            "too long",
            "context length",
            "context size",
            "context window",
            "maximum model length",
            "maximum number of tokens",
            "tokens must be <=",
        ];
        matches!(self, Self::Refused { status: 400 | 413 | 422 | 500, message, .. }
            if PHRASES.iter().any(|phrase| message.to_lowercase().contains(phrase)))
    }

    /// Servers word this refusal differently, but give the context's size after one of a few words, and no number
    /// greater than the prompt's length.
    fn prompt_and_context_lengths(&self) -> Option<(usize, usize)> {
        const BEFORE_CONTEXT: [&str; 5] = ["context", "model length", "allowed", "<=", ">"];
        fn numbers(text: &str) -> impl Iterator<Item = usize> {
            text.split([' ', '('])
                .filter_map(|word| word.trim_end_matches([')', '.', ',']).parse().ok())
        }
        let Self::Refused { message, .. } = self else { return None };
        let context =
            BEFORE_CONTEXT.iter().find_map(|words| numbers(message.split_once(words)?.1).next());
        numbers(message).max().zip(context).filter(|_| self.is_input_too_long())
    }

    /// Makes the server's words fit to print: one short line, with no secret that it echoed.
    pub(crate) fn sanitised(mut self, secrets: &[String]) -> Self {
        const MAX_CHARS: usize = 400;
        if let Self::Connection { detail: text }
        | Self::Refused { message: text, .. }
        | Self::Malformed { detail: text }
        | Self::NoAnswer { detail: text }
        | Self::Aborted { reason: text } = &mut self
        {
            // Hiding a placeholder key such as "x" would only garble the message.
            for secret in secrets.iter().filter(|secret| secret.len() > 3) {
                *text = text.replace(secret, "[hidden]");
            }
            let words = text.split(|c: char| c.is_whitespace() || c.is_control());
            let line = words.filter(|word| !word.is_empty()).collect::<Vec<_>>().join(" ");
            *text = line.chars().take(MAX_CHARS).collect();
        }
        self
    }

    pub(crate) fn from_transport(error: ureq::Error) -> Self {
        match error {
            ureq::Error::Timeout(_) => Self::Timeout,
            ureq::Error::BodyExceedsLimit(bytes) => {
                Self::malformed(format!("it is longer than {} MiB", bytes >> 20))
            }
            ureq::Error::Io(error) => Self::Connection { detail: error.to_string() },
            other => Self::Connection { detail: other.to_string() },
        }
    }

    pub(crate) fn from_read(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::InvalidData => Self::malformed(error),
            _ => Self::from_transport(error.into()),
        }
    }
}

impl From<Error> for vlm_api::Error {
    fn from(error: Error) -> Self {
        let Error::Request { cause, .. } = &error else { return Self::other(error) };
        // A caller can then try again with fewer passages, or with more tokens.
        match (cause.prompt_and_context_lengths(), cause) {
            (Some((tokens, context)), _) => Self::PromptTooLong { tokens, context },
            (_, Cause::OutOfTokens) => Self::Unfinished { reason: error.to_string() },
            _ => Self::other(error),
        }
    }
}

fn describe_wait(wait: Option<Duration>) -> String {
    wait.map(|wait| format!(" (it asks for a wait of {} s)", wait.as_secs_f64().ceil()))
        .unwrap_or_default()
}

fn first_few(models: &[String]) -> String {
    match models.split_at_checked(10) {
        Some((first, [_, ..])) => format!("{}, …", first.join(", ")),
        _ => models.join(", "),
    }
}
