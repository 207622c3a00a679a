//! Starts a sandbox on the files that it has.

use std::{
    fs::{self, File},
    io,
    os::{
        fd::{AsRawFd, OwnedFd},
        unix::process::CommandExt,
    },
    path::Path,
    process::{Child, Command},
    thread,
    time::Instant,
};

use anyhow::{Context, bail, ensure};
use rustix::io::FdFlags;

use super::{
    bubblewrap::{
        SandboxHost, WORKER_INSIDE, add_link, bind_read_only, bind_writable, explain_failure,
    },
    etc,
    files::BoxFiles,
    folder::{ALIVE_FILE, INFO_FILE, LAYER_LINK, LOG_FILE, POLL_INTERVAL, SSH_SOCKET, WAIT_LIMIT},
    layer,
    loan::DEFAULT_HOME,
    overlay, strays, teardown,
};
use crate::{accept::SHOWN_ID, arguments::NamedArguments, limits::Limiter, socket};

/// The lowest port that a box may listen on, as a setting of its network namespace.
const LOWEST_PORT_SETTING: &str = "/proc/sys/net/ipv4/ip_unprivileged_port_start";
/// Where that setting is mounted in the box, so that the host can reach it.
const LOWEST_PORT_INSIDE: &str = "/opt/outrigger/lowest-port";

/// Whether a sandbox has started.
#[derive(Debug, PartialEq)]
pub enum Started {
    Yes,
    /// Its layer cannot be mounted, for this reason.
    NoOverlay(String),
}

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

/// Starts the first process, and waits until it listens. The caller holds the folder's lock.
pub fn start(
    files: &BoxFiles<'_>,
    host: &SandboxHost,
    arguments: &NamedArguments,
) -> anyhow::Result<Started> {
    let dir = files.dir;
    files
        .make_mount_points()
        .context("cannot make the box's mount points")?;
    let limiter = Limiter::prepare(dir, &host.bwrap, arguments)?;

    // The first process inherits `alive` as its stdout, and with it the lock.
    let alive = File::create(dir.join(ALIVE_FILE))?;
    let info = File::create(dir.join(INFO_FILE))?;
    alive.lock()?;
    // Bubblewrap inherits `info`, so it must not be closed on exec.
    rustix::io::fcntl_setfd(&info, FdFlags::empty())?;

    let mut command = host.bubblewrap()?;
    limiter.add_mounts(&mut command);
    add_box_mounts(&mut command, files)?;
    command.arg("--info-fd").arg(info.as_raw_fd().to_string());
    add_first_process(&mut command, files, host, arguments)?;
    command.arg(format!("processes={}", limiter.process_ceiling()));
    let areas = shared_areas(files);
    if !areas.is_empty() {
        command = overlay::before(&command, dir, &areas)?;
    }

    let listener = socket::listen(&dir.join(SSH_SOCKET))?;
    let bubblewrap = command
        .stdin(OwnedFd::from(listener))
        .stdout(alive.try_clone()?)
        .stderr(File::create(dir.join(LOG_FILE))?)
        .process_group(0)
        .spawn()
        .context("cannot run bubblewrap")?;
    let started = wait_until_listening(dir, &alive, bubblewrap)?;
    allow_low_ports(dir);
    if started == Started::Yes {
        let first = teardown::first_process(dir).context("bubblewrap named no first process")?;
        limiter.watch(first)?;
    }
    Ok(started)
}

/// The areas that need an overlay. One for which the layer has nothing is an ordinary folder.
fn shared_areas<'a>(files: &BoxFiles<'a>) -> Vec<&'a str> {
    let layer = files.dir.join(LAYER_LINK);
    let areas = files.layout.areas();
    areas.filter(|area| layer.join(area).is_dir()).collect()
}

/// Adds the mounts that are this box's alone, and then makes the root read-only.
fn add_box_mounts(command: &mut Command, files: &BoxFiles<'_>) -> io::Result<()> {
    let layout = files.layout;
    for entry in fs::read_dir(files.dir.join(etc::OWN_FOLDER))? {
        let entry = entry?;
        let inside = Path::new("/etc").join(entry.file_name());
        bind_read_only(command, &entry.path(), &inside);
    }
    if Path::new(LOWEST_PORT_SETTING).exists() {
        let setting = Path::new(LOWEST_PORT_SETTING);
        bind_writable(command, setting, LOWEST_PORT_INSIDE.as_ref());
    }

    for (folder, inside) in layer::originals(files.dir) {
        bind_read_only(command, &folder, inside.as_ref());
    }

    for mount in &layout.mounts {
        match mount.folder() {
            Some(name) => bind_writable(command, &files.dir.join(name), &mount.inside),
            // A toolchain may have been uninstalled since the box was made.
            None if !mount.inside.exists() => {}
            None => bind_read_only(command, &mount.inside, &mount.inside),
        }
    }
    for link in &layout.links {
        if layout.mount_of(&link.path).is_none() {
            add_link(command, &link.path, &link.target);
        }
    }
    if Path::new(etc::home_for_passwd(&layout.home)) != layout.home {
        add_link(command, DEFAULT_HOME.as_ref(), &layout.home);
    }
    command.args(["--remount-ro", "/"]);
    Ok(())
}

/// Adds the command line of `worker-svc accept`.
fn add_first_process(
    command: &mut Command,
    files: &BoxFiles<'_>,
    host: &SandboxHost,
    arguments: &NamedArguments,
) -> anyhow::Result<()> {
    command
        .args([WORKER_INSIDE, "accept"])
        .arg(format!("sshd={}", host.sshd.display()))
        .arg(format!("config={}", etc::SSHD_CONFIG_PATH))
        .arg(strays::folder_argument(files.dir));
    if let Some(id) = files.owner.0 {
        command.arg(format!("uid={id}"));
        if etc::account_id(files.dir) == Some(SHOWN_ID) {
            command.arg("hide-uid=");
        }
    }
    if let Some(bytes) = arguments.number::<u64>("memory")? {
        command.arg(format!("memory={bytes}"));
    }
    Ok(())
}

/// The first process writes a line to `alive` once it listens.
fn wait_until_listening(
    dir: &Path,
    alive: &File,
    mut bubblewrap: Child,
) -> anyhow::Result<Started> {
    let started = Instant::now();
    while alive.metadata()?.len() == 0 {
        if let Some(status) = bubblewrap.try_wait()? {
            let log = fs::read(dir.join(LOG_FILE))?;
            if status.code() == Some(overlay::CANNOT_MOUNT) {
                return Ok(Started::NoOverlay(
                    String::from_utf8_lossy(&log).trim().into(),
                ));
            }
            bail!(explain_failure(&log));
        }
        ensure!(
            started.elapsed() < WAIT_LIMIT,
            "the sandbox did not start in {} s",
            WAIT_LIMIT.as_secs()
        );
        thread::sleep(POLL_INTERVAL);
    }
    Ok(Started::Yes)
}

/// Lets the box listen on any port of its own network, as the worker's name server does. Only the
/// owner of the box's namespaces may set that. The worker manages without, if this fails.
fn allow_low_ports(dir: &Path) {
    if let Some(first) = teardown::first_process(dir) {
        let setting = format!("/proc/{}/root{LOWEST_PORT_INSIDE}", first.as_raw_pid());
        let opened = File::options().write(true).open(setting);
        opened
            .and_then(|mut file| io::Write::write_all(&mut file, b"0"))
            .ok();
    }
}
