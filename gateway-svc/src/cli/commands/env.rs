//! `env`: boxes and their audit trail.

use futures_util::{StreamExt, stream};
use outrigger_protocol::control::{
    AuditRow, AuditTotal, CreateEnvironmentRequest, DebugCredential, DestroyEnvironmentRequest,
    Environment, EnvironmentRef, ListAuditRequest, ListAuditResponse, ListEnvironmentsRequest,
    ListEnvironmentsResponse, SessionRef,
};

use crate::cli::{
    Context,
    args::{EnvCommand, Force},
    error::{Error, Result},
    format,
    host::explain_if_slow,
    link::{client, rpc},
    screen::{self, Style},
    sessions,
};

/// Boxes that `--all` collects from at once, so that the transfers do not starve each other.
const DESTROYED_AT_ONCE: usize = 16;

pub async fn dispatch(context: &Context, command: EnvCommand) -> Result {
    match command {
        EnvCommand::List { all } => {
            let list = rpc!(
                context.link,
                environments.list_environments(ListEnvironmentsRequest { ended: all })
            )
            .await?;
            if list.environments.is_empty() && !context.json {
                screen::note(Style::Plain, "No boxes.");
            } else {
                context.report(&list, |list| table(&list.environments));
                if !context.json {
                    note_problems(&list.environments);
                }
            }
        }
        EnvCommand::Show { id } => context.report(&get(context, id).await?, describe),
        EnvCommand::Create { profile } => context.report(
            &create(context, profile.unwrap_or_default()).await?,
            describe,
        ),
        EnvCommand::Audit {
            id,
            session,
            limit,
            before,
        } => {
            let environment = id.unwrap_or_default();
            let session = session.unwrap_or_default();
            let request = ListAuditRequest {
                environment,
                session,
                limit,
                before: before.unwrap_or(0),
            };
            context.report(
                &rpc!(context.link, environments.list_audit(request)).await?,
                audit,
            );
        }
        EnvCommand::Credential { id } => {
            let request = EnvironmentRef { environment: id };
            let minted = rpc!(context.link, environments.create_debug_credential(request)).await?;
            let place = if minted.host_socket.is_empty() {
                "on the box"
            } else {
                "on this machine"
            };
            let expiry = format::when(minted.expires_at_ms);
            screen::note(
                Style::Dim,
                &format!("Run this {place}. The credential is read-only, and expires {expiry}."),
            );
            context.report(&minted, grpcurl);
        }
        EnvCommand::Destroy { id, force, .. } => return destroy_some(context, id, force).await,
    }
    Ok(())
}

/// Each call leases a box, so it is never repeated.
async fn create(context: &Context, profile: String) -> Result<Environment> {
    let mut environments = client::environments(context.link.channel().await?);
    let created = environments.create_environment(CreateEnvironmentRequest { profile });
    Ok(explain_if_slow("Making a box.", created)
        .await
        .map_err(Error::Refused)?
        .into_inner())
}

/// Fails unless the teardown is proven.
pub async fn destroy(context: &Context, environment: String, force: bool) -> Result<Environment> {
    let ended = rpc!(
        context.link,
        environments.destroy_environment(DestroyEnvironmentRequest { environment, force })
    )
    .await?;
    if ended.state == "orphaned" {
        return Err(Error::Failed(format!(
            "it may still be running, and `serve` keeps trying to end it: {}",
            ended.error
        )));
    }
    Ok(ended)
}

async fn get(context: &Context, environment: String) -> Result<Environment> {
    rpc!(
        context.link,
        environments.get_environment(EnvironmentRef { environment })
    )
    .await
}

async fn destroy_some(context: &Context, id: Option<String>, force: Force) -> Result {
    let boxes = match id {
        Some(id) => vec![get(context, id).await?],
        None => {
            rpc!(
                context.link,
                environments.list_environments(ListEnvironmentsRequest::default())
            )
            .await?
            .environments
        }
    };
    let mut holders = Vec::new();
    for held in boxes
        .iter()
        .filter(|it| force.force && !it.session_id.is_empty())
    {
        holders.extend(
            rpc!(
                context.link,
                sessions.get_session(SessionRef {
                    session: held.session_id.clone()
                })
            )
            .await,
        );
    }
    sessions::confirm_loss(&holders, force).await?;
    let results = stream::iter(&boxes)
        .map(|it| destroy(context, it.id.clone(), force.force))
        .buffered(DESTROYED_AT_ONCE);
    let results: Vec<_> =
        explain_if_slow("Collecting work and destroying.", results.collect()).await;
    let mut ended = ListEnvironmentsResponse::default();
    let mut failures = Vec::new();
    for (Environment { id, .. }, result) in boxes.iter().zip(results) {
        match result {
            Ok(environment) => ended.environments.push(environment),
            Err(error) => failures.push(format!(
                "box {id} is not destroyed: {}",
                gateway_text::chain(&error)
            )),
        }
    }
    context.report(&ended, |ended| match boxes.len() {
        0 => "No boxes.".into(),
        _ => ended
            .environments
            .iter()
            .map(|it| format!("Destroyed box {}.\n", it.id))
            .collect(),
    });
    if failures.is_empty() {
        Ok(())
    } else {
        Err(Error::Failed(failures.join("\n")))
    }
}

/// Says what is wrong with the boxes that still exist, since the table has no room for that.
fn note_problems(environments: &[Environment]) {
    for it in environments {
        let has_ended = matches!(it.state.as_str(), "destroyed" | "failed");
        if !has_ended && !it.error.is_empty() {
            screen::note(Style::Plain, &format!("Box {}: {}", it.id, it.error));
        }
    }
}

fn table(environments: &[Environment]) -> String {
    let row = |it: &Environment| {
        [
            it.id.clone(),
            it.profile.clone(),
            format!(
                "{}{}",
                it.provider,
                if it.not_isolated.is_empty() {
                    ""
                } else {
                    " (not isolated)"
                }
            ),
            it.lease.clone(),
            it.state.clone(),
            format::age(it.created_at_ms),
            format::age(it.idle_since_ms),
            it.session_name.clone(),
        ]
    };
    format::table(
        [
            "ID", "PROFILE", "PROVIDER", "LEASE", "STATE", "AGE", "IDLE", "SESSION",
        ],
        environments.iter().map(row),
    )
}

fn describe(it: &Environment) -> String {
    format::fields(&[
        ("Id", it.id.clone()),
        ("Profile", it.profile.clone()),
        ("Provider", it.provider.clone()),
        ("Not isolated", it.not_isolated.clone()),
        ("Lease", it.lease.clone()),
        ("State", it.state.clone()),
        ("Error", it.error.clone()),
        ("Age", format::age(it.created_at_ms)),
        ("Idle", format::age(it.idle_since_ms)),
        ("Expires", format::when(it.expires_at_ms)),
        ("Session", it.session_name.clone()),
    ])
}

fn audit(audit: &ListAuditResponse) -> String {
    let row = |it: &AuditRow| {
        [
            it.id.to_string(),
            format::when(it.at_ms),
            format!("{:.8}", it.environment_id),
            it.kind.clone(),
            it.subject.clone(),
            gateway_text::bytes(it.bytes_out),
            gateway_text::bytes(it.bytes_in),
            format::usage(it.usage),
            it.outcome.clone(),
        ]
    };
    let total = |it: &AuditTotal| {
        let [out, into] = [it.bytes_out, it.bytes_in].map(gateway_text::bytes);
        [
            it.kind.clone(),
            it.count.to_string(),
            out,
            into,
            format::usage(it.usage),
        ]
    };
    let headings = [
        "ROW", "WHEN", "BOX", "KIND", "SUBJECT", "OUT", "IN", "USED", "OUTCOME",
    ];
    let totals = format::table(
        ["TOTAL", "CALLS", "OUT", "IN", "USED"],
        audit.totals.iter().map(total),
    );
    format!(
        "{}\n{totals}",
        format::table(headings, audit.rows.iter().map(row))
    )
}

fn grpcurl(minted: &DebugCredential) -> String {
    let socket = if minted.host_socket.is_empty() {
        &minted.socket
    } else {
        &minted.host_socket
    };
    let [header, address] = [
        format!("authorization: Bearer {}", minted.credential),
        format!("unix://{socket}"),
    ]
    .map(|word| format::shell_word(&word));
    format!("grpcurl -plaintext -H {header} {address} outrigger.worker.v1.WorkerService/Status")
}
