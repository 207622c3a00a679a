//! Images for the model. One that a provider refuses would fail every later request too, so each is checked first.

use std::io::{self, Read};

use memchr::memmem;
use outrigger_protocol::worker::Image;

use super::Reply;
use crate::files::read_up_to;

/// 5 MB in base64, the lowest of the providers' limits.
const MAX_BYTES: usize = 3_750_000;
/// Likewise the lowest limit on a side.
const MAX_PIXELS: usize = 8000;

#[derive(Clone, Copy)]
pub enum Format {
    Png,
    Jpeg,
    Gif,
    Webp,
}

impl Format {
    /// By content, because providers refuse a type that does not match it.
    pub fn of(start: &[u8]) -> Option<Self> {
        match start {
            [0x89, b'P', b'N', b'G', b'\r', b'\n', 0x1a, b'\n', ..] => Some(Self::Png),
            [0xff, 0xd8, 0xff, ..] => Some(Self::Jpeg),
            [b'G', b'I', b'F', b'8', b'7' | b'9', b'a', rest @ ..] if rest.contains(&0) => {
                Some(Self::Gif)
            }
            [
                b'R',
                b'I',
                b'F',
                b'F',
                _,
                _,
                _,
                _,
                b'W',
                b'E',
                b'B',
                b'P',
                ..,
            ] => Some(Self::Webp),
            _ => None,
        }
    }

    pub fn read(self, file: impl Read) -> io::Result<Reply> {
        let data = read_up_to(file, MAX_BYTES + 1)?;
        let too_large = |what| {
            io::Error::other(format!(
                "the image is over {what}; save a smaller copy and read that"
            ))
        };
        if data.len() > MAX_BYTES {
            return Err(too_large(format!("{MAX_BYTES} bytes")));
        }
        let size = imagesize::blob_size(&data)
            .ok()
            .filter(|size| size.width > 0 && size.height > 0);
        let size = size
            .filter(|_| self.is_whole(&data))
            .ok_or(io::Error::other("the image is damaged or cut short"))?;
        if size.width.max(size.height) > MAX_PIXELS {
            return Err(too_large(format!("{MAX_PIXELS} pixels on a side")));
        }
        let text = format!(
            "{}, {}x{} pixels",
            self.media_type(),
            size.width,
            size.height
        );
        Ok(Reply {
            text,
            image: Some(Image {
                media_type: self.media_type().into(),
                data: data.into(),
            }),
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

    /// Whether the file has its end, which one that is still being written lacks.
    fn is_whole(self, data: &[u8]) -> bool {
        match self {
            Self::Png => memmem::rfind(data, b"IEND\xae\x42\x60\x82").is_some(),
            // A thumbnail has an end marker too, but before the main picture's scan begins.
            Self::Jpeg => memmem::rfind(data, b"\xff\xd9") > memmem::rfind(data, b"\xff\xda"),
            Self::Gif => data.ends_with(b";"),
            Self::Webp => data[4..]
                .first_chunk()
                .is_some_and(|&size| u32::from_le_bytes(size) as usize + 8 <= data.len()),
        }
    }
}
