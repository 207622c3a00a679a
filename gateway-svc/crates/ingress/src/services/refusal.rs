//! Tells a session of the hosts that its box wanted and may not reach.

use std::time::Duration;

use gateway_domain::session::{EgressPhase, RefusedHost};
use gateway_session::Session;
use outrigger_protocol::egress::HostRule;
use tokio::time::Instant;

use crate::peer::Peer;

/// A session is told of the same refusal at most once in this time.
const NOTICE_INTERVAL: Duration = Duration::from_mins(10);
/// The different refusals that a session is told of in that time.
const MAX_NOTICES: usize = 16;
/// No host on the internet has a name under these. Tests look them up in order to fail.
const UNROUTABLE_DOMAINS: [&str; 3] = ["invalid", "local", "arpa"];

/// A destination that the box's list does not allow.
pub struct Unlisted {
    /// The entry that would allow it.
    pub needed: HostRule,
    /// What is wrong, in words for the user.
    pub problem: String,
}

impl Unlisted {
    /// A host that no entry covers.
    pub fn host(needed: HostRule) -> Self {
        Self {
            problem: format!("{needed} is not among the hosts that this box may reach"),
            needed,
        }
    }

    /// Tells the user and the model, unless they were told lately or of too many others.
    pub async fn report(&self, session: &Session, peer: &Peer, phase: EgressPhase) {
        let refused = RefusedHost {
            host: self.needed.to_string(),
            phase,
        };
        if !claim_notice(peer, &refused) {
            return;
        }
        let change = session.change("egress.refused", |draft| {
            draft.host_refused(&refused, &self.problem, &session.identity.dir);
            Ok(())
        });
        change.await.ok();
    }
}

/// Whether the failed lookup of this name shows a host that the user might want to allow.
pub fn is_worth_reporting(name: &str) -> bool {
    let top_domain = name.rsplit('.').next().unwrap_or_default();
    // Service records, which name no host, begin with an underscore.
    !UNROUTABLE_DOMAINS.contains(&top_domain) && !name.starts_with('_')
}

/// Whether the session may be told of this refusal now. If so, it counts as told.
fn claim_notice(peer: &Peer, refused: &RefusedHost) -> bool {
    let mut reported = peer.reported_refusals.lock();
    reported.retain(|_, reported_at| reported_at.elapsed() < NOTICE_INTERVAL);
    if reported.len() >= MAX_NOTICES || reported.contains_key(refused) {
        return false;
    }
    reported.insert(refused.clone(), Instant::now());
    true
}
