//! Printing a patch or an export: exact in a file or a pipe, and as safe text on a terminal.

use std::io::{self, IsTerminal};

use super::{
    screen,
    style::{StandardStream, TextStyle},
};

/// A longer line goes to the terminal in parts, so that it is not held in memory whole.
const MAX_LINE_BYTES: usize = 1 << 20;

/// Prints a document as its chunks arrive. Dropping it prints any unfinished last line.
pub struct DocumentPrinter {
    is_terminal: bool,
    style_of_line: fn(&str) -> TextStyle,
    unfinished_line: Vec<u8>,
}

impl DocumentPrinter {
    pub fn new(style_of_line: fn(&str) -> TextStyle) -> Self {
        Self {
            is_terminal: io::stdout().is_terminal(),
            style_of_line,
            unfinished_line: Vec::new(),
        }
    }

    pub fn write(&mut self, chunk: &[u8]) {
        if !self.is_terminal {
            screen::write_raw(chunk);
            return;
        }
        for part in chunk.split_inclusive(|&byte| byte == b'\n') {
            self.unfinished_line.extend_from_slice(part);
            if part.ends_with(b"\n") || self.unfinished_line.len() > MAX_LINE_BYTES {
                self.flush_line();
            }
        }
    }

    fn flush_line(&mut self) {
        let line = String::from_utf8_lossy(&self.unfinished_line);
        let body = line.lines().next().unwrap_or_default();
        let mut painted = (self.style_of_line)(body).paint(body, StandardStream::Stdout);
        if line.ends_with('\n') {
            painted.push('\n');
        }
        screen::write_raw(painted.as_bytes());
        self.unfinished_line.clear();
    }
}

impl Drop for DocumentPrinter {
    fn drop(&mut self) {
        if self.is_terminal {
            self.flush_line();
        }
    }
}
