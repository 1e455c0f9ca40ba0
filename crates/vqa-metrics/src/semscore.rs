use rustc_hash::FxHashMap;
use vlm_api::Embedder;

use crate::{Error, Item, Metric, OnProgress, Progress, Series};

/// Items embedded at once: enough to batch texts of like length, few enough to show progress.
const BATCH: usize = 64;

/// The cosine between the candidate and its closest reference.
pub(crate) fn semscore(
    items: &[Item],
    embedder: &dyn Embedder,
    on_progress: OnProgress,
) -> Result<Series, Error> {
    let failed = |cause| Error::Model { metric: Metric::SemScore, cause };
    let mut cosines = Vec::with_capacity(items.len());
    for batch in items.chunks(BATCH) {
        on_progress(Progress::new("Embedding", cosines.len(), items.len()));
        let mut texts: Vec<&str> = batch.iter().flat_map(Item::texts).collect();
        texts.sort_unstable();
        texts.dedup();
        let vectors = embedder.embed(&texts).map_err(failed)?;
        if vectors.len() != texts.len() || vectors.iter().flatten().any(|value| !value.is_finite())
        {
            let reason = format!("{} did not give a finite vector for each text", embedder.name());
            return Err(failed(vlm_api::Error::other(reason)));
        }
        let vectors: FxHashMap<_, _> = texts.into_iter().zip(vectors).collect();
        cosines.extend(batch.iter().map(|item| {
            let candidate = &vectors[item.candidate.as_str()];
            let references = item.references.iter().map(|text| &vectors[text.as_str()]);
            references.map(|reference| dot(candidate, reference)).fold(-1.0, f64::max).min(1.0)
        }));
    }
    on_progress(Progress::new("Embedding", items.len(), items.len()));
    Ok(cosines.into_iter().collect())
}

fn dot(first: &[f32], second: &[f32]) -> f64 {
    first.iter().zip(second).map(|(&a, &b)| f64::from(a) * f64::from(b)).sum()
}
