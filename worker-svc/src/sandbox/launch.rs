//! Starting a sandbox with bubblewrap.
//!
//! An ordinary user gets a user namespace. Root needs none: bubblewrap mounts as root, so that it can reach a private
//! home, and the box's first process then gives root up for an id that owns nothing on the host.

use std::{
    env,
    fs::{self, DirBuilder, File},
    io,
    os::{
        fd::{AsRawFd, OwnedFd},
        unix::{fs::DirBuilderExt, process::CommandExt},
    },
    path::{Path, PathBuf},
    process::Command,
    thread,
    time::Instant,
};

use anyhow::{Context, bail, ensure};
use rustix::{fs::Access, io::FdFlags};

use super::{Options, PATIENCE, POLL, files, is_alive, remove, strays, take_turn};

/// Where the worker is inside. The Gateway looks for it there.
const WORKER: &str = "/opt/outrigger/worker-svc";
const SYSTEM: &[&str] = &[
    "/usr",
    "/bin",
    "/sbin",
    "/lib",
    "/lib32",
    "/lib64",
    "/nix/store",
];
/// What programs under /usr need from /etc, none of it private. A trailing `*` stands for a version.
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

/// Tries what a box needs, without making one.
pub fn check(options: &Options) -> anyhow::Result<()> {
    let parts = Parts::find(options)?;
    let output = parts
        .bubblewrap()?
        .args([WORKER, "--version"])
        .output()
        .context("cannot run bubblewrap")?;
    ensure!(
        output.status.success(),
        explain(&String::from_utf8_lossy(&output.stderr))
    );
    Ok(())
}

/// Starts the box unless it is running. The host key comes on stdin, with commas for its line breaks.
pub fn up(dir: &Path, options: &Options) -> anyhow::Result<()> {
    let host_key = io::read_to_string(io::stdin())?.replace(',', "\n");
    // A Gateway that dies before it has written the key leaves us an early end of input.
    ensure!(
        host_key.trim_end().ends_with("PRIVATE KEY-----"),
        "the host key on stdin is cut short"
    );
    let parts = Parts::find(options)?;
    let cannot_make = || format!("cannot make {}", dir.display());
    DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(dir)
        .with_context(cannot_make)?;
    let _turn = take_turn(dir)?;
    if is_alive(dir)? {
        return Ok(());
    }
    for (name, _) in files::WRITABLE {
        remove(&dir.join(name))?;
    }
    let client_key = options.required("client-key")?.to_string_lossy();
    let id = files::create(dir, &host_key, &client_key, &parts.mounts).with_context(cannot_make)?;
    start(dir, &parts, id, options)
}

/// Starts a box again whose processes have ended, as they do in a reboot. Its files may hold work that nobody else has.
/// Gives false if they are gone.
pub fn revive(dir: &Path, options: &Options) -> anyhow::Result<bool> {
    let Some(id) = files::id_if_whole(dir) else {
        return Ok(false);
    };
    start(dir, &Parts::find(options)?, id, options).map(|()| true)
}

fn start(dir: &Path, parts: &Parts, id: u32, options: &Options) -> anyhow::Result<()> {
    let alive = File::create(dir.join("alive"))?;
    let info = File::create(dir.join("info"))?;
    alive.lock()?;
    rustix::io::fcntl_setfd(&info, FdFlags::empty())?;
    let mut command = parts.bubblewrap()?;
    for name in files::OWN_ETC {
        bind(
            &mut command,
            "--ro-bind",
            &dir.join("etc").join(name),
            &Path::new("/etc").join(name),
        );
    }
    for (name, inside) in files::WRITABLE {
        bind(&mut command, "--bind", &dir.join(name), inside.as_ref());
    }
    for mount in &parts.mounts {
        bind(&mut command, "--ro-bind", mount, mount);
    }
    command.args([
        "--remount-ro",
        "/",
        "--info-fd",
        &info.as_raw_fd().to_string(),
        WORKER,
        "accept",
    ]);
    command.args([
        format!("sshd={}", parts.sshd.display()),
        format!("config={}", files::SSHD_CONFIG_PATH),
    ]);
    command.arg(strays::mark(dir));
    command.args(parts.as_root.then(|| format!("uid={id}")));
    for limit in ["memory", "processes"] {
        command.args(
            options
                .number::<u64>(limit)?
                .map(|value| format!("{limit}={value}")),
        );
    }
    command.stdin(OwnedFd::from(crate::relay::listen(&dir.join("ssh.sock"))?));
    command
        .stdout(alive.try_clone()?)
        .stderr(File::create(dir.join("log"))?)
        .process_group(0);
    let mut bubblewrap = command.spawn().context("cannot run bubblewrap")?;

    let started = Instant::now();
    // The first process writes a line once it listens.
    while alive.metadata()?.len() == 0 {
        if bubblewrap.try_wait()?.is_some() {
            bail!(explain(&String::from_utf8_lossy(&fs::read(
                dir.join("log")
            )?)));
        }
        ensure!(
            started.elapsed() < PATIENCE,
            "the sandbox did not start in {} s",
            PATIENCE.as_secs()
        );
        thread::sleep(POLL);
    }
    Ok(())
}

struct Parts {
    bwrap: PathBuf,
    sshd: PathBuf,
    mounts: Vec<PathBuf>,
    as_root: bool,
}

impl Parts {
    fn find(options: &Options) -> anyhow::Result<Self> {
        let bwrap = program(options, "bwrap", &[]).context(
            "bubblewrap (bwrap) is not installed; install the package bubblewrap, or set `bwrap` to its path",
        )?;
        let sshd = program(options, "sshd", &["/usr/sbin", "/usr/local/sbin", "/sbin"]).context(
            "sshd is not installed; install the package openssh-server (its service need not run), or set `sshd` to its path",
        )?;
        let mut mounts: Vec<_> = options
            .all("mount")
            .map(|mount| expand_home(mount.as_ref()))
            .collect();
        mounts.sort();
        mounts.dedup();
        let private: Vec<_> = options
            .all("private")
            .filter_map(|path| Path::new(path).canonicalize().ok())
            .collect();
        for mount in mounts.iter().map(PathBuf::as_path).chain(system()) {
            let real = mount.canonicalize();
            let real = real
                .with_context(|| format!("cannot mount {}; correct `mounts`", mount.display()))?;
            if let Some(private) = private
                .iter()
                .find(|private| private.starts_with(&real) || real.starts_with(private))
            {
                let mount = mount.display();
                let private = private.display();
                bail!(
                    "mounting {mount} would open the Gateway's own {private} to the box; narrow `mounts`, or move that"
                );
            }
        }
        Ok(Self {
            bwrap,
            sshd: sshd.canonicalize()?,
            mounts,
            as_root: rustix::process::geteuid().is_root(),
        })
    }

    /// The namespaces and the read-only system.
    fn bubblewrap(&self) -> io::Result<Command> {
        let mut command = Command::new(&self.bwrap);
        command
            .env_clear()
            .env("PATH", "/usr/bin:/bin")
            .current_dir("/");
        command.args([
            "--unshare-pid",
            "--unshare-net",
            "--unshare-ipc",
            "--unshare-uts",
            "--unshare-cgroup-try",
        ]);
        command.args([
            "--hostname",
            "box",
            "--new-session",
            "--as-pid-1",
            "--cap-drop",
            "ALL",
        ]);
        if self.as_root {
            command.args(["--cap-add", "CAP_SETUID", "--cap-add", "CAP_SETGID"]);
        } else {
            let id = files::MAPPED_ID.to_string();
            command.args(["--unshare-user", "--uid", &id, "--gid", &id]);
        }
        for path in system() {
            match fs::read_link(path) {
                Ok(target) => _ = command.arg("--symlink").arg(target).arg(path),
                Err(_) => bind(&mut command, "--ro-bind", path, path),
            }
        }
        for path in public_etc()?.iter().filter(|path| path.exists()) {
            bind(&mut command, "--ro-bind", path, path);
        }
        if !SYSTEM.iter().any(|folder| self.sshd.starts_with(folder)) {
            bind(&mut command, "--ro-bind", &self.sshd, &self.sshd);
        }
        command.args(["--proc", "/proc", "--remount-ro", "/proc", "--dev", "/dev"]);
        command.args([
            "--perms",
            "1777",
            "--tmpfs",
            "/dev/shm",
            "--dir",
            "/var",
            "--symlink",
            "../tmp",
            "/var/tmp",
        ]);
        bind(
            &mut command,
            "--ro-bind",
            &env::current_exe()?,
            WORKER.as_ref(),
        );
        Ok(command)
    }
}

/// Left to itself, bubblewrap makes a mount point's parents private to its own user, which for root is not the box's.
fn bind(command: &mut Command, how: &str, from: &Path, to: &Path) {
    command
        .arg("--dir")
        .args(to.parent().or(Some(to)))
        .arg(how)
        .args([from, to]);
}

fn system<'a>() -> impl Iterator<Item = &'a Path> {
    SYSTEM.iter().map(Path::new).filter(|path| path.exists())
}

fn public_etc() -> io::Result<Vec<PathBuf>> {
    let etc = Path::new("/etc");
    let mut paths: Vec<_> = PUBLIC_ETC
        .iter()
        .filter(|name| !name.ends_with('*'))
        .map(|name| etc.join(name))
        .collect();
    for entry in fs::read_dir(etc)? {
        let name = entry?.file_name();
        let mut stems = PUBLIC_ETC.iter().filter_map(|name| name.strip_suffix('*'));
        if stems.any(|stem| name.to_string_lossy().starts_with(stem)) {
            paths.push(etc.join(name));
        }
    }
    Ok(paths)
}

fn program(options: &Options, name: &'static str, also: &[&str]) -> Option<PathBuf> {
    let runs = |path: &PathBuf| path.is_file() && rustix::fs::access(path, Access::EXEC_OK).is_ok();
    if let Some(path) = options.all(name).next() {
        return Some(expand_home(path.as_ref())).filter(runs);
    }
    let path = env::var_os("PATH").unwrap_or_default();
    let folders = env::split_paths(&path)
        .filter(|folder| folder.is_absolute())
        .chain(also.iter().map(PathBuf::from));
    folders.map(|folder| folder.join(name)).find(runs)
}

fn expand_home(path: &Path) -> PathBuf {
    let under_home = path.strip_prefix("~").ok().zip(env::home_dir());
    under_home
        .map_or_else(|| path.into(), |(rest, home)| home.join(rest))
        .components()
        .collect()
}

fn explain(said: &str) -> String {
    let said = said.trim();
    if ![
        "namespace",
        "uid map",
        "RTM_NEWADDR",
        "Operation not permitted",
    ]
    .iter()
    .any(|sign| said.contains(sign))
    {
        return format!("bubblewrap cannot make a sandbox: {said}");
    }
    format!(
        "this machine blocks the user namespaces that a sandbox needs ({said}); allow them with the sysctls \
         user.max_user_namespaces and kernel.unprivileged_userns_clone, on Ubuntu with an AppArmor profile for bwrap, \
         and in a container by letting it make namespaces"
    )
}
