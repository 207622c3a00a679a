//! Mounts a layer below a box's folders, copy-on-write.
//!
//! ```text
//! worker-svc sandbox mount DIR AREA... -- PROGRAM ARGUMENT...
//! ```
//!
//! The mounts are made in a namespace of this process's own, which then becomes bubblewrap. That
//! works with every version of bubblewrap, and the mounts end with the box. Each overlay covers its
//! own upper folder, so bubblewrap binds the same paths with overlays and without.

use std::{
    env,
    ffi::{CString, OsString},
    fs, io,
    os::unix::process::CommandExt,
    path::Path,
    process::{self, Command},
};

use anyhow::{Context, bail};
use nix::sched::{CloneFlags, unshare};
use rustix::{
    fs::XattrFlags,
    mount::{MountFlags, MountPropagationFlags},
};

use super::{
    account,
    bubblewrap::clear_environment,
    folder::{self, LAYER_LINK},
};
use crate::accept::namespace;

/// The exit status that says that this machine, or this file system, has no overlays for us.
pub const CANNOT_MOUNT: i32 = 75;
/// Holds the scratch folder that each overlay needs, in the sandbox's folder.
const WORK_FOLDER: &str = "overlay";

/// A command that mounts these areas, and then runs `bubblewrap`.
pub fn before(bubblewrap: &Command, dir: &Path, areas: &[&str]) -> io::Result<Command> {
    let mut command = Command::new(env::current_exe()?);
    clear_environment(&mut command);
    command.args(["sandbox", "mount"]).arg(dir).args(areas);
    command.arg("--").arg(bubblewrap.get_program());
    command.args(bubblewrap.get_args());
    Ok(command)
}

/// The caller has made sure that the box is not running.
pub fn remove_work_folder(dir: &Path) -> anyhow::Result<()> {
    let work = dir.join(WORK_FOLDER);
    for area in fs::read_dir(&work).into_iter().flatten().flatten() {
        // The kernel makes this folder with no permissions. It is nearly always empty.
        fs::remove_dir(area.path().join("work")).ok();
    }
    folder::remove_tree(&work)
}

/// Returns only if it fails.
pub fn main(dir: &Path, args: &[OsString]) -> anyhow::Result<()> {
    let separator = args.iter().position(|arg| arg == "--");
    let (areas, [_, program, arguments @ ..]) = args.split_at(separator.unwrap_or(0)) else {
        bail!("usage: worker-svc sandbox mount DIR AREA... -- PROGRAM ARGUMENT...");
    };
    if let Err(error) = mount_all(dir, areas) {
        eprintln!("{error:#}");
        process::exit(CANNOT_MOUNT);
    }
    let error = Command::new(program)
        .args(arguments)
        .current_dir("/")
        .exec();
    Err(error).context("cannot run bubblewrap")
}

fn mount_all(dir: &Path, areas: &[OsString]) -> anyhow::Result<()> {
    if !account::is_root() {
        let own_id = rustix::process::geteuid().as_raw();
        namespace::enter_user_namespace(own_id).context("cannot make a user namespace")?;
    }
    unshare(CloneFlags::CLONE_NEWNS).context("cannot make a mount namespace")?;
    // Our mounts must not reach the host, and the host's unmounts must still reach us.
    let one_way = MountPropagationFlags::DOWNSTREAM | MountPropagationFlags::REC;
    rustix::mount::mount_change("/", one_way)?;

    // The options cannot hold a `:` or a `,`, so they have only relative paths.
    env::set_current_dir(dir)?;
    for area in areas {
        let area = area.to_string_lossy();
        mount(&area).with_context(|| format!("cannot mount an overlay on the box's {area}"))?;
    }
    Ok(())
}

fn mount(area: &str) -> io::Result<()> {
    let work = format!("{WORK_FOLDER}/{area}");
    fs::create_dir_all(&work)?;
    // On a file system without these attributes the mount succeeds, and then `rm -r` fails.
    rustix::fs::setxattr(&work, "user.outrigger", b"", XattrFlags::empty())?;

    let options = format!("lowerdir={LAYER_LINK}/{area},upperdir={area},workdir={work},userxattr");
    let options = CString::new(options)?;
    let flags = MountFlags::NOSUID | MountFlags::NODEV;
    rustix::mount::mount("overlay", area, "overlay", flags, &*options)?;
    Ok(())
}
