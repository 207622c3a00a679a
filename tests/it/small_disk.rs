//! A disk that a test can fill. The test runs itself again in a mount namespace that has a small tmpfs.

use std::{
    env,
    fs::{self, File},
    io,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
    process::Command,
};

use outrigger_tests::rig::Rig;

/// Tells the second run of a test where its disk is.
const DISK_VARIABLE: &str = "SMALL_DISK";

pub struct Disk(PathBuf);

/// Runs the test with a disk of its own.
pub fn with_disk_of(mebibytes: u32, test: impl AsyncFnOnce(Disk)) {
    if let Some(disk) = env::var_os(DISK_VARIABLE) {
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()
            .unwrap();
        return runtime.block_on(test(Disk(disk.into())));
    }
    let folder = tempfile::tempdir_in("/tmp").unwrap();
    let user = rustix::process::geteuid();
    let group = rustix::process::getegid();
    // An ordinary user mounts as the root of a user namespace, and becomes itself again in another.
    let (unshare, back) = match user.is_root() {
        true => ("-m", String::new()),
        false => (
            "-rm",
            format!(
                "unshare --map-user={} --map-group={}",
                user.as_raw(),
                group.as_raw()
            ),
        ),
    };
    let mount = format!(
        r#"mount -t tmpfs -o size={mebibytes}m small "${DISK_VARIABLE}" && exec {back} "$@""#
    );
    let mut again = Command::new("unshare");
    again
        .args([unshare, "sh", "-c", &mount, "sh"])
        .arg(env::current_exe().unwrap())
        .env(DISK_VARIABLE, folder.path());
    let output = again
        .args(["--exact", std::thread::current().name().unwrap()])
        .output()
        .unwrap();
    let said = String::from_utf8_lossy(&output.stdout) + String::from_utf8_lossy(&output.stderr);
    assert!(
        output.status.success() && said.contains(" 1 passed"),
        "{said}"
    );
}

impl Disk {
    /// Puts this folder on the disk.
    pub fn hold(&self, folder: &Path) {
        let inside = self.0.join("held");
        Command::new("mv")
            .arg(folder)
            .arg(&inside)
            .status()
            .unwrap();
        symlink(inside, folder).unwrap();
    }

    pub fn fill(&self) {
        let mut filler = File::options()
            .create(true)
            .append(true)
            .open(self.0.join("filler"))
            .unwrap();
        assert_eq!(
            io::copy(&mut io::repeat(1), &mut filler)
                .unwrap_err()
                .kind(),
            io::ErrorKind::StorageFull
        );
    }

    /// The database reuses its log in place, so that is emptied first, and the next write needs room.
    pub fn fill_under_database(&self, rig: &Rig) {
        let mut sqlite = rig.scratch.command("sqlite3");
        sqlite
            .args(["-cmd", ".timeout 60000"])
            .arg(rig.home().join("gateway.db"));
        rig.scratch
            .run(sqlite.arg("PRAGMA wal_checkpoint(TRUNCATE)"));
        self.fill();
    }

    pub fn make_room(&self) {
        fs::remove_file(self.0.join("filler")).unwrap();
    }
}
