use std::fs;

use datasets::Picture;

use crate::*;

#[test]
fn a_resumed_run_equals_an_unbroken_one() {
    let settings = "preset = 'roadmind'\nepochs = 4\nbatch_size = 2\nvalidation = 0.4\nlearning_rate = 0.01\nlora.dropout = 0.2";
    let [mut unbroken, mut broken] = [(); 2].map(|()| Run::new(SMOLVLM, settings));
    (unbroken.samples, broken.samples) = (teaching::taught(), teaching::taught());
    for stop in [1, 3] {
        broken.options.stop_after = Some(stop);
        assert_eq!(broken.train().history.len(), stop);
    }
    broken.options.stop_after = None;
    broken.options.config.activation_checkpointing = true;
    let whole = unbroken.train();
    assert_eq!(broken.train().history, whole.history);
    assert_eq!(whole.history.iter().filter_map(|record| record.validation).count(), 4);
    for file in ["adapter_model.safetensors", "fusion.safetensors"] {
        assert!(
            fs::read(broken.out().join(file)).unwrap()
                == fs::read(unbroken.out().join(file)).unwrap()
        );
    }
}

#[test]
fn a_folder_is_not_shared_between_runs() {
    let mut run = Run::new(SMOLVLM, "epochs = 1");
    run.train();
    run.samples.pop();
    assert_says(run.failure(), &["another run", "other samples"]);
    run.options.config.lora.rank = 4;
    assert_says(run.failure(), &["`rank = 16`, not `rank = 4`"]);
}

#[test]
fn unusable_samples_are_named_before_any_picture_is_encoded() {
    let mut run = Run::new(SMOLVLM, "epochs = 1\nmax_tokens = 900");
    run.samples[0].question = "x".repeat(1000);
    run.samples[1].images = vec![Picture::File("gone.png".into())];
    run.samples[2].answers.clear();
    let mut seen = Vec::new();
    let trained = run.try_with(&mut |event| match event {
        Event::Skipped { id, reason } => seen.push(format!("{id}: {reason}")),
        Event::Progress { step: "Encoding pictures", done: 0, .. } => seen.push("encoding".into()),
        _ => {}
    });
    assert_eq!(trained.unwrap().skipped, 3);
    assert_says(&seen[0], &["1: it needs 1", "max_tokens is 900"]);
    assert_says(&seen[1], &["2: ", "gone.png"]);
    assert_eq!(seen[2..], ["3: it has no answer", "encoding"]);
}

#[test]
fn a_loss_that_is_not_finite_stops_the_run_and_keeps_the_last_good_checkpoint() {
    // The first step has a rate of zero, and the second ruins the weights.
    let run = Run::new(SMOLVLM, "learning_rate = 1e30\ncheckpoint_every = 1\ntuning = 'full'");
    assert_says(run.failure(), &["not finite at step 2", "checkpoint is kept"]);
    assert_eq!(fs::read_to_string(run.out().join("log.jsonl")).unwrap().lines().count(), 1);
    assert!(run.tuned().logits(&run.samples[0].prompt().unwrap()).is_ok());
}

#[test]
fn settings_are_read_as_people_save_them_or_refused_by_name() {
    let config = Config::from_toml(
        "\u{feff}preset = 'Paper'\r\n\r\nlearning_rate = 1 # high\r\n[fusion]\r\nheads = 4\r\n",
    )
    .unwrap();
    let mut expected = Config::preset("paper").unwrap();
    (expected.learning_rate, expected.fusion.heads) = (1.0, 4);
    assert_eq!(config, expected);
    assert_eq!(Config::from_toml(&config.to_toml()).unwrap(), config);

    let refusals = [
        ("epoch = 2", "`epoch`"),
        ("epochs = 0", "epochs must be from 1"),
        ("learning_rate = nan", "learning_rate"),
        ("lora.rank = 'high'", "lora.rank"),
        ("fusion.method = 'sca'", "`caf`"),
        ("preset = 'fast'", "roadmind"),
        ("\nepochs 2", "line 2"),
    ];
    for (text, word) in refusals {
        assert_says(Config::from_toml(text).unwrap_err(), &[word]);
    }
    assert_says(
        Run::new(SMOLVLM, "fusion = { method = 'caf', heads = 7 }").failure(),
        &["fusion", "7"],
    );
}

#[test]
fn single_settings_are_read_as_people_type_them_or_refused_by_name() {
    let typed = [
        "fusion.method=CAF",
        "adcot.reasoning = .25",
        "batch-size=8",
        "fusion.wiring='replace'",
        "learning_rate=1e-4",
        // Alone, this would leave no loss.
        "adcot.ground_truth=False",
        "adcot.conclusive_answer=true",
    ];
    let start = Config::from_toml("adcot.conclusive_answer = false").unwrap();
    let file = "batch_size = 8\nlearning_rate = 1e-4\nfusion = { method = 'caf', wiring = 'replace' }\nadcot = { reasoning = 0.25, ground_truth = false }";
    assert_eq!(start.with(typed).unwrap(), Config::from_toml(file).unwrap());

    let refusals = [
        ("epochs", "KEY=VALUE"),
        ("epoch=2", "`epoch`"),
        ("epochs=0", "from 1"),
        ("lora.rank=high", "lora.rank"),
        ("fusion.gate=1", "`gate`"),
    ];
    for (change, word) in refusals {
        assert_says(start.with([change]).unwrap_err(), &[word]);
    }
}
