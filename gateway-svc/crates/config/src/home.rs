//! Where one Gateway keeps its files.

use std::{
    env, io,
    path::{Path, PathBuf},
};

const CONFIG_FILE_NAME: &str = "config.toml";

/// The paths of one Gateway's config and data. Two Gateways with different homes share nothing.
#[derive(Clone, Debug)]
pub struct Home {
    /// The absolute path of `config.toml`, which may not exist yet.
    pub config_file: PathBuf,
    /// The folder of the database, the socket, the lock and the workspaces. Only its owner may read
    /// it.
    pub data: PathBuf,
}

impl Home {
    /// A home with everything in `dir`, or, with `None`, in the XDG config and data directories.
    pub fn new(dir: Option<&Path>) -> io::Result<Self> {
        let Some(dir) = dir else {
            let config_dir = xdg_dir("XDG_CONFIG_HOME", ".config")?;
            return Ok(Self {
                config_file: config_dir.join(CONFIG_FILE_NAME),
                data: xdg_dir("XDG_DATA_HOME", ".local/share")?,
            });
        };

        let dir = std::path::absolute(dir)?;
        Ok(Self {
            config_file: dir.join(CONFIG_FILE_NAME),
            data: dir,
        })
    }

    /// The SQLite file.
    pub fn database(&self) -> PathBuf {
        self.data.join("gateway.db")
    }

    /// The Unix socket of the control API.
    pub fn control_socket(&self) -> PathBuf {
        self.data.join("control.sock")
    }

    /// The file that a running Gateway locks, so that a home has only one at a time.
    pub fn lock_file(&self) -> PathBuf {
        self.data.join("gateway.lock")
    }

    /// The folder of the sessions' anchors.
    pub fn workspaces(&self) -> PathBuf {
        self.data.join("workspaces")
    }
}

/// Outrigger's folder under the XDG base directory in `variable`. If that is unset or relative, the
/// base is `fallback` in the user's home.
fn xdg_dir(variable: &str, fallback: &str) -> io::Result<PathBuf> {
    if let Some(base) = env::var_os(variable).map(PathBuf::from)
        && base.is_absolute()
    {
        return Ok(base.join("outrigger"));
    }

    let user_home =
        env::home_dir().ok_or_else(|| io::Error::other("this account has no home directory"))?;
    Ok(user_home.join(fallback).join("outrigger"))
}

/// Expands a leading `~` to the user's home, as a shell would have.
pub fn expand_home(path: &Path) -> PathBuf {
    if let Ok(rest) = path.strip_prefix("~")
        && let Some(user_home) = env::home_dir()
    {
        return user_home.join(rest);
    }
    path.into()
}
