//! The patterns of `.gitignore`, matched on bytes exactly as git does, in time proportional to the
//! pattern's length times the path's.
//!
//! The usual crates differ from git on braces and on names that are not UTF-8, and they compile a
//! regex for each ignore file.

use bstr::ByteSlice;

const BYTE_ORDER_MARK: &[u8] = b"\xef\xbb\xbf";

/// The patterns of one ignore file. Where several match a path, the last one decides.
#[derive(Default)]
pub struct Patterns(Vec<Pattern>);

/// What the deciding pattern says about a path.
#[derive(Clone, Copy, PartialEq)]
pub enum PatternEffect {
    /// An ordinary pattern, which selects the path.
    Select,
    /// A pattern that starts with `!`, which takes the path out again.
    Deselect,
}

/// One line of an ignore file.
struct Pattern {
    effect: PatternEffect,
    /// Whether the line ends with a slash.
    is_for_folders_only: bool,
    glob: Glob,
}

enum Glob {
    /// A pattern without a slash, which matches a name at any depth.
    Name(Vec<GlobToken>),
    /// A pattern with a slash, which matches a whole path.
    Path(Vec<GlobSegment>),
}

/// The part of a pattern between two slashes.
enum GlobSegment {
    /// `**`, which matches any number of names.
    AnyDepth,
    Name(Vec<GlobToken>),
}

#[derive(Clone, PartialEq)]
enum GlobToken {
    /// `*`
    Star,
    /// `?`
    AnyByte,
    Byte(u8),
    /// `[...]`
    Set(Box<ByteSet>),
}

/// One bit for each of the 256 values of a byte.
#[derive(Clone, Default, PartialEq)]
struct ByteSet([u64; 4]);

impl Patterns {
    /// Reads the text of an ignore file. As in git, a broken pattern matches nothing.
    pub fn parse(text: &[u8]) -> Self {
        let text = text.strip_prefix(BYTE_ORDER_MARK).unwrap_or(text);
        Self(text.lines().filter_map(Pattern::parse).collect())
    }

    /// Whether the patterns select a file, or any folder above it.
    pub fn covers(&self, file: &[u8]) -> bool {
        let names: Vec<&[u8]> = file.split(|&byte| byte == b'/').collect();
        (1..=names.len()).any(|depth| {
            let is_folder = depth < names.len();
            self.selects(&names[..depth], is_folder)
        })
    }

    /// Whether the patterns select a path, which is given as its names.
    pub(crate) fn selects(&self, names: &[&[u8]], is_folder: bool) -> bool {
        self.effect_on(names, is_folder) == Some(PatternEffect::Select)
    }

    /// The effect of the last pattern that matches a path, or `None` if no pattern does.
    pub fn effect_on(&self, names: &[&[u8]], is_folder: bool) -> Option<PatternEffect> {
        let last_match = self
            .0
            .iter()
            .rfind(|pattern| pattern.matches(names, is_folder))?;
        Some(last_match.effect)
    }

    /// Whether a pattern with a slash in it could select something inside the folder.
    pub(crate) fn reaches_into(&self, folder: &[&[u8]]) -> bool {
        self.0.iter().any(|pattern| pattern.reaches_into(folder))
    }
}

impl Pattern {
    /// Returns `None` for a comment, a blank line or a broken pattern.
    fn parse(line: &[u8]) -> Option<Self> {
        let mut line = trim_unescaped_spaces(line);
        if line.starts_with(b"#") {
            return None;
        }

        let mut effect = PatternEffect::Select;
        if let Some(rest) = line.strip_prefix(b"!") {
            effect = PatternEffect::Deselect;
            line = rest;
        }
        let is_for_folders_only = line.ends_with(b"/");
        let line = line.strip_suffix(b"/").unwrap_or(line);
        Some(Self {
            effect,
            is_for_folders_only,
            glob: Glob::parse(line)?,
        })
    }

    fn matches(&self, names: &[&[u8]], is_folder: bool) -> bool {
        if self.is_for_folders_only && !is_folder {
            return false;
        }
        match &self.glob {
            Glob::Name(tokens) => names
                .last()
                .is_some_and(|name| wildcard_match(tokens, name)),
            Glob::Path(segments) => wildcard_match(segments, names),
        }
    }

    fn reaches_into(&self, folder: &[&[u8]]) -> bool {
        let Glob::Path(segments) = &self.glob else {
            return false;
        };
        if self.effect == PatternEffect::Deselect {
            return false;
        }
        for (segment, name) in segments.iter().zip(folder) {
            match segment {
                GlobSegment::AnyDepth => return true,
                GlobSegment::Name(tokens) if wildcard_match(tokens, name) => {}
                GlobSegment::Name(_) => return false,
            }
        }
        segments.len() > folder.len()
    }
}

impl Glob {
    fn parse(text: &[u8]) -> Option<Self> {
        if text.is_empty() {
            return None;
        }
        if !text.contains(&b'/') {
            return parse_tokens(text).map(Self::Name);
        }

        let tokens = parse_tokens(text.strip_prefix(b"/").unwrap_or(text))?;
        let mut segments: Vec<GlobSegment> = tokens
            .split(|token| *token == GlobToken::Byte(b'/'))
            .map(GlobSegment::from_tokens)
            .collect();
        // A final `**` matches what is inside a folder, but not the folder itself.
        if matches!(segments.last(), Some(GlobSegment::AnyDepth)) {
            segments.push(GlobSegment::Name(vec![GlobToken::Star]));
        }
        Some(Self::Path(segments))
    }
}

impl GlobSegment {
    fn from_tokens(tokens: &[GlobToken]) -> Self {
        if tokens.len() > 1 && tokens.iter().all(|token| *token == GlobToken::Star) {
            Self::AnyDepth
        } else {
            Self::Name(tokens.to_vec())
        }
    }
}

impl ByteSet {
    /// Takes what follows a `[` off the front of `text`, up to and including its `]`.
    fn parse(text: &mut &[u8]) -> Option<Self> {
        let is_negated = matches!(text.first(), Some(b'!' | b'^'));
        if is_negated {
            *text = &text[1..];
        }

        // The first member is read before looking for the end, because it may itself be a `]`.
        let mut set = Self::default();
        set.take_member(text)?;
        while !text.starts_with(b"]") {
            set.take_member(text)?;
        }
        *text = &text[1..];

        if is_negated {
            set.0 = set.0.map(|bits| !bits);
        }
        Some(set)
    }

    /// Moves one byte, one range or one `[:class:]` from the front of `text` into the set.
    fn take_member(&mut self, text: &mut &[u8]) -> Option<()> {
        if let Some(rest) = text.strip_prefix(b"[:")
            && let Some((class, rest)) = rest.split_once_str(":]")
        {
            self.extend((0..=u8::MAX).filter(class_test(class)?));
            *text = rest;
            return Some(());
        }

        let low = take_literal(text)?;
        self.extend([low]);
        if text.starts_with(b"-") && !text.starts_with(b"-]") {
            *text = &text[1..];
            let high = take_literal(text)?;
            self.extend(low..=high);
        }
        Some(())
    }

    fn extend(&mut self, bytes: impl IntoIterator<Item = u8>) {
        for byte in bytes {
            self.0[usize::from(byte / 64)] |= 1 << (byte % 64);
        }
    }

    fn contains(&self, byte: u8) -> bool {
        self.0[usize::from(byte / 64)] & (1 << (byte % 64)) != 0
    }
}

/// Removes the spaces at the end of a line, up to one that a backslash escapes.
fn trim_unescaped_spaces(mut line: &[u8]) -> &[u8] {
    while let Some(rest) = line.strip_suffix(b" ") {
        let backslashes = rest.iter().rev().take_while(|&&byte| byte == b'\\').count();
        if backslashes % 2 == 1 {
            break;
        }
        line = rest;
    }
    line
}

/// Returns `None` for a broken pattern.
fn parse_tokens(mut text: &[u8]) -> Option<Vec<GlobToken>> {
    let mut tokens = Vec::new();
    while let Some(&byte) = text.split_off_first() {
        tokens.push(match byte {
            b'*' => GlobToken::Star,
            b'?' => GlobToken::AnyByte,
            b'[' => GlobToken::Set(Box::new(ByteSet::parse(&mut text)?)),
            b'\\' => GlobToken::Byte(*text.split_off_first()?),
            _ => GlobToken::Byte(byte),
        });
    }
    Some(tokens)
}

/// Takes one byte off the front of `text`, with the backslash that escapes it if there is one.
fn take_literal(text: &mut &[u8]) -> Option<u8> {
    match text.split_off_first()? {
        b'\\' => text.split_off_first().copied(),
        byte => Some(*byte),
    }
}

/// The test for the members of a POSIX character class, or `None` if there is no such class.
fn class_test(name: &[u8]) -> Option<fn(&u8) -> bool> {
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

/// One element of a pattern for a sequence of `T`: the bytes of a name, or the names of a path.
trait GlobElement<T> {
    /// Whether the element matches any number of items, including none.
    fn is_star(&self) -> bool;

    /// Whether the element can match this item.
    fn accepts(&self, item: &T) -> bool;
}

impl GlobElement<u8> for GlobToken {
    fn is_star(&self) -> bool {
        matches!(self, Self::Star)
    }

    fn accepts(&self, byte: &u8) -> bool {
        match self {
            Self::Star | Self::AnyByte => true,
            Self::Byte(expected) => expected == byte,
            Self::Set(set) => set.contains(*byte),
        }
    }
}

impl GlobElement<&[u8]> for GlobSegment {
    fn is_star(&self) -> bool {
        matches!(self, Self::AnyDepth)
    }

    fn accepts(&self, name: &&[u8]) -> bool {
        match self {
            Self::AnyDepth => true,
            Self::Name(tokens) => wildcard_match(tokens, name),
        }
    }
}

/// How far a match has come in the pattern and in the text.
#[derive(Clone, Copy, Default)]
struct MatchPosition {
    pattern: usize,
    text: usize,
}

/// Whether the pattern matches all of the text. Empty text matches nothing.
///
/// A star first takes no items. At a mismatch, the latest star takes one item more and the match
/// resumes after it. No earlier star ever needs to take more, which is what bounds the time.
fn wildcard_match<T, E: GlobElement<T>>(pattern: &[E], text: &[T]) -> bool {
    let mut at = MatchPosition::default();
    let mut after_latest_star = None;
    while let Some(item) = text.get(at.text) {
        match pattern.get(at.pattern) {
            Some(element) if element.is_star() => {
                at.pattern += 1;
                after_latest_star = Some(at);
            }
            Some(element) if element.accepts(item) => {
                at.pattern += 1;
                at.text += 1;
            }
            _ => {
                let Some(retry) = &mut after_latest_star else {
                    return false;
                };
                retry.text += 1;
                at = *retry;
            }
        }
    }
    !text.is_empty() && pattern[at.pattern..].iter().all(E::is_star)
}
