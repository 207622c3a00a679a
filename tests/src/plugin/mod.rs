//! A `command` plugin that hands out real sshd boxes, and fails, stalls, forgets or expires them on demand.
//!
//! Its boxes have only loopback, and its profile names no probe target, so hygiene sends nothing.

mod snapshots;
mod stand_in;

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    process::Stdio,
    sync::Arc,
    time::{Duration, Instant, UNIX_EPOCH},
};

use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::{io::AsyncWriteExt, process::Command, sync::watch};
use tokio_util::task::AbortOnDropHandle;

pub use self::stand_in::{Exit, Invocation, StandIn};
use crate::rig::{Lookout, Rig, Scratch, built};

/// How often expiry is looked at.
const TICK: Duration = Duration::from_millis(50);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mishap {
    /// Does nothing, and answers with a final error.
    Refuse,
    /// Does nothing, and exits 1. For `inspect` this means unknown.
    Crash,
    /// Does the work, and then exits with no output.
    LoseReply,
    /// Waits until [`Plugin::heal`], and then does the work.
    Stall,
}

/// Leases are named by their operation ids, which end with the environment's id.
pub struct Plugin {
    cloud: Arc<Cloud>,
    stand_in: StandIn,
    _expiring: AbortOnDropHandle<()>,
}

struct Cloud {
    scratch: Arc<Scratch>,
    lookout: Arc<Lookout>,
    folder: PathBuf,
    state: Mutex<State>,
    healed: watch::Sender<()>,
}

#[derive(Default)]
struct State {
    /// Each live lease, with when it was last renewed.
    leases: BTreeMap<String, Instant>,
    made: Vec<String>,
    calls: Vec<String>,
    mishaps: BTreeMap<String, (Mishap, usize)>,
    lapse: Option<Duration>,
    expiries: BTreeMap<String, u128>,
    extra: serde_json::Map<String, Value>,
    takes_snapshots: bool,
}

impl Rig {
    /// Starts a plugin, and adds a profile of this name for it.
    pub async fn plugin(&self, profile: &str) -> Plugin {
        let scratch = self.scratch.clone();
        let name = format!("plugin-{profile}");
        let folder = scratch.path(&name);
        let state = Mutex::default();
        let healed = watch::Sender::default();
        let cloud = Arc::new(Cloud {
            scratch,
            lookout: self.lookout.clone(),
            folder,
            state,
            healed,
        });
        let serving = cloud.clone();
        let stand_in = StandIn::start(&self.scratch, &name, move |call| {
            serving.clone().answer(call)
        })
        .await;
        let plugin = Plugin {
            stand_in,
            _expiring: AbortOnDropHandle::new(tokio::spawn(cloud.clone().expire())),
            cloud,
        };
        self.configure(&plugin.profile(profile));
        plugin
    }
}

impl Plugin {
    /// TOML for a profile that uses this plugin.
    pub fn profile(&self, name: &str) -> String {
        format!(
            "[profiles.{name}]\nprovider = 'command'\n\
             settings = {{ command = ['{}'], probe = {{ egress = [], metadata = [] }} }}\n",
            self.stand_in.program.display()
        )
    }

    /// Spoils the next `times` of a call such as `"provision"`. `usize::MAX` lasts until [`Plugin::heal`].
    pub fn spoil(&self, call: &str, mishap: Mishap, times: usize) {
        self.cloud
            .state
            .lock()
            .mishaps
            .insert(call.into(), (mishap, times));
    }

    /// Ends all mishaps, and lets stalled calls go on.
    pub fn heal(&self) {
        self.cloud.state.lock().mishaps.clear();
        self.cloud.healed.send_replace(());
    }

    /// Asks for renewals, and ends a box this long after its last one.
    pub fn lapse_after(&self, time: Duration) {
        self.cloud.state.lock().lapse = Some(time);
    }

    /// Has a lease's renewals state a hard expiry this far from now. The box really lasts, however slow the machine is.
    pub fn announce_expiry(&self, lease: &str, after: Duration) {
        let at = UNIX_EPOCH.elapsed().expect("a sane clock") + after;
        self.cloud
            .state
            .lock()
            .expiries
            .insert(lease.into(), at.as_millis());
    }

    /// Sets a field of later answers to `provision`, such as `host_key` or `seal`. `null` takes the setting back.
    pub fn answer_with(&self, field: &str, value: Value) {
        let extra = &mut self.cloud.state.lock().extra;
        extra.insert(field.into(), value);
        extra.retain(|_, value| !value.is_null());
    }

    /// Ends a box behind the Gateway's back.
    pub async fn forget(&self, lease: &str) {
        self.cloud.end(lease).await;
    }

    /// The leases that exist now.
    pub fn leases(&self) -> Vec<String> {
        self.cloud.state.lock().leases.keys().cloned().collect()
    }

    /// Every lease that was ever made, in order. One that is listed twice was bought twice.
    pub fn made(&self) -> Vec<String> {
        self.cloud.state.lock().made.clone()
    }

    /// How often a call has been made, spoiled or not.
    pub fn calls(&self, call: &str) -> usize {
        self.cloud
            .state
            .lock()
            .calls
            .iter()
            .filter(|made| *made == call)
            .count()
    }

    /// A box's folder. It holds `ssh.sock`, and the box's `home`.
    pub fn folder(&self, lease: &str) -> PathBuf {
        self.cloud.folder.join(lease)
    }
}

impl Cloud {
    async fn answer(self: Arc<Self>, invocation: Invocation) -> Exit {
        let Ok(request) = serde_json::from_str::<Value>(&invocation.stdin) else {
            return Exit::failure(2, "not JSON");
        };
        let call = request["call"].as_str().expect("a call");
        assert_eq!(request["version"], 1);
        let mut healed = self.healed.subscribe();
        let mishap = {
            let mut state = self.state.lock();
            state.calls.push(call.into());
            let planned = state.mishaps.get_mut(call).filter(|(_, left)| *left > 0);
            planned.map(|(mishap, left)| {
                *left -= 1;
                *mishap
            })
        };
        match mishap {
            Some(Mishap::Refuse) => return Exit::ok(json!({ "error": "the cloud says no" })),
            Some(Mishap::Crash) => return Exit::failure(1, "the cloud is down"),
            Some(Mishap::Stall) => drop(healed.changed().await),
            Some(Mishap::LoseReply) | None => {}
        }
        let answer = self.perform(call, &request).await;
        if mishap == Some(Mishap::LoseReply) {
            Exit::default()
        } else {
            Exit::ok(answer)
        }
    }

    async fn perform(&self, call: &str, request: &Value) -> Value {
        let lease = request["operation_id"].as_str().unwrap_or_default();
        match call {
            "provision" => self.provision(lease, request).await,
            "inspect" => json!({ "state": self.sandbox("status", lease, &[], "").await.trim() }),
            "renew" => {
                let State {
                    leases, expiries, ..
                } = &mut *self.state.lock();
                match leases
                    .get_mut(lease)
                    .map(|renewed| *renewed = Instant::now())
                {
                    Some(()) => json!({ "expires_at_ms": expiries.get(lease) }),
                    None => json!({ "error": "not found" }),
                }
            }
            "seal" => json!({}),
            "destroy" => {
                self.end(lease).await;
                json!({ "state": "gone" })
            }
            "list" => json!({ "operation_ids": Vec::from_iter(self.state.lock().leases.keys()) }),
            "snapshot" => self.take_snapshot(lease, request).await,
            "remove_snapshot" => self.remove_snapshot(request).await,
            "list_snapshots" => json!({ "snapshot_ids": self.snapshot_ids() }),
            other => panic!("the contract has no call {other}"),
        }
    }

    async fn provision(&self, lease: &str, request: &Value) -> Value {
        let text = |field: &str| request[field].as_str().expect("a key");
        let mut options = self.snapshot_options(request);
        options.push(format!("client-key={}", text("authorized_key")));
        let said = self
            .sandbox("up", lease, &options, text("host_private_key"))
            .await;
        let mut state = self.state.lock();
        if !state.leases.contains_key(lease) {
            state.made.push(lease.into());
        }
        state
            .leases
            .entry(lease.into())
            .or_insert_with(Instant::now);
        let mut answer = json!({
            "lease_id": lease,
            "dial": { "unix": self.folder.join(lease).join("ssh.sock") },
            "user": "box",
            "host_key": text("host_key"),
            "worker": "/opt/outrigger/worker-svc",
            "renew_every_ms": state.lapse.map(|lapse| lapse.as_millis() / 10),
        });
        if state.takes_snapshots {
            snapshots::add_to_lease(&mut answer, &said);
        }
        answer
            .as_object_mut()
            .expect("an object")
            .extend(state.extra.clone());
        answer
    }

    async fn end(&self, lease: &str) {
        // The Gateway does not announce the end of a lease that lapses or is forgotten.
        self.lookout.search(lease);
        self.sandbox("down", lease, &[], "").await;
        self.state.lock().leases.remove(lease);
    }

    async fn expire(self: Arc<Self>) {
        loop {
            tokio::time::sleep(TICK).await;
            let expired = {
                let State { leases, lapse, .. } = &*self.state.lock();
                let lapsed = leases
                    .iter()
                    .find(|(_, renewed)| lapse.is_some_and(|lapse| renewed.elapsed() > lapse));
                lapsed.map(|(lease, _)| lease.clone())
            };
            if let Some(lease) = expired {
                self.end(&lease).await;
            }
        }
    }

    async fn sandbox(&self, verb: &str, lease: &str, options: &[String], input: &str) -> String {
        self.sandbox_at(verb, &self.folder.join(lease), options, input)
            .await
    }

    async fn sandbox_at(
        &self,
        verb: &str,
        folder: &Path,
        options: &[String],
        input: &str,
    ) -> String {
        let mut command = Command::from(self.scratch.command_as_caller(built("worker-svc")));
        command.args(["sandbox", verb]).arg(folder).args(options);
        let mut child = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .expect("the worker starts");
        child
            .stdin
            .take()
            .expect("a pipe")
            .write_all(input.as_bytes())
            .await
            .expect("the worker reads");
        let output = child.wait_with_output().await.expect("the worker ends");
        assert!(output.status.success(), "`sandbox {verb}` failed");
        String::from_utf8_lossy(&output.stdout).into()
    }
}
