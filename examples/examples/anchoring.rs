//! Measures whether a fusion layer attends to what a question is about.
//!
//!     cargo run --release -p roadvqa-examples --example anchoring -- boxed.jsonl FEATURE_CACHE ADAPTER…
//!
//! Each sample's `regions` are the boxes of the object that it asks about. The model does not see them.

use anyhow::{Context, bail};
use datasets::{Region, Sample};
use vlm_api::BoundingBox;
use vlm_core::{Adapter, LoadOptions, LocalVlm};

fn main() -> anyhow::Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [dataset, cache, adapters @ ..] = &arguments[..] else {
        bail!("give DATASET FEATURE_CACHE ADAPTER…")
    };
    let samples: Vec<Sample> =
        datasets::open(dataset, &Default::default())?.collect::<Result<_, _>>()?;

    for folder in adapters {
        let (adapter, mut options) = (Adapter::open(folder)?, LoadOptions::default());
        let base = adapter.base_model().context("the adapter names no model")?.to_owned();
        (options.adapter, options.feature_cache) = (Some(adapter), Some(cache.into()));
        let model = LocalVlm::load(&base, &options)?;

        let mut shares = Vec::new();
        for mut sample in samples.iter().filter(|sample| !sample.regions.is_empty()).cloned() {
            let boxes = Vec::from_iter(sample.regions.drain(..).map(bounds));
            shares.push(model.anchor_map(&sample.prompt()?)?.shares_within(&boxes));
        }
        let [map, area] = [0, 1].map(|which| {
            100.0 * shares.iter().map(|pair| pair[which]).sum::<f32>() / shares.len() as f32
        });
        let above = shares.iter().filter(|[map, area]| map > area).count();
        println!(
            "{folder}: {map:.1}% of the map, in {area:.1}% of the picture; more than its share in {above} of {}",
            shares.len()
        );
    }
    Ok(())
}

fn bounds(Region { x, y, width, height }: Region) -> BoundingBox {
    [x, y, x + width, y + height].map(|edge| edge as f32).into()
}
