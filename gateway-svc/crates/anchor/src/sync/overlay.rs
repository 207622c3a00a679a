//! Keeping what a set-up command changed on a box, without letting it undo the session's work.

use std::collections::HashSet;

use outrigger_workspace::{Change, Item, Manifest, path};

/// What a set-up command did to a box's workspace.
pub(super) struct SetUp<'a> {
    pub before: &'a Manifest,
    pub after: &'a Manifest,
    /// The session's files that set-up wrote on earlier boxes, and that nobody has changed since.
    pub earlier: &'a Manifest,
}

/// The session's files, with each change of set-up's that no change of the session's is in the way of.
///
/// Only the box has the content that set-up wrote, so a file that is no longer `on_box` is left out.
pub(super) fn overlay(set_up: &SetUp<'_>, session: &Manifest, on_box: &Manifest) -> Manifest {
    let own: HashSet<&[u8]> = set_up
        .before
        .changes(session)
        .map(|change| change.path)
        .collect();
    let above_own: HashSet<&[u8]> = own.iter().flat_map(|path| path::ancestors(path)).collect();
    let is_file = |item: Option<Item<'_>>| item.is_some_and(|item| item.kind.has_content());
    let is_available =
        |change: &Change<'_>| !is_file(change.to) || on_box.get(change.path) == change.to;
    let replaces_earlier_output = |change: &Change<'_>| {
        let present = session.get(change.path);
        is_file(change.to) && is_file(present) && set_up.earlier.get(change.path) == present
    };
    let is_free = |change: &Change<'_>| {
        let removes_own = change.from == Some(Item::FOLDER) && above_own.contains(change.path);
        !(own.contains(change.path) || removes_own)
            && path::ancestors(change.path)
                .all(|folder| !own.contains(folder) || session.is_folder(folder))
    };
    let changes = set_up.before.changes(set_up.after).filter(is_available);
    let taken = changes.filter(|change| replaces_earlier_output(change) || is_free(change));
    session.with(taken.map(|change| (change.path, change.to)))
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use outrigger_workspace::{Content, Kind};

    use super::*;

    /// Empty files differ by their kind.
    fn edited(from: &Manifest, rng: &mut fastrand::Rng, edits: usize) -> Manifest {
        let mut items: BTreeMap<Vec<u8>, Kind> = from
            .items()
            .map(|(path, item)| (path.into(), item.kind))
            .collect();
        for _ in 0..edits {
            let names: Vec<_> = (0..rng.usize(1..4))
                .map(|_| rng.char('a'..='c').to_string())
                .collect();
            let path = names.join("/").into_bytes();
            items.retain(|own, _| !path::within(own, &path));
            if let Some(kind) = rng
                .choice([None, Some(Kind::File), Some(Kind::Executable)])
                .unwrap()
            {
                items.extend(path::ancestors(&path).map(|folder| (folder.into(), Kind::Folder)));
                items.insert(path, kind);
            }
        }
        items
            .iter()
            .map(|(path, &kind)| {
                (
                    &path[..],
                    Item {
                        kind,
                        content: Content(&[]),
                    },
                )
            })
            .collect()
    }

    #[test]
    fn our_changes_all_stand_and_theirs_do_where_they_can() {
        for seed in 0..3000 {
            let rng = &mut fastrand::Rng::with_seed(seed);
            let base = edited(&Manifest::default(), rng, 6);
            let ours = edited(&base, rng, 2);
            let theirs = edited(&base, rng, 3);
            let set_up = SetUp {
                before: &base,
                after: &theirs,
                earlier: &Manifest::default(),
            };
            let both = overlay(&set_up, &ours, &theirs);
            let own = || base.changes(&ours);
            let is_tree = |manifest: &Manifest| {
                manifest
                    .items()
                    .all(|(path, _)| manifest.is_folder(path::split(path).0))
            };
            assert!(is_tree(&both), "seed {seed}");
            assert!(
                own().all(|change| both.get(change.path) == change.to),
                "seed {seed}"
            );
            assert!(overlay(&set_up, &base, &theirs) == theirs, "seed {seed}");
            assert!(
                overlay(&set_up, &ours, &both) == both,
                "seed {seed}: a repeat differs"
            );
            let later = edited(&base, rng, 2);
            assert!(
                is_tree(&overlay(&set_up, &later, &both)),
                "seed {seed}: after the session has gone on"
            );
            assert!(
                is_tree(&overlay(
                    &SetUp {
                        earlier: &ours,
                        ..set_up
                    },
                    &ours,
                    &theirs
                )),
                "seed {seed}"
            );
            let is_apart = |path| {
                own().all(|own| !path::within(own.path, path) && !path::within(path, own.path))
            };
            let mut apart = base.changes(&theirs).filter(|change| is_apart(change.path));
            assert!(
                apart.all(|change| both.get(change.path) == change.to),
                "seed {seed}"
            );
        }
    }
}
