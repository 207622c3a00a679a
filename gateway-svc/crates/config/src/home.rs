//! Where one Gateway keeps its files.

use std::{
    env, io,
    path::{Path, PathBuf},
};

#[derive(Clone, Debug)]
pub struct Home {
    pub config_file: PathBuf,
    /// Holds the database, the socket, the lock and the workspaces. Private to its owner.
    pub data: PathBuf,
}

impl Home {
    /// The given directory, or else the XDG ones.
    pub fn new(dir: Option<&Path>) -> io::Result<Self> {
        let (config, data) = match dir.map(std::path::absolute).transpose()? {
            Some(dir) => (dir.clone(), dir),
            None => (
                xdg("XDG_CONFIG_HOME", ".config")?,
                xdg("XDG_DATA_HOME", ".local/share")?,
            ),
        };
        Ok(Self {
            config_file: config.join("config.toml"),
            data,
        })
    }

    pub fn database(&self) -> PathBuf {
        self.data.join("gateway.db")
    }

    pub fn control_socket(&self) -> PathBuf {
        self.data.join("control.sock")
    }

    pub fn lock_file(&self) -> PathBuf {
        self.data.join("gateway.lock")
    }

    pub fn workspaces(&self) -> PathBuf {
        self.data.join("workspaces")
    }
}

fn xdg(variable: &str, fallback: &str) -> io::Result<PathBuf> {
    let base = env::var_os(variable)
        .map(PathBuf::from)
        .filter(|path| path.is_absolute());
    base.or_else(|| Some(env::home_dir()?.join(fallback)))
        .map(|base| base.join("outrigger"))
        .ok_or_else(|| io::Error::other("this account has no home directory; pass --home DIR"))
}
