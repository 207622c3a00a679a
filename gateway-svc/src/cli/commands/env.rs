//! The subcommands of `env`: boxes and their audit trail.

use futures_util::{StreamExt, stream};
use gateway_ops::parse::{self, EnvironmentState};
use outrigger_protocol::control::{
    CreateEnvironmentRequest, DestroyEnvironmentRequest, Environment, EnvironmentRef,
    ListAuditRequest, ListEnvironmentsRequest, ListEnvironmentsResponse, Session, SessionRef,
};

use super::{force, snapshots};
use crate::cli::{
    args::{EnvCommand, ForceArgs},
    connection::{client, rpc},
    context::CommandContext,
    error::{Error, Result},
    terminal::{TextStyle, explain_if_slow, screen},
    wording::{
        environment::{audit_tables, details, grpcurl_command, table},
        format,
    },
};

/// How many boxes `--all` collects from at once, so that the transfers do not starve each other.
const MAX_CONCURRENT_DESTROYS: usize = 16;

pub async fn dispatch(context: &CommandContext, command: EnvCommand) -> Result {
    match command {
        EnvCommand::List { all } => list(context, ListEnvironmentsRequest { ended: all }).await,
        EnvCommand::Show { id } => show(context, id).await,
        EnvCommand::Create { profile } => create(context, profile.unwrap_or_default()).await,
        EnvCommand::Audit {
            id,
            session,
            limit,
            before,
        } => {
            let request = ListAuditRequest {
                environment: id.unwrap_or_default(),
                session: session.unwrap_or_default(),
                limit,
                before: before.unwrap_or(0),
            };
            audit(context, request).await
        }
        EnvCommand::Credential { id } => credential(context, id).await,
        EnvCommand::Snapshots => snapshots::list(context).await,
        EnvCommand::DropSnapshot { id, .. } => snapshots::drop(context, id).await,
        EnvCommand::Destroy { id, force, .. } => destroy(context, id, force).await,
    }
}

async fn list(context: &CommandContext, request: ListEnvironmentsRequest) -> Result {
    let listed = rpc!(context.gateway, environments.list_environments(request)).await?;
    if context.wants_json {
        screen::json(&listed);
    } else if listed.environments.is_empty() {
        screen::note(TextStyle::Plain, "No boxes.");
    } else {
        screen::line(&table(&listed.environments));
        print_problems(&listed.environments);
    }
    Ok(())
}

/// Says what is wrong with the boxes that still exist, since the table has no room for that.
fn print_problems(environments: &[Environment]) {
    for environment in environments {
        if !parse::has_ended(environment) && !environment.error.is_empty() {
            let problem = format!("Box {}: {}", environment.id, environment.error);
            screen::note(TextStyle::Plain, &problem);
        }
    }
}

async fn show(context: &CommandContext, id: String) -> Result {
    let environment = get(context, id).await?;
    context.print_result(&environment, &details(&environment));
    Ok(())
}

async fn get(context: &CommandContext, id: String) -> Result<Environment> {
    let request = EnvironmentRef { environment: id };
    rpc!(context.gateway, environments.get_environment(request)).await
}

/// Each request leases a box, so it is sent only once.
async fn create(context: &CommandContext, profile: String) -> Result {
    let mut client = client::environments(context.gateway.channel().await?);
    let creating = client.create_environment(CreateEnvironmentRequest { profile });
    let response = explain_if_slow("Making a box.", creating).await;
    let environment = response.map_err(Error::Refused)?.into_inner();
    context.print_result(&environment, &details(&environment));
    Ok(())
}

async fn audit(context: &CommandContext, request: ListAuditRequest) -> Result {
    let audit = rpc!(context.gateway, environments.list_audit(request)).await?;
    context.print_result(&audit, &audit_tables(&audit));
    Ok(())
}

async fn credential(context: &CommandContext, id: String) -> Result {
    let request = EnvironmentRef { environment: id };
    let debug = rpc!(
        context.gateway,
        environments.create_debug_credential(request)
    )
    .await?;

    let place = if debug.host_socket.is_empty() {
        "on the box"
    } else {
        "on this machine"
    };
    let expiry = format::relative_time(debug.expires_at_ms);
    let advice = format!("Run this {place}. The credential is read-only, and expires {expiry}.");
    screen::note(TextStyle::Dim, &advice);
    context.print_result(&debug, &grpcurl_command(&debug));
    Ok(())
}

/// Destroys one box, or with no `id` every box. One failure does not stop the others.
async fn destroy(context: &CommandContext, id: Option<String>, options: ForceArgs) -> Result {
    let targets = find_targets(context, id).await?;
    let holders = sessions_on(context, &targets).await;
    force::confirm_loss(&holders, options).await?;

    let destroying = stream::iter(&targets)
        .map(|target| {
            let request = DestroyEnvironmentRequest {
                environment: target.id.clone(),
                force: options.force,
            };
            destroy_one(context, request)
        })
        .buffered(MAX_CONCURRENT_DESTROYS)
        .collect();
    let results: Vec<_> = explain_if_slow("Collecting work and destroying.", destroying).await;

    let mut destroyed = ListEnvironmentsResponse::default();
    let mut text = String::new();
    let mut failures = Vec::new();
    for (target, result) in targets.iter().zip(results) {
        match result {
            Ok(environment) => {
                text += &format!("Destroyed box {}.\n", environment.id);
                destroyed.environments.push(environment);
            }
            Err(error) => {
                let cause = gateway_text::chain(&error);
                failures.push(format!("box {} is not destroyed: {cause}", target.id));
            }
        }
    }
    if targets.is_empty() {
        text += "No boxes.";
    }
    context.print_result(&destroyed, &text);
    warn_of_new_losses(context, &holders).await;

    if !failures.is_empty() {
        return Err(Error::Failed(failures.join("\n")));
    }
    Ok(())
}

/// Says what went with the boxes. `holders` are their sessions, as they were beforehand.
async fn warn_of_new_losses(context: &CommandContext, holders: &[Session]) {
    for before in holders {
        let reference = SessionRef {
            session: before.id.clone(),
        };
        let Ok(after) = context.get_session(reference).await else {
            continue;
        };
        let lost = &parse::placement(&after).lost;
        if !lost.is_empty() && *lost != parse::placement(before).lost {
            screen::warn(&format!("session {}: {lost}", after.name));
        }
    }
}

async fn find_targets(context: &CommandContext, id: Option<String>) -> Result<Vec<Environment>> {
    if let Some(id) = id {
        return Ok(vec![get(context, id).await?]);
    }
    let request = ListEnvironmentsRequest { ended: false };
    let listed = rpc!(context.gateway, environments.list_environments(request)).await?;
    Ok(listed.environments)
}

/// The sessions that hold these boxes. Any that cannot be read is left out.
async fn sessions_on(context: &CommandContext, environments: &[Environment]) -> Vec<Session> {
    let mut sessions = Vec::new();
    for environment in environments {
        if environment.session_id.is_empty() {
            continue;
        }
        let holder = SessionRef {
            session: environment.session_id.clone(),
        };
        if let Ok(session) = context.get_session(holder).await {
            sessions.push(session);
        }
    }
    sessions
}

/// Destroys a box, and fails unless its teardown is proven.
pub async fn destroy_one(
    context: &CommandContext,
    request: DestroyEnvironmentRequest,
) -> Result<Environment> {
    let ended = rpc!(context.gateway, environments.destroy_environment(request)).await?;
    if parse::environment_state(&ended) == Some(EnvironmentState::Orphaned) {
        return Err(Error::Failed(format!(
            "it may still be running, and `serve` keeps trying to end it: {}",
            ended.error
        )));
    }
    Ok(ended)
}
