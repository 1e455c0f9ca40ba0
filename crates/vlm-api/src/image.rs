use std::fmt;
use std::fs::File;
use std::io::{self, Cursor, Read};
use std::path::Path;
use std::sync::Arc;

use image::{
    DynamicImage, ImageDecoder, ImageFormat, ImageReader, Limits, Rgb, RgbImage, Rgba, RgbaImage,
};

use crate::BoundingBox;

/// A picture as a person sees it: upright, opaque, 8-bit RGB. Cloning shares the pixels.
///
/// ```
/// let image = vlm_api::Image::from_rgb(2, 1, vec![255, 0, 0, 0, 255, 0])?;
/// assert_eq!((image.width(), image.height()), (2, 1));
/// # Ok::<(), vlm_api::ImageError>(())
/// ```
#[derive(Clone)]
pub struct Image(Arc<RgbImage>);

/// A picture that could not be read.
#[derive(Debug, thiserror::Error)]
#[error("cannot read the picture {name}: {cause}")]
pub struct ImageError {
    name: String,
    cause: Cause,
}

#[derive(Debug, thiserror::Error)]
enum Cause {
    #[error("{0}")]
    Io(#[from] io::Error),
    #[error("it is empty")]
    Empty,
    #[error("it is not a JPEG, PNG, WebP, GIF, BMP or TIFF file; convert it to one of those")]
    UnknownFormat,
    #[error("it is {0}, which is not read; save it as JPEG or PNG, as with `magick FILE out.jpg`")]
    Convert(&'static str),
    #[error("it is a folder, a pipe or a device, and not a file")]
    NotAFile,
    #[error(
        "with it, one question's pictures have over {} megapixels; use fewer or smaller ones",
        Image::MAX_PIXELS_TOGETHER / 1_000_000
    )]
    TooManyTogether,
    #[error("it is cut off before its end")]
    CutOff,
    #[error("it is too large: the limit is {} MiB", Image::MAX_FILE_BYTES >> 20)]
    FileTooLarge,
    #[error("it is too large: {0}×{1} pixels, where the limit is {limit} megapixels", limit = Image::MAX_PIXELS / 1_000_000)]
    TooManyPixels(u32, u32),
    #[error("it is too large: {0}×{1} pixels, where the limit is {limit} on a side", limit = Image::MAX_SIDE)]
    TooLong(u32, u32),
    #[error("{0} bytes are not three for each pixel")]
    WrongLength(usize),
    #[error("it is damaged, cut off or of an unsupported kind: {0}")]
    Decode(#[from] image::ImageError),
}

/// Formats that cameras and browsers save, and that no decoder here reads.
const UNREAD: [(&str, &[&str]); 4] = [
    ("HEIC", &["heic", "heif", "hif"]),
    ("AVIF", &["avif"]),
    ("JPEG XL", &["jxl"]),
    ("a camera's raw file", &["arw", "cr2", "cr3", "dng", "nef", "orf", "raf", "rw2"]),
];

impl Image {
    /// The most pixels that a picture may have.
    pub const MAX_PIXELS: u64 = 120_000_000;
    /// The most pixels that the pictures of one question may have together.
    pub const MAX_PIXELS_TOGETHER: u64 = 240_000_000;
    /// The most pixels along either side.
    pub const MAX_SIDE: u32 = 65_535;
    /// The largest picture file, in bytes.
    pub const MAX_FILE_BYTES: u64 = 512 << 20;

    /// Reads a JPEG, PNG, WebP, GIF, BMP or TIFF file, whatever its extension.
    ///
    /// EXIF rotation is applied, and transparency is flattened onto white.
    pub fn open(path: impl AsRef<Path>) -> Result<Self, ImageError> {
        let path = path.as_ref();
        read(path)
            .and_then(|bytes| decode(&bytes))
            .map_err(|cause| ImageError { name: path.display().to_string(), cause })
    }

    /// Like [`open`](Self::open), for a path that a file names: standard input and the like are refused.
    pub fn open_file(path: &Path) -> Result<Self, ImageError> {
        match path.metadata() {
            Ok(found) if !found.is_file() => {
                Err(ImageError { name: path.display().to_string(), cause: Cause::NotAFile })
            }
            _ => Self::open(path),
        }
    }

    /// Like [`open`](Self::open), from a file's bytes. Errors call the picture `name`.
    pub fn decode(bytes: &[u8], name: &str) -> Result<Self, ImageError> {
        decode(bytes).map_err(|cause| ImageError { name: name.to_owned(), cause })
    }

    /// Collects one question's pictures, and stops reading them at [`MAX_PIXELS_TOGETHER`](Self::MAX_PIXELS_TOGETHER).
    pub fn all<E: From<ImageError>>(
        images: impl IntoIterator<Item = Result<Self, E>>,
    ) -> Result<Vec<Self>, E> {
        let mut pixels = 0;
        let counted = (1..).zip(images).map(|(number, image): (usize, _)| {
            let image = image?;
            pixels += u64::from(image.width()) * u64::from(image.height());
            if pixels > Self::MAX_PIXELS_TOGETHER {
                let name = format!("number {number}");
                return Err(ImageError { name, cause: Cause::TooManyTogether }.into());
            }
            Ok(image)
        });
        counted.collect()
    }

    /// Whether the extension is a picture's, even of a format that [`open`](Self::open) refuses.
    pub fn is_named_as_one(path: &Path) -> bool {
        ImageFormat::from_path(path).is_ok() || Self::check_name(path).is_err()
    }

    /// Refuses, with the remedy, a name whose extension is that of a picture format that is not read.
    pub fn check_name(path: &Path) -> Result<(), ImageError> {
        let extension = path.extension().unwrap_or_default().to_string_lossy().to_lowercase();
        match UNREAD.iter().find(|(_, extensions)| extensions.contains(&&*extension)) {
            Some((format, _)) => {
                Err(ImageError { name: path.display().to_string(), cause: Cause::Convert(format) })
            }
            None => Ok(()),
        }
    }

    /// Wraps pixels given row by row, three bytes each.
    pub fn from_rgb(width: u32, height: u32, pixels: Vec<u8>) -> Result<Self, ImageError> {
        let length = pixels.len();
        check_size(width, height)
            .and_then(|()| {
                let image = RgbImage::from_raw(width, height, pixels)
                    .filter(|image| image.pixels().len() * 3 == length);
                image.map(|image| Self(Arc::new(image))).ok_or(Cause::WrongLength(length))
            })
            .map_err(|cause| ImageError { name: format!("of {width}×{height} pixels"), cause })
    }

    /// The width in pixels, at least 1.
    pub fn width(&self) -> u32 {
        self.0.width()
    }

    /// The height in pixels, at least 1.
    pub fn height(&self) -> u32 {
        self.0.height()
    }

    /// The pixels row by row, three bytes each.
    pub fn rgb(&self) -> &[u8] {
        self.0.as_raw()
    }

    /// The box around the whole picture.
    pub fn bounds(&self) -> BoundingBox {
        [0.0, 0.0, self.width() as f32, self.height() as f32].into()
    }

    /// The pixels that the box touches, or the nearest one if it touches none.
    #[must_use]
    pub fn crop(&self, BoundingBox { x0, y0, x1, y1 }: BoundingBox) -> Self {
        let span = |start: f32, end: f32, length: u32| {
            let first = (start as u32).min(length - 1);
            (first, (end.ceil() as u32).clamp(first + 1, length) - first)
        };
        let ((left, width), (top, height)) =
            (span(x0, x1, self.width()), span(y0, y1, self.height()));
        Self(Arc::new(RgbImage::from_fn(width, height, |x, y| self.0[(left + x, top + y)])))
    }

    /// Writes a file, whole or not at all, in the format that its extension names.
    pub fn save(&self, path: impl AsRef<Path>) -> std::io::Result<()> {
        let format = ImageFormat::from_path(&path).map_err(io::Error::other)?;
        let write = |file: &mut _| self.0.write_to(file, format).map_err(io::Error::other);
        Ok(safekeep::replace(path.as_ref(), write)?)
    }

    /// A hash of the size and the pixels, to key a cache by content.
    pub fn digest(&self) -> [u8; 32] {
        blake3::Hasher::new()
            .update(&self.width().to_le_bytes())
            .update(self.rgb())
            .finalize()
            .into()
    }
}

impl fmt::Debug for Image {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "Image({}×{})", self.width(), self.height())
    }
}

fn read(path: &Path) -> Result<Vec<u8>, Cause> {
    // Opening a named pipe waits for a writer. A shell's pipes, under /dev, have one.
    if !path.metadata()?.is_file() && !path.starts_with("/dev") {
        return Err(Cause::NotAFile);
    }
    let file = File::open(path)?;
    let mut bytes = Vec::new();
    // A pipe has no length, so the read is bounded as well.
    if file.metadata()?.len() > Image::MAX_FILE_BYTES
        || file.take(Image::MAX_FILE_BYTES + 1).read_to_end(&mut bytes)? as u64
            > Image::MAX_FILE_BYTES
    {
        return Err(Cause::FileTooLarge);
    }
    Ok(bytes)
}

fn check_size(width: u32, height: u32) -> Result<(), Cause> {
    match u64::from(width) * u64::from(height) {
        0 => Err(Cause::Empty),
        pixels if pixels > Image::MAX_PIXELS => Err(Cause::TooManyPixels(width, height)),
        _ if width.max(height) > Image::MAX_SIDE => Err(Cause::TooLong(width, height)),
        _ => Ok(()),
    }
}

fn decode(bytes: &[u8]) -> Result<Image, Cause> {
    if bytes.is_empty() {
        return Err(Cause::Empty);
    }
    let format = image::guess_format(bytes)
        .ok()
        .filter(ImageFormat::reading_enabled)
        .ok_or_else(|| unread_format(bytes).map_or(Cause::UnknownFormat, Cause::Convert))?;
    if format == ImageFormat::Jpeg && !jpeg_has_its_end(bytes) {
        return decode_unended_jpeg(bytes);
    }
    decode_as(bytes, format)
}

fn unread_format(bytes: &[u8]) -> Option<&'static str> {
    match (bytes.get(4..8)?, bytes.get(8..12)?) {
        (b"ftyp", b"avif" | b"avis") => Some("AVIF"),
        (b"ftyp", b"heic" | b"heix" | b"hevc" | b"mif1" | b"msf1") => Some("HEIC"),
        (b"JXL ", _) => Some("JPEG XL"),
        _ => bytes.starts_with(b"\xFF\x0A").then_some("JPEG XL"),
    }
}

/// Some cameras leave out the end marker, or pad over it. Every pixel is there if it makes no
/// difference what follows the data.
fn decode_unended_jpeg(bytes: &[u8]) -> Result<Image, Cause> {
    let padding = bytes.iter().rev().take_while(|&&byte| byte == 0 || byte == 0xFF).count();
    // The data may itself end in a stuffed 0xFF.
    let stuffed = if bytes[bytes.len() - padding..].starts_with(&[0xFF, 0]) { 2 } else { 0 };
    let data = &bytes[..bytes.len() - padding + stuffed];
    // A progressive file that stops between two scans would pass, though detail is missing.
    if jpeg_markers(data).any(|marker| marker == 0xC2) {
        return Err(Cause::CutOff);
    }
    let with = |fill| decode_as(&[data, &[fill; 256], b"\xFF\xD9"].concat(), ImageFormat::Jpeg);
    match (with(0x00), with(0xA5)) {
        (Ok(one), Ok(other)) if one.rgb() == other.rgb() => Ok(one),
        (Err(large @ (Cause::TooManyPixels(..) | Cause::TooLong(..))), _) => Err(large),
        _ => Err(Cause::CutOff),
    }
}

fn decode_as(bytes: &[u8], format: ImageFormat) -> Result<Image, Cause> {
    let mut reader = ImageReader::with_format(Cursor::new(bytes), format);
    let mut limits = Limits::default();
    limits.max_alloc = Some(Image::MAX_PIXELS * 8);
    reader.limits(limits);

    let mut decoder = reader.into_decoder()?;
    let (width, height) = decoder.dimensions();
    check_size(width, height)?;
    let orientation = decoder.orientation()?;
    let mut image = DynamicImage::from_decoder(decoder)?;
    image.apply_orientation(orientation);
    Ok(Image(Arc::new(flatten_onto_white(keep_high_bytes(image)))))
}

/// Without an end-of-image marker, the decoder would paint what is missing grey.
fn jpeg_has_its_end(bytes: &[u8]) -> bool {
    jpeg_markers(bytes).any(|marker| marker == 0xD9)
}

fn jpeg_markers(mut bytes: &[u8]) -> impl Iterator<Item = u8> {
    std::iter::from_fn(move || {
        bytes = &bytes[bytes.iter().position(|&byte| byte == 0xFF)? + 1..];
        match *bytes {
            // Stuffing, padding and markers without a payload.
            [marker @ (0x00 | 0x01 | 0xD0..=0xD9 | 0xFF), ..] => Some(marker),
            // A payload is skipped whole, as a thumbnail inside it has markers of its own.
            [marker, high, low, ..] => {
                let length = usize::from(u16::from_be_bytes([high, low]));
                bytes = bytes.get(1 + length..).unwrap_or_default();
                Some(marker)
            }
            _ => None,
        }
    })
}

/// Narrows 16-bit channels as Pillow does. Rounding them instead moves a model's logits.
fn keep_high_bytes(image: DynamicImage) -> DynamicImage {
    if image.color().bytes_per_pixel() != 2 * image.color().channel_count() {
        return image;
    }
    let wide = image.into_rgba16();
    let narrow = |x, y| Rgba(wide.get_pixel(x, y).0.map(|channel| channel.to_be_bytes()[0]));
    RgbaImage::from_fn(wide.width(), wide.height(), narrow).into()
}

fn flatten_onto_white(image: DynamicImage) -> RgbImage {
    if !image.color().has_alpha() {
        return image.into_rgb8();
    }
    let image = image.into_rgba8();
    RgbImage::from_fn(image.width(), image.height(), |x, y| {
        let [red, green, blue, alpha] = image.get_pixel(x, y).0.map(u32::from);
        Rgb([red, green, blue]
            .map(|channel| ((channel * alpha + 255 * (255 - alpha) + 127) / 255) as u8))
    })
}
