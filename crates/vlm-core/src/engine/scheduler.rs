//! The engine's loop: what is admitted, and what each step reads.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::ops::ControlFlow;
use std::panic::{self, AssertUnwindSafe};
use std::sync::mpsc::Receiver;
use std::time::{Duration, Instant};

use caf_attention::CafBackend;
use tensor_backend::{Kernels, Precision, Rows};
use vlm_api::{Cancel, Error};

use super::feature_cache::FeatureCache;
use super::prefix_cache::{Content, LEAST_SHARED, Prefix, PrefixCache};
use super::request::{Encoding, Event, Goal, Job, Next, Request};
use super::sequence::{Sequence, to_host};
use crate::model::{ImageStates, Model};

const MOST_SEQUENCES: usize = 32;
/// What the caches of running sequences may take together, though one alone always runs; and what those of finished ones may.
const RUNNING_BYTES: usize = 1 << 30;
const FINISHED_BYTES: usize = 192 << 20;
/// How many tokens of prompts a step reads, if the device takes so many; and the share of those while replies wait for it.
const MOST_PREFILL: usize = 4096;
const PREFILL_BESIDE_REPLIES: (usize, usize) = (3, 11);
/// How long a picture is encoded before replies get their next step: so many times the last step's own time, which
/// suits any machine, and at most.
const SLICE_IN_STEPS: u32 = 5;
const LONGEST_SLICE: Duration = Duration::from_millis(200);
/// How many steps prompts may then take, before the picture goes on.
const MOST_STEPS_IN_A_PAUSE: usize = 16;
/// With more sequences than this, steps wait on arithmetic, and drafts only add to it.
const MOST_DRAFTING: usize = 3;

pub(super) struct Scheduler<'a, K: Kernels<Backend: CafBackend>> {
    model: &'a Model<K>,
    inbox: Receiver<Job>,
    encodings: VecDeque<Encoding>,
    waiting: VecDeque<Box<Request>>,
    running: Vec<Sequence<K>>,
    prefixes: PrefixCache<K>,
    features: FeatureCache<K>,
    image_states: ImageStates<K::Backend>,
    /// What the running sequences' caches may have room for together.
    most_tokens: usize,
    slice_end: Instant,
    is_stopping: bool,
}

impl<'a, K: Kernels<Backend: CafBackend>> Scheduler<'a, K> {
    pub(super) fn new(model: &'a Model<K>, inbox: Receiver<Job>) -> Self {
        let spec = &model.spec().decoder;
        let value_bytes = if model.kernels().precision() == Precision::F32 { 4 } else { 2 };
        let token_bytes =
            (2 * spec.layers.len() * spec.heads.key_value * spec.heads.width * value_bytes).max(1);
        Self {
            model,
            inbox,
            encodings: VecDeque::new(),
            waiting: VecDeque::new(),
            running: Vec::new(),
            prefixes: PrefixCache::new(FINISHED_BYTES / token_bytes),
            features: FeatureCache::new(),
            image_states: ImageStates::default(),
            most_tokens: RUNNING_BYTES / token_bytes,
            slice_end: Instant::now(),
            is_stopping: false,
        }
    }

    pub(super) fn run(mut self) {
        while !self.is_stopping {
            if self.encodings.is_empty() && self.waiting.is_empty() && self.running.is_empty() {
                self.accept(self.inbox.recv().unwrap_or(Job::Stop));
            }
            // The sequences of a step that panics fail, and the engine goes on for the others.
            if panic::catch_unwind(AssertUnwindSafe(|| self.turn())).is_err() {
                self.running.clear();
            }
        }
    }

    fn turn(&mut self) {
        self.receive();
        self.step();
        if let Some(encoding) = self.encodings.pop_front() {
            self.encode(encoding);
        }
    }

    fn accept(&mut self, job: Job) {
        match job {
            Job::Encode(encoding) => self.encodings.push_back(*encoding),
            Job::Run(request) => self.waiting.push_back(request),
            Job::Stop => self.is_stopping = true,
        }
    }

    /// Takes in new jobs, lets go of cancelled ones, and answers those for pictures that were seen before.
    fn receive(&mut self) {
        while let Ok(job) = self.inbox.try_recv() {
            self.accept(job);
        }
        self.waiting.retain(|request| !request.cancel.iter().any(Cancel::is_cancelled));
        self.encodings.retain(|encoding| match self.features.get(encoding.piece) {
            Some(features) => {
                let _ = encoding.reply.send(Ok(Box::new(features)));
                false
            }
            None => !encoding.cancel.is_cancelled(),
        });
        self.retire();
    }

    fn retire(&mut self) {
        for sequence in self.running.extract_if(.., |sequence| sequence.is_over()) {
            self.prefixes.keep(sequence.prefix);
        }
    }

    fn encode(&mut self, Encoding { piece, pixels, cancel, reply }: Encoding) {
        let (model, scheduler) = (self.model, RefCell::new(&mut *self));
        let Some(tower) = model.tower() else { return };
        let pause = || {
            scheduler.borrow_mut().pause();
            if cancel.is_cancelled() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        };
        let _ = match tower.encode(piece, &pixels, &pause) {
            Ok(Some(features)) => {
                let projected = model.project(features);
                self.features.insert(piece, projected.clone());
                reply.send(Ok(Box::new(projected)))
            }
            Ok(None) => return,
            Err(error) => reply.send(Err(error)),
        };
    }

    /// Between two blocks of the tower. Prompts go first, since their requests are nearer to an answer than the picture's.
    fn pause(&mut self) {
        self.receive();
        if Instant::now() < self.slice_end {
            return;
        }
        for _ in 0..MOST_STEPS_IN_A_PAUSE {
            self.step();
            self.receive();
            if self.running.iter().all(|sequence| sequence.prompt.is_none()) {
                return;
            }
        }
    }

    /// Starts the waiting requests in order, for as long as they fit.
    fn admit(&mut self) {
        let mut position = 0;
        while let Some(request) = self.waiting.get(position) {
            let held: usize =
                self.running.iter().map(|sequence| sequence.prefix.cache.capacity()).sum();
            let needed = request.input.tokens.len() + request.goal.room();
            if !self.running.is_empty()
                && (self.running.len() >= MOST_SEQUENCES || held + needed > self.most_tokens)
            {
                return;
            }
            let content = Content {
                marks: request.input.marks(self.model.fusion()),
                is_stretched: self
                    .model
                    .spec()
                    .decoder
                    .is_stretched(&self.model.positions(&request.input)),
            };
            // What another sequence is about to read need not be read twice.
            let ready = self.longest_prefix(&content).map_or(0, |(_, shared)| shared);
            let will_have_more = |other: &Sequence<K>| {
                other.prompt.is_some()
                    && other.prefix.in_common(&content) >= ready + 4 * LEAST_SHARED
            };
            if self.running.iter().any(will_have_more) {
                position += 1;
            } else if let Some(request) = self.waiting.remove(position) {
                self.start(*request, content);
            }
        }
    }

    fn longest_prefix(&self, content: &Content) -> Option<(&Prefix<K>, usize)> {
        let all = self.prefixes.iter().chain(self.running.iter().map(|sequence| &sequence.prefix));
        let shared =
            all.map(|prefix| (prefix, prefix.in_common(content).min(prefix.cache.length())));
        shared.max_by_key(|&(_, shared)| shared).filter(|&(_, shared)| shared >= LEAST_SHARED)
    }

    fn start(
        &mut self,
        Request { input, features, goal, cancel, events }: Request,
        content: Content,
    ) {
        let projected = features
            .into_iter()
            .map(|features| *features.downcast::<Rows<K>>().expect("this engine made them"));
        if matches!(goal, Goal::Anchors) {
            let weights = self.model.anchor_weights(&input, projected.collect());
            return drop(events.send(weights.map_or_else(Event::Failed, Event::Values)));
        }
        let prompt =
            match self.model.embed_with(&input, projected.collect(), &mut self.image_states) {
                Ok(prompt) => prompt,
                Err(error) => return drop(events.send(Event::Failed(error))),
            };
        let earlier = self.longest_prefix(&content).map(|(prefix, shared)| (&prefix.cache, shared));
        let cache = self.model.decoder().new_cache(
            self.model.positions(&input),
            prompt.length() + goal.room(),
            earlier,
        );
        self.running.push(Sequence {
            prefix: Prefix { content, cache },
            prompt: Some(prompt),
            tokens: input.tokens,
            draft: Vec::new(),
            penalties: None,
            goal,
            cancel,
            events,
            has_ended: false,
        });
    }

    /// One pass over the decoder's weights, for every sequence that has something to read.
    fn step(&mut self) {
        self.admit();
        let (decoder, may_draft) = (self.model.decoder(), self.running.len() <= MOST_DRAFTING);
        let has_replies = self.running.iter().any(|sequence| sequence.prompt.is_none());
        let (kernels, (part, whole)) =
            (self.model.kernels(), if has_replies { PREFILL_BESIDE_REPLIES } else { (1, 1) });
        let mut budget = kernels.batch_rows().min(MOST_PREFILL) * part / whole;

        let (mut steps, mut rows, mut needs_logits) = (Vec::new(), Vec::new(), false);
        for sequence in &mut self.running {
            let needs = sequence.needs_logits();
            let step = sequence.plan(&mut budget, may_draft);
            let wanted = step.as_ref().map_or(0, |step| step.logits);
            needs_logits |= needs && wanted > 0;
            rows.push(wanted);
            steps.extend(step);
        }
        if steps.is_empty() {
            return self.retire();
        }
        let started = Instant::now();
        let logits = decoder.forward(&mut steps);
        drop(steps);

        match logits {
            Ok(Some(logits)) => self.advance(logits, &rows, needs_logits),
            Ok(None) => {}
            Err(error) => (self.running.iter_mut())
                .for_each(|sequence| sequence.end(Event::Failed(Error::other(error.to_string())))),
        }
        self.retire();
        self.slice_end = Instant::now() + (SLICE_IN_STEPS * started.elapsed()).min(LONGEST_SLICE);
    }

    /// Draws a token from each row of logits, of which each running sequence has so many, and hands them out.
    fn advance(&mut self, mut logits: Rows<K>, counts: &[usize], needs_logits: bool) {
        let (kernels, [_, vocabulary]) = (self.model.kernels(), logits.dims());
        let on_host = needs_logits.then(|| to_host::<K>(logits.clone()));
        let (mut draws, mut owners) = (Vec::new(), Vec::new());
        for (sequence, &count) in
            self.running.iter_mut().zip(counts).filter(|&(_, &count)| count > 0)
        {
            let rows = draws.len()..draws.len() + count;
            logits = sequence.penalise(kernels, logits, rows.clone());
            draws.extend(sequence.draws(count));
            owners.push((sequence, rows));
        }
        let mut each_row = on_host.iter().flat_map(|all| all.chunks(vocabulary));
        let tokens = kernels.draw(logits, &draws).into_iter();
        let outputs: Vec<Next> =
            tokens.map(|token| Next { token, logits: each_row.next() }).collect();
        for (sequence, rows) in owners {
            sequence.advance(self.model.decoder(), &outputs[rows]);
        }
    }
}
