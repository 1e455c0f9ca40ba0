//! The samples that the page lists, with small copies of their pictures.

use std::collections::HashMap;
use std::num::NonZero;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use datasets::{Region, Sample};
use image::codecs::jpeg::JpegEncoder;
use image::{DynamicImage, ImageResult, RgbImage};
use serde::Serialize;
use vlm_api::{Image, Observation, Passage, Video, option_letter};

use crate::scores::{Sheet, format_score};
use crate::visit::{Pictures, visit};
use crate::{Error, Event, OnEvent, Prediction};

const THUMBNAIL_EDGE: u32 = 360;
const THUMBNAIL_QUALITY: u8 = 72;
const CLIP_FRAMES: usize = 3;

#[derive(Serialize)]
pub(super) struct Listing<'a> {
    cards: Vec<Card<'a>>,
    /// Data URLs. Each is stored once, however many cards show it.
    pictures: Vec<String>,
}

#[derive(Serialize)]
struct Card<'a> {
    task: Option<&'a str>,
    category: Option<&'a str>,
    question: String,
    pictures: Vec<usize>,
    options: Vec<Choice<'a>>,
    references: &'a [String],
    prediction: &'a Prediction,
    sources: Vec<Vec<&'a Passage>>,
    verdict: &'static str,
    scores: Vec<(&'static str, String)>,
    baseline: Option<BaselineAnswer<'a>>,
}

#[derive(Serialize)]
struct Choice<'a> {
    letter: char,
    text: &'a str,
    is_right: bool,
    is_chosen: bool,
    probability: Option<String>,
}

#[derive(Serialize)]
struct BaselineAnswer<'a> {
    answer: &'a str,
    verdict: &'static str,
    /// `fixed`, `broken` or nothing.
    change: &'static str,
}

pub(super) fn listing<'a>(
    sheet: &Sheet<'a>,
    baseline: Option<&Sheet<'a>>,
    most: usize,
    on_event: OnEvent,
) -> Result<Listing<'a>, Error> {
    let all: Vec<usize> = sheet.record.rows().collect();
    let count = all.len().min(most);
    let rows: Vec<usize> = (0..count).map(|step| all[step * all.len() / count]).collect();

    let mut thumbnails_by_row = HashMap::new();
    let progress = |done| Event::Progress { step: "Writing the report", done, total: count };
    on_event(progress(0));
    visit(
        sheet.record.dataset,
        &rows,
        std::thread::available_parallelism().unwrap_or(NonZero::<usize>::MIN),
        |row, pictures| thumbnails(sheet.sample(row), sheet.prediction(row), pictures),
        |row, thumbnails| {
            thumbnails_by_row.insert(row, thumbnails);
            on_event(progress(thumbnails_by_row.len()));
            Ok(())
        },
    )?;

    let mut listing = Listing { cards: Vec::new(), pictures: Vec::new() };
    let mut numbers = HashMap::new();
    for row in rows {
        let mut card = card(sheet, baseline, row);
        for jpeg in thumbnails_by_row.remove(&row).unwrap_or_default() {
            card.pictures.push(*numbers.entry(blake3::hash(&jpeg)).or_insert_with(|| {
                let url = format!("data:image/jpeg;base64,{}", BASE64_STANDARD.encode(jpeg));
                listing.pictures.push(url);
                listing.pictures.len() - 1
            }));
        }
        listing.cards.push(card);
    }
    Ok(listing)
}

fn card<'a>(sheet: &Sheet<'a>, baseline: Option<&Sheet<'a>>, row: usize) -> Card<'a> {
    let (sample, prediction) = (sheet.sample(row), sheet.prediction(row));
    let right = sample.right_options();
    let options = sample.options.iter().enumerate().map(|(index, text)| Choice {
        letter: option_letter(index),
        text,
        is_right: right.contains(&index),
        is_chosen: prediction.choices.contains(&option_letter(index)),
        probability: prediction.probabilities.get(index).map(|p| format!("{:.0}%", p * 100.0)),
    });
    let scores = ["rouge_l", "meteor", "semscore", "gpt_score"]
        .into_iter()
        .filter_map(|name| Some((name, format_score(name, sheet.columns.get(name)?.value(row)?))));
    let baseline = baseline.filter(|baseline| baseline.record.predictions[row].is_some());
    Card {
        task: sample.task.as_deref(),
        category: sample.category.as_deref(),
        question: sample.full_question(),
        pictures: Vec::new(),
        options: options.collect(),
        references: if sample.options.is_empty() { &sample.answers } else { &[] },
        prediction,
        sources: Passage::by_section(&prediction.passages),
        verdict: verdict(sheet, row),
        scores: scores.collect(),
        baseline: baseline.map(|baseline| BaselineAnswer {
            answer: &baseline.prediction(row).answer,
            verdict: verdict(baseline, row),
            change: match (baseline.is_right(row), sheet.is_right(row)) {
                (Some(false), Some(true)) => "fixed",
                (Some(true), Some(false)) => "broken",
                _ => "",
            },
        }),
    }
}

fn verdict(sheet: &Sheet, row: usize) -> &'static str {
    let prediction = sheet.prediction(row);
    match sheet.is_right(row) {
        _ if prediction.has_failed() => "failed",
        _ if prediction.choices.is_empty() && !sheet.sample(row).options.is_empty() => "unreadable",
        Some(true) => "right",
        Some(false) => "wrong",
        None => "unscored",
    }
}

/// A sample whose pictures cannot be read is listed without them.
fn thumbnails(sample: &Sample, prediction: &Prediction, pictures: &Pictures) -> Vec<Vec<u8>> {
    let images = pictures.decode().unwrap_or_default();
    let of_image = |(index, image)| {
        let evidence =
            prediction.observations.iter().filter(|seen| seen.cited && seen.image == index);
        thumbnail(
            image,
            if index == 0 { &sample.regions[..] } else { &[] },
            evidence.cloned().collect(),
        )
    };
    let clip = sample.video.as_ref().and_then(|path| Video::open(path).ok());
    let frames = clip.iter().flat_map(|clip| clip.frames(&clip.evenly(CLIP_FRAMES))).flatten();
    let frames = frames.flat_map(|frame| thumbnail(&frame, &[], Vec::new()));
    images.iter().enumerate().flat_map(of_image).chain(frames).collect()
}

fn thumbnail(
    image: &Image,
    regions: &[Region],
    mut evidence: Vec<Observation>,
) -> ImageResult<Vec<u8>> {
    let pixels = RgbImage::from_raw(image.width(), image.height(), image.rgb().to_vec());
    let mut picture = DynamicImage::from(pixels.expect("an Image has three bytes for each pixel"));
    if image.width().max(image.height()) > THUMBNAIL_EDGE {
        picture = picture.thumbnail(THUMBNAIL_EDGE, THUMBNAIL_EDGE);
    }
    // Boxes are drawn after shrinking, which would make their lines too faint to see.
    let (width, mut pixels) = (picture.width(), picture.into_rgb8());
    let scale = f64::from(width) / f64::from(image.width());
    for &region in regions {
        Region::from(<[f64; 4]>::from(region).map(|length| length * scale))
            .outline(&mut pixels, width);
    }
    for bounds in evidence.iter_mut().filter_map(|seen| seen.bounds.as_mut()) {
        *bounds = <[f32; 4]>::from(*bounds).map(|edge| edge * scale as f32).into();
    }
    let small = Image::from_rgb(width, pixels.height(), pixels.to_vec())
        .expect("it is no larger than an Image");
    pixels.copy_from_slice(road_scene::draw(&small, &evidence).rgb());
    let mut jpeg = Vec::new();
    let encoder = JpegEncoder::new_with_quality(&mut jpeg, THUMBNAIL_QUALITY);
    DynamicImage::from(pixels).write_with_encoder(encoder)?;
    Ok(jpeg)
}
