//! When a session gives up its box.

use crate::clock::Millis;

/// A box past its TTL goes only after this much quiet, so that it is not pulled from under a conversation.
const TTL_QUIET: Millis = 10 * 60_000;
/// How long before a hard expiry to leave: time to lease a successor, drain a step and collect.
const EXPIRY_MARGIN: Millis = 20 * 60_000;
/// How long to wait after an attempt to leave has failed. It doubles with each.
const FIRST_RETRY: Millis = 1000;
const LONGEST_RETRY: Millis = 60 * 60_000;

#[derive(Clone, Copy, Debug)]
pub struct Facts {
    pub idle_stop: Millis,
    pub ttl: Millis,
    pub leased_at: Millis,
    pub expires_at: Option<Millis>,
    pub active_at: Millis,
    pub keepalive_until: Millis,
    /// A turn is running or waiting.
    pub working: bool,
    /// When leaving this box was last tried, and how often before that.
    pub tries: Option<(Millis, u32)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// Ask again at this time, or when the facts change.
    Keep { until: Millis },
    /// Collect the work and release the box.
    Reclaim,
    /// The box is about to expire and is still wanted: move to a new one.
    Replace,
}

pub fn decide(facts: Facts, now: Millis) -> Verdict {
    // A short lease cannot spare the whole margin.
    let margin = |expiry: Millis| EXPIRY_MARGIN.min((expiry - facts.leased_at) / 4);
    let leave_at = facts.expires_at.map_or(Millis::MAX, |expiry| expiry - margin(expiry));
    let idle_at = facts.active_at.saturating_add(facts.idle_stop);
    let old_at = facts.leased_at.saturating_add(facts.ttl).max(facts.active_at + TTL_QUIET.min(facts.ttl));
    let reclaim_at = if facts.working { Millis::MAX } else { idle_at.min(old_at).max(facts.keepalive_until) };
    let longest_pause = facts.expires_at.map_or(LONGEST_RETRY, |expiry| margin(expiry) / 4);
    let retry_at = facts.tries.map_or(0, |(at, before)| at + (FIRST_RETRY << before.min(16)).min(longest_pause));
    let until = reclaim_at.min(leave_at).max(retry_at);
    if now < until {
        Verdict::Keep { until }
    } else if facts.working || now < facts.keepalive_until {
        Verdict::Replace
    } else {
        Verdict::Reclaim
    }
}
