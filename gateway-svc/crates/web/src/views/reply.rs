//! A reply that is still arriving, rendered in time linear in its length.
//!
//! Blocks that can no longer change are sent once. Only the open end is rendered again; when that is one long block,
//! it is rendered each time it has grown by a fraction, and in between new text is added to it as it stands.

use outrigger_protocol::control::Reply;

use crate::{
    patch::Patch,
    render::{chat, markdown},
};

/// An open end up to this size is rendered at every frame.
const SMALL_TAIL: usize = 2 << 10;
/// A larger one is rendered when it has grown by one part in this many.
const GROWTH: usize = 8;
const FENCE_END: &str = "\n```\n";
/// As much as a stored entry shows. Of a longer reply, the end appears when it is stored.
const MAX_SHOWN: usize = 256 << 10;

#[derive(Default)]
pub struct LiveReply {
    started: bool,
    /// The Markdown after the last finished block, and how much of it the tab has, in any form and as rendered.
    tail: String,
    sent: usize,
    rendered: usize,
    thinking: String,
    thinking_shown: bool,
    /// Bytes taken, of text and of thinking.
    taken: (usize, usize),
}

impl LiveReply {
    pub fn push(&mut self, delta: &Reply) {
        let take = |into: &mut String, taken: &mut usize, text: &str| {
            into.push_str(&text[..text.floor_char_boundary(MAX_SHOWN.saturating_sub(*taken))]);
            *taken += text.len();
        };
        take(&mut self.tail, &mut self.taken.0, &delta.text);
        take(&mut self.thinking, &mut self.taken.1, &delta.thinking);
    }

    /// What brings the tab up to date.
    pub fn patches(&mut self) -> Vec<Patch> {
        let mut patches = Vec::new();
        if self.taken != (0, 0) && !std::mem::replace(&mut self.started, true) {
            patches.push(Patch::fill("live", chat::live_reply()));
        }
        if !self.thinking.is_empty() {
            if !std::mem::replace(&mut self.thinking_shown, true) {
                patches.push(Patch::fill("live-thinking", chat::live_thinking()));
            }
            patches.push(Patch::text(
                "live-thoughts",
                std::mem::take(&mut self.thinking),
            ));
        }
        let new = &self.tail[self.sent..];
        if new.is_empty() {
            return patches;
        } else if !self.is_due() {
            patches.push(Patch::text("live-tail", new));
        } else {
            let finished: String = self
                .tail
                .drain(..markdown::finished_blocks(&self.tail))
                .collect();
            if !finished.is_empty() {
                patches.push(Patch::append("live-done", markdown::render(&finished)));
            }
            patches.push(Patch::fill("live-tail", markdown::render(&self.tail)));
            self.rendered = self.tail.len();
        }
        self.sent = self.tail.len();
        patches
    }

    fn is_due(&self) -> bool {
        let grown = self.tail.len() >= self.rendered + self.rendered / GROWTH;
        // What follows a long code block must not be shown as part of it.
        let closes_fence = self.tail.starts_with("```")
            && !self.tail.starts_with("````")
            && self.tail[self
                .tail
                .floor_char_boundary(self.sent.saturating_sub(FENCE_END.len()))..]
                .contains(FENCE_END);
        self.rendered <= SMALL_TAIL || grown || closes_fence
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Streams the text in pieces. Gives the HTML that the tab ends with, and the bytes that it was sent.
    fn stream(text: &str, mut piece: impl FnMut() -> usize) -> (String, usize) {
        let mut reply = LiveReply::default();
        let mut rest = text;
        let mut done = String::new();
        let mut tail = String::new();
        let mut sent = 0;
        while !rest.is_empty() {
            let (next, later) = rest.split_at(rest.ceil_char_boundary(piece()));
            rest = later;
            reply.push(&Reply {
                text: next.into(),
                thinking: String::new(),
            });
            for patch in reply.patches() {
                sent += serde_json::to_string(&patch).unwrap().len();
                match patch {
                    Patch::Append { html, .. } => done += &html.0,
                    Patch::Fill { id, html } if id == "live-tail" => tail = html.0,
                    _ => {}
                }
            }
        }
        (done + &tail, sent)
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
        for seed in 0..300 {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut block = |_| {
                [
                    blocks[random.usize(..blocks.len())],
                    ["\n", "\n\n"][random.usize(..2)],
                ]
                .concat()
            };
            let text: String = (0..8).map(&mut block).collect();
            assert_eq!(
                stream(&text, || random.usize(1..9)).0,
                markdown::render(&text).0,
                "seed {seed}: {text:?}"
            );
        }
    }

    #[test]
    fn text_after_a_long_code_block_is_shown_outside_it() {
        let text = format!("```\n{}```\n\nAfter.", "a line\n".repeat(2000));
        assert_eq!(stream(&text, || 3).0, markdown::render(&text).0);
    }

    #[test]
    fn ten_times_the_text_costs_about_ten_times_the_bytes() {
        for (start, line) in [
            ("", "word "),
            ("```rust\n", "let a = 1;\n"),
            ("", "- an item\n"),
            ("", "A line.\n\n"),
        ] {
            let cost = |bytes: usize| {
                stream(
                    &(start.to_owned() + &line.repeat(bytes / line.len())),
                    || 20,
                )
                .1
            };
            assert!(cost(200_000) < 12 * cost(20_000), "{line:?}");
        }
    }
}
