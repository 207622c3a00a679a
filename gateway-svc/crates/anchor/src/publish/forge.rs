//! Opening a pull request through the user's own `gh` or `glab`.

use std::io::ErrorKind;

use gateway_config::workspace::{Forge, PublishConfig};
use gateway_support::failpoint;
use outrigger_protocol::control::{Commit, PublishRequest};
use outrigger_workspace::{Error as EngineError, git::Subprocess};

use super::{remote::GitRemote, url::SplitUrl};
use crate::{Error, Result, job::AnchorJob};

/// The longest title and body, in characters. Both forges take this much.
const MAX_TITLE: usize = 200;
const MAX_BODY: usize = 60_000;

/// How one forge's program is asked for a pull request.
#[derive(PartialEq)]
struct ForgeProgram {
    name: &'static str,
    subcommand: &'static [&'static str],
    source_branch_option: &'static str,
    target_branch_option: &'static str,
    body_option: &'static str,
}

const GH: ForgeProgram = ForgeProgram {
    name: "gh",
    subcommand: &["pr", "create"],
    source_branch_option: "--head",
    target_branch_option: "--base",
    body_option: "--body",
};
const GLAB: ForgeProgram = ForgeProgram {
    name: "glab",
    subcommand: &["mr", "create", "--yes"],
    source_branch_option: "--source-branch",
    target_branch_option: "--target-branch",
    body_option: "--description",
};

/// A pull request for a branch that has been pushed.
pub struct PullRequest<'a> {
    pub settings: &'a PublishConfig,
    pub remote: &'a GitRemote,
    pub branch: &'a str,
    pub request: &'a PublishRequest,
    /// The session's commits, newest first.
    pub commits: &'a [Commit],
}

pub enum PullRequestOutcome {
    /// The pull request at this address is new, or was open already.
    Open { address: String },
    /// None was opened, and the user is told this.
    Skipped { note: String },
    /// The user wants no pull requests.
    Unwanted,
}

impl PullRequest<'_> {
    pub fn open(&self, job: &AnchorJob) -> Result<PullRequestOutcome> {
        let url = self.url_without_alias();
        let host = SplitUrl::new(&url).host;
        let program = match self.settings.forge {
            Forge::Gh => &GH,
            Forge::Glab => &GLAB,
            Forge::Auto if host.contains("github") => &GH,
            Forge::Auto if host.contains("gitlab") => &GLAB,
            Forge::Auto => {
                let note = "No pull request was opened: set publish.forge to \"gh\" or \"glab\" \
                            for this remote";
                return Ok(PullRequestOutcome::Skipped { note: note.into() });
            }
            Forge::None => return Ok(PullRequestOutcome::Unwanted),
        };

        failpoint!("publish.pull_request.before");
        let Some(said) = self.run(program, &url, job)? else {
            return self.without_program(program);
        };
        failpoint!("publish.pull_request.after");

        let address = said
            .split_whitespace()
            .rfind(|word| word.starts_with("https://") || word.starts_with("http://"));
        Ok(match address {
            Some(address) => PullRequestOutcome::Open {
                address: address.into(),
            },
            None => PullRequestOutcome::Skipped {
                note: format!(
                    "{} said: {}",
                    program.name,
                    gateway_text::one_line(&said, MAX_TITLE)
                ),
            },
        })
    }

    /// Gives what the program said, or `None` if it is not installed.
    fn run(&self, program: &ForgeProgram, url: &str, job: &AnchorJob) -> Result<Option<String>> {
        let title = gateway_text::one_line(self.title(), MAX_TITLE);
        let body = self.body();
        let body = gateway_text::shorten(&body, MAX_BODY);

        let mut arguments = program.subcommand.to_vec();
        arguments.extend([program.source_branch_option, self.branch]);
        arguments.extend(["--title", &title, program.body_option, &body]);
        if self.settings.draft {
            arguments.push("--draft");
        }
        if let Some(base) = &self.settings.base {
            arguments.extend([program.target_branch_option, base]);
        }
        if url.contains(':') && !SplitUrl::new(url).host.is_empty() {
            arguments.extend(["--repo", url]);
            // Left to itself, glab looks for the branch in any fork among the checkout's remotes.
            if *program == GLAB {
                arguments.extend(["--head", url]);
            }
        }

        match self.remote.network.program(program.name, &arguments, job) {
            // That message has the address of the open pull request.
            Err(Error::Engine(EngineError::Command { message, .. }))
                if message.contains("already exists") =>
            {
                Ok(Some(message))
            }
            said => said,
        }
    }

    /// A missing program is an error only if the user has asked for it by name.
    fn without_program(&self, program: &ForgeProgram) -> Result<PullRequestOutcome> {
        if self.settings.forge == Forge::Auto {
            let note = format!(
                "No pull request was opened, because {} is not installed",
                program.name
            );
            return Ok(PullRequestOutcome::Skipped { note });
        }
        Err(Error::Engine(EngineError::Spawn {
            program: program.name.into(),
            source: ErrorKind::NotFound.into(),
        }))
    }

    /// The requested title, or else the subject of the first commit.
    fn title(&self) -> &str {
        if !self.request.title.is_empty() {
            return &self.request.title;
        }
        self.commits
            .last()
            .map_or(self.branch, |first| &first.subject)
    }

    /// The requested body, or else a list of the commits' subjects.
    fn body(&self) -> String {
        let requested = self.request.body.replace('\0', "");
        if !requested.is_empty() {
            return requested;
        }
        self.commits
            .iter()
            .rev()
            .map(|commit| format!("- {}\n", commit.subject))
            .collect()
    }

    /// The remote's URL with the forge's own name in place of an SSH alias. People use such aliases
    /// to keep two accounts apart.
    fn url_without_alias(&self) -> String {
        let url = &self.remote.url;
        let split = SplitUrl::new(url);
        let is_ssh = url.starts_with("ssh://") || !url.contains("://");
        if !is_ssh || split.host.is_empty() {
            return url.clone();
        }

        let ask =
            Subprocess::new("ssh", &self.remote.network.folder).args(["-G", "--", split.host]);
        let options = ask.text().unwrap_or_default();
        match options
            .lines()
            .find_map(|line| line.strip_prefix("hostname "))
        {
            Some("github.com" | "ssh.github.com") => split.with_host("github.com"),
            Some("gitlab.com" | "altssh.gitlab.com") => split.with_host("gitlab.com"),
            _ => url.clone(),
        }
    }
}
