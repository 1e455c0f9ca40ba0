//! The text of scanned pages, from Tesseract.

use std::io::Write;

use image::codecs::pnm::PnmEncoder;
use image::imageops::FilterType;
use image::{DynamicImage, RgbImage};

use super::geometry::{Page, Rect, Text};
use super::lines;
use super::program::TESSERACT;
use crate::error::Unreadable;

/// A scan does not say how large its paper was, so it is taken for A4.
const LONGER_SIDE: f32 = 842.0;
/// Of 100. Less sure lines are what Tesseract makes of pictures.
const MIN_CONFIDENCE: f32 = 50.0;
/// A figure's lettering is too small for Tesseract until the figure is about this many pixels long.
const FIGURE_SIDE: u32 = 2160;

pub(super) fn recognise(picture: RgbImage, language: &str) -> Result<Page, Unreadable> {
    Ok(recognise_file(&grey_file(picture.into())?, language)?.pop().unwrap_or_default())
}

/// A word in a figure.
pub(crate) struct Lettered {
    pub text: String,
    /// Of 100.
    pub confidence: f32,
}

/// The lines of text in a figure's file. A line ends where a capital follows a wide gap, as another column begins.
pub(crate) fn recognise_lines(
    figure: &[u8],
    language: &str,
) -> Result<Vec<Vec<Lettered>>, Unreadable> {
    let figure = image::load_from_memory(figure).map_err(std::io::Error::other)?;
    let enlarged = figure.resize(FIGURE_SIDE, FIGURE_SIDE, FilterType::CatmullRom);
    // Mode 6 reads across the figure, which keeps a label with its value.
    let table = tesseract(&grey_file(enlarged)?, language, "6")?;
    let rows: Vec<Row> = table.lines().filter_map(Row::parse).collect();
    let goes_on = |word: &Row, next: &Row| {
        let is_apart = next.rect.left - word.rect.right > 2.0 * word.rect.height();
        (word.level, next.level) == (Row::WORD, Row::WORD)
            && !(is_apart && next.text.starts_with(char::is_uppercase))
    };
    let word = |row: &Row| Lettered { text: row.text.to_owned(), confidence: row.confidence };
    let lines = rows.chunk_by(goes_on).filter(|line| line[0].level == Row::WORD);
    Ok(lines.map(|line| line.iter().map(word).collect()).collect())
}

fn grey_file(picture: DynamicImage) -> Result<Vec<u8>, Unreadable> {
    let mut file = Vec::new();
    picture
        .into_luma8()
        .write_with_encoder(PnmEncoder::new(&mut file))
        .map_err(std::io::Error::other)?;
    Ok(file)
}

/// Tesseract's table of words. `bytes` must be a picture, or it takes them for a list of files to open.
fn tesseract(bytes: &[u8], language: &str, mode: &str) -> Result<String, Unreadable> {
    let mut file = tempfile::NamedTempFile::new()?;
    file.write_all(bytes)?;
    let table =
        TESSERACT.run(&[&file.path(), &"stdout", &"-l", &language, &"--psm", &mode, &"tsv"])?;
    Ok(String::from_utf8_lossy(&table).into_owned())
}

/// The pages of a picture file.
pub(super) fn recognise_file(bytes: &[u8], language: &str) -> Result<Vec<Page>, Unreadable> {
    // Mode 1 finds columns, and turns a page that lies on its side.
    let table = tesseract(bytes, language, "1")?;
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
