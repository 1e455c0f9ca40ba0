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

impl Image {
    /// The most pixels that a picture may have.
    pub const MAX_PIXELS: u64 = 120_000_000;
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

    /// Like [`open`](Self::open), from a file's bytes. Errors call the picture `name`.
    pub fn decode(bytes: &[u8], name: &str) -> Result<Self, ImageError> {
        decode(bytes).map_err(|cause| ImageError { name: name.to_owned(), cause })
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

    /// Writes a file, in the format that its extension names.
    pub fn save(&self, path: impl AsRef<Path>) -> std::io::Result<()> {
        self.0.save(path).map_err(std::io::Error::other)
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
        .ok_or(Cause::UnknownFormat)?;
    let mut reader = ImageReader::with_format(Cursor::new(bytes), format);
    let mut limits = Limits::default();
    limits.max_alloc = Some(Image::MAX_PIXELS * 8);
    reader.limits(limits);

    let mut decoder = reader.into_decoder()?;
    let (width, height) = decoder.dimensions();
    check_size(width, height)?;
    if format == ImageFormat::Jpeg && !jpeg_is_whole(bytes) {
        return Err(Cause::CutOff);
    }
    let orientation = decoder.orientation()?;
    let mut image = DynamicImage::from_decoder(decoder)?;
    image.apply_orientation(orientation);
    Ok(Image(Arc::new(flatten_onto_white(keep_high_bytes(image)))))
}

/// Whether the markers lead to an end-of-image. The decoder would paint what is missing grey.
fn jpeg_is_whole(mut bytes: &[u8]) -> bool {
    while let Some(position) = bytes.iter().position(|&byte| byte == 0xFF) {
        bytes = &bytes[position + 1..];
        match *bytes {
            [0xD9, ..] => return true,
            // Stuffing, padding and markers without a payload.
            [0x00 | 0x01 | 0xD0..=0xD8 | 0xFF, ..] => {}
            // A payload is skipped whole, as a thumbnail inside it has an end marker of its own.
            [_, high, low, ..] => {
                bytes = bytes
                    .get(1 + usize::from(u16::from_be_bytes([high, low]))..)
                    .unwrap_or_default()
            }
            _ => break,
        }
    }
    false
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
