//! What the host gives to every sandbox, as a bubblewrap command line.
//!
//! An ordinary user gets a user namespace. Root needs none: bubblewrap mounts as root, so that it
//! can reach a private home, and the box's first process then gives root up for an id that owns
//! nothing on the host.

use std::{
    env, fs, io,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, bail};
use rustix::fs::{Access, access};

use super::{account, etc};
use crate::{accept::SHOWN_ID, arguments::NamedArguments};

/// Where this program is inside a sandbox. The Gateway looks for it there.
pub const WORKER_INSIDE: &str = "/opt/outrigger/worker-svc";
/// Where sshd is installed, which an ordinary user's `PATH` often leaves out.
const SSHD_FOLDERS: &[&str] = &["/usr/sbin", "/usr/local/sbin", "/sbin"];
/// What bubblewrap's complaint holds when the machine blocks user namespaces.
const SIGNS_OF_BLOCKED_NAMESPACES: [&str; 4] = [
    "namespace",
    "uid map",
    "RTM_NEWADDR",
    "Operation not permitted",
];

/// The host's folders that a box sees, read-only.
pub const SYSTEM_FOLDERS: &[&str] = &[
    "/usr",
    "/bin",
    "/sbin",
    "/lib",
    "/lib32",
    "/lib64",
    "/nix/store",
];
/// More of the host that a box sees, read-only, if the host has it. Tools count the processors in
/// `/sys`, and some packages keep their indexes in `/var`.
const PUBLIC_FOLDERS: &[&str] = &[
    "/sys/devices/system/cpu",
    "/sys/devices/system/node",
    "/sys/kernel/mm/transparent_hugepage",
    "/var/cache/fontconfig",
    "/var/lib/gems",
    "/var/lib/ghc",
    "/var/lib/texmf",
];
/// The links that every Linux has, with their targets.
const STANDARD_LINKS: &[(&str, &str)] = &[
    ("/etc/mtab", "../proc/self/mounts"),
    ("/var/lock", "../run/lock"),
    ("/var/run", "../run"),
];

/// The host's programs and folders that a sandbox is made from.
pub struct SandboxHost {
    pub bwrap: PathBuf,
    pub sshd: PathBuf,
    /// The profile's read-only mounts, sorted and without repeats.
    pub mounts: Vec<PathBuf>,
    /// The Gateway's own files and keys, with links resolved.
    pub private: Vec<PathBuf>,
    /// Whether this process runs as root.
    pub is_root: bool,
}

impl SandboxHost {
    /// Finds the programs, and checks that the mounts are safe.
    pub fn find(arguments: &NamedArguments) -> anyhow::Result<Self> {
        let bwrap = find_program(arguments, "bwrap", &[]).context(
            "bubblewrap (bwrap) is not installed; install the package bubblewrap, or set `bwrap` \
             to its path",
        )?;
        let sshd = find_program(arguments, "sshd", SSHD_FOLDERS).context(
            "sshd is not installed; install the package openssh-server (its service need not run), \
             or set `sshd` to its path",
        )?;

        let mut mounts: Vec<_> = arguments
            .all("mount")
            .map(|mount| expand_home(mount.as_ref()))
            .collect();
        mounts.sort();
        mounts.dedup();
        let private_folders: Vec<_> = arguments
            .all("private")
            .filter_map(|path| Path::new(path).canonicalize().ok())
            .collect();
        for mount in mounts.iter().map(PathBuf::as_path).chain(system_folders()) {
            check_mount(mount, &private_folders)?;
        }

        Ok(Self {
            bwrap,
            sshd: sshd.canonicalize()?,
            mounts,
            private: private_folders,
            is_root: account::is_root(),
        })
    }

    /// Fails if a toolchain overlaps the Gateway's own files.
    pub fn check_toolchains(&self, toolchains: &[PathBuf]) -> anyhow::Result<()> {
        for real in toolchains.iter().flat_map(|path| path.canonicalize()) {
            if let Some(private) = overlap(&real, &self.private) {
                bail!(
                    "lending {} would open the Gateway's own {} to the box; move that",
                    real.display(),
                    private.display()
                );
            }
        }
        Ok(())
    }

    /// A bubblewrap command with the namespaces and the read-only system. The caller adds the box's
    /// own mounts and its program.
    pub fn bubblewrap(&self) -> io::Result<Command> {
        let mut command = Command::new(&self.bwrap);
        clear_environment(&mut command);
        self.add_isolation(&mut command);
        self.add_system_mounts(&mut command)?;
        Ok(command)
    }

    fn add_isolation(&self, command: &mut Command) {
        command
            .args(["--unshare-pid", "--unshare-net", "--unshare-ipc"])
            .args(["--unshare-uts", "--unshare-cgroup-try"])
            .args(["--hostname", "box"])
            .args(["--new-session", "--as-pid-1"])
            .args(["--cap-drop", "ALL"]);
        if self.is_root {
            // The first process needs these to give up root.
            command.args(["--cap-add", "CAP_SETUID", "--cap-add", "CAP_SETGID"]);
        } else {
            let id = SHOWN_ID.to_string();
            command.args(["--unshare-user", "--uid", &id, "--gid", &id]);
        }
    }

    fn add_system_mounts(&self, command: &mut Command) -> io::Result<()> {
        for path in system_folders() {
            if let Ok(target) = fs::read_link(path) {
                command.arg("--symlink").arg(target).arg(path);
            } else {
                bind_read_only(command, path, path);
            }
        }
        let public_folders = PUBLIC_FOLDERS.iter().map(PathBuf::from);
        for path in etc::public_paths()?.into_iter().chain(public_folders) {
            match path.canonicalize() {
                // Runtimes read the time zone's name from the link `/etc/localtime`.
                Ok(real) if real.starts_with("/usr") && real.is_file() && path.is_symlink() => {
                    add_link(command, &path, &real);
                }
                Ok(_) => bind_read_only(command, &path, &path),
                Err(_) => {}
            }
        }
        for (path, target) in STANDARD_LINKS {
            add_link(command, path.as_ref(), target.as_ref());
        }
        if !SYSTEM_FOLDERS
            .iter()
            .any(|folder| self.sshd.starts_with(folder))
        {
            bind_read_only(command, &self.sshd, &self.sshd);
        }

        command
            // A browser's own sandbox writes its id maps there. The rest needs the real root.
            .args(["--proc", "/proc"])
            .args(["--dev", "/dev"]);
        bind_read_only(command, &env::current_exe()?, WORKER_INSIDE.as_ref());
        Ok(())
    }
}

/// Keeps this process's variables and directory from the box.
pub fn clear_environment(command: &mut Command) {
    command
        .env_clear()
        .env("PATH", "/usr/bin:/bin")
        .current_dir("/");
}

pub fn add_link(command: &mut Command, inside: &Path, target: &Path) {
    bind(command, "--symlink", target, inside);
}

pub fn bind_read_only(command: &mut Command, on_host: &Path, inside: &Path) {
    bind(command, "--ro-bind", on_host, inside);
}

pub fn bind_writable(command: &mut Command, on_host: &Path, inside: &Path) {
    bind(command, "--bind", on_host, inside);
}

/// Turns what bubblewrap wrote to stderr into an error for the operator.
pub fn explain_failure(stderr: &[u8]) -> String {
    let complaint = String::from_utf8_lossy(stderr);
    let complaint = complaint.trim();
    let is_blocked = SIGNS_OF_BLOCKED_NAMESPACES
        .iter()
        .any(|sign| complaint.contains(sign));
    if !is_blocked {
        return format!("bubblewrap cannot make a sandbox: {complaint}");
    }
    format!(
        "this machine blocks the user namespaces that a sandbox needs ({complaint}); allow them \
         with the sysctls user.max_user_namespaces and kernel.unprivileged_userns_clone, on Ubuntu \
         with an AppArmor profile for bwrap, and in a container by letting it make namespaces"
    )
}

fn bind(command: &mut Command, flag: &str, on_host: &Path, inside: &Path) {
    // Left to itself, bubblewrap makes a mount point's parents private to its own user. When that
    // user is root, the box's user could not enter them.
    command.arg("--dir").arg(inside.parent().unwrap_or(inside));
    command.arg(flag).arg(on_host).arg(inside);
}

/// Fails if a mount does not exist, or overlaps one of the Gateway's private folders.
fn check_mount(mount: &Path, private_folders: &[PathBuf]) -> anyhow::Result<()> {
    let real = mount
        .canonicalize()
        .with_context(|| format!("cannot mount {}; correct `mounts`", mount.display()))?;
    if let Some(private) = overlap(&real, private_folders) {
        bail!(
            "mounting {} would open the Gateway's own {} to the box; narrow `mounts`, or move that",
            mount.display(),
            private.display()
        );
    }
    Ok(())
}

/// One of the private paths that holds this path, or lies in it.
fn overlap<'a>(real: &Path, private: &'a [PathBuf]) -> Option<&'a PathBuf> {
    let mut paths = private.iter();
    paths.find(|private| private.starts_with(real) || real.starts_with(private))
}

/// Those of [`SYSTEM_FOLDERS`] that this host has.
fn system_folders<'a>() -> impl Iterator<Item = &'a Path> {
    SYSTEM_FOLDERS
        .iter()
        .map(Path::new)
        .filter(|path| path.exists())
}

/// The path that the argument `name` gives. Without that argument, the program of the same name on
/// `PATH` or in `extra_folders`.
fn find_program(
    arguments: &NamedArguments,
    name: &'static str,
    extra_folders: &[&str],
) -> Option<PathBuf> {
    if let Some(given) = arguments.get(name) {
        let path = expand_home(given.as_ref());
        return if is_executable(&path) {
            Some(path)
        } else {
            None
        };
    }

    let search_path = env::var_os("PATH").unwrap_or_default();
    env::split_paths(&search_path)
        .filter(|folder| folder.is_absolute())
        .chain(extra_folders.iter().map(PathBuf::from))
        .map(|folder| folder.join(name))
        .find(|path| is_executable(path))
}

fn is_executable(path: &Path) -> bool {
    path.is_file() && access(path, Access::EXEC_OK).is_ok()
}

/// Expands a leading `~`, and drops `.` and extra slashes.
fn expand_home(path: &Path) -> PathBuf {
    let expanded = match (path.strip_prefix("~"), env::home_dir()) {
        (Ok(rest), Some(home)) => home.join(rest),
        _ => path.into(),
    };
    expanded.components().collect()
}
