//! Named places where a test kills or pauses the Gateway, or makes it panic. Release builds hold
//! none of this.
//!
//! A debug build whose home has a folder `failpoints` looks in it at each place:
//!
//! | File | Effect |
//! |---|---|
//! | `seen/` | Each name that is passed is noted there, which gives tests the list. |
//! | `NAME` | It is removed, and the Gateway kills itself. |
//! | `NAME.pause` | It is renamed to `paused`, and the caller waits until that is gone. |
//! | `NAME.panic` | It is removed, and the caller panics. |
//! | `NAME.panic-always` | The caller panics, for as long as the file is there. |
//! | `NAME.socket` | Each caller connects to it, and waits until the listener hangs up. |

/// Marks a place before or after a durable commit or a remote call. It takes `format!` arguments.
#[macro_export]
macro_rules! failpoint {
    ($($name:tt)+) => {
        #[cfg(debug_assertions)]
        $crate::failpoint::pass(format_args!($($name)+));
    };
}

#[cfg(debug_assertions)]
static FOLDER: std::sync::OnceLock<std::path::PathBuf> = std::sync::OnceLock::new();

/// Turns failpoints on if the home has a folder for them.
#[cfg(debug_assertions)]
pub fn arm(home: &std::path::Path) {
    let folder = home.join("failpoints");
    if folder.is_dir() {
        FOLDER.get_or_init(|| folder);
    }
}

/// Does what the test has asked for at the failpoint `name`. Call it through `failpoint!`.
#[cfg(debug_assertions)]
pub fn pass(name: std::fmt::Arguments<'_>) {
    use std::{fs, io, os::unix::net::UnixStream, thread, time::Duration};

    use rustix::process::{Signal, getpid, kill_process};

    let Some(folder) = FOLDER.get() else { return };
    let name = name.to_string();
    fs::write(folder.join("seen").join(&name), "").ok();

    if let Ok(mut test) = UnixStream::connect(folder.join(format!("{name}.socket"))) {
        // The copy ends when the test hangs up.
        io::copy(&mut test, &mut io::sink()).ok();
    }

    let should_die = fs::remove_file(folder.join(&name)).is_ok();
    if should_die {
        kill_process(getpid(), Signal::KILL).ok();
    }

    let should_panic_once = fs::remove_file(folder.join(format!("{name}.panic"))).is_ok();
    if should_panic_once || folder.join(format!("{name}.panic-always")).exists() {
        panic!("failpoint {name}");
    }

    let paused = folder.join("paused");
    let should_pause = fs::rename(folder.join(format!("{name}.pause")), &paused).is_ok();
    if should_pause {
        while paused.exists() {
            thread::sleep(Duration::from_millis(2));
        }
    }
}
