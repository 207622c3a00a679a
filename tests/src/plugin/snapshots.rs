//! The plugin's optional calls for snapshots.

use std::{fs, path::PathBuf};

use serde_json::{Value, json};

use super::{Cloud, Plugin};

const WORKSPACE: &str = "/workspaces/project";

impl Plugin {
    /// Gives later boxes what snapshots need. The profile must also have `snapshots = true`.
    pub fn offer_snapshots(&self) {
        self.cloud.state.lock().takes_snapshots = true;
    }

    /// The ids of the snapshots that exist now.
    pub fn snapshots(&self) -> Vec<String> {
        self.cloud.snapshot_ids()
    }

    /// The folder that holds a snapshot's files.
    pub fn snapshot_folder(&self, id: &str) -> PathBuf {
        self.cloud.snapshots_folder().join(id)
    }
}

impl Cloud {
    /// The options of `sandbox up` that a `provision` request calls for.
    pub(super) fn snapshot_options(&self, request: &Value) -> Vec<String> {
        if !self.state.lock().takes_snapshots {
            return Vec::new();
        }
        let mut options = vec![format!("workspace={WORKSPACE}")];
        if request["snapshot_id"].is_string() {
            options.push(format!("snapshot={}", self.named_in(request).display()));
        }
        options
    }

    pub(super) async fn take_snapshot(&self, lease: &str, request: &Value) -> Value {
        let options = [
            format!("to={}", self.named_in(request).display()),
            format!("max-bytes={}", request["max_bytes"]),
        ];
        let said = self.sandbox("snapshot", lease, &options, "").await;
        match said.trim().strip_prefix("bytes=") {
            Some(bytes) => json!({ "state": "ready", "bytes": bytes.parse::<u64>().ok() }),
            None => json!({ "state": "too_large" }),
        }
    }

    pub(super) async fn remove_snapshot(&self, request: &Value) -> Value {
        self.sandbox_at("remove-snapshot", &self.named_in(request), &[], "")
            .await;
        json!({ "state": "gone" })
    }

    pub(super) fn snapshot_ids(&self) -> Vec<String> {
        let entries = fs::read_dir(self.snapshots_folder()).into_iter().flatten();
        let names = entries.flatten().map(|entry| entry.file_name());
        names.filter_map(|name| name.into_string().ok()).collect()
    }

    fn named_in(&self, request: &Value) -> PathBuf {
        let id = request["snapshot_id"].as_str().expect("a snapshot id");
        self.snapshots_folder().join(id)
    }

    fn snapshots_folder(&self) -> PathBuf {
        self.folder.with_extension("snapshots")
    }
}

/// Adds to the answer to `provision` what `sandbox up` has said of the box.
pub(super) fn add_to_lease(answer: &mut Value, said: &str) {
    answer["directory"] = "/opt/outrigger/state".into();
    answer["workspace"] = WORKSPACE.into();
    answer["from_snapshot"] = said.lines().any(|line| line == "from-snapshot").into();
}
