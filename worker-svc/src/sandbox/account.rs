//! The user id that a box runs under, on the host and inside.

use std::{
    fs, io,
    os::unix::fs::{MetadataExt, lchown},
    path::Path,
    process::{Command, Stdio},
};

use crate::accept::SHOWN_ID;

/// Root's boxes run under ids that start here, above those that systemd and `useradd` hand out.
const FIRST_BOX_ID: u32 = 0x7000_0000;
const BOX_ID_COUNT: u32 = 0x0ff0_0000;
/// The id of root's boxes in a container that maps only the first 65,536 ids.
const NOBODY: u32 = 65534;

/// Who owns a box's files on the host. `None` is this process's own user, which is not root.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Owner(pub Option<u32>);

impl Owner {
    /// Under root, an id that follows from `name` and owns nothing else on the host. To find out
    /// whether that id is mapped here, it tries to give `trial` to it.
    pub fn choose(name: &Path, trial: &Path) -> Self {
        if !is_root() {
            return Self(None);
        }
        let hash = blake3::hash(name.as_os_str().as_encoded_bytes());
        let [a, b, c, d, ..] = *hash.as_bytes();
        let id = FIRST_BOX_ID + u32::from_le_bytes([a, b, c, d]) % BOX_ID_COUNT;

        let owner = Self(Some(id));
        match owner.give(trial) {
            Ok(()) => owner,
            Err(_) => Self(Some(NOBODY)),
        }
    }

    /// The owner that a file was given to.
    pub fn of(path: &Path) -> io::Result<Self> {
        let id = fs::symlink_metadata(path)?.uid();
        Ok(Self(if is_root() { Some(id) } else { None }))
    }

    pub fn give(self, path: &Path) -> io::Result<()> {
        match self.0 {
            Some(id) => lchown(path, Some(id), Some(id)),
            None => Ok(()),
        }
    }

    /// The id that the box sees as its own. Root's box sees its real one only if the machine allows
    /// it no user namespace.
    pub fn id_inside(self) -> u32 {
        match self.0 {
            Some(id) if !can_hide_id(id) => id,
            Some(_) | None => SHOWN_ID,
        }
    }
}

pub fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}

/// A process cannot leave a user namespace in which it failed to map itself, so another tries first.
fn can_hide_id(id: u32) -> bool {
    Command::new("/proc/self/exe")
        .args(["accept", "trial=", &format!("uid={id}"), "hide-uid="])
        .stdin(Stdio::null())
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .status()
        .is_ok_and(|status| status.success())
}
