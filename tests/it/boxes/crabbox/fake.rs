//! A stand-in for the Crabbox CLI with a coordinator behind it. Its leases are machines of the test's own.

use std::{
    collections::BTreeMap,
    path::PathBuf,
    sync::{Arc, atomic::Ordering::Relaxed},
};

use outrigger_tests::{
    plugin::{Exit, Invocation, StandIn},
    rig::{Rig, Scratch},
};
use parking_lot::{Mutex, MutexGuard};
use serde_json::{Value, json};

use crate::boxes::machine::{Machine, PROBES};

pub struct Crabbox {
    state: Arc<Mutex<State>>,
    _stand_in: StandIn,
}

#[derive(Default)]
pub struct State {
    pub leases: BTreeMap<String, Lease>,
    /// Fields that replace those of `config show`, and those of `inspect`.
    pub config: Value,
    pub inspection: Value,
    pub version: Option<&'static str>,
    /// Failures for the next runs of a command. A failed `warmup` has made its lease.
    pub failures: Vec<(&'static str, u8, String)>,
    pub coordinator_down: bool,
    /// Shell that prepares each new machine.
    pub prepare: &'static str,
    pub commands: Vec<String>,
}

pub struct Lease {
    pub machine: Option<Machine>,
    pub flags: BTreeMap<String, String>,
    folder: PathBuf,
    key: PathBuf,
}

impl Crabbox {
    /// Also adds the profile `p`, which probes only the machine's own network.
    pub async fn start(rig: &Rig) -> Self {
        let state = Arc::new(Mutex::default());
        let scratch = rig.scratch.clone();
        let shared = state.clone();
        let stand_in = StandIn::start(&rig.scratch, "crabbox", move |call| {
            run(scratch.clone(), shared.clone(), call)
        })
        .await;
        let settings = format!(
            "{{ backend = 'aws', program = '{}', probe = {PROBES} }}",
            stand_in.program.display()
        );
        rig.configure(&format!(
            "profiles.p = {{ provider = 'crabbox', settings = {settings} }}"
        ));
        Self {
            state,
            _stand_in: stand_in,
        }
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock()
    }

    pub fn running(&self) -> Vec<String> {
        self.state()
            .leases
            .iter()
            .filter(|(_, lease)| lease.machine.is_some())
            .map(|(id, _)| id.clone())
            .collect()
    }

    pub fn count(&self, command: &str) -> usize {
        self.state()
            .commands
            .iter()
            .filter(|run| *run == command)
            .count()
    }

    pub fn set_reachable(&self, reachable: bool) {
        let mut state = self.state();
        state.coordinator_down = !reachable;
        state
            .leases
            .values()
            .flat_map(|lease| &lease.machine)
            .for_each(|machine| machine.answers.store(reachable, Relaxed));
    }
}

/// Go's rules: a boolean takes its value only after `=`, and a flag that the command lacks is an error.
fn parse(command: &str, args: &[String]) -> Result<BTreeMap<String, String>, Exit> {
    let known = match command {
        "warmup" => {
            "provider network tailscale class target ttl idle-timeout lease-id slug pond keep market"
        }
        "inspect" => "provider network id json",
        "heartbeat" => "provider id idle-timeout json",
        "stop" => "provider id",
        "list" => "provider pond json",
        _ => "",
    };
    let mut flags = BTreeMap::new();
    let mut args = args.iter();
    while let Some(flag) = args.next().and_then(|arg| arg.strip_prefix("--")) {
        let (name, value) = match flag.split_once('=') {
            Some(pair) => pair,
            None if ["json", "keep", "tailscale"].contains(&flag) => (flag, "true"),
            None => (flag, args.next().map_or("", String::as_str)),
        };
        if !known.split(' ').any(|known| known == name) {
            return Err(Exit::failure(
                2,
                format!("flag provided but not defined: -{name}"),
            ));
        }
        flags.insert(name.into(), value.into());
    }
    Ok(flags)
}

fn with(mut base: Value, changes: &Value) -> Exit {
    base.as_object_mut()
        .unwrap()
        .extend(changes.as_object().cloned().unwrap_or_default());
    Exit::ok(base)
}

async fn run(scratch: Arc<Scratch>, shared: Arc<Mutex<State>>, call: Invocation) -> Exit {
    let command = call.args[0].as_str();
    let flags = match parse(command, &call.args[1..]) {
        Ok(flags) => flags,
        Err(exit) => return exit,
    };
    let id = flags
        .get("id")
        .or(flags.get("lease-id"))
        .cloned()
        .unwrap_or_default();
    let (is_new, prepare) = {
        let mut state = shared.lock();
        state.commands.push(command.into());
        if state.coordinator_down && flags.contains_key("provider") {
            return Exit::failure(
                1,
                format!("coordinator GET /v1/leases/{id}: http 503: unavailable"),
            );
        }
        (
            command == "warmup" && !state.leases.contains_key(&id),
            state.prepare,
        )
    };
    if is_new {
        assert!(
            id.len() == 16
                && id.starts_with("cbx_")
                && id[4..].bytes().all(|byte| byte.is_ascii_hexdigit())
        );
        let machine = Machine::start(&scratch, prepare, &[]).await;
        let key = scratch.path(format!("testboxes/{id}/id_ed25519"));
        scratch.write(&key, std::fs::read(&machine.identity_file).unwrap());
        let lease = Lease {
            machine: Some(machine),
            flags: flags.clone(),
            folder: call.folder.clone(),
            key,
        };
        shared.lock().leases.insert(id.clone(), lease);
    }
    let mut state = shared.lock();
    if let Some(index) = state
        .failures
        .iter()
        .position(|(failing, ..)| *failing == command)
    {
        let (_, code, stderr) = state.failures.remove(index);
        return Exit::failure(code, stderr.replace("ID", &id));
    }
    state.answer(command, &id, &flags, &call)
}

impl State {
    fn answer(
        &mut self,
        command: &str,
        id: &str,
        flags: &BTreeMap<String, String>,
        call: &Invocation,
    ) -> Exit {
        let refusal = |request: String, answer| {
            Exit::failure(
                1,
                format!("warning: slow\ncoordinator {request}: http {answer}"),
            )
        };
        let not_found = r#"404: {"error":"not_found"}"#;
        match (command, self.leases.get_mut(id)) {
            ("--version", _) => Exit::ok(self.version.unwrap_or("0.46.0")),
            ("config", _) => {
                let aws = json!({ "instanceProfile": "" });
                with(
                    json!({ "coordinator": "https://broker.example.com", "brokerMode": "managed", "aws": aws }),
                    &self.config,
                )
            }
            ("list", _) => {
                // The pond is only a filter, so this shows other Gateways' leases too.
                let active = self
                    .leases
                    .iter()
                    .filter(|(_, lease)| lease.machine.is_some());
                let row = |(id, lease): (_, &Lease)| json!({ "id": id, "slug": format!("{}-1a2b", lease.flags["slug"]) });
                let rows: Vec<_> = active.map(row).collect();
                Exit::ok(json!((!rows.is_empty()).then_some(rows)))
            }
            ("warmup", Some(lease))
                if lease.machine.is_some()
                    && lease.flags == *flags
                    && lease.folder == call.folder =>
            {
                Exit::ok(format!("leased {id}\nwarmup complete total=1s\n"))
            }
            ("warmup", _) => refusal(
                format!("PUT /v1/leases/{id}"),
                r#"409: {"error":"lease_id_conflict"}"#,
            ),
            ("inspect", Some(lease)) => {
                let machine = lease.machine.as_ref();
                let seen = json!({
                    "id": id,
                    "state": if machine.is_some() { "active" } else { "released" },
                    "ready": machine.is_some(),
                    "host": "unused.example.com",
                    "sshHost": "127.0.0.1",
                    "sshPort": machine.map_or(0, |machine| machine.port).to_string(),
                    "sshHostKey": machine.map_or("", |machine| &machine.host_key),
                    "sshUser": "box",
                    "sshKey": lease.key,
                    "providerMetadata": { "instanceProfileAttached": false },
                    "aFieldOfALaterVersion": [],
                });
                with(seen, &self.inspection)
            }
            ("inspect", None) => refusal(
                format!("GET /v1/leases/{id}?providerMetadata=authoritative"),
                not_found,
            ),
            (
                "heartbeat",
                Some(Lease {
                    machine: Some(_), ..
                }),
            ) => Exit::ok(json!({ "id": id, "state": "active" })),
            ("heartbeat", _) => refusal(
                format!("POST /v1/leases/{id}/heartbeat"),
                r#"409: {"error":"lease_ended"}"#,
            ),
            ("stop", Some(lease)) => {
                lease.machine = None;
                Exit::failure(0, format!("released lease={id} server=i-0"))
            }
            ("stop", None) => refusal(format!("POST /v1/leases/{id}/release"), not_found),
            _ => Exit::failure(2, format!("unknown command {command}")),
        }
    }
}
