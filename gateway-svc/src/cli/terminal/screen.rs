//! Standard output, standard error and the status line. Nothing else in the CLI prints.
//!
//! All text passes through [`gateway_text::printable`] here, so the only escapes that a terminal gets are our own. A failed
//! write never stops a command half way: it is remembered, and [`finish`] reports it unless the reader merely left.

use std::{
    io::{self, IsTerminal, Write},
    sync::LazyLock,
};

use parking_lot::Mutex;
use serde::Serialize;

const ERASE_LINE: &str = "\r\x1b[K";
/// A status line is drawn with wrapping off, so it takes one row at any width.
const WRAP_OFF: &str = "\x1b[?7l";
const WRAP_ON: &str = "\x1b[?7h";
const STATUS_CHARS: usize = 200;
/// A longer line of a document goes to the terminal in pieces.
const MAX_LINE_BYTES: usize = 1 << 20;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Style {
    Plain,
    Bold,
    Dim,
    Red,
    Green,
    Yellow,
    Cyan,
}

#[derive(Default)]
struct State {
    status_shown: bool,
    /// Standard output does not end with a newline.
    mid_line: bool,
    /// A question waits for its answer, and must not be drawn over.
    asking: bool,
    failure: Option<io::Error>,
}

static STATE: LazyLock<Mutex<State>> = LazyLock::new(Mutex::default);
static OUT_IS_LIVE: LazyLock<bool> = LazyLock::new(|| is_live(&io::stdout()));
static ERR_IS_LIVE: LazyLock<bool> = LazyLock::new(|| is_live(&io::stderr()));
static COLOUR: LazyLock<bool> =
    LazyLock::new(|| std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty()));

fn is_live(stream: &impl IsTerminal) -> bool {
    stream.is_terminal() && std::env::var_os("TERM").is_some_and(|term| term != "dumb")
}

/// Whether there is a status line.
pub fn has_status() -> bool {
    *ERR_IS_LIVE
}

/// Part of a result, as it streams.
pub fn print(text: &str) {
    exact(gateway_text::printable(text).as_bytes());
}

/// A result, on lines of its own. Empty text prints nothing.
pub fn line(text: &str) {
    end_line();
    print(text);
    end_line();
}

pub fn end_line() {
    if STATE.lock().mid_line {
        exact(b"\n");
    }
}

/// One line of JSON, in which characters that a terminal would obey are escaped as JSON does it.
pub fn json(value: &impl Serialize) {
    let plain = serde_json::to_string(value).expect("our results have only string keys");
    let mut escaped = String::with_capacity(plain.len() + 1);
    for c in plain.chars() {
        if c < '\x7f' || gateway_text::printable(c.encode_utf8(&mut [0; 4])).starts_with(c) {
            escaped.push(c);
        } else {
            escaped.push_str(&format!("\\u{:04x}", u32::from(c)));
        }
    }
    escaped.push('\n');
    exact(escaped.as_bytes());
}

/// Bytes that are ours, or that go to no terminal.
pub fn exact(bytes: &[u8]) {
    let mut state = STATE.lock();
    let Some(&last) = bytes.last().filter(|_| state.failure.is_none()) else {
        return;
    };
    state.erase_status();
    state.mid_line = last != b'\n';
    let mut stdout = io::stdout().lock();
    state.failure = stdout.write_all(bytes).and_then(|()| stdout.flush()).err();
}

/// Whether nobody is taking results any more.
pub fn is_closed() -> bool {
    STATE.lock().failure.is_some()
}

/// Progress or advice, on lines of its own.
pub fn note(style: Style, text: &str) {
    let mut state = STATE.lock();
    state.leave_line();
    to_stderr(&(paint(style, text.trim_end_matches('\n'), *ERR_IS_LIVE) + "\n"));
}

pub fn warn(text: &str) {
    note(Style::Yellow, &format!("warning: {text}"));
}

pub fn error(text: &str) {
    note(Style::Red, &format!("error: {text}"));
}

/// Replaces the passing line at the foot of a terminal. Anything else that is printed erases it.
pub fn status(text: &str) {
    let mut state = STATE.lock();
    if *ERR_IS_LIVE && !state.asking && !(state.mid_line && *OUT_IS_LIVE) {
        let line = paint(
            Style::Dim,
            &gateway_text::one_line(text, STATUS_CHARS),
            true,
        );
        to_stderr(&format!("{ERASE_LINE}{WRAP_OFF}{line}{WRAP_ON}"));
        state.status_shown = true;
    }
}

/// Shows a question, and keeps the cursor after it until [`answered`] or the next note.
pub fn question(text: &str) {
    let mut state = STATE.lock();
    state.leave_line();
    to_stderr(&paint(Style::Bold, text, *ERR_IS_LIVE));
    state.asking = true;
}

pub fn answered() {
    STATE.lock().asking = false;
}

/// Clears the status line, and gives the failure of any write.
pub fn finish() -> io::Result<()> {
    let mut state = STATE.lock();
    state.erase_status();
    state
        .failure
        .take()
        .filter(|error| error.kind() != io::ErrorKind::BrokenPipe)
        .map_or(Ok(()), Err)
}

/// A patch or an export: exact in a file or a pipe, and as text on a terminal.
pub struct Document {
    style_of: Option<fn(&str) -> Style>,
    unfinished: Vec<u8>,
}

impl Document {
    pub fn new(style_of: fn(&str) -> Style) -> Self {
        Self {
            style_of: io::stdout().is_terminal().then_some(style_of),
            unfinished: Vec::new(),
        }
    }

    pub fn write(&mut self, bytes: &[u8]) {
        if self.style_of.is_none() {
            return exact(bytes);
        }
        for piece in bytes.split_inclusive(|&byte| byte == b'\n') {
            self.unfinished.extend_from_slice(piece);
            if piece.ends_with(b"\n") || self.unfinished.len() > MAX_LINE_BYTES {
                self.show();
            }
        }
    }

    fn show(&mut self) {
        let Some(style_of) = self.style_of else {
            return;
        };
        let line = String::from_utf8_lossy(&self.unfinished);
        let body = line.lines().next().unwrap_or_default();
        let end = if line.ends_with('\n') { "\n" } else { "" };
        exact((paint(style_of(body), body, *OUT_IS_LIVE) + end).as_bytes());
        self.unfinished.clear();
    }
}

impl Drop for Document {
    fn drop(&mut self) {
        self.show();
    }
}

impl State {
    fn erase_status(&mut self) {
        if std::mem::take(&mut self.status_shown) {
            to_stderr(ERASE_LINE);
        }
    }

    /// Puts the cursor at the start of an empty line.
    fn leave_line(&mut self) {
        self.erase_status();
        let shares_the_line =
            self.mid_line && io::stdout().is_terminal() && io::stderr().is_terminal();
        if std::mem::take(&mut self.asking) || shares_the_line {
            to_stderr("\n");
            self.mid_line &= !shares_the_line;
        }
    }
}

fn to_stderr(text: &str) {
    // There is nowhere to report this failing.
    io::stderr().write_all(text.as_bytes()).ok();
}

fn paint(style: Style, text: &str, live: bool) -> String {
    let code = match style {
        Style::Plain => 0,
        Style::Bold => 1,
        Style::Dim => 2,
        Style::Red => 31,
        Style::Green => 32,
        Style::Yellow => 33,
        Style::Cyan => 36,
    };
    let text = gateway_text::printable(text);
    if live && *COLOUR && code != 0 && !text.is_empty() {
        format!("\x1b[{code}m{text}\x1b[0m")
    } else {
        text.into()
    }
}
