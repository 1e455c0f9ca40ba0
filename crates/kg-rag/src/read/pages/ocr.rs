//! The text of scanned pages, from Tesseract.

use std::io::Write;

use image::codecs::pnm::PnmEncoder;
use image::{DynamicImage, RgbImage};

use super::geometry::{Page, Rect, Text};
use super::lines;
use super::program::TESSERACT;
use crate::error::Unreadable;

/// A scan does not say how large its paper was, so it is taken for A4.
const LONGER_SIDE: f32 = 842.0;
/// Of 100. Less sure lines are what Tesseract makes of pictures.
const MIN_CONFIDENCE: f32 = 50.0;

pub(super) fn recognise(picture: RgbImage, language: &str) -> Result<Page, Unreadable> {
    let mut file = Vec::new();
    let grey = DynamicImage::from(picture).into_luma8();
    grey.write_with_encoder(PnmEncoder::new(&mut file)).map_err(std::io::Error::other)?;
    Ok(recognise_file(&file, language)?.pop().unwrap_or_default())
}

/// The pages of a picture file. It must be one, or Tesseract takes it for a list of files to open.
pub(super) fn recognise_file(bytes: &[u8], language: &str) -> Result<Vec<Page>, Unreadable> {
    let mut file = tempfile::NamedTempFile::new()?;
    file.write_all(bytes)?;
    // Mode 1 finds columns, and turns a page that lies on its side.
    let table =
        TESSERACT.run(&[&file.path(), &"stdout", &"-l", &language, &"--psm", &"1", &"tsv"])?;
    let table = String::from_utf8_lossy(&table);
    let rows: Vec<Row> = table.lines().filter_map(Row::parse).collect();

    let (mut pages, mut scale) = (Vec::<Page>::new(), 1.0);
    for group in rows.chunk_by(|_, next| next.level == Row::WORD) {
        let [line, words @ ..] = group else { continue };
        if line.level == Row::PAGE {
            scale = LONGER_SIDE / line.rect.width().max(line.rect.height());
            let paper = line.rect.scaled(scale);
            pages.push(Page { width: paper.width(), height: paper.height(), lines: Vec::new() });
        }
        let confidence: f32 = words.iter().map(|word| word.confidence).sum();
        if let Some(page) =
            pages.last_mut().filter(|_| confidence >= MIN_CONFIDENCE * words.len() as f32)
        {
            for word in words {
                let rect = Rect { top: line.rect.top, bottom: line.rect.bottom, ..word.rect }
                    .scaled(scale);
                let text = format!("{} ", word.text);
                lines::push(&mut page.lines, Text { rect, text, size: 0.0, bold: false });
            }
        }
    }
    Ok(pages)
}

struct Row<'a> {
    level: u8,
    rect: Rect,
    confidence: f32,
    text: &'a str,
}

impl<'a> Row<'a> {
    const PAGE: u8 = 1;
    const WORD: u8 = 5;

    fn parse(line: &'a str) -> Option<Self> {
        let cells: Vec<&str> = line.split('\t').collect();
        let [level, .., left, top, width, height, confidence, text] = cells[..] else {
            return None;
        };
        let number = |cell: &str| cell.parse::<f32>().ok();
        Some(Self {
            level: level.parse().ok()?,
            rect: Rect::sized(number(left)?, number(top)?, number(width)?, number(height)?),
            confidence: number(confidence)?,
            text,
        })
    }
}
