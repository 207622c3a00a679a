//! Commits beside the session branch: the agent's stash and its other branches. They move by id, without their names.

use outrigger_protocol::workspace::Ref;
use outrigger_workspace::{git::Standing, server::MAX_TIPS};

use super::{Result, work::Work};

/// Where a repository keeps those that came from the other side.
pub(super) const REFS: &str = "refs/outrigger/aside";

pub(super) struct Aside {
    pub id: String,
    pub subject: String,
}

impl Aside {
    pub fn into_ref(self) -> Ref {
        Ref { name: format!("{REFS}/{}", self.id), id: self.id }
    }
}

impl Work {
    /// Those of every repository, each as its id and subject.
    pub fn describe_aside(&self) -> Result<Vec<String>> {
        let mut lines = Vec::new();
        for (number, standing) in self.standings()?.iter().enumerate() {
            lines.extend(self.aside(number, standing)?.iter().map(|it| format!("{:.12} {}", it.id, it.subject)));
        }
        Ok(lines)
    }

    /// The newest that the head lacks, the stash first. Where there are none, no process runs.
    pub fn aside(&self, number: usize, standing: &Standing) -> Result<Vec<Aside>> {
        let git = &self.repositories[number].git;
        let has = |prefix| standing.refs.iter().any(|own| own.name.starts_with(prefix) && own.id != standing.head);
        let mut listed = String::new();
        if has("refs/stash") {
            listed = git.command("log -g").args(["--format=%H %s", "refs/stash", "--"]).text()? + "\n";
        }
        if has("refs/heads/") || has(REFS) {
            let unmerged = (!standing.head.is_empty()).then(|| format!("--no-merged={}", standing.head));
            let list = git.command("for-each-ref --sort=-committerdate").args(unmerged);
            listed += &list.args(["--format=%(objectname) %(subject)", "refs/heads", REFS]).text()?;
        }
        let mut aside: Vec<Aside> = Vec::new();
        for (id, subject) in listed.lines().map(|line| line.split_once(' ').unwrap_or((line, ""))) {
            if !id.is_empty() && aside.len() < MAX_TIPS && aside.iter().all(|known| known.id != id) {
                aside.push(Aside { id: id.into(), subject: subject.into() });
            }
        }
        Ok(aside)
    }
}
