//! How long the watchdog sleeps between two looks at its box.

use std::time::Duration;

/// A box that is about to reach a limit is looked at this often.
const SHORTEST: Duration = Duration::from_millis(20);
/// The longest sleep while the box's processes use the CPU.
const LONGEST_WHILE_BUSY: Duration = Duration::from_secs(1);
/// The longest sleep while commands exist and are all asleep, as an idle server is.
const LONGEST_WHILE_ASLEEP: Duration = Duration::from_secs(5);
/// The longest sleep with no commands. The worker wakes the watchdog before it starts one.
const LONGEST_WHILE_EMPTY: Duration = Duration::from_secs(60);
/// About the fastest that commands fill memory or a disk's cache.
const BYTES_PER_MILLISECOND: u64 = 4 << 20;
/// The watchdog sleeps for at least this many times as long as a look took.
const REST_FACTOR: u32 = 10;

/// What a look found the box doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Activity {
    Busy,
    Asleep,
    Empty,
}

/// How long the box needs at least to use up `room` bytes, within the bounds for a busy box.
pub fn time_to_fill(room: u64) -> Duration {
    raw_time_to_fill(room).clamp(SHORTEST, LONGEST_WHILE_BUSY)
}

/// The sleep that follows one of length `last`, after a look that took `cost`.
pub fn next_sleep(activity: Activity, room: u64, last: Duration, cost: Duration) -> Duration {
    let longest = match activity {
        Activity::Busy => time_to_fill(room),
        Activity::Asleep => raw_time_to_fill(room).clamp(LONGEST_WHILE_BUSY, LONGEST_WHILE_ASLEEP),
        Activity::Empty => LONGEST_WHILE_EMPTY,
    };
    let wanted = (last * 2).clamp(time_to_fill(room), longest);
    // A look can also be slow because the host is busy, which is no time to stop looking.
    wanted.max((cost * REST_FACTOR).min(LONGEST_WHILE_BUSY))
}

fn raw_time_to_fill(room: u64) -> Duration {
    Duration::from_millis(room / BYTES_PER_MILLISECOND)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The sleep in milliseconds that a box settles at.
    fn settled(activity: Activity, room: u64) -> u128 {
        let looks = 0..20;
        let next = |last, _| next_sleep(activity, room, last, Duration::ZERO);
        looks.fold(Duration::ZERO, next).as_millis()
    }

    #[test]
    fn only_a_busy_box_near_a_limit_is_looked_at_often() {
        let rooms = [0, 1 << 30, u64::MAX];
        let sleeps = |activity| rooms.map(|room| settled(activity, room));
        assert_eq!(sleeps(Activity::Busy), [20, 256, 1000]);
        assert_eq!(sleeps(Activity::Asleep), [1000, 1000, 5000]);
        assert_eq!(sleeps(Activity::Empty), [60_000; 3]);
    }

    #[test]
    fn a_box_that_wakes_is_looked_at_often_again_at_once() {
        let sleep = next_sleep(Activity::Busy, 0, LONGEST_WHILE_EMPTY, Duration::ZERO);
        assert_eq!(sleep, SHORTEST);
    }
}
