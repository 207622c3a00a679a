//! When a session gives up its box.
//!
//! A quiet session gives it up at the profile's `idle_stop` or `ttl`. A session that still wants a
//! box keeps it past both, and moves to a new one only ahead of the provider's hard expiry.

use crate::Millis;

/// A box past its TTL goes only after this much quiet, so that it is not pulled from under a
/// conversation.
const TTL_QUIET: Millis = 10 * 60_000;
/// How long before a hard expiry to leave: time to lease a successor, drain a step and collect.
const EXPIRY_MARGIN: Millis = 20 * 60_000;
/// How long to wait after a try at leaving has failed. It doubles with each.
const FIRST_RETRY: Millis = 1000;
const LONGEST_RETRY: Millis = 60 * 60_000;
/// Enough to pass the longest wait, and too few to overflow.
const MAX_DOUBLINGS: u32 = 16;

/// All that decides how long a session keeps its box.
#[derive(Clone, Copy, Debug)]
pub struct LifetimeFacts {
    /// The profile's limit on how long the session may be quiet.
    pub idle_stop: Millis,
    /// The profile's limit on the age of the box.
    pub ttl: Millis,
    /// When the box was requested.
    pub leased_at: Millis,
    /// The provider's hard expiry, if the lease has one.
    pub expires_at: Option<Millis>,
    /// When the session last did anything.
    pub active_at: Millis,
    /// Until when the user has asked to keep the box. 0 if they have not.
    pub keepalive_until: Millis,
    /// Whether a turn is running or waiting.
    pub is_working: bool,
    /// `None` if leaving this box has not been tried.
    pub last_try: Option<LeaveTry>,
}

/// A try at leaving a box.
#[derive(Clone, Copy, Debug)]
pub struct LeaveTry {
    /// When it began.
    pub at: Millis,
    /// How many tries came before it.
    pub earlier_tries: u32,
}

/// What a session should do about its box.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LifetimeDecision {
    /// Keep it for now.
    Keep {
        /// When to decide again, unless the facts change sooner.
        until: Millis,
    },
    /// Collect the work and release the box.
    Reclaim,
    /// The box is about to expire and is still wanted, so move to a new one.
    Replace,
}

/// Decides what the session should do at the time `now`.
pub fn decide(facts: LifetimeFacts, now: Millis) -> LifetimeDecision {
    let leave_at = leave_at(facts.leased_at, facts.expires_at);
    let due_at = facts.reclaim_at().min(leave_at);
    let until = due_at.max(facts.retry_at(now));
    if now < until {
        return LifetimeDecision::Keep { until };
    }

    let wants_a_box = facts.is_working || now < facts.keepalive_until;
    if wants_a_box && now < last_call(facts.leased_at, facts.expires_at) {
        LifetimeDecision::Replace
    } else {
        LifetimeDecision::Reclaim
    }
}

/// When to start leaving a box, ahead of its hard expiry. A short lease cannot spare the whole
/// margin, and gives a quarter of its length.
pub(crate) fn leave_at(leased_at: Millis, expires_at: Option<Millis>) -> Millis {
    let Some(expires_at) = expires_at else {
        return Millis::MAX;
    };
    let lease_length = expires_at.saturating_sub(leased_at);
    expires_at.saturating_sub(EXPIRY_MARGIN.min(lease_length / 4))
}

/// When to stop waiting for a successor, and collect the work while the box is still there.
pub fn last_call(leased_at: Millis, expires_at: Option<Millis>) -> Millis {
    match expires_at {
        Some(expiry) => leave_at(leased_at, expires_at).midpoint(expiry),
        None => Millis::MAX,
    }
}

impl LifetimeFacts {
    /// When the profile's limits would have the box released, if nothing more happens.
    fn reclaim_at(&self) -> Millis {
        if self.is_working {
            return Millis::MAX;
        }
        let idle_at = self.active_at.saturating_add(self.idle_stop);
        let quiet_at = self.active_at + TTL_QUIET.min(self.ttl);
        let too_old_at = self.leased_at.saturating_add(self.ttl).max(quiet_at);
        idle_at.min(too_old_at).max(self.keepalive_until)
    }

    /// The earliest time for another try at leaving. 0 if nothing holds one back.
    fn retry_at(&self, now: Millis) -> Millis {
        let Some(last_try) = self.last_try else {
            return 0;
        };
        // A try that is dated in the future means that the clock was set back.
        if last_try.at > now {
            return 0;
        }
        // Several tries must fit before a hard expiry.
        let longest_wait = match self.expires_at {
            Some(expiry) => (expiry - leave_at(self.leased_at, self.expires_at)) / 4,
            None => LONGEST_RETRY,
        };
        let wait = FIRST_RETRY << last_try.earlier_tries.min(MAX_DOUBLINGS);
        last_try.at + wait.min(longest_wait)
    }
}

#[cfg(test)]
mod tests {
    use super::{
        LifetimeDecision::{Keep, Reclaim, Replace},
        *,
    };

    const MINUTE: Millis = 60_000;
    const HOUR: Millis = 60 * MINUTE;

    /// A session that has been quiet since its box was leased, at time 0.
    const QUIET: LifetimeFacts = LifetimeFacts {
        idle_stop: HOUR,
        ttl: 48 * HOUR,
        leased_at: 0,
        expires_at: None,
        active_at: 0,
        keepalive_until: 0,
        is_working: false,
        last_try: None,
    };

    fn after_try(at: Millis, earlier_tries: u32) -> LifetimeFacts {
        LifetimeFacts {
            last_try: Some(LeaveTry { at, earlier_tries }),
            ..QUIET
        }
    }

    fn four_hour_lease(now: Millis) -> LifetimeFacts {
        LifetimeFacts {
            leased_at: now,
            expires_at: Some(now + 4 * HOUR),
            active_at: now,
            ..QUIET
        }
    }

    #[test]
    fn a_quiet_box_goes_at_its_idle_stop_or_ttl_unless_it_is_held() {
        assert_eq!(decide(QUIET, 0), Keep { until: HOUR });
        assert_eq!(decide(QUIET, HOUR), Reclaim);

        let held = LifetimeFacts {
            keepalive_until: 5 * HOUR,
            ..QUIET
        };
        assert_eq!(decide(held, HOUR), Keep { until: 5 * HOUR });

        let old = LifetimeFacts {
            active_at: 50 * HOUR,
            ..QUIET
        };
        let until = 50 * HOUR + TTL_QUIET;
        assert_eq!(decide(old, 50 * HOUR), Keep { until });
    }

    #[test]
    fn a_working_box_with_no_successor_is_collected_before_it_expires() {
        let facts = LifetimeFacts {
            is_working: true,
            ..four_hour_lease(0)
        };
        for (minutes_left, expected) in [(20, Replace), (11, Replace), (10, Reclaim)] {
            assert_eq!(decide(facts, 4 * HOUR - minutes_left * MINUTE), expected);
        }
    }

    #[test]
    fn failed_attempts_to_leave_grow_further_apart() {
        let now = 2 * HOUR;
        for (earlier_tries, wait) in [(0, 1000), (3, 8000), (40, HOUR)] {
            let until = now + wait;
            assert_eq!(decide(after_try(now, earlier_tries), now), Keep { until });
        }
    }

    #[test]
    fn setting_the_clock_back_does_not_put_off_the_next_try() {
        assert_eq!(decide(after_try(3 * HOUR, 0), 2 * HOUR), Reclaim);
    }

    #[test]
    fn a_week_of_work_and_sleep_never_loses_a_working_box() {
        for seed in 0..20 {
            play_a_week(seed);
        }
    }

    fn play_a_week(seed: u64) {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut held = None;
        let mut is_working = false;
        let mut switch_at = 0;
        let mut replaced = 0;
        let mut reclaimed = 0;

        for now in (0..7 * 24 * HOUR).step_by(MINUTE as usize) {
            if now >= switch_at {
                is_working = !is_working;
                switch_at = now + rng.i64(MINUTE..9 * HOUR);
            }
            if is_working {
                held.get_or_insert(four_hour_lease(now)).active_at = now;
            }
            let Some(facts) = &mut held else { continue };
            facts.is_working = is_working;

            assert!(
                Some(now) < facts.expires_at,
                "seed {seed}: a box expired under its session"
            );
            assert!(
                now - facts.active_at <= facts.idle_stop,
                "seed {seed}: an idle box was left billing"
            );
            match decide(*facts, now) {
                Keep { .. } => {}
                Replace => {
                    replaced += 1;
                    held = Some(four_hour_lease(now));
                }
                Reclaim => {
                    assert!(!is_working, "seed {seed}: reclaimed while working");
                    reclaimed += 1;
                    held = None;
                }
            }
        }
        assert!(
            replaced > 0 && reclaimed > 0,
            "seed {seed}: the week was too dull to show anything"
        );
    }
}
