//! Facts about the running kernel.

use std::{fs, str::FromStr};

/// Text that changes each time the machine starts. It ends with a newline. `None` without `/proc`.
pub fn boot_id() -> Option<String> {
    fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()
}

/// How many folders one user may watch for changes, over all programs. `None` without `/proc`.
pub fn max_folder_watches() -> Option<usize> {
    read_number("/proc/sys/fs/inotify/max_user_watches")
}

/// The process or thread id that the kernel gave out last. Ids rise until they wrap around. `None`
/// if the kernel does not tell.
pub fn newest_pid() -> Option<i32> {
    read_number("/proc/sys/kernel/ns_last_pid")
}

/// Microseconds on a clock that never goes back, and that is the same for every process.
pub fn monotonic_micros() -> u64 {
    let now = rustix::time::clock_gettime(rustix::time::ClockId::Monotonic);
    now.tv_sec as u64 * 1_000_000 + now.tv_nsec as u64 / 1000
}

fn read_number<T: FromStr>(path: &str) -> Option<T> {
    fs::read_to_string(path).ok()?.trim().parse().ok()
}
