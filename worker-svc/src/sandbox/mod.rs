//! `worker-svc sandbox check | up DIR | status DIR | revive DIR | down DIR`: the host's half of `sandbox`.
//!
//! A sandbox is a folder. Commands on it take turns through a lock on the folder, and the box's first process holds
//! the file `alive` locked for as long as it lives. So nothing depends on the Gateway, or on this process, surviving.

mod files;
mod launch;
mod options;
mod strays;

use std::{
    ffi::OsString,
    fs::{self, File, TryLockError},
    io,
    path::Path,
    process::Command,
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, bail, ensure};
use rustix::process::{Pid, Signal, kill_process};

pub use self::options::Options;

/// How long a box may take to start, or to die once killed.
const PATIENCE: Duration = Duration::from_secs(60);
const POLL: Duration = Duration::from_millis(1);

pub fn main(mut args: Vec<OsString>) -> anyhow::Result<()> {
    let command = args
        .first()
        .and_then(|command| command.to_str())
        .unwrap_or_default()
        .to_owned();
    match (command.as_str(), args.get(1).cloned()) {
        ("check", _) => launch::check(&Options::parse(args.split_off(1))?),
        ("up", Some(dir)) => launch::up(dir.as_ref(), &Options::parse(args.split_off(2))?),
        (verb @ ("status" | "revive"), Some(dir)) => {
            let alive = match take_turn(dir.as_ref())? {
                None => false,
                Some(_turn) if verb == "status" => is_alive(dir.as_ref())?,
                Some(_turn) => {
                    is_alive(dir.as_ref())?
                        || launch::revive(dir.as_ref(), &Options::parse(args.split_off(2))?)?
                }
            };
            println!("{}", if alive { "alive" } else { "gone" });
            Ok(())
        }
        ("down", Some(dir)) => down(dir.as_ref()),
        _ => bail!("usage: worker-svc sandbox check | up DIR | status DIR | revive DIR | down DIR"),
    }
}

fn open_if_there(path: &Path) -> anyhow::Result<Option<File>> {
    match File::open(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        opened => opened
            .map(Some)
            .with_context(|| format!("cannot open {}", path.display())),
    }
}

/// Waits for other commands on this sandbox. `None` if it has no folder.
fn take_turn(dir: &Path) -> anyhow::Result<Option<File>> {
    let turn = open_if_there(dir)?;
    turn.as_ref().map(File::lock).transpose()?;
    Ok(turn)
}

fn is_alive(dir: &Path) -> anyhow::Result<bool> {
    match open_if_there(&dir.join("alive"))?.map(|alive| alive.try_lock()) {
        None | Some(Ok(())) => Ok(false),
        Some(Err(TryLockError::WouldBlock)) => Ok(true),
        Some(Err(TryLockError::Error(error))) => Err(error.into()),
    }
}

fn down(dir: &Path) -> anyhow::Result<()> {
    let turn = take_turn(dir)?;
    // With its folder or the file `alive` removed, a running box would pass for a dead one.
    strays::end(dir)?;
    if turn.is_none() {
        return Ok(());
    }
    let started = Instant::now();
    let mut killed = false;
    while is_alive(dir)? {
        ensure!(
            started.elapsed() < PATIENCE,
            "the box's processes have not ended"
        );
        // The lock is held, so the id is still that of the box's first process. Its death ends all the others.
        if !killed && let Some(first) = first_process(dir) {
            killed = kill_process(first, Signal::KILL).is_ok();
        }
        thread::sleep(POLL);
    }
    remove(dir)
}

/// Reads `"child-pid": N,` from what bubblewrap wrote, which it may not have finished yet.
fn first_process(dir: &Path) -> Option<Pid> {
    let info = fs::read_to_string(dir.join("info")).ok()?;
    let (_, rest) = info.split_once("\"child-pid\":")?;
    Pid::from_raw(
        rest.split_once([',', '\n', '}'])?
            .0
            .trim()
            .parse()
            .ok()
            .filter(|&id| id > 1)?,
    )
}

/// Removes a tree that the box may have made read-only, or deeper than `remove_dir_all` has descriptors for.
fn remove(dir: &Path) -> anyhow::Result<()> {
    let run = |program, flags: &[&str]| Command::new(program).args(flags).arg(dir).output();
    if fs::remove_dir_all(dir).is_err() && dir.exists() {
        run("chmod", &["-R", "u+rwx", "--"])?;
        let removal = run("rm", &["-rf", "--"])?;
        ensure!(
            removal.status.success(),
            "{}",
            String::from_utf8_lossy(&removal.stderr)
        );
    }
    Ok(())
}
