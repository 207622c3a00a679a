//! Reading how a pod is doing from the API server's JSON.

use serde_json::Value;

/// The reasons for a container's waiting that will not go away by themselves.
const STUCK_REASONS: &[&str] = &[
    "CrashLoopBackOff",
    "CreateContainerConfigError",
    "ErrImageNeverPull",
    "ImagePullBackOff",
    "InvalidImageName",
];

/// The `status` of a pod that has one container.
pub struct PodStatus<'a>(&'a Value);

impl<'a> PodStatus<'a> {
    /// The status of `pod`, which is `null` if the pod does not exist.
    pub fn of(pod: &'a Value) -> Self {
        Self(&pod["status"])
    }

    pub fn is_running(&self) -> bool {
        self.phase() == Some("Running") && self.container_state()["running"].is_object()
    }

    pub fn has_ended(&self) -> bool {
        matches!(self.phase(), Some("Failed" | "Succeeded"))
    }

    /// Why a pod that is not running never will, in words that complete "the pod NAME".
    pub fn fatal_problem(&self) -> Option<&'static str> {
        if self.phase().is_none() {
            Some("was deleted")
        } else if self.has_ended() {
            Some("ended")
        } else if STUCK_REASONS.contains(&self.detail("reason")) {
            Some("cannot start")
        } else {
            None
        }
    }

    /// The cluster's own reason and message, on one line.
    pub fn explanation(&self) -> String {
        let text = format!("{} {}", self.detail("reason"), self.detail("message"));
        gateway_text::one_line(&text, 500)
    }

    fn phase(&self) -> Option<&'a str> {
        self.0["phase"].as_str()
    }

    fn container_state(&self) -> &'a Value {
        &self.0["containerStatuses"][0]["state"]
    }

    /// The text under `key` in the most specific part of the status that has it, or else "".
    fn detail(&self, key: &str) -> &'a str {
        let container = self.container_state();
        let parts = [
            &container["waiting"],
            &container["terminated"],
            &self.0["conditions"][0],
            self.0,
        ];
        parts
            .into_iter()
            .find_map(|part| part[key].as_str())
            .unwrap_or_default()
    }
}
