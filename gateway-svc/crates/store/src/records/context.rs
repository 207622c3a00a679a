//! The parts of a session's state that say what its model's context holds.

use std::{collections::BTreeMap, sync::Arc};

use gateway_domain::{
    entry::EntryId,
    session::{FactSheet, HelperFrame, OpenCall, PendingCompaction, RefusedImages},
};
use outrigger_protocol::ids::RunId;
use serde::{Deserialize, Serialize};

use super::turn::OpenCallRecord;

/// The text of each fact, by the name of its topic.
pub(super) type FactSheetRecord = BTreeMap<String, String>;

pub(super) fn encode_facts(sheet: &FactSheet) -> FactSheetRecord {
    let facts = sheet.iter();
    facts
        .map(|(topic, text)| (<&str>::from(topic).into(), text.clone()))
        .collect()
}

/// A topic that this version does not know is left out.
pub(super) fn decode_facts(record: FactSheetRecord) -> FactSheet {
    let facts = record.into_iter();
    facts
        .filter_map(|(topic, text)| Some((topic.parse().ok()?, text)))
        .collect()
}

#[derive(Serialize, Deserialize)]
pub(super) struct CompactionRecord {
    run: RunId,
    attempts: u32,
}

impl From<PendingCompaction> for CompactionRecord {
    fn from(PendingCompaction { run, attempts }: PendingCompaction) -> Self {
        Self { run, attempts }
    }
}

impl From<CompactionRecord> for PendingCompaction {
    fn from(CompactionRecord { run, attempts }: CompactionRecord) -> Self {
        Self { run, attempts }
    }
}

#[derive(Serialize, Deserialize)]
pub(super) struct RefusedImagesRecord {
    model: String,
    first_entry: u64,
    last_entry: u64,
}

impl From<&RefusedImages> for RefusedImagesRecord {
    fn from(refused: &RefusedImages) -> Self {
        Self {
            model: refused.model.clone(),
            first_entry: refused.entries.start().get(),
            last_entry: refused.entries.end().get(),
        }
    }
}

impl From<RefusedImagesRecord> for RefusedImages {
    fn from(record: RefusedImagesRecord) -> Self {
        Self {
            model: record.model,
            entries: EntryId::new(record.first_entry)..=EntryId::new(record.last_entry),
        }
    }
}

#[derive(Serialize, Deserialize)]
pub(super) struct HelperFrameRecord {
    leaf: u64,
    calls_entry: u64,
    open: Vec<OpenCallRecord>,
    facts_told: FactSheetRecord,
    instructions_told: Vec<String>,
    notes: Vec<String>,
}

impl From<&HelperFrame> for HelperFrameRecord {
    fn from(frame: &HelperFrame) -> Self {
        Self {
            leaf: frame.leaf.get(),
            calls_entry: frame.calls_entry.get(),
            open: frame.open.iter().map(OpenCallRecord::from).collect(),
            facts_told: encode_facts(&frame.facts_told),
            instructions_told: frame.instructions_told.clone(),
            notes: frame.notes.clone(),
        }
    }
}

impl From<HelperFrameRecord> for HelperFrame {
    fn from(record: HelperFrameRecord) -> Self {
        Self {
            leaf: EntryId::new(record.leaf),
            calls_entry: EntryId::new(record.calls_entry),
            open: record.open.into_iter().map(OpenCall::from).collect(),
            facts_told: Arc::new(decode_facts(record.facts_told)),
            instructions_told: record.instructions_told,
            notes: record.notes,
        }
    }
}
