//! The patterns of `.gitignore`, matched on bytes exactly as git does, in time proportional to pattern times path.
//!
//! The usual crates differ from git on braces and on names that are not UTF-8, and compile a regex for each file.

use bstr::ByteSlice;

#[derive(Default)]
pub struct Patterns(Vec<Pattern>);

struct Pattern {
    negated: bool,
    folders_only: bool,
    shape: Shape,
}

enum Shape {
    /// Without a slash, a pattern matches a name at any depth.
    Name(Vec<Token>),
    /// `None` is `**`.
    Path(Vec<Option<Vec<Token>>>),
}

#[derive(Clone, PartialEq)]
enum Token {
    Star,
    Any,
    Byte(u8),
    /// A bit for each byte.
    Set(Box<[u64; 4]>),
}

impl Patterns {
    pub fn parse(text: &[u8]) -> Self {
        Self(
            text.strip_prefix(b"\xef\xbb\xbf")
                .unwrap_or(text)
                .lines()
                .filter_map(Pattern::parse)
                .collect(),
        )
    }

    /// What the last pattern that matches says, if any does. The path is given as its names.
    pub fn verdict(&self, path: &[&[u8]], is_folder: bool) -> Option<bool> {
        let matches = |pattern: &&Pattern| match &pattern.shape {
            _ if pattern.folders_only && !is_folder => false,
            Shape::Name(tokens) => path.last().is_some_and(|name| name_matches(tokens, name)),
            Shape::Path(parts) => wild(parts, path, |part, name| {
                part.as_ref().map(|part| name_matches(part, name))
            }),
        };
        self.0
            .iter()
            .rev()
            .find(matches)
            .map(|pattern| !pattern.negated)
    }

    /// Whether they match a file, or a folder above it.
    pub fn covers(&self, file: &[u8]) -> bool {
        let names: Vec<&[u8]> = file.split(|&byte| byte == b'/').collect();
        (1..=names.len())
            .any(|depth| self.verdict(&names[..depth], depth < names.len()) == Some(true))
    }

    /// Whether a pattern with a slash in it could match something inside the folder.
    pub fn reaches_into(&self, folder: &[&[u8]]) -> bool {
        self.0.iter().any(|pattern| {
            let Shape::Path(parts) = &pattern.shape else {
                return false;
            };
            let mut fixed = parts.iter().map_while(Option::as_ref).zip(folder);
            (parts.len() > folder.len() || parts.iter().any(Option::is_none))
                && !pattern.negated
                && fixed.all(|(part, name)| name_matches(part, name))
        })
    }
}

impl Pattern {
    fn parse(mut line: &[u8]) -> Option<Self> {
        let escapes =
            |text: &[u8]| text.iter().rev().take_while(|&&byte| byte == b'\\').count() % 2 == 1;
        while let Some(rest) = line.strip_suffix(b" ").filter(|rest| !escapes(rest)) {
            line = rest;
        }
        if line.starts_with(b"#") {
            return None;
        }
        let (negated, line) = line
            .strip_prefix(b"!")
            .map_or((false, line), |rest| (true, rest));
        let (folders_only, line) = line
            .strip_suffix(b"/")
            .map_or((false, line), |rest| (true, rest));
        let shape = if line.contains(&b'/') {
            let is_any_depth =
                |part: &[Token]| part.len() > 1 && part.iter().all(|token| *token == Token::Star);
            let tokens = tokens(line.strip_prefix(b"/").unwrap_or(line))?;
            let parts = tokens.split(|token| *token == Token::Byte(b'/'));
            let mut parts: Vec<_> = parts
                .map(|part| (!is_any_depth(part)).then(|| part.to_vec()))
                .collect();
            // A final `**` matches what is inside a folder, and not the folder.
            if parts.last()?.is_none() {
                parts.push(Some(vec![Token::Star]));
            }
            Shape::Path(parts)
        } else {
            Shape::Name(tokens(line).filter(|tokens| !tokens.is_empty())?)
        };
        Some(Self {
            negated,
            folders_only,
            shape,
        })
    }
}

/// `None` for a broken pattern, which matches nothing.
fn tokens(mut text: &[u8]) -> Option<Vec<Token>> {
    let mut tokens = Vec::new();
    while let Some(&byte) = text.split_off_first() {
        tokens.push(match byte {
            b'*' => Token::Star,
            b'?' => Token::Any,
            b'[' => Token::Set(set(&mut text)?),
            b'\\' => Token::Byte(*text.split_off_first()?),
            _ => Token::Byte(byte),
        });
    }
    Some(tokens)
}

/// Reads what follows a `[`.
fn set(text: &mut &[u8]) -> Option<Box<[u64; 4]>> {
    let negated = matches!(text.first(), Some(b'!' | b'^'));
    *text = &text[usize::from(negated)..];
    let mut set = [0; 4];
    let length = text.len();
    let mut add = |byte: u8| set[usize::from(byte / 64)] |= 1 << (byte % 64);
    let literal = |text: &mut &[u8]| match text.split_off_first()? {
        b'\\' => text.split_off_first().copied(),
        byte => Some(*byte),
    };
    while text.first() != Some(&b']') || text.len() == length {
        if let Some((name, rest)) = text
            .strip_prefix(b"[:")
            .and_then(|rest| rest.split_once_str(":]"))
        {
            let is_member = class(name)?;
            (0..=u8::MAX).filter(is_member).for_each(&mut add);
            *text = rest;
            continue;
        }
        let low = literal(text)?;
        add(low);
        if text.first() == Some(&b'-') && text.get(1) != Some(&b']') {
            *text = &text[1..];
            (low..=literal(text)?).for_each(&mut add);
        }
    }
    *text = &text[1..];
    Some(Box::new(
        set.map(|bits: u64| if negated { !bits } else { bits }),
    ))
}

fn class(name: &[u8]) -> Option<fn(&u8) -> bool> {
    Some(match name {
        b"alnum" => u8::is_ascii_alphanumeric,
        b"alpha" => u8::is_ascii_alphabetic,
        b"blank" => |byte| matches!(byte, b' ' | b'\t'),
        b"cntrl" => u8::is_ascii_control,
        b"digit" => u8::is_ascii_digit,
        b"graph" => u8::is_ascii_graphic,
        b"lower" => u8::is_ascii_lowercase,
        b"print" => |byte| matches!(byte, b' '..=b'~'),
        b"punct" => u8::is_ascii_punctuation,
        b"space" => u8::is_ascii_whitespace,
        b"upper" => u8::is_ascii_uppercase,
        b"xdigit" => u8::is_ascii_hexdigit,
        _ => return None,
    })
}

fn name_matches(tokens: &[Token], name: &[u8]) -> bool {
    wild(tokens, name, |token, byte| match token {
        Token::Star => None,
        Token::Byte(own) => Some(own == byte),
        Token::Any => Some(true),
        Token::Set(set) => Some(set[usize::from(byte / 64)] >> (byte % 64) & 1 == 1),
    })
}

/// Matches with stars, for which `fits` gives `None`. Only the latest star ever needs to take more.
fn wild<P, T>(pattern: &[P], text: &[T], fits: impl Fn(&P, &T) -> Option<bool>) -> bool {
    let mut p = 0;
    let mut t = 0;
    let mut star = None;
    while t < text.len() {
        match (
            pattern
                .get(p)
                .map_or(Some(false), |part| fits(part, &text[t])),
            star,
        ) {
            (Some(true), _) => (p, t) = (p + 1, t + 1),
            (None, _) => (p, star) = (p + 1, Some((p + 1, t))),
            (Some(false), Some((after, taken))) => {
                (p, t, star) = (after, taken + 1, Some((after, taken + 1)))
            }
            (Some(false), None) => return false,
        }
    }
    text.last()
        .is_some_and(|last| pattern[p..].iter().all(|part| fits(part, last).is_none()))
}
