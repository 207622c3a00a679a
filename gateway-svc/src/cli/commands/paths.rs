//! Paths as the user typed them, turned into the form that the Gateway takes.

use std::{
    io::ErrorKind,
    path::{Path, PathBuf},
};

use crate::cli::error::{Error, Result};

/// Paths from the workspace's root, with no leading `./`. The root itself is `.`.
pub fn workspace_paths(typed: &[String]) -> Vec<String> {
    typed
        .iter()
        .map(|path| match path.trim_start_matches("./") {
            "" => ".".into(),
            path => path.into(),
        })
        .collect()
}

/// The folder that a new session works on, with its links resolved.
pub fn project_dir(dir: &Path) -> Result<String> {
    let resolved = dir.canonicalize().map_err(|source| match source.kind() {
        ErrorKind::NotFound => Error::Failed(format!(
            "there is no folder {}; give --dir one that exists",
            dir.display()
        )),
        _ => Error::file("open the folder", dir, source),
    })?;
    resolved.into_os_string().into_string().map_err(|_| {
        Error::failed("the folder's own path is not UTF-8; rename it, or a folder above it")
    })
}

/// Where `--dir` says that a project has moved, or empty without that option.
///
/// The path is made absolute, since the Gateway has another working directory.
pub fn moved_project_dir(dir: Option<PathBuf>) -> Result<String> {
    let Some(dir) = dir else {
        return Ok(String::new());
    };
    let absolute = std::path::absolute(&dir).map_err(|source| Error::file("find", &dir, source))?;
    absolute
        .into_os_string()
        .into_string()
        .map_err(|_| Error::failed("the path of --dir is not UTF-8; rename the folder"))
}
