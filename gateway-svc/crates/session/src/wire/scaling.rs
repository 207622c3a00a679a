//! Scaling an image down to what every provider takes.

use std::io::Cursor;

use bytes::Bytes;
use image::{
    DynamicImage, ImageDecoder, ImageFormat, ImageReader, ImageResult, imageops::FilterType,
};
use outrigger_protocol::worker;
use tokio::{sync::Semaphore, task::spawn_blocking};

/// The strictest provider allows 5 MB, after encoding.
const MAX_BYTES: usize = 3_750_000;
/// Anthropic refuses a longer side in a request with more than 20 images.
const MAX_SIDE: u32 = 2000;
/// The most memory that one image may take when it is decoded: 64 million pixels, with alpha.
const MAX_DECODED_BYTES: u64 = 256_000_000;

/// One image is scaled at a time, so that boxes cannot fill the Gateway's memory with them.
static SCALING: Semaphore = Semaphore::const_new(1);

/// An image that every provider takes.
pub struct ScaledImage {
    pub file: worker::Image,
    pub width: u32,
    pub height: u32,
}

/// `None` if the image can be sent as it is. That includes a small file that cannot be decoded
/// here: if the provider cannot either, it is left out then.
pub async fn scale_if_too_large(data: Bytes) -> Result<Option<ScaledImage>, String> {
    let is_small_file = data.len() <= MAX_BYTES;
    let size = reader(&data).and_then(ImageReader::into_dimensions);
    if is_small_file && !size.is_ok_and(|(width, height)| width.max(height) > MAX_SIDE) {
        return Ok(None);
    }

    let permit = SCALING.acquire().await;
    let scaling = spawn_blocking(move || {
        let _permit = permit;
        scale(&data)
    });
    match scaling.await {
        Ok(Ok(scaled)) => Ok(Some(scaled)),
        _ if is_small_file => Ok(None),
        _ => Err(format!(
            "an image is over {MAX_BYTES} bytes, and is damaged or has too many pixels; scale it down"
        )),
    }
}

fn reader(data: &[u8]) -> ImageResult<ImageReader<Cursor<&[u8]>>> {
    Ok(ImageReader::new(Cursor::new(data)).with_guessed_format()?)
}

fn scale(data: &[u8]) -> ImageResult<ScaledImage> {
    let mut image = decode_upright(data)?;
    if image.width().max(image.height()) > MAX_SIDE {
        image = image.resize(MAX_SIDE, MAX_SIDE, FilterType::Triangle);
    }

    // PNG keeps a screenshot's text sharp, and JPEG keeps a photograph small.
    if image::guess_format(data)? != ImageFormat::Jpeg {
        let lossless = encode(&image, ImageFormat::Png)?;
        if lossless.file.data.len() <= MAX_BYTES {
            return Ok(lossless);
        }
    }
    encode(&image.into_rgb8().into(), ImageFormat::Jpeg)
}

/// A camera stores its pictures on their side, with a note that encoding them again would drop.
fn decode_upright(data: &[u8]) -> ImageResult<DynamicImage> {
    let mut decoder = reader(data)?.into_decoder()?;
    let mut limits = image::Limits::default();
    limits.max_alloc = Some(MAX_DECODED_BYTES);
    limits.reserve(decoder.total_bytes())?;

    let orientation = decoder.orientation()?;
    let mut image = DynamicImage::from_decoder(decoder)?;
    image.apply_orientation(orientation);
    Ok(image)
}

fn encode(image: &DynamicImage, format: ImageFormat) -> ImageResult<ScaledImage> {
    let mut data = Cursor::new(Vec::new());
    image.write_to(&mut data, format)?;
    Ok(ScaledImage {
        file: worker::Image {
            media_type: format.to_mime_type().into(),
            data: data.into_inner().into(),
        },
        width: image.width(),
        height: image.height(),
    })
}
