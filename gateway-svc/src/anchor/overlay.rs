//! Keeping what a set-up command changed on a box, without letting it undo the session's work.

use std::collections::HashSet;

use outrigger_workspace::{Change, Item, Manifest, path};

/// `ours`, with the changes from `base` to `theirs` that none of our own, since `start` or `base`, is in the way of.
pub(super) fn overlay(start: &Manifest, base: &Manifest, ours: &Manifest, theirs: &Manifest) -> Manifest {
    let own: HashSet<&[u8]> = start.changes(ours).chain(base.changes(ours)).map(|change| change.path).collect();
    let above_own: HashSet<&[u8]> = own.iter().flat_map(|path| path::ancestors(path)).collect();
    let is_free = |change: &Change<'_>| {
        let removes_own = change.from == Some(Item::FOLDER) && above_own.contains(change.path);
        !(own.contains(change.path) || removes_own)
            && path::ancestors(change.path).all(|folder| !own.contains(folder) || ours.is_folder(folder))
    };
    let theirs = theirs.filled_from(base);
    ours.with(base.changes(&theirs).filter(is_free).map(|change| (change.path, change.to)))
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use outrigger_workspace::{Content, Kind};

    use super::*;

    /// Empty files differ by their kind.
    fn edited(from: &Manifest, rng: &mut fastrand::Rng, edits: usize) -> Manifest {
        let mut items: BTreeMap<Vec<u8>, Kind> = from.items().map(|(path, item)| (path.into(), item.kind)).collect();
        for _ in 0..edits {
            let names: Vec<_> = (0..rng.usize(1..4)).map(|_| rng.char('a'..='c').to_string()).collect();
            let path = names.join("/").into_bytes();
            items.retain(|own, _| !path::within(own, &path));
            if let Some(kind) = rng.choice([None, Some(Kind::File), Some(Kind::Executable)]).unwrap() {
                items.extend(path::ancestors(&path).map(|folder| (folder.into(), Kind::Folder)));
                items.insert(path, kind);
            }
        }
        items.iter().map(|(path, &kind)| (&path[..], Item { kind, content: Content(&[]) })).collect()
    }

    #[test]
    fn our_changes_all_stand_and_theirs_do_where_they_can() {
        for seed in 0..3000 {
            let rng = &mut fastrand::Rng::with_seed(seed);
            let start = edited(&Manifest::default(), rng, 6);
            let base = edited(&start, rng, 1);
            let (ours, theirs) = (edited(&base, rng, 2), edited(&base, rng, 3));
            let both = overlay(&start, &base, &ours, &theirs);
            let own = || start.changes(&ours).chain(base.changes(&ours));
            assert!(both.items().all(|(path, _)| both.is_folder(path::split(path).0)), "seed {seed}: not a tree");
            assert!(own().all(|change| both.get(change.path) == change.to), "seed {seed}");
            assert!(overlay(&base, &base, &base, &theirs) == theirs, "seed {seed}");
            for sent in [&base, &ours] {
                assert!(overlay(&start, sent, &ours, &both) == both, "seed {seed}: a repeat differs");
            }
            let is_apart = |path| own().all(|own| !path::within(own.path, path) && !path::within(path, own.path));
            let mut apart = base.changes(&theirs).filter(|change| is_apart(change.path));
            assert!(apart.all(|change| both.get(change.path) == change.to), "seed {seed}");
        }
    }
}
