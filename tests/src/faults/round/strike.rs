//! What each kind of fault does to a running session.

use futures_util::future::join_all;
use outrigger_protocol::control::Session;
use serde_json::json;
use tokio::time::{sleep, timeout};

use super::{HEARTBEAT_DEADLINE, Round, SANDBOX, SESSIONS, placement};
use crate::{
    faults::{Kind, Remote, environment_of, kill_box, reboot_box, worker_on},
    model::{Fault, Step},
    rig::{Link, Signal},
};

const PROVIDER_ERRORS: [Fault; 9] = [
    Fault::Status(429),
    Fault::Status(500),
    Fault::EarlyError,
    Fault::ErrorEvent,
    Fault::NoFinalEvent,
    Fault::Cut,
    Fault::Garbage,
    Fault::Stall,
    Fault::Pings,
];

impl Round<'_> {
    /// Returns whether the fault found its target.
    #[expect(clippy::too_many_lines, reason = "one short arm for each kind")]
    pub(super) async fn strike(
        &mut self,
        kind: Kind,
        session: &'static str,
        view: &Session,
    ) -> bool {
        let witness = self.witness;
        let rig = self.witness.rig;
        let relay = &self.remote.relay;
        let environment = environment_of(view);
        let epoch = placement(view).owner_epoch;
        let fenced = || {
            witness.until(session, "the owner is fenced", |view| {
                placement(view).owner_epoch > epoch
            })
        };
        match kind {
            Kind::GatewayKill => rig.restart().await,
            Kind::GatewayRestart => {
                rig.stop().await;
                rig.serve().await;
            }
            Kind::GatewayStop => {
                rig.gateway().signal(Signal::STOP);
                sleep(HEARTBEAT_DEADLINE).await;
                self.pause(500).await;
                rig.gateway().signal(Signal::CONT);
            }
            Kind::WorkerKill => {
                return worker_on(rig, environment)
                    .inspect(|it| it.signal(Signal::KILL))
                    .is_some();
            }
            Kind::WorkerStop => {
                let Some(worker) = worker_on(rig, environment) else {
                    return false;
                };
                worker.signal(Signal::STOP);
                // A worker that has already reported its close is not waited for, so nothing may replace it.
                timeout(self.moment_or(HEARTBEAT_DEADLINE * 4), fenced())
                    .await
                    .ok();
                worker.signal(Signal::CONT);
            }
            Kind::TunnelCut => {
                relay.set(Link::Down);
                self.pause(300).await;
                relay.set(Link::Up);
            }
            Kind::BlackHole => {
                relay.set(Link::BlackHole);
                let shown = witness.until(session, "it is unreachable", |view| {
                    view.status == "unreachable"
                });
                timeout(self.moment_or(HEARTBEAT_DEADLINE * 3), shown)
                    .await
                    .ok();
                relay.set(Link::Up);
            }
            Kind::LostReply => {
                relay.set(Link::OneWay);
                let last = witness.view(session).await.last_entry;
                let acted = witness.until(session, "the Gateway has acted", |view| {
                    view.last_entry > last
                });
                let lost = timeout(HEARTBEAT_DEADLINE / 2, acted).await.is_ok();
                relay.cut();
                relay.set(Link::Up);
                return lost;
            }
            Kind::Duplicate => self.duplicate(session).await,
            Kind::ProviderError => {
                let error = self.rng.choice(PROVIDER_ERRORS).expect("there are some");
                self.note(format!("{error:?}"));
                let step = self.step().fail(error, 1);
                self.play_next(session, step).await;
            }
            Kind::BoxReboot => reboot_box(rig, environment).await,
            Kind::BoxDeath => {
                witness.may_lose_work(session);
                kill_box(rig, environment).await;
                witness
                    .until(session, "the box is given up", |view| {
                        environment_of(view) != environment
                    })
                    .await;
            }
            Kind::Move => return self.start_move(session, view).await,
            Kind::Reclaim => return witness.destroy(environment).await.is_ok(),
            Kind::Dispatch => {
                let prompt = self.script(None);
                let profile = self.rng.choice([SANDBOX, Remote::PROFILE]);
                let step = Step::tool(
                    "dispatch_worker",
                    json!({ "prompt": prompt, "profile": profile }),
                );
                self.play_next(session, step).await;
                let started = |view: &Session| view.children_running > 0 || view.turn.is_none();
                return witness
                    .until(session, "the child starts", started)
                    .await
                    .children_running
                    > 0;
            }
            Kind::Apply => {
                let applied = witness
                    .apply(session, &self.project, self.work_on(session))
                    .await;
                let Some(applied) = applied else { return false };
                witness.undo(applied).await;
            }
            Kind::Publish => {
                return witness
                    .publish(session, &self.origin, self.work_on(session))
                    .await
                    .is_some();
            }
        }
        true
    }

    async fn duplicate(&mut self, session: &'static str) {
        let text = format!("A remark, {}.", self.tag());
        let numbers = join_all([(); 3].map(|()| self.deliver(session, &text))).await;
        assert_eq!(
            numbers, [numbers[0]; 3],
            "a repeated message got a new number"
        );
        self.sent.push((session, text));
        let (first, later) = self.sent.split_at(SESSIONS.len());
        for (session, prompt) in first {
            self.witness
                .create(session, &self.project, SANDBOX, prompt)
                .await;
        }
        join_all(
            later
                .iter()
                .map(|(session, text)| self.deliver(session, text)),
        )
        .await;
    }
}
