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

use super::files::MAPPED_ID;
use crate::arguments::NamedArguments;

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
const SYSTEM_FOLDERS: &[&str] = &[
    "/usr",
    "/bin",
    "/sbin",
    "/lib",
    "/lib32",
    "/lib64",
    "/nix/store",
];
/// What the programs under `/usr` need from `/etc`. None of it is private. A trailing `*` stands
/// for a version.
const PUBLIC_ETC: &[&str] = &[
    "R",
    "alternatives",
    "ca-certificates",
    "chromium.d/README",
    "chromium.d/dev-shm",
    "crypto-policies",
    "fonts",
    "java*",
    "ld.so.cache",
    "localtime",
    "manpath.config",
    "maven/logging",
    "maven/m2.conf",
    "mime.types",
    "os-release",
    "pki/ca-trust",
    "pki/java",
    "pki/tls/cert.pem",
    "pki/tls/certs",
    "protocols",
    "python3*",
    "services",
    "ssl/cert.pem",
    "ssl/certs",
    "ssl/openssl.cnf",
];

/// The host's programs and folders that a sandbox is made from.
pub struct SandboxHost {
    bwrap: PathBuf,
    pub sshd: PathBuf,
    /// The profile's read-only mounts, sorted and without repeats.
    pub mounts: Vec<PathBuf>,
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
            is_root: rustix::process::geteuid().is_root(),
        })
    }

    /// A bubblewrap command with the namespaces and the read-only system. The caller adds the box's
    /// own mounts and its program.
    pub fn bubblewrap(&self) -> io::Result<Command> {
        let mut command = Command::new(&self.bwrap);
        command
            .env_clear()
            .env("PATH", "/usr/bin:/bin")
            .current_dir("/");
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
            let id = MAPPED_ID.to_string();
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
        for path in public_etc()? {
            if path.exists() {
                bind_read_only(command, &path, &path);
            }
        }
        if !SYSTEM_FOLDERS
            .iter()
            .any(|folder| self.sshd.starts_with(folder))
        {
            bind_read_only(command, &self.sshd, &self.sshd);
        }

        command
            .args(["--proc", "/proc", "--remount-ro", "/proc"])
            .args(["--dev", "/dev"])
            .args(["--perms", "1777", "--tmpfs", "/dev/shm"])
            .args(["--dir", "/var", "--symlink", "../tmp", "/var/tmp"]);
        bind_read_only(command, &env::current_exe()?, WORKER_INSIDE.as_ref());
        Ok(())
    }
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
    for private in private_folders {
        if private.starts_with(&real) || real.starts_with(private) {
            bail!(
                "mounting {} would open the Gateway's own {} to the box; narrow `mounts`, or move \
                 that",
                mount.display(),
                private.display()
            );
        }
    }
    Ok(())
}

/// Those of [`SYSTEM_FOLDERS`] that this host has.
fn system_folders<'a>() -> impl Iterator<Item = &'a Path> {
    SYSTEM_FOLDERS
        .iter()
        .map(Path::new)
        .filter(|path| path.exists())
}

/// The paths of [`PUBLIC_ETC`], with each `*` expanded. They need not exist.
fn public_etc() -> io::Result<Vec<PathBuf>> {
    let etc = Path::new("/etc");
    let mut paths = Vec::new();
    let mut prefixes = Vec::new();
    for name in PUBLIC_ETC {
        match name.strip_suffix('*') {
            Some(prefix) => prefixes.push(prefix),
            None => paths.push(etc.join(name)),
        }
    }

    for entry in fs::read_dir(etc)? {
        let name = entry?.file_name();
        if prefixes
            .iter()
            .any(|prefix| name.to_string_lossy().starts_with(prefix))
        {
            paths.push(etc.join(name));
        }
    }
    Ok(paths)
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
