//! Handing a child session's work to its parent, without touching the files that the parent is working on.

use std::{collections::HashSet, fs, io::Write};

use outrigger_protocol::control::DiffRequest;
use outrigger_workspace::{
    At, Change, Root, Snapshot, UNWATCHED,
    git::{Repository, lfs},
    path,
    piece::Located,
    write::{Surprise, Writer},
};

use super::{
    Result,
    aside::Aside,
    export,
    job::Job,
    record::Setup,
    work::{Place, Work},
};
use gateway_support::clock;

/// The refs that go to a box along with the session branch.
pub(super) const REFS: &str = "refs/outrigger/children/";
/// Where a plain folder gets its children's patches. It is no part of the session's changes.
pub(super) const FOLDER: &[u8] = b".outrigger-children";
/// In the child's own repository.
const UNCOMMITTED: &str = "refs/outrigger/uncommitted";

impl Work {
    /// Needs no lock on the parent, since it only adds objects, refs and files that nothing else writes.
    pub fn hand_to(&self, parent: &Place, setup: &Setup, job: &Job) -> Result<String> {
        let name = &self.setup.name;
        let mut words = Vec::from_iter(self.ledger.diverged.as_ref().map(|_| {
            format!(
                "The latest work of {name} does not build on what it was given, and is held back until the user runs \
                `gateway-svc resolve {name} --take box`."
            )
        }));
        let aside = self
            .standings()?
            .first()
            .map_or(Ok(Vec::new()), |standing| self.aside(0, standing))?;
        if self.work_done().next().is_none() && self.range().is_none() && aside.is_empty() {
            return Ok(words
                .pop()
                .unwrap_or_else(|| format!("{name} changed no files.")));
        }
        let late = "If that is not there, this session is on a box and gets it when it next moves";
        let (Some(branch), Some(theirs)) = (
            self.setup.branch(),
            parent.repositories(&setup.rules).into_iter().next(),
        ) else {
            let patch = self.hand_patch(parent, job)?;
            words.push(format!(
                "The changes of {name} are in {patch}; `git apply {patch}` in the workspace root takes them in. {late}."
            ));
            return Ok(words.join(" "));
        };
        let ours = &self.repositories[0];
        let prefix = format!(
            "{REFS}{}",
            branch.strip_prefix("outrigger/").unwrap_or(branch)
        );
        let head = self.ledger.baseline.head();
        let mut tips = Vec::new();
        if let Some(head) = self.range().and(head) {
            tips.push((format!("{prefix}/commits"), head.to_owned()));
            words.push(format!(
                "The commits of {name} are on {prefix}/commits; `git merge` or `git cherry-pick` takes them in."
            ));
        }
        if let Some(commit) = self.commit_the_rest()? {
            tips.push((format!("{prefix}/uncommitted"), commit));
            words.push(format!("The uncommitted work of {name} is the commit {prefix}/uncommitted; with your own changes staged, `git cherry-pick --no-commit` takes it in."));
        }
        if !aside.is_empty() {
            tips.extend(
                aside
                    .into_iter()
                    .filter_map(Aside::into_ref)
                    .map(|it| (format!("{prefix}/aside/{}", it.id), it.id)),
            );
            words
                .push(format!("Commits that {name} left on other branches or in its stash are under {prefix}/aside/."));
        }
        let known = Vec::from_iter(self.setup.base.head().map(String::from));
        ours.pack(
            &Repository::wanting(tips.iter().map(|(_, id)| id), &known),
            &theirs.dir.join("objects/pack"),
            None,
        )?;
        export::share_lfs(&ours.dir, &theirs.dir, lfs::objects(&ours.dir))?;
        for (name, id) in &tips {
            theirs.git.command("update-ref").args([name, id]).output()?;
        }
        if self
            .work_done()
            .any(|change| self.is_in_submodule(change.path))
        {
            words.push(format!("Its changes inside submodules are not among these; the user can take them with `gateway-svc apply {name}`."));
        }
        Ok(format!("{} {late}.", words.join(" ")))
    }

    /// Commits what is uncommitted, under a ref of its own. Between it and the head is a commit of what the parent had
    /// not committed, so that it shows only the child's changes.
    fn commit_the_rest(&self) -> Result<Option<String>> {
        let start = self.setup.base.head().unwrap_or_default();
        let head = self.ledger.baseline.head();
        let committed = self
            .range()
            .and(head)
            .map_or(Ok(Vec::new()), |head| self.committed(start, head))?;
        let committed: HashSet<&[u8]> = committed.iter().map(|it| &it.path[..]).collect();
        let mut changes: Vec<_> = self.work_done().collect();
        changes.retain(|change| {
            !committed.contains(change.path) && !self.is_in_submodule(change.path)
        });
        let before: Vec<_> = changes
            .iter()
            .map(|change| Change {
                to: change.from,
                ..*change
            })
            .collect();
        changes.extend(
            self.uncommitted()?
                .into_iter()
                .filter(|change| committed.contains(change.path)),
        );
        if changes.is_empty() {
            return Ok(None);
        }
        let git = &self.repositories[0].git;
        let in_lfs = self.in_lfs(&changes)?;
        git.command("fast-import --quiet --force")
            .feed_with(|stream| {
                stream
                    .write_all(format!("reset {UNCOMMITTED}\n").as_bytes())
                    .at("write to", "git")?;
                self.import_commit(stream, "The start of", head, &before, &in_lfs)?;
                self.import_commit(stream, "Uncommitted work of", None, &changes, &in_lfs)
            })?;
        Ok(Some(git.command("rev-parse").arg(UNCOMMITTED).text()?))
    }

    /// Without a `parent`, it follows the one before.
    fn import_commit(
        &self,
        stream: &mut dyn Write,
        title: &str,
        parent: Option<&str>,
        changes: &[Change<'_>],
        in_lfs: &[Vec<u8>],
    ) -> outrigger_workspace::Result<()> {
        let dir = &self.repositories[0].dir;
        let put = |stream: &mut dyn Write, text: String| {
            stream.write_all(text.as_bytes()).at("write to", "git")
        };
        let message = format!("{title} {}\n", self.setup.name);
        let now = clock::now() / 1000;
        let from = parent
            .map(|parent| format!("from {parent}\n"))
            .unwrap_or_default();
        let committer = format!("committer Outrigger <outrigger@localhost> {now} +0000");
        put(
            stream,
            format!(
                "commit {UNCOMMITTED}\n{committer}\ndata {}\n{message}{from}",
                message.len()
            ),
        )?;
        for change in changes.iter().filter(|change| change.to.is_none()) {
            put(stream, format!("D {}\n", path::quote(change.path)))?;
        }
        for (path, item) in changes
            .iter()
            .filter_map(|change| Some((change.path, change.to?)))
        {
            if item.kind.is_file() && in_lfs.iter().any(|own| own == path) {
                let mut copy = tempfile::tempfile_in(dir).at("write in", dir)?;
                item.content.copy(self, &mut copy, "an LFS object")?;
                let mut pointer = Vec::new();
                std::io::Seek::rewind(&mut copy)
                    .and_then(|()| lfs::clean(dir, copy, &mut pointer))
                    .at("write", "an LFS object")?;
                put(
                    stream,
                    format!(
                        "M 100644 inline {}\ndata {}\n",
                        path::quote(path),
                        pointer.len()
                    ),
                )?;
                stream.write_all(&pointer).at("write to", "git")?;
            } else {
                self.import_file(stream, path, item, u64::MAX)?;
            }
        }
        Ok(())
    }

    /// The paths that the staged attributes give to LFS.
    fn in_lfs(&self, changes: &[Change<'_>]) -> Result<Vec<Vec<u8>>> {
        if !self.setup.origins[0].seed.lfs {
            return Ok(Vec::new());
        }
        let paths: Vec<u8> = changes
            .iter()
            .flat_map(|change| [change.path, b"\0"].concat())
            .collect();
        let said = self.repositories[0]
            .git
            .command("check-attr --cached --stdin -z filter")
            .feed(&paths)?;
        let fields: Vec<&[u8]> = said.split(|&byte| byte == 0).collect();
        Ok(fields
            .as_chunks()
            .0
            .iter()
            .filter(|[_, _, filter]| *filter == b"lfs")
            .map(|[path, _, _]| path.to_vec())
            .collect())
    }

    /// Writes the changes as a patch into a plain parent, and gives its path there.
    fn hand_patch(&self, parent: &Place, job: &Job) -> Result<String> {
        let scratch = self.place.scratch()?;
        let file = scratch.path().join("patch");
        let mut source = Located::default();
        let mut patch = self.diff(
            &DiffRequest {
                binary: true,
                ..DiffRequest::default()
            },
            job,
        )?;
        fs::File::create(&file)
            .and_then(|mut file| std::io::copy(&mut patch, &mut file))
            .at("write", &file)?;
        let content = source.add_file(&file)?;
        let path = path::join(FOLDER, format!("{}.patch", self.place.session).as_bytes());
        let item = outrigger_workspace::Item {
            kind: outrigger_workspace::Kind::File,
            content: outrigger_workspace::Content(&content),
        };
        let root = &Root::open(&parent.tree)?;
        let seen = &Snapshot::default();
        let writer = Writer {
            root,
            seen,
            source: &source,
            surprise: Surprise::Overwrite,
            tick: UNWATCHED,
        };
        writer
            .write(&[Change {
                path: &path,
                from: None,
                to: Some(item),
            }])?
            .whole()?;
        Ok(path::show(&path))
    }
}
