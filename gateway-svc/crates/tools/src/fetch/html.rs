//! A web page as plain text, with its headings, lists, code and links marked as in Markdown.

use html5gum::{DefaultEmitter, StartTag, Token, Tokenizer};
use reqwest::Url;

/// Elements whose content a reader does not see, or sees on every page of a site.
const SKIPPED: [&str; 7] = [
    "script", "style", "svg", "template", "noscript", "nav", "footer",
];
/// Elements that stand on lines of their own.
const BLOCKS: &str = "p div br hr tr dt dd ul ol table section article header main blockquote title li \
    h1 h2 h3 h4 h5 h6";
/// A longer address is left out. With many links and a long base, the text could be far larger than the page.
const MAX_LINK_BYTES: usize = 300;

struct TextWriter<'a> {
    text: String,
    base: &'a Url,
    /// How many skipped elements are open.
    skipped_depth: usize,
    is_preformatted: bool,
    /// Where the open link leads.
    link: Option<Url>,
}

/// `base` is the page's own address, against which its links are resolved.
pub fn to_text(html: &str, base: &Url) -> String {
    let mut writer = TextWriter {
        text: String::new(),
        base,
        skipped_depth: 0,
        is_preformatted: false,
        link: None,
    };
    let mut emitter = DefaultEmitter::default();
    emitter.naively_switch_states(true);
    for token in Tokenizer::new_with_emitter(html, emitter).flatten() {
        match token {
            Token::StartTag(tag) => writer.open(&tag),
            Token::EndTag(tag) => writer.close(&String::from_utf8_lossy(&tag.name)),
            Token::String(text) => writer.write(&String::from_utf8_lossy(&text)),
            _ => {}
        }
    }
    writer.text.trim().into()
}

impl TextWriter<'_> {
    fn open(&mut self, tag: &StartTag<()>) {
        let name = &*String::from_utf8_lossy(&tag.name);
        if SKIPPED.contains(&name) && !tag.self_closing {
            self.skipped_depth += 1;
        }
        if self.skipped_depth > 0 {
            return;
        }

        self.end_line_at(name);
        match name.as_bytes() {
            [b'h', level @ b'1'..=b'6'] => {
                self.text += &format!("\n{} ", "#".repeat(usize::from(level - b'0')));
            }
            b"li" => self.text += "- ",
            b"td" | b"th" => self.text += " | ",
            b"pre" => {
                self.is_preformatted = true;
                self.text += "\n```\n";
            }
            b"a" => self.open_link(tag),
            _ => {}
        }
    }

    fn open_link(&mut self, tag: &StartTag<()>) {
        let Some(target) = tag.attributes.get(b"href".as_slice()) else {
            return;
        };
        let target = String::from_utf8_lossy(target);
        if target.starts_with('#') || self.is_preformatted || self.link.is_some() {
            return;
        }
        let is_useful =
            |url: &Url| url.scheme().starts_with("http") && url.as_str().len() <= MAX_LINK_BYTES;
        self.link = self.base.join(&target).ok().filter(is_useful);
        if self.link.is_some() {
            self.text.push('[');
        }
    }

    fn close(&mut self, name: &str) {
        if SKIPPED.contains(&name) {
            self.skipped_depth = self.skipped_depth.saturating_sub(1);
        }
        if self.skipped_depth > 0 {
            return;
        }

        self.end_line_at(name);
        if name == "pre" {
            self.is_preformatted = false;
            self.text += "\n```\n";
        } else if let Some(url) = self.link.take_if(|_| name == "a") {
            self.text += &format!("]({url})");
        }
    }

    fn write(&mut self, text: &str) {
        if self.skipped_depth > 0 {
            return;
        }
        for character in text.chars() {
            if self.is_preformatted || !character.is_whitespace() {
                self.text.push(character);
            } else if !self.text.ends_with([' ', '\n']) {
                self.text.push(' ');
            }
        }
    }

    /// Ends the line, if the element is a block and the line holds more than a list's dash.
    fn end_line_at(&mut self, element: &str) {
        let is_block = BLOCKS.split(' ').any(|block| block == element);
        if is_block && !self.text.ends_with('\n') && !self.text.ends_with("\n- ") {
            self.text.push('\n');
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_page_keeps_its_words_code_and_links_and_loses_the_rest() {
        let html = "<script>if (a<b) x('<p>')</script><nav><a href=/>Home</a></nav><h2>A &amp; B</h2>\
            <ul><li><p>see\n  <a href='../b'>this</a></li></ul><pre>if x:\n    y</pre>";
        let base = "https://example.com/docs/a/".parse().unwrap();
        let text = "## A & B\n- see [this](https://example.com/docs/b)\n\n```\nif x:\n    y\n```";
        assert_eq!(to_text(html, &base), text);
    }
}
