//! Picture files, as cameras and editors write them and as transfers damage them.

use std::io::Cursor;
use std::path::Path;

use image::codecs::png::PngEncoder;
use image::{DynamicImage, ExtendedColorType, ImageEncoder, ImageFormat, Rgb, RgbImage, RgbaImage};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use vlm_api::Image;

fn encode(image: impl Into<DynamicImage>, format: ImageFormat) -> Vec<u8> {
    let mut bytes = Cursor::new(Vec::new());
    image.into().write_to(&mut bytes, format).unwrap();
    bytes.into_inner()
}

fn pattern() -> RgbImage {
    RgbImage::from_fn(40, 30, |x, y| Rgb([(x * y) as u8, (7 * x) as u8, (9 * y) as u8]))
}

fn formats() -> impl Strategy<Value = ImageFormat> {
    use ImageFormat::*;
    prop::sample::select(vec![Jpeg, Png, WebP, Gif, Bmp, Tiff])
}

#[test]
fn exif_rotation_is_applied() {
    // A big-endian TIFF header, and one tag: orientation 6, to be turned clockwise.
    let exif = b"MM\0*\0\0\0\x08\0\x01\x01\x12\0\x03\0\0\0\x01\0\x06\0\0\0\0\0\0";
    let mut bytes = Vec::new();
    let mut encoder = PngEncoder::new(&mut bytes);
    encoder.set_exif_metadata(exif.to_vec()).unwrap();
    encoder.write_image(&[10, 20], 2, 1, ExtendedColorType::L8).unwrap();
    let image = Image::decode(&bytes, "turned").unwrap();
    assert_eq!((image.width(), image.height(), image.rgb()), (1, 2, &[10, 10, 10, 20, 20, 20][..]));
}

#[test]
fn transparency_becomes_white() {
    let picture =
        RgbaImage::from_raw(3, 1, vec![9, 9, 9, 0, 0, 100, 255, 51, 9, 9, 9, 255]).unwrap();
    let image = Image::decode(&encode(picture, ImageFormat::Png), "clear").unwrap();
    assert_eq!(image.rgb(), [255, 255, 255, 204, 224, 255, 9, 9, 9]);
}

#[test]
fn deep_colour_keeps_its_high_byte() {
    let picture = image::ImageBuffer::<Rgb<u16>, _>::from_raw(1, 1, vec![0x00FF, 0x12F0, 0xFF00]);
    let image = Image::decode(&encode(picture.unwrap(), ImageFormat::Png), "deep").unwrap();
    assert_eq!(image.rgb(), [0x00, 0x12, 0xFF]);
}

#[test]
fn a_jpeg_may_carry_more_after_its_end_but_a_thumbnail_is_not_its_end() {
    let jpeg = encode(pattern(), ImageFormat::Jpeg);
    assert!(Image::decode(&[&jpeg[..], b"a phone's motion clip"].concat(), "live").is_ok());

    let thumbnail = b"\xFF\xE9\0\x06\xFF\xD8\xFF\xD9";
    let cut = [&jpeg[..2], thumbnail, &jpeg[2..jpeg.len() - 100]].concat();
    assert!(Image::decode(&cut, "cut").unwrap_err().to_string().contains("cut off"));
}

#[test]
fn a_jpeg_without_its_end_marker_is_read_if_every_pixel_is_there() {
    let jpeg = encode(pattern(), ImageFormat::Jpeg);
    let expected = Image::decode(&jpeg, "whole").unwrap();
    for padding in [&[][..], &[0; 500], &[0xFF; 500]] {
        let unended = [&jpeg[..jpeg.len() - 2], padding].concat();
        assert!(Image::decode(&unended, "unended").unwrap().rgb() == expected.rgb());
        let cut = [&jpeg[..jpeg.len() - 60], padding].concat();
        assert!(Image::decode(&cut, "cut").unwrap_err().to_string().contains("cut off"));
    }
}

#[test]
fn a_format_that_is_not_read_is_named_with_the_remedy() {
    for (start, format) in [
        (b"\0\0\0\x18ftypheic", "HEIC"),
        (b"\0\0\0\x1cftypavif", "AVIF"),
        (b"\0\0\0\x0cJXL \r\n\x87\n", "JPEG XL"),
    ] {
        let message = Image::decode(start, "photo.jpg").unwrap_err().to_string();
        assert!(message.contains(format) && message.contains("save it as JPEG"), "{message}");
    }
}

#[test]
fn the_pictures_of_one_question_are_limited_together() {
    let picture = Image::from_rgb(4000, 3000, vec![0; 36_000_000]).unwrap();
    let endless = std::iter::repeat_with(|| Ok::<_, vlm_api::ImageError>(picture.clone()));
    assert_eq!(Image::all(endless.take(20)).unwrap().len(), 20);
    assert!(Image::all(endless).unwrap_err().to_string().contains("number 21"));
}

#[test]
#[cfg(unix)]
fn a_named_pipe_is_refused_without_waiting() {
    let folder = tempfile::tempdir().unwrap();
    let pipe = folder.path().join("a.jpg");
    assert!(std::process::Command::new("mkfifo").arg(&pipe).status().unwrap().success());
    assert!(Image::open(pipe).unwrap_err().to_string().contains("not a file"));
}

#[test]
fn raw_pixels_must_fit_their_size() {
    for (width, height, bytes) in [(0, 0, 0), (2, 2, 11), (2, 2, 13), (70_000, 1, 210_000)] {
        assert!(Image::from_rgb(width, height, vec![0; bytes]).is_err(), "{width}×{height}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(5), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn a_cut_off_file_is_refused_unless_every_pixel_is_there(format in formats(), kept in 0.0..1.0) {
        let whole = encode(pattern(), format);
        let expected = Image::decode(&whole, "whole").unwrap();
        match Image::decode(&whole[..(kept * whole.len() as f64) as usize], "part") {
            Ok(image) => prop_assert!(image.rgb() == expected.rgb()),
            Err(error) => prop_assert!(error.to_string().contains("part")),
        }
    }

    #[test]
    fn a_damaged_file_gives_a_picture_or_an_error(format in formats(), position in 0..200usize, byte: u8) {
        let mut bytes = encode(pattern(), format);
        let position = position % bytes.len();
        bytes[position] = byte;
        if let Ok(image) = Image::decode(&bytes, "damaged") {
            prop_assert_eq!(image.rgb().len(), 3 * image.width() as usize * image.height() as usize);
        }
    }
}

#[test]
#[ignore = "needs ROADVQA_TEST_DATA"]
fn odd_encodings_look_as_they_do_in_pillow() {
    #[derive(serde::Deserialize)]
    struct Case {
        file: String,
        size: (u32, u32),
        /// The mean colour of each cell of a 3×3 grid.
        means: [[f64; 3]; 9],
    }
    let folder = Path::new(&std::env::var_os("ROADVQA_TEST_DATA").unwrap()).join("road-photos/odd");
    for line in include_str!("fixtures/odd-pictures.jsonl").lines() {
        let Case { file, size: (width, height), means } = serde_json::from_str(line).unwrap();
        let image = Image::open(folder.join(&file)).unwrap();
        assert_eq!((image.width(), image.height()), (width, height), "{file}");

        let mut cells: [Vec<&[u8]>; 9] = Default::default();
        for (index, pixel) in (0..).zip(image.rgb().chunks(3)) {
            cells[(index / width * 3 / height * 3 + index % width * 3 / width) as usize]
                .push(pixel);
        }
        for (pixels, expected) in cells.iter().zip(means) {
            for (channel, expected) in expected.into_iter().enumerate() {
                let mean = pixels.iter().map(|pixel| f64::from(pixel[channel])).sum::<f64>()
                    / pixels.len() as f64;
                assert!((mean - expected).abs() < 1.0, "{file}: {mean} is not {expected}");
            }
        }
    }
}
