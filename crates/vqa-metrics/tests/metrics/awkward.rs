use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use vqa_metrics::{Item, Metric, Warning, ptb_tokens, read_letters};

use crate::{offline, values};

fn without_models() -> Vec<Metric> {
    Metric::parse_list("default,spice_approx,vqa_accuracy").unwrap()
}

#[test]
fn awkward_candidates_score_finitely_and_leave_the_others_alone() {
    let long = "the red car stops at a line and waits . ".repeat(10_000);
    let awkward =
        ["", "12 m.", "a\nb\r\nc\u{2028}d", "前方有行人", "🛑", "a ||| b", "<a b='", &long];
    let corpus = |candidates: [&str; 8]| -> Vec<Item> {
        let texts = candidates.into_iter().flat_map(|text| [text, "The car waits at 12 m."]);
        (0..)
            .zip(texts)
            .map(|(id, text)| Item::new(id, text, [format!("the car stops at {id} m")]))
            .collect()
    };
    let scores = offline(&corpus(awkward), &without_models()).unwrap();
    let plain = offline(&corpus(["go"; 8]), &without_models()).unwrap();
    for (metric, series) in scores.iter() {
        assert!(series.values().iter().chain([&series.total()]).all(|value| value.is_finite()));
        for index in (1..16).step_by(2) {
            assert!(
                (series.values()[index] - values(&plain, metric)[index]).abs() < 1e-12,
                "{metric}"
            );
        }
    }
}

#[test]
fn what_cannot_be_scored_is_refused_by_name() {
    let refusal = |items: &[Item]| offline(items, &[Metric::Meteor]).unwrap_err().to_string();
    let repetitive = "stop ".repeat(3000);
    assert!(refusal(&[]).contains("no items"));
    assert_eq!(refusal(&[Item::new("q", "a", [""; 0])]), "item q: it has no references");
    assert!(refusal(&[Item::new("q", "a".repeat(3 << 20), ["a"])]).contains("limit is 2 MiB"));
    assert!(
        refusal(&[Item::new("q", &repetitive, [&repetitive])])
            .starts_with("item q: meteor cannot align")
    );
}

#[test]
fn chinese_and_a_tiny_corpus_warn() {
    let items = [Item::new(1, "请减速", ["请减速"])];
    let scores = offline(&items, &[Metric::Cider, Metric::Rouge1F, Metric::ExactMatch]).unwrap();
    assert_eq!(
        scores.iter().map(|(_, series)| series.total()).collect::<Vec<_>>(),
        [1.0, 0.0, 0.0]
    );
    let expected = [
        Warning::TinyCorpus { items: 1 },
        Warning::ScriptIgnored { metrics: vec![Metric::Rouge1F], items: 1 },
        Warning::Unsegmented { metrics: vec![Metric::Cider], items: 1 },
    ];
    assert_eq!(scores.warnings, expected);

    let english: Vec<_> = (0..30).map(|id| Item::new(id, "café", ["5 µm"])).collect();
    assert_eq!(offline(&english, &[Metric::Cider, Metric::Rouge1F]).unwrap().warnings, []);
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn any_text_gives_scores_in_range(texts in prop::collection::vec(r"([a-dA-D1 .,'()<>\n-]|\PC){0,40}", 3)) {
        let items = [Item::new(1, &texts[0], &texts[1..])];
        let metrics = Metric::parse_list("bleu,rouge_l,rouge_f,meteor,vqa_accuracy").unwrap();
        for (metric, series) in offline(&items, &metrics).unwrap().iter() {
            prop_assert!((0.0..=1.0).contains(&series.total()), "{}", metric);
        }
        prop_assert!(!ptb_tokens(&texts[0]).contains('\n'));
        prop_assert!(read_letters(&texts[0], &texts[1..]).iter().all(|letter| "AB".contains(*letter)));
    }
}
