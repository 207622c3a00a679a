//! The subcommands of `project`, and the questions that `run` asks about a project.

use std::{collections::HashSet, path::Path};

use outrigger_protocol::control::{
    AllowHostRequest, Project, ProjectOffer, ProjectRef, SessionMove, TrustProjectRequest,
    TrustProjectResponse,
};

use super::paths;
use crate::cli::{
    args::{AllowArgs, ProjectArgs, ProjectCommand, TrustArgs},
    connection::rpc,
    context::CommandContext,
    error::{Error, Result},
    terminal::{TextStyle, explain_if_slow, input, screen},
    wording,
};

const WAITING_FOR_MOVES: &str =
    "Waiting for the project's sessions, which move once their running step has ended.";

/// Which offers a command shows, and whether it asks before it trusts one.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Review {
    /// Asks about those that the user has not declined before.
    AskAboutNew,
    AskAboutAll,
    TrustAll,
}

/// The outcome of going through a project's offers.
struct Reviewed {
    project: Project,
    /// How it went for the sessions that needed a new box.
    moves: Vec<SessionMove>,
    trusted: usize,
    declined: usize,
}

pub async fn dispatch(context: &CommandContext, command: ProjectCommand) -> Result {
    match command {
        ProjectCommand::Show { project } => show(context, project).await,
        ProjectCommand::Trust(options) if options.revoke => revoke(context, options.project).await,
        ProjectCommand::Trust(options) if options.tokens.is_empty() => {
            trust(context, options).await
        }
        ProjectCommand::Trust(options) => trust_tokens(context, options).await,
        ProjectCommand::Allow(options) => allow(context, options).await,
    }
}

/// Names a project to the Gateway, with this command's own PATH and toolchain variables.
pub fn reference(dir: &Path, placement: Option<String>) -> Result<ProjectRef> {
    Ok(ProjectRef {
        dir: paths::project_dir(dir)?,
        placement: placement.unwrap_or_default(),
        caller_environment: gateway_ops::own_caller_environment(),
    })
}

pub async fn get(context: &CommandContext, reference: &ProjectRef) -> Result<Project> {
    let getting = rpc!(context.gateway, projects.get_project(reference.clone()));
    explain_if_slow("Looking over the project.", getting).await
}

/// On a terminal, asks about whatever the project has newly to offer. Elsewhere it does nothing, and
/// the session's notices say what was left out.
pub async fn offer_trust(context: &CommandContext, reference: &ProjectRef) -> Result {
    if input::is_attended() {
        review(context, reference, Review::AskAboutNew).await?;
    }
    Ok(())
}

async fn show(context: &CommandContext, options: ProjectArgs) -> Result {
    let reference = reference(&options.dir, options.on)?;
    let project = get(context, &reference).await?;
    let trust = context.suggest.command(&trust_arguments(&reference));
    context.print_result(&project, &wording::project::details(&project, &trust));
    Ok(())
}

/// The arguments of the `project trust` that sees the same offers as this request.
pub fn trust_arguments(reference: &ProjectRef) -> String {
    let dir = wording::format::shell_word(&reference.dir);
    if reference.placement.is_empty() {
        return format!("project trust --dir {dir}");
    }
    let placement = wording::format::shell_word(&reference.placement);
    format!("project trust --dir {dir} --on {placement}")
}

async fn trust(context: &CommandContext, options: TrustArgs) -> Result {
    let reference = reference(&options.project.dir, options.project.on)?;
    let mode = if options.yes || !input::is_attended() {
        Review::TrustAll
    } else {
        Review::AskAboutAll
    };
    let reviewed = review(context, &reference, mode).await?;

    let project = &reviewed.project;
    if !project.file_error.is_empty() {
        return Err(Error::failed(&project.file_error));
    }
    if reviewed.trusted == 0 && reviewed.declined > 0 {
        return Err(Error::failed("nothing was trusted"));
    }
    let outcome = if reviewed.trusted == 0 {
        "Nothing waits for your trust"
    } else {
        "Trusted"
    };
    let response = TrustProjectResponse {
        project: Some(reviewed.project),
        moves: reviewed.moves,
    };
    context.print_result(&response, &wording::project::answered(outcome, &response));
    check_all_moved(&response.moves)
}

async fn trust_tokens(context: &CommandContext, options: TrustArgs) -> Result {
    let request = TrustProjectRequest {
        project: Some(reference(&options.project.dir, options.project.on)?),
        accept: options.tokens,
        ..TrustProjectRequest::default()
    };
    let response = send_answers(context, request).await?;
    context.print_result(&response, &wording::project::answered("Trusted", &response));
    check_all_moved(&response.moves)
}

async fn revoke(context: &CommandContext, options: ProjectArgs) -> Result {
    let request = TrustProjectRequest {
        project: Some(reference(&options.dir, options.on)?),
        revoke: true,
        ..TrustProjectRequest::default()
    };
    let response = send_answers(context, request).await?;
    let text = wording::project::answered("Every grant is revoked", &response);
    context.print_result(&response, &text);
    check_all_moved(&response.moves)
}

/// Shows the offers one at a time, since trusting one may change those after it.
async fn review(
    context: &CommandContext,
    reference: &ProjectRef,
    mode: Review,
) -> Result<Reviewed> {
    let mut reviewed = Reviewed {
        project: get(context, reference).await?,
        moves: Vec::new(),
        trusted: 0,
        declined: 0,
    };
    let mut shown_kinds = HashSet::new();
    while let Some(offer) = next_offer(&reviewed.project, &shown_kinds, mode) {
        screen::note(TextStyle::Plain, &wording::project::offer(&offer));
        let is_trusted = match mode {
            Review::TrustAll => true,
            Review::AskAboutNew | Review::AskAboutAll => input::confirm("Trust this?")
                .await
                .ok_or_else(|| Error::failed("the question was not answered"))?,
        };

        let mut request = TrustProjectRequest {
            project: Some(reference.clone()),
            // Starting one session is no reason to disturb the others.
            keep_boxes: mode == Review::AskAboutNew,
            ..TrustProjectRequest::default()
        };
        if is_trusted {
            reviewed.trusted += 1;
            request.accept.push(offer.token);
        } else {
            reviewed.declined += 1;
            request.decline.push(offer.token);
        }
        let response = send_answers(context, request).await?;
        reviewed.project = response.project.unwrap_or_default();
        reviewed.moves.extend(response.moves);
        shown_kinds.insert(offer.kind);
    }
    Ok(reviewed)
}

fn next_offer(
    project: &Project,
    shown_kinds: &HashSet<String>,
    mode: Review,
) -> Option<ProjectOffer> {
    project
        .offers
        .iter()
        .filter(|offer| !shown_kinds.contains(&offer.kind))
        .find(|offer| !offer.declined || mode != Review::AskAboutNew)
        .cloned()
}

async fn allow(context: &CommandContext, options: AllowArgs) -> Result {
    let request = AllowHostRequest {
        project: Some(reference(&options.project.dir, options.project.on)?),
        host: options.host,
        setup: options.setup,
        remove: options.remove,
    };
    let allowing = rpc!(context.gateway, projects.allow_host(request.clone()));
    let response = explain_if_slow(WAITING_FOR_MOVES, allowing).await?;
    context.print_result(&response, &wording::project::allowed(&request, &response));
    check_all_moved(&response.moves)
}

async fn send_answers(
    context: &CommandContext,
    request: TrustProjectRequest,
) -> Result<TrustProjectResponse> {
    let answering = rpc!(context.gateway, projects.trust_project(request));
    explain_if_slow(WAITING_FOR_MOVES, answering).await
}

fn check_all_moved(moves: &[SessionMove]) -> Result {
    let mut failures = Vec::new();
    for SessionMove { session, error, .. } in moves {
        if !error.is_empty() {
            failures.push(format!(
                "session {session} is still on its old box: {error}"
            ));
        }
    }
    if failures.is_empty() {
        return Ok(());
    }
    Err(Error::Failed(failures.join("\n")))
}
