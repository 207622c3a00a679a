//! A reply that is still arriving, rendered in time linear in its length.
//!
//! Blocks of Markdown that can no longer change are sent once. Only the *tail*, the text after the
//! last such block, is rendered again. A long tail is rendered only each time that it has grown by
//! a fraction, and in between its new text is appended as plain text.

use outrigger_protocol::control::Reply;

use crate::{
    patch::DomPatch,
    render::{chat, markdown},
};

/// A tail up to this size is rendered at every frame.
const SMALL_TAIL_BYTES: usize = 2 << 10;
/// A larger tail is rendered when it has grown by one part in this many.
const GROWTH_DIVISOR: usize = 8;
const FENCE_END: &str = "\n```\n";
/// As much as a stored entry shows. The end of a longer reply appears when the reply is stored.
const MAX_SHOWN_BYTES: usize = 256 << 10;

#[derive(Default)]
pub struct LiveReply {
    /// Whether the tab has the elements that the reply goes into.
    has_sent_container: bool,
    has_sent_thinking_container: bool,
    tail: CappedText,
    /// How much of the tail the tab has, whether rendered or as plain text.
    sent_bytes: usize,
    /// How much of the tail the tab has as rendered Markdown.
    rendered_bytes: usize,
    unsent_thinking: CappedText,
}

/// A buffer that takes only the first [`MAX_SHOWN_BYTES`] of a stream, however often it is drained.
#[derive(Default)]
struct CappedText {
    text: String,
    offered_bytes: usize,
}

impl CappedText {
    fn push(&mut self, more: &str) {
        let room = MAX_SHOWN_BYTES.saturating_sub(self.offered_bytes);
        self.text.push_str(&more[..more.floor_char_boundary(room)]);
        self.offered_bytes += more.len();
    }
}

impl LiveReply {
    pub fn push(&mut self, delta: &Reply) {
        self.tail.push(&delta.text);
        self.unsent_thinking.push(&delta.thinking);
    }

    /// The patches that show the tab all that has been pushed since the last call.
    pub fn take_patches(&mut self) -> Vec<DomPatch> {
        let mut patches = Vec::new();
        let has_begun = self.tail.offered_bytes > 0 || self.unsent_thinking.offered_bytes > 0;
        if has_begun && !self.has_sent_container {
            patches.push(DomPatch::fill("live", chat::live_reply()));
            self.has_sent_container = true;
        }
        self.add_thinking_patches(&mut patches);
        self.add_text_patches(&mut patches);
        patches
    }

    fn add_thinking_patches(&mut self, patches: &mut Vec<DomPatch>) {
        if self.unsent_thinking.text.is_empty() {
            return;
        }
        if !self.has_sent_thinking_container {
            patches.push(DomPatch::fill("live-thinking", chat::live_thinking()));
            self.has_sent_thinking_container = true;
        }
        let thinking = std::mem::take(&mut self.unsent_thinking.text);
        patches.push(DomPatch::text("live-thoughts", thinking));
    }

    fn add_text_patches(&mut self, patches: &mut Vec<DomPatch>) {
        let unsent = &self.tail.text[self.sent_bytes..];
        if unsent.is_empty() {
            return;
        }
        if self.should_render() {
            self.render_tail(patches);
        } else {
            patches.push(DomPatch::text("live-tail", unsent));
        }
        self.sent_bytes = self.tail.text.len();
    }

    /// Moves any finished blocks out of the tail, and renders both.
    fn render_tail(&mut self, patches: &mut Vec<DomPatch>) {
        let tail = &mut self.tail.text;
        let finished_bytes = markdown::finished_prefix_len(tail);
        let finished: String = tail.drain(..finished_bytes).collect();
        if !finished.is_empty() {
            patches.push(DomPatch::append("live-done", markdown::render(&finished)));
        }
        patches.push(DomPatch::fill("live-tail", markdown::render(tail)));
        self.rendered_bytes = tail.len();
    }

    fn should_render(&self) -> bool {
        let is_small = self.rendered_bytes <= SMALL_TAIL_BYTES;
        let next_size = self.rendered_bytes + self.rendered_bytes / GROWTH_DIVISOR;
        is_small || self.tail.text.len() >= next_size || self.has_just_closed_fence()
    }

    /// Whether the unsent text ends a code block. What follows must not be appended inside it.
    fn has_just_closed_fence(&self) -> bool {
        let tail = &self.tail.text;
        if !tail.starts_with("```") || tail.starts_with("````") {
            return false;
        }
        // The closing fence may have begun in the text that was already sent.
        let start = tail.floor_char_boundary(self.sent_bytes.saturating_sub(FENCE_END.len()));
        tail[start..].contains(FENCE_END)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    struct StreamedReply {
        /// What the tab ends with.
        html: String,
        bytes_sent: usize,
    }

    fn stream(text: &str, mut next_chunk_size: impl FnMut() -> usize) -> StreamedReply {
        let mut reply = LiveReply::default();
        let mut rest = text;
        let mut done = String::new();
        let mut tail = String::new();
        let mut bytes_sent = 0;
        while !rest.is_empty() {
            let (chunk, later) = rest.split_at(rest.ceil_char_boundary(next_chunk_size()));
            rest = later;
            reply.push(&Reply {
                text: chunk.into(),
                thinking: String::new(),
            });
            for patch in reply.take_patches() {
                bytes_sent += serde_json::to_string(&patch).unwrap().len();
                match patch {
                    DomPatch::Append { html, .. } => done += &html.0,
                    DomPatch::Fill { id, html } if id == "live-tail" => tail = html.0,
                    _ => {}
                }
            }
        }
        StreamedReply {
            html: done + &tail,
            bytes_sent,
        }
    }

    #[test]
    fn a_streamed_reply_looks_like_the_stored_one_however_it_is_cut() {
        let blocks = [
            "Some **bold** text, é.",
            "# Title",
            "Title\n===",
            "1. one\n\n2. two",
            "- a\n  - b\n\n  more",
            "```rust\nlet a = 1;\n\nlet b = 2;\n```",
            "    indented\n\n    code",
            "> quoted\nlazily",
            "| a | b |\n|---|---|\n| 1 | 2 |",
            "---",
            "#not a title",
            "<div>\nraw\n</div>",
        ];
        let separators = ["\n", "\n\n"];
        for seed in 0..300 {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut text = String::new();
            for _ in 0..8 {
                text += blocks[random.usize(..blocks.len())];
                text += separators[random.usize(..separators.len())];
            }

            let streamed = stream(&text, || random.usize(1..9));
            assert_eq!(
                streamed.html,
                markdown::render(&text).0,
                "seed {seed}: {text:?}"
            );
        }
    }

    #[test]
    fn text_after_a_long_code_block_is_shown_outside_it() {
        let text = format!("```\n{}```\n\nAfter.", "a line\n".repeat(2000));
        assert_eq!(stream(&text, || 3).html, markdown::render(&text).0);
    }

    /// The bytes that a tab is sent for a reply of about `size` that repeats `line` after `start`.
    fn cost(start: &str, line: &str, size: usize) -> usize {
        let text = start.to_owned() + &line.repeat(size / line.len());
        stream(&text, || 20).bytes_sent
    }

    #[test]
    fn ten_times_the_text_costs_about_ten_times_the_bytes() {
        for (start, line) in [
            ("", "word "),
            ("```rust\n", "let a = 1;\n"),
            ("", "- an item\n"),
            ("", "A line.\n\n"),
        ] {
            let small = cost(start, line, 20_000);
            let large = cost(start, line, 200_000);
            assert!(large < 12 * small, "{line:?}");
        }
    }
}
