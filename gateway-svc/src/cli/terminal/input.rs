//! What the user hands in: a prompt, images, and answers typed at the terminal.

use std::{
    fs::File,
    io::{self, IsTerminal, Read},
    os::unix::fs::OpenOptionsExt,
    path::Path,
};

use outrigger_protocol::control::Image;
use rustix::{fs::OFlags, termios};
use tokio::{io::AsyncReadExt, net::unix::pipe::Receiver};

use crate::cli::{
    error::{Error, Result},
    screen::{self, Style},
};

/// Far more than any model takes. It stops a wrong file or an endless pipe from filling memory.
const MAX_INPUT_BYTES: u64 = 16_000_000;

/// Replaces a prompt of `-` with standard input.
pub fn read_prompt(prompt: &mut String) -> Result {
    if prompt != "-" {
        return Ok(());
    }
    if io::stdin().is_terminal() {
        screen::note(
            Style::Dim,
            "Type the prompt, then Ctrl-D on a line of its own.",
        );
    }
    let text = String::from_utf8(read_bounded(Ok(io::stdin()), Path::new("standard input"))?);
    let text =
        text.map_err(|_| Error::Failed("the prompt is not UTF-8 text; save it as UTF-8".into()))?;
    *prompt = text
        .trim_start_matches('\u{feff}')
        .replace("\r\n", "\n")
        .trim_end()
        .into();
    Ok(())
}

pub fn read_image(path: &Path) -> Result<Image> {
    // The Gateway checks the content against the type.
    let media_type = match path
        .extension()
        .unwrap_or_default()
        .to_string_lossy()
        .to_lowercase()
        .as_str()
    {
        "jpg" => "image/jpeg".into(),
        kind @ ("png" | "jpeg" | "gif" | "webp") => format!("image/{kind}"),
        _ => {
            return Err(Error::Failed(format!(
                "{} is not a .png, .jpg, .gif or .webp file",
                path.display()
            )));
        }
    };
    Ok(Image {
        media_type,
        data: read_bounded(File::open(path), path)?.into(),
    })
}

fn read_bounded(source: io::Result<impl Read>, path: &Path) -> Result<Vec<u8>> {
    let mut data = Vec::new();
    let read = source.and_then(|source| source.take(MAX_INPUT_BYTES + 1).read_to_end(&mut data));
    if read.map_err(|source| Error::File {
        action: "read",
        path: path.into(),
        source,
    })? as u64
        > MAX_INPUT_BYTES
    {
        let limit = gateway_text::bytes(MAX_INPUT_BYTES);
        return Err(Error::Failed(format!(
            "{} is over {limit}; put it in the folder and name it",
            path.display()
        )));
    }
    Ok(data)
}

/// Asks a yes-or-no question. `None` when nobody is at a terminal to answer. It is safe to drop.
pub async fn confirm(question: &str) -> Option<bool> {
    let mut terminal = terminal()?;
    loop {
        // What was typed before the question appeared is no answer to it.
        termios::tcflush(&terminal, termios::QueueSelector::IFlush).ok()?;
        screen::question(&format!("{question} [y/N] "));
        let mut line = [0; 4096];
        let length = terminal.read(&mut line).await.ok()?;
        if length == 0 {
            return None;
        }
        screen::answered();
        match line[..length].trim_ascii().to_ascii_lowercase().as_slice() {
            b"y" | b"yes" => return Some(true),
            b"" | b"n" | b"no" => return Some(false),
            _ => {}
        }
    }
}

/// Whether someone is at a terminal to answer a question.
pub fn is_attended() -> bool {
    terminal().is_some()
}

/// The terminal, if the question would be seen there and this command is in its foreground.
fn terminal() -> Option<Receiver> {
    let file = File::options()
        .read(true)
        .custom_flags(OFlags::NONBLOCK.bits().cast_signed())
        .open("/dev/tty")
        .ok()?;
    let attended =
        io::stderr().is_terminal() && termios::tcgetpgrp(&file).ok()? == rustix::process::getpgrp();
    // A terminal is polled and read just as a pipe is.
    attended.then(|| Receiver::from_file_unchecked(file).ok())?
}
