//! Opening a pull request through the user's own `gh` or `glab`.

use std::io::ErrorKind;

use outrigger_protocol::control::{Commit, PublishRequest};
use outrigger_workspace::{Error as Fault, git::Run};

use super::remote::Remote;
use crate::{Error, Result, job::Job};
use gateway_config::workspace::{Forge, Publish};
use gateway_support::failpoint;

/// Within what both forges take.
const MAX_TITLE: usize = 200;
const MAX_BODY: usize = 60_000;

pub(super) struct PullRequest<'a> {
    pub settings: &'a Publish,
    pub remote: &'a Remote,
    pub branch: &'a str,
    pub request: &'a PublishRequest,
    /// Newest first.
    pub commits: &'a [Commit],
}

pub(super) enum Opened {
    /// The address of the new or already open pull request.
    At(String),
    /// With a note on why not, unless the user wants none.
    Not(Option<String>),
}

impl PullRequest<'_> {
    pub fn open(&self, job: &Job) -> Result<Opened> {
        let url = self.unaliased();
        let [_, host, _] = split_at_host(&url);
        let (program, words, [source, body, target]) = match self.settings.forge {
            Forge::Gh => GH,
            Forge::Glab => GLAB,
            Forge::Auto if host.contains("github") => GH,
            Forge::Auto if host.contains("gitlab") => GLAB,
            Forge::Auto => {
                return Ok(Opened::Not(Some(
                    "No pull request was opened: set publish.forge to \"gh\" or \"glab\" for this remote".into(),
                )));
            }
            Forge::None => return Ok(Opened::Not(None)),
        };
        let subjects = || {
            self.commits
                .iter()
                .rev()
                .map(|commit| commit.subject.as_str())
        };
        let title = Some(self.request.title.as_str())
            .filter(|title| !title.is_empty())
            .or(subjects().next())
            .unwrap_or(self.branch);
        let mut text = self.request.body.replace('\0', "");
        if text.is_empty() {
            text = subjects().map(|subject| format!("- {subject}\n")).collect();
        }
        let title = gateway_text::one_line(title, MAX_TITLE);
        let text = gateway_text::shorten(&text, MAX_BODY);
        let mut arguments = words.to_vec();
        arguments.extend([source, self.branch, "--title", &title, body, &text]);
        arguments.extend(self.settings.draft.then_some("--draft"));
        arguments.extend(self.settings.base.iter().flat_map(|base| [target, base]));
        if url.contains(':') && !host.is_empty() {
            arguments.extend(["--repo", &url]);
            // Left to itself, glab looks for the branch in any fork among the checkout's remotes.
            if program == "glab" {
                arguments.extend(["--head", &url]);
            }
        }
        failpoint!("publish.pull_request.before");
        let said = match self.remote.network.program(program, &arguments, job) {
            Ok(Some(said)) => said,
            Ok(None) if self.settings.forge == Forge::Auto => {
                return Ok(Opened::Not(Some(format!(
                    "No pull request was opened, because {program} is not installed"
                ))));
            }
            Ok(None) => {
                return Err(Fault::Spawn {
                    program: program.into(),
                    source: ErrorKind::NotFound.into(),
                }
                .into());
            }
            Err(Error::Engine(Fault::Command { message, .. }))
                if message.contains("already exists") =>
            {
                message
            }
            Err(error) => return Err(error),
        };
        failpoint!("publish.pull_request.after");
        let address = said
            .split_whitespace()
            .rfind(|word| word.starts_with("https://") || word.starts_with("http://"));
        Ok(match address {
            Some(address) => Opened::At(address.into()),
            None => Opened::Not(Some(format!(
                "{program} said: {}",
                gateway_text::one_line(&said, MAX_TITLE)
            ))),
        })
    }

    /// The URL with the forge's own name for an SSH alias, which people use to keep two accounts apart.
    fn unaliased(&self) -> String {
        let [before, host, after] = split_at_host(&self.remote.url);
        let by_ssh = self.remote.url.starts_with("ssh://") || !self.remote.url.contains("://");
        let options = (by_ssh && !host.is_empty()).then(|| {
            Run::new("ssh", &self.remote.network.folder)
                .args(["-G", "--", host])
                .text()
        });
        let options = options.and_then(Result::ok).unwrap_or_default();
        match options
            .lines()
            .find_map(|line| line.strip_prefix("hostname "))
        {
            Some("github.com" | "ssh.github.com") => [before, "github.com", after].concat(),
            Some("gitlab.com" | "altssh.gitlab.com") => [before, "gitlab.com", after].concat(),
            _ => self.remote.url.clone(),
        }
    }
}

/// What precedes the host, the host, and what follows it. The host is empty for a whole path.
fn split_at_host(url: &str) -> [&str; 3] {
    let scheme = url.find("://").map_or(0, |at| at + "://".len());
    let authority = url[scheme..].split('/').next().unwrap_or_default();
    let (before, rest) = url.split_at(scheme + authority.rfind('@').map_or(0, |at| at + 1));
    let (host, after) = rest.split_at(rest.find([':', '/']).unwrap_or(rest.len()));
    [before, host, after]
}

/// A program, its subcommand, and its options for the source branch, the body and the target branch.
type Dialect = (&'static str, &'static [&'static str], [&'static str; 3]);
const GH: Dialect = ("gh", &["pr", "create"], ["--head", "--body", "--base"]);
const GLAB: Dialect = (
    "glab",
    &["mr", "create", "--yes"],
    ["--source-branch", "--description", "--target-branch"],
);

/// The text without the user and password of any HTTP URL in it, and without the password of any other.
pub(super) fn without_credentials(text: &str) -> String {
    let clean = |word: &str| {
        let (scheme, rest) = word.split_once("://")?;
        let (user, _) = rest.split('/').next()?.rsplit_once('@')?;
        (scheme.contains("http") || user.contains(':'))
            .then(|| format!("{scheme}://{}", &rest[user.len() + 1..]))
    };
    text.split_inclusive(char::is_whitespace)
        .map(|word| clean(word).unwrap_or_else(|| word.into()))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_host_is_found_in_each_form_of_url() {
        let urls = [
            "git@work:o/r.git",
            "ssh://git@example.com:22/r",
            "https://example.com/a@b",
            "/srv/r",
        ];
        assert_eq!(
            urls.map(|url| split_at_host(url)[1]),
            ["work", "example.com", "example.com", ""]
        );
    }

    #[test]
    fn a_token_in_a_url_is_never_shown() {
        let said = "no 'https://me:t@k@example.com/a@b' nor https://token@example.com, but ssh://git@example.com/x";
        let shown =
            "no 'https://example.com/a@b' nor https://example.com, but ssh://git@example.com/x";
        assert_eq!(without_credentials(said), shown);
    }
}
