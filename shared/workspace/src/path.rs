//! Workspace paths: bytes, relative to the root, with `/` between names. The root is the empty
//! path.

use std::{
    ffi::OsStr,
    fmt::Write,
    os::unix::ffi::OsStrExt,
    path::{Component, Path, PathBuf},
};

use bstr::ByteSlice;

/// The longest path that ordinary programs can open on Linux, in bytes.
pub const MAX_PATH: usize = 4095;
/// The longest name that common file systems hold, in bytes.
const MAX_NAME: usize = 255;
/// The most paths that one message names. The rest are only counted.
const MAX_PATHS_SHOWN: usize = 10;
/// `.git`, and the short name that NTFS gives it.
const GIT_SPELLINGS: [&str; 2] = [".git", "git~1"];

/// Views a workspace path as a path of the operating system.
pub fn native(path: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(path))
}

/// Views a path of the operating system as bytes.
pub fn bytes(path: &Path) -> &[u8] {
    path.as_os_str().as_bytes()
}

/// The path without its `.` and `..` parts. It does not look at the disk, so it follows no links.
pub fn normalize(path: &Path) -> PathBuf {
    let mut normalized = PathBuf::new();
    for part in path.components() {
        if part == Component::ParentDir {
            normalized.pop();
        } else {
            normalized.push(part);
        }
    }
    normalized
}

/// Splits a path into its folder and its last name.
pub fn split(path: &[u8]) -> (&[u8], &[u8]) {
    path.rsplit_once_str("/").unwrap_or((b"", path))
}

/// The folder that holds a path.
pub fn parent(path: &[u8]) -> &[u8] {
    split(path).0
}

/// The last name of a path.
pub fn file_name(path: &[u8]) -> &[u8] {
    split(path).1
}

/// The path of a name in a folder, which may be the root.
pub fn join(folder: &[u8], name: &[u8]) -> Vec<u8> {
    if folder.is_empty() {
        name.to_vec()
    } else {
        [folder, b"/", name].concat()
    }
}

/// The folders above a path, nearest first, without the root.
pub fn ancestors(path: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::successors(Some(parent(path)), |folder| Some(parent(folder)))
        .take_while(|folder| !folder.is_empty())
}

/// The path relative to a folder, or `None` if it does not lie inside that folder.
pub fn relative_to<'a>(path: &'a [u8], folder: &[u8]) -> Option<&'a [u8]> {
    if folder.is_empty() {
        Some(path)
    } else {
        path.strip_prefix(folder)?.strip_prefix(b"/")
    }
}

/// Whether a path is the folder or lies inside it.
pub fn is_within(path: &[u8], folder: &[u8]) -> bool {
    path == folder || relative_to(path, folder).is_some()
}

/// Why a path must not be written, in words for people, or `None` if it is safe.
pub fn rejection_reason(path: &[u8]) -> Option<&'static str> {
    if path.len() > MAX_PATH {
        return Some("the path is too long");
    }
    for name in path.split_str("/") {
        if matches!(name, b"" | b"." | b"..") {
            return Some("the path does not stay inside the workspace");
        }
        if name.len() > MAX_NAME || name.contains(&0) {
            return Some("no file can have that name");
        }
        if is_git(name) {
            return Some("git metadata is never copied");
        }
    }
    None
}

/// Whether any file system that git runs on would take the name for `.git`.
pub fn is_git(name: &[u8]) -> bool {
    // Windows takes a backslash for a separator.
    name.split(|&byte| byte == b'\\').any(|part| {
        GIT_SPELLINGS
            .iter()
            .any(|spelling| is_alias_of(part, spelling))
    })
}

/// Whether HFS+ or NTFS would open `spelling` when asked for `name`.
fn is_alias_of(name: &[u8], spelling: &str) -> bool {
    let mut characters = name.chars().filter(|&c| !is_ignored_by_hfs(c));
    for expected in spelling.chars() {
        match characters.next() {
            Some(actual) if actual.eq_ignore_ascii_case(&expected) => {}
            _ => return false,
        }
    }
    // NTFS drops final dots and spaces, and takes what follows a colon for the name of a stream.
    characters
        .take_while(|&c| c != ':')
        .all(|c| c == '.' || c == ' ')
}

fn is_ignored_by_hfs(character: char) -> bool {
    matches!(
        character,
        '\u{200c}'..='\u{200f}' | '\u{202a}'..='\u{202e}' | '\u{206a}'..='\u{206f}' | '\u{feff}'
    )
}

/// A path for people to read: as it is, or quoted as git does if it is not plain text.
pub fn show(path: &[u8]) -> String {
    match path.to_str() {
        Ok(text) if !text.contains(needs_quoting) => text.into(),
        _ => quote(path),
    }
}

fn needs_quoting(character: char) -> bool {
    let changes_direction = matches!(character, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    character.is_control() || matches!(character, '"' | '\\') || changes_direction
}

/// A path in git's C-style quotes.
pub fn quote(path: &[u8]) -> String {
    let mut quoted = String::from('"');
    for &byte in path {
        match byte {
            b'"' | b'\\' | b'\n' | b'\t' | b'\r' => {
                quoted.extend(byte.escape_ascii().map(char::from));
            }
            b' '..=b'~' => quoted.push(byte.into()),
            _ => write!(quoted, "\\{byte:03o}").expect("writing to a string cannot fail"),
        }
    }
    quoted.push('"');
    quoted
}

/// The first few paths and a count of the rest, for people to read. `None` if there are no paths.
pub fn show_list(paths: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Option<String> {
    let mut paths = paths.into_iter().fuse();
    let shown: Vec<String> = paths
        .by_ref()
        .take(MAX_PATHS_SHOWN)
        .map(|path| show(path.as_ref()))
        .collect();
    if shown.is_empty() {
        return None;
    }

    let shown = shown.join(", ");
    match paths.count() {
        0 => Some(shown),
        more => Some(format!("{shown} and {more} more")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escapes_and_every_spelling_of_git_are_rejected() {
        let bad = [
            "",
            "/etc",
            "a/../b",
            "a//b",
            "a/",
            "./a",
            ".git",
            "a/.GiT/x",
            ".git. ",
            "GIT~1/x",
            ".git::$X",
            ".g\u{200c}it",
            "a\\.git\\x",
            "a\0b",
        ];
        for path in bad {
            assert!(rejection_reason(path.as_bytes()).is_some(), "{path:?}");
        }

        let good = [
            &b".gitignore"[..],
            b"git",
            b"a.git",
            b"...",
            b"-\n*\xff",
            b".github/x",
            b"git~10",
        ];
        for path in good {
            assert_eq!(rejection_reason(path), None, "{}", show(path));
        }
    }

    #[test]
    fn only_odd_paths_are_quoted() {
        assert_eq!(show("é x".as_bytes()), "é x");
        assert_eq!(show(b"a\n\x1b\xff\""), r#""a\n\033\377\"""#);
    }
}
