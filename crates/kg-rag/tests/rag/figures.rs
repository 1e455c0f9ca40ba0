use std::io::Cursor;

use image::{ImageFormat, Rgb, RgbImage};
use kg_rag::{Found, Index, Query, SearchOptions};
use vlm_api::Image;

use crate::fakes::{BagOfWords, Folder, add};

/// A red ring around nine squares, of which the bits of a number derived from `kind` are black.
pub(crate) fn sign(kind: u32) -> RgbImage {
    let squares = 0b0_1001_0010 ^ (kind * 37);
    RgbImage::from_fn(60, 60, |x, y| {
        let is_black = (15..45).contains(&x)
            && (15..45).contains(&y)
            && squares >> ((x - 15) / 10 + (y - 15) / 10 * 3) & 1 == 1;
        match (x as f32 - 29.5).hypot(y as f32 - 29.5) {
            23.0..30.0 => Rgb([220, 20, 30]),
            _ if is_black => Rgb([0; 3]),
            _ => Rgb([255; 3]),
        }
    })
}

pub(crate) fn png(picture: &RgbImage) -> Vec<u8> {
    let mut bytes = Cursor::new(Vec::new());
    picture.write_to(&mut bytes, ImageFormat::Png).unwrap();
    bytes.into_inner()
}

/// The sign askew and in dim, blue light, off the middle of a patchy scene.
pub(crate) fn photo_of(sign: &RgbImage) -> Image {
    let photo = RgbImage::from_fn(400, 300, |x, y| {
        let (across, down) = (x as f32 - 280.0, y as f32 - 110.0);
        let depth = 1.6 + across * 0.002;
        let (u, v) = ((across + 0.1 * down) / depth * 1.1, (down - 0.06 * across) / depth);
        let patch = ((x / 23 * 7 + y / 17 * 13) % 11 * 12) as u8;
        let [red, green, blue] = match u.hypot(v) < 29.0 {
            true => sign[((u + 30.0) as u32, (v + 30.0) as u32)].0,
            false => [60 + patch, 90 + patch, 70 + patch / 2],
        };
        Rgb([red / 2 + 10, green / 2 + 15, blue / 3 * 2 + 20])
    });
    Image::from_rgb(400, 300, photo.into_raw()).unwrap()
}

pub(crate) fn recognise(index: &Index, photo: Image) -> Found {
    let mut query = Query::new("What does this mean?");
    query.images.push(photo);
    index.search(&query, &BagOfWords::default(), &SearchOptions::default()).unwrap()
}

pub(crate) const ANIMALS: [&str; 6] = ["badgers", "horses", "geese", "otters", "camels", "llamas"];

pub(crate) fn book_of_signs() -> Folder {
    let section = |animal| {
        format!(
            "# About {animal}\n\n![]({animal}.png)\n\nNo {animal}\n\nThe fine is one {animal} token.\n\n"
        )
    };
    let folder = Folder::with(&[("signs.md", &ANIMALS.map(section).concat())]);
    for (kind, animal) in (0..).zip(ANIMALS) {
        folder.write(&format!("{animal}.png"), png(&sign(kind)));
    }
    folder
}

#[test]
fn a_photograph_of_a_sign_finds_its_figure_and_its_rule() {
    let index = book_of_signs().indexed();
    for (kind, animal) in (0..).zip(ANIMALS) {
        let found = recognise(&index, photo_of(&sign(kind)));
        assert_eq!(found.figures[0].path, format!("{animal}.png"));
        assert!(
            found.passages[0].text.contains(&format!("one {animal} token")),
            "{:?}",
            found.passages
        );
    }
}

#[test]
fn a_photograph_without_a_sign_finds_nothing() {
    let index = book_of_signs().indexed();
    let tiny = Image::from_rgb(1, 1, vec![0; 3]).unwrap();
    for photo in [photo_of(&RgbImage::from_pixel(60, 60, Rgb([90; 3]))), tiny] {
        assert_eq!(recognise(&index, photo), Found::default());
    }
}

#[test]
fn a_changed_picture_redoes_its_document_and_a_damaged_one_is_named() {
    let folder = book_of_signs();
    let mut index = folder.indexed();
    assert_eq!(add(&mut index, &folder.docs()).unchanged, ["signs.md"]);

    folder.write("geese.png", png(&sign(9)));
    folder.write("otters.png", "not a picture");
    assert_eq!(index.check().unwrap(), ["signs.md"]);
    let report = add(&mut index, &folder.docs());
    assert!(
        report.updated == ["signs.md"] && report.warnings[0].contains("otters.png"),
        "{report:?}"
    );
    assert_eq!(recognise(&index, photo_of(&sign(9))).figures[0].caption, "No geese");
}
