use vqa_metrics::{Bootstrap, Interval, Item, Metric, Series};

use crate::{assert_close, offline};

fn series(count: usize, is_right: impl Fn(usize) -> bool) -> Series {
    (0..count).map(|index| f64::from(is_right(index))).collect()
}

/// Checks the half-width against 1.96 standard errors of a proportion of one half.
#[track_caller]
fn assert_width(interval: Interval, independent: f64) {
    let ratio = (interval.high - interval.low) / 2.0 / (1.96 * (0.25 / independent).sqrt());
    assert!((0.9..1.1).contains(&ratio), "{interval:?}");
}

#[test]
fn intervals_widen_when_a_scenes_items_move_together() {
    let correct = series(2000, |index| index / 10 % 2 == 0);
    assert_width(Bootstrap::default().interval(&correct, &[]).unwrap(), 2000.0);

    let names: Vec<_> = (0..2000).map(|index| (index / 10).to_string()).collect();
    let scenes: Vec<_> = names.iter().map(|name| Some(name.as_str())).collect();
    assert_width(Bootstrap::default().interval(&correct, &scenes).unwrap(), 200.0);
    assert!(Bootstrap::default().interval(&correct, &[Some("one"); 2000]).is_err());
}

#[test]
fn the_seed_alone_decides_the_draws() {
    let scores: Series = (0..100).map(|index| f64::from(index).sqrt()).collect();
    let interval = |seed, threads| {
        let mut bootstrap = Bootstrap::default();
        bootstrap.seed = seed;
        let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap();
        pool.install(|| bootstrap.interval(&scores, &[]).unwrap())
    };
    assert_eq!(interval(1, 1), interval(1, 3));
    assert_ne!(interval(1, 1), interval(2, 1));
}

#[test]
fn pairing_finds_a_small_steady_gain_but_not_a_trade() {
    let baseline = series(400, |index| index < 200);
    let compare = |system| Bootstrap::default().compare(&system, &baseline, &[]).unwrap();
    let (steady, trade) =
        (compare(series(400, |index| index < 210)), compare(series(400, |index| index >= 190)));
    assert_close(&[steady.difference, trade.difference], &[0.025, 0.025]);
    assert!(steady.interval.low > 0.0 && steady.p_value < 0.01, "{steady:?}");
    assert!(trade.interval.low < 0.0 && trade.p_value > 0.5, "{trade:?}");
}

#[test]
fn a_selection_totals_counts_not_scores() {
    let items =
        [Item::new(1, "a b c", ["a b c"]), Item::new(2, "d", ["d"]), Item::new(3, "e", ["f"])];
    let scores = offline(&items, &[Metric::Bleu1]).unwrap();
    assert_close(&[scores.series(Metric::Bleu1).unwrap().select([0, 2]).total()], &[0.75]);
}

#[test]
fn right_and_wrong_answers_get_scipys_exact_intervals_and_tests() {
    #[derive(serde::Deserialize)]
    struct Case {
        table: [usize; 4],
        interval: [f64; 2],
        p_value: f64,
        difference: [f64; 2],
    }
    for line in include_str!("../expected/proportions.jsonl").lines() {
        let case: Case = serde_json::from_str(line).unwrap();
        let ([both, gains, losses, _], count) = (case.table, case.table.iter().sum());
        let system = series(count, |index| index < both + gains);
        let baseline = series(count, |index| {
            index < both || (both + gains..both + gains + losses).contains(&index)
        });
        let Interval { low, high, .. } = Bootstrap::default().interval(&system, &[]).unwrap();
        let compared = Bootstrap::default().compare(&system, &baseline, &[]).unwrap();
        assert_close(
            &[low, high, compared.p_value],
            &[case.interval[0], case.interval[1], case.p_value],
        );
        // The reference is drawn at random.
        let errors = [
            compared.interval.low - case.difference[0],
            compared.interval.high - case.difference[1],
        ];
        assert!(errors.iter().all(|error| error.abs() < 3e-3), "{line}: {compared:?}");
    }
}

/// Five gains and no loss are one of the 2⁵ ways to exchange them, and its mirror image is another.
#[test]
fn five_steady_gains_are_not_significant_by_scene_or_for_any_other_score() {
    let names: Vec<_> = (0..90).map(|index| (index / 10).to_string()).collect();
    let scenes: Vec<_> = names.iter().map(|name| Some(name.as_str())).collect();
    let by_scene = Bootstrap::default().compare(
        &series(90, |_| true),
        &series(90, |index| index < 40),
        &scenes,
    );
    let partly =
        |gain: f64| (0..9).map(|index| 0.3 + gain * f64::from(index < 5)).collect::<Series>();
    let of_scores = Bootstrap::default().compare(&partly(0.2), &partly(0.0), &[]);
    assert_close(&[by_scene.unwrap().p_value, of_scores.unwrap().p_value], &[2.0 / 32.0; 2]);
}
