//! `doctor`: tries each thing that a session needs, and gives the fix for each that fails.

use std::{process::Command, sync::Arc};

use outrigger_protocol::{
    control::{CreateEnvironmentRequest, EnvironmentRef, Gateway, GetGatewayRequest},
    ids::{EnvironmentId, GatewayId},
};
use serde::Serialize;
use serde_json::json;

use crate::cli::{
    Context, env,
    error::{Error, Result},
    host::explain_if_slow,
    interrupt,
    link::rpc,
    screen,
};
use crate::app;
use gateway_config::Config;
use gateway_environment::{Books, Outcome, Paid};

const OLDEST_GIT: [u32; 2] = [2, 29];

#[derive(Serialize)]
struct Finding {
    check: String,
    outcome: Outcome,
    /// What was seen, or the cause and the fix.
    detail: String,
}

/// Prints findings as they come, unless they are wanted as one document.
struct Report<'a> {
    context: &'a Context,
    findings: Vec<Finding>,
}

pub async fn doctor(context: &Context, profile: Option<String>, lease: bool) -> Result {
    let mut report = Report {
        context,
        findings: Vec::new(),
    };
    let loaded = app::load_config(&context.home).map_err(|error| gateway_text::chain(&error));
    report.check(
        "config",
        loaded
            .as_ref()
            .map(|_| context.home.config_file.display().to_string())
            .map_err(Clone::clone),
    );
    if let Ok(config) = loaded {
        profile
            .iter()
            .try_for_each(|name| config.placement(name).map(drop))
            .map_err(Error::Failed)?;
        examine(
            &mut report,
            &Arc::new(config),
            profile.as_deref(),
            if lease { Paid::Lease } else { Paid::Skip },
        )
        .await?;
    }
    let failed = report
        .findings
        .iter()
        .filter(|finding| finding.outcome == Outcome::Failed)
        .count();
    context.report(
        &json!({ "passed": failed == 0, "findings": report.findings }),
        |_| String::new(),
    );
    if failed == 0 {
        Ok(())
    } else {
        Err(Error::Failed(format!(
            "{} failed",
            gateway_text::plural(failed, "check")
        )))
    }
}

async fn examine(
    report: &mut Report<'_>,
    config: &Arc<Config>,
    only: Option<&str>,
    paid: Paid,
) -> Result {
    let context = report.context;
    report.check("git", git_version());
    let gateway = gateway(context).await;
    let hosting = "starts; `serve` is not running, so commands host their own";
    let state = gateway
        .as_ref()
        .map(|(_, view)| if view.hosted { hosting } else { "serving" });
    report.check("gateway", state.map(Into::into).map_err(Clone::clone));

    if gateway
        .as_ref()
        .is_ok_and(|(_, view)| view.default_model.is_empty())
    {
        let (outcome, fix) = match config.models.is_empty() {
            true => (
                Outcome::Failed,
                "there is none; add a [models.NAME] table and `default_model` to the config",
            ),
            false => (
                Outcome::Warning,
                "there is no `default_model`, so each `run` needs --model",
            ),
        };
        report.add("model", outcome, fix.into());
    }
    for reference in config.model_references() {
        screen::status(&format!("Checking {reference}"));
        let checked = tokio::select! {
            checked = gateway_inference::check_model(config, &reference) => checked,
            () = interrupt::first() => return Err(Error::Interrupted),
        };
        let (outcome, detail) = match checked {
            Ok(warnings) if warnings.is_empty() => (Outcome::Passed, String::new()),
            Ok(warnings) => (Outcome::Warning, warnings.join("; ")),
            Err(error) => (Outcome::Failed, gateway_text::chain(&error)),
        };
        report.add(&format!("model {reference}"), outcome, detail);
    }

    let Ok((gateway, _)) = gateway else {
        return Ok(());
    };
    for name in config
        .profiles
        .keys()
        .filter(|name| only.is_none_or(|only| only == *name))
    {
        // Not cut short by Ctrl-C, since it ends by destroying its trial box.
        let diagnosis =
            gateway_environment::diagnose(config, &context.home, gateway, name, paid, context);
        let diagnosis = async {
            let stopping = async {
                interrupt::first().await;
                screen::warn("ending the trial and its box. Ctrl-C again leaves at once.");
                std::future::pending().await
            };
            tokio::select! { findings = diagnosis => findings, never = stopping => never }
        };
        for finding in explain_if_slow(&format!("Trying the profile {name}."), diagnosis).await {
            report.add(
                &format!("{name}: {}", finding.check),
                finding.outcome,
                finding.detail,
            );
        }
        if interrupt::happened() {
            return Err(Error::Interrupted);
        }
    }
    Ok(())
}

fn git_version() -> std::result::Result<String, String> {
    let output = Command::new("git").arg("--version").output();
    let output = output.map_err(|error| format!("cannot run git ({error}); install it"))?;
    let version = String::from_utf8_lossy(&output.stdout).trim().to_owned();
    let [major, minor] = OLDEST_GIT;
    if gateway_text::version(&version) < Some(OLDEST_GIT) {
        return Err(format!(
            "{version} is too old; install {major}.{minor} or later"
        ));
    }
    Ok(version)
}

/// Reaches the Gateway or starts one, which tries the home and its database too.
async fn gateway(context: &Context) -> std::result::Result<(GatewayId, Gateway), String> {
    let gateway = rpc!(context.link, gateway.get_gateway(GetGatewayRequest {}))
        .await
        .map_err(|it| gateway_text::chain(&it))?;
    Ok((
        gateway
            .id
            .parse()
            .map_err(|_| "it gave no id; restart it")?,
        gateway,
    ))
}

impl Books for Context {
    async fn begin(&self, profile: &str) -> std::result::Result<EnvironmentId, String> {
        let begun = rpc!(
            self.link,
            environments.begin_trial(CreateEnvironmentRequest {
                profile: profile.into()
            })
        );
        begun
            .await
            .map_err(|error| gateway_text::chain(&error))?
            .id
            .parse()
            .map_err(|_| "the Gateway gave no id".into())
    }

    async fn end(
        &self,
        environment: EnvironmentId,
        is_gone: bool,
    ) -> std::result::Result<(), String> {
        let environment = environment.to_string();
        let request = EnvironmentRef {
            environment: environment.clone(),
        };
        if is_gone
            && rpc!(self.link, environments.end_trial(request))
                .await
                .is_ok()
        {
            return Ok(());
        }
        env::destroy(self, environment, false)
            .await
            .map(drop)
            .map_err(|error| gateway_text::chain(&error))
    }
}

impl Report<'_> {
    fn check(&mut self, check: &str, result: std::result::Result<String, String>) {
        match result {
            Ok(detail) => self.add(check, Outcome::Passed, detail),
            Err(detail) => self.add(check, Outcome::Failed, detail),
        }
    }

    fn add(&mut self, check: &str, outcome: Outcome, detail: String) {
        if !self.context.json {
            screen::line(format!("{:8} {check:24} {detail}", outcome.word()).trim_end());
        }
        self.findings.push(Finding {
            check: check.into(),
            outcome,
            detail,
        });
    }
}
