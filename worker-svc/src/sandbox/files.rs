//! The files that a new box sees: its writable folders, and its own part of `/etc`.

use std::{
    env,
    fs::{self, Permissions},
    io,
    os::unix::fs::{MetadataExt, PermissionsExt, lchown, symlink},
    path::{Path, PathBuf},
};

/// Each box that root makes has a user id of its own. These ids start here, above those that
/// systemd and `useradd` hand out.
const FIRST_BOX_ID: u32 = 0x7000_0000;
const BOX_ID_COUNT: u32 = 0x0ff0_0000;
/// The id of root's boxes in a container that maps only the first 65,536 ids.
const NOBODY: u32 = 65534;
/// The id that an ordinary user has inside a box. It is not 0, because sshd cannot run as a root
/// that is not real.
pub const MAPPED_ID: u32 = 1000;

/// A folder that the box may write to.
pub struct WritableFolder {
    /// Its name in the sandbox's folder on the host.
    pub name: &'static str,
    /// Its path inside the box.
    pub inside: &'static str,
}

pub const WRITABLE_FOLDERS: &[WritableFolder] = &[
    WritableFolder {
        name: "home",
        inside: "/home/box",
    },
    WritableFolder {
        name: "tmp",
        inside: "/tmp",
    },
    WritableFolder {
        name: "run",
        inside: "/run/outrigger",
    },
];
/// The names in the box's `/etc` that come from the sandbox's folder, and not from the host's.
pub const OWN_ETC: &[&str] = &["passwd", "group", "hosts", "outrigger"];
/// Inside the box.
pub const SSHD_CONFIG_PATH: &str = "/etc/outrigger/sshd_config";
/// Relative to the sandbox's folder.
const HOST_KEY_PATH: &str = "etc/outrigger/host_key";

/// Fills an empty folder, and gives the user id that the box runs under.
pub fn create(dir: &Path, host_key: &str, client_key: &str, mounts: &[PathBuf]) -> io::Result<u32> {
    // The box must be able to read these files, whatever this process's umask was. The folder
    // around them keeps other users out.
    rustix::process::umask(rustix::fs::Mode::from_raw_mode(0o022));
    let etc = dir.join("etc");
    let sshd_folder = etc.join("outrigger");
    fs::create_dir_all(&sshd_folder)?;
    let owner = choose_owner(dir, &sshd_folder);
    let id = owner.unwrap_or(MAPPED_ID);

    fs::write(
        etc.join("passwd"),
        format!("box:*:{id}:{id}::/home/box:/bin/sh\n"),
    )?;
    fs::write(etc.join("group"), format!("box:x:{id}:\n"))?;
    fs::write(
        etc.join("hosts"),
        "127.0.0.1 localhost box\n::1 localhost\n",
    )?;
    fs::write(sshd_folder.join("sshd_config"), include_str!("sshd_config"))?;
    fs::write(
        sshd_folder.join("authorized_keys"),
        format!("{client_key}\n"),
    )?;

    let host_key_path = dir.join(HOST_KEY_PATH);
    fs::write(&host_key_path, host_key)?;
    fs::set_permissions(&host_key_path, Permissions::from_mode(0o600))?;
    give_to(owner, &host_key_path)?;

    for writable in WRITABLE_FOLDERS {
        let path = dir.join(writable.name);
        fs::create_dir(&path)?;
        give_to(owner, &path)?;
    }
    link_mounts_into_home(&dir.join("home"), mounts, owner)?;
    Ok(id)
}

/// The owner of a box's files. `None` if [`create`] did not finish, or if some have been removed.
pub fn owner_if_complete(dir: &Path) -> Option<u32> {
    let host_key = dir.join(HOST_KEY_PATH).metadata().ok()?;
    let has_folders = WRITABLE_FOLDERS
        .iter()
        .all(|writable| dir.join(writable.name).is_dir());
    if host_key.len() > 0 && has_folders {
        Some(host_key.uid())
    } else {
        None
    }
}

/// A toolchain looks for itself under `$HOME`. So each mount from the user's home gets a link at
/// the same place in the box's home.
fn link_mounts_into_home(
    box_home: &Path,
    mounts: &[PathBuf],
    owner: Option<u32>,
) -> io::Result<()> {
    let user_home = env::home_dir().unwrap_or_default();
    for mount in mounts {
        let is_in_another = mounts
            .iter()
            .any(|other| other != mount && mount.starts_with(other));
        let Ok(below_home) = mount.strip_prefix(&user_home) else {
            continue;
        };
        // With no home folder, the prefix is empty and the path stays absolute.
        if is_in_another || below_home.is_absolute() {
            continue;
        }
        let Some(parent) = below_home.parent() else {
            continue;
        };

        fs::create_dir_all(box_home.join(parent))?;
        for folder in parent.ancestors() {
            give_to(owner, &box_home.join(folder))?;
        }
        symlink(mount, box_home.join(below_home))?;
    }
    Ok(())
}

/// The id that root's box runs under, which follows from the box's folder. `None` if this process
/// is not root. To find out whether the id is mapped here, it tries to `chown` `trial` to it, and
/// falls back to `NOBODY`.
fn choose_owner(dir: &Path, trial: &Path) -> Option<u32> {
    if !rustix::process::geteuid().is_root() {
        return None;
    }
    let hash = blake3::hash(dir.as_os_str().as_encoded_bytes());
    let [a, b, c, d, ..] = *hash.as_bytes();
    let id = FIRST_BOX_ID + u32::from_le_bytes([a, b, c, d]) % BOX_ID_COUNT;

    let is_mapped = give_to(Some(id), trial).is_ok();
    Some(if is_mapped { id } else { NOBODY })
}

/// Sets a file's user and group to `owner`. `None` leaves them as they are.
fn give_to(owner: Option<u32>, path: &Path) -> io::Result<()> {
    lchown(path, owner, owner)
}
