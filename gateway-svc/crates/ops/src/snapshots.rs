//! Listing and dropping the kept results of set-up commands.

use gateway_domain::{
    advice::{Problem, Remedy},
    environment::SnapshotRecord,
};
use gateway_environment::SnapshotFate;
use outrigger_protocol::control::{
    DropSnapshotRequest, DropSnapshotResponse, ListSnapshotsRequest, ListSnapshotsResponse,
    SetUpSnapshot,
};

use crate::{Error, Ops};

/// How much of an unknown id an error repeats.
const MAX_QUOTED_ID_CHARS: usize = 40;

impl Ops {
    /// Lists the snapshots, newest first.
    pub async fn list_snapshots(
        &self,
        _request: ListSnapshotsRequest,
    ) -> Result<ListSnapshotsResponse, Error> {
        let records = self.environments.snapshots().into_iter();
        Ok(ListSnapshotsResponse {
            snapshots: records.map(describe).collect(),
        })
    }

    /// Gives a snapshot to no further box, and removes it unless a box is using it.
    pub async fn drop_snapshot(
        &self,
        request: DropSnapshotRequest,
    ) -> Result<DropSnapshotResponse, Error> {
        let _reserve = self.store.draw_on_reserve();
        let id = self.find_snapshot(&request.snapshot)?.id;
        let mut response = DropSnapshotResponse {
            id: id.into(),
            ..DropSnapshotResponse::default()
        };
        match self.environments.drop_snapshot(id).await? {
            SnapshotFate::Removed => response.removed = true,
            SnapshotFate::InUse(boxes) => response.boxes = boxes as u32,
            SnapshotFate::Retrying(why) => response.error = why,
        }
        Ok(response)
    }

    fn find_snapshot(&self, prefix: &str) -> Result<SnapshotRecord, Error> {
        let mut found = self.environments.snapshots();
        found.retain(|record| !prefix.is_empty() && record.id.to_string().starts_with(prefix));

        let prefix = gateway_text::one_line(prefix, MAX_QUOTED_ID_CHARS);
        if found.len() > 1 {
            return Err(Error::invalid(format!(
                "several ids start with {prefix:?}; give more of it"
            )));
        }
        found.pop().ok_or_else(|| {
            let cause = format!("there is no snapshot {prefix:?}");
            Error::NotFound(Problem::new(cause, Remedy::ListSnapshots))
        })
    }
}

fn describe(record: SnapshotRecord) -> SetUpSnapshot {
    SetUpSnapshot {
        id: record.id.into(),
        profile: record.profile_name,
        project: record.project,
        command: record.command,
        state: record.state.word().into(),
        bytes: record.bytes,
        created_at_ms: record.created_at,
        used_at_ms: record.used_at,
        error: record.error.unwrap_or_default(),
    }
}
