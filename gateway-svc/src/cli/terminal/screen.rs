//! Standard output, standard error and the status line. Nothing else in the CLI prints.
//!
//! All text passes through [`gateway_text::printable`] here, so the only escapes that a terminal
//! gets are our own. A failed write never stops a command half way: it is remembered, and
//! [`finish`] reports it.

use std::{
    io::{self, IsTerminal, Write},
    sync::LazyLock,
};

use parking_lot::Mutex;
use serde::Serialize;

use super::style::{
    StandardStream::{Stderr, Stdout},
    TextStyle,
};

const ERASE_LINE: &str = "\r\x1b[K";
/// The status line is drawn with wrapping off, so that it takes one row at any width.
const WRAP_OFF: &str = "\x1b[?7l";
const WRAP_ON: &str = "\x1b[?7h";
const MAX_STATUS_CHARS: usize = 200;

static SCREEN: LazyLock<Mutex<ScreenState>> = LazyLock::new(Mutex::default);

#[derive(Default)]
struct ScreenState {
    is_status_shown: bool,
    /// Whether standard output has an unfinished line.
    is_mid_line: bool,
    /// Whether a question waits for its answer, and so must not be drawn over.
    is_asking: bool,
    /// The first failure of standard output. Nothing more is written to it after that.
    write_error: Option<io::Error>,
}

/// Prints part of a result, as it streams.
pub fn print(text: &str) {
    write_raw(gateway_text::printable(text).as_bytes());
}

/// Prints a result on lines of its own. Empty text prints nothing.
pub fn line(text: &str) {
    end_line();
    print(text);
    end_line();
}

/// Ends the unfinished line of standard output, if there is one.
pub fn end_line() {
    let is_mid_line = SCREEN.lock().is_mid_line;
    if is_mid_line {
        write_raw(b"\n");
    }
}

/// Prints a result as one line of JSON.
pub fn json(value: &impl Serialize) {
    write_raw(gateway_ops::terminal_safe_json_line(value).as_bytes());
}

/// Writes to standard output with no escaping. The bytes must be our own, or go to no terminal.
pub fn write_raw(bytes: &[u8]) {
    let mut screen = SCREEN.lock();
    if bytes.is_empty() || screen.write_error.is_some() {
        return;
    }
    screen.erase_status();
    screen.is_mid_line = !bytes.ends_with(b"\n");
    screen.write_error = write_stdout(bytes).err();
}

/// Whether standard output has failed, as it does when its reader leaves.
pub fn is_closed() -> bool {
    SCREEN.lock().write_error.is_some()
}

/// Prints progress or advice to standard error, on lines of its own.
pub fn note(style: TextStyle, text: &str) {
    let mut screen = SCREEN.lock();
    screen.move_to_empty_line();
    let painted = style.paint(text.trim_end_matches('\n'), Stderr);
    write_stderr(&(painted + "\n"));
}

pub fn warn(text: &str) {
    note(TextStyle::Yellow, &format!("warning: {text}"));
}

pub fn error(text: &str) {
    note(TextStyle::Red, &format!("error: {text}"));
}

/// Whether notes are seen by a person, and not kept in a file or a pipe.
pub fn are_notes_on_terminal() -> bool {
    io::stderr().is_terminal()
}

/// Whether [`status`] shows anything.
pub fn has_status_line() -> bool {
    Stderr.takes_escapes()
}

/// Replaces the status line at the foot of a terminal. Anything else that is printed erases it.
pub fn status(text: &str) {
    let mut screen = SCREEN.lock();
    let would_erase_output = screen.is_mid_line && Stdout.takes_escapes();
    if !has_status_line() || screen.is_asking || would_erase_output {
        return;
    }
    let line = TextStyle::Dim.paint(&gateway_text::one_line(text, MAX_STATUS_CHARS), Stderr);
    write_stderr(&format!("{ERASE_LINE}{WRAP_OFF}{line}{WRAP_ON}"));
    screen.is_status_shown = true;
}

/// Shows a question, and keeps the cursor after it until [`end_question`] or the next note.
pub(super) fn begin_question(text: &str) {
    let mut screen = SCREEN.lock();
    screen.move_to_empty_line();
    write_stderr(&TextStyle::Bold.paint(text, Stderr));
    screen.is_asking = true;
}

pub(super) fn end_question() {
    SCREEN.lock().is_asking = false;
}

/// Erases the status line, and reports a failed write. A reader that left early is no failure.
pub fn finish() -> io::Result<()> {
    let mut screen = SCREEN.lock();
    screen.erase_status();
    match screen.write_error.take() {
        Some(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error),
        _ => Ok(()),
    }
}

impl ScreenState {
    fn erase_status(&mut self) {
        if self.is_status_shown {
            write_stderr(ERASE_LINE);
            self.is_status_shown = false;
        }
    }

    fn move_to_empty_line(&mut self) {
        self.erase_status();
        let is_after_output =
            self.is_mid_line && io::stdout().is_terminal() && io::stderr().is_terminal();
        if self.is_asking || is_after_output {
            write_stderr("\n");
        }
        self.is_asking = false;
        if is_after_output {
            self.is_mid_line = false;
        }
    }
}

fn write_stdout(bytes: &[u8]) -> io::Result<()> {
    let mut stdout = io::stdout().lock();
    stdout.write_all(bytes)?;
    stdout.flush()
}

fn write_stderr(text: &str) {
    // A failure of standard error has nowhere to be reported.
    io::stderr().write_all(text.as_bytes()).ok();
}
