//! Colours, and whether a stream takes them.

use std::{
    io::{self, IsTerminal},
    sync::LazyLock,
};

static STDOUT_TAKES_ESCAPES: LazyLock<bool> = LazyLock::new(|| is_smart_terminal(&io::stdout()));
static STDERR_TAKES_ESCAPES: LazyLock<bool> = LazyLock::new(|| is_smart_terminal(&io::stderr()));
static WANTS_COLOUR: LazyLock<bool> =
    LazyLock::new(|| std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty()));

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum TextStyle {
    Plain,
    Bold,
    Dim,
    Red,
    Green,
    Yellow,
    Cyan,
}

#[derive(Clone, Copy)]
pub(super) enum StandardStream {
    Stdout,
    Stderr,
}

impl StandardStream {
    /// Whether the stream is a terminal that obeys escape sequences.
    pub(super) fn takes_escapes(self) -> bool {
        match self {
            Self::Stdout => *STDOUT_TAKES_ESCAPES,
            Self::Stderr => *STDERR_TAKES_ESCAPES,
        }
    }
}

impl TextStyle {
    /// Makes `text` safe for a terminal, and gives it this style if the stream takes colours.
    pub(super) fn paint(self, text: &str, stream: StandardStream) -> String {
        let text = gateway_text::printable(text);
        if let Some(code) = self.escape_code()
            && stream.takes_escapes()
            && *WANTS_COLOUR
            && !text.is_empty()
        {
            format!("\x1b[{code}m{text}\x1b[0m")
        } else {
            text.into()
        }
    }

    fn escape_code(self) -> Option<u8> {
        match self {
            Self::Plain => None,
            Self::Bold => Some(1),
            Self::Dim => Some(2),
            Self::Red => Some(31),
            Self::Green => Some(32),
            Self::Yellow => Some(33),
            Self::Cyan => Some(36),
        }
    }
}

fn is_smart_terminal(stream: &impl IsTerminal) -> bool {
    stream.is_terminal() && std::env::var_os("TERM").is_some_and(|term| term != "dumb")
}
