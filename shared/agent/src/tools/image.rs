//! Images for the model.
//!
//! An image stays in the transcript, so one that a provider refuses would fail every later request
//! too. Each image is therefore checked first.

use std::io::{self, Read};

use memchr::memmem;
use outrigger_protocol::worker::Image;

use super::answer::ToolReply;
use crate::files::read_up_to;

/// This is 5 MB in base64, the lowest of the providers' limits on an image.
const MAX_BYTES: usize = 3_750_000;
/// The lowest of the providers' limits on an image's width and height.
const MAX_PIXELS: usize = 8000;

const PNG_END_CHUNK: &[u8] = b"IEND\xae\x42\x60\x82";
const JPEG_START_OF_SCAN: &[u8] = b"\xff\xda";
const JPEG_END_OF_IMAGE: &[u8] = b"\xff\xd9";
const GIF_TRAILER: &[u8] = b";";
/// A WebP file starts with "RIFF" and four bytes that give the size of all that follows them.
const RIFF_HEADER_BYTES: usize = 8;

/// The formats that every provider takes.
#[derive(Clone, Copy)]
pub enum ImageFormat {
    Png,
    Jpeg,
    Gif,
    Webp,
}

impl ImageFormat {
    /// Tells the format from a file's first bytes. Its name is no guide, because providers refuse a
    /// media type that does not match the content.
    pub fn detect(start: &[u8]) -> Option<Self> {
        let has_gif_signature = start.starts_with(b"GIF87a") || start.starts_with(b"GIF89a");
        let after_riff_header = start.get(RIFF_HEADER_BYTES..).unwrap_or_default();

        if start.starts_with(b"\x89PNG\r\n\x1a\n") {
            Some(Self::Png)
        } else if start.starts_with(b"\xff\xd8\xff") {
            Some(Self::Jpeg)
        } else if has_gif_signature && start.contains(&0) {
            // The NUL tells the image from a text that starts with the same letters.
            Some(Self::Gif)
        } else if start.starts_with(b"RIFF") && after_riff_header.starts_with(b"WEBP") {
            Some(Self::Webp)
        } else {
            None
        }
    }

    /// Reads and checks a whole image of this format.
    pub fn read(self, file: impl Read) -> io::Result<ToolReply> {
        let data = read_up_to(file, MAX_BYTES + 1)?;
        if data.len() > MAX_BYTES {
            return Err(too_large(&format!("{MAX_BYTES} bytes")));
        }
        let size = match imagesize::blob_size(&data) {
            Ok(size) if size.width > 0 && size.height > 0 && self.is_complete(&data) => size,
            _ => return Err(io::Error::other("the image is damaged or cut short")),
        };
        if size.width.max(size.height) > MAX_PIXELS {
            return Err(too_large(&format!("{MAX_PIXELS} pixels on a side")));
        }

        let media_type = self.media_type();
        Ok(ToolReply {
            text: format!("{media_type}, {}x{} pixels", size.width, size.height),
            images: vec![Image {
                media_type: media_type.into(),
                data: data.into(),
            }],
            instructions: Vec::new(),
        })
    }

    fn media_type(self) -> &'static str {
        match self {
            Self::Png => "image/png",
            Self::Jpeg => "image/jpeg",
            Self::Gif => "image/gif",
            Self::Webp => "image/webp",
        }
    }

    /// Whether the file has its end, which a file that is still being written lacks.
    fn is_complete(self, data: &[u8]) -> bool {
        match self {
            Self::Png => memmem::rfind(data, PNG_END_CHUNK).is_some(),
            // A thumbnail has an end marker too, but before the main picture's scan begins.
            Self::Jpeg => {
                memmem::rfind(data, JPEG_END_OF_IMAGE) > memmem::rfind(data, JPEG_START_OF_SCAN)
            }
            Self::Gif => data.ends_with(GIF_TRAILER),
            Self::Webp => {
                let declared_size = data[4..].first_chunk().copied().map(u32::from_le_bytes);
                declared_size.is_some_and(|size| RIFF_HEADER_BYTES + size as usize <= data.len())
            }
        }
    }
}

fn too_large(limit: &str) -> io::Error {
    io::Error::other(format!(
        "the image is over {limit}; save a smaller copy and read that"
    ))
}
