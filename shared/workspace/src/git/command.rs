//! Git's command line and environment: no hooks, and none of the user's settings in our own
//! repositories.

use std::{
    env,
    path::{Path, PathBuf},
};

use super::Subprocess;

/// A repository to run git in.
#[derive(Clone)]
pub enum Git {
    /// One of ours, given by its git directory. Git gets neither the user's nor the system's
    /// settings.
    Ours(PathBuf),
    /// The user's, given by a folder of its checkout. Git gets their settings and credentials.
    Users(PathBuf),
}

impl Git {
    /// A git command that runs no hooks. `words` are the subcommand and its fixed options, with one
    /// space between each two. Add anything that may hold a space with [`Subprocess::arg`].
    pub fn command(&self, words: &str) -> Subprocess {
        let subcommand = words
            .split(' ')
            .find(|word| !word.starts_with('-') && !word.contains('='));
        self.without_subcommand()
            .args(["-c", "core.hooksPath=/dev/null"])
            .args(words.split(' '))
            .named(format!("git {}", subcommand.unwrap_or_default()))
    }

    /// Git with no subcommand yet, for reading settings that [`Self::command`] would override.
    pub fn without_subcommand(&self) -> Subprocess {
        let git = match self {
            Self::Ours(git_dir) => isolated_git(git_dir),
            Self::Users(folder) => Subprocess::new("git", folder),
        };
        git.env("GIT_NO_REPLACE_OBJECTS", "1")
            .env("GIT_OPTIONAL_LOCKS", "0")
            .env("LC_ALL", "C")
            .args(["-c", "core.fsmonitor=false"])
    }
}

/// Git with only the settings that are in the git directory itself.
fn isolated_git(git_dir: &Path) -> Subprocess {
    let mut git = Subprocess::new("git", git_dir);
    for (name, _) in env::vars_os() {
        if name.as_encoded_bytes().starts_with(b"GIT_") {
            git = git.without_env(name);
        }
    }
    git.env("GIT_CONFIG_GLOBAL", "/dev/null")
        .env("HOME", "/dev/null")
        .env("XDG_CONFIG_HOME", "/dev/null")
        .env("GIT_CONFIG_NOSYSTEM", "1")
        .env("GIT_ATTR_NOSYSTEM", "1")
        .env("GIT_DIR", git_dir)
        // With this off, git passes over a broken ref instead of failing to list any.
        .env("GIT_REF_PARANOIA", "0")
}
