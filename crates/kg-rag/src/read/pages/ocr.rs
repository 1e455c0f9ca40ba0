//! The text of scanned pages, from Tesseract.

use std::io::Write;
use std::sync::Mutex;

use image::codecs::pnm::PnmEncoder;
use image::imageops::FilterType;
use image::{DynamicImage, RgbImage};

use super::direction;
use super::geometry::{Page, Rect, Text};
use super::program::TESSERACT;
use crate::error::Unreadable;

/// A scan does not say how large its paper was, so it is taken for A4.
const LONGER_SIDE: f32 = 842.0;
/// Of 100. Less sure lines are what Tesseract makes of pictures.
const MIN_CONFIDENCE: f32 = 50.0;
/// A page of at least so many words, read with less confidence than this, may not be upright.
const MIN_WORDS_TO_TURN: usize = 6;
const UPRIGHT_CONFIDENCE: f32 = 60.0;
/// A figure's lettering is too small for Tesseract until the figure is about this many pixels long.
const FIGURE_SIDE: u32 = 2160;

/// Tesseract, for one document.
pub(crate) struct Ocr<'a> {
    language: &'a str,
    /// Whether each run succeeded.
    runs: Mutex<Vec<bool>>,
}

impl<'a> Ocr<'a> {
    pub(crate) fn new(language: &'a str) -> Self {
        Self { language, runs: Mutex::default() }
    }

    /// Whether Tesseract is installed with the data for this language.
    pub(crate) fn is_available(&self) -> bool {
        let listed = TESSERACT.run(&[&"--list-langs"]).unwrap_or_default();
        self.language
            .split('+')
            .all(|wanted| String::from_utf8_lossy(&listed).lines().any(|line| line == wanted))
    }

    /// The language that the document was read in, if it needed one. Empty if Tesseract could not be had for it.
    pub(crate) fn outcome(&self) -> Option<String> {
        let runs = self.runs.lock().ok().filter(|runs| !runs.is_empty())?;
        let has_failed = runs.contains(&false) && !self.is_available();
        Some(if has_failed { String::new() } else { self.language.to_owned() })
    }
}

#[derive(Default)]
pub(super) struct Scan {
    pub page: Page,
    /// How many words Tesseract saw, and its mean confidence in them, of 100.
    words: usize,
    pub confidence: f32,
}

pub(super) fn recognise(picture: RgbImage, ocr: &Ocr) -> Result<Scan, Unreadable> {
    let read = |turns| -> Result<Scan, Unreadable> {
        let file = grey_file(direction::turned(picture.clone(), turns).into())?;
        let mut scan = recognise_file(&file, ocr)?.pop().unwrap_or_default();
        scan.page.turns = (scan.page.turns + turns) % 4;
        Ok(scan)
    };
    let first = read(0)?;
    // Tesseract finds a page's direction by itself only where there is much text.
    if first.confidence < UPRIGHT_CONFIDENCE && first.words >= MIN_WORDS_TO_TURN {
        for turns in [2, 1, 3] {
            let scan = read(turns)?;
            if scan.confidence >= UPRIGHT_CONFIDENCE && 2 * scan.words >= first.words {
                return Ok(scan);
            }
        }
    }
    Ok(first)
}

/// A word in a figure.
pub(crate) struct Lettered {
    pub text: String,
    /// Of 100.
    pub confidence: f32,
}

/// The lines of text in a figure's file. A line ends where a capital follows a wide gap, as another column begins.
pub(crate) fn recognise_lines(figure: &[u8], ocr: &Ocr) -> Result<Vec<Vec<Lettered>>, Unreadable> {
    let figure = image::load_from_memory(figure).map_err(std::io::Error::other)?;
    let enlarged = figure.resize(FIGURE_SIDE, FIGURE_SIDE, FilterType::CatmullRom);
    // Mode 6 reads across the figure, which keeps a label with its value.
    let table = tesseract(&grey_file(enlarged)?, ocr, "6")?;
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
fn tesseract(bytes: &[u8], ocr: &Ocr, mode: &str) -> Result<String, Unreadable> {
    let mut file = tempfile::NamedTempFile::new()?;
    file.write_all(bytes)?;
    // Naming `tsv` would need a file of settings that a user's own folder of languages lacks.
    let table = TESSERACT.run(&[
        &file.path(),
        &"stdout",
        &"-l",
        &ocr.language,
        &"--psm",
        &mode,
        &"-c",
        &"tessedit_create_tsv=1",
    ]);
    ocr.runs.lock().iter_mut().for_each(|runs| runs.push(table.is_ok()));
    Ok(String::from_utf8_lossy(&table?).into_owned())
}

/// The pages of a picture file.
pub(super) fn recognise_file(bytes: &[u8], ocr: &Ocr) -> Result<Vec<Scan>, Unreadable> {
    // Mode 1 finds columns, and reads a page that lies on its side.
    let table = tesseract(bytes, ocr, "1")?;
    let rows: Vec<Row> = table.lines().filter_map(Row::parse).collect();
    Ok(rows.chunk_by(|_, next| next.level != Row::PAGE).map(scan).collect())
}

/// `rows` start with the page's own.
fn scan(rows: &[Row]) -> Scan {
    let scale = LONGER_SIDE / rows[0].rect.width().max(rows[0].rect.height());
    let paper = rows[0].rect.scaled(scale);
    let is_word = |row: &&Row| row.level == Row::WORD && !row.text.trim().is_empty();
    let mean = |words: &[&Row]| {
        words.iter().map(|word| word.confidence).sum::<f32>() / words.len().max(1) as f32
    };
    let text = |word: &Row| Text {
        rect: word.rect.scaled(scale),
        text: word.text.to_owned(),
        ..Text::default()
    };

    let lines = rows.chunk_by(|_, next| next.level == Row::WORD);
    let mut lines: Vec<Vec<&Row>> =
        lines.map(|line| line.iter().filter(is_word).collect()).collect();
    let words = lines.concat();
    lines.retain(|line| mean(line) >= MIN_CONFIDENCE);
    let lines = lines.into_iter().map(|line| line.into_iter().map(text).collect()).collect();
    let page = direction::upright(Page::blank(paper.width(), paper.height()), lines);
    Scan { page, words: words.len(), confidence: mean(&words) }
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
