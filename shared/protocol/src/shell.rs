//! Text for a POSIX shell.

/// The text as one word, in quotes if it needs them.
pub fn word(text: &str) -> String {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "_-./@+".contains(c);
    if !text.is_empty() && text.chars().all(is_plain) {
        text.into()
    } else {
        format!("'{}'", text.replace('\'', r"'\''"))
    }
}

/// A script that runs `command` in `folder`, and runs none of it if the folder cannot be entered.
/// The command's lines keep their numbers.
pub fn in_folder(folder: Option<&str>, command: &str) -> String {
    match folder {
        None | Some("" | ".") => command.into(),
        Some(folder) => format!("cd -- {} || exit; {command}", word(folder)),
    }
}
