//! Keeping what a set-up command changed on a box, without letting it undo the session's work.

use std::collections::HashSet;

use outrigger_workspace::{Manifest, ManifestItem, PathChange, path};

/// What a set-up command did to a box's workspace.
pub struct SetUpChanges<'a> {
    pub before: &'a Manifest,
    pub after: &'a Manifest,
    /// The session's files that set-up wrote on earlier boxes, and that nobody has changed since.
    pub earlier: &'a Manifest,
}

/// Where the session's files differ from those that set-up ran on.
struct SessionEdits<'a> {
    files: &'a Manifest,
    paths: HashSet<&'a [u8]>,
    /// Every folder above one of the `paths`.
    folders: HashSet<&'a [u8]>,
}

/// The session's files, with each of set-up's changes that does not clash with one of the
/// session's.
///
/// Only the box has the content that set-up wrote, so a file that is no longer `on_box` is left
/// out.
pub fn overlay(set_up: &SetUpChanges<'_>, session: &Manifest, on_box: &Manifest) -> Manifest {
    let edits = SessionEdits::new(set_up.before, session);
    let mut taken = Vec::new();
    for change in set_up.before.changes(set_up.after) {
        let writes_file = has_content(change.to);
        let is_available = !writes_file || on_box.get(change.path) == change.to;

        let present = session.get(change.path);
        let replaces_earlier_output =
            writes_file && has_content(present) && set_up.earlier.get(change.path) == present;
        if is_available && (replaces_earlier_output || !edits.clash_with(&change)) {
            taken.push((change.path, change.to));
        }
    }
    session.with(taken)
}

impl<'a> SessionEdits<'a> {
    fn new(before: &'a Manifest, files: &'a Manifest) -> Self {
        let paths: HashSet<&[u8]> = before.changes(files).map(|change| change.path).collect();
        let folders = paths
            .iter()
            .flat_map(|path| path::ancestors(path))
            .collect();
        Self {
            files,
            paths,
            folders,
        }
    }

    fn clash_with(&self, change: &PathChange<'_>) -> bool {
        let removes_edited_folder =
            change.from == Some(ManifestItem::FOLDER) && self.folders.contains(change.path);
        let has_lost_its_folder = path::ancestors(change.path)
            .any(|folder| self.paths.contains(folder) && !self.files.is_folder(folder));
        self.paths.contains(change.path) || removes_edited_folder || has_lost_its_folder
    }
}

fn has_content(item: Option<ManifestItem<'_>>) -> bool {
    item.is_some_and(|item| item.kind.has_content())
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use outrigger_workspace::{ChunkList, FileKind};

    use super::*;

    /// Writes or removes some paths at random. The files are empty, and differ only by their kind.
    fn edited(from: &Manifest, rng: &mut fastrand::Rng, edits: usize) -> Manifest {
        let mut kinds: BTreeMap<Vec<u8>, FileKind> = from
            .items()
            .map(|(path, item)| (path.into(), item.kind))
            .collect();
        for _ in 0..edits {
            let names: Vec<_> = (0..rng.usize(1..4))
                .map(|_| rng.char('a'..='c').to_string())
                .collect();
            let path = names.join("/").into_bytes();
            kinds.retain(|other, _| !path::is_within(other, &path));

            let kind = rng.choice([None, Some(FileKind::File), Some(FileKind::Executable)]);
            if let Some(kind) = kind.unwrap() {
                kinds
                    .extend(path::ancestors(&path).map(|folder| (folder.into(), FileKind::Folder)));
                kinds.insert(path, kind);
            }
        }

        let content = ChunkList(&[]);
        kinds
            .iter()
            .map(|(path, &kind)| {
                (
                    &path[..],
                    ManifestItem {
                        kind,
                        chunks: content,
                    },
                )
            })
            .collect()
    }

    /// Whether every path lies in a folder.
    fn is_tree(manifest: &Manifest) -> bool {
        manifest
            .items()
            .all(|(path, _)| manifest.is_folder(path::split(path).0))
    }

    fn is_nested(one: &[u8], other: &[u8]) -> bool {
        path::is_within(one, other) || path::is_within(other, one)
    }

    #[test]
    fn our_changes_all_stand_and_theirs_do_where_they_can() {
        for seed in 0..3000 {
            let rng = &mut fastrand::Rng::with_seed(seed);
            let base = edited(&Manifest::default(), rng, 6);
            let ours = edited(&base, rng, 2);
            let theirs = edited(&base, rng, 3);
            let set_up = SetUpChanges {
                before: &base,
                after: &theirs,
                earlier: &Manifest::default(),
            };

            let both = overlay(&set_up, &ours, &theirs);
            assert!(is_tree(&both), "seed {seed}");
            for change in base.changes(&ours) {
                assert!(both.get(change.path) == change.to, "seed {seed}");
            }
            for change in base.changes(&theirs) {
                if !base
                    .changes(&ours)
                    .any(|our| is_nested(our.path, change.path))
                {
                    assert!(both.get(change.path) == change.to, "seed {seed}");
                }
            }

            assert!(overlay(&set_up, &base, &theirs) == theirs, "seed {seed}");
            assert!(
                overlay(&set_up, &ours, &both) == both,
                "seed {seed}: a repeat differs"
            );

            let later = edited(&base, rng, 2);
            let after_more_work = overlay(&set_up, &later, &both);
            assert!(
                is_tree(&after_more_work),
                "seed {seed}: after the session has gone on"
            );

            let second_set_up = SetUpChanges {
                earlier: &ours,
                ..set_up
            };
            assert!(
                is_tree(&overlay(&second_set_up, &ours, &theirs)),
                "seed {seed}"
            );
        }
    }
}
