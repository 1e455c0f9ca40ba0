//! A document's text, for uses other than an index.

use std::path::{Path, PathBuf};

use crate::error::{DocumentError, Unreadable};
use crate::read::{self, Format, Kind, Ocr, PictureSource, Reading};
use crate::update::Links;

/// A heading, a paragraph, an item of a list or a row of a table.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Paragraph {
    /// The text without markup.
    pub text: String,
    /// The text as the document has it, with a list's own numbers.
    pub source: String,
    /// The page, counted from 1, in a document that has pages.
    pub page: Option<u32>,
    /// Whether it is a heading.
    pub is_heading: bool,
    /// How deep it is in a list, or 0 outside one.
    pub depth: usize,
    /// The files of the pictures that stand with it.
    pub pictures: Vec<Vec<u8>>,
}

/// Reads a document of any format that an [`Index`](crate::Index) takes, in reading order. Scans are read as English.
///
/// Linked pictures are read only from the folders `within`.
///
/// ```
/// # let folder = tempfile::tempdir()?;
/// # let path = folder.path().join("rules.md");
/// std::fs::write(&path, "# Bends\n\nNever *overtake* here.")?;
/// assert_eq!(kg_rag::paragraphs(&path, &[])?[1].text, "Never overtake here.");
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub fn paragraphs(
    path: impl AsRef<Path>,
    within: &[PathBuf],
) -> Result<Vec<Paragraph>, DocumentError> {
    let path = path.as_ref();
    let parse = || {
        let format = Format::of(path).ok_or(Unreadable::Format)?;
        format
            .parse(&read::file(path)?, Reading { ocr: &Ocr::new("eng"), on_progress: &mut |_| {} })
    };
    let content = parse().map_err(|cause| DocumentError::new(path, cause))?;
    let paragraphs = content.blocks.into_iter().map(|block| Paragraph {
        text: block.prose.text().to_owned(),
        source: content.source[block.span].to_owned(),
        page: block.page,
        is_heading: matches!(block.kind, Kind::Heading { .. }),
        depth: if let Kind::Text { depth } = block.kind { depth } else { 0 },
        pictures: (block.pictures.into_iter())
            .filter_map(|picture| match picture.source {
                PictureSource::Address(address) => {
                    Links { document: path, within }.read(&address).ok().flatten()
                }
                PictureSource::Embedded(drawing) => Some(drawing.jpeg),
            })
            .collect(),
    });
    Ok(paragraphs.collect())
}
