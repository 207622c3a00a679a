//! Walling a thread in with Landlock and seccomp. Whatever the thread starts is walled in with it.
//!
//! Every call here also stops the thread from gaining privileges, as through `sudo`, for good.

mod seccomp;

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use landlock::{
    ABI, AccessFs, BitFlags, CompatLevel, Compatible, PathBeneath, Ruleset, RulesetAttr,
    RulesetCreated, RulesetCreatedAttr, RulesetError, Scope,
};
use rustix::fs::{Mode, OFlags};

pub use self::seccomp::{SignalTargets, refuse_signals};

/// What this kernel's Landlock can do. Each includes those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum LandlockLevel {
    /// Refuse writes. The first Landlock could too, but it also refused every rename between
    /// folders, so it does not count.
    Files,
    /// Refuse signals.
    Signals,
    /// Refuse connections to Unix sockets by their path.
    Sockets,
}

impl LandlockLevel {
    /// `None` if the kernel has no Landlock that can be used.
    pub fn find() -> Option<Self> {
        let strict = || Ruleset::default().set_compatibility(CompatLevel::HardRequirement);
        if strict().handle_access(AccessFs::ResolveUnix).is_ok() {
            Some(Self::Sockets)
        } else if strict().scope(Scope::Signal).is_ok() {
            Some(Self::Signals)
        } else if strict().handle_access(AccessFs::Refer).is_ok() {
            Some(Self::Files)
        } else {
            None
        }
    }
}

/// Whether this process could install a seccomp filter.
pub fn has_seccomp() -> bool {
    seccomp::KNOWS_ARCHITECTURE && Path::new("/proc/sys/kernel/seccomp/actions_avail").exists()
}

/// Whether this thread is already unable to gain privileges.
pub fn has_no_new_privileges() -> bool {
    rustix::thread::no_new_privs().unwrap_or(false)
}

/// Landlock rules that are ready to be put on a thread, as far as the kernel knows them.
#[derive(Debug)]
pub struct LandlockRules(Option<RulesetCreated>);

impl LandlockRules {
    /// Rules that refuse signals to any process outside the wall, and writes and connections below
    /// the `guarded` folders, other than below the `open` ones.
    ///
    /// Landlock can only allow. So the rules allow each neighbour of a guarded folder and of its
    /// ancestors, and nothing can be made directly in those ancestors. Landlock refuses `mount`
    /// under any rules about files.
    pub fn new(guarded: &[PathBuf], open: &[PathBuf]) -> io::Result<Self> {
        if guarded.is_empty() {
            let ruleset = Ruleset::default().scope(Scope::Signal);
            let ruleset = ruleset
                .and_then(Ruleset::create)
                .map_err(io::Error::other)?;
            return Ok(Self(Some(ruleset)));
        }
        let mut allowed = open.to_vec();
        collect_unguarded(Path::new("/"), guarded, &mut allowed)?;
        Self::allowing(&allowed).map_err(io::Error::other)
    }

    /// Rules that refuse nothing, as on a kernel without Landlock.
    pub fn none() -> Self {
        Self(None)
    }

    fn allowing(paths: &[PathBuf]) -> Result<Self, RulesetError> {
        let mut ruleset = Ruleset::default()
            .handle_access(changes())?
            .scope(Scope::Signal)?
            .create()?;
        for path in paths {
            // A link needs no rule of its own, and following one could allow a guarded folder.
            let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
            if !path.is_symlink()
                && let Ok(opened) = rustix::fs::open(path, flags, Mode::empty())
            {
                ruleset = ruleset.add_rule(PathBeneath::new(opened, changes()))?;
            }
        }
        Ok(Self(Some(ruleset)))
    }

    /// Walls the calling thread in. Each call makes a wall of its own, so two threads that make it
    /// cannot signal each other's children.
    pub fn restrict_thread(&self) -> io::Result<()> {
        if let Some(ruleset) = &self.0 {
            let restricted = ruleset.try_clone()?.restrict_self();
            restricted.map_err(io::Error::other)?;
        }
        Ok(())
    }
}

/// Every kind of access but reading, running and controlling devices, which so cost nothing extra.
fn changes() -> BitFlags<AccessFs> {
    AccessFs::from_write(ABI::V9) & !AccessFs::IoctlDev
}

/// Adds the largest trees at or below `path` that hold nothing guarded.
fn collect_unguarded(path: &Path, guarded: &[PathBuf], found: &mut Vec<PathBuf>) -> io::Result<()> {
    if guarded.iter().any(|folder| folder == path) {
        return Ok(());
    }
    if !guarded.iter().any(|folder| folder.starts_with(path)) {
        found.push(path.to_owned());
        return Ok(());
    }
    for entry in fs::read_dir(path)? {
        collect_unguarded(&entry?.path(), guarded, found)?;
    }
    Ok(())
}
