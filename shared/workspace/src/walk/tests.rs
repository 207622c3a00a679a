//! Tests of which paths a walk lists.

use std::fs;

use outrigger_protocol::workspace::{RepositoryRules, Rules};

use super::{TransferSide, TreeWalk};
use crate::{FileKind, Manifest, ManifestItem, TreeRoot, path};

/// Makes a tree of empty files, and lists it against a baseline. Git ignores the names that start
/// with `ignored`, and the rules exclude those that start with `excluded`.
fn list(files: &[&str], baseline: &[(&str, FileKind)]) -> Vec<String> {
    let folder = tempfile::tempdir().unwrap();
    for name in files {
        let file = folder.path().join(name);
        fs::create_dir_all(file.parent().unwrap()).unwrap();
        fs::write(file, "").unwrap();
    }

    let root = TreeRoot::open(folder.path()).unwrap();
    let rules = Rules {
        exclude: "excluded*".into(),
        max_files: 100,
        repositories: vec![RepositoryRules {
            exclude: "ignored*".into(),
            ..RepositoryRules::default()
        }],
        ..Rules::default()
    };
    let baseline: Manifest = baseline
        .iter()
        .map(|(name, kind)| (name.as_bytes(), ManifestItem::without_content(*kind)))
        .collect();
    let listing = TreeWalk::new(&root, TransferSide::Gateway, &rules, &baseline)
        .list()
        .unwrap();
    listing
        .paths
        .iter()
        .map(|listed| path::show(&listed.path))
        .collect()
}

#[test]
fn a_file_that_replaces_a_folder_of_the_baseline_is_subject_to_the_rules() {
    let names = [".env", "excluded", "ignored", "plain"];

    assert_eq!(
        list(&names, &names.map(|name| (name, FileKind::Folder))),
        ["plain"]
    );
    assert_eq!(
        list(&names, &names.map(|name| (name, FileKind::File))),
        names
    );
    assert_eq!(
        list(&names, &names.map(|name| (name, FileKind::Unreadable))),
        names
    );
}

#[test]
fn a_folder_that_replaces_a_file_of_the_baseline_is_subject_to_the_rules() {
    let baseline = ["excluded", "ignored", "plain"].map(|name| (name, FileKind::File));
    let files = ["excluded/a", "ignored/a", "plain/a"];

    assert_eq!(list(&files, &baseline), ["plain", "plain/a"]);
}
