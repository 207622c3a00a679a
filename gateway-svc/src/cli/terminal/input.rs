//! What the user hands in: a prompt, images, and answers typed at the terminal.

use std::{
    fs::File,
    io::{self, IsTerminal, Read},
    os::unix::fs::OpenOptionsExt,
    path::Path,
};

use outrigger_protocol::control::Image;
use rustix::{fs::OFlags, termios};
use tokio::{io::AsyncReadExt, net::unix::pipe};

use super::{screen, style::TextStyle};
use crate::cli::error::{Error, Result};

/// Far more than any model takes. It stops a wrong file or an endless pipe from filling memory.
const MAX_INPUT_BYTES: u64 = 16_000_000;
const BYTE_ORDER_MARK: char = '\u{feff}';

/// Reads a prompt from standard input.
pub fn read_prompt() -> Result<String> {
    if io::stdin().is_terminal() {
        screen::note(
            TextStyle::Dim,
            "Type the prompt, then Ctrl-D on a line of its own.",
        );
    }
    let bytes = read_bounded(io::stdin(), Path::new("standard input"))?;
    let text = String::from_utf8(bytes)
        .map_err(|_| Error::failed("the prompt is not UTF-8 text; save it as UTF-8"))?;
    let text = text
        .trim_start_matches(BYTE_ORDER_MARK)
        .replace("\r\n", "\n");
    Ok(text.trim_end().into())
}

/// Reads an image, whose extension gives its type. The Gateway checks that the content matches.
pub fn read_image(path: &Path) -> Result<Image> {
    let extension = path.extension().unwrap_or_default();
    let media_type = match extension.to_string_lossy().to_lowercase().as_str() {
        "jpg" | "jpeg" => "image/jpeg",
        "png" => "image/png",
        "gif" => "image/gif",
        "webp" => "image/webp",
        _ => {
            return Err(Error::Failed(format!(
                "{} is not a .png, .jpg, .gif or .webp file",
                path.display()
            )));
        }
    };
    let file = File::open(path).map_err(|source| Error::file("read", path, source))?;
    Ok(Image {
        media_type: media_type.into(),
        data: read_bounded(file, path)?.into(),
    })
}

/// Reads all of `reader`, up to the limit. `path` names it in errors.
fn read_bounded(reader: impl Read, path: &Path) -> Result<Vec<u8>> {
    let mut data = Vec::new();
    reader
        .take(MAX_INPUT_BYTES + 1)
        .read_to_end(&mut data)
        .map_err(|source| Error::file("read", path, source))?;
    if data.len() as u64 > MAX_INPUT_BYTES {
        let limit = gateway_text::bytes(MAX_INPUT_BYTES);
        return Err(Error::Failed(format!(
            "{} is over {limit}; put it in the folder and name it",
            path.display()
        )));
    }
    Ok(data)
}

/// Asks a yes-or-no question. `None` when nobody is at a terminal to answer.
///
/// The future may be dropped while it waits.
pub async fn confirm(question: &str) -> Option<bool> {
    let mut terminal = open_terminal()?;
    loop {
        // What was typed before the question appeared is no answer to it.
        termios::tcflush(&terminal, termios::QueueSelector::IFlush).ok()?;
        screen::begin_question(&format!("{question} [y/N] "));

        let mut line = [0; 4096];
        let length = terminal.read(&mut line).await.ok()?;
        if length == 0 {
            return None;
        }
        screen::end_question();

        match line[..length].trim_ascii().to_ascii_lowercase().as_slice() {
            b"y" | b"yes" => return Some(true),
            b"" | b"n" | b"no" => return Some(false),
            _ => {}
        }
    }
}

/// Whether someone is at a terminal to answer a question.
pub fn is_attended() -> bool {
    open_terminal().is_some()
}

/// Opens the terminal, if a question would be seen there and this command is in its foreground.
fn open_terminal() -> Option<pipe::Receiver> {
    let file = File::options()
        .read(true)
        .custom_flags(OFlags::NONBLOCK.bits().cast_signed())
        .open("/dev/tty")
        .ok()?;
    if !io::stderr().is_terminal() {
        return None;
    }
    let foreground_group = termios::tcgetpgrp(&file).ok()?;
    if foreground_group != rustix::process::getpgrp() {
        return None;
    }
    // A terminal is polled and read just as a pipe is.
    pipe::Receiver::from_file_unchecked(file).ok()
}
