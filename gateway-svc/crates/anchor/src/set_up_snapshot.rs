//! The anchor's part in set-up snapshots: telling whether set-up would get the same files again, and
//! passing what it changed from one session to another.

use bytes::Bytes;
use gateway_domain::environment::SetUpEffect;
use outrigger_workspace::{Manifest, pattern::Patterns, table::Table};
use prost::Message;

use crate::{Anchor, Result, store::AnchorStore, sync::set_up};

/// Counts as an input of every set-up, since it decides which of set-up's files travel.
const IGNORE_FILES: &str = ".gitignore";

/// A larger file is not read into memory to see what it asks for.
const MAX_MANIFEST_BYTES: u64 = 16 << 20;

/// The starting files that the result of a set-up depends on. Patterns are those of a `.gitignore`
/// at the root.
pub enum SetUpInputs {
    /// Every one.
    All,
    /// Those that the user's patterns select.
    Listed(Vec<String>),
    /// Those that a usual install command reads, unless a manifest has it do more.
    Usual {
        /// Selects them.
        patterns: Vec<String>,
        /// Selects the manifests among them.
        manifests: Vec<String>,
        /// Given a manifest's path and content, tells whether every file is an input after all.
        reads_any_file: fn(&[u8], &[u8]) -> bool,
    },
}

/// What a set-up command changed in the files that travel. Each field is a manifest's encoding. The
/// files' content is only in the snapshot.
#[derive(Message)]
struct SetUpChangesRecord {
    /// The files that it ran on.
    #[prost(bytes = "bytes", tag = 1)]
    input: Bytes,
    /// The files that it wrote. `None` if it changed nothing.
    #[prost(bytes = "bytes", optional, tag = 2)]
    output: Option<Bytes>,
    /// The paths that it removed.
    #[prost(bytes = "bytes", tag = 3)]
    removed: Bytes,
}

impl Anchor {
    /// A digest of the starting files that are inputs, and of the rules for which files travel.
    pub async fn digest_set_up_inputs(&self, inputs: SetUpInputs) -> Result<[u8; 32]> {
        self.run(move |anchor, _| digest_inputs(&anchor.store, inputs))
            .await
    }

    /// Encodes what [`Self::note_set_up`] has just recorded, for [`Self::import_set_up`].
    pub async fn export_set_up(&self, effect: SetUpEffect) -> Result<Vec<u8>> {
        self.run(move |anchor, _| {
            let store = &anchor.store;
            let state = store.state();
            let mut record = SetUpChangesRecord {
                input: encoding_of(store, &state.set_up_input)?,
                ..SetUpChangesRecord::default()
            };
            // Otherwise the state has the changes of an earlier box's set-up, if any.
            if effect == SetUpEffect::FilesChanged {
                record.output = Some(encoding_of(store, &state.set_up_output)?);
                record.removed = encoding_of(store, &state.set_up_removed)?;
            }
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
                set_up::record_input(&mut anchor.store, &input, job)?;

                let Some(output) = record.output else {
                    return Ok(());
                };
                let output = parse_manifest(output)?;
                let removed = parse_manifest(record.removed)?;
                set_up::record_changes(&mut anchor.store, &output, &removed, job)
            })
            .await
    }
}

fn select(files: &Manifest, mut lines: Vec<String>) -> Manifest {
    lines.push(IGNORE_FILES.into());
    let patterns = Patterns::parse(lines.join("\n").as_bytes());
    let files = files.items().filter(|(_, item)| item.kind.has_content());
    files.filter(|(path, _)| patterns.covers(path)).collect()
}

fn input_files(store: &AnchorStore, inputs: SetUpInputs) -> Result<Manifest> {
    let all = store.load_manifest(&store.spec.base.manifest)?;
    let (patterns, manifests, reads_any_file) = match inputs {
        SetUpInputs::All => return Ok(all),
        SetUpInputs::Listed(patterns) => return Ok(select(&all, patterns)),
        SetUpInputs::Usual {
            patterns,
            manifests,
            reads_any_file,
        } => (patterns, manifests, reads_any_file),
    };
    let selected = select(&all, patterns);
    let manifests = select(&selected, manifests);
    for (path, item) in manifests.items() {
        let is_too_large = item.chunks.size() > MAX_MANIFEST_BYTES;
        if is_too_large || reads_any_file(path, &item.chunks.load(store)?) {
            return Ok(all);
        }
    }
    Ok(selected)
}

fn digest_inputs(store: &AnchorStore, inputs: SetUpInputs) -> Result<[u8; 32]> {
    let inputs = input_files(store, inputs)?;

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
