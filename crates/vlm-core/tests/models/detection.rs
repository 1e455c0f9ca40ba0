use vlm_api::{Image, Perceiver};
use vlm_core::LocalDetector;

use crate::*;

#[derive(serde::Deserialize)]
struct Case {
    model: String,
    crop: Option<[f32; 4]>,
    objects: Vec<(String, f32, [f32; 4])>,
}

#[test]
#[ignore = "downloads a model"]
fn the_detector_matches_transformers() {
    let whole = Image::open(concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples/assets/road.png"))
        .unwrap();
    let mut options = LoadOptions::default();
    options.precision = Precision::F32;
    for case in cases::<Case>("detr-resnet-50.jsonl") {
        let image = case.crop.map_or(whole.clone(), |crop| whole.crop(crop.into()));
        let found = LocalDetector::load(&case.model, &options).unwrap().perceive(&image).unwrap();
        assert_eq!(found.len(), case.objects.len());
        // Edges are compared as shares of the picture, as the model gives them.
        let [width, height] = [image.width() as f32, image.height() as f32];
        let numbers = |score: f32, [x0, y0, x1, y1]: [f32; 4]| {
            [score, x0 / width, y0 / height, x1 / width, y1 / height]
        };
        let error_of = |(label, score, edges): &(String, f32, [f32; 4])| {
            let alike = found.iter().filter(|seen| seen.label == *label);
            let all = alike.map(|seen| numbers(seen.score, seen.bounds.unwrap().into()));
            all.map(|own| largest_difference(own.iter(), &numbers(*score, *edges)))
                .fold(f32::INFINITY, f32::min)
        };
        let error = case.objects.iter().map(error_of).fold(0.0, f32::max);
        println!("largest difference: {error:e}");
        assert!(error < 1e-3, "{error}");
    }
}

#[test]
#[ignore = "downloads a model"]
fn pictures_of_any_shape_are_looked_at() {
    let detector = LocalDetector::load(LocalDetector::DEFAULT, &LoadOptions::default()).unwrap();
    for (width, height) in [(1, 1), (9000, 2), (1, 5000)] {
        let image =
            Image::from_rgb(width, height, vec![128; (3 * width * height) as usize]).unwrap();
        let found = detector.perceive(&image).unwrap();
        assert!(
            found.iter().all(|seen| (0.0..=1.0).contains(&seen.score)),
            "{width}×{height}: {found:?}"
        );
    }
}

#[test]
fn a_checkpoint_of_another_kind_is_no_detector() {
    let error = LocalDetector::load(TINY, &LoadOptions::default()).unwrap_err();
    assert!(error.to_string().contains("detr"), "{error}");
}
