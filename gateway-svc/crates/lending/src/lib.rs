//! What a project needs from the user's machine to build and test in a box.

use std::path::{Path, PathBuf};

use gateway_domain::{CallerEnvironment, environment::Loan};

/// The project to look at, and what may be lent for it.
#[derive(Clone, Copy)]
pub struct LendRequest<'a> {
    /// The root of the user's checkout.
    pub root: &'a Path,
    /// Where the session's commands run, relative to `root`.
    pub working_directory: &'a Path,
    /// Where the user's toolchains are.
    pub caller: &'a CallerEnvironment,
    /// The Gateway's own files and the files that hold keys. No lent path holds or lies in one.
    pub private_paths: &'a [PathBuf],
    /// Whether the user has trusted the project, which allows lending a whole download cache.
    pub is_trusted: bool,
}

/// What was found out about a project.
#[derive(Clone, Debug, Default)]
pub struct Discovery {
    /// What can be lent.
    pub loan: Loan,
    /// The ignored paths that are not lent, relative to the root.
    pub stayed_home: Vec<PathBuf>,
    /// The download caches that would be lent whole if the project were trusted.
    pub needs_trust: Vec<PathBuf>,
    /// What the project needs and a box will lack, each as a sentence.
    pub warnings: Vec<String>,
    /// A command that installs the dependencies that the lock files name.
    pub proposed_setup: Option<String>,
    /// The hosts that such a command downloads from.
    pub registry_hosts: Vec<String>,
    /// Shell commands that each succeed if one of the project's toolchains works.
    pub probes: Vec<String>,
}

/// Looks at a project and the user's machine. It runs none of the project's code.
pub fn discover(request: &LendRequest<'_>) -> Discovery {
    let home = request.caller.variables.get("HOME");
    let loan = Loan {
        workspace: request.root.into(),
        home: home.cloned().unwrap_or_default().into(),
        ..Loan::default()
    };
    Discovery {
        loan,
        ..Discovery::default()
    }
}

/// Patterns, in the syntax of `.gitignore`, for the files that the result of a set-up command
/// depends on. `None` for a command that is not one of the usual ones.
pub fn setup_inputs(_command: &str) -> Option<Vec<String>> {
    None
}

/// Whether discovery reads this variable of the caller's.
pub fn is_caller_variable(name: &str) -> bool {
    ["PATH", "HOME"].contains(&name)
}
