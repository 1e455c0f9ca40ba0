//! A PDF's text and its pages' pixels, from Poppler.

use std::collections::BTreeMap;
use std::path::Path;

use image::{ImageFormat, RgbImage};
use rustc_hash::FxHashMap;

use super::geometry::{Page, Rect, Text};
use super::program::{PDFTOHTML, PDFTOPPM, PDFTOTEXT};
use super::{direction, lines};
use crate::error::Unreadable;
use crate::read::xml::{self, Xml};

const MAX_PAGES: usize = 5000;
/// Places come as whole numbers, so the page is enlarged by as much as Poppler allows.
const ZOOM: f32 = 3.0;

/// The text that a PDF holds for one page.
pub(super) struct Layer {
    pub page: Page,
    /// The family that most of it is set in.
    pub font: String,
    /// Whether most of it does not run from left to right. Its places are then wrong.
    pub is_turned: bool,
}

pub(super) fn text(pdf: &Path) -> Result<Vec<Layer>, Unreadable> {
    let (zoom, last) = (ZOOM.to_string(), (MAX_PAGES + 1).to_string());
    let output = PDFTOHTML
        .run(&[&"-xml", &"-i", &"-hidden", &"-stdout", &"-zoom", &zoom, &"-l", &last, &pdf])
        .map_err(|error| match error {
            Unreadable::Program { message, .. } if message.contains("password") => {
                Unreadable::Encrypted
            }
            Unreadable::Program { message, .. } if message.contains("Permission Error") => {
                Unreadable::CopyingForbidden
            }
            Unreadable::Program { message, .. } if message.contains("Syntax") => {
                Unreadable::Damaged(message)
            }
            other => other,
        })?;

    let (mut layers, mut fonts) = (Vec::new(), FxHashMap::<Option<u32>, (f32, String)>::default());
    let (mut page, mut pieces) = (Page::default(), Vec::new());
    let (mut piece, mut in_bold) = (None::<(Text, Option<u32>)>, false);
    xml::walk(&String::from_utf8_lossy(&output), |event| match event {
        Xml::Open(name, attributes) => {
            let points = |name| attributes.parse::<f32>(name).unwrap_or(0.0) / ZOOM;
            match name {
                "page" => page = Page::blank(points("width"), points("height")),
                "fontspec" => {
                    // A subset of a font has a tag before its name.
                    let name = attributes.get("family").unwrap_or_default();
                    let family = name.rsplit('+').next().unwrap_or_default().to_owned();
                    fonts.insert(attributes.parse("id"), (points("size"), family));
                }
                "text" => {
                    let rect = Rect::sized(
                        points("left"),
                        points("top"),
                        points("width"),
                        points("height"),
                    );
                    let font = attributes.parse("font");
                    let size = fonts.get(&font).map_or(rect.height(), |&(size, _)| size);
                    piece = Some((Text { rect, text: String::new(), size, bold: true }, font));
                }
                "b" => in_bold = true,
                _ => {}
            }
        }
        Xml::Text(text) => {
            if let Some((piece, _)) = &mut piece {
                piece.text.push_str(text);
                piece.bold &= in_bold || !text.contains(char::is_alphanumeric);
            }
        }
        Xml::Close("b") => in_bold = false,
        Xml::Close("text") => pieces.extend(piece.take()),
        Xml::Close("page") => {
            let (mut by_font, mut balance) = (BTreeMap::<&str, usize>::new(), 0);
            for (Text { text, rect, .. }, font) in &pieces {
                let length = text.trim().len();
                *by_font.entry(fonts.get(font).map_or("", |(_, family)| family)).or_default() +=
                    length;
                balance += length as isize * if rect.width() > 0.0 { 1 } else { -1 };
            }
            let font = by_font
                .into_iter()
                .max_by_key(|&(_, length)| length)
                .unwrap_or_default()
                .0
                .to_owned();
            for piece in lines::without_overprints(pieces.drain(..).map(|(piece, _)| piece)) {
                lines::push(&mut page.lines, piece);
            }
            layers.push(Layer { page: std::mem::take(&mut page), font, is_turned: balance < 0 });
        }
        Xml::Close(_) => {}
    })?;
    if layers.len() > MAX_PAGES {
        return Err(Unreadable::PastLimit(format!("it has over {MAX_PAGES} pages")));
    }
    Ok(layers)
}

/// A page whose text lies on its side or upside down, set upright. Its type has no sizes.
pub(super) fn turned_text(pdf: &Path, number: usize, shown: &Page) -> Result<Page, Unreadable> {
    let number = number.to_string();
    let output = PDFTOTEXT.run(&[&"-bbox-layout", &"-f", &number, &"-l", &number, &pdf, &"-"])?;
    let (mut lines, mut word) = (Vec::<Vec<Text>>::new(), None::<Text>);
    xml::walk(&String::from_utf8_lossy(&output), |event| match event {
        Xml::Open("line", _) => lines.push(Vec::new()),
        Xml::Open("word", attributes) => {
            let [left, top, right, bottom] =
                ["xMin", "yMin", "xMax", "yMax"].map(|name| attributes.parse(name).unwrap_or(0.0));
            word = Some(Text { rect: Rect { left, top, right, bottom }, ..Text::default() });
        }
        Xml::Text(text) => word.iter_mut().for_each(|word| word.text.push_str(text)),
        Xml::Close("word") => {
            lines.last_mut().into_iter().for_each(|line| line.extend(word.take()))
        }
        _ => {}
    })?;
    Ok(direction::upright(Page::blank(shown.width, shown.height), lines))
}

/// A page, counted from 1, without a reader's highlights and with this many pixels on its longer side.
pub(super) fn pixels(pdf: &Path, page: usize, side: u32) -> Result<RgbImage, Unreadable> {
    let (page, side) = (page.to_string(), side.to_string());
    let output = PDFTOPPM.run(&[
        &"-hide-annotations",
        &"-f",
        &page,
        &"-l",
        &page,
        &"-scale-to",
        &side,
        &pdf,
    ])?;
    let image = image::load_from_memory_with_format(&output, ImageFormat::Pnm);
    Ok(image.map_err(|error| Unreadable::Damaged(error.to_string()))?.into_rgb8())
}
