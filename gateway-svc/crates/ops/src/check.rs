//! Trying a project in a real box.
//!
//! A box gets its loan, its files, its set-up and its seal by way of a session. So the trial is a
//! session too, with no message, which takes the everyday path and is then deleted.

use std::{collections::HashSet, sync::Arc, time::Duration};

use gateway_domain::{
    advice::Problem,
    entry::Prefix,
    placement::{Destination, MoveMode},
};
use gateway_placement::SessionControl;
use gateway_session::{NewSession, Session};
use gateway_store::sessions::FrozenSettings;
use gateway_support::task;
use gateway_text::one_line;
use outrigger_protocol::{
    control::{
        CheckProjectResponse, DeleteSessionRequest, ListSessionsRequest, ProjectCheck, ProjectRef,
        RefusedHost,
    },
    ids::SessionId,
};
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use crate::{
    Error, Ops,
    diagnosis::{Failure, diagnose},
    projects::{InspectedProject, describe_refused},
};

/// Starts the name of each trial's session.
const NAME_PREFIX: &str = "doctor-";
/// A toolchain only has to say its version, but may first have to unpack itself.
const PROBE_TIMEOUT: Duration = Duration::from_mins(2);
const MAX_SHOWN_CHARS: usize = 100;

/// The sessions of the trials that this Gateway is running.
pub(crate) type RunningTrials = Mutex<HashSet<SessionId>>;

/// One command to try in the box.
struct TrialCommand {
    name: String,
    command: String,
    timeout: Duration,
}

impl Ops {
    /// Runs the project's `check`, or else its toolchains, in a new box. With neither, and with no
    /// set-up to try, it leases nothing and gives no results.
    pub async fn check_project(
        self: &Arc<Self>,
        request: ProjectRef,
    ) -> Result<CheckProjectResponse, Error> {
        let inspected = self.inspect_project(request.clone()).await?;
        // An inspection passes over an unknown profile, which `run` would refuse.
        if request.placement.is_empty()
            && let Err(error) = inspected.project.placement(None)
        {
            let checks = vec![failed("profile", &Problem::of(&error), String::new())];
            return Ok(CheckProjectResponse { checks });
        }
        let profile = inspected.inspection.profile.as_ref();
        let has_set_up = profile.is_some_and(|profile| profile.setup.is_some());
        if trial_commands(&inspected).is_empty() && !has_set_up {
            return Ok(CheckProjectResponse::default());
        }

        // The trial has a task of its own, which tidies up even if the caller hangs up.
        let caller_gone = CancellationToken::new();
        let _cancel_on_drop = caller_gone.clone().drop_guard();
        let ops = self.clone();
        let trial = async move { ops.run_trial(request, inspected, caller_gone).await };
        let checks = task::run_to_end("trying a project", trial).await??;
        Ok(CheckProjectResponse { checks })
    }

    async fn run_trial(
        &self,
        request: ProjectRef,
        inspected: InspectedProject,
        caller_gone: CancellationToken,
    ) -> Result<Vec<ProjectCheck>, Error> {
        let id = SessionId::random();
        self.trials.lock().insert(id);
        let checks = match self.create_trial_session(id, request, &inspected).await {
            Ok(session) => tokio::select! {
                checks = self.try_in_box(&session, &inspected) => Ok(checks),
                () = caller_gone.cancelled() => Ok(Vec::new()),
            },
            Err(error) => Err(error),
        };
        self.trials.lock().remove(&id);
        self.delete_ended_trials().await?;
        checks
    }

    async fn create_trial_session(
        &self,
        id: SessionId,
        request: ProjectRef,
        inspected: &InspectedProject,
    ) -> Result<Arc<Session>, Error> {
        let project = &inspected.project;
        let new_session = NewSession {
            id,
            name: Some(trial_name(&id.to_string())),
            parent: None,
            dir: request.dir,
            model: self.default_model().unwrap_or_default(),
            options: Default::default(),
            profile: Some(inspected.placement.clone()),
            request_key: None,
            frozen: FrozenSettings {
                prefix: Prefix::default(),
                sync: project.sync_rules(&inspected.placement),
                caller: project.caller(request.caller_environment)?,
            },
            prompt: String::new(),
            images: Vec::new(),
            warnings: Vec::new(),
        };
        let created = self.sessions.create(new_session).await?;
        created.ok_or_else(|| Error::Unavailable("the trial's name is taken; repeat it".into()))
    }

    async fn try_in_box(
        &self,
        session: &Arc<Session>,
        inspected: &InspectedProject,
    ) -> Vec<ProjectCheck> {
        self.placements.release_on_exit(session.id());
        let control = self.placements.drive(session);
        let destination = Destination::Profile(inspected.placement.clone());
        if let Err(error) = control.move_to(destination, MoveMode::Orderly).await {
            let mut problem = Problem::of(&error);
            let refused = &self.refused_to(session).await;
            if !refused.is_empty() {
                let failure = Failure {
                    cause: problem.cause,
                    output: "",
                    refused,
                };
                problem = diagnose(failure, inspected);
            }
            return vec![failed("box", &problem, String::new())];
        }

        let profile = &inspected.placement;
        let mut checks = vec![passed("box", format!("a box of {profile} is ready for it"))];
        for command in trial_commands(inspected) {
            checks.push(
                self.try_command(session, &control, &command, inspected)
                    .await,
            );
        }
        checks
    }

    async fn try_command(
        &self,
        session: &Session,
        control: &SessionControl,
        trial: &TrialCommand,
        inspected: &InspectedProject,
    ) -> ProjectCheck {
        let shown = one_line(&trial.command, MAX_SHOWN_CHARS);
        let result = match control.run_on_box(&trial.command, trial.timeout).await {
            Ok(result) => result,
            Err(error) => return failed(&trial.name, &Problem::of(&error), String::new()),
        };
        let Some(failure) = result.failure else {
            return passed(&trial.name, format!("`{shown}` succeeds in the box"));
        };
        let failure = Failure {
            cause: format!("`{shown}` {failure} in the box"),
            output: &result.last_output,
            refused: &self.refused_to(session).await,
        };
        failed(
            &trial.name,
            &diagnose(failure, inspected),
            result.last_output,
        )
    }

    /// The hosts that a trial's box has been refused, the latest first.
    async fn refused_to(&self, session: &Session) -> Vec<RefusedHost> {
        let refused = self.store.hosts_refused_to(session.id()).await;
        // Without them, the failure is only explained less well.
        let refused = refused.unwrap_or_default().into_iter();
        refused.map(describe_refused).collect()
    }

    /// Deletes the session of each trial that is over, which includes any that a crash left behind.
    async fn delete_ended_trials(&self) -> Result<(), Error> {
        let search = ListSessionsRequest {
            search: NAME_PREFIX.into(),
            ..ListSessionsRequest::default()
        };
        for session in self.list_sessions(search).await?.sessions {
            let is_trial = session.name == trial_name(&session.id) && session.messages_sent == 0;
            let id = session.id.parse();
            if !is_trial || id.is_ok_and(|id| self.trials.lock().contains(&id)) {
                continue;
            }
            let request = DeleteSessionRequest {
                session: session.id,
                discard: true,
                force: true,
            };
            match self.delete_session(request).await {
                // Another trial that has just ended was quicker.
                Ok(_) | Err(Error::NotFound(_)) => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }
}

/// No session of the user's has such a name, since none knows its id before it is named.
fn trial_name(id: &str) -> String {
    format!("{NAME_PREFIX}{id:.8}")
}

fn trial_commands(inspected: &InspectedProject) -> Vec<TrialCommand> {
    let inspection = &inspected.inspection;
    let Some(profile) = &inspection.profile else {
        return Vec::new();
    };
    if let Some(check) = &profile.check {
        return vec![TrialCommand {
            name: "check".into(),
            command: check.clone(),
            timeout: profile.setup_timeout,
        }];
    }
    let probes = inspection.discovery.probes.iter();
    probes
        .map(|probe| TrialCommand {
            name: probe.name.clone(),
            command: probe.command.clone(),
            timeout: PROBE_TIMEOUT,
        })
        .collect()
}

fn passed(name: &str, detail: String) -> ProjectCheck {
    ProjectCheck {
        name: name.into(),
        passed: true,
        detail,
        ..ProjectCheck::default()
    }
}

fn failed(name: &str, problem: &Problem, output: String) -> ProjectCheck {
    ProjectCheck {
        name: name.into(),
        passed: false,
        detail: problem.cause.clone(),
        advice: problem.advice.as_ref().map(|advice| advice.to_proto()),
        output,
    }
}
