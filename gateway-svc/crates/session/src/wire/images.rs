//! Checking images before they are stored. One that a provider refuses would fail every later request.

use base64::{Engine, prelude::BASE64_STANDARD};
use gateway_domain::{Refused, entry::Image};
use outrigger_protocol::worker;

use super::{invalid, scaling};

/// The most that an image may hold before it is scaled. A photograph holds less.
const MAX_FILE_BYTES: usize = 25_000_000;
const MAX_IMAGES: usize = 20;

/// Checks, scales and encodes the images of a user's message.
pub async fn images(files: Vec<worker::Image>) -> Result<Vec<Image>, Refused> {
    images_of_result(files, &mut String::new()).await
}

/// The same for a tool's result. A model may work out positions from an image, so `text` gains a
/// remark on each that was scaled.
pub async fn images_of_result(
    files: Vec<worker::Image>,
    text: &mut String,
) -> Result<Vec<Image>, Refused> {
    if files.len() > MAX_IMAGES {
        return Err(invalid(format!(
            "a message holds at most {MAX_IMAGES} images; send the rest in another"
        )));
    }

    let mut images = Vec::new();
    for mut file in files {
        check_image(&file)?;
        if let Some(scaled) = scaling::scale_if_too_large(file.data.clone())
            .await
            .map_err(invalid)?
        {
            *text += &format!(
                "\n[The image is scaled to {}x{} pixels.]",
                scaled.width, scaled.height
            );
            file = scaled.file;
        }
        images.push(Image {
            media_type: file.media_type,
            base64: BASE64_STANDARD.encode(file.data),
        });
    }
    Ok(images)
}

fn check_image(file: &worker::Image) -> Result<(), Refused> {
    let media_type = &file.media_type;
    let Some(magic) = magic_bytes(media_type) else {
        return Err(invalid(
            "an image must be PNG, JPEG, GIF or WebP; convert it",
        ));
    };
    if !file.data.starts_with(magic) {
        return Err(invalid(format!(
            "an image is not the {media_type} that it says it is; save it again"
        )));
    }
    if file.data.len() > MAX_FILE_BYTES {
        return Err(invalid(format!(
            "an image is over {MAX_FILE_BYTES} bytes; scale it down"
        )));
    }
    Ok(())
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
