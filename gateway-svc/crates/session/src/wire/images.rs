//! Checking images before they are stored. One that a provider refuses would fail every later request.

use base64::{Engine, prelude::BASE64_STANDARD};
use gateway_domain::{Refused, entry::Image};

use super::invalid;

/// The strictest provider allows 5 MB, after encoding.
const MAX_IMAGE_BYTES: usize = 3_750_000;
const MAX_IMAGES: usize = 20;

/// Checks and encodes the images of one message or tool result. Each is a media type and the file's bytes.
pub fn images<'a>(
    images: impl ExactSizeIterator<Item = (&'a str, &'a [u8])>,
) -> Result<Vec<Image>, Refused> {
    if images.len() > MAX_IMAGES {
        return Err(invalid(format!(
            "a message holds at most {MAX_IMAGES} images; send the rest in another"
        )));
    }
    images
        .map(|(media_type, data)| check_image(media_type, data))
        .collect()
}

fn check_image(media_type: &str, data: &[u8]) -> Result<Image, Refused> {
    let Some(magic) = magic_bytes(media_type) else {
        return Err(invalid(
            "an image must be PNG, JPEG, GIF or WebP; convert it",
        ));
    };
    if !data.starts_with(magic) {
        return Err(invalid(format!(
            "an image is not the {media_type} that it says it is; save it again"
        )));
    }
    if data.len() > MAX_IMAGE_BYTES {
        return Err(invalid(format!(
            "an image is over {MAX_IMAGE_BYTES} bytes; scale it down"
        )));
    }

    Ok(Image {
        media_type: media_type.into(),
        base64: BASE64_STANDARD.encode(data),
    })
}

/// What a file of this type starts with. `None` for a type that not every provider takes.
fn magic_bytes(media_type: &str) -> Option<&'static [u8]> {
    match media_type {
        "image/png" => Some(b"\x89PNG"),
        "image/jpeg" => Some(b"\xff\xd8\xff"),
        "image/gif" => Some(b"GIF8"),
        "image/webp" => Some(b"RIFF"),
        _ => None,
    }
}
