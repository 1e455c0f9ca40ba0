//! From samples to tokens, with their pictures' features stored.

use std::cell::LazyCell;
use std::collections::HashMap;

use datasets::{Kind, Picture, Sample};
use safekeep::Digest;
use tensor_backend::Kernels;
use vlm_api::{Image, ImageError};
use vlm_core::model::{FusionSpec, ModelSpec, Pretrained};
use vlm_core::processor::{ModelInput, Processor};

use crate::align::{Distribution, align};
use crate::lesson::Lesson;
use crate::{Alignment, Choices, Config, Error, Event, OnEvent, choices};

/// A sample, tokenised. Replies end with the end token, so that the model learns to stop.
pub(crate) struct Example {
    pub(crate) id: String,
    /// The scene, or else the first picture, or else the id.
    pub(crate) group: String,
    pub(crate) plain: ModelInput,
    pub(crate) reasoned: Option<ModelInput>,
    pub(crate) truth: Option<Vec<u32>>,
    /// The teacher's answer, and its distribution before each token.
    pub(crate) teacher: Option<(Vec<u32>, Vec<Option<Distribution>>)>,
}

/// One pass through the decoder.
pub(crate) struct Sequence<'a> {
    /// The prompt, and all of the reply but its last token.
    pub(crate) input: ModelInput,
    /// What follows each of the last rows: the right token, and the teacher's distribution.
    pub(crate) targets: Vec<(Option<u32>, Option<&'a Distribution>)>,
}

impl Example {
    /// One sequence, or two where the teacher is followed along an answer of its own.
    pub(crate) fn sequences(&self, with_reasoning: bool, config: &Config) -> Vec<Sequence<'_>> {
        let prompt = self.reasoned.as_ref().filter(|_| with_reasoning).unwrap_or(&self.plain);
        let truth = self.truth.as_deref().filter(|_| config.adcot.ground_truth);
        match (truth, &self.teacher) {
            (Some(truth), Some((own, rows)))
                if truth == own || config.adcot.along == Alignment::GroundTruth =>
            {
                vec![Sequence::new(prompt, truth, true, rows)]
            }
            (truth, teacher) => {
                let hard = truth.map(|truth| Sequence::new(prompt, truth, true, &[]));
                hard.into_iter()
                    .chain(
                        teacher.as_ref().map(|(own, rows)| Sequence::new(prompt, own, false, rows)),
                    )
                    .collect()
            }
        }
    }

    /// The right answer alone, with no reasoning.
    pub(crate) fn for_validation(&self) -> Option<Sequence<'_>> {
        Some(Sequence::new(&self.plain, self.truth.as_ref()?, true, &[]))
    }
}

impl<'a> Sequence<'a> {
    fn new(
        prompt: &ModelInput,
        reply: &[u32],
        is_right: bool,
        teacher: &'a [Option<Distribution>],
    ) -> Self {
        let mut input = prompt.clone();
        input.tokens.extend(&reply[..reply.len() - 1]);
        let target = |(index, &token): (usize, &u32)| {
            (is_right.then_some(token), teacher.get(index).and_then(Option::as_ref))
        };
        Self { input, targets: reply.iter().enumerate().map(target).collect() }
    }
}

/// Every sample that cannot be used is named before the tower starts on the pictures.
pub(crate) fn prepare<K: Kernels>(
    samples: &[Sample],
    Pretrained { processor, tower, spec: model_spec }: &Pretrained<K>,
    config: &Config,
    fusion: Option<&FusionSpec>,
    on_event: OnEvent,
) -> Result<Vec<Example>, Error> {
    // Where two tokens have the same bytes, the first counts.
    let tokens = (0..model_spec.decoder.vocabulary as u32).rev();
    let vocabulary =
        LazyCell::new(|| tokens.map(|token| (processor.token_bytes(token), token)).collect());
    let (mut usable, mut decoded) = (Vec::new(), Decoded::default());
    for (done, sample) in samples.iter().enumerate() {
        on_event(Event::Progress { step: "Reading samples", done, total: samples.len() });
        match tokenise(sample, &mut decoded, processor, config, &|| &vocabulary)
            .and_then(|example| check_length(example, model_spec, fusion, config))
        {
            Ok(example) => usable.push((sample, example)),
            Err(reason) => on_event(Event::Skipped { id: &sample.id, reason: &reason }),
        }
    }
    on_event(Event::Progress {
        step: "Reading samples",
        done: samples.len(),
        total: samples.len(),
    });
    if usable.is_empty() {
        return Err(Error::NoSamples { samples: samples.len() });
    }
    let rows: Vec<_> = usable
        .iter()
        .flat_map(|(_, example)| &example.teacher)
        .flat_map(|(_, rows)| rows)
        .collect();
    if !rows.is_empty() {
        on_event(Event::Aligned {
            share: rows.iter().copied().flatten().count() as f64 / rows.len() as f64,
        });
    }

    let lacks = |prompt: &ModelInput| {
        !prompt
            .pieces
            .iter()
            .all(|&piece| model_spec.features.as_ref().is_some_and(|store| store.has(piece)))
    };
    let store_features =
        |prompt| tower.iter().try_for_each(|tower| tower.store_features(processor, &prompt));
    let unseen: Vec<_> = usable
        .iter()
        .filter(|(_, example)| lacks(&example.plain) || example.reasoned.iter().any(lacks))
        .collect();
    for (done, (sample, example)) in unseen.iter().enumerate() {
        on_event(Event::Progress { step: "Encoding pictures", done, total: unseen.len() });
        if lacks(&example.plain) {
            store_features(sample.prompt()?)?;
        }
        // The reasoning can leave room for fewer of a clip's frames.
        if let Some(reasoned) =
            sample.with_reasoning().filter(|_| example.reasoned.iter().any(lacks))
        {
            store_features(reasoned.prompt()?)?;
        }
    }
    on_event(Event::Progress {
        step: "Encoding pictures",
        done: unseen.len(),
        total: unseen.len(),
    });
    Ok(usable.into_iter().map(|(_, example)| example).collect())
}

/// The latest sample's pictures, which the next often has too.
#[derive(Default)]
struct Decoded(Vec<Picture>, Vec<Image>);

impl Decoded {
    fn of(&mut self, sample: &Sample) -> Result<&[Image], ImageError> {
        if self.0 != sample.images {
            *self = Self(
                sample.images.clone(),
                sample.images.iter().map(Picture::decode).collect::<Result<_, _>>()?,
            );
        }
        Ok(&self.1)
    }
}

fn tokenise<'a>(
    sample: &Sample,
    decoded: &mut Decoded,
    processor: &Processor,
    config: &Config,
    vocabulary: &dyn Fn() -> &'a HashMap<Vec<u8>, u32>,
) -> Result<Example, String> {
    let lesson = Lesson::of(sample)?.filter(|_| config.adcot.conclusive_answer);
    let by_text = choices::replies(sample).filter(|_| config.choices == Choices::Text);
    let truth = right_reply(sample, by_text.as_deref());
    match (&truth, &lesson) {
        (None, None) => return Err("it has no answer".into()),
        (_, None) if !config.adcot.ground_truth => {
            return Err("it has no teacher, and adcot.ground_truth is off".into());
        }
        _ => {}
    }
    let build = || {
        let images = decoded.of(sample)?;
        let transcribe = |sample: &Sample| processor.process(&sample.prompt_with(images.to_vec())?);
        let teacher = lesson.map(|lesson| {
            let replies = by_text.iter().flatten().map(|text| processor.encode_reply(text));
            if let Some(respelled) =
                choices::respell(&lesson, &replies.collect::<Result<Vec<_>, _>>()?)
            {
                return Ok(respelled);
            }
            let reply = processor.encode_reply(lesson.answer.trim())?;
            let spelled: Vec<_> =
                reply.iter().map(|&token| (token, processor.token_bytes(token))).collect();
            Ok::<_, vlm_api::Error>((reply, align(&lesson, &spelled, vocabulary())))
        });
        let plain = transcribe(sample)?;
        let picture = plain.pieces.first().map(|piece| piece.digest().to_string());
        Ok::<_, vlm_api::Error>(Example {
            id: sample.id.clone(),
            group: sample.scene.clone().or(picture).unwrap_or_else(|| sample.id.clone()),
            plain,
            reasoned: sample
                .with_reasoning()
                .filter(|_| config.adcot.reasoning > 0.0)
                .as_ref()
                .map(transcribe)
                .transpose()?,
            truth: truth.map(|text| processor.encode_reply(&text)).transpose()?,
            teacher: teacher.transpose()?,
        })
    };
    build().map_err(|error| error.to_string())
}

/// Letters come as option scoring expects them. Of several references, the commonest is learned.
fn right_reply(sample: &Sample, by_text: Option<&[String]>) -> Option<String> {
    let answers =
        || sample.answers.iter().map(|answer| answer.trim()).filter(|answer| !answer.is_empty());
    match sample.kind() {
        Kind::Open => answers()
            .rev()
            .max_by_key(|&answer| answers().filter(|&other| other == answer).count())
            .map(String::from),
        _ if sample.right_options().is_empty() => None,
        _ => Some(match by_text {
            Some(replies) => replies[sample.right_options()[0]].clone(),
            None => format!("Answer: {}", sample.answers.join(", ")),
        }),
    }
}

fn check_length(
    example: Example,
    model_spec: &ModelSpec,
    fusion: Option<&FusionSpec>,
    config: &Config,
) -> Result<Example, String> {
    let lengths = example
        .sequences(true, config)
        .into_iter()
        .map(|sequence| sequence.input.length(fusion.is_some_and(FusionSpec::replaces_features)));
    let (needed, features) = (lengths.max().unwrap_or(0) + 1, example.plain.features());
    match model_spec.decoder.context {
        context if needed > context => {
            Err(format!("it needs {needed} tokens, and the model's context holds {context}"))
        }
        _ if needed > config.max_tokens => {
            Err(format!("it needs {needed} tokens, and max_tokens is {}", config.max_tokens))
        }
        _ if fusion.is_some_and(|fusion| features > fusion.most_features()) => Err(format!(
            "it has {features} features, and fusion.linformer_features is {}",
            config.fusion.linformer_features
        )),
        _ => Ok(example),
    }
}

/// Tells one set of examples from another.
pub(crate) fn digest(examples: &[Example]) -> String {
    let mut hasher = blake3::Hasher::new();
    for Example { group, plain, reasoned, truth, teacher, .. } in examples {
        let pieces: Vec<String> =
            plain.pieces.iter().map(|piece| piece.digest().to_string()).collect();
        let (reasoned, teacher) = (
            reasoned.as_ref().map(|prompt| &prompt.tokens),
            teacher.as_ref().map(|(reply, _)| reply),
        );
        hasher.update(
            serde_json::json!([group, pieces, plain.tokens, reasoned, truth, teacher])
                .to_string()
                .as_bytes(),
        );
    }
    hasher.finalize().to_hex()[..32].to_owned()
}

/// A hash of the teacher's probabilities, which [`digest`] leaves out.
pub(crate) fn teacher_digest(examples: &[Example]) -> Digest {
    let rows = examples.iter().flat_map(|example| &example.teacher).map(|(_, rows)| rows);
    rows.fold(Digest::default(), |digest, rows| digest.and(serde_json::json!(rows).to_string()))
}
