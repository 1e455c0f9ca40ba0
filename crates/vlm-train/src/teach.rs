//! Asks a teacher for its reasoning, and then for its answer in the light of that.

use std::num::NonZero;
use std::path::Path;

use datasets::{Picture, Sample, Writer};
use safekeep::{Digest, Journal};
use vlm_api::{Finish, GenerateOptions, Vlm, concurrently};

use crate::lesson::{Lesson, Position};
use crate::{Error, Event, OnEvent};

/// How a teacher is asked.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct TeachOptions {
    /// How the reasoning and the answer are decoded. `top_logprobs` applies to the answer; without it, only its text is kept.
    pub generate: GenerateOptions,
    /// What follows the question when the reasoning is asked for.
    pub instruction: String,
    /// How many samples the teacher is asked about at once.
    pub concurrency: NonZero<usize>,
    /// Replace an output that a finished run wrote. Otherwise it is refused.
    pub force: bool,
}

impl Default for TeachOptions {
    fn default() -> Self {
        let mut generate = GenerateOptions::default();
        generate.top_logprobs = Some(20);
        let instruction = "Before answering, describe in one or two sentences what you see that bears on this question.";
        Self {
            generate,
            instruction: instruction.into(),
            concurrency: NonZero::<usize>::MIN,
            force: false,
        }
    }
}

/// What [`teach`] did.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub struct Taught {
    /// The samples that now have a teacher's reasoning and answer.
    pub taught: usize,
    /// Those of them that also have its token probabilities.
    pub with_probabilities: usize,
    /// The samples that are written as they came. A rerun tries them again.
    pub failed: usize,
}

/// Writes the samples to `out`, a JSON Lines file, each with the key `teacher`.
///
/// The teacher does not see the right answers. Its replies are saved as they come, so a rerun asks only what is left.
pub fn teach(
    samples: &[Sample],
    out: impl AsRef<Path>,
    teacher: &dyn Vlm,
    options: &TeachOptions,
    on_event: OnEvent,
) -> Result<Taught, Error> {
    let out = out.as_ref();
    safekeep::protect_inputs([out], samples.iter().flat_map(Sample::files))?;
    if !options.force {
        Journal::<Lesson>::protect_finished(out)?;
    }
    drop(Writer::create(out, None)?);
    let decoding = serde_json::to_string(&options.generate).expect("options are JSON");
    let identity =
        teacher.identity().with("instruction", &options.instruction).with("decoding", decoding);
    let mut journal = Journal::beside(out, identity)?;

    let keyed: Vec<(String, &Sample)> =
        samples.iter().map(|sample| (key(sample), sample)).collect();
    let missing: Vec<_> = keyed.iter().filter(|(key, _)| journal.get(key).is_none()).collect();
    if missing.len() < samples.len() {
        on_event(Event::Resumed { kept: samples.len() - missing.len() });
    }
    let (mut done, progress) =
        (0, |done| Event::Progress { step: "Teaching", done, total: missing.len() });
    on_event(progress(0));
    concurrently(
        missing.iter(),
        options.concurrency,
        |(key, sample)| (key, sample, ask(teacher, sample, options)),
        |(key, sample, lesson)| {
            match lesson {
                Ok(lesson) => journal.add(key.clone(), lesson)?,
                Err(error) => {
                    on_event(Event::Skipped { id: &sample.id, reason: &error.to_string() })
                }
            }
            done += 1;
            on_event(progress(done));
            Ok::<_, Error>(())
        },
    )?;

    let (mut writer, mut counts) = (Writer::create(out, None)?, Taught::default());
    for &(ref key, sample) in &keyed {
        let lesson = journal.get(key);
        *(if lesson.is_some() { &mut counts.taught } else { &mut counts.failed }) += 1;
        counts.with_probabilities +=
            usize::from(lesson.is_some_and(|lesson| !lesson.tokens.is_empty()));
        writer
            .write(&lesson.map_or_else(|| sample.clone(), |lesson| with_lesson(sample, lesson)))?;
    }
    if counts.taught == 0 {
        journal.remove()?;
        return Err(Error::NoSamples { samples: samples.len() });
    }
    writer.finish()?;
    if counts.failed == 0 {
        journal.remove()?;
    }
    Ok(counts)
}

/// The id, and a hash of what the teacher is shown.
fn key(sample: &Sample) -> String {
    let text = serde_json::json!([sample.full_question(), sample.options, sample.regions]);
    let shown: Digest = sample.media_digest().unwrap_or_default().and(text.to_string());
    format!("{} {shown}", sample.id)
}

fn with_lesson(sample: &Sample, lesson: &Lesson) -> Sample {
    let mut taught = sample.clone();
    // Through text, which keeps an f32's few digits.
    let json = serde_json::to_string(lesson).and_then(|json| serde_json::from_str(&json));
    taught.extra.insert(Sample::TEACHER.into(), json.expect("a lesson is JSON"));
    taught
}

fn ask(
    teacher: &dyn Vlm,
    sample: &Sample,
    options: &TeachOptions,
) -> Result<Lesson, vlm_api::Error> {
    let images: Vec<_> = sample.images.iter().map(Picture::decode).collect::<Result<_, _>>()?;
    // Shown the options, a small model gives a letter and no reasons.
    let (mut request, mut plain) = (sample.clone(), options.generate.clone());
    request.question = format!("{}\n{}", sample.question, options.instruction);
    request.options.clear();
    plain.top_logprobs = None;
    let reasoning = teacher.generate(&request.prompt_with(images.clone())?, &plain)?.text;

    let mut lesson = Lesson {
        model: teacher.name().to_owned(),
        reasoning: reasoning.trim().to_owned(),
        answer: String::new(),
        cut_short: false,
        tokens: Vec::new(),
    };
    let reasoned = with_lesson(sample, &lesson).with_reasoning().expect("the sample has a lesson");
    let answer = teacher.generate(&reasoned.prompt_with(images)?, &options.generate)?;
    (lesson.answer, lesson.cut_short) =
        (answer.text.trim().to_owned(), answer.finish != Finish::Complete);
    lesson.tokens = answer.logprobs.iter().map(Position::from).collect();
    if lesson.answer.is_empty() {
        Err(vlm_api::Error::other("the teacher gave no answer"))
    } else {
        Ok(lesson)
    }
}
