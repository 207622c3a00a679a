//! A session named `s` on a serving Gateway, driven as a user would.

use outrigger_tests::{
    model::{Step, script},
    rig::{Project, Rig},
};

/// The session, the project that it started from, and its Gateway.
pub struct TestSession {
    pub project: Project,
    pub rig: Rig,
}

impl TestSession {
    /// Starts it on a git project, with a first turn that runs a command.
    pub async fn start(placement: &str, command: &str) -> Self {
        Self::start_with("", placement, command).await
    }

    pub async fn start_with(config: &str, placement: &str, command: &str) -> Self {
        let rig = Rig::new().await;
        rig.configure("gateway.local_exec = 'allow'");
        rig.configure(config);
        rig.serve().await;
        let project = rig.git_project("app");
        rig.run("s", &project, placement, &running(command)).await;
        Self { project, rig }
    }

    /// Runs a command in a turn, and gives its output.
    pub async fn exec(&self, command: &str) -> String {
        self.rig.turn("s", &running(command)).await;
        self.rig
            .tool_results("s")
            .await
            .pop()
            .unwrap()
            .text
            .trim_end()
            .into()
    }

    pub async fn restore(&self, checkpoint: u64) {
        self.rig
            .cli(["checkpoint", "s", "--restore", &checkpoint.to_string()])
            .await
            .ok();
    }

    /// The paths that `diff` shows.
    pub async fn changed(&self) -> Vec<String> {
        let patch = self.rig.cli(["diff", "s"]).await.ok();
        let headers = patch
            .lines()
            .filter_map(|line| line.strip_prefix("diff --git a/"));
        headers
            .map(|names| names.split(' ').next().unwrap().into())
            .collect()
    }

    pub async fn anchor(&self) -> Project {
        self.rig.anchor("s").await
    }
}

/// A model script that runs the command and then ends its turn.
pub fn running(command: &str) -> String {
    script([Step::exec(command), Step::say("done")])
}
