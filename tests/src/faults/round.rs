//! One round of the fault run: two sessions that are kept working, and one fault of each kind in a random order.

mod strike;

use std::time::{Duration, Instant};

use fastrand::Rng;
use futures_util::future::join_all;
use outrigger_protocol::control::{MoveRequest, Placement, Session, SessionRef};
use tokio::{task::JoinSet, time::sleep};

use super::{Kind, Remote, Report, environment_of};
use crate::{
    model::{Step, script},
    promises::{Evidence, History, Witness},
    rig::{Project, Rig, within},
};

/// Short enough to pass many times in a round, and long enough for a login on a loaded machine.
const HEARTBEAT_DEADLINE: Duration = Duration::from_secs(2);
const SESSIONS: [&str; 2] = ["one", "two"];
/// About as many as a round has reworks.
const SPARE_SETS: usize = 40;
/// A round fails when this many tries in a row have struck nothing, and would otherwise never end.
const MAX_MISSES: usize = 100;
const LOCAL: &str = "local";
const SANDBOX: &str = "sandbox";

struct Round<'a> {
    seed: u64,
    rng: Rng,
    witness: &'a Witness<'a>,
    remote: &'a Remote,
    project: Project,
    origin: Project,
    tags: usize,
    /// Each message so far: its session and its text, which is also the source of its key.
    sent: Vec<(&'static str, String)>,
    /// Moves that go on while later faults strike.
    moves: JoinSet<()>,
    /// What was done, which is printed if the round fails.
    diary: Vec<String>,
    began: Instant,
}

/// Panics if a promise is broken, a turn fails or a session stops making progress.
pub async fn play(seed: u64) -> Report {
    let rig = Rig::new().await;
    let witness = Witness::new(&rig);
    let remote = Remote::start(&witness).await;
    remote.install_worker();
    let deadline = HEARTBEAT_DEADLINE.as_millis();
    rig.configure(&format!(
        "timing = {{ heartbeat_deadline = '{deadline}ms', credential_ttl = '{deadline}ms', sweep_interval = '5s' }}
         gateway.log = 'debug'
         agent.turn_retries = 20
         models.lab.stall_deadline = '{deadline}ms'
         profiles.{SANDBOX}.checkpoint.interval = '1s'
         profiles.{}.checkpoint.interval = '1s'",
        Remote::PROFILE
    ));
    let project = rig.git_project("app");
    witness.stock(&project, SPARE_SETS);
    witness.watch_set_up(&[SANDBOX, Remote::PROFILE], &project);
    rig.serve().await;
    witness.log_in().await;
    let mut round = Round {
        seed,
        rng: Rng::with_seed(seed),
        witness: &witness,
        remote: &remote,
        origin: rig.origin_of(&project),
        project,
        tags: 0,
        sent: Vec::new(),
        moves: JoinSet::new(),
        diary: Vec::new(),
        began: Instant::now(),
    };
    for (session, place) in SESSIONS.into_iter().zip([Remote::PROFILE, SANDBOX]) {
        let prompt = round.script(None);
        // Only a session that starts locally can dispatch a child.
        witness
            .create(session, &round.project, LOCAL, &prompt)
            .await;
        round.sent.push((session, prompt));
        let moved = witness.move_to(session, place).await;
        moved.expect("no fault has struck yet");
    }

    let mut deck = Kind::ALL.to_vec();
    let mut report = Report::default();
    round.rng.shuffle(&mut deck);
    let mut misses = 0;
    while !deck.is_empty() {
        misses += 1;
        assert!(misses < MAX_MISSES, "these never find a target: {deck:?}");
        if let Some((kind, moving)) = round.strike_one_of(&deck).await {
            deck.retain(|left| *left != kind);
            misses = 0;
            report.faults.insert(kind, 1);
            if moving {
                report.while_moving += 1;
            }
        }
    }
    for session in SESSIONS {
        round.send(session, script([Step::say("enough")])).await;
    }
    join_all(SESSIONS.map(|session| wind_down(&witness, session))).await;

    let evidence = witness.verify().await;
    sum_up(&evidence, report)
}

/// Checks that no turn failed, and adds what the round's sessions did to its report.
fn sum_up(evidence: &Evidence, report: Report) -> Report {
    for session in &evidence.sessions {
        let failed = session
            .of_kind("notice")
            .find(|notice| notice.outcome == "error" && notice.text.contains("turn failed"));
        assert!(failed.is_none(), "{session}{failed:?}");
    }
    let results: Vec<_> = evidence
        .sessions
        .iter()
        .flat_map(History::calls)
        .filter_map(|(.., result)| result)
        .collect();
    let unknown_outcomes = results
        .iter()
        .filter(|result| result.outcome == "unknown")
        .count();
    Report {
        tool_calls: results.len(),
        model_requests: evidence.requests.len(),
        unknown_outcomes,
        set_ups: evidence.set_ups.len(),
        stale_reviews: evidence
            .applies
            .iter()
            .filter(|apply| apply.written_unconfirmed.is_some())
            .count(),
        ..report
    }
}

/// Lets the session come to rest, and tries on it what needs an idle session.
async fn wind_down(witness: &Witness<'_>, session: &str) {
    witness
        .until(session, "the move has ended", |view| {
            placement(view).destination.is_empty()
        })
        .await;
    witness
        .until(session, "its children have reported", |view| {
            view.children_running == 0
        })
        .await;
    witness.completed(session).await;
    witness
        .send_from_a_script(
            session,
            &script([witness.mark(&format!("last-of-{session}"))]),
        )
        .await
        .ok();
    witness.restore_and_return(session).await;
    witness.try_to_delete(session).await;
}

fn placement(view: &Session) -> &Placement {
    view.placement.as_ref().expect("it is always set")
}

/// Where a session must be for a fault of this kind. Empty is anywhere.
fn places(kind: Kind) -> &'static [&'static str] {
    match kind {
        Kind::TunnelCut | Kind::BlackHole | Kind::LostReply => &[Remote::PROFILE],
        Kind::WorkerKill | Kind::WorkerStop | Kind::Reclaim => &[SANDBOX, Remote::PROFILE],
        Kind::BoxReboot | Kind::BoxDeath => &[SANDBOX],
        Kind::Dispatch => &[LOCAL],
        Kind::GatewayKill | Kind::GatewayRestart | Kind::GatewayStop => &[],
        Kind::Duplicate | Kind::ProviderError | Kind::Move | Kind::Apply | Kind::Publish => &[],
    }
}

fn place(view: &Session) -> &str {
    Some(&*placement(view).profile)
        .filter(|profile| !profile.is_empty())
        .unwrap_or(LOCAL)
}

fn is_open_to(view: &Session, kind: Kind) -> bool {
    let owned = place(view) == LOCAL || !environment_of(view).is_empty();
    let in_place = places(kind).is_empty() || places(kind).contains(&place(view)) && owned;
    let dialling = places(kind) == [Remote::PROFILE]
        && kind != Kind::LostReply
        && placement(view).destination == Remote::PROFILE;
    (in_place || dialling)
        && (kind != Kind::Dispatch
            || placement(view).destination.is_empty() && view.children_running == 0)
}

impl Round<'_> {
    /// Injects the first of these that can strike a running turn, and says whether its session was moving. If none can,
    /// it moves a session to where one could.
    async fn strike_one_of(&mut self, deck: &[Kind]) -> Option<(Kind, bool)> {
        let mut views =
            join_all(SESSIONS.map(async |session| (session, self.witness.view(session).await)))
                .await;
        self.rng.shuffle(&mut views);
        let open = |&kind: &Kind| {
            Some((
                kind,
                views.iter().find(|(_, view)| is_open_to(view, kind))?.0,
            ))
        };
        let Some((kind, session)) = deck.iter().find_map(open) else {
            let session = views[0].0;
            let to = places(deck[0])[0];
            self.keep_working(session).await;
            let moved = self.witness.move_to(session, to).await.map(drop);
            self.note(format!("moved {session} to {to}: {moved:?}"));
            return None;
        };
        for session in SESSIONS {
            self.keep_working(session).await;
        }
        // One fault in four does not wait for the session to get over the last.
        if self.rng.u8(..4) > 0 {
            self.progress(session).await;
        }
        // Half of them race a move, which is not counted.
        if kind != Kind::Dispatch && self.rng.bool() {
            self.start_move(session, &self.witness.view(session).await)
                .await;
        }
        self.pause(300).await;
        let view = self.witness.view(session).await;
        if view.turn.is_none() || !is_open_to(&view, kind) {
            return None;
        }
        let Placement {
            state,
            step,
            owner_epoch,
            ..
        } = placement(&view);
        self.note(format!(
            "{kind:?}: {session} on {}, {state} {step}, e{owner_epoch}, entry {}",
            place(&view),
            view.last_entry
        ));
        self.strike(kind, session, &view)
            .await
            .then_some((kind, !step.is_empty()))
    }

    /// Returns once the move is stored, so that the next faults may strike in the middle of it.
    async fn start_move(&mut self, session: &str, view: &Session) -> bool {
        let mut others = vec![LOCAL, SANDBOX, Remote::PROFILE];
        others.retain(|other| ![place(view), &placement(view).destination].contains(other));
        let to = self.rng.choice(others).expect("a third place");
        self.note(format!("moving {session} to {to}"));
        let mut client = self.witness.rig.sessions();
        let generation = placement(view).generation;
        let request = MoveRequest {
            session: session.into(),
            to: to.into(),
            force: false,
        };
        let (refused, refusal) = tokio::sync::oneshot::channel();
        self.moves.spawn(async move {
            refused
                .send(client.r#move(request).await.is_ok())
                .unwrap_or_default()
        });
        tokio::select! {
            _ = self.witness.until(session, "the move is stored", |view| placement(view).generation > generation) => true,
            moved = refusal => moved == Ok(true),
        }
    }

    async fn keep_working(&mut self, session: &'static str) {
        let view = self.witness.view(session).await;
        if view.turn.is_none() && view.queued.is_empty() {
            let prompt = self.script(None);
            self.send(session, prompt).await;
        }
    }

    /// Waits for one more reply of the model, or for the turn's end.
    async fn progress(&self, session: &str) {
        let steps = |view: &Session| view.turn.as_ref().map(|turn| turn.steps);
        let before = steps(&self.witness.view(session).await).unwrap_or(0);
        let went_on =
            |view: &Session| steps(view).map_or(view.queued.is_empty(), |steps| steps != before);
        self.witness
            .until(session, &format!("{session} makes progress"), went_on)
            .await;
    }

    /// Lets the session get past what has been reviewed. A checkpoint may be refused in the middle of a move.
    async fn work_on(&self, session: &str) {
        self.progress(session).await;
        let mut changes = self.witness.rig.changes();
        within(
            "the checkpoint ends",
            changes.create_checkpoint(SessionRef {
                session: session.into(),
            }),
        )
        .await
        .ok();
    }

    /// Steers the turn into a script that starts with this step, and waits until the model has got through it.
    async fn play_next(&mut self, session: &'static str, step: Step) {
        let prompt = self.script(Some(step));
        self.send(session, prompt).await;
        self.witness
            .until(session, "the message is delivered", |view| {
                view.queued.is_empty()
            })
            .await;
        self.progress(session).await;
    }

    async fn send(&mut self, session: &'static str, text: String) {
        let number = self.deliver(session, &text).await;
        self.witness
            .until(session, "the message shows", |view| {
                view.messages_sent >= number
            })
            .await;
        self.sent.push((session, text));
    }

    async fn deliver(&self, session: &str, text: &str) -> u64 {
        self.witness
            .send_keyed(session, text, &blake3::hash(text.as_bytes()).to_hex())
            .await
    }

    fn script(&mut self, first: Option<Step>) -> String {
        let steps: Vec<_> = (0..self.rng.usize(4..12)).map(|_| self.step()).collect();
        script(first.into_iter().chain(steps))
    }

    /// It spends about as long streaming as in its tools.
    fn step(&mut self) -> Step {
        let tag = self.tag();
        let wait = format!("sleep 0.{:03}", self.rng.u32(..400));
        let calls = match self.rng.u8(..6) {
            0 => self.witness.commit(&tag),
            1 => self
                .witness
                .mark(&tag)
                .calling(self.witness.mark_then(&self.tag(), &wait)),
            2 => self.witness.rework(&tag),
            _ => self.witness.mark_then(&tag, &wait),
        };
        calls
            .saying(format!("Now for {tag} here. "))
            .slowly(Duration::from_millis(self.rng.u64(5..80)))
    }

    fn tag(&mut self) -> String {
        self.tags += 1;
        format!("t{}", self.tags)
    }

    fn moment_or(&mut self, long: Duration) -> Duration {
        if self.rng.bool() {
            long
        } else {
            Duration::from_millis(self.rng.u64(50..800))
        }
    }

    async fn pause(&mut self, most_ms: u64) {
        sleep(Duration::from_millis(self.rng.u64(..most_ms))).await;
    }

    fn note(&mut self, line: String) {
        self.diary.push(format!(
            "{:6.1}s {line}",
            self.began.elapsed().as_secs_f32()
        ));
    }
}

impl Drop for Round<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!(
                "--- the round of seed {}\n{}",
                self.seed,
                self.diary.join("\n")
            );
        }
    }
}
