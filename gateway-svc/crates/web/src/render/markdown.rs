//! A model's Markdown. It can make text, structure and links to the web, and nothing else: raw HTML is shown as
//! written, and an image becomes a link, so that no reply can make the browser fetch anything.

use maud::{Markup, html};
use pulldown_cmark::{
    Alignment, CodeBlockKind, Event, HeadingLevel, LinkType, Options, Parser, Tag, TagEnd,
};

use super::{copy_button, highlight};

/// Far deeper than real lists and quotes. Below it, the text is kept and its structure is not.
const MAX_DEPTH: usize = 32;
const OPTIONS: Options = Options::ENABLE_TABLES
    .union(Options::ENABLE_STRIKETHROUGH)
    .union(Options::ENABLE_TASKLISTS);
const SCHEMES: [&str; 3] = ["https://", "http://", "mailto:"];

pub fn render(text: &str) -> Markup {
    Renderer {
        events: Parser::new_ext(text, OPTIONS),
        columns: Vec::new(),
        column: 0,
        in_head: false,
        in_link: false,
    }
    .children(0)
}

/// The length of the text's start that more text can no longer change: all before the last block whose first line is
/// complete, or all through that block if it is a closed code fence.
pub fn finished_blocks(text: &str) -> usize {
    let whole_lines = &text[..text.rfind('\n').map_or(0, |at| at + 1)];
    let mut depth = 0_usize;
    let mut last = 0;
    for (event, range) in Parser::new_ext(whole_lines, OPTIONS).into_offset_iter() {
        if depth == 0 {
            // An open fence runs to the very end, and a closed one stops before its line does.
            let fence = matches!(
                event,
                Event::Start(Tag::CodeBlock(CodeBlockKind::Fenced(_)))
            );
            last = if fence && range.end < whole_lines.len() {
                whole_lines[range.end..]
                    .find('\n')
                    .map_or(range.start, |at| range.end + at + 1)
            } else {
                range.start
            };
        }
        match event {
            Event::Start(_) => depth += 1,
            Event::End(_) => depth -= 1,
            _ => {}
        }
    }
    text[..last].rfind('\n').map_or(0, |at| at + 1)
}

struct Renderer<'a> {
    events: Parser<'a>,
    columns: Vec<Alignment>,
    column: usize,
    in_head: bool,
    in_link: bool,
}

impl Renderer<'_> {
    /// All up to the end of the open element.
    fn children(&mut self, depth: usize) -> Markup {
        let nodes = std::iter::from_fn(|| {
            Some(match self.events.next()? {
                Event::End(_) => return None,
                Event::Start(_) if depth >= MAX_DEPTH => html! { (self.text()) },
                Event::Start(tag) => self.element(tag, depth + 1),
                Event::Code(text) => html! { code { (&*text) } },
                Event::SoftBreak | Event::HardBreak => html! { br; },
                Event::Rule => html! { hr; },
                Event::TaskListMarker(done) => {
                    html! { input type="checkbox" disabled checked[done] aria-label="Done"; }
                }
                other => html! { (text_of(&other)) },
            })
        });
        html! { @for node in nodes { (node) } }
    }

    /// The same, as plain text.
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
                    text.extend((end == TagEnd::Paragraph).then_some(' '));
                }
                other => text += text_of(&other),
            }
        }
        text
    }

    fn element(&mut self, tag: Tag, depth: usize) -> Markup {
        match tag {
            Tag::CodeBlock(CodeBlockKind::Fenced(info)) => code_block(
                info.split([' ', ',']).next().unwrap_or_default(),
                &self.text(),
            ),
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
                self.in_head = tag == Tag::TableHead;
                self.column = 0;
                html! { tr { (self.children(depth)) } }
            }
            Tag::TableCell => {
                let class = match self.columns.get(self.column) {
                    Some(Alignment::Center) => Some("centered"),
                    Some(Alignment::Right) => Some("figure"),
                    _ => None,
                };
                self.column += 1;
                let cell = self.children(depth);
                html! { @if self.in_head { th class=[class] { (cell) } } @else { td class=[class] { (cell) } } }
            }
            plain => wrap(&plain, &self.children(depth)),
        }
    }

    fn link(&mut self, url: &str, prefix: &str, depth: usize) -> Markup {
        let nested = std::mem::replace(&mut self.in_link, true);
        let label = self.children(depth);
        self.in_link = nested;
        let web = SCHEMES.iter().any(|scheme| {
            url.get(..scheme.len())
                .is_some_and(|it| it.eq_ignore_ascii_case(scheme))
        });
        html! {
            @if web && !nested {
                a href=(url) title=(url) target="_blank" rel="noopener noreferrer nofollow" { (prefix) (label) }
            } @else {
                span title=(url) { (prefix) (label) }
            }
        }
    }
}

/// The page's own title is its only `h1`.
fn wrap(tag: &Tag, inner: &Markup) -> Markup {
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
