//! Colours for code: comments, strings, numbers, keywords, calls and types, found in one pass.
//!
//! A grammar library would be more exact, but would cost more memory than the rest of an idle Gateway.

use maud::{Markup, html};

struct Language {
    /// Names in a code fence, and file extensions.
    names: &'static str,
    line_comment: &'static str,
    block_comment: Option<(&'static str, &'static str)>,
    /// The longest first.
    quotes: &'static [&'static str],
    keywords: &'static str,
}

const C_LIKE: Language = Language {
    names: "",
    line_comment: "//",
    block_comment: Some(("/*", "*/")),
    quotes: &["\"", "'"],
    keywords: "",
};
const SCRIPT: Language = Language {
    line_comment: "#",
    block_comment: None,
    ..C_LIKE
};

const LANGUAGES: &[Language] = &[
    Language {
        names: "rust rs",
        quotes: &["\""],
        keywords: "as async await break const continue crate dyn else enum extern false fn for if impl in let loop \
            match mod move mut pub ref return self static struct super trait true type unsafe use where while",
        ..C_LIKE
    },
    Language {
        names: "javascript js mjs cjs jsx typescript ts tsx",
        quotes: &["\"", "'", "`"],
        keywords: "as async await break case catch class const continue default delete do else enum export extends \
            false finally for from function if implements import in instanceof interface let new null of return \
            static switch this throw true try type typeof undefined var void while yield",
        ..C_LIKE
    },
    Language {
        names: "go golang",
        quotes: &["\"", "'", "`"],
        keywords: "break case chan const continue default defer else false for func go if import interface map nil \
            package range return select struct switch true type var",
        ..C_LIKE
    },
    Language {
        names: "c h cpp c++ cc hpp java kotlin kt csharp cs swift scala dart php zig proto",
        keywords: "abstract auto bool boolean break case catch char class const continue default do double else enum \
            extends extern false final float fn for fun func function if implements import include int interface let \
            long message namespace new null nullptr override package private protected public return sizeof static \
            struct switch template this throw true try typedef unsigned using val var virtual void while",
        ..C_LIKE
    },
    Language {
        names: "python py pyi",
        quotes: &["\"\"\"", "'''", "\"", "'"],
        keywords: "False None True and as assert async await break class continue def del elif else except finally \
            for from global if import in is lambda not or pass raise return self try while with yield",
        ..SCRIPT
    },
    Language {
        names: "ruby rb elixir ex exs perl pl",
        keywords: "begin case class def defmodule do else elsif end ensure false if module my nil require rescue \
            return self sub true unless use when while yield",
        ..SCRIPT
    },
    Language {
        names: "sh bash zsh shell console dockerfile makefile make",
        keywords: "case cd do done echo elif else esac exit export fi for function if in local return set then until \
            while CMD COPY ENV FROM RUN WORKDIR",
        ..SCRIPT
    },
    Language {
        names: "toml yaml yml ini hcl tf",
        keywords: "false null true",
        ..SCRIPT
    },
    Language {
        names: "json jsonc jsonl",
        keywords: "false null true",
        ..C_LIKE
    },
    Language {
        names: "css scss",
        line_comment: "",
        ..C_LIKE
    },
    Language {
        names: "html xml svg vue",
        line_comment: "",
        block_comment: Some(("<!--", "-->")),
        quotes: &["\""],
        ..C_LIKE
    },
    Language {
        names: "sql",
        line_comment: "--",
        keywords: "ALTER AND AS BY CREATE DELETE DROP FROM GROUP IN INDEX INSERT INTO IS JOIN KEY LEFT LIMIT NOT NULL \
            ON OR ORDER PRIMARY SELECT SET TABLE UPDATE VALUES WHERE WITH and from join on or select where",
        ..C_LIKE
    },
];

/// `language` is a fence's name or a file's extension. Code in one that is not known stays plain.
pub fn code(language: &str, text: &str) -> Markup {
    if matches!(language, "diff" | "patch") {
        let class = |line: &str| {
            [("+", "added"), ("-", "removed")]
                .into_iter()
                .find(|it| line.starts_with(it.0))
        };
        return spans(
            text.split_inclusive('\n')
                .map(|line| (class(line).map(|it| it.1), line)),
        );
    }
    match LANGUAGES.iter().find(|known| {
        known
            .names
            .split(' ')
            .any(|name| name.eq_ignore_ascii_case(language))
    }) {
        Some(language) => spans(language.tokens(text)),
        None => html! { (text) },
    }
}

fn spans<'a>(tokens: impl Iterator<Item = (Option<&'static str>, &'a str)>) -> Markup {
    html! {
        @for (class, text) in tokens { @if let Some(class) = class { span class=(class) { (text) } } @else { (text) } }
    }
}

impl Language {
    fn tokens<'a>(
        &self,
        mut rest: &'a str,
    ) -> impl Iterator<Item = (Option<&'static str>, &'a str)> {
        let mut after_space = true;
        std::iter::from_fn(move || {
            let (class, length) = self.token(rest, after_space)?;
            let token;
            (token, rest) = rest.split_at(length);
            after_space = token.ends_with(char::is_whitespace);
            Some((class, token))
        })
    }

    /// The class and length of the token that the text starts with.
    fn token(&self, text: &str, after_space: bool) -> Option<(Option<&'static str>, usize)> {
        let first = text.chars().next()?;
        // In a script, "#" also turns up inside words, as in `$#`.
        if !self.line_comment.is_empty()
            && text.starts_with(self.line_comment)
            && (after_space || first != '#')
        {
            return Some((Some("comment"), text.find('\n').unwrap_or(text.len())));
        } else if let Some((open, close)) = self
            .block_comment
            .filter(|(open, _)| text.starts_with(open))
        {
            let end = text[open.len()..]
                .find(close)
                .map(|at| open.len() + at + close.len());
            return Some((Some("comment"), end.unwrap_or(text.len())));
        } else if let Some(quote) = self.quotes.iter().find(|quote| text.starts_with(**quote)) {
            return Some((Some("string"), string_length(text, quote)));
        }
        let (word, after) = text.split_at(
            text.find(|c: char| !c.is_alphanumeric() && c != '_')
                .unwrap_or(text.len()),
        );
        let class = match first {
            _ if word.is_empty() => return Some((None, first.len_utf8())),
            '0'..='9' => Some("number"),
            _ if self.keywords.split(' ').any(|keyword| keyword == word) => Some("keyword"),
            _ if after.starts_with('(') => Some("call"),
            'A'..='Z' => Some("type"),
            _ => None,
        };
        Some((class, word.len()))
    }
}

/// An ordinary string ends with its line, so that one stray quote does not colour all the rest.
fn string_length(text: &str, quote: &str) -> usize {
    let mut chars = text.char_indices().skip(quote.len());
    while let Some((at, c)) = chars.next() {
        match c {
            '\\' => drop(chars.next()),
            '\n' if matches!(quote, "\"" | "'") => return at,
            _ if text[at..].starts_with(quote) => return at + quote.len(),
            _ => {}
        }
    }
    text.len()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tokens_get_their_classes() {
        let found: Vec<_> = LANGUAGES[0]
            .tokens(r#"let a = Vec::new(1, "\"x"); // b"#)
            .filter(|it| it.0.is_some())
            .collect();
        let classes = ["keyword", "type", "call", "number", "string", "comment"].map(Some);
        assert_eq!(
            found,
            Vec::from_iter(
                classes
                    .into_iter()
                    .zip(["let", "Vec", "new", "1", r#""\"x""#, "// b"])
            )
        );
    }

    #[test]
    fn any_text_comes_out_whole() {
        let pieces = [
            "\"", "'", "'''", "`", "\\", "/*", "*/", "//", "#", "--", "<!--", "\n", " ", "é", "if",
            "7",
        ];
        for seed in 0..200 {
            let mut random = fastrand::Rng::with_seed(seed);
            let text: String = (0..12)
                .map(|_| pieces[random.usize(..pieces.len())])
                .collect();
            for language in LANGUAGES {
                assert_eq!(
                    language
                        .tokens(&text)
                        .map(|token| token.1)
                        .collect::<String>(),
                    text,
                    "seed {seed}"
                );
            }
        }
    }
}
