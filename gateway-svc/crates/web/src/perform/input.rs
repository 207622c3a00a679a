//! Decoding what the user typed or attached.

use base64::{Engine, prelude::BASE64_STANDARD};
use gateway_ops::Error;
use outrigger_protocol::control::Image;

/// Expands a leading `~`. People type it although no shell reads the field.
pub fn folder(typed: &str) -> String {
    let path = gateway_config::expand_home(typed.trim().as_ref());
    path.display().to_string()
}

pub fn images(encoded: Vec<(String, String)>) -> Result<Vec<Image>, Error> {
    let mut images = Vec::new();
    for (media_type, base64) in encoded {
        let data = BASE64_STANDARD
            .decode(base64)
            .map_err(|_| Error::invalid("an image arrived damaged; attach it again"))?;
        images.push(Image {
            media_type,
            data: data.into(),
        });
    }
    Ok(images)
}
