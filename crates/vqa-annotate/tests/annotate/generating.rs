use std::collections::HashSet;
use std::fs;
use std::path::PathBuf;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use datasets::Kind;
use tempfile::TempDir;
use vlm_api::{Answer, Image, OnText, OptionScores, Prompt, Vlm};
use vqa_annotate::{
    Author, Error, Event, GenerateOptions, Generated, Material, Prompts, Stage, Store, generate,
    propose,
};

use crate::*;

/// Its right answers have the word "true". A third of its questions are malformed.
struct Scripted {
    calls: AtomicUsize,
    /// It fails from this call on.
    lasts: usize,
    agrees: bool,
}

fn scripted() -> Scripted {
    Scripted { calls: AtomicUsize::new(0), lasts: usize::MAX, agrees: true }
}

impl Vlm for Scripted {
    fn name(&self) -> &str {
        "scripted"
    }

    fn stream(
        &self,
        prompt: &Prompt,
        options: &vlm_api::GenerateOptions,
        _: OnText,
    ) -> Result<Answer, vlm_api::Error> {
        if self.calls.fetch_add(1, Relaxed) >= self.lasts {
            return Err(vlm_api::Error::other("the server is gone"));
        }
        let (request, seed) = (prompt.question(), options.seed);
        Ok(Answer::new(match () {
            () if request.contains("Write one") && seed % 3 == 0 => "I see a road.".into(),
            () if request.contains("Write one") => {
                format!("What is {seed} to {}? And more", seed + 1)
            }
            () if request.contains("full sentence") => "It is true enough. More follows.".into(),
            () if request.contains("two or three") => "true cars, true vans and true bikes".into(),
            () if prompt.parts.len() > 1 => "true thing".into(),
            () => format!("guess{seed}"),
        }))
    }

    fn score_options(&self, prompt: &Prompt) -> Result<OptionScores, vlm_api::Error> {
        let is_true = |text: &str| text.to_lowercase().contains("true") == self.agrees;
        let logit = |option: &String| match &option[..] {
            "Yes" | "No" => f32::from(is_true(&prompt.question()) == (option == "Yes")),
            option => f32::from(is_true(option)),
        };
        Ok(OptionScores::from_logits(&Vec::from_iter(prompt.options.iter().map(logit))))
    }
}

struct Bench {
    folder: TempDir,
    options: GenerateOptions,
}

impl Bench {
    /// Two pictures, a broken one, and a document of two passages.
    fn new(count: usize) -> Self {
        let (folder, mut options) = (tempfile::tempdir().unwrap(), GenerateOptions::default());
        let path = |name: &str| folder.path().join("in").join(name);
        fs::create_dir(path("")).unwrap();
        for (name, level) in [("a.png", 0), ("b.PNG", 99)] {
            Image::from_rgb(4, 4, vec![level; 48]).unwrap().save(path(name)).unwrap();
        }
        fs::write(path("broken.jpg"), "no picture").unwrap();
        fs::write(
            path("rules.md"),
            format!("# One\n\n{0}\n\n# Two\n\n{0}{{question}}", "Keep left here. ".repeat(6)),
        )
        .unwrap();
        options.count = Some(count);
        Self { folder, options }
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    fn material(&self) -> Material {
        Material::open(&[self.path("in")], false).unwrap()
    }

    fn generate(
        &self,
        model: &Scripted,
        on_event: &mut dyn FnMut(Event),
    ) -> Result<Generated, Error> {
        generate(
            &self.material(),
            self.path("out.jsonl"),
            Some(Author::new(model, model)),
            &self.options,
            on_event,
        )
    }
}

#[test]
fn every_kind_comes_from_every_source_and_passes_the_dataset_checks() {
    let (mut bench, mut skipped) = (Bench::new(60), Vec::new());
    bench.options.concurrency = 4.try_into().unwrap();
    let made = bench.generate(&scripted(), &mut |event| {
        if let Event::Skipped { subject, .. } = event {
            skipped.push(subject.to_owned())
        }
    });
    assert_eq!((made.unwrap().samples, skipped), (60, vec!["broken.jpg".to_owned()]));
    assert!(
        datasets::check(&[bench.path("out.jsonl")], &Default::default(), &mut |_| {})
            .problems
            .is_empty()
    );

    let samples = read(bench.path("out.jsonl"));
    assert_eq!(
        samples
            .iter()
            .map(|sample| (sample.kind(), sample.scene.clone()))
            .collect::<HashSet<_>>()
            .len(),
        3 * 4
    );
    let mut letters = [0; 4];
    for sample in &samples {
        assert!(sample.question.ends_with('?') && sample.category.is_some());
        assert_eq!(
            (&sample.extra["model"], &sample.extra["checks"]["judge"], &sample.extra["reviewed"]),
            (&"scripted".into(), &"agreed".into(), &false.into())
        );
        assert!(
            sample
                .scene
                .as_ref()
                .unwrap()
                .starts_with(sample.extra["source"]["file"].as_str().unwrap())
        );
        for (index, option) in sample.options.iter().enumerate() {
            assert_eq!(option.starts_with("True"), sample.right_options().contains(&index));
            letters[index] += usize::from(option.starts_with("True"));
        }
        if sample.kind() == Kind::Open {
            assert_eq!(sample.answers, ["It is true enough."]);
        }
    }
    assert!(letters.iter().max().unwrap() - letters.iter().min().unwrap() <= 1, "{letters:?}");
}

#[test]
fn what_the_judge_objects_to_waits_for_people() {
    let bench = Bench::new(2);
    let made = bench.generate(&Scripted { agrees: false, ..scripted() }, &mut |_| {}).unwrap();
    assert_eq!((made.samples, made.missing, bench.path("out.jsonl").exists()), (0, 2, false));
    let store = Store::open(made.queue.unwrap()).unwrap();
    assert_eq!(store.progress().unwrap().stages[&Stage::Revise], made.queued);
    assert_says(
        &store.next(Stage::Revise, "one", 0).unwrap().unwrap().comments[0].text,
        &["The judge chose: Guess"],
    );
}

#[test]
fn a_model_that_writes_no_question_is_asked_a_bounded_number_of_times() {
    let (mut bench, model) = (Bench::new(3), scripted());
    fs::remove_file(bench.path("in/broken.jpg")).unwrap();
    fs::write(
        bench.path("prompts.toml"),
        "\u{feff}[requests]\r\nquestion = 'Hm'\r\nquestion_on_text = 'Hm'\r\n",
    )
    .unwrap();
    bench.options.prompts = Prompts::read(bench.path("prompts.toml")).unwrap();
    let made = bench.generate(&model, &mut |_| {}).unwrap();
    assert_eq!(made.dropped, [("the model wrote no question".to_owned(), 12)].into());
    assert_eq!(model.calls.into_inner(), 12 * 4);

    fs::write(bench.path("prompts.toml"), "requests.questoin = 'Hm'").unwrap();
    assert_says(
        Prompts::read(bench.path("prompts.toml")).unwrap_err(),
        &["prompts.toml", "questoin"],
    );
}

#[test]
fn a_broken_run_goes_on_to_the_same_samples() {
    let ([unbroken, broken], [whole, rest]) =
        ([Bench::new(20), Bench::new(20)], [scripted(), scripted()]);
    unbroken.generate(&whole, &mut |_| {}).unwrap();
    assert_says(
        broken.generate(&Scripted { lasts: 50, ..scripted() }, &mut |_| {}).unwrap_err(),
        &["the server is gone"],
    );
    broken.generate(&rest, &mut |_| {}).unwrap();
    assert_eq!(
        fs::read_to_string(broken.path("out.jsonl")).unwrap(),
        fs::read_to_string(unbroken.path("out.jsonl")).unwrap()
    );
    assert!(rest.calls.into_inner() + 40 < whole.calls.into_inner());
}

#[test]
fn each_subject_is_proposed_once_with_four_scored_candidates() {
    let (bench, model) = (Bench::new(0), scripted());
    let mut store = Store::open(bench.path("review.db")).unwrap();
    let mut add = || {
        propose(
            &bench.material(),
            &mut store,
            Author::new(&model, &model),
            &bench.options,
            &mut |_| {},
        )
        .unwrap()
    };
    assert_eq!([add(), add()], [4, 0]);
    let item = store.next(Stage::Pick, "one", 0).unwrap().unwrap();
    assert_eq!(
        (
            item.pictures,
            item.candidates.iter().map(|candidate| candidate.score).collect::<Vec<_>>()
        ),
        (1, vec![0.5; 4])
    );
}
