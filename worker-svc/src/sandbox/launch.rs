//! Starts a sandbox.

use std::{
    fs::{self, DirBuilder, File},
    io,
    os::{
        fd::{AsRawFd, OwnedFd},
        unix::{fs::DirBuilderExt, process::CommandExt},
    },
    path::Path,
    process::{Child, Command},
    thread,
    time::Instant,
};

use anyhow::{Context, bail, ensure};
use rustix::io::FdFlags;

use super::{
    bubblewrap::{SandboxHost, WORKER_INSIDE, bind_read_only, bind_writable, explain_failure},
    files,
    folder::{self, ALIVE_FILE, INFO_FILE, LOG_FILE, POLL_INTERVAL, SSH_SOCKET, WAIT_LIMIT},
    strays,
};
use crate::{arguments::NamedArguments, socket};

/// Checks that this host can run a sandbox, without making one that lasts.
pub fn check(arguments: &NamedArguments) -> anyhow::Result<()> {
    let output = SandboxHost::find(arguments)?
        .bubblewrap()?
        .args([WORKER_INSIDE, "--version"])
        .output()
        .context("cannot run bubblewrap")?;
    if !output.status.success() {
        bail!(explain_failure(&output.stderr));
    }
    Ok(())
}

/// Makes and starts an empty sandbox, unless one is running in this folder.
pub fn up(dir: &Path, arguments: &NamedArguments) -> anyhow::Result<()> {
    let host_key = read_host_key()?;
    let host = SandboxHost::find(arguments)?;
    DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(dir)
        .with_context(|| cannot_make(dir))?;

    let _lock = folder::lock(dir)?;
    if folder::is_alive(dir)? {
        return Ok(());
    }
    // An earlier try may have left these half made.
    for writable in files::WRITABLE_FOLDERS {
        folder::remove_tree(&dir.join(writable.name))?;
    }

    let client_key = arguments.required("client-key")?.to_string_lossy();
    let id = files::create(dir, &host_key, &client_key, &host.mounts)
        .with_context(|| cannot_make(dir))?;
    start(dir, &host, id, arguments)
}

/// Starts a sandbox on the files that it already has. The caller holds the folder's lock.
pub fn restart(dir: &Path, id: u32, arguments: &NamedArguments) -> anyhow::Result<()> {
    start(dir, &SandboxHost::find(arguments)?, id, arguments)
}

/// The host key comes on stdin, with commas for its line breaks.
fn read_host_key() -> anyhow::Result<String> {
    let key = io::read_to_string(io::stdin())?.replace(',', "\n");
    // If the Gateway dies while it writes the key, the input just ends early.
    let is_whole = key.trim_end().ends_with("PRIVATE KEY-----");
    ensure!(is_whole, "the host key on stdin is cut short");
    Ok(key)
}

fn cannot_make(dir: &Path) -> String {
    format!("cannot make {}", dir.display())
}

/// Starts the first process as the user `id`, and waits until it listens.
fn start(
    dir: &Path,
    host: &SandboxHost,
    id: u32,
    arguments: &NamedArguments,
) -> anyhow::Result<()> {
    // The first process inherits `alive` as its stdout, and with it the lock.
    let alive = File::create(dir.join(ALIVE_FILE))?;
    let info = File::create(dir.join(INFO_FILE))?;
    alive.lock()?;
    // Bubblewrap inherits `info`, so it must not be closed on exec.
    rustix::io::fcntl_setfd(&info, FdFlags::empty())?;

    let mut command = host.bubblewrap()?;
    add_box_mounts(&mut command, dir, host);
    command.arg("--info-fd").arg(info.as_raw_fd().to_string());
    add_first_process(&mut command, dir, host, id, arguments)?;

    let listener = socket::listen(&dir.join(SSH_SOCKET))?;
    let bubblewrap = command
        .stdin(OwnedFd::from(listener))
        .stdout(alive.try_clone()?)
        .stderr(File::create(dir.join(LOG_FILE))?)
        .process_group(0)
        .spawn()
        .context("cannot run bubblewrap")?;
    wait_until_listening(dir, &alive, bubblewrap)
}

/// Adds the mounts that are this box's alone, and then makes the root read-only.
fn add_box_mounts(command: &mut Command, dir: &Path, host: &SandboxHost) {
    for name in files::OWN_ETC {
        let on_host = dir.join("etc").join(name);
        bind_read_only(command, &on_host, &Path::new("/etc").join(name));
    }
    for writable in files::WRITABLE_FOLDERS {
        bind_writable(command, &dir.join(writable.name), writable.inside.as_ref());
    }
    for mount in &host.mounts {
        bind_read_only(command, mount, mount);
    }
    command.args(["--remount-ro", "/"]);
}

/// Adds the command line of `worker-svc accept`.
fn add_first_process(
    command: &mut Command,
    dir: &Path,
    host: &SandboxHost,
    id: u32,
    arguments: &NamedArguments,
) -> anyhow::Result<()> {
    command
        .args([WORKER_INSIDE, "accept"])
        .arg(format!("sshd={}", host.sshd.display()))
        .arg(format!("config={}", files::SSHD_CONFIG_PATH))
        .arg(strays::folder_argument(dir));
    if host.is_root {
        command.arg(format!("uid={id}"));
    }
    for limit in ["memory", "processes"] {
        if let Some(value) = arguments.number::<u64>(limit)? {
            command.arg(format!("{limit}={value}"));
        }
    }
    Ok(())
}

/// The first process writes a line to `alive` once it listens.
fn wait_until_listening(dir: &Path, alive: &File, mut bubblewrap: Child) -> anyhow::Result<()> {
    let started = Instant::now();
    while alive.metadata()?.len() == 0 {
        if bubblewrap.try_wait()?.is_some() {
            let log = fs::read(dir.join(LOG_FILE))?;
            bail!(explain_failure(&log));
        }
        ensure!(
            started.elapsed() < WAIT_LIMIT,
            "the sandbox did not start in {} s",
            WAIT_LIMIT.as_secs()
        );
        thread::sleep(POLL_INTERVAL);
    }
    Ok(())
}
