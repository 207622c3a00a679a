//! A model's Markdown. It can make text, structure and links to the web, and nothing else.
//!
//! Raw HTML is shown as written, and an image becomes a link, so that no reply can make the browser
//! fetch anything.

use maud::{Markup, html};
use pulldown_cmark::{
    Alignment, CodeBlockKind, Event, HeadingLevel, LinkType, Options, Parser, Tag, TagEnd,
};

use super::{highlight, widgets::copy_button};

/// Far deeper than real lists and quotes. Anything deeper keeps its text, but not its structure.
const MAX_DEPTH: usize = 32;
const OPTIONS: Options = Options::ENABLE_TABLES
    .union(Options::ENABLE_STRIKETHROUGH)
    .union(Options::ENABLE_TASKLISTS);
const LINK_SCHEMES: [&str; 3] = ["https://", "http://", "mailto:"];

pub fn render(text: &str) -> Markup {
    let mut renderer = MarkdownRenderer {
        events: Parser::new_ext(text, OPTIONS),
        columns: Vec::new(),
        column: 0,
        is_in_table_head: false,
        is_in_link: false,
    };
    renderer.children(0)
}

/// The length in bytes of the start of `text` whose rendering more text can no longer change.
///
/// That is everything before the last top-level block whose first line is complete. If that block
/// is a closed code fence, it is included.
pub fn finished_prefix_len(text: &str) -> usize {
    let whole_lines = &text[..start_of_line(text, text.len())];
    let mut depth = 0_usize;
    let mut finished = 0;
    for (event, range) in Parser::new_ext(whole_lines, OPTIONS).into_offset_iter() {
        if depth == 0 {
            finished = end_of_closed_fence(whole_lines, &event, range.end).unwrap_or(range.start);
        }
        match event {
            Event::Start(_) => depth += 1,
            Event::End(_) => depth -= 1,
            _ => {}
        }
    }
    start_of_line(text, finished)
}

/// The offset of the line that holds `offset`.
fn start_of_line(text: &str, offset: usize) -> usize {
    text[..offset].rfind('\n').map_or(0, |at| at + 1)
}

/// The offset after the last line of the closed code fence that `event` starts, if it starts one.
fn end_of_closed_fence(text: &str, event: &Event, block_end: usize) -> Option<usize> {
    let Event::Start(Tag::CodeBlock(CodeBlockKind::Fenced(_))) = event else {
        return None;
    };
    // An open fence runs to the end of the text, and a closed one stops before its line break.
    let line_break = text[block_end..].find('\n')?;
    Some(block_end + line_break + 1)
}

/// Turns the parser's events into HTML by recursion, with one call for each open element.
struct MarkdownRenderer<'a> {
    events: Parser<'a>,
    /// The alignments of the present table's columns.
    columns: Vec<Alignment>,
    /// The index of the next cell in its row.
    column: usize,
    is_in_table_head: bool,
    is_in_link: bool,
}

impl MarkdownRenderer<'_> {
    /// Renders everything up to the end of the open element.
    fn children(&mut self, depth: usize) -> Markup {
        let nodes = std::iter::from_fn(|| self.next_child(depth));
        html! { @for node in nodes { (node) } }
    }

    /// `None` at the end of the open element.
    fn next_child(&mut self, depth: usize) -> Option<Markup> {
        let node = match self.events.next()? {
            Event::End(_) => return None,
            Event::Start(_) if depth >= MAX_DEPTH => html! { (self.text()) },
            Event::Start(tag) => self.element(tag, depth + 1),
            Event::Code(text) => html! { code { (&*text) } },
            Event::SoftBreak | Event::HardBreak => html! { br; },
            Event::Rule => html! { hr; },
            Event::TaskListMarker(is_done) => {
                html! { input type="checkbox" disabled checked[is_done] aria-label="Done"; }
            }
            other => html! { (text_of(&other)) },
        };
        Some(node)
    }

    /// Takes everything up to the end of the open element, as plain text.
    fn text(&mut self) -> String {
        let mut text = String::new();
        let mut open = 1_usize;
        while open > 0
            && let Some(event) = self.events.next()
        {
            match event {
                Event::Start(_) => open += 1,
                Event::End(end) => {
                    open -= 1;
                    if end == TagEnd::Paragraph {
                        text.push(' ');
                    }
                }
                other => text += text_of(&other),
            }
        }
        text
    }

    fn element(&mut self, tag: Tag, depth: usize) -> Markup {
        match tag {
            Tag::CodeBlock(CodeBlockKind::Fenced(info)) => {
                let language = info.split([' ', ',']).next().unwrap_or_default();
                code_block(language, &self.text())
            }
            Tag::CodeBlock(CodeBlockKind::Indented) => code_block("", &self.text()),
            Tag::HtmlBlock => html! { p.verbatim { (self.text()) } },
            Tag::Link {
                link_type: LinkType::Email,
                dest_url,
                ..
            } => self.link(&format!("mailto:{dest_url}"), "", depth),
            Tag::Link { dest_url, .. } => self.link(&dest_url, "", depth),
            Tag::Image { dest_url, .. } => self.link(&dest_url, "Image: ", depth),
            Tag::Table(columns) => {
                self.columns = columns;
                html! { .table tabindex="0" { table { tbody { (self.children(depth)) } } } }
            }
            Tag::TableHead | Tag::TableRow => {
                self.is_in_table_head = tag == Tag::TableHead;
                self.column = 0;
                html! { tr { (self.children(depth)) } }
            }
            Tag::TableCell => self.table_cell(depth),
            simple => simple_element(&simple, &self.children(depth)),
        }
    }

    fn table_cell(&mut self, depth: usize) -> Markup {
        let class = match self.columns.get(self.column) {
            Some(Alignment::Center) => Some("centered"),
            Some(Alignment::Right) => Some("figure"),
            _ => None,
        };
        self.column += 1;
        let content = self.children(depth);
        if self.is_in_table_head {
            html! { th class=[class] { (content) } }
        } else {
            html! { td class=[class] { (content) } }
        }
    }

    /// A link inside another, or to anything but the web, is shown as text.
    fn link(&mut self, url: &str, prefix: &str, depth: usize) -> Markup {
        let is_nested = self.is_in_link;
        self.is_in_link = true;
        let label = self.children(depth);
        self.is_in_link = is_nested;

        if is_nested || !has_link_scheme(url) {
            return html! { span title=(url) { (prefix) (label) } };
        }
        html! {
            a href=(url) title=(url) target="_blank" rel="noopener noreferrer nofollow" {
                (prefix) (label)
            }
        }
    }
}

fn has_link_scheme(url: &str) -> bool {
    LINK_SCHEMES.iter().any(|scheme| {
        let start = url.get(..scheme.len());
        start.is_some_and(|start| start.eq_ignore_ascii_case(scheme))
    })
}

/// Headings move down a level, since the page's own title is its only `h1`.
fn simple_element(tag: &Tag, inner: &Markup) -> Markup {
    html! {
        @match tag {
            Tag::Paragraph => p { (inner) },
            Tag::Heading { level: HeadingLevel::H1, .. } => h2 { (inner) },
            Tag::Heading { level: HeadingLevel::H2, .. } => h3 { (inner) },
            Tag::Heading { .. } => h4 { (inner) },
            Tag::BlockQuote(_) => blockquote { (inner) },
            Tag::List(Some(start)) => ol start=(start) { (inner) },
            Tag::List(None) => ul { (inner) },
            Tag::Item => li { (inner) },
            Tag::Emphasis => em { (inner) },
            Tag::Strong => strong { (inner) },
            Tag::Strikethrough => s { (inner) },
            _ => (inner),
        }
    }
}

fn code_block(language: &str, text: &str) -> Markup {
    html! {
        .code-block data-copy {
            .code-bar { span { (language) } (copy_button("the code")) }
            pre tabindex="0" data-source { code { (highlight::code(language, text)) } }
        }
    }
}

fn text_of<'a>(event: &'a Event) -> &'a str {
    match event {
        Event::Text(text) | Event::Code(text) | Event::Html(text) | Event::InlineHtml(text) => text,
        Event::SoftBreak | Event::HardBreak => "\n",
        _ => "",
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_links_to_the_web_are_links() {
        for url in [
            "javascript:alert(1)",
            "JaVaScRiPt:x",
            "data:text/html,x",
            "/login",
            "//example.com",
            "&#106;avascript:x",
        ] {
            for text in [
                format!("[a]({url})"),
                format!("![a]({url})"),
                format!("<{url}>"),
                format!("[a]\n\n[a]: {url}"),
            ] {
                assert!(!render(&text).0.contains("href"), "{text}");
            }
        }
        let image = render("![a](https://example.com/a.png)").0;
        assert!(
            image.contains(r#"<a href="https://example.com/a.png""#) && !image.contains("<img"),
            "{image}"
        );
    }

    #[test]
    fn raw_html_is_shown_as_written() {
        assert_eq!(
            render("a <b onclick=\"x\">").0,
            "<p>a &lt;b onclick=&quot;x&quot;&gt;</p>"
        );
        assert_eq!(
            render("<script>x</script>").0,
            r#"<p class="verbatim">&lt;script&gt;x&lt;/script&gt;</p>"#
        );
    }

    #[test]
    fn endless_nesting_keeps_its_text_and_a_bounded_depth() {
        let html = render(&format!("{} deep", ">".repeat(50_000))).0;
        assert!(html.contains("deep"));
        assert_eq!(html.matches("<blockquote>").count(), MAX_DEPTH);
    }
}
