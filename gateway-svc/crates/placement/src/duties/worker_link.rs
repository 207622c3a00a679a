//! Keeping a worker connected on each of a session's boxes, and noticing when a box is lost.

use std::{
    collections::HashSet,
    convert::Infallible,
    future::pending,
    sync::Arc,
    time::{Duration, Instant},
};

use futures_util::{StreamExt, stream::FuturesUnordered};
use gateway_domain::{
    advice::Problem,
    environment::EnvironmentRecord,
    placement::{Caller, MoveStep, Placement, PlacementEvent, WorkerIdentity, WorkerKey},
    session::SessionState,
};
use gateway_environment::{
    Environment, Environments, Greeting, OnExistingWorker, ServeTunnel, Tunnel,
};
use gateway_session::{
    Session,
    credentials::{Credentials, WorkerBinding},
};
use outrigger_protocol::{ids::EnvironmentId, reconnect::Backoff};
use tokio::time::{sleep, timeout};

use crate::{
    Error,
    claims::{assignment_on, destination_id, owner_id},
    follow::{commit, commit_unless_stale, follow_while, wait_until},
    session_anchor::SessionAnchor,
};

/// A break shorter than this is not shown.
const SHORT_BREAK: Duration = Duration::from_secs(3);
/// The waits between dials.
const FIRST_WAIT: Duration = Duration::from_millis(20);
const LONGEST_WAIT: Duration = Duration::from_secs(15);
/// For this long after a break, no wait is longer than [`LONGEST_EAGER_WAIT`].
const EAGER_TIME: Duration = Duration::from_mins(1);
/// Short enough for the worker to be back within a second of the link.
const LONGEST_EAGER_WAIT: Duration = Duration::from_millis(400);
/// How long a worker has to attach after a handover. Handing over again is cheap, so this is short.
const ATTACH_DEADLINE: Duration = Duration::from_secs(10);
/// A connection that lasted this long was a good one, and the waits start afresh after it.
const GOOD_CONNECTION: Duration = Duration::from_secs(1);
/// How much of a break's cause is stored or logged. It can quote the box.
const MAX_CAUSE_CHARS: usize = 500;

/// Connects the worker on the session's owning box, and the one on its destination.
pub(crate) struct WorkerLink {
    pub session: Arc<Session>,
    pub anchor: Arc<SessionAnchor>,
    pub environments: Arc<Environments>,
    pub credentials: Arc<Credentials>,
    pub serve_tunnel: ServeTunnel,
    pub heartbeat_deadline: Duration,
}

/// A worker that has opened its order stream through a tunnel.
struct AttachedWorker {
    tunnel: Tunnel,
    caller: Caller,
}

/// The present break in the connection to a worker.
struct Outage {
    since: Instant,
    /// The latest reason, for the user.
    cause: String,
    backoff: Backoff,
}

impl WorkerLink {
    /// Attends to each box from when it is assigned to the session until it no longer is.
    pub async fn run(&self) -> Infallible {
        let mut attended = HashSet::new();
        let mut attending = FuturesUnordered::new();
        loop {
            tokio::select! {
                id = self.session.until(|state| unattended_box(state, &attended)) => {
                    attended.insert(id);
                    attending.push(self.attend(id));
                }
                Some(id) = attending.next() => {
                    attended.remove(&id);
                }
            }
        }
    }

    /// Gives `id` back once the box is lost or no longer assigned.
    async fn attend(&self, id: EnvironmentId) -> EnvironmentId {
        let unassigned = wait_until(&self.session, |state| {
            assignment_on(&state.placement, id).is_none()
        });
        let lost = async {
            let record = self.connect_until_lost(id).await;
            self.record_loss(id, record.as_deref()).await;
        };
        tokio::select! {
            () = unassigned => {}
            () = lost => {}
        }
        id
    }

    /// Gives the box's last record, unless the box had ended before this was called.
    async fn connect_until_lost(&self, id: EnvironmentId) -> Option<Arc<EnvironmentRecord>> {
        let environment = self.environments.get(id)?;
        let connected = follow_while(
            &self.session,
            |state| needs_worker(&state.placement, id),
            || self.keep_connected(&environment),
        );
        tokio::select! {
            () = environment.lost() => {}
            never = connected => match never {},
        }
        Some(environment.record())
    }

    async fn record_loss(&self, id: EnvironmentId, record: Option<&EnvironmentRecord>) {
        let cause = record.and_then(|record| record.cause.clone());
        let is_damaged = record.is_some_and(|record| record.damaged);
        commit_unless_stale(&self.session, "box.lost", |draft| {
            let placement = &draft.state().placement;
            let is_destination = !owns(placement, id) && assignment_on(placement, id).is_some();
            if is_destination && cause.is_some() {
                // A move whose new box failed for a known reason fails with that reason.
                draft.place(PlacementEvent::Abort {
                    generation: placement.generation,
                    error: cause.clone().map(Problem::from),
                })
            } else if is_damaged {
                draft.give_up_box(id, &describe_damaged_box(id))
            } else {
                draft.place(PlacementEvent::Lost { environment: id })
            }
        })
        .await;
    }

    /// Connects the box's worker, again and again. A worker that is dead or hung is replaced.
    async fn keep_connected(&self, environment: &Environment) {
        let id = environment.id();
        let _revoke = RevokeOnDrop {
            credentials: &self.credentials,
            environment: id,
        };
        if environment.ready().await.is_err() {
            return pending().await;
        }

        // A warm box may still have the worker of another session.
        let has_greeted = assignment_on(&self.session.state().placement, id)
            .is_some_and(|assignment| assignment.worker.is_some());
        let mut existing = if has_greeted {
            OnExistingWorker::Keep
        } else {
            OnExistingWorker::Replace
        };
        let mut outage = Outage::new();

        loop {
            let connected = tokio::select! {
                connected = self.connect(environment, &mut existing) => connected,
                never = self.show_if_long(id, &outage) => match never {},
            };
            match connected {
                Ok(worker) => self.wait_for_break(environment, worker, &mut outage).await,
                Err(Error::Environment(gateway_environment::Error::WorkerSilent)) => {
                    existing = OnExistingWorker::Replace;
                }
                Err(error) => self.handle_failure(environment, error, &mut outage).await,
            }

            let cause = gateway_text::one_line(&outage.cause, MAX_CAUSE_CHARS);
            tracing::debug!(environment = %id, "reconnecting: {cause}");
            sleep(outage.next_wait()).await;
        }
    }

    /// Marks the box as unreachable if the outage goes on for long enough to matter.
    async fn show_if_long(&self, id: EnvironmentId, outage: &Outage) -> Infallible {
        let unshown_time = SHORT_BREAK.min(self.heartbeat_deadline / 2);
        sleep(unshown_time.saturating_sub(outage.since.elapsed())).await;
        self.set_unreachable(id, Some(&outage.cause)).await;
        pending().await
    }

    /// Waits for a connection to end, and starts the next outage.
    async fn wait_for_break(
        &self,
        environment: &Environment,
        worker: AttachedWorker,
        outage: &mut Outage,
    ) {
        self.set_unreachable(environment.id(), None).await;
        let connected_at = Instant::now();
        outage.cause = tokio::select! {
            why = worker.tunnel.closed() => why,
            () = self.session.detached(worker.caller) => "its worker stopped answering".into(),
        };
        outage.since = Instant::now();

        worker.tunnel.linger().await;
        environment.connection().disconnect();
        if outage.since - connected_at >= GOOD_CONNECTION {
            outage.backoff.reset();
        }
    }

    async fn handle_failure(&self, environment: &Environment, error: Error, outage: &mut Outage) {
        let id = environment.id();
        outage.cause = gateway_text::chain(&error);
        match error {
            Error::Environment(error) if error.is_transient() => {
                environment.connection().disconnect();
            }
            // SSH works, so the connections stay. Work can be collected from a box whose loop is dead.
            Error::Worker(_) => {}
            _ => self.abort_move_to(id, &outage.cause).await,
        }
        if outage.since.elapsed() >= SHORT_BREAK {
            self.set_unreachable(id, Some(&outage.cause)).await;
        }
    }

    /// Greets the worker, fences its predecessor if it is new, and hands it a credential.
    async fn connect(
        &self,
        environment: &Environment,
        existing: &mut OnExistingWorker,
    ) -> Result<AttachedWorker, Error> {
        let id = environment.id();
        let greeting = environment.connection().greet_worker(*existing).await?;
        // Whatever fails from here on, the worker that is running now is this session's.
        *existing = OnExistingWorker::Keep;
        let key = WorkerKey::try_from(&greeting.hello.public_key[..])
            .map_err(|_| Error::Worker("its worker sent a malformed key".into()))?;
        self.record_greeting(id, key, &greeting).await;

        let anchor = self.anchor.when_copied().await?;
        let session = self.session.id();
        let credential = self.credentials.mint(WorkerBinding {
            environment: id,
            session,
            worker_key: key,
            bundle_hash: greeting.bundle_hash().into(),
            runtime: greeting.runtime().into(),
            egress: greeting.has_egress(),
        });
        let serve = self.serve_tunnel.clone();
        let tunnel = greeting
            .hand_over(session, &credential, anchor.working_directory(), serve)
            .await?;

        let caller = Caller::Worker {
            environment: id,
            key,
        };
        let deadline = ATTACH_DEADLINE.min(self.heartbeat_deadline * 2);
        tokio::select! {
            attached = timeout(deadline, self.session.attached(caller)) => {
                attached.map_err(|_| Error::Worker("its worker did not connect".into()))?;
            }
            why = tunnel.closed() => return Err(Error::Worker(why.into())),
            why = self.credentials.refusal(id) => return Err(Error::NotAdmitted(why)),
        }
        Ok(AttachedWorker { tunnel, caller })
    }

    async fn record_greeting(&self, id: EnvironmentId, key: WorkerKey, greeting: &Greeting) {
        commit_unless_stale(&self.session, "worker.greeted", |draft| {
            let bundle_hash = greeting.bundle_hash().into();
            draft.place(PlacementEvent::Greeted {
                environment: id,
                worker: WorkerIdentity { key, bundle_hash },
            })?;
            // The processes that were ended on a destination belonged to some earlier session.
            if owns(&draft.state().placement, id) {
                draft.processes_ended(&greeting.hello.ended_processes);
            }
            Ok(())
        })
        .await;
    }

    /// Stores why the box cannot be reached, or with `None` that it can. Only the owner counts.
    async fn set_unreachable(&self, id: EnvironmentId, cause: Option<&str>) {
        let cause = cause.map(|cause| gateway_text::one_line(cause, MAX_CAUSE_CHARS));
        commit(&self.session, "box.reachability", |draft| {
            if owns(&draft.state().placement, id) {
                draft.set_unreachable(cause.clone());
            }
        })
        .await;
    }

    /// Fails the session's move, if it is a move to this box.
    async fn abort_move_to(&self, id: EnvironmentId, error: &str) {
        commit_unless_stale(&self.session, "move.abort", |draft| {
            let placement = &draft.state().placement;
            if destination_id(placement) != Some(id) {
                return Ok(());
            }
            draft.place(PlacementEvent::Abort {
                generation: placement.generation,
                error: Some(error.into()),
            })
        })
        .await;
    }
}

impl Outage {
    /// The outage with which every link begins.
    fn new() -> Self {
        Self {
            since: Instant::now(),
            cause: "the Gateway is reconnecting".into(),
            backoff: Backoff::new(FIRST_WAIT, LONGEST_WAIT),
        }
    }

    fn next_wait(&mut self) -> Duration {
        let wait = self.backoff.next_wait();
        if self.since.elapsed() < EAGER_TIME {
            wait.min(LONGEST_EAGER_WAIT)
        } else {
            wait
        }
    }
}

/// Revokes a box's credentials when its link ends, as it does when the box is fenced.
struct RevokeOnDrop<'a> {
    credentials: &'a Credentials,
    environment: EnvironmentId,
}

impl Drop for RevokeOnDrop<'_> {
    fn drop(&mut self) {
        self.credentials.revoke(self.environment);
    }
}

/// What a session is told of a box that still exists, but whose record cannot be read.
fn describe_damaged_box(id: EnvironmentId) -> String {
    format!(
        "The session's box {id} cannot be used, because its record in the database is damaged. \
         It has not been destroyed, and may hold work that was never collected."
    )
}

fn unattended_box(
    state: &SessionState,
    attended: &HashSet<EnvironmentId>,
) -> Option<EnvironmentId> {
    let assignments = state.placement.assignments();
    assignments
        .map(|assignment| assignment.environment)
        .find(|id| !attended.contains(id))
}

/// Once a move has ended the processes on its source, that box gets no new worker.
fn needs_worker(placement: &Placement, id: EnvironmentId) -> bool {
    !owns(placement, id) || placement.step() < Some(MoveStep::Fence)
}

fn owns(placement: &Placement, id: EnvironmentId) -> bool {
    owner_id(placement) == Some(id)
}
