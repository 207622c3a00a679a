//! Reading small files and matching the table's patterns, with bounds on both.

use std::{
    fs::{self, File},
    io::Read,
    os::unix::fs::PermissionsExt,
    path::{Component, Path, PathBuf},
};

use rustix::fs::{Mode, OFlags};

/// Several times the largest lock files that monorepos have.
const MAX_FILE_BYTES: u64 = 32 << 20;

/// The text of one of the user's own files, which may be a link. `None` if it cannot be read.
pub fn read_user_file(path: &Path) -> Option<String> {
    read_text(path, OFlags::empty())
}

/// The text of a file of the project. A link is not followed, since a repository could point it at
/// any file of the user's.
pub fn read_project_file(path: &Path) -> Option<String> {
    read_text(path, OFlags::NOFOLLOW)
}

/// The first line of a regular file, as far as it lies in the first `max_bytes`.
pub fn read_first_line(path: &Path, max_bytes: u64) -> Option<String> {
    let mut bytes = Vec::new();
    let file = open_regular(path, OFlags::empty())?;
    file.take(max_bytes).read_to_end(&mut bytes).ok()?;
    let text = String::from_utf8_lossy(&bytes);
    text.lines().next().map(String::from)
}

fn read_text(path: &Path, flags: OFlags) -> Option<String> {
    let mut file = open_regular(path, flags)?;
    if file.metadata().ok()?.len() > MAX_FILE_BYTES {
        return None;
    }
    let mut bytes = Vec::new();
    file.read_to_end(&mut bytes).ok()?;
    let text = String::from_utf8_lossy(&bytes);
    Some(text.trim_start_matches('\u{feff}').to_owned())
}

fn open_regular(path: &Path, flags: OFlags) -> Option<File> {
    // Without NONBLOCK, opening a named pipe would wait for ever.
    let flags = flags | OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
    let file = File::from(rustix::fs::open(path, flags, Mode::empty()).ok()?);
    let is_regular = file.metadata().ok()?.is_file();
    is_regular.then_some(file)
}

/// Whether anything is at the path, even a broken link.
pub fn is_present(path: &Path) -> bool {
    path.symlink_metadata().is_ok()
}

/// Whether the path leads to a file that somebody may run.
pub fn is_program(path: &Path) -> bool {
    path.metadata()
        .is_ok_and(|metadata| metadata.is_file() && metadata.permissions().mode() & 0o111 != 0)
}

/// The sorted names in a folder. A loan is stored as JSON, so names that are not UTF-8 are skipped.
pub fn list_names(folder: &Path) -> Vec<String> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut names: Vec<_> = entries
        .filter_map(|entry| entry.file_name().into_string().ok())
        .collect();
    names.sort();
    names
}

/// Whether the text is one name, which cannot lead out of a folder that it is joined to.
pub fn is_plain_name(text: &str) -> bool {
    !matches!(text, "" | "." | "..") && !text.contains(['/', '\0'])
}

/// Whether a name matches a pattern in which `*` stands for any text.
pub fn name_matches(pattern: &str, name: &str) -> bool {
    let Some((prefix, rest)) = pattern.split_once('*') else {
        return pattern == name;
    };
    let Some(name) = name.strip_prefix(prefix) else {
        return false;
    };
    if !rest.contains('*') {
        return name.ends_with(rest);
    }
    name.char_indices()
        .any(|(start, _)| name_matches(rest, &name[start..]))
}

/// Whether a name matches one of several patterns.
pub fn name_matches_any(patterns: &[&str], name: &str) -> bool {
    patterns.iter().any(|pattern| name_matches(pattern, name))
}

/// The paths below `folder` that exist and match a pattern, in order.
pub fn expand(folder: &Path, pattern: &str) -> Vec<PathBuf> {
    let mut paths = vec![folder.to_path_buf()];
    for part in pattern.split('/').filter(|part| !part.is_empty()) {
        paths = paths
            .iter()
            .flat_map(|parent| expand_name(parent, part))
            .collect();
    }
    if pattern.ends_with('/') {
        paths.retain(|path| path.is_dir());
    } else {
        paths.retain(|path| is_present(path));
    }
    paths
}

fn expand_name(parent: &Path, pattern: &str) -> Vec<PathBuf> {
    if !pattern.contains('*') {
        return vec![parent.join(pattern)];
    }
    let mut names = list_names(parent);
    names.retain(|name| name_matches(pattern, name));
    names.iter().map(|name| parent.join(name)).collect()
}

/// The paths that match any of the patterns below `folder`, relative to `root`.
pub fn expand_relative(root: &Path, folder: &Path, patterns: &[&str]) -> Vec<PathBuf> {
    let paths = patterns.iter().flat_map(|pattern| expand(folder, pattern));
    paths
        .filter_map(|path| path.strip_prefix(root).ok().map(Path::to_path_buf))
        .collect()
}

/// The path with its `.` and `..` worked out from the text alone.
pub fn normalize(path: &Path) -> PathBuf {
    let mut normal = PathBuf::new();
    for component in path.components() {
        match component {
            Component::CurDir => {}
            Component::ParentDir => {
                normal.pop();
            }
            other => normal.push(other),
        }
    }
    normal
}

/// The last name of a path, or nothing if it has none that is UTF-8.
pub fn file_name(path: &Path) -> &str {
    let name = path.file_name().unwrap_or_default();
    name.to_str().unwrap_or_default()
}
