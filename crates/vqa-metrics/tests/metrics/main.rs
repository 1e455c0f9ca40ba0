//! The crate as its users see it.

mod awkward;
mod choices;
mod files;
mod models;
mod reference;
mod resampling;
mod tables;

use vqa_metrics::{Item, Metric, ScoreOptions, Scores};

/// Scores without downloading tables, or touching the user's.
fn offline(items: &[Item], metrics: &[Metric]) -> Result<Scores, vqa_metrics::Error> {
    let cache = tempfile::tempdir().unwrap();
    let mut options = ScoreOptions::default().with_metrics(metrics);
    options.tables.folder = None;
    options.tables.download = false;
    options.tables.cache = cache.path().to_owned();
    vqa_metrics::score(items, &options, &mut |_| {})
}

fn values(scores: &Scores, metric: Metric) -> &[f64] {
    scores.series(metric).unwrap().values()
}

#[track_caller]
fn assert_close(found: &[f64], expected: &[f64]) {
    let close = found.iter().zip(expected).all(|(a, b)| (a - b).abs() < 1e-6);
    assert!(close && found.len() == expected.len(), "{found:?} should be {expected:?}");
}
