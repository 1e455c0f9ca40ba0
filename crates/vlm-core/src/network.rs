//! The tower joined to the decoder: tokens and media in, logits out.
//!
//! Requests that run at the same time share the work. A new picture is encoded and read by one of
//! them alone, which keeps every core busy. All else goes through the decoder in batches.

use std::sync::{Mutex, PoisonError};

use caf_attention::CafBackend;
use tensor_backend::{Kernels, Rows};
use vlm_api::{Error, Image};

use crate::checkpoint::Checkpoint;
use crate::front::Front;
use crate::fusion::{Fusion, most_features};
use crate::generation::{Batcher, Next, Prefix, Prefixes, Sequence, Tokenised, may_wait};
use crate::media::Medium;
use crate::nn::{Decoder, DecoderState, Projector, Step};
use crate::sight::Memory;
use crate::transcript::Transcript;
use crate::{LoadError, LoadOptions, anchors};

/// A step with more tokens gains nothing from a batch.
const MOST_BATCHED_TOKENS: usize = 160;

/// A sequence's state after a step, and what follows each of the wanted tokens.
type Stepped<K> = (DecoderState<K>, Vec<Next>);

pub(crate) struct Network<K: Kernels> {
    pub(crate) front: Front<K>,
    pub(crate) decoder: Decoder<K>,
    /// Each step comes with whether it wants all its logits.
    pub(crate) batcher: Batcher<(Step<K>, bool), Stepped<K>>,
    pub(crate) prefixes: Prefixes<K>,
    projector: Projector<K>,
    features: Memory<K>,
    /// Held while a request finds out whether its pictures are new, and reads them if so.
    looking: Mutex<()>,
}

/// A network, with the fusion layer of its adapter.
pub(crate) struct RoadMind<K: Kernels<Backend: CafBackend>> {
    pub(crate) network: Network<K>,
    fusion: Option<Fusion<K::Backend>>,
    most_features: usize,
    pub(crate) parameters: u64,
}

impl<K: Kernels> Network<K> {
    /// Runs a step, together with those of other requests if it is short.
    pub(crate) fn step(&self, step: Step<K>, wants_logits: bool) -> Stepped<K> {
        if step.tokens() > MOST_BATCHED_TOKENS {
            let _held = self.batcher.hold();
            return self.run(vec![(step, wants_logits)]).remove(0);
        }
        self.batcher.submit((step, wants_logits), |steps| self.run(steps))
    }

    fn run(&self, steps: Vec<(Step<K>, bool)>) -> Vec<Stepped<K>> {
        let (mut steps, wishes): (Vec<_>, Vec<bool>) = steps.into_iter().unzip();
        let mut next = on_pool(|| {
            let logits = self.decoder.forward(&mut steps);
            if !wishes.contains(&true) {
                return logits
                    .argmax(1)
                    .into_data()
                    .iter()
                    .map(Next::Likeliest)
                    .collect::<Vec<_>>();
            }
            let logits = logits.into_data().convert::<f32>();
            let rows =
                logits.as_slice().expect("the logits are f32").chunks(self.decoder.spec.vocabulary);
            rows.map(|row| Next::Logits(row.to_vec())).collect()
        })
        .into_iter();
        steps
            .into_iter()
            .map(|step| (step.state, next.by_ref().take(step.wanted).collect()))
            .collect()
    }

    /// The prompt, and each of its pieces' projected features.
    fn see(&self, prompt: &Tokenised) -> Result<(Transcript, Vec<Rows<K>>), Error> {
        let mut projected = Vec::new();
        let transcript = self.front.transcribe(prompt, |piece, encode| {
            let project = || Ok(self.projector.forward(&self.front.kernels, encode()?));
            projected.push(self.features.recall(piece, project)?);
            Ok(())
        })?;
        Ok((transcript, projected))
    }
}

impl<K: Kernels<Backend: CafBackend>> RoadMind<K> {
    pub(crate) fn load(
        checkpoint: &Checkpoint,
        kernels: K,
        options: &LoadOptions,
    ) -> Result<Self, LoadError> {
        let (front, decoder, source) = Front::load(checkpoint, kernels, options)?;
        let (root, adapter) = (source.root(&front.kernels), options.adapter.as_ref());
        let fusion =
            adapter.map(|adapter| Fusion::load(adapter, decoder.width, &front.kernels.device()));
        let network = Network {
            projector: Projector::load(&root, front.vision.projector())?,
            decoder: Decoder::load(&root, decoder)?,
            front,
            batcher: Batcher::new(),
            prefixes: Prefixes::new(),
            features: Memory::new(),
            looking: Mutex::default(),
        };
        let most_features =
            adapter.and_then(|adapter| adapter.fusion()).map_or(usize::MAX, most_features);
        let parameters = source.weights.parameters();
        Ok(Self { network, fusion: fusion.transpose()?.flatten(), most_features, parameters })
    }

    /// Reads a prompt, leaves room for `more` tokens, and gives the logits of the first.
    pub(crate) fn read(
        &self,
        prompt: &Tokenised,
        more: usize,
    ) -> Result<(Sequence<'_, K>, Vec<f32>), Error> {
        let (network, fusion) = (&self.network, self.fusion.as_ref());
        let mut alone = (!prompt.media.is_empty() && may_wait()).then(|| {
            (network.batcher.hold(), network.looking.lock().unwrap_or_else(PoisonError::into_inner))
        });
        let (transcript, embeddings) = on_pool(|| {
            let (transcript, projected) = self.see(prompt)?;
            let (text, row_end) =
                (network.decoder.embed(&transcript.tokens)?, network.front.vision.row_end());
            let embeddings = transcript.embed(text, projected, row_end.as_ref(), fusion);
            Ok::<_, Error>((transcript, embeddings))
        })?;

        // A fusion layer makes the start of a prompt depend on its end.
        let marks = if fusion.is_some() { Vec::new() } else { transcript.marks() };
        let (positions, length) =
            (transcript.positions(fusion.is_some_and(Fusion::replaces)), embeddings.dims()[0]);
        let is_stretched = network.decoder.spec.is_stretched(&positions);
        let earlier = network.prefixes.longest(&marks, is_stretched);
        let state = network.decoder.start(
            positions.clone(),
            length + more,
            earlier.as_ref().map(|(prefix, shared)| (&prefix.state, *shared)),
        );
        if fusion.is_some() || state.length >= transcript.media_end() {
            alone = None;
        }

        let step = Step { embeddings: embeddings.slice(state.length..), state, wanted: 1 };
        let (state, mut next) = if alone.is_some() {
            network.run(vec![(step, true)]).remove(0)
        } else {
            network.step(step, true)
        };
        if alone.is_some() && network.batcher.members() > 1 {
            let copy = network.decoder.start(positions, length, Some((&state, length)));
            network.prefixes.keep(Prefix { marks: marks.clone(), is_stretched, state: copy });
        }
        let Some(Next::Logits(logits)) = next.pop() else { unreachable!("the logits were wanted") };
        Ok((
            Sequence::new(network, Prefix { marks, is_stretched, state }, transcript.tokens, more),
            logits,
        ))
    }

    /// The prompt's first picture, lit where the question anchors.
    pub(crate) fn anchors(&self, prompt: &Tokenised) -> Result<Image, Error> {
        let fusion = self.fusion.as_ref().ok_or_else(|| {
            Error::invalid("anchors need an adapter that was trained with a fusion layer")
        })?;
        let Some(&Medium::Picture { image, alone }) =
            prompt.media.first().map(|placed| &placed.medium)
        else {
            return Err(Error::invalid("anchors need a picture, ahead of any clip"));
        };
        let (transcript, projected) = on_pool(|| self.see(prompt))?;
        let vision = &self.network.front.vision;
        let (_, words) = transcript.words(&self.network.decoder.embed(&transcript.tokens)?);
        let weights = fusion
            .anchors(words, transcript.arrange(projected, vision.row_end().as_ref()))
            .map_err(Error::other)?;
        Ok(anchors::draw(image, &vision.overview(image, alone), &weights))
    }

    fn see(&self, prompt: &Tokenised) -> Result<(Transcript, Vec<Rows<K>>), Error> {
        let features: usize =
            prompt.media.iter().flat_map(|placed| &placed.spans).map(|span| span.len()).sum();
        if features > self.most_features {
            let most = self.most_features;
            return Err(Error::invalid(format!(
                "the pictures have {features} features, and the adapter's Linformer takes {most}"
            )));
        }
        self.network.see(prompt)
    }
}

/// Runs on a rayon worker. From any other thread, each of the many small parallel steps in `work`
/// would put the caller to sleep and wake it again.
///
/// Autodiff must stay off the workers: it holds a lock through a backward pass, and a worker that
/// waits may take up another model's job, which needs that lock.
pub fn on_pool<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    rayon::scope(|_| work())
}
