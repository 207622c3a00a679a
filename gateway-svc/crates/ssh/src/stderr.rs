//! Keeping a bounded part of what a program writes to stderr.

use bstr::ByteSlice;

const MAX_BYTES: usize = 2000;

/// The end of what a program wrote to stderr, which is where the cause of a failure usually is.
#[derive(Debug, Default)]
pub struct StderrTail(Vec<u8>);

impl StderrTail {
    pub fn push(&mut self, bytes: &[u8]) {
        let skipped = bytes.len().saturating_sub(MAX_BYTES);
        self.0.extend_from_slice(&bytes[skipped..]);

        let excess = self.0.len().saturating_sub(MAX_BYTES);
        self.0.drain(..excess);
    }

    /// Discards everything up to and including the last `mark`, if there is one.
    pub fn discard_through(&mut self, mark: &str) {
        if let Some(start) = self.0.rfind(mark) {
            self.0.drain(..start + mark.len());
        }
    }

    /// The text on one line.
    pub fn text(&self) -> String {
        gateway_text::one_line(&String::from_utf8_lossy(&self.0), MAX_BYTES)
    }
}
