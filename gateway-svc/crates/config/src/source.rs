//! The text of the config file: finding the line of a problem, and spotting damage from pasting.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use serde::de::DeserializeOwned;
use toml::{
    Spanned,
    de::{DeTable, DeValue},
};

use crate::error::{Error, InvalidSetting};

/// Characters that look like a space, or like nothing, and work as neither. Pasting from a web page
/// brings them in.
const FALSE_SPACES: [char; 3] = ['\u{a0}', '\u{200b}', '\u{202f}'];

/// The config file as it was read, kept so that a later error can name its line.
#[derive(Debug, Default)]
pub(crate) struct SourceFile {
    pub path: PathBuf,
    pub text: String,
}

impl SourceFile {
    pub fn new(path: &Path, text: &str) -> Self {
        Self {
            path: path.into(),
            text: with_unix_line_ends(text),
        }
    }

    /// Parses the text, and refuses damage from pasting.
    pub fn parse<T: DeserializeOwned>(&self) -> Result<T, Error> {
        let parsed = toml::from_str(&self.text).map_err(|error| {
            let offset = error.span().unwrap_or_default().start;
            self.error_at(offset, error.message().into())
        })?;
        self.refuse_false_spaces()?;
        Ok(parsed)
    }

    /// The error for an unusable value, at the line of its key.
    pub fn error_at_key(&self, invalid: &InvalidSetting) -> Error {
        let message = format!("{}: {}", invalid.key.join("."), invalid.message);
        self.error_at(self.offset_of(&invalid.key), message)
    }

    /// The error for a problem at a byte offset, with a hint if its line seems to have been pasted.
    fn error_at(&self, offset: usize, mut message: String) -> Error {
        let bytes_before = self.text.bytes().take(offset);
        let lines_before = bytes_before.filter(|&byte| byte == b'\n').count();
        let line = self.text.lines().nth(lines_before).unwrap_or_default();

        if let Some(pasted) = line.chars().find(is_paste_damage) {
            let code = u32::from(pasted);
            message += &format!(" (the line holds U+{code:04X}; retype its spaces and quotes)");
        } else if line.starts_with("```") {
            message += " (the line is a Markdown code fence; remove it)";
        }

        Error::Bad {
            path: self.path.clone(),
            line: lines_before + 1,
            message,
        }
    }

    /// Fails if a string value holds one of [`FALSE_SPACES`].
    ///
    /// In a command, such a character gives a puzzling failure. In a `sync.exclude` pattern, it
    /// stops the pattern from matching, and so lets private files travel.
    fn refuse_false_spaces(&self) -> Result<(), Error> {
        let Ok(root) = DeTable::parse(&self.text) else {
            return Ok(());
        };
        let mut values = root.get_ref().values();
        let Some(offset) = values.find_map(|value| self.find_false_space(value)) else {
            return Ok(());
        };

        let message = "a value holds a character that only looks like a space; if it is meant, \
                       write it as a \\u escape";
        Err(self.error_at(offset, message.into()))
    }

    /// The byte offset of the first false space in any string within `value`.
    fn find_false_space(&self, value: &Spanned<DeValue>) -> Option<usize> {
        match value.get_ref() {
            DeValue::String(_) => {
                let offset_in_value = self.text[value.span()].find(FALSE_SPACES)?;
                Some(value.span().start + offset_in_value)
            }
            DeValue::Array(items) => items.iter().find_map(|item| self.find_false_space(item)),
            DeValue::Table(table) => table.values().find_map(|item| self.find_false_space(item)),
            _ => None,
        }
    }

    /// The byte offset of the deepest part of a key's path that is in the file, or else 0.
    fn offset_of(&self, key_path: &[String]) -> usize {
        let Ok(root) = DeTable::parse(&self.text) else {
            return 0;
        };

        let mut table = root.get_ref();
        let mut offset = 0;
        for part in key_path {
            let Some((key, value)) = table.get_key_value(part.as_str()) else {
                break;
            };
            offset = key.span().start;
            let DeValue::Table(inner) = value.get_ref() else {
                break;
            };
            table = inner;
        }
        offset
    }
}

/// The config file's text, in the form that a [`SourceFile`] keeps.
pub(crate) fn read_text(path: &Path) -> Result<String, Error> {
    let text = fs::read_to_string(path).map_err(|source| match source.kind() {
        io::ErrorKind::NotFound => Error::Missing { path: path.into() },
        _ => Error::Read {
            path: path.into(),
            source,
        },
    })?;
    Ok(with_unix_line_ends(&text))
}

/// A multi-line string would keep the CR, which a shell takes as part of a word.
fn with_unix_line_ends(text: &str) -> String {
    text.replace("\r\n", "\n")
}

/// Whether the character is a false space or a curly quote.
fn is_paste_damage(c: &char) -> bool {
    FALSE_SPACES.contains(c) || matches!(c, '\u{2018}'..='\u{201d}')
}
