//! A repository's objects: asking which it has, packing them to be sent, and merging its packs.

use std::{
    collections::HashSet,
    fs,
    path::{Path, PathBuf},
};

use bstr::ByteSlice;

use super::{Git, ObjectId, RepoState, Repository, id::id_lines};
use crate::{IoContext, Result, path, side::TransferSide, store::flush_folder};

impl Repository {
    /// The ids of the files that are staged but are not in the head commit. `git` may be any
    /// repository, including the user's.
    pub fn staged_file_ids(git: &Git, state: &RepoState) -> Result<Vec<ObjectId>> {
        let changed_paths = match &state.head {
            Some(head) => Some(paths_staged_since(git, head)?),
            None => None,
        };

        let mut ids = Vec::new();
        for (path, stage) in state.index.stages() {
            // Before the first commit, everything in the index is new.
            let is_changed = changed_paths
                .as_ref()
                .is_none_or(|paths| paths.contains(path));
            if is_changed && !stage.is_gitlink() {
                ids.push(ObjectId::from_digest(stage.id));
            }
        }
        Ok(ids)
    }

    /// Those of the ids that name an object here whose type is `object_type`, such as "commit".
    pub fn existing_objects(
        &self,
        object_type: &str,
        ids: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> Result<Vec<ObjectId>> {
        let input = id_lines(ids);
        if input.is_empty() {
            return Ok(Vec::new());
        }
        let output = self
            .git
            .command("cat-file --buffer")
            .arg("--batch-check=%(objectname) %(objecttype)")
            .feed(&input)?;
        let present = output.lines().filter_map(|line| {
            line.strip_suffix(object_type.as_bytes())?
                .strip_suffix(b" ")
        });
        Ok(present.map(ObjectId::trusted).collect())
    }

    /// The input for `git pack-objects --revs` or `git rev-list --stdin` that selects the objects
    /// with their history, but nothing that the `known` commits reach.
    pub fn revision_input(
        objects: impl IntoIterator<Item = impl AsRef<str>>,
        known: &[ObjectId],
    ) -> Vec<u8> {
        let mut input = id_lines(objects);
        input.extend(id_lines(known.iter().map(|id| format!("^{id}"))));
        input
    }

    /// Packs the objects that `revisions` selects into `folder`, with an index. On the Gateway
    /// they may also come from the object folder `borrow_from`. Returns the pack's name without its extension, or
    /// `None` if there was nothing to pack.
    ///
    /// Git searches for no new deltas, which would cost far more time than they save.
    pub fn pack(
        &self,
        revisions: &[u8],
        folder: &Path,
        borrow_from: Option<&Path>,
    ) -> Result<Option<String>> {
        if revisions.is_empty() {
            return Ok(None);
        }
        let fsync = match self.side {
            TransferSide::Gateway => "pack,pack-metadata",
            TransferSide::Box => "none",
        };
        let mut command = self.git.command(&format!(
            "-c core.fsync={fsync} -c pack.writeReverseIndex=false -c core.bigFileThreshold=32m \
             pack-objects --quiet --revs --non-empty --delta-base-offset --window=0 --compression=1"
        ));
        if let Some(objects) = borrow_from {
            let quoted = path::quote(path::bytes(objects));
            command = command.env("GIT_ALTERNATE_OBJECT_DIRECTORIES", quoted);
        }
        if self.side == TransferSide::Box {
            // The Gateway limits the memory for resolving one delta, and an old delta may need
            // more.
            command = command.arg("--no-reuse-delta");
            // Git writes a pack in its object folder and then renames it, which fails if `folder`
            // is on another mount than the workspace.
            let objects = path::quote(path::bytes(&self.dir.join("objects")));
            command = command
                .env("GIT_OBJECT_DIRECTORY", folder)
                .env("GIT_ALTERNATE_OBJECT_DIRECTORIES", objects);
        }

        let output = command.arg(folder.join("pack")).feed(revisions)?;
        let hash = output.lines().next();
        Ok(hash.map(|hash| format!("pack-{}", hash.to_str_lossy())))
    }

    /// Replaces the packs that have no `.keep` file with one pack of all their objects.
    /// `git repack -d` would refuse to, because git may delete no object here.
    pub fn merge_packs(&self) -> Result<()> {
        let folder = self.dir.join("objects/pack");
        let old_indexes: Vec<PathBuf> = fs::read_dir(&folder)
            .at("list", &folder)?
            .flatten()
            .map(|entry| entry.path())
            .filter(|file| is_index_of_unkept_pack(file))
            .collect();

        let pack_all = self.git.command(
            "-c core.fsync=pack,pack-metadata -c pack.writeReverseIndex=false pack-objects \
             --quiet --all --keep-unreachable --honor-pack-keep --delta-base-offset --window=0",
        );
        let hash = pack_all.arg(folder.join("pack")).text()?;
        flush_folder(&folder)?;

        // The new pack has the name of an old one if it has the same content.
        let merged_index = folder.join(format!("pack-{hash}.idx"));
        for index in old_indexes.iter().filter(|index| **index != merged_index) {
            for extension in ["idx", "pack", "rev"] {
                fs::remove_file(index.with_extension(extension)).ok();
            }
        }
        Ok(())
    }

    /// Keeps a pack from being merged or garbage collected. `name` has no extension.
    pub fn keep_pack(&self, name: &str) -> Result<()> {
        self.put(format!("objects/pack/{name}.keep"), b"")
    }
}

/// The paths in which the index differs from a commit.
fn paths_staged_since(git: &Git, commit: &ObjectId) -> Result<HashSet<Vec<u8>>> {
    let output = git
        .command("diff-index --cached --name-only -z --no-renames --ignore-submodules")
        .arg(commit)
        .arg("--")
        .output()?;
    Ok(output.split_str("\0").map(Vec::from).collect())
}

fn is_index_of_unkept_pack(file: &Path) -> bool {
    file.extension() == Some("idx".as_ref()) && !file.with_extension("keep").exists()
}
