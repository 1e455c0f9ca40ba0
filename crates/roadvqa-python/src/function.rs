//! A Python function as the model.

use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use crossbeam_channel::{Receiver, RecvTimeoutError, Sender, unbounded};
use pyo3::prelude::*;
use roadvqa::vlm_api::{Cancel, Error, Finish, Identity, OnText, OptionScores, Part, read_letters};
use roadvqa::{Answer, GenerateOptions, Image, Prompt, Vlm};
use serde_json::json;

/// How many frames of a clip the function is shown.
const FRAMES: usize = 8;
const POLL: Duration = Duration::from_millis(50);

/// A piece of a reply, its end, or a failure.
type Reply = Result<Option<String>, String>;

pub(crate) struct Function {
    name: String,
    identity: Identity,
    calls: Sender<Call>,
}

/// One prompt, on its way to the function.
#[pyclass(frozen)]
pub(crate) struct Call {
    /// The conversation and the settings, as JSON.
    #[pyo3(get)]
    request: String,
    images: Vec<Image>,
    cancel: Cancel,
    /// Dropped at the reply's end.
    replies: Mutex<Option<Sender<Reply>>>,
}

impl Function {
    /// A function's code cannot be hashed. So one with no `name` is unlike any other, and resumes no other's run.
    pub(crate) fn new(name: Option<String>) -> (Self, Receiver<Call>) {
        let (calls, receiver) = unbounded();
        let instance = name.is_none().then(rand::random::<u64>);
        let name = name.unwrap_or("a Python function".into());
        let identity = instance
            .iter()
            .fold(Identity::named(&name), |identity, instance| identity.with("instance", instance));
        (Self { name, identity, calls }, receiver)
    }
}

impl Vlm for Function {
    fn name(&self) -> &str {
        &self.name
    }

    fn identity(&self) -> Identity {
        self.identity.clone()
    }

    fn stream(
        &self,
        prompt: &Prompt,
        options: &GenerateOptions,
        on_text: OnText,
    ) -> Result<Answer, Error> {
        let (mut images, mut messages) = (Vec::new(), Vec::new());
        for message in prompt.messages()? {
            let mut content = Vec::new();
            for part in &message.parts {
                let shown = match part {
                    Part::Image(image) => vec![image.clone()],
                    Part::Video(clip) => {
                        clip.frames(&clip.evenly(FRAMES)).collect::<Result<_, _>>()?
                    }
                    _ => Vec::new(),
                };
                content.extend(shown.iter().map(|_| json!({"type": "image"})));
                content.extend(if let Part::Text(text) = part {
                    Some(json!({"type": "text", "text": text}))
                } else {
                    None
                });
                images.extend(shown);
            }
            messages.push(json!({"role": message.role.name(), "content": content}));
        }
        let request = json!({"messages": messages, "max_tokens": options.max_tokens, "temperature": options.temperature}).to_string();
        let (sender, replies) = unbounded();
        let call = Call {
            request,
            images,
            cancel: options.cancel.clone(),
            replies: Mutex::new(Some(sender)),
        };
        self.calls.send(call).map_err(|_| Error::other("the assistant is gone"))?;

        let mut answer = Answer::new("");
        while answer.finish == Finish::Complete {
            match replies.recv_timeout(POLL) {
                _ if options.cancel.is_cancelled() => answer.finish = Finish::Interrupted,
                Ok(Ok(Some(piece))) => {
                    answer.text += &piece;
                    if on_text(&piece).is_break() {
                        answer.finish = Finish::Interrupted;
                    }
                }
                Ok(Ok(None)) => break,
                Ok(Err(cause)) => return Err(Error::other(cause)),
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => {
                    return Err(Error::other("the model was interrupted"));
                }
            }
        }
        Ok(answer)
    }

    /// The option that the reply names has all the probability.
    fn score_options(&self, prompt: &Prompt) -> Result<OptionScores, Error> {
        let reply = self.generate(prompt, &GenerateOptions::default())?.text;
        let [letter] = read_letters(&reply, &prompt.options)[..] else {
            return Err(Error::Unfinished {
                reason: format!("the model's reply names no single option: {reply}"),
            });
        };
        let mut scores = OptionScores::default();
        scores.probabilities =
            ('A'..).take(prompt.options.len()).map(|own| f32::from(own == letter)).collect();
        scores.from_reply = true;
        Ok(scores)
    }
}

impl Call {
    pub(crate) fn is_wanted(&self) -> bool {
        !self.cancel.is_cancelled()
    }

    fn send(&self, reply: Reply) -> bool {
        let mut replies = self.replies.lock().unwrap_or_else(PoisonError::into_inner);
        let is_last = !matches!(reply, Ok(Some(_)));
        let is_heard = replies.as_ref().is_some_and(|replies| replies.send(reply).is_ok());
        replies.take_if(|_| is_last);
        is_heard
    }
}

#[pymethods]
impl Call {
    /// Each picture's width, height and RGB bytes.
    fn pictures(&self) -> Vec<(u32, u32, &[u8])> {
        self.images.iter().map(|image| (image.width(), image.height(), image.rgb())).collect()
    }

    /// Passes on a piece of the reply, and tells whether more is wanted.
    fn write(&self, text: String) -> bool {
        self.send(Ok(Some(text)))
    }

    #[pyo3(signature = (failure=None))]
    fn finish(&self, failure: Option<String>) {
        self.send(failure.map_or(Ok(None), Err));
    }
}
