//! File stamps: the part of a file's metadata that tells one version of the file from the next.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use rustix::fs::Stat;

/// One second, in the nanoseconds that every time here is counted in.
pub(crate) const SECOND: i64 = 1_000_000_000;
/// File times come from a clock that moves every 10 ms at worst. This is twice that.
pub(crate) const CLOCK_TICK: i64 = SECOND / 50;
/// The step of file times on file systems that keep no fractions of a second.
pub(crate) const COARSE_CLOCK_TICK: i64 = 2 * SECOND;

/// What a file's metadata was at some moment. The default stamp matches no file.
#[derive(Clone, Copy, Default, PartialEq, Eq, Debug)]
pub struct FileStamp {
    /// Changes when the file is replaced by another.
    pub inode: u64,
    /// The length in bytes.
    pub size: u64,
    /// The modification time (`mtime`), in nanoseconds since 1970. Programs can set it.
    pub modified: i64,
    /// The status change time (`ctime`), in nanoseconds since 1970. Only the kernel sets it.
    pub changed: i64,
}

impl FileStamp {
    pub(crate) fn of(stat: &Stat) -> Self {
        // The fields' types differ between platforms, and all of them fit in an `i128`.
        Self {
            inode: i128::from(stat.st_ino) as u64,
            size: i128::from(stat.st_size) as u64,
            modified: to_nanoseconds(stat.st_mtime.into(), stat.st_mtime_nsec.into()),
            changed: to_nanoseconds(stat.st_ctime.into(), stat.st_ctime_nsec.into()),
        }
    }

    /// Whether the file has surely not changed since `time`, in nanoseconds since 1970.
    pub fn is_older_than(self, time: i64) -> bool {
        self.if_settled(time) != Self::default()
    }

    /// This stamp if any edit at or after `read_at` would change it, and otherwise the default.
    ///
    /// If a file is written, read by us, and written again within one tick of the clock, the second
    /// write can leave the stamp as it was. A stamp that young must not vouch for what we read.
    pub(crate) fn if_settled(self, read_at: i64) -> Self {
        let has_fraction = self.changed % SECOND != 0;
        let tick = if has_fraction {
            CLOCK_TICK
        } else {
            COARSE_CLOCK_TICK
        };
        if self.changed < read_at - tick {
            self
        } else {
            Self::default()
        }
    }
}

/// The time in nanoseconds since 1970, as stamps hold it.
pub fn now() -> i64 {
    let since_1970 = SystemTime::now().duration_since(UNIX_EPOCH);
    since_1970.unwrap_or(Duration::ZERO).as_nanos() as i64
}

fn to_nanoseconds(seconds: i128, nanoseconds: i128) -> i64 {
    (seconds * i128::from(SECOND) + nanoseconds) as i64
}

#[cfg(test)]
mod tests {
    use super::*;

    fn is_kept(changed: i64, read_at: i64) -> bool {
        let stamp = FileStamp {
            inode: 1,
            changed,
            ..FileStamp::default()
        };
        stamp.if_settled(read_at) == stamp
    }

    #[test]
    fn a_stamp_is_kept_only_once_its_clock_tick_is_over() {
        assert!(!is_kept(5 * SECOND + 1, 5 * SECOND + CLOCK_TICK));
        assert!(is_kept(5 * SECOND + 1, 5 * SECOND + 2 * CLOCK_TICK));
        assert!(
            !is_kept(5 * SECOND, 6 * SECOND),
            "a file system without fractions"
        );
        assert!(!is_kept(9 * SECOND + 1, 5 * SECOND), "a time in the future");
    }
}
