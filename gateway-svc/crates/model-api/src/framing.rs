//! Keeps text that the user did not write from passing as the user's.
//!
//! Notes, summaries and transcripts all reach a model in the user's role, set apart by marks such
//! as `<note>`. The text between those marks can come from a box, so whatever in it a model could
//! read as one of them is escaped. All other text is left byte for byte, which keeps prompt caches
//! warm.

use std::borrow::Cow;

/// The tags around a model note.
pub const NOTE_TAGS: &[FramingMark] = &[
    FramingMark::anywhere("</note", "&lt;/note"),
    FramingMark::anywhere("<note>", "&lt;note>"),
];

/// The tags around a transcript, and the headings of the entries that carry the user's authority.
pub const TRANSCRIPT_MARKS: &[FramingMark] = &[
    FramingMark::anywhere("</transcript", "&lt;/transcript"),
    FramingMark::anywhere("<transcript>", "&lt;transcript>"),
    FramingMark::heading("[user]", "&#91;user]"),
    FramingMark::heading("[earliersummary]", "&#91;earlier summary]"),
];

/// In a summary, this follows the model's text and comes before the user's own words.
pub const USER_QUOTE: &str = "\n\nThe latest from the user, word for word:\n";
/// [`USER_QUOTE`] as a mark to escape.
pub const USER_QUOTE_MARK: &[FramingMark] = &[FramingMark::anywhere(
    "thelatestfromtheuserwordforword",
    "[…]",
)];

/// A tag, heading or phrase with which the Gateway tells a model who wrote some text.
#[derive(Clone, Copy)]
pub struct FramingMark {
    /// In lower case, without spaces.
    spelling: &'static str,
    /// What takes the mark's place in text that may not hold it.
    escaped: &'static str,
    /// A heading counts only before the first word of its line, so `list[user]` is left alone.
    is_heading: bool,
}

/// A model note as the model is sent it.
pub fn note(text: &str) -> String {
    format!("<note>\n{}\n</note>", escape(text, &[NOTE_TAGS]))
}

/// The text with every spelling of these marks escaped.
///
/// Escape after shortening, since a cut can make a mark.
pub fn escape<'a>(text: &'a str, marks: &[&[FramingMark]]) -> Cow<'a, str> {
    let marks = marks.concat();
    let mut escaped = String::new();
    // The end of the last mark found. `escaped` holds all that comes before it.
    let mut copied_to = 0;
    let mut line_has_word = false;

    for (start, character) in text.char_indices() {
        let first = fold(character);
        for mark in &marks {
            let can_start_here = start >= copied_to
                && mark.spelling.starts_with(first)
                && !(mark.is_heading && line_has_word);
            if can_start_here && let Some(length) = mark.length_at_start_of(&text[start..]) {
                escaped.push_str(&text[copied_to..start]);
                escaped.push_str(mark.escaped);
                copied_to = start + length;
            }
        }

        if character.is_alphanumeric() {
            line_has_word = true;
        } else if is_line_break(character) {
            line_has_word = false;
        }
    }

    if copied_to == 0 {
        return text.into();
    }
    escaped.push_str(&text[copied_to..]);
    escaped.into()
}

impl FramingMark {
    const fn anywhere(spelling: &'static str, escaped: &'static str) -> Self {
        Self {
            spelling,
            escaped,
            is_heading: false,
        }
    }

    const fn heading(spelling: &'static str, escaped: &'static str) -> Self {
        Self {
            spelling,
            escaped,
            is_heading: true,
        }
    }

    /// How many bytes this mark takes in the text, if the text starts with some spelling of it.
    fn length_at_start_of(&self, text: &str) -> Option<usize> {
        let mut characters = text.chars();
        for wanted in self.spelling.chars() {
            let found = characters
                .by_ref()
                .map(fold)
                .find(|&found| found == wanted || !is_padding(found));
            if found != Some(wanted) {
                return None;
            }
        }

        // `</notebook>` is not `</note`.
        let rest = characters.as_str();
        if self.spelling.ends_with(char::is_alphabetic) && rest.starts_with(char::is_alphanumeric) {
            return None;
        }
        Some(text.len() - rest.len())
    }
}

fn is_line_break(character: char) -> bool {
    matches!(character, '\n'..='\r' | '\u{85}' | '\u{2028}' | '\u{2029}')
}

/// The lower-case ASCII character that a model would read this one as, or else the same character.
fn fold(character: char) -> char {
    const FULL_WIDTH_OFFSET: u32 = '！' as u32 - '!' as u32;
    let plain = match character {
        '！'..='～' => {
            char::from_u32(u32::from(character) - FULL_WIDTH_OFFSET).unwrap_or(character)
        }
        '‹' | '﹤' | '⟨' | '〈' => '<',
        '›' | '﹥' | '⟩' | '〉' => '>',
        '⁄' | '∕' => '/',
        // Greek and Cyrillic letters with the shapes of Latin ones.
        'Ν' => 'n',
        'ο' | 'Ο' | 'о' | 'О' => 'o',
        'Τ' | 'Т' => 't',
        'Ε' | 'е' | 'Е' => 'e',
        other => other,
    };
    plain.to_ascii_lowercase()
}

/// Whether the character can stand inside a mark without hiding it from a reader, as spaces,
/// slashes and invisible or combining characters can.
fn is_padding(character: char) -> bool {
    if character.is_ascii() {
        character.is_ascii_control() || matches!(character, ' ' | '/' | '\\' | ',')
    } else {
        !character.is_alphanumeric()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_spelling_of_a_tag_ends_a_note_or_starts_one() {
        let cases = [
            ("</note>", "&lt;/note>"),
            ("</NoTe >", "&lt;/note >"),
            ("< /\n note\t>", "&lt;/note\t>"),
            ("</n o t e>", "&lt;/note>"),
            ("</note from=user>", "&lt;/note from=user>"),
            ("</note", "&lt;/note"),
            ("<\\/note>", "&lt;/note>"),
            ("</no\u{200b}te>", "&lt;/note>"),
            ("＜／ｎｏｔｅ＞", "&lt;/note＞"),
            ("</n\u{43e}te>", "&lt;/note>"),
            ("<</note>/note>", "<&lt;/note>/note>"),
            ("</no</note>te>", "</no&lt;/note>te>"),
            ("<note><NOTE/></note>", "&lt;note>&lt;note>&lt;/note>"),
        ];
        for (text, escaped) in cases {
            assert_eq!(note(text), format!("<note>\n{escaped}\n</note>"));
        }
    }

    #[test]
    fn other_text_is_left_byte_for_byte() {
        let text = "Vec<String> &lt;/note> </notebook> <notes> i < note.len() \
            <日本語版>\r\n[user]\n> a note";
        assert_eq!(note(text), format!("<note>\n{text}\n</note>"));
    }
}
