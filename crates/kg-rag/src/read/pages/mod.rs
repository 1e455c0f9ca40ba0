//! Documents that are laid out on pages: PDFs and scans. Poppler and Tesseract say where text
//! stands, and the modules here work out what it is.

mod geometry;
mod ink;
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
use rayon::prelude::*;
use vlm_api::Image;

pub(crate) use ocr::{Lettered, recognise_lines};
pub(crate) use program::Program;

use super::draft::Draft;
use super::{Content, Reading};
use crate::error::Unreadable;
use crate::figures::Drawing;
use crate::words;
use geometry::{Page, Rect};
use ink::Ink;
use layout::{Figure, Style};

/// A page's longer side in pixels, to find figures and to recognise text.
const DRAWING_SIDE: u32 = 1700;
const SCAN_SIDE: u32 = 3000;
/// A page with no more words than a stamp or a number, under a picture of this share of its
/// width and height, is a scan.
const MAX_STAMP_WORDS: usize = 12;
const MIN_SCAN_SHARE: f32 = 0.4;

#[derive(Default)]
struct Drawn {
    ink: Ink,
    figures: Vec<Figure>,
}

pub(super) fn read_pdf(bytes: &[u8], reading: Reading) -> Result<Content, Unreadable> {
    // A copy under our own name cannot change meanwhile, nor be taken for a flag.
    let mut file = tempfile::NamedTempFile::new()?;
    file.write_all(bytes)?;
    let mut pages = poppler::text(file.path())?;

    let (count, mut drawn) = (pages.len(), Vec::new());
    for batch in pages.chunks_mut(4 * rayon::current_num_threads()) {
        (reading.on_progress)(drawn.len() as f64 / count as f64);
        let (first, language) = (drawn.len() + 1, reading.ocr_language);
        let look = |(index, page)| look_at(file.path(), first + index, page, language);
        drawn.par_extend(batch.par_iter_mut().enumerate().map(look));
    }
    if pages.iter().all(|page| page.lines.is_empty()) {
        return Err(drawn.into_iter().find_map(Result::err).unwrap_or(Unreadable::NoText));
    }
    Ok(write(pages, drawn))
}

pub(super) fn read_scan(bytes: &[u8], reading: Reading) -> Result<Content, Unreadable> {
    let picture =
        Image::decode(bytes, "in it").map_err(|error| Unreadable::Damaged(error.to_string()))?;
    let pages = if image::guess_format(bytes).is_ok_and(|format| format == ImageFormat::Tiff) {
        // It may have several pages.
        ocr::recognise_file(bytes, reading.ocr_language)?
    } else {
        vec![ocr::recognise(crate::figures::pixels(&picture), reading.ocr_language)?]
    };
    let drawn = pages.iter().map(|_| Ok(Drawn::default())).collect();
    Ok(write(pages, drawn))
}

/// Finds what is drawn on a page, after recognising its text if it is a scan.
fn look_at(
    pdf: &Path,
    number: usize,
    page: &mut Page,
    language: &str,
) -> Result<Drawn, Unreadable> {
    let pixels = poppler::pixels(pdf, number, DRAWING_SIDE)?;
    let mut ink = ink::find(&pixels, page);
    let words: usize = page.lines.iter().map(|line| words::count(&line.text)).sum();
    let is_wide = |rect: Rect| {
        rect.width() * rect.height() > MIN_SCAN_SHARE.powi(2) * page.width * page.height
    };
    if words == 0 && ink.bounds.is_some()
        || words <= MAX_STAMP_WORDS && ink.bounds.is_some_and(is_wide)
    {
        let scan = ocr::recognise(poppler::pixels(pdf, number, SCAN_SIDE)?, language)?;
        if scan.lines.len() > page.lines.len() {
            *page = scan;
            ink = ink::find(&pixels, page);
        }
    }
    let scale = pixels.width() as f32 / page.width;
    let figures =
        ink.figures.iter().map(|&rect| (rect, cut_out(&pixels, rect.scaled(scale)))).collect();
    Ok(Drawn { ink, figures })
}

fn cut_out(pixels: &RgbImage, rect: Rect) -> Drawing {
    let [left, top, width, height] =
        [rect.left, rect.top, rect.width(), rect.height()].map(|length| length.round() as u32);
    Drawing::new(imageops::crop_imm(pixels, left, top, width, height).to_image())
}

fn write(mut pages: Vec<Page>, drawn: Vec<Result<Drawn, Unreadable>>) -> Content {
    lines::drop_running_text(&mut pages);
    let (style, mut draft) = (Style::of(&pages), Draft::default());
    for (number, (page, drawn)) in (1..).zip(pages.into_iter().zip(drawn)) {
        draft.page = Some(number);
        let Drawn { ink, figures } = drawn.unwrap_or_else(|cause| {
            draft.warnings.push(format!("page {number} is not read in full: {cause}"));
            Drawn::default()
        });
        style.write(page.lines, &ink, figures, &mut draft);
    }
    draft.finish()
}
