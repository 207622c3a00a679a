//! The files that a box has before it starts, apart from those of a layer and of `/etc`.

use std::{
    env,
    fs::{self, File, Permissions},
    io::{self, Write},
    os::unix::fs::{PermissionsExt, symlink},
    path::{Path, PathBuf},
};

use super::{
    account::Owner,
    layout::{Layout, Mount, Source},
    loan::{Link, Loan},
};

/// Folders that a Linux's start-up makes, and that programs expect to write to.
const RUNTIME_FOLDERS: &[&str] = &[
    "/run/lock",
    "/run/mysqld",
    "/run/postgresql",
    "/var/log/postgresql",
];
/// Ends the new name of a file that was in the way of a mount.
const DISPLACED_SUFFIX: &str = ".displaced";

/// The writable folders of a box that is not running.
///
/// An earlier run of the box may have left anything in them. So no link in them is followed.
pub struct BoxFiles<'a> {
    pub dir: &'a Path,
    pub layout: &'a Layout,
    pub owner: Owner,
}

impl BoxFiles<'_> {
    /// Makes the writable folders that the box lacks, as one of an older release does.
    pub fn make_folders(&self) -> io::Result<()> {
        for name in self.layout.folders() {
            self.make_folder(name.as_ref())?;
        }
        Ok(())
    }

    /// Makes the loan's links and files, and the folders that programs expect. A snapshot has the
    /// ones in its areas already, as set-up left them.
    pub fn furnish(&self, loan: &Loan, mounts: &[PathBuf], has_snapshot: bool) -> io::Result<()> {
        for folder in RUNTIME_FOLDERS {
            if let Some(on_host) = self.layout.on_host(folder.as_ref()) {
                self.make_folder(&on_host)?;
            }
        }
        let place = |path: &Path| {
            let is_in_area = self.layout.mount_of(path).and_then(Mount::area).is_some();
            let on_host = self.layout.on_host(path);
            on_host.filter(|_| !(has_snapshot && is_in_area))
        };

        for file in &loan.files {
            if let Some(on_host) = place(&file.path) {
                let path = self.clear_place(&on_host)?;
                File::create_new(&path)?.write_all(&file.text)?;
                self.owner.give(&path)?;
            }
        }
        let to_mounts = links_to_mounts(&self.layout.home, mounts);
        for link in self.layout.links.iter().chain(&to_mounts) {
            if let Some(on_host) = place(&link.path) {
                let path = self.clear_place(&on_host)?;
                symlink(&link.target, &path)?;
                self.owner.give(&path)?;
            }
        }
        Ok(())
    }

    /// Makes the mount points that lie in writable folders. Bubblewrap would make them for its own
    /// user, and would follow a link that the box had put on the way.
    pub fn make_mount_points(&self) -> io::Result<()> {
        for (position, mount) in self.layout.mounts.iter().enumerate() {
            let mut earlier = self.layout.mounts[..position].iter().rev();
            let outer = earlier.find(|outer| mount.inside.starts_with(&outer.inside));
            let Some((outer, folder)) = outer.zip(outer.and_then(Mount::folder)) else {
                continue;
            };
            let point = Path::new(folder).join(outer.below(&mount.inside));

            if mount.source != Source::ReadOnly || mount.inside.is_dir() {
                self.make_folder(&point)?;
            } else if mount.inside.exists() {
                self.make_file(&point)?;
            }
        }
        Ok(())
    }

    /// Makes a folder and those that lead to it. The path is relative to the sandbox's folder.
    fn make_folder(&self, relative: &Path) -> io::Result<()> {
        let mut path = self.dir.to_owned();
        for name in relative {
            path.push(name);
            match path.symlink_metadata() {
                Ok(found) if found.is_dir() => {
                    let mode = found.permissions().mode();
                    if mode & 0o700 != 0o700 {
                        fs::set_permissions(&path, Permissions::from_mode(mode | 0o700))?;
                    }
                    continue;
                }
                Ok(_) => displace(&path)?,
                Err(_) => {}
            }
            fs::create_dir(&path)?;
            self.owner.give(&path)?;
        }
        Ok(())
    }

    /// Makes an empty file, unless there is a file.
    fn make_file(&self, relative: &Path) -> io::Result<()> {
        self.make_folder(relative.parent().unwrap_or(relative))?;
        let path = self.dir.join(relative);
        match path.symlink_metadata() {
            Ok(found) if found.is_file() => return Ok(()),
            Ok(_) => displace(&path)?,
            Err(_) => {}
        }
        File::create_new(&path)?;
        self.owner.give(&path)
    }

    /// Gives the whole path of a place in a new box, which is now free and has its folder.
    fn clear_place(&self, relative: &Path) -> io::Result<PathBuf> {
        self.make_folder(relative.parent().unwrap_or(relative))?;
        let path = self.dir.join(relative);
        super::folder::remove_tree(&path).map_err(io::Error::other)?;
        Ok(path)
    }
}

/// Renames a file, since it may be the agent's work.
fn displace(path: &Path) -> io::Result<()> {
    let mut new_name = path.to_owned();
    while new_name.symlink_metadata().is_ok() {
        new_name.as_mut_os_string().push(DISPLACED_SUFFIX);
    }
    fs::rename(path, new_name)
}

/// A toolchain looks for itself under `$HOME`. So if the box's home is not at the path of the
/// user's, each mount from the user's home gets a link at the same place in the box's.
fn links_to_mounts(box_home: &Path, mounts: &[PathBuf]) -> Vec<Link> {
    let Some(user_home) = env::home_dir().filter(|home| home.is_absolute()) else {
        return Vec::new();
    };
    let mut links = Vec::new();
    for mount in mounts {
        let is_in_another = mounts
            .iter()
            .any(|other| other != mount && mount.starts_with(other));
        let Ok(below_home) = mount.strip_prefix(&user_home) else {
            continue;
        };
        if !is_in_another && user_home != box_home && *mount != user_home {
            links.push(Link {
                path: box_home.join(below_home),
                target: mount.clone(),
            });
        }
    }
    links
}
