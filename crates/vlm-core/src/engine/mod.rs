//! Runs one model for many requests at once, on threads of its own.
//!
//! Each step reads one token of every reply under way and a budget of the prompts that wait, in one pass over the
//! weights (continuous batching). Pictures are encoded between steps, a few blocks at a time, so that no reply stalls.
//! Neither batching nor the caches change an answer.
//!
//! ```
//! use tensor_backend::{Cpu, Precision};
//! use vlm_api::{GenerateOptions, Prompt};
//! use vlm_core::LoadOptions;
//! use vlm_core::engine::Engine;
//! use vlm_core::model::Model;
//!
//! # let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/tiny-smolvlm");
//! let (processor, model) = Model::load(folder, &LoadOptions::default(), Cpu::new(Precision::F32))?;
//! let engine = Engine::start(processor, model)?;
//! let generation = engine.submit(&Prompt::new().text("Is the road wet?"), &GenerateOptions::default())?;
//! // Dropping the rest cancels it.
//! for token in generation.take(3) {
//!     assert!(!engine.processor().token_bytes(token?.id).is_empty());
//! }
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod draft;
mod feature_cache;
mod generation;
mod prefix_cache;
mod request;
mod sampler;
mod scheduler;
mod sequence;
mod text_stream;

use std::sync::mpsc::{self, Sender};
use std::thread::{self, JoinHandle};

use caf_attention::CafBackend;
use tensor_backend::Kernels;
use vlm_api::{Cancel, Error, GenerateOptions, Prompt};

pub use generation::{Generation, Token};
use request::{Encoding, Event, Features, Job, Request, Sampling};
pub(crate) use request::{Goal, Scoring};
use scheduler::Scheduler;
pub(crate) use text_stream::TextStream;

use crate::model::Model;
use crate::processor::{ModelInput, Processor};

/// A model at work. Threads share it, and it stops when it is dropped.
pub struct Engine {
    processor: Processor,
    jobs: Sender<Job>,
    thread: Option<JoinHandle<()>>,
}

/// A prompt whose pictures are encoded.
pub(crate) struct Prepared {
    pub(crate) input: ModelInput,
    features: Vec<Features>,
}

impl Engine {
    /// Starts as many threads as the current rayon pool has.
    pub fn start<K: Kernels<Backend: CafBackend>>(
        processor: Processor,
        model: Model<K>,
    ) -> std::io::Result<Self> {
        // With a pool of its own, the engine goes on even if every worker of the caller's pool waits for it.
        let pool = rayon::ThreadPoolBuilder::new()
            .num_threads(rayon::current_num_threads())
            .thread_name(|index| format!("engine-{index}"))
            .build()
            .map_err(std::io::Error::other)?;
        let (jobs, inbox) = mpsc::channel();
        let work = move || pool.install(move || Scheduler::new(&model, inbox).run());
        let thread = thread::Builder::new().name("engine".into()).spawn(work)?;
        Ok(Self { processor, jobs, thread: Some(thread) })
    }

    /// The model's template and tokenizer.
    pub fn processor(&self) -> &Processor {
        &self.processor
    }

    /// Has the prompt's pictures encoded, and then starts its reply. [Stop strings](GenerateOptions::stop) are left to the caller.
    pub fn submit(&self, prompt: &Prompt, options: &GenerateOptions) -> Result<Generation, Error> {
        let mut sampling = Sampling::new(options, &self.processor.chat)?;
        let prepared = match self.prepare(prompt, options.max_tokens, &options.cancel) {
            Err(_) if options.cancel.is_cancelled() => return Ok(Generation::cancelled()),
            prepared => prepared?,
        };
        let (tokens, warnings) = (prepared.input.tokens.len(), prepared.input.warnings.clone());
        sampling.start(self.processor.context() - tokens);
        let cancel = [options.cancel.clone(), Cancel::default()];
        let events = self.send(prepared, Goal::Generate(sampling), cancel.clone());
        Ok(Generation::new(events, cancel, tokens, warnings))
    }

    /// Decoding and hashing frames happens on the caller's thread, and holds up no other request.
    pub(crate) fn prepare(
        &self,
        prompt: &Prompt,
        room: usize,
        cancel: &Cancel,
    ) -> Result<Prepared, Error> {
        let mut features = Vec::new();
        let input = self.processor.process_with(prompt, room, |piece, pixels| {
            let (reply, encoded) = mpsc::channel();
            let _ = self.jobs.send(Job::Encode(Box::new(Encoding {
                piece,
                pixels,
                cancel: cancel.clone(),
                reply,
            })));
            features.push(encoded.recv().map_err(|_| dropped())??);
            Ok(())
        })?;
        Ok(Prepared { input, features })
    }

    /// The numbers that a goal other than a reply asks for.
    pub(crate) fn compute(&self, prepared: Prepared, goal: Goal) -> Result<Vec<f32>, Error> {
        match self.send(prepared, goal, Default::default()).recv() {
            Ok(Event::Values(values)) => Ok(values),
            Ok(Event::Failed(error)) => Err(error),
            _ => Err(dropped()),
        }
    }

    fn send(
        &self,
        Prepared { input, features }: Prepared,
        goal: Goal,
        cancel: [Cancel; 2],
    ) -> mpsc::Receiver<Event> {
        let (events, receiver) = mpsc::channel();
        let _ =
            self.jobs.send(Job::Run(Box::new(Request { input, features, goal, cancel, events })));
        receiver
    }
}

impl Drop for Engine {
    fn drop(&mut self) {
        let _ = self.jobs.send(Job::Stop);
        let _ = self.thread.take().map(JoinHandle::join);
    }
}

/// The engine let go of a request without an answer, as it does after a panic.
fn dropped() -> Error {
    Error::other("the model's engine failed during this request")
}
