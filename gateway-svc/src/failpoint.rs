//! Named places where a test kills the Gateway. Release builds hold none of this.
//!
//! A debug build looks for a file `failpoints/NAME` in its home. If it is there, the Gateway removes it and kills
//! itself. If `failpoints/seen/` exists, each name that is passed is noted there, which gives tests the list.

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
    if std::fs::remove_file(folder.join(&name)).is_ok() {
        rustix::process::kill_process(rustix::process::getpid(), rustix::process::Signal::KILL).ok();
    }
}
