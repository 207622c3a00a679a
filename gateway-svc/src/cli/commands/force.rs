//! The warning and the question before `--force` gives up a box.

use gateway_ops::parse;
use outrigger_protocol::control::Session;

use crate::cli::{
    args::ForceArgs,
    error::{Error, Result},
    terminal::{input, screen},
    wording::format,
};

/// Says what these sessions could lose, and fails if the user then declines. With nobody at a
/// terminal, the command goes on.
pub async fn confirm_loss(sessions: &[Session], options: ForceArgs) -> Result {
    if !options.force {
        return Ok(());
    }
    let at_risk: Vec<_> = sessions.iter().filter(|session| has_box(session)).collect();
    for session in &at_risk {
        warn_of_loss(session);
    }

    let should_ask = !at_risk.is_empty() && !options.yes;
    if should_ask && input::confirm("Go on?").await == Some(false) {
        return Err(Error::failed("nothing was changed"));
    }
    Ok(())
}

fn has_box(session: &Session) -> bool {
    !parse::placement(session).environment_id.is_empty()
}

fn warn_of_loss(session: &Session) {
    let since = match session.checkpoint_at_ms {
        0 => "it was made, as there is no checkpoint yet".into(),
        at => format!("the last checkpoint, {}", format::relative_time(at)),
    };
    screen::warn(&format!(
        "if the box of {} does not answer, its processes, its ignored files and all changes on it \
         since {since}, will be lost. The transcript is kept.",
        session.name
    ));
}
