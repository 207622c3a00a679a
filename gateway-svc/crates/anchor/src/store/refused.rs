//! The archive of what a box sent and the anchor would not or could not write into the tree.
//!
//! The content is kept as plain files with names of our own, where nothing reads or runs it. A list
//! beside them says what each was.

use std::{fs, io::Write, path::Path};

use outrigger_workspace::{IoContext, Manifest, path, write::short_hash};

use super::{anchor_store::AnchorStore, quota::DISK_BLOCK};
use crate::{Result, job::AnchorJob};

/// A path that does not go into the tree.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct RefusedPath {
    pub path: Vec<u8>,
    pub reason: String,
}

/// What [`archive_refused`] has done.
pub struct Archived {
    /// Whether there was room for everything.
    pub is_complete: bool,
    /// Tells the user what was refused, if anything was.
    pub notice: Option<String>,
}

/// Archives the content that `manifest` has for the refused paths, which must be sorted.
pub fn archive_refused(
    store: &mut AnchorStore,
    manifest: &Manifest,
    refused: &[RefusedPath],
    job: &AnchorJob,
) -> Result<Archived> {
    let folder = store.home.refused_folder();
    let mut added_bytes = 0;
    let mut list = String::new();
    let mut is_complete = true;

    for RefusedPath { path, reason } in refused {
        let Some(item) = manifest.get(path).filter(|item| item.kind.has_content()) else {
            continue;
        };
        let size = item.chunks.size();
        let name = short_hash(&[path, item.chunks.0].concat());
        let copy = folder.join(&name);
        if fs::metadata(&copy).is_ok_and(|archived| archived.len() == size) {
            continue;
        }
        if !store
            .quota()
            .has_extra_room(added_bytes + size + DISK_BLOCK)
        {
            is_complete = false;
            continue;
        }

        added_bytes += size + DISK_BLOCK;
        fs::create_dir_all(&folder).at("write", &folder)?;
        let mut file = fs::File::create(&copy).at("write", &folder)?;
        item.chunks.copy(store, &mut file, &folder)?;
        list += &format!("{name}\t{}\t{reason}\n", path::show(path));
    }

    if !list.is_empty() {
        append_and_flush(&folder.join("index.txt"), &list).at("write", &folder)?;
        store.update("workspace.archive", job, |state| {
            state.extra_bytes += added_bytes
        })?;
    }
    Ok(Archived {
        is_complete,
        notice: notice(refused, &folder),
    })
}

impl RefusedPath {
    /// Whether a sorted list has this path.
    pub fn is_among(sorted: &[Self], path: &[u8]) -> bool {
        sorted
            .binary_search_by(|refused| refused.path[..].cmp(path))
            .is_ok()
    }
}

fn notice(refused: &[RefusedPath], folder: &Path) -> Option<String> {
    // A refused folder stands for everything in it.
    let tops: Vec<&RefusedPath> = refused
        .iter()
        .filter(|item| {
            let parent = path::ancestors(&item.path).next();
            !parent.is_some_and(|parent| RefusedPath::is_among(refused, parent))
        })
        .collect();

    let reason = &tops.first()?.reason;
    let paths = path::show_list(tops.iter().map(|top| &top.path))?;
    Some(format!(
        "Refused from the box: {paths} ({reason}). The content is kept in {}; see index.txt there",
        folder.display()
    ))
}

/// Flushes the whole file system, which covers any number of archived files. Archiving is rare.
fn append_and_flush(path: &Path, text: &str) -> std::io::Result<()> {
    let mut file = fs::File::options().create(true).append(true).open(path)?;
    file.write_all(text.as_bytes())?;
    outrigger_os::fs::sync_file_system(&file)?;
    file.sync_all()
}
