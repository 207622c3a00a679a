//! The host's half of the `sandbox` provider.
//!
//! ```text
//! worker-svc sandbox check | up DIR | status DIR | revive DIR | down DIR
//! worker-svc sandbox snapshot DIR to=SNAPSHOT max-bytes=N | remove-snapshot SNAPSHOT
//! ```
//!
//! A sandbox is a folder. Commands on it take turns through a lock on the folder, and the box's
//! first process holds the file `alive` locked for as long as it lives. So nothing depends on the
//! Gateway, or this process, surviving.
//!
//! - `create` makes a sandbox, `launch` starts one, and `teardown` ends one.
//! - `strays` ends a sandbox whose folder is damaged or gone.
//! - `loan` is what a box borrows from the user, and `layout` is where that goes in the box.
//! - `layer` keeps the files that boxes share, and `overlay` mounts them.
//! - `bubblewrap` builds the command line that isolates a sandbox.
//! - `files` and `etc` make the files that the box sees, and `account` chooses their owner.
//! - `folder` has the locks and the host's own files.

mod account;
mod bubblewrap;
mod create;
mod etc;
mod files;
mod folder;
mod launch;
mod layer;
mod layout;
mod loan;
mod overlay;
mod strays;
mod teardown;

use std::{ffi::OsString, fs, io, path::Path};

use anyhow::{Context, bail};

use self::{
    account::Owner,
    bubblewrap::SandboxHost,
    files::BoxFiles,
    launch::Started,
    layer::snapshot::{self, Original},
    layout::Layout,
    loan::Loan,
};
use crate::arguments::NamedArguments;

const USAGE: &str = "usage: worker-svc sandbox check | up DIR | status DIR | revive DIR | down DIR \
                     | snapshot DIR | remove-snapshot DIR";

pub fn main(args: Vec<OsString>) -> anyhow::Result<()> {
    let (verb, dir, rest) = match &args[..] {
        [verb, rest @ ..] if verb == "check" => {
            return launch::check(&NamedArguments::parse(rest)?);
        }
        [verb, dir, rest @ ..] if verb == "mount" => return overlay::main(dir.as_ref(), rest),
        [verb, dir, rest @ ..] => (verb.to_string_lossy(), Path::new(dir), rest),
        _ => bail!(USAGE),
    };
    let arguments = NamedArguments::parse(rest)?;
    match &*verb {
        "up" => create::up(dir, &arguments).map(|answer| print!("{answer}")),
        "status" => status(dir).map(print_status),
        "revive" => revive(dir, &arguments).map(print_status),
        "down" => teardown::down(dir, &arguments),
        "snapshot" => take_snapshot(dir, &arguments),
        "remove-snapshot" => snapshot::remove(dir),
        _ => bail!(USAGE),
    }
}

/// Whether the sandbox is running.
fn status(dir: &Path) -> anyhow::Result<bool> {
    let Some(_lock) = folder::lock(dir)? else {
        return Ok(false);
    };
    folder::is_alive(dir)
}

/// Starts a sandbox again if its processes have ended, as they do in a reboot. Its files may hold
/// work that exists nowhere else. Gives whether the sandbox is running now.
fn revive(dir: &Path, arguments: &NamedArguments) -> anyhow::Result<bool> {
    let Some(_lock) = folder::lock(dir)? else {
        return Ok(false);
    };
    if folder::is_alive(dir)? {
        // The box is alive whether or not this works, and the next inspection tries again.
        revive_watchdog(dir).ok();
        return Ok(true);
    }
    let loan = read_loan(dir)?;
    let Some(owner) = owner_if_complete(dir, &loan) else {
        return Ok(false);
    };

    let host = SandboxHost::find(arguments)?;
    host.check_toolchains(&loan.toolchains)?;
    let layout = &Layout::new(&loan, &host.mounts)?;
    let files = BoxFiles { dir, layout, owner };
    files.make_folders()?;
    match launch::start(&files, &host, arguments)? {
        Started::Yes => Ok(true),
        Started::NoOverlay(cause) => bail!("the box was made with overlays, and now {cause}"),
    }
}

/// For a running sandbox, whose lock the caller holds.
fn revive_watchdog(dir: &Path) -> anyhow::Result<()> {
    match teardown::first_process(dir) {
        Some(first) => crate::limits::revive_watchdog(dir, first),
        None => Ok(()),
    }
}

/// Prints the snapshot's size, or that it would be too large.
fn take_snapshot(dir: &Path, arguments: &NamedArguments) -> anyhow::Result<()> {
    let to = arguments.required("to")?;
    let max_bytes = arguments.number("max-bytes")?;
    let max_bytes = max_bytes.context("max-bytes= is missing")?;

    let _lock = folder::lock(dir)?;
    let loan = read_loan(dir)?;
    let original = Original {
        dir,
        loan: &loan,
        layout: &Layout::new(&loan, &SandboxHost::find(arguments)?.mounts)?,
        owner: owner_if_complete(dir, &loan).context("the box has gone")?,
    };
    match snapshot::take(&original, to.as_ref(), max_bytes)? {
        Some(bytes) => println!("bytes={bytes}"),
        None => println!("too-large"),
    }
    Ok(())
}

fn read_loan(dir: &Path) -> anyhow::Result<Loan> {
    match fs::read(dir.join(folder::LOAN_FILE)) {
        Ok(bytes) => Loan::parse(&bytes),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Loan::default()),
        Err(error) => Err(error).context("cannot read the box's loan"),
    }
}

/// The owner of a box's files. `None` if the box was never finished, or has lost its key or the
/// folder that holds its work.
fn owner_if_complete(dir: &Path, loan: &Loan) -> Option<Owner> {
    let host_key = dir.join(etc::HOST_KEY_PATH);
    let has_key = host_key.metadata().is_ok_and(|key| key.len() > 0);
    let is_of_old_release = !dir.join(folder::ANSWER_FILE).exists();
    let work = match loan.workspace {
        Some(_) => layout::WORKSPACE,
        None if is_of_old_release => layout::HOME,
        None => layout::STATE,
    };
    if has_key && dir.join(work).is_dir() {
        Owner::of(&host_key).ok()
    } else {
        None
    }
}

fn print_status(is_alive: bool) {
    println!("{}", if is_alive { "alive" } else { "gone" });
}
