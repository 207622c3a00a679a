//! The anchor's part in set-up snapshots: telling whether set-up would get the same files again, and
//! passing what it changed from one session to another.

use bytes::Bytes;
use outrigger_workspace::{Manifest, pattern::Patterns, table::Table};
use prost::Message;

use crate::{Anchor, Result, store::AnchorStore, sync::set_up};

/// Counts as an input of every set-up, since it decides which of set-up's files travel.
const IGNORE_FILES: &str = ".gitignore";

/// What a set-up command changed in the files that travel. Each field is a manifest's encoding. The
/// files' content is only in the snapshot.
#[derive(Message)]
struct SetUpChangesRecord {
    /// The files that it ran on.
    #[prost(bytes = "bytes", tag = 1)]
    input: Bytes,
    /// The files that it wrote.
    #[prost(bytes = "bytes", tag = 2)]
    output: Bytes,
    /// The paths that it removed.
    #[prost(bytes = "bytes", tag = 3)]
    removed: Bytes,
}

impl Anchor {
    /// A digest of the starting files that `patterns` select, or with `None` of them all, and of the
    /// rules for which files travel. The patterns are those of a `.gitignore` at the root.
    pub async fn digest_set_up_inputs(&self, patterns: Option<Vec<String>>) -> Result<[u8; 32]> {
        self.run(move |anchor, _| digest_inputs(&anchor.store, patterns))
            .await
    }

    /// Encodes what [`Self::note_set_up`] has just recorded, for [`Self::import_set_up`].
    pub async fn export_set_up(&self) -> Result<Vec<u8>> {
        self.run(|anchor, _| {
            let store = &anchor.store;
            let state = store.state();
            let record = SetUpChangesRecord {
                input: encoding_of(store, &state.set_up_input)?,
                output: encoding_of(store, &state.set_up_output)?,
                removed: encoding_of(store, &state.set_up_removed)?,
            };
            Ok(record.encode_to_vec())
        })
        .await
    }

    /// Records what set-up changed for another session, on the box that this session's new box is a
    /// copy of. Where the user's files have changed since then, they count as this session's edits,
    /// and so prevail.
    pub async fn import_set_up(&self, changes: Vec<u8>) -> Result<()> {
        self.access
            .change_baseline(None, move |anchor, job| {
                let record = SetUpChangesRecord::decode(Bytes::from(changes));
                let record = record.map_err(|_| malformed())?;
                let input = parse_manifest(record.input)?;
                let output = parse_manifest(record.output)?;
                let removed = parse_manifest(record.removed)?;

                set_up::record_input(&mut anchor.store, &input, job)?;
                set_up::record_changes(&mut anchor.store, &output, &removed, job)
            })
            .await
    }
}

fn digest_inputs(store: &AnchorStore, patterns: Option<Vec<String>>) -> Result<[u8; 32]> {
    let mut inputs = store.load_manifest(&store.spec.base.manifest)?;
    if let Some(mut lines) = patterns {
        lines.push(IGNORE_FILES.into());
        let patterns = Patterns::parse(lines.join("\n").as_bytes());
        let files = inputs.items().filter(|(_, item)| item.kind.has_content());
        inputs = files.filter(|(path, _)| patterns.covers(path)).collect();
    }

    let mut digest = blake3::Hasher::new();
    digest.update(&store.spec.rules.encode_length_delimited_to_vec());
    digest.update(&store.spec.working_directory);
    digest.update(b"\0");
    digest.update(inputs.chunk_list());
    Ok(digest.finalize().into())
}

fn encoding_of(store: &AnchorStore, chunk_list: &[u8]) -> Result<Bytes> {
    Ok(store.load_manifest(chunk_list)?.table().encoding().clone())
}

fn parse_manifest(encoding: Bytes) -> Result<Manifest> {
    // Loading the manifest checks the rows.
    let table = Table::parse(encoding, |_, _| true).ok_or_else(malformed)?;
    Ok(Manifest::load(table.chunk_list(), &table)?)
}

fn malformed() -> outrigger_workspace::Error {
    outrigger_workspace::Error::Malformed("the list of the files that set-up changed")
}
