//! A PDF's text and its pages' pixels, from Poppler.

use std::path::Path;

use image::{ImageFormat, RgbImage};
use rustc_hash::FxHashMap;

use super::geometry::{Page, Rect, Text};
use super::lines;
use super::program::{PDFTOHTML, PDFTOPPM};
use crate::error::Unreadable;
use crate::read::xml::{self, Xml};

const MAX_PAGES: usize = 5000;
/// Places come as whole numbers, so the page is enlarged by as much as Poppler allows.
const ZOOM: f32 = 3.0;

pub(super) fn text(pdf: &Path) -> Result<Vec<Page>, Unreadable> {
    let (zoom, last) = (ZOOM.to_string(), (MAX_PAGES + 1).to_string());
    let output = PDFTOHTML
        .run(&[&"-xml", &"-i", &"-hidden", &"-stdout", &"-zoom", &zoom, &"-l", &last, &pdf])
        .map_err(|error| match error {
            Unreadable::Program { message, .. } if message.contains("password") => {
                Unreadable::Encrypted
            }
            Unreadable::Program { message, .. } if message.contains("Syntax") => {
                Unreadable::Damaged(message)
            }
            other => other,
        })?;

    let (mut pages, mut sizes) = (Vec::<Page>::new(), FxHashMap::default());
    let (mut piece, mut in_bold) = (None::<Text>, false);
    xml::walk(&String::from_utf8_lossy(&output), |event| match event {
        Xml::Open(name, attributes) => {
            let points = |name| attributes.parse::<f32>(name).unwrap_or(0.0) / ZOOM;
            match name {
                "page" => pages.push(Page {
                    width: points("width"),
                    height: points("height"),
                    lines: vec![],
                }),
                "fontspec" => _ = sizes.insert(attributes.parse::<u32>("id"), points("size")),
                "text" => {
                    let rect = Rect::sized(
                        points("left"),
                        points("top"),
                        points("width"),
                        points("height"),
                    );
                    let size =
                        sizes.get(&attributes.parse("font")).copied().unwrap_or(rect.height());
                    piece = Some(Text { rect, text: String::new(), size, bold: true });
                }
                "b" => in_bold = true,
                _ => {}
            }
        }
        Xml::Text(text) => {
            if let Some(piece) = &mut piece {
                piece.text.push_str(text);
                piece.bold &= in_bold || !text.contains(char::is_alphanumeric);
            }
        }
        Xml::Close("b") => in_bold = false,
        Xml::Close("text") => {
            if let (Some(page), Some(piece)) = (pages.last_mut(), piece.take()) {
                lines::push(&mut page.lines, piece);
            }
        }
        Xml::Close(_) => {}
    })?;
    if pages.len() > MAX_PAGES {
        return Err(Unreadable::PastLimit(format!("it has over {MAX_PAGES} pages")));
    }
    Ok(pages)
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
