//! When a session gives up its box.

use crate::Millis;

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

/// When to be off a box, ahead of its hard expiry. A short lease cannot spare the whole margin.
pub fn leave_at(leased_at: Millis, expires_at: Option<Millis>) -> Millis {
    expires_at.map_or(Millis::MAX, |at| {
        at.saturating_sub(EXPIRY_MARGIN.min(at.saturating_sub(leased_at) / 4))
    })
}

/// When to stop waiting for a successor, and collect the work while the box is still there.
pub fn last_call(leased_at: Millis, expires_at: Option<Millis>) -> Millis {
    expires_at.map_or(Millis::MAX, |at| {
        leave_at(leased_at, expires_at).midpoint(at)
    })
}

pub fn decide(facts: Facts, now: Millis) -> Verdict {
    let leave_at = leave_at(facts.leased_at, facts.expires_at);
    let idle_at = facts.active_at.saturating_add(facts.idle_stop);
    let old_at = facts
        .leased_at
        .saturating_add(facts.ttl)
        .max(facts.active_at + TTL_QUIET.min(facts.ttl));
    let reclaim_at = if facts.working {
        Millis::MAX
    } else {
        idle_at.min(old_at).max(facts.keepalive_until)
    };
    let longest_pause = facts
        .expires_at
        .map_or(LONGEST_RETRY, |expiry| (expiry - leave_at) / 4);
    // A try that is dated in the future means that the clock was set back, and must not put the next one off.
    let tries = facts.tries.filter(|&(at, _)| at <= now);
    let retry_at = tries.map_or(0, |(at, before)| {
        at + (FIRST_RETRY << before.min(16)).min(longest_pause)
    });
    let until = reclaim_at.min(leave_at).max(retry_at);
    if now < until {
        Verdict::Keep { until }
    } else if (facts.working || now < facts.keepalive_until)
        && now < last_call(facts.leased_at, facts.expires_at)
    {
        Verdict::Replace
    } else {
        Verdict::Reclaim
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MINUTE: Millis = 60_000;
    const HOUR: Millis = 60 * MINUTE;

    fn facts() -> Facts {
        let idle_stop = HOUR;
        let ttl = 48 * HOUR;
        Facts {
            idle_stop,
            ttl,
            leased_at: 0,
            expires_at: None,
            active_at: 0,
            keepalive_until: 0,
            working: false,
            tries: None,
        }
    }

    #[test]
    fn a_quiet_box_goes_at_its_idle_stop_or_ttl_unless_it_is_held() {
        assert_eq!(decide(facts(), 0), Verdict::Keep { until: HOUR });
        assert_eq!(decide(facts(), HOUR), Verdict::Reclaim);
        assert_eq!(
            decide(
                Facts {
                    keepalive_until: 5 * HOUR,
                    ..facts()
                },
                HOUR
            ),
            Verdict::Keep { until: 5 * HOUR }
        );
        let old = Facts {
            active_at: 50 * HOUR,
            ..facts()
        };
        assert_eq!(
            decide(old, 50 * HOUR),
            Verdict::Keep {
                until: 50 * HOUR + TTL_QUIET
            }
        );
    }

    #[test]
    fn a_working_box_with_no_successor_is_collected_before_it_expires() {
        let facts = Facts {
            expires_at: Some(4 * HOUR),
            working: true,
            ..facts()
        };
        let verdicts = [20, 11, 10].map(|left| decide(facts, 4 * HOUR - left * MINUTE));
        assert_eq!(
            verdicts,
            [Verdict::Replace, Verdict::Replace, Verdict::Reclaim]
        );
    }

    #[test]
    fn failed_attempts_to_leave_grow_further_apart() {
        let after = |before| {
            decide(
                Facts {
                    tries: Some((2 * HOUR, before)),
                    ..facts()
                },
                2 * HOUR,
            )
        };
        assert_eq!(
            [after(0), after(3), after(40)],
            [1000, 8000, HOUR].map(|wait| Verdict::Keep {
                until: 2 * HOUR + wait
            })
        );
    }

    #[test]
    fn a_week_of_work_and_sleep_never_loses_a_working_box() {
        for seed in 0..20 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let lease = |now| Facts {
                leased_at: now,
                expires_at: Some(now + 4 * HOUR),
                active_at: now,
                ..facts()
            };
            let mut held = None::<Facts>;
            let mut working = false;
            let mut change_at = 0;
            let mut replaced = 0;
            let mut reclaimed = 0;
            for now in (0..7 * 24 * HOUR).step_by(MINUTE as usize) {
                if now >= change_at {
                    working = !working;
                    change_at = now + rng.i64(MINUTE..9 * HOUR);
                }
                let Some(facts) = held.or_else(|| working.then(|| lease(now))) else {
                    continue;
                };
                let facts = Facts {
                    working,
                    active_at: if working { now } else { facts.active_at },
                    ..facts
                };
                assert!(
                    Some(now) < facts.expires_at,
                    "seed {seed}: a box expired under its session"
                );
                assert!(
                    now - facts.active_at <= facts.idle_stop,
                    "seed {seed}: an idle box was left billing"
                );
                held = match decide(facts, now) {
                    Verdict::Keep { .. } => Some(facts),
                    Verdict::Replace => {
                        replaced += 1;
                        Some(lease(now))
                    }
                    Verdict::Reclaim => {
                        assert!(!working, "seed {seed}: reclaimed while working");
                        reclaimed += 1;
                        None
                    }
                };
            }
            assert!(
                replaced > 0 && reclaimed > 0,
                "seed {seed}: the week was too dull to show anything"
            );
        }
    }

    #[test]
    fn setting_the_clock_back_does_not_put_off_the_next_try() {
        assert_eq!(
            decide(
                Facts {
                    tries: Some((3 * HOUR, 0)),
                    ..facts()
                },
                2 * HOUR
            ),
            Verdict::Reclaim
        );
    }
}
