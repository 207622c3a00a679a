//! Colours for code: comments, strings, numbers, keywords, calls and types, found in one pass.
//!
//! A grammar library would be more exact, but would take more memory than the rest of an idle
//! Gateway. [`languages`] has the little that this one needs to know.

mod languages;

use maud::{Markup, html};

use self::languages::Language;

/// A run of text that has one colour.
#[derive(Debug, PartialEq)]
struct CodeSpan<'a> {
    /// The CSS class that colours it. `None` leaves it plain.
    class: Option<&'static str>,
    text: &'a str,
}

impl<'a> CodeSpan<'a> {
    fn coloured(class: &'static str, text: &'a str) -> Self {
        Self {
            class: Some(class),
            text,
        }
    }

    fn plain(text: &'a str) -> Self {
        Self { class: None, text }
    }
}

/// `language` is a fence's name or a file's extension. Code in an unknown language stays plain.
pub fn code(language: &str, text: &str) -> Markup {
    if matches!(language, "diff" | "patch") {
        return render(text.split_inclusive('\n').map(diff_line));
    }
    match Language::named(language) {
        Some(language) => render(Tokenizer::new(language, text)),
        None => html! { (text) },
    }
}

fn diff_line(line: &str) -> CodeSpan<'_> {
    match line.chars().next() {
        Some('+') => CodeSpan::coloured("added", line),
        Some('-') => CodeSpan::coloured("removed", line),
        _ => CodeSpan::plain(line),
    }
}

fn render<'a>(spans: impl Iterator<Item = CodeSpan<'a>>) -> Markup {
    html! {
        @for CodeSpan { class, text } in spans {
            @if let Some(class) = class { span class=(class) { (text) } } @else { (text) }
        }
    }
}

/// Splits text into spans that together are the whole of it.
struct Tokenizer<'a> {
    language: &'a Language,
    rest: &'a str,
    is_after_space: bool,
}

impl<'a> Iterator for Tokenizer<'a> {
    type Item = CodeSpan<'a>;

    fn next(&mut self) -> Option<CodeSpan<'a>> {
        let first = self.rest.chars().next()?;
        let span = self
            .line_comment()
            .or_else(|| self.block_comment())
            .or_else(|| self.string())
            .unwrap_or_else(|| self.word_or_character(first));
        self.rest = &self.rest[span.text.len()..];
        self.is_after_space = span.text.ends_with(char::is_whitespace);
        Some(span)
    }
}

/// Each method that gives a span reads it from the start of `rest`, and does not consume it.
impl<'a> Tokenizer<'a> {
    fn new(language: &'a Language, text: &'a str) -> Self {
        Self {
            language,
            rest: text,
            is_after_space: true,
        }
    }

    fn line_comment(&self) -> Option<CodeSpan<'a>> {
        let mark = self.language.line_comment;
        // In a script, "#" also turns up inside words, as in `$#`.
        let is_inside_word = self.rest.starts_with('#') && !self.is_after_space;
        if mark.is_empty() || !self.rest.starts_with(mark) || is_inside_word {
            return None;
        }
        let end = self.rest.find('\n').unwrap_or(self.rest.len());
        Some(CodeSpan::coloured("comment", &self.rest[..end]))
    }

    fn block_comment(&self) -> Option<CodeSpan<'a>> {
        let marks = self.language.block_comment.as_ref()?;
        let inside = self.rest.strip_prefix(marks.open)?;
        let end = match inside.find(marks.close) {
            Some(length) => marks.open.len() + length + marks.close.len(),
            None => self.rest.len(),
        };
        Some(CodeSpan::coloured("comment", &self.rest[..end]))
    }

    fn string(&self) -> Option<CodeSpan<'a>> {
        let quotes = self.language.quotes;
        let quote = quotes.iter().find(|quote| self.rest.starts_with(**quote))?;
        let end = string_length(self.rest, quote);
        Some(CodeSpan::coloured("string", &self.rest[..end]))
    }

    fn word_or_character(&self, first: char) -> CodeSpan<'a> {
        let end = self.rest.find(|c: char| !c.is_alphanumeric() && c != '_');
        let (word, after) = self.rest.split_at(end.unwrap_or(self.rest.len()));
        if word.is_empty() {
            CodeSpan::plain(&self.rest[..first.len_utf8()])
        } else if first.is_ascii_digit() {
            CodeSpan::coloured("number", word)
        } else if self.language.is_keyword(word) {
            CodeSpan::coloured("keyword", word)
        } else if after.starts_with('(') {
            CodeSpan::coloured("call", word)
        } else if first.is_ascii_uppercase() {
            CodeSpan::coloured("type", word)
        } else {
            CodeSpan::plain(word)
        }
    }
}

/// The length in bytes of the string that `text` starts with, including its quotes.
fn string_length(text: &str, quote: &str) -> usize {
    // An ordinary string ends with its line, so that one stray quote does not colour all the rest.
    let ends_with_line = matches!(quote, "\"" | "'");
    let mut chars = text.char_indices().skip(quote.len());
    while let Some((at, c)) = chars.next() {
        if c == '\\' {
            chars.next();
        } else if c == '\n' && ends_with_line {
            return at;
        } else if text[at..].starts_with(quote) {
            return at + quote.len();
        }
    }
    text.len()
}

#[cfg(test)]
mod tests {
    use super::{languages::LANGUAGES, *};

    #[test]
    fn tokens_get_their_classes() {
        let rust = Language::named("rust").unwrap();
        let spans = Tokenizer::new(rust, r#"let a = Vec::new(1, "\"x"); // b"#);
        let coloured: Vec<_> = spans.filter(|span| span.class.is_some()).collect();
        let expected = [
            CodeSpan::coloured("keyword", "let"),
            CodeSpan::coloured("type", "Vec"),
            CodeSpan::coloured("call", "new"),
            CodeSpan::coloured("number", "1"),
            CodeSpan::coloured("string", r#""\"x""#),
            CodeSpan::coloured("comment", "// b"),
        ];
        assert_eq!(coloured, expected);
    }

    #[test]
    fn any_text_comes_out_whole() {
        let fragments = [
            "\"", "'", "'''", "`", "\\", "/*", "*/", "//", "#", "--", "<!--", "\n", " ", "é", "if",
            "7",
        ];
        for seed in 0..200 {
            let mut random = fastrand::Rng::with_seed(seed);
            let text: String = (0..12)
                .map(|_| fragments[random.usize(..fragments.len())])
                .collect();
            for language in LANGUAGES {
                let joined: String = Tokenizer::new(language, &text)
                    .map(|span| span.text)
                    .collect();
                assert_eq!(joined, text, "seed {seed}");
            }
        }
    }
}
