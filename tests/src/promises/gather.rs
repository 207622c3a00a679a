//! Ends a rig's work as its operator would, and collects the evidence on the way.

use std::{
    fs,
    time::{Duration, Instant},
};

use futures_util::future::join_all;
use outrigger_protocol::control::{
    Environment, ListEnvironmentsRequest, ListSessionsRequest, Session, SessionRef,
};

use super::{
    Census, Evidence, History, Witness,
    leases::{has_ended, is_at_rest},
    marks::{MARKS_FILE, VARIABLES_FILE},
    persist,
    rework::SPARES,
};
use crate::{
    model::{now_micros, script},
    rig::{DEADLINE, Process, Rig, eventually, tree},
};

const POLL: Duration = Duration::from_millis(20);

impl Rig {
    /// Asserts every promise. It ends any test that injects a fault, and starts `serve` if that is not running.
    ///
    /// It moves every session to `local`, runs a turn there and destroys every box. So first open the model's gates,
    /// and mend the links and providers that the test broke. A session that can leave its box only by force needs
    /// [`Witness::late`] and [`Witness::may_need_force`].
    ///
    /// It judges what the Gateway, the model and the boxes hold. What a client was told, which tool calls ran, the
    /// checkout, set-up, reviews and traces are judged only for a test that works through [`Witness::new`].
    pub async fn verify(&self) -> Evidence {
        Witness::late(self).verify().await
    }
}

/// How a session came back to the Gateway.
#[derive(Default)]
struct WayOut {
    forced: Option<String>,
    stuck: Option<String>,
}

impl Witness<'_> {
    /// [`Witness::gather`], then asserts every promise.
    pub async fn verify(&self) -> Evidence {
        let evidence = self.gather().await;
        evidence.assert_kept();
        evidence
    }

    /// Moves every session to `local`, runs an empty turn there, and destroys every box. So it comes last in a test,
    /// with the model's gates open.
    pub async fn gather(&self) -> Evidence {
        let rig = self.rig;
        if !rig.gateway_is_running() {
            // A failpoint may end it as it starts, and then the test's supervisor starts another.
            rig.try_serve().await.ok();
        }
        self.log_in().await;
        let workers = rig
            .workers()
            .into_iter()
            .filter(is_loop)
            .map(|worker| worker.args[3].clone())
            .collect();
        rig.lookout.search("");

        let views = self.list_sessions().await;
        let ways_out = join_all(views.iter().map(|view| self.bring_home(&view.name))).await;
        let released = self.census_at_rest().await;
        let abandoned = self.orphans_not_retried(&released.boxes).await;
        // A refusal shows in the box's state.
        let live = released.boxes.iter().filter(|one| !has_ended(one));
        join_all(live.map(async |one| self.destroy(&one.id).await.ok())).await;
        let Census { boxes, leases } = self.census().await;
        let leftovers = until_empty(|| async { self.leftovers(&boxes) }).await;

        let sightings = rig.lookout.sightings();
        let mut exposed: Vec<_> = sightings
            .contents
            .into_iter()
            .map(|(content, place)| (place, content))
            .collect();
        let mut sessions = Vec::new();
        for (view, WayOut { forced, stuck }) in views.iter().zip(ways_out) {
            sessions.push(History {
                forced,
                stuck,
                ..self.history(&view.name, &mut exposed).await
            });
        }
        exposed.extend(self.records());
        for seed in &sightings.seeds {
            self.secret("the seed of a box's keys", seed);
        }
        let of_deleted = "SELECT count(*) FROM audit WHERE kind = 'model' AND session_id NOT IN (SELECT id FROM sessions)";
        let checkouts = self.checkouts.lock().clone().into_iter();
        Evidence {
            sessions,
            integrity: rig
                .query::<String>("SELECT json_quote(quick_check) FROM pragma_quick_check")
                .concat(),
            requests: rig.model.requests(),
            violations: rig.model.violations(),
            requests_of_deleted_sessions: rig.query(of_deleted)[0],
            gathered: now_micros(),
            reworks: self.spares.lock().reworks.clone(),
            marks: self.ledger.read(),
            checkouts: checkouts
                .map(|(path, before)| (path.clone(), before, rig.folder(path).checkout()))
                .collect(),
            set_ups: self.ledger.set_ups(),
            own_files: self.own_files.lock().clone(),
            applies: self.applies.lock().clone(),
            publishes: self.publishes.lock().clone(),
            round_trips: self.round_trips.lock().clone(),
            deletions: self.deletions.lock().clone(),
            greeds: self.greeds.lock().clone(),
            workers,
            released,
            abandoned,
            boxes,
            leases,
            leftovers,
            leases_made: sightings.leases.into_iter().collect(),
            secrets: self.secrets.lock().clone(),
            exposed,
        }
    }

    /// Takes the documented way to a session that works on the Gateway.
    async fn bring_home(&self, session: &str) -> WayOut {
        self.watch(session);
        let mut way_out = WayOut::default();
        if let Err(refusal) = self.request_move(session, "local", false).await {
            way_out.forced = Some(refusal.message().into());
            if let Err(status) = self.request_move(session, "local", true).await {
                way_out.stuck = Some(format!(
                    "`move --to local --force` failed: {}",
                    status.message()
                ));
                return way_out;
            }
        }
        way_out.stuck = self.try_a_turn(session).await.err();
        way_out
    }

    async fn try_a_turn(&self, session: &str) -> Result<(), String> {
        self.until(session, "its children have reported", |view| {
            view.children_running == 0
        })
        .await;
        self.answered(session).await;
        let text = format!("Are you there? {}", script([]));
        let sent = self.try_send(session, &text, "the way out").await;
        if let Err(status) = &sent {
            return Err(format!("`send` failed: {}", status.message()));
        }
        self.acknowledge(session, &text, sent);
        self.answered(session).await;
        let stored = |view: &Session| {
            view.messages_saved >= view.messages_sent || !view.checkpoint_error.is_empty()
        };
        let view = self
            .until(session, "the checkpoint is stored", stored)
            .await;
        if view.last_outcome == "completed" && view.checkpoint_error.is_empty() {
            return Ok(());
        }
        Err(format!(
            "its turn {}: {}{}",
            view.last_outcome, view.last_error, view.checkpoint_error
        ))
    }

    /// Counts the leases at a moment when no box changes its state.
    async fn census(&self) -> Census {
        let states = |boxes: &[Environment]| {
            Vec::from_iter(boxes.iter().map(|one| (one.id.clone(), one.state.clone())))
        };
        let count = || async {
            let before = self.list_boxes().await;
            let leases = self.rig.lookout.leases();
            let boxes = self.list_boxes().await;
            (states(&before) == states(&boxes)).then_some(Census { boxes, leases })
        };
        eventually("the boxes keep their states", count).await
    }

    /// Counts once the Gateway has done what it does unasked, or at the deadline.
    async fn census_at_rest(&self) -> Census {
        let start = Instant::now();
        loop {
            let census = self.census().await;
            if census.boxes.iter().all(is_at_rest) || start.elapsed() > DEADLINE {
                return census;
            }
            tokio::time::sleep(POLL).await;
        }
    }

    /// Waits for the Gateway to try each orphan's teardown again, and gives those for which it does not.
    async fn orphans_not_retried(&self, boxes: &[Environment]) -> Vec<String> {
        let orphans = || {
            boxes
                .iter()
                .filter(|one| one.state == "orphaned")
                .map(|one| one.id.clone())
        };
        until_empty(|| async {
            orphans()
                .filter(|id| self.rig.lookout.retries(id) == 0)
                .collect()
        })
        .await
    }

    /// Our processes on boxes. An orphan's may well be running, since that is what its state says.
    fn leftovers(&self, boxes: &[Environment]) -> Vec<Process> {
        let is_an_orphans = |it: &Process| {
            boxes
                .iter()
                .any(|one| one.state == "orphaned" && it.belongs_to(&one.id))
        };
        self.rig
            .scratch
            .processes()
            .into_iter()
            .filter(|it| it.is_on_box() && !is_an_orphans(it))
            .collect()
    }

    /// What the Gateway writes for people to read, each with its name.
    fn records(&self) -> [(String, String); 3] {
        let shown = "SELECT json_quote(data) FROM entries UNION ALL SELECT json_quote(subject || outcome) FROM audit";
        [
            ("the Gateway's log".into(), self.rig.log()),
            ("a trace".into(), self.traces()),
            (
                "a transcript or an audit row".into(),
                self.rig.query::<String>(shown).concat(),
            ),
        ]
    }

    async fn history(&self, name: &str, exposed: &mut Vec<(String, String)>) -> History {
        let rig = self.rig;
        let session = || SessionRef {
            session: name.into(),
        };
        let view = persist("GetSession", || async {
            rig.sessions().get_session(session()).await
        })
        .await;
        let view = view.expect("a listed session");
        self.until(name, "the watcher has caught up", |seen| {
            seen.last_entry >= view.last_entry
        })
        .await;
        let checkpoints = persist("ListCheckpoints", || async {
            rig.changes().list_checkpoints(session()).await
        });
        let checkpoints = checkpoints
            .await
            .map(|list| list.checkpoints)
            .unwrap_or_default();
        let of_session = format!("WHERE session_id = '{}'", view.id);
        let attempt = "'run_id', run_id, 'owner_epoch', owner_epoch, 'seq', seq, 'attempt', attempt, \
                       'purpose', purpose, 'at', at";
        let mut history = History {
            prefix: rig
                .query(&format!(
                    "SELECT prefix FROM sessions WHERE id = '{}'",
                    view.id
                ))
                .remove(0),
            entries: rig.query(&format!(
                "SELECT data FROM entries {of_session} ORDER BY id"
            )),
            attempts: rig.query(&format!(
                "SELECT json_object({attempt}) FROM model_calls {of_session}"
            )),
            view,
            checkpoints,
            ..History::default()
        };
        self.know(name, |known| {
            history.acknowledged = known.acknowledged.clone();
            history.events = known
                .watcher
                .as_ref()
                .map(|watcher| watcher.log.borrow().events.clone());
            history.exits = known.exits.clone();
            history.may_lose_work = known.may_lose_work;
            history.may_need_force = known.may_need_force;
        });

        let Ok(path) = persist("GetPath", || async {
            rig.changes().get_path(session()).await
        })
        .await
        else {
            return history;
        };
        let anchor = rig.folder(path.path);
        let read = |file| fs::read_to_string(anchor.path.join(file)).unwrap_or_default();
        exposed.push((
            format!("the environment of {name}'s tools"),
            read(VARIABLES_FILE),
        ));
        history.kept = read(MARKS_FILE).lines().map(String::from).collect();
        if anchor.has(".git") {
            history.commits = anchor
                .sh("git log --format=%s || :")
                .lines()
                .map(String::from)
                .collect();
        }
        if anchor.has(SPARES) {
            history.spares = tree(&anchor.path.join(SPARES));
        }
        history
    }

    async fn list_sessions(&self) -> Vec<Session> {
        let request = || ListSessionsRequest {
            limit: 500,
            ..Default::default()
        };
        let listed = persist("ListSessions", || async {
            self.rig.sessions().list_sessions(request()).await
        });
        listed.await.expect("sessions are listed").sessions
    }

    async fn list_boxes(&self) -> Vec<Environment> {
        let request = ListEnvironmentsRequest { ended: true };
        let listed = persist("ListEnvironments", || async {
            self.rig.environments().list_environments(request).await
        });
        listed.await.expect("boxes are listed").environments
    }
}

/// Whether this is a worker itself, and not the launcher that greets it.
pub fn is_loop(process: &Process) -> bool {
    process.is_worker() && process.args.iter().any(|arg| arg == "--detached")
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
