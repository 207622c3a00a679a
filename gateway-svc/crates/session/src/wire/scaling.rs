//! Scaling an image down to what every provider takes.

use std::io::Cursor;

use bytes::Bytes;
use image::{
    DynamicImage, ImageDecoder, ImageError, ImageFormat, ImageReader, ImageResult,
    error::{LimitError, LimitErrorKind},
    metadata::Orientation,
};
use outrigger_protocol::worker;
use tokio::{sync::Semaphore, task::spawn_blocking};

/// The strictest provider allows 5 MB, after encoding.
const MAX_BYTES: usize = 3_750_000;
/// Anthropic refuses a longer side in a request with more than 20 images.
const MAX_SIDE: u32 = 2000;
/// A larger image is not decoded. A small file can claim any size, and a pixel takes up to 8 bytes.
const MAX_SOURCE_PIXELS: u64 = 64_000_000;
const MAX_SOURCE_SIDE: u32 = 30_000;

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
    if is_small_file && !is_large_or_turned(&data).unwrap_or(false) {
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

/// Reads only the file's header. Providers pass over a camera's note of which way is up.
fn is_large_or_turned(data: &[u8]) -> ImageResult<bool> {
    let mut decoder = reader(data)?.into_decoder()?;
    let (width, height) = decoder.dimensions();
    Ok(width.max(height) > MAX_SIDE || decoder.orientation()? != Orientation::NoTransforms)
}

fn reader(data: &[u8]) -> ImageResult<ImageReader<Cursor<&[u8]>>> {
    Ok(ImageReader::new(Cursor::new(data)).with_guessed_format()?)
}

fn scale(data: &[u8]) -> ImageResult<ScaledImage> {
    let mut image = decode_upright(data)?;
    if image.width().max(image.height()) > MAX_SIDE {
        image = image.thumbnail(MAX_SIDE, MAX_SIDE);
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
    let (width, height) = decoder.dimensions();
    if width.max(height) > MAX_SOURCE_SIDE
        || u64::from(width) * u64::from(height) > MAX_SOURCE_PIXELS
    {
        return Err(ImageError::Limits(LimitError::from_kind(
            LimitErrorKind::DimensionError,
        )));
    }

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

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_small_photograph_that_is_stored_on_its_side_is_turned() {
        let jpeg = encode(&DynamicImage::new_rgb8(40, 30), ImageFormat::Jpeg)
            .unwrap()
            .file
            .data;
        let turn_right = b"\xff\xe1\0\x22Exif\0\0MM\0*\0\0\0\x08\0\x01\x01\x12\0\x03\0\0\0\x01\0\x06\0\0\0\0\0\0";
        let file = [&jpeg[..2], turn_right, &jpeg[2..]].concat();
        let turned = scale_if_too_large(file.into()).await.unwrap().unwrap();
        assert_eq!((turned.width, turned.height), (30, 40));
    }

    #[test]
    fn a_small_file_with_too_many_pixels_is_not_decoded() {
        let file = |width| {
            encode(&DynamicImage::new_luma8(width, 1), ImageFormat::Png)
                .unwrap()
                .file
                .data
        };
        assert_eq!(scale(&file(MAX_SOURCE_SIDE)).unwrap().width, MAX_SIDE);
        assert!(matches!(
            scale(&file(MAX_SOURCE_SIDE + 1)),
            Err(ImageError::Limits(_))
        ));
    }
}
