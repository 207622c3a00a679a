//! Workspace paths: bytes, relative to the root, with `/` between names.

use std::{
    ffi::OsStr,
    fmt::Write,
    os::unix::ffi::OsStrExt,
    path::{Component, Path, PathBuf},
};

use bstr::ByteSlice;

/// The longest path that ordinary programs can open on Linux.
pub const MAX_PATH: usize = 4095;
/// The longest name that common file systems hold.
const MAX_NAME: usize = 255;
/// Paths named in one message; the rest are counted.
const LISTED: usize = 10;

pub fn native(path: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(path))
}

pub fn bytes(path: &Path) -> &[u8] {
    path.as_os_str().as_bytes()
}

/// The path without its `.` and `..`.
pub fn resolved(path: &Path) -> PathBuf {
    path.components()
        .fold(PathBuf::new(), |mut resolved, part| {
            if part == Component::ParentDir {
                _ = resolved.pop()
            } else {
                resolved.push(part)
            }
            resolved
        })
}

/// The folder, which is empty at the root, and the name.
pub fn split(path: &[u8]) -> (&[u8], &[u8]) {
    path.rsplit_once_str("/").unwrap_or((b"", path))
}

pub fn join(folder: &[u8], name: &[u8]) -> Vec<u8> {
    if folder.is_empty() {
        name.to_vec()
    } else {
        [folder, b"/", name].concat()
    }
}

/// The folders above a path, nearest first, without the root.
pub fn ancestors(path: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::successors(Some(split(path).0), |folder| Some(split(folder).0))
        .take_while(|folder| !folder.is_empty())
}

/// The rest of a path that lies inside a folder.
pub fn below<'a>(path: &'a [u8], folder: &[u8]) -> Option<&'a [u8]> {
    if folder.is_empty() {
        Some(path)
    } else {
        path.strip_prefix(folder)?.strip_prefix(b"/")
    }
}

/// Whether a path is the folder or lies inside it.
pub fn within(path: &[u8], folder: &[u8]) -> bool {
    path == folder || below(path, folder).is_some()
}

/// Why a path may not be written, if it may not.
pub fn fault(path: &[u8]) -> Option<&'static str> {
    if path.len() > MAX_PATH {
        return Some("the path is too long");
    }
    path.split_str("/").find_map(|name| match name {
        b"" | b"." | b".." => Some("the path does not stay inside the workspace"),
        _ if name.len() > MAX_NAME || name.contains(&0) => Some("no file can have that name"),
        _ if is_git(name) => Some("git metadata is never copied"),
        _ => None,
    })
}

/// Whether any file system that git runs on would take the name for `.git`.
pub fn is_git(name: &[u8]) -> bool {
    // HFS+ skips these characters. NTFS has short names, streams, and drops final dots and spaces.
    let unseen = |c| matches!(c, '\u{200c}'..='\u{200f}' | '\u{202a}'..='\u{202e}' | '\u{206a}'..='\u{206f}' | '\u{feff}');
    name.split(|&byte| byte == b'\\').any(|part| {
        [".git", "git~1"].iter().any(|spelling| {
            let mut seen = part.chars().filter(|&c| !unseen(c));
            spelling.chars().all(|c| {
                seen.next()
                    .is_some_and(|next| next.eq_ignore_ascii_case(&c))
            }) && seen.take_while(|&c| c != ':').all(|c| c == '.' || c == ' ')
        })
    })
}

/// A path for people: as it is, or quoted as git does if it has bytes that are not plain text.
pub fn show(path: &[u8]) -> String {
    let odd = |c: char| {
        c.is_control()
            || matches!(c, '"' | '\\' | '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
    };
    match path.to_str() {
        Ok(text) if !text.contains(odd) => text.into(),
        _ => quote(path),
    }
}

/// A path in git's C-style quotes.
pub fn quote(path: &[u8]) -> String {
    let mut quoted = String::from('"');
    for &byte in path {
        match byte {
            b'"' | b'\\' | b'\n' | b'\t' | b'\r' => write!(quoted, "{}", byte.escape_ascii()),
            b' '..=b'~' => quoted.write_char(byte.into()),
            _ => write!(quoted, "\\{byte:03o}"),
        }
        .ok();
    }
    quoted + "\""
}

/// The first few paths and a count of the rest, or `None` if there are none.
pub fn list(paths: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Option<String> {
    let mut paths = paths.into_iter().fuse();
    let named = paths
        .by_ref()
        .take(LISTED)
        .map(|path| show(path.as_ref()))
        .collect::<Vec<_>>();
    match paths.count() {
        _ if named.is_empty() => None,
        0 => Some(named.join(", ")),
        more => Some(format!("{} and {more} more", named.join(", "))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escapes_and_every_spelling_of_git_are_faults() {
        let bad = [
            "", "/etc", "a/../b", "a//b", "a/", "./a", ".git", "a/.GiT/x", ".git. ", "GIT~1/x",
            ".git::$X",
        ];
        for path in bad
            .into_iter()
            .chain([".g\u{200c}it", "a\\.git\\x", "a\0b"])
        {
            assert!(fault(path.as_bytes()).is_some(), "{path:?}");
        }
        for path in [
            &b".gitignore"[..],
            b"git",
            b"a.git",
            b"...",
            b"-\n*\xff",
            b".github/x",
            b"git~10",
        ] {
            assert_eq!(fault(path), None, "{}", show(path));
        }
    }

    #[test]
    fn only_odd_paths_are_quoted() {
        assert_eq!(show("é x".as_bytes()), "é x");
        assert_eq!(show(b"a\n\x1b\xff\""), r#""a\n\033\377\"""#);
    }
}
