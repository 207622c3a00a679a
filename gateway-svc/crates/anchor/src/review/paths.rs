//! Matching the paths that the user typed against those of the workspace.

use outrigger_workspace::path;

use crate::{Error, Result};

/// How many characters of a typed path are repeated in an error.
const MAX_TYPED: usize = 200;

/// Whether one of the names that the user typed is the path, or a folder above it.
pub fn is_named(path: &[u8], names: &[String]) -> bool {
    names.iter().any(|name| covers(name, path))
}

/// Fails unless each name stands for one of the known paths, since an empty diff would pass for "no
/// changes".
pub fn check_names<'a>(names: &[String], known: impl Iterator<Item = &'a [u8]>) -> Result<()> {
    let mut unknown: Vec<&String> = names
        .iter()
        .filter(|name| name.trim_end_matches('/') != ".")
        .collect();
    for path in known {
        unknown.retain(|name| !covers(name, path));
        if unknown.is_empty() {
            break;
        }
    }

    match unknown.first() {
        Some(name) => Err(Error::NoSuchPath(gateway_text::one_line(name, MAX_TYPED))),
        None => Ok(()),
    }
}

fn covers(name: &str, path: &[u8]) -> bool {
    let name = name.trim_end_matches('/');
    name == "." || spells(name, path) || path::ancestors(path).any(|folder| spells(name, folder))
}

/// A path with odd bytes may also be typed as it is shown, in quotes.
fn spells(name: &str, path: &[u8]) -> bool {
    name.as_bytes() == path || name.starts_with('"') && name == path::show(path)
}
