//! A session's repository, on the Gateway or on a box: making it, reading where it stands, and moving it.

use std::{
    collections::HashSet,
    fs::{self, File},
    io::{self, Write},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use bstr::ByteSlice;
use outrigger_protocol::workspace::{Ref, RepositoryRules, RepositoryState, Seed};
use parking_lot::Mutex;

use super::{Git, Index, Likeness, is_id};
use crate::{At, Result, Root, Snapshot, path, store::flush_folder, walk::Side, write::tag};

/// The files that say which commits an unfinished operation is taking in.
pub const PENDING: [&str; 3] = ["CHERRY_PICK_HEAD", "MERGE_HEAD", "REVERT_HEAD"];
/// Where the commits of stash entries and other branches are kept, by id, once they have left their own repository.
pub const ASIDE: &str = "refs/outrigger/aside/";

/// Forbids git to delete any object, even for `git gc --prune=now`. Checkpoints name staged files that no ref reaches.
const PRECIOUS_OBJECTS: &str = "[extensions]\n\tpreciousObjects = true\n";

pub struct Repository {
    pub dir: PathBuf,
    pub git: Git,
    pub rules: RepositoryRules,
    side: Side,
    /// The way from its folder to `dir`. It is relative, so that a home can be moved.
    way: PathBuf,
    /// The index, by the hash of the file that it was read from.
    index: Mutex<Option<(blake3::Hash, Index)>>,
}

#[derive(Clone, Default)]
pub struct Standing {
    /// Empty on an unborn branch.
    pub head: String,
    pub pending: Vec<Ref>,
    pub index: Index,
    pub refs: Vec<Ref>,
}

impl Standing {
    pub fn state(&self) -> RepositoryState {
        let index = self.index.table().content().clone();
        RepositoryState {
            head: self.head.clone(),
            index,
            pending: self.pending.clone(),
        }
    }

    /// The head and the pending commits.
    pub fn commits(&self) -> impl Iterator<Item = &String> {
        std::iter::once(&self.head)
            .filter(|head| !head.is_empty())
            .chain(self.pending.iter().map(|pending| &pending.id))
    }
}

impl Repository {
    /// The repository of the rules. `top` leads from the tree to the git directory of the workspace's own.
    pub fn new(tree: &Path, top: &str, rules: &RepositoryRules, side: Side) -> Self {
        let mut from_tree = PathBuf::from(top);
        let mut way = PathBuf::new();
        if !rules.prefix.is_empty() {
            from_tree.extend(["modules", &tag(&rules.prefix)]);
            way.extend(rules.prefix.split_str("/").map(|_| ".."));
        }
        let dir = path::resolved(&tree.join(&from_tree));
        let way = way.join(from_tree);
        Self {
            git: Git::Own(dir.clone()),
            dir,
            rules: rules.clone(),
            side,
            way,
            index: Mutex::default(),
        }
    }

    /// Makes an empty repository. `lfs` is the config section of the LFS filter, for a seed that uses it.
    pub fn init(&self, seed: &Seed, lfs: &str) -> Result<()> {
        for folder in ["objects/pack", "refs/heads", "info"].map(|folder| self.dir.join(folder)) {
            fs::create_dir_all(&folder).at("create", &folder)?;
        }
        let attributes = self.way.join("info/global-attributes");
        let mut config = format!(
            "[core]\n\trepositoryformatversion = {}\n\tbare = false\n",
            u8::from(seed.sha256)
        );
        if !seed.global_attributes.is_empty() {
            config += &format!(
                "\tattributesFile = {}\n",
                quote_setting(&attributes.to_string_lossy())
            );
        }
        if self.side == Side::Gateway {
            config += "\tfsync = committed\n[gc]\n\tauto = 0\n";
            config += PRECIOUS_OBJECTS;
        }
        // Git would otherwise leave a process behind after each commit, which the agent is then told about.
        config += "[gc]\n\tautoDetach = false\n[maintenance]\n\tautoDetach = false\n";
        config += if seed.sha256 {
            "[extensions]\n\tobjectformat = sha256\n"
        } else {
            ""
        };
        config += if seed.lfs { lfs } else { "" };
        let files: [(&str, &[u8]); 6] = [
            ("config", &[config.as_bytes(), &seed.config].concat()),
            ("info/exclude", &self.rules.exclude),
            ("info/attributes", &seed.attributes),
            ("info/global-attributes", &seed.global_attributes),
            ("shallow", &lines(&seed.shallow)),
            (
                "HEAD",
                &format!("ref: refs/heads/{}\n", seed.branch).into_bytes(),
            ),
        ];
        files
            .iter()
            .filter(|(_, data)| !data.is_empty())
            .try_for_each(|(name, data)| self.put(name, data))
    }

    /// Forbids git to delete objects in a repository that was made without that setting.
    pub fn protect_objects(&self) -> Result<()> {
        match fs::read(self.dir.join("config")) {
            Ok(config) if !config.contains_str("preciousObjects") => self.put(
                "config",
                &[&config[..], b"\n", PRECIOUS_OBJECTS.as_bytes()].concat(),
            ),
            _ => Ok(()),
        }
    }

    /// Points the repository's folder at its git directory, if the folder is there.
    pub fn link(&self, root: &Root) -> Result<()> {
        let file = root
            .path()
            .join(path::native(&self.rules.prefix))
            .join(".git");
        if fs::symlink_metadata(&file).is_ok() || !root.has_folder(&self.rules.prefix) {
            return Ok(());
        }
        let text = [b"gitdir: ", path::bytes(&self.way), b"\n"].concat();
        File::create_new(&file)
            .and_then(|mut new| new.write_all(&text))
            .at("write", &file)
    }

    /// Takes that pointer away, so that a submodule's folder can be removed.
    pub fn unlink(&self, root: &Root) {
        if root.has_folder(&self.rules.prefix) {
            fs::remove_file(
                root.path()
                    .join(path::native(&self.rules.prefix))
                    .join(".git"),
            )
            .ok();
        }
    }

    /// One process, and a second only if the index file has changed.
    pub fn read(&self) -> Result<Standing> {
        let listed = self
            .git
            .command("show-ref --head")
            .answer()?
            .unwrap_or_default();
        let named = listed.lines().filter_map(|line| line.split_once_str(" "));
        let mut refs: Vec<Ref> = named
            .map(|(id, name)| Ref {
                name: name.to_str_lossy().into(),
                id: id.to_str_lossy().into(),
            })
            .collect();
        let head = refs
            .iter()
            .position(|own| own.name == "HEAD")
            .map(|at| refs.remove(at).id)
            .unwrap_or_default();
        let hash = || blake3::hash(&fs::read(self.dir.join("index")).unwrap_or_default());
        let before = hash();
        let mut cache = self.index.lock();
        let index = match &*cache {
            Some((cached, index)) if *cached == before => index.clone(),
            _ => {
                let index = Index::list(&self.git)?.0;
                *cache = (hash() == before).then(|| (before, index.clone()));
                index
            }
        };
        Ok(Standing {
            head,
            pending: Self::pending_in(&self.dir),
            index,
            refs,
        })
    }

    /// The commits that an unfinished operation in any git directory is taking in.
    pub fn pending_in(git_dir: &Path) -> Vec<Ref> {
        let of = |name: &str| {
            let text = fs::read_to_string(git_dir.join(name)).unwrap_or_default();
            text.lines()
                .filter(|id| is_id(id))
                .map(|id| Ref {
                    name: name.into(),
                    id: id.into(),
                })
                .collect::<Vec<_>>()
        };
        PENDING.into_iter().flat_map(of).collect()
    }

    /// Checks the session branch out at `to`, with its index, leaving the working files alone. Safe to repeat.
    ///
    /// The files that `likeness` vouches for get their stamps from `seen`, so that git need not read them.
    pub fn set(&self, seed: &Seed, to: &Standing, likeness: &[u8], seen: &Snapshot) -> Result<()> {
        let branch = format!("refs/heads/{}", seed.branch);
        if !to.head.is_empty() {
            self.update(&branch, &lines([&to.head]))?;
        } else if self.dir.join(&branch).exists() || self.dir.join("packed-refs").exists() {
            self.git.command("update-ref -d").arg(&branch).output()?;
        }
        self.update("HEAD", format!("ref: {branch}\n").as_bytes())?;
        for name in PENDING {
            match &lines(
                to.pending
                    .iter()
                    .filter(|pending| pending.name == name)
                    .map(|pending| &pending.id),
            )[..]
            {
                [] => _ = fs::remove_file(self.dir.join(name)),
                ids => self.update(name, ids)?,
            }
        }
        for unfinished in ["rebase-merge", "rebase-apply", "sequencer"] {
            fs::remove_dir_all(self.dir.join(unfinished)).ok();
        }
        // Left by a git that was ended with its turn.
        fs::remove_file(self.dir.join("index.lock")).ok();
        if self
            .index
            .lock()
            .as_ref()
            .is_some_and(|(hash, index)| *index == to.index && self.holds_index(hash))
        {
            return Ok(());
        }
        let owner = fs::metadata(&self.dir).at("look at", &self.dir)?;
        let file = to
            .index
            .encode(seed.sha256, [owner.uid(), owner.gid()], |row, name| {
                let vouched = likeness
                    .get(row)
                    .is_some_and(|&likeness| likeness != Likeness::Unknown as u8);
                let seen = vouched
                    .then(|| seen.get(&path::join(&self.rules.prefix, name)))
                    .flatten();
                seen.map(|(_, stamp)| stamp).unwrap_or_default()
            });
        self.put("index", &file)?;
        *self.index.lock() = Some((blake3::hash(&file), to.index.clone()));
        Ok(())
    }

    /// The files that are staged but not in the head commit, in any repository.
    pub fn staged(git: &Git, standing: &Standing) -> Result<Vec<String>> {
        let is_staged = Self::staged_paths(git, standing)?;
        let staged = standing
            .index
            .stages()
            .filter(|(path, stage)| !stage.is_gitlink() && is_staged(path));
        Ok(staged.map(|(_, stage)| hex::encode(stage.id)).collect())
    }

    /// Tells of a path whether the index and the head commit differ in it.
    pub fn staged_paths(git: &Git, standing: &Standing) -> Result<impl Fn(&[u8]) -> bool + use<>> {
        let diff =
            git.command("diff-index --cached --name-only -z --no-renames --ignore-submodules");
        let listed = (!standing.head.is_empty())
            .then(|| diff.args([&standing.head, "--"]).output())
            .transpose()?;
        let differing: Option<HashSet<Vec<u8>>> =
            listed.map(|listed| listed.split_str("\0").map(Vec::from).collect());
        Ok(move |path: &[u8]| {
            differing
                .as_ref()
                .is_none_or(|differing| differing.contains(path))
        })
    }

    /// Those of the ids that are objects of this type here.
    pub fn having(
        &self,
        kind: &str,
        ids: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> Result<Vec<String>> {
        let ids = lines(ids);
        if ids.is_empty() {
            return Ok(Vec::new());
        }
        let listed = self
            .git
            .command("cat-file --buffer")
            .arg("--batch-check=%(objectname) %(objecttype)")
            .feed(&ids)?;
        let found = listed
            .lines()
            .filter_map(|line| line.strip_suffix(kind.as_bytes())?.strip_suffix(b" "));
        Ok(found.map(|id| id.to_str_lossy().into()).collect())
    }

    /// What `git pack-objects --revs` reads to pack the objects but not what the `known` commits reach.
    pub fn wanting(
        objects: impl IntoIterator<Item = impl AsRef<str>>,
        known: &[String],
    ) -> Vec<u8> {
        [
            lines(objects),
            lines(known.iter().map(|id| format!("^{id}"))),
        ]
        .concat()
    }

    /// Packs objects into a folder, with an index, and gives the pack's name, or `None` if it would be empty.
    ///
    /// It searches for no new deltas, which would cost far more time than they save.
    pub fn pack(
        &self,
        wanting: &[u8],
        folder: &Path,
        borrow_from: Option<&Path>,
    ) -> Result<Option<String>> {
        if wanting.is_empty() {
            return Ok(None);
        }
        let flush = if self.side == Side::Box {
            "none"
        } else {
            "pack,pack-metadata"
        };
        let settings = format!(
            "-c core.fsync={flush} -c pack.writeReverseIndex=false -c core.bigFileThreshold=32m"
        );
        let options = "--quiet --revs --non-empty --delta-base-offset --window=0 --compression=1";
        let mut run = self
            .git
            .command(&format!("{settings} pack-objects {options}"));
        if let Some(objects) = borrow_from {
            run = run.env(
                "GIT_ALTERNATE_OBJECT_DIRECTORIES",
                path::quote(path::bytes(objects)),
            );
        }
        if self.side == Side::Box {
            // The Gateway limits what one delta may take in memory.
            run = run.arg("--no-reuse-delta");
        }
        let name = run.arg(folder.join("pack")).feed(wanting)?;
        Ok(name
            .lines()
            .next()
            .map(|name| format!("pack-{}", name.to_str_lossy())))
    }

    /// Replaces the packs that are not kept with one that holds all their objects. `git repack -d` would refuse to.
    pub fn merge_packs(&self) -> Result<()> {
        let folder = self.dir.join("objects/pack");
        let files = fs::read_dir(&folder)
            .at("list", &folder)?
            .flatten()
            .map(|entry| entry.path());
        let is_mergeable = |file: &PathBuf| {
            file.extension() == Some("idx".as_ref()) && !file.with_extension("keep").exists()
        };
        let old: Vec<PathBuf> = files.filter(is_mergeable).collect();
        let settings = "-c core.fsync=pack,pack-metadata -c pack.writeReverseIndex=false";
        let options =
            "--quiet --all --keep-unreachable --honor-pack-keep --delta-base-offset --window=0";
        let name = self
            .git
            .command(&format!("{settings} pack-objects {options}"))
            .arg(folder.join("pack"))
            .text()?;
        flush_folder(&folder)?;
        let merged = folder.join(format!("pack-{name}.idx"));
        for index in old.iter().filter(|index| **index != merged) {
            for file in ["idx", "pack", "rev"].map(|ending| index.with_extension(ending)) {
                fs::remove_file(file).ok();
            }
        }
        Ok(())
    }

    /// Keeps a pack from garbage collection.
    pub fn keep_pack(&self, name: &str) -> Result<()> {
        self.put(format!("objects/pack/{name}.keep"), b"")
    }

    pub fn put(&self, name: impl AsRef<Path>, data: &[u8]) -> Result<()> {
        self.put_with(&name, |file| {
            file.write_all(data).at("write", self.dir.join(&name))
        })
    }

    /// Replaces a file of the git directory in one step, and on the Gateway durably.
    pub fn put_with(
        &self,
        name: impl AsRef<Path>,
        fill: impl FnOnce(&mut File) -> Result<()>,
    ) -> Result<()> {
        let path = self.dir.join(name);
        let partial = self.dir.join("outrigger-partial");
        let folder = path.parent().unwrap_or(&self.dir);
        let mut file = fs::create_dir_all(folder)
            .and_then(|()| File::create(&partial))
            .at("write", &path)?;
        fill(&mut file)?;
        let durable = self.side == Side::Gateway;
        let flushed: io::Result<()> = if durable { file.sync_data() } else { Ok(()) };
        flushed
            .and_then(|()| fs::rename(&partial, &path))
            .at("write", &path)?;
        if durable {
            flush_folder(folder)
        } else {
            Ok(())
        }
    }

    fn update(&self, name: &str, data: &[u8]) -> Result<()> {
        if fs::read(self.dir.join(name)).is_ok_and(|old| old == data) {
            Ok(())
        } else {
            self.put(name, data)
        }
    }

    fn holds_index(&self, hash: &blake3::Hash) -> bool {
        fs::read(self.dir.join("index")).is_ok_and(|file| blake3::hash(&file) == *hash)
    }
}

/// A value as a git config file holds it.
pub fn quote_setting(value: &str) -> String {
    format!(
        "\"{}\"",
        value
            .replace('\\', "\\\\")
            .replace('"', "\\\"")
            .replace('\n', "\\n")
    )
}

fn lines(items: impl IntoIterator<Item = impl AsRef<str>>) -> Vec<u8> {
    items
        .into_iter()
        .flat_map(|item| [item.as_ref(), "\n"].concat().into_bytes())
        .collect()
}
