//! Documents that are laid out on pages: PDFs and scans. Poppler and Tesseract say where text
//! stands, and the modules here work out what it is.

mod direction;
mod garbled;
mod geometry;
mod ink;
mod justified;
mod layout;
mod lines;
mod ocr;
mod order;
mod poppler;
mod program;
mod tables;

use std::io::Write;
use std::path::Path;

use image::{ImageFormat, RgbImage, imageops};
use inner_loops::figures::Drawing;
use rayon::prelude::*;
use vlm_api::Image;

pub(crate) use ocr::{Lettered, Ocr, recognise_lines};
pub(crate) use program::Program;

use super::draft::Draft;
use super::{Content, Reading};
use crate::error::Unreadable;
use crate::words;
use geometry::{Page, Rect, Text};
use ink::Ink;
use layout::{Figure, Style};
use poppler::Layer;

/// A page's longer side in pixels, to find figures and to recognise text.
const DRAWING_SIDE: u32 = 1700;
const SCAN_SIDE: u32 = 3000;
/// A page with no more words than a stamp or a number, under a picture of this share of its
/// width and height, is a scan.
const MAX_STAMP_WORDS: usize = 12;
const MIN_SCAN_SHARE: f32 = 0.4;
/// So many letters that the text layer lacks are scanned text too, whatever else is on the page.
const MIN_STRAY_LETTERS: usize = 40;

#[derive(Default)]
struct Drawn {
    ink: Ink,
    figures: Vec<Figure>,
    /// Why the page is not read in full.
    fault: Option<Unreadable>,
}

pub(super) fn read_pdf(bytes: &[u8], reading: Reading) -> Result<Content, Unreadable> {
    // A copy under our own name cannot change meanwhile, nor be taken for a flag.
    let mut file = tempfile::NamedTempFile::new()?;
    file.write_all(bytes)?;
    let (pdf, ocr) = (file.path(), reading.ocr);
    let mut layers = poppler::text(pdf)?;
    let garbled = garbled::find(&layers, |index| {
        ocr::recognise(poppler::pixels(pdf, index + 1, SCAN_SIDE).ok()?, ocr).ok()
    });
    for (layer, _) in layers.iter_mut().zip(&garbled).filter(|(_, is_garbled)| **is_garbled) {
        (layer.page.lines, layer.is_turned) = (Vec::new(), false);
    }

    let (count, mut drawn) = (layers.len(), Vec::<Drawn>::new());
    for batch in layers.chunks_mut(4 * rayon::current_num_threads()) {
        (reading.on_progress)(drawn.len() as f64 / count as f64);
        let first = drawn.len() + 1;
        let look = |(index, layer)| {
            look_at(pdf, first + index, layer, ocr)
                .unwrap_or_else(|fault| Drawn { fault: Some(fault), ..Drawn::default() })
        };
        drawn.par_extend(batch.par_iter_mut().enumerate().map(look));
    }
    let pages: Vec<Page> = layers.into_iter().map(|layer| layer.page).collect();
    if pages.iter().all(|page| page.lines.is_empty()) {
        return Err(drawn.into_iter().find_map(|drawn| drawn.fault).unwrap_or(Unreadable::NoText));
    }
    Ok(write(pages, drawn))
}

pub(super) fn read_scan(bytes: &[u8], reading: Reading) -> Result<Content, Unreadable> {
    let picture =
        Image::decode(bytes, "in it").map_err(|error| Unreadable::Damaged(error.to_string()))?;
    let scans = if image::guess_format(bytes).is_ok_and(|format| format == ImageFormat::Tiff) {
        // It may have several pages.
        ocr::recognise_file(bytes, reading.ocr)?
    } else {
        vec![ocr::recognise(inner_loops::figures::pixels(&picture), reading.ocr)?]
    };
    let drawn = scans.iter().map(|_| Drawn::default()).collect();
    Ok(write(scans.into_iter().map(|scan| scan.page).collect(), drawn))
}

/// Finds what is drawn on a page, after recognising any text that it shows and its layer lacks.
fn look_at(pdf: &Path, number: usize, layer: &mut Layer, ocr: &Ocr) -> Result<Drawn, Unreadable> {
    let page = &mut layer.page;
    if layer.is_turned {
        *page = poppler::turned_text(pdf, number, page)?;
    }
    let mut pixels = direction::turned(poppler::pixels(pdf, number, DRAWING_SIDE)?, page.turns);
    let (mut ink, mut fault) = (ink::find(&pixels, page), None);
    let words: usize = page.lines.iter().map(|line| words::count(&line.text)).sum();
    let is_wide = |rect: Rect| {
        rect.width() * rect.height() > MIN_SCAN_SHARE.powi(2) * page.width * page.height
    };
    if words == 0 && ink.bounds.is_some()
        || words <= MAX_STAMP_WORDS && ink.bounds.is_some_and(is_wide)
        || ink.stray_letters >= MIN_STRAY_LETTERS
    {
        let large = direction::turned(poppler::pixels(pdf, number, SCAN_SIDE)?, page.turns);
        match ocr::recognise(large, ocr) {
            Ok(scan) if !scan.page.lines.is_empty() => {
                pixels = direction::turned(pixels, scan.page.turns);
                add_recognised(page, scan.page);
                ink = ink::find(&pixels, page);
            }
            scan => fault = scan.err(),
        }
    }
    let scale = pixels.width() as f32 / page.width;
    let figures =
        ink.figures.iter().map(|&rect| (rect, cut_out(&pixels, rect.scaled(scale)))).collect();
    Ok(Drawn { ink, figures, fault })
}

/// Where both have a line, the layer's is exact.
fn add_recognised(page: &mut Page, mut scan: Page) {
    page.turn(scan.turns);
    scan.lines.iter_mut().for_each(|line| line.rect = line.rect.scaled(page.width / scan.width));
    scan.lines.retain(|Text { rect, .. }| {
        let level = page.lines.iter().filter(|line| line.rect.is_level_with(*rect));
        level.map(|line| line.rect.shared_width(*rect).max(0.0)).sum::<f32>() < 0.5 * rect.width()
    });
    page.lines.extend(scan.lines);
}

fn cut_out(pixels: &RgbImage, rect: Rect) -> Drawing {
    let [left, top, width, height] =
        [rect.left, rect.top, rect.width(), rect.height()].map(|length| length.round() as u32);
    Drawing::new(imageops::crop_imm(pixels, left, top, width, height).to_image())
}

fn write(mut pages: Vec<Page>, drawn: Vec<Drawn>) -> Content {
    lines::drop_running_text(&mut pages);
    let (style, mut draft) = (Style::of(&pages), Draft::default());
    for (number, (page, drawn)) in (1..).zip(pages.into_iter().zip(drawn)) {
        draft.page = Some(number);
        let Drawn { ink, figures, fault } = drawn;
        draft
            .warnings
            .extend(fault.map(|cause| format!("page {number} is not read in full: {cause}")));
        style.write(page.lines, &ink, figures, &mut draft);
    }
    draft.finish()
}
