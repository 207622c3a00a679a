//! Commits beside the session branch: the agent's stash and its other branches. They move by id, without their names.

use bstr::ByteSlice;
use outrigger_protocol::workspace::{Ref, RepositoryReport};
use outrigger_workspace::{
    git::{ASIDE, Git, Standing},
    secret,
    server::MAX_TIPS,
};

use super::{Result, adopt::KEPT, work::Work};

pub(super) struct Aside {
    pub id: String,
    subject: String,
    /// A local stash can hold untracked files, and those that look like secrets do not travel.
    stays_home: bool,
}

/// The commits that came from boxes.
pub(super) fn ids(standing: &Standing) -> Vec<String> {
    standing
        .refs
        .iter()
        .filter(|own| own.name.starts_with(ASIDE))
        .map(|own| own.id.clone())
        .collect()
}

impl Aside {
    /// The ref that a box gets, if it gets one.
    pub fn into_ref(self) -> Option<Ref> {
        (!self.stays_home).then(|| Ref {
            name: format!("{ASIDE}{}", self.id),
            id: self.id,
        })
    }

    pub fn describe(&self) -> String {
        let place = if self.stays_home {
            "(holds a secret, so it is only on the Gateway) "
        } else {
            ""
        };
        format!("{:.12} {place}{}", self.id, self.subject)
    }
}

impl Work {
    /// Those of every repository, each as its id and subject.
    pub fn describe_aside(&self) -> Result<Vec<String>> {
        let mut lines = Vec::new();
        for (number, standing) in self.standings()?.iter().enumerate() {
            lines.extend(self.aside(number, standing)?.iter().map(Aside::describe));
        }
        Ok(lines)
    }

    /// The newest that the head lacks, the stash first. Where there are none, no process runs.
    pub fn aside(&self, number: usize, standing: &Standing) -> Result<Vec<Aside>> {
        let git = &self.repositories[number].git;
        let has = |prefix| {
            standing
                .refs
                .iter()
                .any(|own| own.name.starts_with(prefix) && own.id != standing.head)
        };
        let mut stashed = String::new();
        let mut branches = String::new();
        if has("refs/stash") {
            stashed = git
                .command("log -g --format=%H%x00%P%x00%s refs/stash --")
                .text()?;
        }
        if has("refs/heads/") || has(ASIDE) {
            let unmerged =
                (!standing.head.is_empty()).then(|| format!("--no-merged={}", standing.head));
            let list = git.command(
                "for-each-ref --sort=-committerdate --format=%(objectname)%00%00%(subject)",
            );
            branches = list.args(unmerged).args(["refs/heads", ASIDE]).text()?;
        }
        let mut aside: Vec<Aside> = Vec::new();
        for line in stashed.lines().chain(branches.lines()) {
            let [id, parents, subject] = Vec::from_iter(line.splitn(3, '\0'))[..] else {
                continue;
            };
            if aside.len() < MAX_TIPS && aside.iter().all(|known| known.id != id) {
                let stays_home = parents
                    .split(' ')
                    .nth(2)
                    .map_or(Ok(false), |untracked| has_secret(git, untracked))?;
                aside.push(Aside {
                    id: id.into(),
                    subject: subject.into(),
                    stays_home,
                });
            }
        }
        Ok(aside)
    }

    /// The tips that need no new ref: those from boxes, and the anchor's own, which a box names once it has them.
    pub fn known_tips(
        &self,
        number: usize,
        standing: &Standing,
        report: &RepositoryReport,
    ) -> Result<Vec<String>> {
        let mut known = ids(standing);
        if report.tips.iter().any(|tip| !known.contains(tip)) {
            // Adoption moves the session branch, so that holds nothing.
            let branch = format!("refs/heads/{}", self.setup.origins[number].seed.branch);
            let lasts = |id: &String| {
                !standing
                    .refs
                    .iter()
                    .any(|own| own.name == branch && own.id == *id)
            };
            known.extend(
                self.aside(number, standing)?
                    .into_iter()
                    .map(|own| own.id)
                    .filter(lasts),
            );
        }
        Ok(known)
    }

    /// Stops counting a commit as work, since its box has merged or dropped it. A ref still keeps it.
    pub fn let_go(&self, number: usize, id: &str) -> Result<()> {
        self.keep_commit(number, KEPT, id)?;
        self.repositories[number]
            .git
            .command("update-ref -d")
            .arg(format!("{ASIDE}{id}"))
            .output()?;
        Ok(())
    }
}

fn has_secret(git: &Git, commit: &str) -> Result<bool> {
    let names = git
        .command("ls-tree -r -z --name-only")
        .arg(commit)
        .output()?;
    let search = || {
        git.command("grep --quiet --fixed-strings")
            .args(["PRIVATE KEY", commit])
            .answer()
    };
    Ok(names.split_str("\0").any(secret::by_name) || search()?.is_some())
}
