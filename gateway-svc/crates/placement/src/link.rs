//! Keeping a worker connected on each of a session's boxes, and giving back the boxes that it no longer needs.

use std::{
    collections::HashSet,
    convert::Infallible,
    future::pending,
    sync::Arc,
    time::{Duration, Instant},
};

use futures_util::{StreamExt, stream::FuturesUnordered};
use outrigger_protocol::{ids::EnvironmentId, reconnect::Backoff};
use tokio::time::{sleep, timeout};

use super::{Driver, Error};
use gateway_domain::{
    placement::{self, BoxAssignment, Caller, Event, Placement, Step},
    session::SessionState,
};
use gateway_environment::{Environment, Release, Tunnel, Worker};
use gateway_session::credentials::{Binding, Credentials};

/// A break shorter than this is not shown.
const SHORT_BREAK: Duration = Duration::from_secs(3);
/// For this long after a break, redial often enough to be back within a second of the link.
const EAGER: (Duration, Duration) = (Duration::from_mins(1), Duration::from_millis(400));
const FIRST_WAIT: Duration = Duration::from_millis(20);
const LONGEST_WAIT: Duration = Duration::from_secs(15);
/// How long a worker has to attach after a handover. Handing over again costs nothing, so this is short.
const ATTACH_DEADLINE: Duration = Duration::from_secs(10);
/// A connection that lasted this long was a good one, and the next break starts afresh.
const SETTLED: Duration = Duration::from_secs(1);

impl Driver {
    pub(super) async fn attend_boxes(&self) -> Infallible {
        let mut attended = HashSet::new();
        let mut tasks = FuturesUnordered::new();
        loop {
            let unattended = |state: &SessionState| {
                state
                    .placement
                    .assignments()
                    .map(|assignment| assignment.environment)
                    .find(|id| !attended.contains(id))
            };
            tokio::select! {
                id = self.session.until(unattended) => {
                    attended.insert(id);
                    tasks.push(self.attend(id));
                }
                Some(id) = tasks.next() => drop(attended.remove(&id)),
            }
        }
    }

    /// Gives back each box that the session has claimed and no longer needs. Returns whether all went back.
    pub async fn release_strays(&self) -> bool {
        let _leasing = self.leasing.lock().await;
        let mut released = true;
        for environment in self.parts().environments.held_by(self.session.id()) {
            let placement = &self.session.state().placement;
            let generation = environment.record().claim.map(|claim| claim.generation);
            let awaited = placement.step() == Some(Step::Request)
                && generation == Some(placement.generation.get());
            if awaited || assignment(placement, environment.id()).is_some() {
                continue;
            }
            let how = if placement.reusable == Some(environment.id()) {
                Release::Reuse
            } else {
                Release::Destroy
            };
            if let Err(error) = environment.release_for(self.session.id(), how).await {
                tracing::error!(environment = %environment.id(), "cannot release: {}", gateway_text::chain(&error));
                released = false;
            }
        }
        released
    }

    /// Looks after one box for as long as the session needs it.
    async fn attend(&self, id: EnvironmentId) -> EnvironmentId {
        let watch = async {
            let mut error = None;
            if let Some(environment) = self.parts().environments.get(id) {
                // Once its processes have been ended, a source gets no new worker.
                let wanted = |state: &SessionState| {
                    let placement = &state.placement;
                    (!owns(placement, id) || placement.step() < Some(Step::Fence)).then_some(())
                };
                tokio::select! {
                    () = environment.lost() => {}
                    never = self.follow(wanted, |()| self.link(&environment)) => match never {},
                }
                error = environment.record().cause.clone();
            }
            self.insist("box.lost", |draft| match &draft.state().placement {
                placement
                    if error.is_some()
                        && !owns(placement, id)
                        && assignment(placement, id).is_some() =>
                {
                    draft.place(Event::Abort {
                        generation: placement.generation,
                        error: error.clone(),
                    })
                }
                _ => draft.place(Event::Lost { environment: id }),
            })
            .await;
        };
        tokio::select! {
            () = self.session.until(|state| assignment(&state.placement, id).is_none().then_some(())) => {}
            () = watch => {}
        }
        id
    }

    /// Connects the box's worker, again and again. A worker that is dead or hung is replaced in place.
    async fn link(&self, environment: &Arc<Environment>) {
        let id = environment.id();
        let timing = self.parts().config.timing;
        let _revoke = Revoke(&self.parts().credentials, id);
        if environment.ready().await.is_err() {
            return pending().await;
        }
        // A warm box may still have another session's worker.
        let known = assignment(&self.session.state().placement, id)
            .is_some_and(|assignment| assignment.worker.is_some());
        let mut worker = if known { Worker::Keep } else { Worker::Replace };
        let mut cause = "the Gateway is reconnecting".to_owned();
        let mut down_since = Instant::now();
        let mut backoff = Backoff::new(FIRST_WAIT, LONGEST_WAIT);
        loop {
            let flag = async {
                sleep(
                    SHORT_BREAK
                        .min(timing.heartbeat_deadline / 2)
                        .saturating_sub(down_since.elapsed()),
                )
                .await;
                self.set_unreachable(id, Some(&cause)).await;
                pending::<Infallible>().await
            };
            let connected = tokio::select! {
                connected = self.connect(environment, &mut worker) => connected,
                never = flag => match never {},
            };
            match connected {
                Ok((tunnel, caller)) => {
                    self.set_unreachable(id, None).await;
                    let since = Instant::now();
                    cause = tokio::select! {
                        why = tunnel.closed() => why,
                        () = self.session.detached(caller) => "its worker stopped answering".into(),
                    };
                    down_since = Instant::now();
                    tunnel.linger().await;
                    environment.disconnect();
                    if down_since - since >= SETTLED {
                        backoff.reset();
                    }
                }
                Err(Error::Environment(error)) if error.is_worker_silent() => {
                    worker = Worker::Replace
                }
                Err(error) => {
                    cause = gateway_text::chain(&error);
                    match error {
                        Error::Environment(error) if error.is_connection() => {
                            environment.disconnect()
                        }
                        // SSH works, so the connections stay: work can be collected from a box whose loop is dead.
                        Error::Worker(_) => {}
                        _ => self.refuse_destination(id, &cause).await,
                    }
                    if down_since.elapsed() >= SHORT_BREAK {
                        self.set_unreachable(id, Some(&cause)).await;
                    }
                }
            }
            tracing::debug!(environment = %id, "reconnecting: {}", gateway_text::one_line(&cause, 500));
            let wait = backoff.next_wait();
            sleep(if down_since.elapsed() < EAGER.0 {
                wait.min(EAGER.1)
            } else {
                wait
            })
            .await;
        }
    }

    /// Greets the worker, fences its predecessor if it is new, and hands it a credential.
    async fn connect(
        &self,
        environment: &Environment,
        worker: &mut Worker,
    ) -> Result<(Tunnel, Caller), Error> {
        let id = environment.id();
        let session = &self.session;
        let greeting = environment.greet_worker(*worker).await?;
        *worker = Worker::Keep;
        let key = greeting.hello.public_key[..].try_into();
        let key = key.map_err(|_| Error::Worker("its worker sent a malformed key".into()))?;
        let greeted = Event::Greeted {
            environment: id,
            worker: placement::Worker {
                key,
                bundle_hash: greeting.bundle_hash.clone(),
            },
        };
        self.insist("worker.greeted", |draft| {
            draft.place(greeted.clone())?;
            if owns(&draft.state().placement, id) {
                draft.processes_ended(&greeting.hello.ended_processes);
            }
            Ok(())
        })
        .await;
        let anchor = self.anchored().await?;
        let credential = self.parts().credentials.mint(Binding {
            environment: id,
            session: session.id(),
            worker_key: key,
            bundle_hash: greeting.bundle_hash.clone(),
            runtime: greeting.runtime.clone(),
            egress: greeting.egress(),
        });
        let caller = Caller::Worker {
            environment: id,
            key,
        };
        let deadline = ATTACH_DEADLINE.min(self.parts().config.timing.heartbeat_deadline * 2);
        let tunnel = greeting
            .hand_over(session.id(), &credential, anchor.working_directory())
            .await?;
        let attached = tokio::select! {
            attached = timeout(deadline, session.attached(caller)) => attached.map_err(|_| "its worker did not connect".into()),
            why = tunnel.closed() => Err(why),
            why = self.parts().credentials.refusal(id) => return Err(Error::NotAdmitted(why)),
        };
        attached.map(|()| (tunnel, caller)).map_err(Error::Worker)
    }

    async fn set_unreachable(&self, id: EnvironmentId, cause: Option<&str>) {
        self.record("box.reachability", |draft| {
            if owns(&draft.state().placement, id) {
                draft.set_unreachable(cause.map(|cause| gateway_text::one_line(cause, 500)));
            }
        })
        .await;
    }

    async fn refuse_destination(&self, id: EnvironmentId, error: &str) {
        self.insist("move.abort", |draft| match &draft.state().placement {
            placement
                if placement
                    .next_assignment()
                    .is_some_and(|assignment| assignment.environment == id) =>
            {
                draft.place(Event::Abort {
                    generation: placement.generation,
                    error: Some(error.into()),
                })
            }
            _ => Ok(()),
        })
        .await;
    }
}

/// Revokes a box's credentials when its link ends, which fencing makes it do.
struct Revoke<'a>(&'a Credentials, EnvironmentId);

impl Drop for Revoke<'_> {
    fn drop(&mut self) {
        self.0.revoke(self.1);
    }
}

fn assignment(placement: &Placement, id: EnvironmentId) -> Option<&BoxAssignment> {
    placement
        .assignments()
        .find(|assignment| assignment.environment == id)
}

fn owns(placement: &Placement, id: EnvironmentId) -> bool {
    placement
        .assignment()
        .is_some_and(|assignment| assignment.environment == id)
}
