//! What is settled before a session gets a new box, whatever the reason for the move.

use super::{Driver, Error};
use gateway_config::Config;
use gateway_domain::{Refused, placement::Destination};
use gateway_session::Session;

/// Fails if a new box of this profile would get files that the profile excludes.
pub async fn check_sync_rules(
    config: &Config,
    session: &Session,
    profile: &str,
) -> Result<(), gateway_session::Error> {
    // A profile that is not configured is refused when its box is asked for.
    let Some(configured) = config.profiles.get(profile) else {
        return Ok(());
    };
    let Err(mut refusal) = session.frozen().await?.sync.suit(profile, &configured.sync) else {
        return Ok(());
    };
    if session.state().placement.profile.as_deref() == Some(profile) {
        refusal += &format!(
            ". The profile has changed since the session began; `gateway-svc move {} --to local` goes on without it",
            session.identity.name
        );
    }
    Err(Refused::NotNow(refusal).into())
}

impl Driver {
    /// Checks the move's destination against the configuration, which a restart may have changed since the request.
    pub(super) async fn check_destination(&self) -> Result<(), Error> {
        let state = self.session.state();
        if let Some(Destination::Profile(profile)) =
            state.placement.moving.as_ref().map(|moving| &moving.to)
        {
            check_sync_rules(&self.parts().config, &self.session, profile).await?;
        }
        Ok(())
    }

    /// Waits out the backoff after lost boxes, and stores whether the claim will be a hosting command's.
    pub(super) async fn prepare_to_claim(&self) {
        let wait = self.session.state().wait_before_next_box();
        if !wait.is_zero() {
            self.session.feed.phase(
                "retrying",
                format!("a box was lost again; the next in {}s", wait.as_secs()),
            );
            tokio::time::sleep(wait).await;
        }
        self.record("move.claim", |draft| {
            draft.begin_claim(self.parts().hosted);
        })
        .await;
    }
}
