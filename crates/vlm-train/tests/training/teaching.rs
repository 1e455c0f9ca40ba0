use std::sync::Mutex;

use vlm_api::{Answer, GenerateOptions, Kind, Observation, OnText, OptionScores, Prompt, Vlm};
use vlm_train::{TeachOptions, teach, teach_pictures};

use crate::*;

pub(crate) fn taught_by(model: &str) -> Vec<Sample> {
    let (folder, teacher) =
        (tempfile::tempdir().unwrap(), LocalVlm::load(model, &exact(None)).unwrap());
    let (out, mut options, mut samples) = (
        folder.path().join("taught.jsonl"),
        TeachOptions::default(),
        read(fixture("samples.jsonl")),
    );
    (options.generate.max_tokens, options.concurrency) = (5, 3.try_into().unwrap());
    assert_eq!(
        teach(&samples, &out, &teacher, &options, &mut |_| {}).unwrap().with_probabilities,
        6
    );
    samples.iter_mut().zip(read(out)).for_each(|(sample, taught)| sample.extra = taught.extra);
    samples
}

pub(crate) fn taught() -> Vec<Sample> {
    taught_by(&model(SMOLVLM))
}

/// Fails on questions that have the word in `refuses`.
struct Scripted {
    asked: Mutex<Vec<String>>,
    refuses: &'static str,
}

impl Vlm for Scripted {
    fn name(&self) -> &str {
        "scripted"
    }

    fn stream(
        &self,
        prompt: &Prompt,
        _: &GenerateOptions,
        _: OnText,
    ) -> Result<Answer, vlm_api::Error> {
        let question = prompt.question();
        self.asked.lock().unwrap().push(question.clone());
        match question.contains("Reasoning: It shines.") {
            _ if question.contains(self.refuses) => Err(vlm_api::Error::other("busy")),
            true => Ok(Answer::new("So yes.")),
            false => Ok(Answer::new(" It shines. ")),
        }
    }
}

#[test]
fn a_rerun_asks_only_what_failed_or_was_cut_off() {
    let (folder, samples) = (tempfile::tempdir().unwrap(), read(fixture("samples.jsonl")));
    let (out, journal) =
        (folder.path().join("taught.jsonl"), folder.path().join("taught.jsonl.partial"));
    let run = |refuses| {
        let teacher = Scripted { asked: Mutex::default(), refuses };
        (
            teach(&samples, &out, &teacher, &TeachOptions::default(), &mut |_| {}).unwrap(),
            teacher.asked.into_inner().unwrap(),
        )
    };
    let (first, _) = run("Alike");
    assert_eq!((first.taught, first.failed, read(&out).len()), (5, 1, 6));

    let saved = std::fs::read(&journal).unwrap();
    std::fs::write(&journal, &saved[..saved.len() - 9]).unwrap();
    let (second, asked) = run("nothing");
    assert_eq!((second.taught, asked.len(), journal.exists()), (6, 4, false));
    let lesson =
        serde_json::json!({"model": "scripted", "reasoning": "It shines.", "answer": "So yes."});
    assert!(read(&out).iter().all(|sample| sample.extra["teacher"] == lesson));
}

#[test]
fn a_teacher_with_another_vocabulary_is_aligned_by_bytes() {
    let mut run = Run::new(
        SMOLVLM,
        "epochs = 12\nbatch_size = 6\nlearning_rate = 0.02\nadcot.ground_truth = false",
    );
    run.samples = taught_by(&model("tiny-qwen"));
    let history = run.train().history;
    assert!(history[11].soft < 0.7 * history[0].soft, "{history:?}");
}

#[test]
fn another_precision_does_not_resume_and_a_finished_file_is_not_replaced() {
    let (folder, mut samples) = (tempfile::tempdir().unwrap(), read(fixture("samples.jsonl")));
    let (out, mut options) = (folder.path().join("taught.jsonl"), TeachOptions::default());
    options.generate.max_tokens = 2;
    let run = |samples: &[Sample], precision, options: &TeachOptions| {
        let mut load = exact(None);
        load.precision = precision;
        teach(samples, &out, &LocalVlm::load(&model(SMOLVLM), &load).unwrap(), options, &mut |_| {})
    };
    samples[0].images = vec![datasets::Picture::File("absent.png".into())];
    assert_eq!(run(&samples, Precision::F32, &options).unwrap().failed, 1);
    assert_says(
        run(&samples, Precision::Int8, &options).unwrap_err(),
        &["its precision is f32, not int8"],
    );
    run(&samples[1..], Precision::F32, &options).unwrap();
    assert_says(
        run(&samples[1..], Precision::F32, &options).unwrap_err(),
        &["taught.jsonl", "--force"],
    );
    options.force = true;
    assert_eq!(run(&samples[2..], Precision::Int8, &options).unwrap().taught, 4);
}

#[test]
fn a_picture_that_was_replaced_under_its_name_is_taught_again() {
    let folder = tempfile::tempdir().unwrap();
    let (out, picture) = (folder.path().join("taught.jsonl"), folder.path().join("road.png"));
    let mut samples = [Sample::new("1", "Wet?"), Sample::new("2", "Unfinished?")];
    samples[0].images.push(datasets::Picture::File(picture.clone()));
    let questions_asked = ["wide.png", "wide.png", "tall.png"].map(|source| {
        std::fs::copy(fixture(source), &picture).unwrap();
        let teacher = Scripted { asked: Mutex::default(), refuses: "Unfinished" };
        teach(&samples, &out, &teacher, &TeachOptions::default(), &mut |_| {}).unwrap();
        teacher.asked.into_inner().unwrap().len()
    });
    assert_eq!(questions_asked, [3, 1, 3]);
}

#[test]
fn training_does_not_resume_with_other_probabilities_or_another_precision() {
    let mut run = Run::new(SMOLVLM, "epochs = 1\nbatch_size = 3\nchoices = 'letter'");
    (run.samples, run.options.stop_after) = (taught(), Some(1));
    run.train();
    run.options.load.precision = Precision::Bf16;
    assert_says(run.failure(), &["another run", "precision"]);
    run.options.load.precision = Precision::F32;
    run.samples[0].extra["teacher"]["tokens"][0]["top"][0][1] = (-9.0).into();
    assert_says(run.failure(), &["another run", "teacher"]);
}

/// Sees two buses and a car in a picture that is 70 pixels wide, and goes by the buses if they are asked about.
struct Observer;

impl Vlm for Observer {
    fn name(&self) -> &str {
        "observer"
    }

    fn stream(&self, _: &Prompt, _: &GenerateOptions, _: OnText) -> Result<Answer, vlm_api::Error> {
        let mut answer = Answer::new("It is night.");
        answer.observations.push(Observation::new(Kind::Condition, "night", 0.9));
        Ok(answer)
    }

    fn score_options(&self, prompt: &Prompt) -> Result<OptionScores, vlm_api::Error> {
        let mut scores = OptionScores::from_logits(&[0.0, 3f32.ln()]);
        for (label, left) in [("bus", 0.0), ("car", 30.0), ("bus", 60.0)] {
            let mut seen =
                Observation::new(Kind::Object, label, 0.9).at([left, 0.0, left + 10.0, 9.0].into());
            seen.cited = prompt.question().contains(label);
            scores.observations.push(seen);
        }
        Ok(scores)
    }
}

#[test]
fn observations_and_probabilities_teach_pictures_that_have_no_labels() {
    let mut run = Run::new(
        SMOLVLM,
        "tuning = 'full'\nepochs = 150\nlearning_rate = 0.01\nadcot.reasoning = 0",
    );
    let (out, mut options) = (run.folder.path().join("taught.jsonl"), TeachOptions::default());
    options.observes = true;
    let quiz = |_: &vlm_api::Image| {
        let choices =
            ["A bus?", "A tram?"].map(|text| Prompt::new().text(text).with_options(["No", "Yes"]));
        Ok([&choices[..], &[Prompt::new().text("When?")]].concat())
    };
    let pictures = [fixture("wide.png").canonicalize().unwrap(), fixture("samples.jsonl")];
    let taught = teach_pictures(&pictures, &quiz, &out, &Observer, &options, &mut |_| {}).unwrap();
    assert_eq!((taught.taught, taught.with_probabilities, taught.failed), (3, 2, 1));

    run.samples = read(out);
    let reasons =
        run.samples.iter().map(|sample| sample.extra["teacher"]["reasoning"].as_str().unwrap());
    assert_eq!(
        Vec::from_iter(reasons),
        ["Seen: 2 × bus (left, right).", "Seen: 2 × bus, 1 × car.", "Seen: night."]
    );
    assert!(run.samples.iter().all(|sample| sample.answers.is_empty()));

    run.train();
    let mut decoding = GenerateOptions::default();
    decoding.top_logprobs = Some(2);
    let reply = run.tuned().generate(&run.samples[0].prompt().unwrap(), &decoding).unwrap();
    assert_eq!(reply.text, "Answer: Yes");
    // This model writes a byte at a time.
    let parting = &reply.logprobs.iter().find(|token| token.bytes == b"Y").unwrap().top;
    assert_eq!(parting[1].bytes, b"N");
    assert_close(&[parting[0].logprob.exp(), parting[1].logprob.exp()], &[0.75, 0.25], 0.02);
}
