//! Our side of `benches/peers/runtimes.py`. For each picture that a line of input names, it runs the vision encoder or
//! the detector, writes the result beside the picture, and prints the seconds.

use std::ops::ControlFlow;
use std::path::Path;
use std::time::Instant;
use std::{env, fs, io};

use anyhow::{Context, Result, bail};
use tensor_backend::{Cpu, Precision};
use vlm_api::{Image, Perceiver, Prompt};
use vlm_core::model::Pretrained;
use vlm_core::{Detail, Device, LoadOptions, LocalDetector};

fn main() -> Result<()> {
    let [_, measure, model, threads] = &Vec::from_iter(env::args())[..] else {
        bail!("usage: vision-bench encoder|detector MODEL THREADS");
    };
    let mut options = LoadOptions::default();
    (options.detail, options.device) = (Detail::Low, Device::Cpu);
    // On a thread of the pool, the detector remembers no picture.
    rayon::ThreadPoolBuilder::new().num_threads(threads.parse()?).build()?.install(|| {
        if measure == "detector" {
            let detector = LocalDetector::load(model, &options)?;
            return time_each(|image| boxes(&detector, image));
        }
        let model = Pretrained::open(model, &options, Cpu::new(Precision::Auto))?;
        time_each(|image| features(&model, image))
    })
}

fn time_each(run: impl Fn(Image) -> Result<Vec<f32>>) -> Result<()> {
    for line in io::stdin().lines() {
        let line = line?;
        let (image, started) = (Image::open(&line)?, Instant::now());
        let (values, seconds) = (run(image)?, started.elapsed().as_secs_f64());
        let bytes = Vec::from_iter(values.iter().flat_map(|value| value.to_ne_bytes()));
        fs::write(Path::new(&line).with_extension("f32"), bytes)?;
        println!("{seconds}");
    }
    Ok(())
}

fn features(model: &Pretrained<Cpu>, image: Image) -> Result<Vec<f32>> {
    let (tower, mut values) =
        (model.tower.as_ref().context("the model reads text alone")?, Vec::new());
    model.processor.process_with(&Prompt::new().image(image).text("?"), 1, |piece, pixels| {
        let features = tower.encode(piece, &pixels, &|| ControlFlow::Continue(()))?;
        features.iter().for_each(|features| values.extend(features.to_data().iter::<f32>()));
        Ok(())
    })?;
    Ok(values)
}

/// For each box its score, and its edges as shares of the picture.
fn boxes(detector: &LocalDetector, image: Image) -> Result<Vec<f32>> {
    let (whole, seen) = (image.bounds(), detector.perceive(&image)?);
    let rows = seen.iter().filter_map(|seen| {
        let [x0, y0, x1, y1] = seen.bounds?.into();
        Some([seen.score, x0 / whole.x1, y0 / whole.y1, x1 / whole.x1, y1 / whole.y1])
    });
    Ok(rows.flatten().collect())
}
