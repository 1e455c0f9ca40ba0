//! Has a teacher go through samples or pictures, and writes what it said as a dataset.

mod asking;

use std::num::NonZero;
use std::path::{Path, PathBuf};

use datasets::{Picture, Sample, Writer};
use safekeep::{Digest, Journal};
use serde::{Deserialize, Serialize};
use vlm_api::{GenerateOptions, Image, Prompt, Vlm, concurrently};

use crate::lesson::Lesson;
use crate::{Error, Event, OnEvent};

/// Makes the questions about a picture. Of each prompt, the text and the options are taken.
pub type Quiz<'a> = &'a (dyn Fn(&Image) -> Result<Vec<Prompt>, vlm_api::Error> + Sync);

/// A question, as the journal holds it with its lesson.
#[derive(Serialize, Deserialize)]
struct Asked {
    question: String,
    options: Vec<String>,
    lesson: Lesson,
}

/// How a teacher is asked.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct TeachOptions {
    /// How the reasoning and the answer are decoded. `top_logprobs` applies to the answer; without it, only its text is kept.
    pub generate: GenerateOptions,
    /// What follows the question when the reasoning is asked for.
    pub instruction: String,
    /// Take the teacher's [observations](vlm_api::Answer::observations) as its reasoning, and ask for none. It suits a
    /// teacher with a detector.
    pub observes: bool,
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
            observes: false,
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
    /// The samples that are written as they came, or the pictures that are left out. A rerun tries them again.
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
    teach_each(samples, None, out.as_ref(), teacher, options, on_event)
}

/// Like [`teach`], for pictures that have neither questions nor labels. Each of the quiz's questions becomes a sample.
pub fn teach_pictures(
    pictures: &[PathBuf],
    quiz: Quiz,
    out: impl AsRef<Path>,
    teacher: &dyn Vlm,
    options: &TeachOptions,
    on_event: OnEvent,
) -> Result<Taught, Error> {
    let blank = |path: &PathBuf| {
        let mut sample = Sample::new(path.display().to_string(), "");
        sample.images.push(Picture::File(path.clone()));
        sample
    };
    teach_each(
        &Vec::from_iter(pictures.iter().map(blank)),
        Some(quiz),
        out.as_ref(),
        teacher,
        options,
        on_event,
    )
}

fn teach_each(
    samples: &[Sample],
    quiz: Option<Quiz>,
    out: &Path,
    teacher: &dyn Vlm,
    options: &TeachOptions,
    on_event: OnEvent,
) -> Result<Taught, Error> {
    safekeep::protect_inputs([out], samples.iter().flat_map(Sample::files))?;
    if !options.force {
        Journal::<()>::protect_finished(out)?;
    }
    drop(Writer::create(out, None)?);
    let decoding = serde_json::to_string(&options.generate).expect("options are JSON");
    let instruction = if options.observes { "none" } else { &options.instruction };
    let identity = teacher.identity().with("instruction", instruction).with("decoding", decoding);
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
        |(key, sample)| (key, sample, ask(teacher, sample, quiz, options)),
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
        let Some(lessons) = journal.get(key) else {
            counts.failed += 1;
            if quiz.is_none() {
                writer.write(sample)?;
            }
            continue;
        };
        for (number, Asked { question, options, lesson }) in (1..).zip(lessons) {
            let mut taught = lesson.added_to(sample);
            if quiz.is_some() {
                (taught.question, taught.options) = (question.clone(), options.clone());
                taught.id += &format!(":{number}");
            }
            counts.taught += 1;
            counts.with_probabilities += usize::from(!lesson.tokens.is_empty());
            writer.write(&taught)?;
        }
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

fn ask(
    teacher: &dyn Vlm,
    sample: &Sample,
    quiz: Option<Quiz>,
    options: &TeachOptions,
) -> Result<Vec<Asked>, vlm_api::Error> {
    let images = Image::all(sample.images.iter().map(Picture::decode))?;
    let questions = match quiz {
        Some(quiz) => Vec::from_iter(
            quiz(&images[0])?.into_iter().map(|prompt| (prompt.question(), prompt.options)),
        ),
        None => vec![(sample.question.clone(), sample.options.clone())],
    };
    let ask = |question| {
        let mut sample = sample.clone();
        (sample.question, sample.options) = question;
        let lesson = asking::lesson(teacher, &sample, &images, options)?;
        Ok(Asked { question: sample.question, options: sample.options, lesson })
    };
    questions.into_iter().map(ask).collect()
}
