//! Whether a profile's boxes may be given a session's files.
//!
//! A session's sync rules are frozen when it is created. A profile may exclude files that those
//! rules let travel, and then the session cannot go there.

use gateway_config::Config;
use gateway_domain::{
    Refused,
    advice::{Problem, Remedy},
};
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
    let frozen = session.frozen().await?;
    let Err(cause) = frozen.sync.check_against_profile(profile, &configured.sync) else {
        return Ok(());
    };

    let has_profile_changed = session.state().placement.profile.as_deref() == Some(profile);
    let remedy = if has_profile_changed {
        Remedy::StartOnProfileOrMove
    } else {
        Remedy::StartOnProfile
    };
    let advice = remedy.on(&session.identity.name).with_argument(profile);
    Err(Refused::NotNow(Problem::new(cause, advice)).into())
}
