//! A sandbox's folder as the host uses it: its two locks, and the files that the box never sees.

use std::{
    fs::{self, File, TryLockError},
    io,
    path::Path,
    process::Command,
    time::Duration,
};

use anyhow::{Context, ensure};

/// The first process holds this file locked, and writes a line to it once it listens.
pub const ALIVE_FILE: &str = "alive";
/// Bubblewrap writes JSON with the first process's id here.
pub const INFO_FILE: &str = "info";
/// The stderr of bubblewrap, of the first process and of each sshd.
pub const LOG_FILE: &str = "log";
/// The socket on which the box takes SSH connections.
pub const SSH_SOCKET: &str = "ssh.sock";

/// The box's loan, as the Gateway sent it. A box that was lent nothing may lack it.
pub const LOAN_FILE: &str = "loan";
/// A link to the layer that is mounted below the box's areas, if one is.
pub const LAYER_LINK: &str = "layer";
/// Takes the place of that link in a box that got a copy of its layer.
pub const COPIED_LAYER_LINK: &str = "copied-layer";
/// Stands for all that a set-up in this box can have depended on, apart from the workspace.
pub const BASIS_FILE: &str = "basis";
/// What `up` printed, for it to print again when it is repeated.
pub const ANSWER_FILE: &str = "answer";

/// How long a box may take to start, or to die once it is killed.
pub const WAIT_LIMIT: Duration = Duration::from_secs(60);
pub const POLL_INTERVAL: Duration = Duration::from_millis(1);

/// Waits for other commands on this sandbox, and keeps them out until the result is dropped. `None`
/// if the sandbox has no folder.
pub fn lock(dir: &Path) -> anyhow::Result<Option<File>> {
    let Some(folder) = open_if_exists(dir)? else {
        return Ok(None);
    };
    folder.lock()?;
    Ok(Some(folder))
}

/// Whether the sandbox's first process is running.
pub fn is_alive(dir: &Path) -> anyhow::Result<bool> {
    let Some(alive) = open_if_exists(&dir.join(ALIVE_FILE))? else {
        return Ok(false);
    };
    match alive.try_lock() {
        Ok(()) => Ok(false),
        Err(TryLockError::WouldBlock) => Ok(true),
        Err(TryLockError::Error(error)) => Err(error.into()),
    }
}

/// Removes a file or a tree, even if the box has made it read-only, or deeper than `remove_dir_all`
/// has descriptors for.
pub fn remove_tree(dir: &Path) -> anyhow::Result<()> {
    if fs::remove_file(dir).is_ok() || fs::remove_dir_all(dir).is_ok() || !dir.exists() {
        return Ok(());
    }
    Command::new("chmod")
        .args(["-R", "u+rwx", "--"])
        .arg(dir)
        .output()?;
    let removal = Command::new("rm").args(["-rf", "--"]).arg(dir).output()?;
    ensure!(
        removal.status.success(),
        "{}",
        String::from_utf8_lossy(&removal.stderr)
    );
    Ok(())
}

fn open_if_exists(path: &Path) -> anyhow::Result<Option<File>> {
    match File::open(path) {
        Ok(file) => Ok(Some(file)),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(error) => Err(error).with_context(|| format!("cannot open {}", path.display())),
    }
}
