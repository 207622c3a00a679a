//! What a project needs from the user's machine to build and test in a box.
//!
//! [`discover`] reads names and small files, and runs only `git ls-files`. It changes nothing, and
//! its result is pure data. The repository is not trusted: nothing that its files name is lent,
//! unless it lies in a toolchain store or is a package in a download cache.
//!
//! - `table`: the ecosystems, version managers and kinds of installation, as data.
//! - `checkout`: the project's packages, and the ignored paths that are lent.
//! - `toolchains`: the programs, their installations and the box's `PATH`.
//! - `caches`: the packages that lock files name.
//! - `settings`, `variables`: the user's tool settings and variables, without credentials.
//! - `proposal`, `inputs`: a set-up command from the lock files, and what such a command reads.
//! - [`install_scripts`]: when such a command may read any file.
//! - `summary`: a loan in a few words.
//! - `machine`: where the table's places are, and what is never lent.
//! - `files`, `links`, `shell`, `urls`: small helpers for each of those subjects.

mod caches;
mod checkout;
mod discovery;
mod files;
mod inputs;
pub mod install_scripts;
mod links;
mod machine;
mod proposal;
mod settings;
mod shell;
mod summary;
mod table;
#[cfg(test)]
mod tests;
mod toolchains;
mod urls;
mod variables;

use std::path::{Path, PathBuf};

use gateway_domain::{CallerEnvironment, environment::Loan};

pub use self::{
    discovery::discover, inputs::setup_inputs, table::describes_dependencies,
    variables::caller_environment,
};

/// The project to look at, and what may be lent for it.
#[derive(Clone, Copy)]
pub struct LendRequest<'a> {
    /// The root of the user's checkout, with links resolved.
    pub root: &'a Path,
    /// Where the session's commands run, relative to `root`.
    pub working_directory: &'a Path,
    /// Where the user's toolchains are.
    pub caller: &'a CallerEnvironment,
    /// The Gateway's own files and the files that hold keys. No lent path holds or lies in one.
    pub private_paths: &'a [PathBuf],
    /// The download caches that the project may have whole, as [`Discovery::needs_trust`] gave
    /// them.
    pub trusted_caches: &'a [PathBuf],
    /// The patterns of `sync.exclude`. What they match is not lent either.
    pub excluded: &'a [String],
    /// Whether a box runs as another user than the caller, as it does under root.
    pub box_is_another_user: bool,
}

/// What was found out about a project. Its text may hold names from the repository.
#[derive(Clone, Debug, Default)]
pub struct Discovery {
    /// What can be lent.
    pub loan: Loan,
    /// The same in short phrases, such as `node 22.1.0` and `node_modules`.
    pub summary: Vec<String>,
    /// The ignored paths that are not lent, relative to the root.
    pub stayed_home: Vec<PathBuf>,
    /// The download caches that would be lent whole if the project were trusted with them.
    pub needs_trust: Vec<PathBuf>,
    /// What the project needs and a box will lack, each as a sentence.
    pub warnings: Vec<String>,
    /// A command that installs the locked dependencies which the loan lacks.
    pub proposed_setup: Option<String>,
    /// A command that installs all of the locked dependencies, for a box that gets no loan.
    pub setup_without_loan: Option<String>,
    /// The hosts that such a command downloads from, as entries of a host list. They come from the
    /// lock files and the user's settings, so a tool's default registry may be missing.
    pub registry_hosts: Vec<String>,
    /// A check of each toolchain that the project cannot do without.
    pub probes: Vec<Probe>,
}

/// A check that a toolchain works in a box.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Probe {
    /// The toolchain's name.
    pub name: String,
    /// A shell command that succeeds if it works.
    pub command: String,
}
