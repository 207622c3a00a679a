//! A session's repository, on the Gateway or on a box: making it, reading its state, and moving it
//! to another state.

use std::{
    fs::{self, File},
    io::Write,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use bstr::ByteSlice;
use outrigger_protocol::workspace::{RepositoryRules, Seed};
use parking_lot::Mutex;

use super::{
    Git, GitIndex, GitRef, IndexMatch, ObjectId, PENDING_HEADS, RepoState, id::id_lines,
    index::FileOwner,
};
use crate::{
    IoContext, Result, StatCache, TreeRoot, path, side::TransferSide, stamp::FileStamp,
    store::flush_folder, temporary::short_hash,
};

/// Forbids git to delete any object, even for `git gc --prune=now`. Checkpoints name staged files
/// that no ref reaches.
const PRECIOUS_OBJECTS: &str = "[extensions]\n\tpreciousObjects = true\n";
/// The folders in which git keeps the progress of a rebase or of a series of cherry-picks.
const UNFINISHED_OPERATION_FOLDERS: [&str; 3] = ["rebase-merge", "rebase-apply", "sequencer"];

/// One repository of a session: that of the workspace itself, or that of a submodule.
pub struct Repository {
    /// The git directory, which need not exist yet.
    pub dir: PathBuf,
    /// Runs git in that directory.
    pub git: Git,
    /// Where in the tree the repository's working files are, and what it ignores.
    pub rules: RepositoryRules,
    pub(super) side: TransferSide,
    /// Leads from the folder of the working files to `dir`. It is relative, so that the Gateway's
    /// home can be moved.
    relative_dir: PathBuf,
    cached_index: Mutex<Option<CachedIndex>>,
}

/// The index as it was last read or written, which spares running git while its file is unchanged.
struct CachedIndex {
    file_hash: blake3::Hash,
    index: GitIndex,
}

impl Repository {
    /// Describes a repository without touching the disk. `main_git_dir` leads from `tree` to the
    /// git directory of the workspace's own repository. Those of submodules lie inside that.
    pub fn new(
        tree: &Path,
        main_git_dir: &str,
        rules: &RepositoryRules,
        side: TransferSide,
    ) -> Self {
        let mut up_to_tree = PathBuf::new();
        let mut from_tree = PathBuf::from(main_git_dir);
        if !rules.prefix.is_empty() {
            up_to_tree.extend(rules.prefix.split_str("/").map(|_| ".."));
            from_tree.extend(["modules", &short_hash(&rules.prefix)]);
        }
        let dir = path::normalize(&tree.join(&from_tree));
        Self {
            git: Git::Ours(dir.clone()),
            dir,
            rules: rules.clone(),
            side,
            relative_dir: up_to_tree.join(from_tree),
            cached_index: Mutex::default(),
        }
    }

    /// Makes an empty repository. `lfs_filter` is the config section of the LFS filter, which is
    /// used only if the seed asks for LFS.
    pub fn init(&self, seed: &Seed, lfs_filter: &str) -> Result<()> {
        for name in ["objects/pack", "refs/heads", "info"] {
            let folder = self.dir.join(name);
            fs::create_dir_all(&folder).at("create", &folder)?;
        }

        let our_settings = self.settings(seed, lfs_filter);
        self.put("config", &[our_settings.as_bytes(), &seed.config].concat())?;
        self.put_unless_empty("info/exclude", &self.rules.exclude)?;
        self.put_unless_empty("info/attributes", &seed.attributes)?;
        self.put_unless_empty("info/global-attributes", &seed.global_attributes)?;
        self.put_unless_empty("shallow", &id_lines(&seed.shallow))?;
        // `HEAD` comes last, because the repository counts as existing once it does.
        self.put(
            "HEAD",
            format!("ref: refs/heads/{}\n", seed.branch).as_bytes(),
        )
    }

    /// The start of the config file. The user's settings follow it.
    fn settings(&self, seed: &Seed, lfs_filter: &str) -> String {
        let format_version = if seed.sha256 { "1" } else { "0" };
        let mut config =
            format!("[core]\n\trepositoryformatversion = {format_version}\n\tbare = false\n");
        if !seed.global_attributes.is_empty() {
            let file = self.relative_dir.join("info/global-attributes");
            let file = quote_setting(&file.to_string_lossy());
            config += &format!("\tattributesFile = {file}\n");
        }
        if self.side == TransferSide::Gateway {
            config += "\tfsync = committed\n[gc]\n\tauto = 0\n";
            config += PRECIOUS_OBJECTS;
        }
        // Git would otherwise leave a process behind after each commit, which the agent would then
        // be told about.
        config += "[gc]\n\tautoDetach = false\n[maintenance]\n\tautoDetach = false\n";
        if seed.sha256 {
            config += "[extensions]\n\tobjectformat = sha256\n";
        }
        if seed.lfs {
            config += lfs_filter;
        }
        config
    }

    /// Forbids git to delete objects in a repository that was made without that setting.
    pub fn protect_objects(&self) -> Result<()> {
        let Ok(config) = fs::read(self.dir.join("config")) else {
            return Ok(());
        };
        if config.contains_str("preciousObjects") {
            return Ok(());
        }
        self.put(
            "config",
            &[&config[..], b"\n", PRECIOUS_OBJECTS.as_bytes()].concat(),
        )
    }

    /// Writes the `.git` file that points from the working files to the git directory. It does
    /// nothing if their folder is missing, or has a `.git` already.
    pub fn link(&self, root: &TreeRoot) -> Result<()> {
        let file = self.dot_git(root);
        if fs::symlink_metadata(&file).is_ok() || !root.has_folder(&self.rules.prefix) {
            return Ok(());
        }
        let text = [b"gitdir: ", path::bytes(&self.relative_dir), b"\n"].concat();
        File::create_new(&file)
            .and_then(|mut file| file.write_all(&text))
            .at("write", &file)
    }

    /// Removes the file that [`Self::link`] wrote, so that a submodule's folder can be removed.
    pub fn unlink(&self, root: &TreeRoot) {
        if root.has_folder(&self.rules.prefix) {
            fs::remove_file(self.dot_git(root)).ok();
        }
    }

    fn dot_git(&self, root: &TreeRoot) -> PathBuf {
        root.path()
            .join(path::native(&self.rules.prefix))
            .join(".git")
    }

    /// Reads the head, the refs and the index. It runs git once, and a second time only if the
    /// index file has changed.
    pub fn read_state(&self) -> Result<RepoState> {
        let output = self
            .git
            .command("show-ref --head")
            .output_if_any()?
            .unwrap_or_default();
        let mut refs: Vec<GitRef> = output.lines().filter_map(parse_shown_ref).collect();
        let position = refs.iter().position(|shown| shown.name == "HEAD");
        let head = position.map(|position| refs.remove(position).id);
        let index = self.read_index()?;
        Ok(RepoState {
            head,
            pending: Self::pending_in(&self.dir),
            index,
            refs,
        })
    }

    fn read_index(&self) -> Result<GitIndex> {
        let file_hash = self.hash_index_file();
        let mut cache = self.cached_index.lock();
        if let Some(cached) = &*cache
            && cached.file_hash == file_hash
        {
            return Ok(cached.index.clone());
        }

        let (index, _) = GitIndex::list(&self.git)?;
        // If the file was replaced after we hashed it, git may have listed either version.
        *cache = if self.hash_index_file() == file_hash {
            Some(CachedIndex {
                file_hash,
                index: index.clone(),
            })
        } else {
            None
        };
        Ok(index)
    }

    /// A missing file has the hash of an empty one.
    fn hash_index_file(&self) -> blake3::Hash {
        blake3::hash(&fs::read(self.dir.join("index")).unwrap_or_default())
    }

    /// The commits that an unfinished operation is taking in. `git_dir` may be any repository's.
    pub fn pending_in(git_dir: &Path) -> Vec<GitRef> {
        let mut pending = Vec::new();
        for name in PENDING_HEADS {
            let text = fs::read_to_string(git_dir.join(name)).unwrap_or_default();
            let ids = text.lines().filter_map(ObjectId::parse);
            pending.extend(ids.map(|id| GitRef {
                name: name.into(),
                id,
            }));
        }
        pending
    }

    /// Checks out the session branch with the head, the pending commits and the index of `to`. It
    /// leaves the working files alone, and is safe to repeat.
    ///
    /// `index_matches` has an [`IndexMatch`], as a byte, for each row of the index. The files that
    /// match get their stamps from `stat_cache`, so that git need not read them.
    pub fn set_state(
        &self,
        seed: &Seed,
        to: &RepoState,
        index_matches: &[u8],
        stat_cache: &StatCache,
    ) -> Result<()> {
        self.set_head(&seed.branch, to.head.as_ref())?;
        self.set_pending(&to.pending)?;
        for folder in UNFINISHED_OPERATION_FOLDERS {
            fs::remove_dir_all(self.dir.join(folder)).ok();
        }
        // A git that was killed at the end of a turn leaves its lock behind.
        fs::remove_file(self.dir.join("index.lock")).ok();
        if self.has_index(&to.index) {
            return Ok(());
        }

        let metadata = fs::metadata(&self.dir).at("look at", &self.dir)?;
        let owner = FileOwner {
            uid: metadata.uid(),
            gid: metadata.gid(),
        };
        let file = to.index.encode(seed.sha256, owner, |row, name| {
            let is_unchanged = index_matches
                .get(row)
                .is_some_and(|&byte| byte != IndexMatch::Unknown as u8);
            if is_unchanged
                && let Some((_, stamp)) = stat_cache.get(&path::join(&self.rules.prefix, name))
            {
                return stamp;
            }
            FileStamp::default()
        });
        self.put("index", &file)?;
        *self.cached_index.lock() = Some(CachedIndex {
            file_hash: blake3::hash(&file),
            index: to.index.clone(),
        });
        Ok(())
    }

    /// Points the branch at a commit, or deletes it if there is none, and points `HEAD` at it.
    fn set_head(&self, branch: &str, commit: Option<&ObjectId>) -> Result<()> {
        let branch = format!("refs/heads/{branch}");
        if let Some(commit) = commit {
            self.put_unless_same(&branch, &id_lines([commit]))?;
        } else if self.dir.join(&branch).exists() || self.dir.join("packed-refs").exists() {
            self.git.command("update-ref -d").arg(&branch).output()?;
        }
        self.put_unless_same("HEAD", format!("ref: {branch}\n").as_bytes())
    }

    fn set_pending(&self, pending: &[GitRef]) -> Result<()> {
        for name in PENDING_HEADS {
            let commits = pending.iter().filter(|commit| commit.name == name);
            let text = id_lines(commits.map(|commit| &commit.id));
            if text.is_empty() {
                fs::remove_file(self.dir.join(name)).ok();
            } else {
                self.put_unless_same(name, &text)?;
            }
        }
        Ok(())
    }

    /// Whether the index file is known to say just this, without running git.
    fn has_index(&self, index: &GitIndex) -> bool {
        let cache = self.cached_index.lock();
        let Some(cached) = &*cache else { return false };
        cached.index == *index
            && fs::read(self.dir.join("index"))
                .is_ok_and(|file| blake3::hash(&file) == cached.file_hash)
    }

    /// Like [`Self::put_with`], for content that is in memory.
    pub fn put(&self, name: impl AsRef<Path>, data: &[u8]) -> Result<()> {
        self.put_with(&name, |file| {
            file.write_all(data).at("write", self.dir.join(&name))
        })
    }

    /// Replaces a file of the git directory in one step with what `fill` writes. On the Gateway,
    /// the new file is durable when this returns.
    pub fn put_with(
        &self,
        name: impl AsRef<Path>,
        fill: impl FnOnce(&mut File) -> Result<()>,
    ) -> Result<()> {
        let path = self.dir.join(name);
        let folder = path.parent().unwrap_or(&self.dir);
        let partial = self.dir.join("outrigger-partial");
        let must_flush = self.side == TransferSide::Gateway;

        fs::create_dir_all(folder).at("write", &path)?;
        let mut file = File::create(&partial).at("write", &path)?;
        fill(&mut file)?;
        if must_flush {
            file.sync_data().at("write", &path)?;
        }
        fs::rename(&partial, &path).at("write", &path)?;
        if must_flush {
            flush_folder(folder)?;
        }
        Ok(())
    }

    fn put_unless_empty(&self, name: &str, data: &[u8]) -> Result<()> {
        if data.is_empty() {
            return Ok(());
        }
        self.put(name, data)
    }

    fn put_unless_same(&self, name: &str, data: &[u8]) -> Result<()> {
        if fs::read(self.dir.join(name)).is_ok_and(|old| old == data) {
            return Ok(());
        }
        self.put(name, data)
    }
}

/// A value in the quotes of a git config file.
pub fn quote_setting(value: &str) -> String {
    let escaped = value
        .replace('\\', "\\\\")
        .replace('"', "\\\"")
        .replace('\n', "\\n");
    format!("\"{escaped}\"")
}

/// Reads one line of `git show-ref`, which is `ID NAME`.
fn parse_shown_ref(line: &[u8]) -> Option<GitRef> {
    let (id, name) = line.split_once_str(" ")?;
    Some(GitRef {
        name: name.to_str_lossy().into(),
        id: ObjectId::trusted(id),
    })
}
