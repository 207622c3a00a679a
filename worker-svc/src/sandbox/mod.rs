//! The host's half of the `sandbox` provider.
//!
//! ```text
//! worker-svc sandbox check | up DIR | status DIR | revive DIR | down DIR
//! ```
//!
//! A sandbox is a folder. Commands on it take turns through a lock on the folder, and the box's
//! first process holds the file `alive` locked for as long as it lives. So nothing depends on the
//! Gateway, or this process, surviving.
//!
//! - `launch` starts a sandbox, and `teardown` ends one.
//! - `strays` ends a sandbox whose folder is damaged or gone.
//! - `bubblewrap` builds the command line that isolates a sandbox.
//! - `files` makes the files that the box sees, and `folder` has the locks and the host's own
//!   files.

mod bubblewrap;
mod files;
mod folder;
mod launch;
mod strays;
mod teardown;

use std::{ffi::OsString, path::Path};

use anyhow::bail;

use crate::arguments::NamedArguments;

pub fn main(args: Vec<OsString>) -> anyhow::Result<()> {
    match &args[..] {
        [verb, rest @ ..] if verb == "check" => launch::check(&NamedArguments::parse(rest)?),
        [verb, dir, rest @ ..] if verb == "up" => {
            launch::up(dir.as_ref(), &NamedArguments::parse(rest)?)
        }
        [verb, dir, ..] if verb == "status" => status(dir.as_ref()).map(print_status),
        [verb, dir, rest @ ..] if verb == "revive" => revive(dir.as_ref(), rest).map(print_status),
        [verb, dir, ..] if verb == "down" => teardown::down(dir.as_ref()),
        _ => bail!("usage: worker-svc sandbox check | up DIR | status DIR | revive DIR | down DIR"),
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
fn revive(dir: &Path, args: &[OsString]) -> anyhow::Result<bool> {
    let Some(_lock) = folder::lock(dir)? else {
        return Ok(false);
    };
    if folder::is_alive(dir)? {
        return Ok(true);
    }

    let arguments = NamedArguments::parse(args)?;
    let Some(id) = files::owner_if_complete(dir) else {
        return Ok(false);
    };
    launch::restart(dir, id, &arguments)?;
    Ok(true)
}

fn print_status(is_alive: bool) {
    println!("{}", if is_alive { "alive" } else { "gone" });
}
