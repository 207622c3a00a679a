//! Ends a rig's work as its operator would, and collects the evidence on the way.

use std::{
    fs,
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use futures_util::future::join_all;
use outrigger_protocol::control::{Environment, ListEnvironmentsRequest, ListSessionsRequest, Session, SessionRef};
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{
    Evidence, History, Witness,
    marks::{MARKS_FILE, VARIABLES_FILE},
    persist,
};
use crate::{
    model::script,
    rig::{DEADLINE, Process},
};

/// A larger file on a box is a worker's bundle.
const MAX_SEARCHED_FILE: u64 = 1 << 20;
const POLL: Duration = Duration::from_millis(20);

impl Witness<'_> {
    /// [`Witness::gather`], then asserts all ten promises.
    pub async fn verify(&self) -> Evidence {
        let evidence = self.gather().await;
        evidence.assert_kept();
        evidence
    }

    /// Moves every session to `local`, runs an empty turn there, and destroys every box. So it comes last in a test,
    /// with the Gateway serving and the model's gates open.
    pub async fn gather(&self) -> Evidence {
        let rig = self.rig;
        let processes = rig.scratch.processes();
        let mut exposed = self.on_boxes(&processes);
        let mut secrets = self.secrets.lock().clone();
        let seeds = self.query::<String>("SELECT json_quote(json_extract(record, '$.seed')) FROM environments");
        secrets.extend(seeds.into_iter().filter(|seed| !seed.is_empty()));

        let views = self.list_sessions().await;
        let stuck = join_all(views.iter().map(|view| self.bring_home(&view.name))).await;
        let claimed = || async {
            let boxes = self.list_boxes().await.into_iter();
            boxes.filter(|one| one.state == "attached").map(|one| one.id).collect()
        };
        let unreleased = until_empty(claimed).await;
        let live = self.list_boxes().await.into_iter().filter(|one| !matches!(&*one.state, "destroyed" | "failed"));
        // A refusal shows in the box's state.
        join_all(live.map(|one| async move { self.destroy(&one.id).await.ok() })).await;
        let boxes = self.list_boxes().await;
        let leftovers = match boxes.iter().any(|one| one.state == "orphaned") {
            true => Vec::new(),
            false => until_empty(|| async { rig.scratch.processes().into_iter().filter(is_ours).collect() }).await,
        };

        let mut sessions = Vec::new();
        for (view, stuck) in views.iter().zip(stuck) {
            sessions.push(History { stuck, ..self.history(&view.name, &mut exposed).await });
        }
        exposed.push(("the Gateway's log".into(), rig.log()));
        let shown = "SELECT json_quote(data) FROM entries UNION ALL SELECT json_quote(subject || outcome) FROM audit";
        exposed.push(("a transcript or an audit row".into(), self.query::<String>(shown).concat()));
        let checkouts = self.checkouts.lock().clone().into_iter();
        Evidence {
            sessions,
            integrity: self.query::<String>("SELECT json_quote(quick_check) FROM pragma_quick_check").concat(),
            requests: rig.model.requests(),
            violations: rig.model.violations(),
            marks: self.ledger.read(),
            checkouts: checkouts.map(|(path, before)| (path.clone(), before, rig.folder(path).checkout())).collect(),
            workers: processes.iter().filter(|process| is_loop(process)).map(|loop_| loop_.args[3].clone()).collect(),
            boxes,
            unreleased,
            leases: self.lease_folders().iter().map(|folder| folder.display().to_string()).collect(),
            leftovers,
            secrets,
            exposed,
        }
    }

    /// Says why, if the documented commands do not lead to a session that works on the Gateway.
    async fn bring_home(&self, session: &str) -> Option<String> {
        self.watch(session);
        if self.request_move(session, "local", false).await.is_err()
            && let Err(status) = self.request_move(session, "local", true).await
        {
            return Some(format!("`move --to local --force` failed: {}", status.message()));
        }
        self.until(session, "its children have reported", |view| view.children_running == 0).await;
        self.answered(session).await;
        let text = format!("Are you there? {}", script([]));
        let sent = self.try_send(session, &text, "the way out").await;
        if let Err(status) = &sent {
            return Some(format!("`send` failed: {}", status.message()));
        }
        self.acknowledge(session, &text, sent);
        self.answered(session).await;
        let stored = |view: &Session| view.messages_saved >= view.messages_sent || !view.checkpoint_error.is_empty();
        let view = self.until(session, "the checkpoint is stored", stored).await;
        let works = view.last_outcome == "completed" && view.checkpoint_error.is_empty();
        (!works).then(|| format!("its turn {}: {}{}", view.last_outcome, view.last_error, view.checkpoint_error))
    }

    async fn history(&self, name: &str, exposed: &mut Vec<(String, String)>) -> History {
        let (rig, session) = (self.rig, || SessionRef { session: name.into() });
        let view = persist("GetSession", || async { rig.sessions().get_session(session()).await }).await;
        let view = view.expect("a listed session");
        self.until(name, "the watcher has caught up", |seen| seen.last_entry >= view.last_entry).await;
        let checkpoints = persist("ListCheckpoints", || async { rig.changes().list_checkpoints(session()).await });
        let checkpoints = checkpoints.await.map(|list| list.checkpoints).unwrap_or_default();
        let path = persist("GetPath", || async { rig.changes().get_path(session()).await }).await;
        let anchor = path.ok().map(|answer| rig.folder(answer.path));
        let read = |file| anchor.as_ref().and_then(|anchor| fs::read_to_string(anchor.path.join(file)).ok());
        exposed.extend(read(VARIABLES_FILE).map(|text| (format!("the environment of {name}'s tools"), text)));
        let log =
            anchor.as_ref().filter(|anchor| anchor.has(".git")).map(|anchor| anchor.sh("git log --format=%s || :"));
        let lines = |text: Option<String>| text.unwrap_or_default().lines().map(String::from).collect();
        let of_session = format!("WHERE session_id = '{}'", view.id);
        let attempt = "'run_id', run_id, 'owner_epoch', owner_epoch, 'seq', seq, 'purpose', purpose, 'at', at";
        let entries = self.query(&format!("SELECT data FROM entries {of_session} ORDER BY id"));
        let attempts = self.query(&format!("SELECT json_object({attempt}) FROM model_calls {of_session}"));
        self.know(name, |known| History {
            view,
            entries,
            attempts,
            checkpoints,
            acknowledged: known.acknowledged.clone(),
            events: known.watcher.as_ref().map(|watcher| watcher.log.borrow().events.clone()),
            kept: lines(read(MARKS_FILE)),
            commits: lines(log),
            may_lose_work: known.may_lose_work,
            stuck: None,
        })
    }

    /// The files on each box, and the environment and arguments of our processes there.
    fn on_boxes(&self, processes: &[Process]) -> Vec<(String, String)> {
        let mut files: Vec<_> = (processes.iter().filter(|process| is_ours(process)))
            .flat_map(|process| [process.file("environ"), process.file("cmdline")])
            .collect();
        let mut folders = self.lease_folders();
        while let Some(folder) = folders.pop() {
            for path in children(&folder) {
                match path.symlink_metadata() {
                    // A sandbox's own host key is in its `etc`.
                    Ok(found) if found.is_dir() && !path.ends_with("etc") => folders.push(path),
                    Ok(found) if found.is_file() && found.len() < MAX_SEARCHED_FILE => files.push(path),
                    _ => {}
                }
            }
        }
        let read =
            |path: &PathBuf| Some((path.display().to_string(), String::from_utf8_lossy(&fs::read(path).ok()?).into()));
        files.iter().filter_map(read).collect()
    }

    /// Each lease as its provider has it: a sandbox of the Gateway or of a plugin, or a folder on an SSH server.
    fn lease_folders(&self) -> Vec<PathBuf> {
        let is_plugin =
            |folder: &Path| folder.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"plugin-"));
        let providers = children(&self.rig.scratch.path("")).into_iter();
        let providers = providers.map(|folder| if is_plugin(&folder) { folder } else { folder.join("home/boxes") });
        let folders = providers.chain([self.rig.home().join("boxes")]).flat_map(|provider| children(&provider));
        folders.filter(|folder| folder.is_dir() && !folder.ends_with("bundles")).collect()
    }

    async fn list_sessions(&self) -> Vec<Session> {
        let request = || ListSessionsRequest { limit: 500, ..Default::default() };
        let listed = persist("ListSessions", || async { self.rig.sessions().list_sessions(request()).await });
        listed.await.expect("sessions are listed").sessions
    }

    async fn list_boxes(&self) -> Vec<Environment> {
        let request = ListEnvironmentsRequest { ended: true };
        let listed = persist("ListEnvironments", || async { self.rig.environments().list_environments(request).await });
        listed.await.expect("boxes are listed").environments
    }

    /// Reads the database, with a query that gives one JSON value a row.
    fn query<T: DeserializeOwned>(&self, sql: &str) -> Vec<T> {
        let mut sqlite = self.rig.scratch.command("sqlite3");
        sqlite.args(["-readonly", "-cmd", ".timeout 60000"]).arg(self.rig.home().join("gateway.db")).arg(sql);
        let rows = self.rig.scratch.run(&mut sqlite);
        let rows = serde_json::Deserializer::from_str(&rows).into_iter::<Value>();
        rows.map(|row| row.and_then(serde_json::from_value).expect("a row in the expected form")).collect()
    }
}

/// Whether this is one of the worker's processes on a box.
fn is_ours(process: &Process) -> bool {
    let on_box = |verb: &String| ["run", "workspace", "accept"].contains(&verb.as_str());
    matches!(&process.args[..], [program, verb, ..] if program.contains("worker") && on_box(verb))
}

/// Whether this is a worker itself, and not the launcher that greets it.
pub fn is_loop(process: &Process) -> bool {
    process.is_worker() && process.args.iter().any(|arg| arg == "--detached")
}

fn children(folder: &Path) -> Vec<PathBuf> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path()).collect()
}

/// Gives what is still there at the deadline.
async fn until_empty<T, F: Future<Output = Vec<T>>>(look: impl Fn() -> F) -> Vec<T> {
    let start = Instant::now();
    loop {
        let found = look().await;
        if found.is_empty() || start.elapsed() > DEADLINE {
            return found;
        }
        tokio::time::sleep(POLL).await;
    }
}
