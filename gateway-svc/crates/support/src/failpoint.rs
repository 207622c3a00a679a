//! Named places where a test kills or pauses the Gateway, or makes it panic. Release builds hold none of this.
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

#[cfg(debug_assertions)]
pub fn pass(name: std::fmt::Arguments<'_>) {
    let Some(folder) = FOLDER.get() else { return };
    let name = name.to_string();
    std::fs::write(folder.join("seen").join(&name), "").ok();
    if let Ok(mut listener) =
        std::os::unix::net::UnixStream::connect(folder.join(format!("{name}.socket")))
    {
        std::io::copy(&mut listener, &mut std::io::sink()).ok();
    }
    if std::fs::remove_file(folder.join(&name)).is_ok() {
        rustix::process::kill_process(rustix::process::getpid(), rustix::process::Signal::KILL)
            .ok();
    }
    let panics_once = std::fs::remove_file(folder.join(format!("{name}.panic"))).is_ok();
    if panics_once || folder.join(format!("{name}.panic-always")).exists() {
        panic!("failpoint {name}");
    }
    let paused = folder.join("paused");
    if std::fs::rename(folder.join(format!("{name}.pause")), &paused).is_ok() {
        while paused.exists() {
            std::thread::sleep(std::time::Duration::from_millis(2));
        }
    }
}
