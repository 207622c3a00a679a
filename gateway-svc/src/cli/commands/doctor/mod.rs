//! `doctor`: tries each thing that a session needs, and gives the fix for each that fails.
//!
//! [`project`] has the checks of the current project.

mod project;

use std::{process::Command, sync::Arc};

use gateway_config::Config;
use gateway_control::advice::worded;
use gateway_domain::advice::Problem;
use gateway_environment::{DoctorOutcome, PaidBoxes, TrialRegistry};
use gateway_text::chain;
use outrigger_protocol::{
    control::{
        CreateEnvironmentRequest, DestroyEnvironmentRequest, EnvironmentRef, GetGatewayRequest,
    },
    ids::{EnvironmentId, GatewayId},
};
use serde::Serialize;
use serde_json::json;

use super::env;
use crate::{
    app,
    cli::{
        args::DoctorArgs,
        connection::rpc,
        context::CommandContext,
        error::{Error, Result},
        terminal::{explain_if_slow, interrupt, screen},
        wording,
    },
};

/// The major and minor version of the oldest git that works.
const OLDEST_GIT: [u32; 2] = [2, 29];

#[derive(Serialize)]
struct CheckResult {
    check: String,
    outcome: DoctorOutcome,
    /// What was seen, or the cause and the fix.
    detail: String,
}

/// Runs the checks. It prints each result as it comes, unless they are wanted as one JSON document.
struct Checkup<'a> {
    context: &'a CommandContext,
    results: Vec<CheckResult>,
    /// The profiles that have failed a check, on which no project is tried.
    failed_profiles: Vec<String>,
}

pub async fn doctor(context: &CommandContext, options: DoctorArgs) -> Result {
    let only_profile = &options.profile;
    let mut checkup = Checkup {
        context,
        results: Vec::new(),
        failed_profiles: Vec::new(),
    };
    let Some(config) = checkup.check_config() else {
        return checkup.finish();
    };
    if let Some(name) = only_profile {
        config.placement(name).map_err(Error::Failed)?;
    }

    checkup.check_git();
    let gateway_id = checkup.check_gateway(&config).await;
    checkup.check_models(&config).await?;

    if let Some(gateway_id) = gateway_id {
        let paid = if options.lease {
            PaidBoxes::Lease
        } else {
            PaidBoxes::Skip
        };
        for name in config.profiles.keys() {
            if only_profile.as_ref().is_none_or(|only| only == name) {
                checkup
                    .check_profile(&config, gateway_id, name, paid)
                    .await?;
            }
        }
        tokio::select! {
            checked = checkup.check_project(&config, &options) => checked?,
            () = interrupt::requested() => return Err(Error::Interrupted),
        }
    }
    checkup.finish()
}

impl Checkup<'_> {
    fn check_config(&mut self) -> Option<Arc<Config>> {
        let home = &self.context.home;
        match app::load_config(home) {
            Ok(config) => {
                self.record(
                    "config",
                    DoctorOutcome::Passed,
                    home.config_file.display().to_string(),
                );
                Some(Arc::new(config))
            }
            Err(error) => {
                self.record(
                    "config",
                    DoctorOutcome::Failed,
                    worded(&Problem::of(&error)),
                );
                None
            }
        }
    }

    fn check_git(&mut self) {
        match git_version() {
            Ok(version) => self.record("git", DoctorOutcome::Passed, version),
            Err(problem) => self.record("git", DoctorOutcome::Failed, problem),
        }
    }

    /// Reaches the Gateway or embeds one, which tries the home and its database too.
    async fn check_gateway(&mut self, config: &Config) -> Option<GatewayId> {
        let connection = &self.context.gateway;
        let gateway = match rpc!(connection, gateway.get_gateway(GetGatewayRequest {})).await {
            Ok(gateway) => gateway,
            Err(error) => {
                self.record("gateway", DoctorOutcome::Failed, chain(&error));
                return None;
            }
        };
        let Ok(id) = gateway.id.parse() else {
            self.record(
                "gateway",
                DoctorOutcome::Failed,
                "it gave no id; restart it",
            );
            return None;
        };

        let state = if gateway.hosted {
            "starts; `serve` is not running, so commands host their own"
        } else {
            "serving"
        };
        self.record("gateway", DoctorOutcome::Passed, state);
        for warning in wording::config::warnings(&gateway) {
            self.record("config", DoctorOutcome::Warning, warning);
        }
        if gateway.default_model.is_empty() {
            self.record_no_default_model(config);
        }
        Some(id)
    }

    fn record_no_default_model(&mut self, config: &Config) {
        if config.models.is_empty() {
            let fix = "there is none; add a [models.NAME] table and `default_model` to the config";
            self.record("model", DoctorOutcome::Failed, fix);
        } else {
            let fix = "there is no `default_model`, so each `run` needs --model";
            self.record("model", DoctorOutcome::Warning, fix);
        }
    }

    async fn check_models(&mut self, config: &Arc<Config>) -> Result {
        for reference in config.model_references() {
            screen::status(&format!("Checking {reference}"));
            let checked = tokio::select! {
                checked = gateway_inference::check_model(config, &reference) => checked,
                () = interrupt::requested() => return Err(Error::Interrupted),
            };
            let check = format!("model {reference}");
            match checked {
                Ok(warnings) if warnings.is_empty() => {
                    self.record(&check, DoctorOutcome::Passed, "")
                }
                Ok(warnings) => self.record(&check, DoctorOutcome::Warning, warnings.join("; ")),
                Err(error) => self.record(&check, DoctorOutcome::Failed, chain(&error)),
            }
        }
        Ok(())
    }

    async fn check_profile(
        &mut self,
        config: &Arc<Config>,
        gateway_id: GatewayId,
        name: &str,
        paid: PaidBoxes,
    ) -> Result {
        let context = self.context;
        let trial =
            gateway_environment::diagnose(config, &context.home, gateway_id, name, paid, context);
        let explanation = format!("Trying the profile {name}.");
        for finding in explain_if_slow(&explanation, finish_despite_interrupt(trial)).await {
            let check = format!("{name}: {}", finding.check);
            if finding.outcome == DoctorOutcome::Failed {
                self.failed_profiles.push(name.into());
            }
            self.record(&check, finding.outcome, worded(&finding.detail));
        }
        if interrupt::is_requested() {
            return Err(Error::Interrupted);
        }
        Ok(())
    }

    fn record(&mut self, check: &str, outcome: DoctorOutcome, detail: impl Into<String>) {
        let detail = detail.into();
        if !self.context.wants_json {
            screen::line(format!("{:8} {check:24} {detail}", outcome.word()).trim_end());
        }
        self.results.push(CheckResult {
            check: check.into(),
            outcome,
            detail,
        });
    }

    /// Prints the JSON document if it is wanted, and fails if any check has.
    fn finish(self) -> Result {
        let failures = self
            .results
            .iter()
            .filter(|result| result.outcome == DoctorOutcome::Failed)
            .count();
        let document = json!({ "passed": failures == 0, "findings": self.results });
        self.context.print_result(&document, "");

        if failures > 0 {
            let checks = gateway_text::plural(failures, "check");
            return Err(Error::Failed(format!("{checks} failed")));
        }
        Ok(())
    }
}

/// The first Ctrl-C does not cut a trial short, since a trial ends by destroying its box.
async fn finish_despite_interrupt<T>(trial: impl Future<Output = T>) -> T {
    let mut trial = std::pin::pin!(trial);
    tokio::select! {
        findings = &mut trial => return findings,
        () = interrupt::requested() => {}
    }
    screen::warn("ending the trial and its box. Ctrl-C again leaves at once.");
    trial.await
}

/// What `git --version` prints, or the problem and its fix.
fn git_version() -> Result<String, String> {
    let output = Command::new("git")
        .arg("--version")
        .output()
        .map_err(|error| format!("cannot run git ({error}); install it"))?;
    let version = String::from_utf8_lossy(&output.stdout).trim().to_owned();
    if gateway_text::version(&version).is_none_or(|found| found < OLDEST_GIT) {
        let [major, minor] = OLDEST_GIT;
        return Err(format!(
            "{version} is too old; install {major}.{minor} or later"
        ));
    }
    Ok(version)
}

/// The Gateway records each trial box, so that it can tear the box down if `doctor` is killed.
impl TrialRegistry for CommandContext {
    async fn begin(&self, profile: &str) -> Result<EnvironmentId, String> {
        let request = CreateEnvironmentRequest {
            profile: profile.into(),
        };
        let environment = rpc!(self.gateway, environments.begin_trial(request))
            .await
            .map_err(|error| chain(&error))?;
        environment
            .id
            .parse()
            .map_err(|_| "the Gateway gave no id".into())
    }

    async fn end(&self, environment: EnvironmentId, is_gone: bool) -> Result<(), String> {
        if is_gone {
            let request = EnvironmentRef {
                environment: environment.to_string(),
            };
            if rpc!(self.gateway, environments.end_trial(request))
                .await
                .is_ok()
            {
                return Ok(());
            }
        }
        let request = DestroyEnvironmentRequest {
            environment: environment.to_string(),
            force: false,
        };
        env::destroy_one(self, request)
            .await
            .map_err(|error| chain(&error))?;
        Ok(())
    }
}
