//! A profile's `sync` and `checkpoint` tables, and `[publish]`.

use std::{num::NonZeroU32, time::Duration};

use serde::{Deserialize, Serialize};

/// Which files travel between the user's folder and a box. A session keeps the rules that it was
/// created with.
#[derive(Clone, Debug, Deserialize, Serialize, PartialEq)]
#[serde(default, deny_unknown_fields)]
pub struct SyncRules {
    /// Patterns, in the syntax of `.gitignore`, for files that travel although they are ignored or
    /// look like secrets. Default: none.
    pub include: Vec<String>,
    /// Patterns for files that never travel. Default: none.
    pub exclude: Vec<String>,
    /// How many commits of history a box gets. Default: 20.
    pub history: NonZeroU32,
    /// The most files in a workspace, and also the most folders. Default: 1,000,000.
    pub max_files: u32,
    /// The largest file, in bytes. Default: 8 GiB.
    pub max_file_bytes: u64,
    /// The size of all files together, in bytes. Default: 50 GiB.
    pub max_bytes: u64,
    /// Those of the patterns that the project added. They hold on whichever profile its session
    /// moves to.
    #[serde(skip)]
    pub project_patterns: Vec<String>,
}

/// A project's `sync` table. Its patterns are added to the profile's, and its numbers replace them.
#[derive(Clone, Debug, Default, Deserialize, Serialize, PartialEq)]
#[serde(default, deny_unknown_fields)]
pub struct ProjectSyncRules {
    /// As in [`SyncRules`].
    pub include: Vec<String>,
    /// As in [`SyncRules`].
    pub exclude: Vec<String>,
    /// As in [`SyncRules`].
    pub history: Option<NonZeroU32>,
    /// As in [`SyncRules`].
    pub max_files: Option<u32>,
    /// As in [`SyncRules`].
    pub max_file_bytes: Option<u64>,
    /// As in [`SyncRules`].
    pub max_bytes: Option<u64>,
}

impl SyncRules {
    /// These rules with a project's tables laid over them, in order.
    ///
    /// The last pattern that matches decides, so the profile's come last: a project cannot set free
    /// what the profile keeps back.
    #[must_use]
    pub fn with_project<'a>(self, tables: impl Iterator<Item = &'a ProjectSyncRules>) -> Self {
        let mut merged = Self {
            include: Vec::new(),
            exclude: Vec::new(),
            ..self.clone()
        };
        for table in tables {
            merged.include.extend_from_slice(&table.include);
            merged.exclude.extend_from_slice(&table.exclude);
            merged.history = table.history.unwrap_or(merged.history);
            merged.max_files = table.max_files.unwrap_or(merged.max_files);
            merged.max_file_bytes = table.max_file_bytes.unwrap_or(merged.max_file_bytes);
            merged.max_bytes = table.max_bytes.unwrap_or(merged.max_bytes);
        }
        merged.project_patterns = [&merged.include[..], &merged.exclude[..]].concat();
        merged.include.extend(self.include);
        merged.exclude.extend(self.exclude);
        merged
    }

    /// Fails if a session with these rules could take files to the profile `name` that the
    /// profile's own rules would keep back.
    pub fn check_against_profile(&self, name: &str, profile_rules: &Self) -> Result<(), String> {
        let Some(conflict) = self.conflict_with(profile_rules) else {
            return Ok(());
        };
        Err(format!(
            "the profile {name} {conflict}, but this session's copy of the folder may hold such \
             files"
        ))
    }

    /// The first way in which a profile lets less travel than these rules do, in words that
    /// complete "the profile NAME".
    ///
    /// A pattern that starts with `!` works against its list: in `include` it keeps files back, and
    /// in `exclude` it lets them travel.
    fn conflict_with(&self, profile: &Self) -> Option<String> {
        if let Some(pattern) = missing_from(&self.exclude, &profile.exclude).next() {
            return Some(format!("excludes {pattern:?}"));
        }
        let is_not_projects = |pattern: &&String| !self.project_patterns.contains(pattern);
        if let Some(pattern) = missing_from(&profile.include, &self.include)
            .filter(is_not_projects)
            .find(|pattern| !pattern.starts_with('!'))
        {
            return Some(format!("does not include {pattern:?}"));
        }

        let newly_kept_back = missing_from(&self.include, &profile.include);
        let no_longer_let_through =
            missing_from(&profile.exclude, &self.exclude).filter(is_not_projects);
        let pattern = newly_kept_back
            .chain(no_longer_let_through)
            .find_map(|pattern| pattern.strip_prefix('!'))?;
        Some(format!("leaves out {pattern:?}"))
    }
}

/// Those of `patterns` that `list` lacks.
fn missing_from<'a>(
    list: &'a [String],
    patterns: &'a [String],
) -> impl Iterator<Item = &'a String> {
    patterns.iter().filter(|pattern| !list.contains(pattern))
}

impl Default for SyncRules {
    fn default() -> Self {
        Self {
            include: Vec::new(),
            exclude: Vec::new(),
            history: const { NonZeroU32::new(20).unwrap() },
            max_files: 1_000_000,
            max_file_bytes: 8 << 30,
            max_bytes: 50 << 30,
            project_patterns: Vec::new(),
        }
    }
}

/// A profile's `checkpoint` table.
#[derive(Clone, Debug, Deserialize, Serialize, PartialEq)]
#[serde(default, deny_unknown_fields)]
pub struct CheckpointPolicy {
    /// How often a running turn is checkpointed. Default: 1 min.
    #[serde(with = "humantime_serde")]
    pub interval: Duration,
    /// How many checkpoints each session keeps. Default: 50.
    pub keep: usize,
}

impl Default for CheckpointPolicy {
    fn default() -> Self {
        Self {
            interval: Duration::from_mins(1),
            keep: 50,
        }
    }
}

/// The `[publish]` table.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct PublishConfig {
    /// Whether agents get the `publish` tool. Default: false.
    pub tool: bool,
    /// The name or URL of the remote to push to. Default: `origin`, or the only remote.
    pub remote: Option<String>,
    /// Whether to push signed copies of the commits, made with the user's git signing settings.
    /// Default: false.
    pub sign: bool,
    /// The program that opens the pull request. Default: `"auto"`.
    pub forge: Forge,
    /// The branch that the pull request asks to join. Default: the forge's default branch.
    pub base: Option<String>,
    /// Whether the pull request is opened as a draft. Default: false.
    pub draft: bool,
    /// How long the remote or the forge may stay silent. Default: 2 min.
    #[serde(with = "humantime_serde")]
    pub timeout: Duration,
}

impl Default for PublishConfig {
    fn default() -> Self {
        Self {
            tool: false,
            remote: None,
            sign: false,
            forge: Forge::Auto,
            base: None,
            draft: false,
            timeout: Duration::from_mins(2),
        }
    }
}

/// The program that opens pull requests.
#[derive(Clone, Copy, Debug, Default, Deserialize, PartialEq)]
#[serde(rename_all = "lowercase")]
pub enum Forge {
    /// Chosen by `github` or `gitlab` in the remote's host name.
    #[default]
    Auto,
    /// GitHub's `gh`.
    Gh,
    /// GitLab's `glab`.
    Glab,
    /// No pull request is opened.
    None,
}

#[cfg(test)]
mod tests {
    use super::*;

    fn suit(session: &str, profile: &str) -> Result<(), String> {
        let session: SyncRules = toml::from_str(session).unwrap();
        session.check_against_profile("p", &toml::from_str(profile).unwrap())
    }

    #[test]
    fn a_profile_that_lets_less_travel_than_the_session_is_refused() {
        let cases = [
            ("", "exclude = ['src']", r#"p excludes "src""#),
            ("include = ['.env']", "", r#"p does not include ".env""#),
            (
                "include = ['*']",
                "include = ['*', '!a']",
                r#"p leaves out "a""#,
            ),
            (
                "exclude = ['*', '!a']",
                "exclude = ['*']",
                r#"p leaves out "a""#,
            ),
        ];
        for (session, profile, cause) in cases {
            let refusal = suit(session, profile).unwrap_err();
            assert!(refusal.contains(cause), "{refusal}");
        }
    }

    #[test]
    fn a_profile_that_lets_as_much_travel_or_more_is_accepted() {
        let cases = [
            ("include = ['.env']", "include = ['.env']"),
            ("", "include = ['.env']"),
            ("exclude = ['src']", ""),
            ("include = ['*', '!a']", "include = ['*']"),
        ];
        for (session, profile) in cases {
            assert_eq!(suit(session, profile), Ok(()));
        }
    }
}
