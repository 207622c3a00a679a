//! What a box sends besides working files: commits, an index, LFS objects, and paths that the anchor refuses.
//!
//! A pack stays in a folder of its own until git has checked every object in it. Only commit ids are taken from a box,
//! never names. What fails a check is archived as plain files, where nothing reads or runs it.

use std::{fs, io::Write, path::Path};

use bstr::ByteSlice;
use outrigger_protocol::workspace::{File, RepositoryReport, RepositoryState};
use outrigger_workspace::{
    At, Content, Error as Fault, Item, Kind, Manifest,
    git::{ASIDE, PENDING, Repository, Standing, is_id, lfs},
    path,
    server::MAX_TIPS,
    store::flush_folder,
    write::tag,
};

use super::{Error, Result, adopt::KEPT, error::brief, job::Job, record::Ledger, work::Work};
use gateway_store::workspaces::Update;

/// The largest tree, commit or delta that git may hold in memory. Large files are streamed.
const MAX_ALLOCATION: u64 = 256 << 20;
const MAX_MEMORY: u64 = 2 << 30;
/// Objects in one pack, beyond four for each file of the limit.
const SPARE_OBJECTS: u64 = 100_000;
/// What an object takes in a pack's index, at most.
const INDEX_ROW: u64 = 48;
/// What a file takes on disk at the least.
pub(super) const BLOCK: u64 = 4096;

/// What became of one of a box's repositories.
pub(super) enum Taken {
    /// Everything that this needs is now here.
    At(Standing),
    Nothing,
    Refused,
}

impl Work {
    /// `known` lists the tips that need no new ref.
    pub fn take_repository(
        &mut self,
        number: usize,
        report: &RepositoryReport,
        known: &[String],
        job: &Job,
    ) -> Result<Taken> {
        let Some(state) = &report.state else {
            self.notices
                .push("The box's git repository is gone, so only files come back".into());
            return Ok(Taken::Nothing);
        };
        if report.has_worktrees {
            self.notices.push("The agent made a linked git worktree. Its commits are kept, but files that are ignored or outside the workspace are not".into());
        }
        let mut added = 0;
        let taken = self.take_objects(number, state, report, known, &mut added);
        let ledger = Ledger {
            extra_bytes: self.ledger.extra_bytes + added,
            ..self.ledger.clone()
        };
        self.commit("workspace.objects", ledger, Update::default(), job)?;
        match taken {
            Err(Error::Engine(fault @ (Fault::Malformed(_) | Fault::Command { .. }))) => {
                let why = brief(&gateway_text::chain(&fault));
                self.notices.push(if report.tips.is_empty() {
                    format!("The box's commits were refused, so its files come back as uncommitted work: {why}")
                } else {
                    format!("The box's other branches and its stash were refused: {why}")
                });
                let name = &b"the refused pack"[..];
                let pack = Manifest::from_iter([(
                    name,
                    Item {
                        kind: Kind::File,
                        content: Content(&report.pack),
                    },
                )]);
                let refused =
                    (!report.pack.is_empty()).then(|| (name.to_vec(), "git's checks failed"));
                self.archive(&pack, refused.as_slice(), job)
                    .map(|_| Taken::Refused)
            }
            taken => Ok(taken?.map_or(Taken::Nothing, Taken::At)),
        }
    }

    /// Archives the bundles of submodules that were added on the box. Tells whether there was room.
    pub fn take_bundles(&mut self, bundles: &[File], job: &Job) -> Result<bool> {
        let mut fits = true;
        for File { name, content } in bundles {
            let refused = [(
                gateway_text::one_line(name, path::MAX_PATH).into_bytes(),
                "a new submodule's commits, as a git bundle",
            )];
            let item = Item {
                kind: Kind::File,
                content: Content(content),
            };
            fits &= self.archive(
                &Manifest::from_iter([(&refused[0].0[..], item)]),
                &refused,
                job,
            )?;
        }
        Ok(fits)
    }

    /// Counts in `added` the bytes that stay on disk, even if it then fails.
    fn take_objects(
        &mut self,
        number: usize,
        state: &RepositoryState,
        report: &RepositoryReport,
        known: &[String],
        added: &mut u64,
    ) -> Result<Option<Standing>> {
        for object in &report.lfs {
            self.take_lfs(&self.repositories[number], object)?;
            *added += Content(&object.content).size() + BLOCK;
        }
        let new_tips = || report.tips.iter().filter(|tip| !known.contains(tip));
        if *state == self.ledger.baseline.repositories[number] && new_tips().next().is_none() {
            return Ok(None);
        }
        let repository = &self.repositories[number];
        let index = self.index(number, &state.index)?;
        let standing = Standing {
            head: state.head.clone(),
            pending: state.pending.clone(),
            index,
            refs: Vec::new(),
        };
        let commits: Vec<&String> = standing.commits().chain(&report.tips).collect();
        let named = commits.len() <= 2 * MAX_TIPS
            && state
                .pending
                .iter()
                .all(|own| PENDING.contains(&own.name.as_str()));
        ensure(
            named && commits.iter().all(|id| is_id(id)),
            "the list of commits",
        )?;
        if !report.pack.is_empty() {
            *added += self.take_pack(repository, Content(&report.pack))?;
        }
        ensure(self.has_commits(number, commits)?, "a commit id")?;
        ensure(self.has_staged(number, &standing)?, "the index")?;

        let mut aside = Vec::new();
        for tip in new_tips() {
            let is_merged = self.descends(number, tip, &standing.head)?;
            let name = self.keep_commit(number, if is_merged { KEPT } else { ASIDE }, tip)?;
            *added += BLOCK;
            aside.extend((!is_merged).then_some(name));
        }
        let notice = |refs| {
            format!(
                "Commits on the box's other branches or in its stash are kept in the anchor as {refs}"
            )
        };
        self.notices.extend(path::list(aside).map(notice));
        Ok(Some(standing))
    }

    pub fn has_commits<'a>(
        &self,
        number: usize,
        commits: impl IntoIterator<Item = &'a String>,
    ) -> Result<bool> {
        let commits = Vec::from_iter(commits);
        Ok(self.repositories[number]
            .having("commit", &commits)?
            .iter()
            .eq(commits))
    }

    /// Whether the repository has the files that an index stages differently from the baseline's.
    pub fn has_staged(&self, number: usize, standing: &Standing) -> Result<bool> {
        let before = self.baseline.standings[number].index.table();
        let staged = standing.index.stages().filter(|(name, stage)| {
            !stage.is_gitlink() && before.get(name) != standing.index.table().get(name)
        });
        let staged: Vec<String> = staged.map(|(_, stage)| hex::encode(stage.id)).collect();
        Ok(self.repositories[number].having("blob", &staged)? == staged)
    }

    /// Gives the bytes that the repository has grown by.
    fn take_pack(&self, repository: &Repository, pack: Content<'_>) -> Result<u64> {
        let (rules, source): (_, &dyn outrigger_workspace::Source) = (&self.setup.rules, self);
        let start = pack
            .pieces()
            .next()
            .map(|piece| source.need(&piece))
            .transpose()?
            .unwrap_or_default();
        let count = start
            .get(8..)
            .and_then(<[u8]>::first_chunk)
            .map(|count| u64::from(u32::from_be_bytes(*count)));
        ensure(
            count.is_some_and(|count| count <= 4 * rules.max_files + SPARE_OBJECTS),
            "the pack's header",
        )?;

        let scratch = self.place.scratch()?;
        let objects = repository.dir.join("objects");
        let quarantine = scratch.path();
        fs::create_dir(quarantine.join("pack")).at("create", quarantine)?;
        let git = |words| {
            repository
                .git
                .command(words)
                .env("GIT_OBJECT_DIRECTORY", quarantine)
                .memory(MAX_ALLOCATION, MAX_MEMORY)
        };
        let check = git(
            "-c core.bigFileThreshold=32m -c pack.writeReverseIndex=false index-pack --strict --stdin --threads=1",
        );
        let check = check.env(
            "GIT_ALTERNATE_OBJECT_DIRECTORIES",
            path::quote(path::bytes(&objects)),
        );
        let said = check.feed_with(|stdin| pack.copy(source, stdin, "git"))?;
        let name = said
            .trim_ascii_end()
            .strip_prefix(b"pack\t")
            .and_then(|name| name.to_str().ok())
            .filter(|name| is_id(name));
        let name = name.ok_or(Fault::Malformed("the pack's ending"))?;

        let sizes =
            git("cat-file --buffer --unordered --batch-all-objects --batch-check=%(objectsize)")
                .text()?;
        let sizes = || sizes.lines().map(|size| size.parse().unwrap_or(u64::MAX));
        // Trees and commits have to fit, however small a limit the profile puts on files.
        let fits = sizes().all(|size| size <= rules.max_file_bytes.max(MAX_ALLOCATION));
        ensure(
            fits && sizes().fold(0, u64::saturating_add) <= self.extra_room(),
            "the pack, which unpacks to more than the limits,",
        )?;
        let is_new = !objects.join(format!("pack/pack-{name}.idx")).exists();
        for file in ["pack", "idx"].map(|ending| format!("pack/pack-{name}.{ending}")) {
            fs::rename(quarantine.join(&file), objects.join(&file))
                .at("write", objects.join(&file))?;
        }
        flush_folder(&objects.join("pack"))?;
        Ok(if is_new {
            pack.size() + INDEX_ROW * count.unwrap_or_default() + BLOCK
        } else {
            0
        })
    }

    fn take_lfs(&self, repository: &Repository, object: &File) -> Result<()> {
        ensure(lfs::is_object_id(&object.name), "an LFS object's id")?;
        Ok(repository.put_with(lfs::object_path(&object.name), |file| {
            let mut naming = lfs::Naming::new(file);
            Content(&object.content).copy(self, &mut naming, "an LFS object")?;
            ensure(naming.id() == object.name, "an LFS object")
        })?)
    }

    /// Keeps the content of refused paths as plain files with names of our own, beside a list of what they were.
    /// Tells whether there was room for all of it.
    pub fn archive(
        &mut self,
        manifest: &Manifest,
        refused: &[(Vec<u8>, impl AsRef<str>)],
        job: &Job,
    ) -> Result<bool> {
        let folder = self.place.folder.join("refused");
        let mut added = 0;
        let mut list = String::new();
        let mut fits = true;
        for (path, why) in refused {
            let Some(item) = manifest.get(path).filter(|item| item.kind.has_content()) else {
                continue;
            };
            let name = tag(&[path, item.content.0].concat());
            if fs::metadata(folder.join(&name)).is_ok_and(|file| file.len() == item.content.size())
            {
                continue;
            }
            if !self.has_extra_room(added + item.content.size() + BLOCK) {
                fits = false;
                continue;
            }
            added += item.content.size() + BLOCK;
            let mut file = fs::create_dir_all(&folder)
                .and_then(|()| fs::File::create(folder.join(&name)))
                .at("write", &folder)?;
            item.content.copy(self, &mut file, &folder)?;
            list += &format!("{name}\t{}\t{}\n", path::show(path), why.as_ref());
        }
        if !list.is_empty() {
            append_and_flush(&folder.join("index.txt"), &list).at("write", &folder)?;
            let ledger = Ledger {
                extra_bytes: self.ledger.extra_bytes + added,
                ..self.ledger.clone()
            };
            self.commit("workspace.archive", ledger, Update::default(), job)?;
        }
        // A refused folder stands for everything in it.
        let is_refused = |path: &[u8]| {
            refused
                .binary_search_by(|(own, _)| own[..].cmp(path))
                .is_ok()
        };
        let tops: Vec<_> = refused
            .iter()
            .filter(|(path, _)| !path::ancestors(path).next().is_some_and(is_refused))
            .collect();
        if let (Some((_, why)), Some(paths)) =
            (tops.first(), path::list(tops.iter().map(|(path, _)| path)))
        {
            let why = why.as_ref();
            let folder = folder.display();
            self.notices.push(format!(
                "Refused from the box: {paths} ({why}). The content is kept in {folder}; see index.txt there"
            ));
        }
        Ok(fits)
    }
}

/// Flushes the whole file system, which covers any number of archived files. Archiving is rare.
fn append_and_flush(path: &Path, text: &str) -> std::io::Result<()> {
    let mut file = fs::File::options().create(true).append(true).open(path)?;
    file.write_all(text.as_bytes())?;
    #[cfg(target_os = "linux")]
    rustix::fs::syncfs(&file)?;
    file.sync_all()
}

fn ensure(holds: bool, what: &'static str) -> Result<(), Fault> {
    holds.then_some(()).ok_or(Fault::Malformed(what))
}
