//! Reading a project's `.outrigger.toml`.

use std::{
    fs::{self, File},
    io::{self, ErrorKind, Read},
    os::unix::fs::OpenOptionsExt,
    path::Path,
};

use gateway_config::{
    home::Home,
    project::{PROJECT_FILE_NAME, ProjectTable},
};
use rustix::fs::OFlags;

/// More than anyone would read before trusting it.
const MAX_FILE_BYTES: u64 = 64 << 10;
/// An error may quote the file, which is not trusted yet.
pub(crate) const MAX_ERROR_CHARS: usize = 600;

/// How a project's `.outrigger.toml` stands. Only a trusted one has any effect.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::EnumString, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum FileState {
    /// There is none.
    Absent,
    /// It is what the user was shown and accepted.
    Trusted,
    /// No version of it has been trusted.
    Untrusted,
    /// Another version of it was trusted.
    Changed,
    /// It cannot be read, or has a mistake.
    Unusable,
}

/// A `.outrigger.toml` that could be read. What is shown, trusted and used all comes from this one
/// reading, so an edit cannot slip in between.
#[derive(Clone, Debug)]
pub(crate) struct ProjectFile {
    pub text: String,
    pub table: ProjectTable,
    /// A sentence about each part of it that is left out.
    pub warnings: Vec<String>,
}

impl ProjectFile {
    /// `None` if there is no file. An error gives the cause and the fix.
    pub fn read(root: &Path, home: &Home) -> Result<Option<Self>, String> {
        let Some(text) = read_settings(root, PROJECT_FILE_NAME, home)? else {
            return Ok(None);
        };
        let path = root.join(PROJECT_FILE_NAME);
        let table = ProjectTable::parse(&path, &text)
            .map_err(|error| gateway_text::one_line(&error.to_string(), MAX_ERROR_CHARS))?;
        Ok(Some(Self {
            text,
            table,
            warnings: Vec::new(),
        }))
    }
}

/// Reads a file of settings at the top of a project. `None` if there is none.
pub(crate) fn read_settings(
    root: &Path,
    name: &str,
    home: &Home,
) -> Result<Option<String>, String> {
    let path = root.join(name);
    let text = match read_regular_file(&path) {
        Ok(text) => text,
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        Err(error) => return Err(format!("cannot read {}: {error}", path.display())),
    };
    if is_a_sessions_copy(root, home) {
        return Err(format!(
            "{} is a session's copy, which its agent can write; use your own checkout",
            path.display()
        ));
    }
    Ok(Some(text))
}

fn is_a_sessions_copy(root: &Path, home: &Home) -> bool {
    [
        home.workspaces(),
        home.data.join("boxes"),
        home.data.join("snapshots"),
    ]
    .iter()
    .filter_map(|folder| folder.canonicalize().ok())
    .any(|folder| root.starts_with(folder))
}

/// Follows no link, since a repository could point one at a private file, which an error would then
/// quote. Opening does not block, in case the name is a pipe's.
fn read_regular_file(path: &Path) -> io::Result<String> {
    let not_regular = || io::Error::other("it is a link or a special file; make it a plain file");
    if !fs::symlink_metadata(path)?.is_file() {
        return Err(not_regular());
    }
    let flags = OFlags::NOFOLLOW | OFlags::NONBLOCK;
    let file = File::options()
        .read(true)
        .custom_flags(flags.bits().cast_signed())
        .open(path)?;

    let mut bytes = Vec::new();
    file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > MAX_FILE_BYTES {
        return Err(io::Error::other(format!(
            "it is over {MAX_FILE_BYTES} bytes; put long commands in scripts"
        )));
    }
    String::from_utf8(bytes).map_err(|_| io::Error::other("it is not UTF-8; save it as UTF-8"))
}
