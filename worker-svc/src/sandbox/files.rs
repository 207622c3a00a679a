//! The folders and the private `/etc` of a new sandbox.

use std::{
    env,
    fs::{self, Permissions},
    io,
    os::unix::fs::{MetadataExt, PermissionsExt, lchown, symlink},
    path::{Path, PathBuf},
};

/// The ids of root's boxes start here, above what systemd and `useradd` hand out. Each box has its own.
const FIRST_ID: u32 = 0x7000_0000;
const IDS: u32 = 0x0ff0_0000;
/// For a container that maps only the first 65,536 ids.
const NOBODY: u32 = 65534;
/// An ordinary user is mapped to this id. sshd cannot run as a root that is not real.
pub const MAPPED_ID: u32 = 1000;

/// Box folders, each with its place inside.
pub const WRITABLE: &[(&str, &str)] = &[
    ("home", "/home/box"),
    ("tmp", "/tmp"),
    ("run", "/run/outrigger"),
];
/// What we put in `/etc`.
pub const OWN_ETC: &[&str] = &["passwd", "group", "hosts", "outrigger"];
pub const SSHD_CONFIG_PATH: &str = "/etc/outrigger/sshd_config";

/// Fills an empty folder, and gives the id that the box runs under.
pub fn create(dir: &Path, host_key: &str, client_key: &str, mounts: &[PathBuf]) -> io::Result<u32> {
    // Files inside must be readable by the box whatever our umask is. The folder around them keeps others out.
    rustix::process::umask(rustix::fs::Mode::from_raw_mode(0o022));
    let etc = dir.join("etc");
    fs::create_dir_all(etc.join("outrigger"))?;
    let owner = owner(dir, &etc.join("outrigger"));
    let give = |path: &Path| lchown(path, owner, owner);
    let id = owner.unwrap_or(MAPPED_ID);
    let contents = [
        ("passwd", format!("box:*:{id}:{id}::/home/box:/bin/sh\n")),
        ("group", format!("box:x:{id}:\n")),
        ("hosts", "127.0.0.1 localhost box\n::1 localhost\n".into()),
        ("outrigger/sshd_config", include_str!("sshd_config").into()),
        ("outrigger/authorized_keys", format!("{client_key}\n")),
        ("outrigger/host_key", host_key.into()),
    ];
    for (name, content) in contents {
        fs::write(etc.join(name), content)?;
    }
    fs::set_permissions(
        etc.join("outrigger/host_key"),
        Permissions::from_mode(0o600),
    )?;
    give(&etc.join("outrigger/host_key"))?;
    for (name, _) in WRITABLE {
        fs::create_dir(dir.join(name))?;
        give(&dir.join(name))?;
    }
    // A toolchain looks for itself under $HOME, so what is mounted from the user's home shows in the box's home too.
    let user_home = env::home_dir().unwrap_or_default();
    let box_home = dir.join("home");
    let outermost = mounts.iter().filter(|&mount| {
        !mounts
            .iter()
            .any(|other| other != mount && mount.starts_with(other))
    });
    for mount in outermost {
        let Some(inside) = mount
            .strip_prefix(&user_home)
            .ok()
            .filter(|path| path.is_relative())
        else {
            continue;
        };
        if let Some(parent) = inside.parent() {
            fs::create_dir_all(box_home.join(parent))?;
            parent
                .ancestors()
                .try_for_each(|folder| give(&box_home.join(folder)))?;
            symlink(mount, box_home.join(inside))?;
        }
    }
    Ok(id)
}

/// The owner of a box that `create` finished and nothing has removed.
pub fn id_if_whole(dir: &Path) -> Option<u32> {
    let key = dir
        .join("etc/outrigger/host_key")
        .metadata()
        .ok()
        .filter(|key| key.len() > 0)?;
    WRITABLE
        .iter()
        .all(|(name, _)| dir.join(name).is_dir())
        .then(|| key.uid())
}

/// The id that root's box runs under, or `None` if we are not root. `trial` is given to it, to see that it is mapped.
fn owner(dir: &Path, trial: &Path) -> Option<u32> {
    rustix::process::geteuid().is_root().then(|| {
        let [a, b, c, d, ..] = *blake3::hash(dir.as_os_str().as_encoded_bytes()).as_bytes();
        let id = FIRST_ID + u32::from_le_bytes([a, b, c, d]) % IDS;
        if lchown(trial, Some(id), Some(id)).is_ok() {
            id
        } else {
            NOBODY
        }
    })
}
