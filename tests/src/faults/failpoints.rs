//! The test's side of the Gateway's failpoints.

use std::{
    collections::BTreeSet, fs, os::unix::process::ExitStatusExt, path::PathBuf, time::Duration,
};

use crate::rig::{Rig, Signal, until};

const POLL: Duration = Duration::from_millis(10);

pub struct Failpoints(PathBuf);

impl Failpoints {
    /// Turns them on for every Gateway that starts after this.
    pub fn new(rig: &Rig) -> Self {
        let folder = rig.home().join("failpoints");
        rig.scratch.make_dir(&folder);
        Self(folder)
    }

    /// Starts noting the names that are passed.
    pub fn record(&self) {
        fs::create_dir(self.0.join("seen")).expect("the home is ours");
    }

    pub fn stop_recording(&self) {
        fs::rename(self.0.join("seen"), self.0.join("recorded")).ok();
    }

    /// The names that were passed between the two.
    pub fn seen(&self) -> BTreeSet<String> {
        let files = fs::read_dir(self.0.join("recorded"))
            .into_iter()
            .flatten()
            .flatten();
        files
            .map(|file| file.file_name().to_string_lossy().into())
            .collect()
    }

    /// The Gateway kills itself the next time that it passes this name.
    pub fn kill_at(&self, name: &str) {
        fs::write(self.0.join(name), "").expect("the home is ours");
    }

    pub fn has_killed_at(&self, name: &str) -> bool {
        !self.0.join(name).exists()
    }

    /// The next caller to pass this name waits there, for [`Failpoints::while_paused`].
    pub fn pause_at(&self, name: &str) {
        self.kill_at(&format!("{name}.pause"));
    }

    /// Waits for the pause, acts, and lets the caller go on.
    pub async fn while_paused(&self, act: impl Future<Output = ()>) {
        let paused = self.0.join("paused");
        until("the Gateway pauses", || paused.exists()).await;
        act.await;
        fs::remove_file(paused).expect("the home is ours");
    }
}

/// Does the work, starting the Gateway whenever SIGKILL has ended it. Any other end is a failure.
pub async fn restarting<T>(rig: &Rig, work: impl Future<Output = T>) -> T {
    let supervise = async {
        loop {
            if !rig.gateway_is_running() {
                rig.try_serve().await.ok();
            }
            let gateway = rig.gateway();
            let status = loop {
                match gateway.status() {
                    Some(status) => break status,
                    None => tokio::time::sleep(POLL).await,
                }
            };
            assert_eq!(
                status.signal(),
                Some(Signal::KILL.as_raw()),
                "the Gateway ended: {status}"
            );
        }
    };
    tokio::select! {
        biased;
        () = supervise => unreachable!("it loops"),
        output = work => output,
    }
}
