//! Whether a failed request is sent again, and how long to wait first. Nothing here does I/O.
//!
//! There are two levels. A call repeats its request up to the provider's `retries` times. If it
//! still fails, the session retries the turn as a new run, up to `agent.turn_retries` times.

use std::time::Duration;

use gateway_model_api::{Error, ErrorCause};
use outrigger_protocol::reconnect::Backoff;

/// The first wait between attempts. It doubles with each attempt and each retried turn, which rides
/// out an outage of about seven minutes.
const FIRST_WAIT: Duration = Duration::from_millis(500);
const LONGEST_WAIT: Duration = Duration::from_mins(1);
/// A provider that asks for a longer wait than this has run out of quota, and the user should know.
const LONGEST_HINT: Duration = Duration::from_hours(1);
/// The wait before a retried turn grows eightfold each time. It is the only wait when streams break
/// after some output, or when a provider's hints are short.
const DOUBLINGS_PER_TURN_RETRY: u32 = 3;

/// A request that got no reply.
pub struct FailedAttempt {
    pub error: Error,
    /// Whether the reply had begun, and so may have been shown to watchers.
    pub had_output: bool,
}

/// The retries that one request has left.
pub struct RetryPolicy {
    retries_left: u32,
    backoff: Backoff,
    can_retry_turn: bool,
}

/// What follows a failed attempt.
pub enum RetryDecision {
    /// Wait, and send the request again.
    Resend { wait: Duration },
    /// Give the request up. There is a wait if the provider asked for one and a new run may follow.
    GiveUp { wait: Option<Duration> },
    /// Fail the turn for good, because the provider asks for too long a wait.
    WaitTooLong { asked: Duration },
}

impl RetryPolicy {
    /// `turn_retries` of the turn's `max_turn_retries` have been used.
    pub fn new(retries: u32, turn_retries: u32, max_turn_retries: u32) -> Self {
        Self {
            retries_left: retries,
            backoff: Backoff::new(first_wait_doubled(turn_retries), LONGEST_WAIT),
            can_retry_turn: turn_retries < max_turn_retries,
        }
    }

    pub fn decide(&mut self, failed: &FailedAttempt) -> RetryDecision {
        let error = &failed.error;
        if !error.is_transient {
            return RetryDecision::GiveUp { wait: None };
        }
        if let Some(asked) = error.retry_after
            && asked > LONGEST_HINT
        {
            return RetryDecision::WaitTooLong { asked };
        }

        // A stalled request has taken long enough already, and may have been paid for.
        let can_resend = !failed.had_output && error.cause != ErrorCause::Stalled;
        if can_resend && self.retries_left > 0 {
            self.retries_left -= 1;
            let usual_wait = self.backoff.next_wait();
            RetryDecision::Resend {
                wait: error.retry_after.unwrap_or(usual_wait),
            }
        } else if self.can_retry_turn {
            RetryDecision::GiveUp {
                wait: error.retry_after,
            }
        } else {
            RetryDecision::GiveUp { wait: None }
        }
    }
}

/// How long a call waits before its first request, in a turn that has been retried this many times.
///
/// The first retry follows a restart or one broken stream, and need not wait.
pub fn wait_before_run(turn_retries: u32) -> Option<Duration> {
    let earlier_waits = turn_retries.checked_sub(2)?;
    Some(first_wait_doubled(DOUBLINGS_PER_TURN_RETRY * earlier_waits))
}

/// A wait for people to read: rounded up to whole seconds, and at least one.
pub fn format_wait(wait: Duration) -> humantime::FormattedDuration {
    let seconds = wait.as_secs_f64().ceil().max(1.0) as u64;
    humantime::format_duration(Duration::from_secs(seconds))
}

fn first_wait_doubled(times: u32) -> Duration {
    FIRST_WAIT
        .saturating_mul(2u32.saturating_pow(times))
        .min(LONGEST_WAIT)
}
