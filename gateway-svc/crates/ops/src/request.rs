//! Reading and checking the fields that several requests share.

use std::path::Path;

use gateway_domain::{entry::Image, placement::MoveMode};
use gateway_session::wire;
use outrigger_protocol::{control, worker};

use crate::Error;

/// About a million tokens, which no model takes in one message.
const MAX_MESSAGE_BYTES: usize = 4 << 20;
const MAX_IDEMPOTENCY_KEY_BYTES: usize = 128;

/// How many rows one page of a list may have.
pub struct PageLimits {
    pub default: u32,
    pub max: u32,
}

impl PageLimits {
    /// The page size for a request's `limit`, in which 0 means the default.
    pub fn size_for(&self, limit: u32) -> u32 {
        if limit == 0 {
            self.default
        } else {
            limit.min(self.max)
        }
    }
}

/// An optional text field's value. The API leaves an unset one empty.
pub fn non_empty(text: String) -> Option<String> {
    if text.is_empty() { None } else { Some(text) }
}

/// A request's `dir`, which cannot be relative to the caller's working directory.
pub fn absolute_dir(dir: &str) -> Result<&Path, Error> {
    let path = Path::new(dir);
    if !path.is_absolute() {
        return Err(Error::invalid(format!(
            "{dir:?} is not an absolute path; give the folder's full path"
        )));
    }
    Ok(path)
}

/// The meaning of a request's `force` field.
pub fn move_mode(force: bool) -> MoveMode {
    if force {
        MoveMode::Forced
    } else {
        MoveMode::Orderly
    }
}

/// Checks a user's message, and gives its images in the form that is stored.
pub async fn check_message(
    text: &str,
    images: &[control::Image],
    idempotency_key: &str,
) -> Result<Vec<Image>, Error> {
    if text.trim().is_empty() && images.is_empty() {
        return Err(Error::invalid(
            "the message is empty; say what the agent should do",
        ));
    }
    if text.len() > MAX_MESSAGE_BYTES {
        return Err(Error::invalid(format!(
            "the message is over {MAX_MESSAGE_BYTES} bytes; put the text in a file in the folder, \
             and name that"
        )));
    }
    if idempotency_key.len() > MAX_IDEMPOTENCY_KEY_BYTES {
        return Err(Error::invalid(format!(
            "the idempotency key is over {MAX_IDEMPOTENCY_KEY_BYTES} bytes"
        )));
    }
    let files = images
        .iter()
        .cloned()
        .map(|control::Image { media_type, data }| worker::Image { media_type, data })
        .collect();
    Ok(wire::images(files).await?)
}
