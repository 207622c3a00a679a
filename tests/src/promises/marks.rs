//! Tool calls that leave a trace of each time that they run: a line in the workspace, and one in a ledger outside it.
//!
//! The ledger outlives any box. It is a named pipe, which a sandbox can write to through a read-only mount.

use std::{
    fs::{self, File, Permissions},
    io::Read,
    os::unix::fs::PermissionsExt,
    path::PathBuf,
};

use outrigger_protocol::ids::random_bytes;
use parking_lot::Mutex;
use rustix::fs::{CWD, Mode, OFlags, mkfifoat};

use super::{Call, Mark, SetUp};
use crate::rig::Rig;

/// The workspace file that each mark adds its tag to.
pub const MARKS_FILE: &str = "marks.txt";
/// The workspace file in which each mark leaves its environment.
pub const VARIABLES_FILE: &str = "variables.txt";
/// Comes before the tag in a mark's last command, and so in its output.
const DONE: &str = "marked:";
/// Stands in the ledger in place of a tag, for a run of the set-up command. No tag has a colon.
const SET_UP: &str = ":set-up";
/// Names the box in a sandbox, whose workspace has the same path as in every other.
const LEASE_FOLDER: &str = "/opt/outrigger/state/*";
pub const COMMIT: &str = "git commit";
/// Thousands of marks between reads.
const PIPE_BYTES: usize = 1 << 20;

pub struct Ledger {
    path: PathBuf,
    /// Open for writing too, so that no writer waits.
    pipe: File,
    text: Mutex<Vec<u8>>,
}

impl Ledger {
    pub fn new(rig: &Rig) -> Self {
        let folder = rig
            .scratch
            .path(format!("ledger-{}", hex::encode(random_bytes::<2>())));
        rig.scratch.make_dir(&folder);
        let path = folder.join("pipe");
        mkfifoat(CWD, &path, Mode::empty()).expect("a named pipe");
        fs::set_permissions(&path, Permissions::from_mode(0o666)).expect("the pipe is ours");
        let flags = OFlags::RDWR | OFlags::NONBLOCK | OFlags::CLOEXEC;
        let pipe = rustix::fs::open(&path, flags, Mode::empty())
            .expect("the pipe opens")
            .into();
        rustix::pipe::fcntl_setpipe_size(&pipe, PIPE_BYTES).expect("the pipe grows");
        Self {
            path,
            pipe,
            text: Mutex::default(),
        }
    }

    /// A file that boxes can see, and wait for.
    pub fn gate(&self, tag: &str) -> PathBuf {
        self.path.with_file_name(format!("{tag}.open"))
    }

    /// The TOML that shows the ledger to the boxes of a `sandbox` profile.
    pub fn mount(&self, profile: &str) -> String {
        format!(
            "profiles.{profile}.settings.mounts = [{:?}]",
            self.path.parent().expect("its folder")
        )
    }

    /// The workspace is written first, so that every mark in the ledger is work to be kept.
    pub fn command(&self, tag: &str, then: &str) -> String {
        assert!(
            tag.bytes()
                .all(|byte| byte.is_ascii_alphanumeric() || byte == b'-'),
            "{tag:?} is not a plain tag"
        );
        let pipe = self.path.display();
        format!(
            "export -p >{VARIABLES_FILE} && echo {tag} >>{MARKS_FILE} && \
             {{ [ ! -p {pipe} ] || echo {tag} $PPID $PWD {LEASE_FOLDER} >{pipe}; }} && {then} && echo {DONE}{tag}"
        )
    }

    /// A set-up command that reports the word that `fingerprint` prints.
    pub fn set_up_command(&self, fingerprint: &str) -> String {
        format!(
            "files=$({fingerprint}) && echo {SET_UP} $files $PWD >{}",
            self.path.display()
        )
    }

    pub fn read(&self) -> Vec<Mark> {
        let marks = self.lines().into_iter().filter(|[tag, ..]| tag != SET_UP);
        marks
            .map(|[tag, process, place]| Mark {
                tag,
                process,
                place,
            })
            .collect()
    }

    pub fn set_ups(&self) -> Vec<SetUp> {
        let runs = self.lines().into_iter().filter(|[tag, ..]| tag == SET_UP);
        runs.map(|[_, fingerprint, place]| SetUp { fingerprint, place })
            .collect()
    }

    fn lines(&self) -> Vec<[String; 3]> {
        let mut text = self.text.lock();
        // It ends with "would block" once the pipe is empty.
        (&self.pipe).read_to_end(&mut text).ok();
        let fields = |line: &str| Vec::from_iter(line.splitn(3, ' ').map(String::from)).try_into();
        String::from_utf8_lossy(&text)
            .lines()
            .map(|line| fields(line).expect("three fields"))
            .collect()
    }
}

impl Call {
    /// Its tag, if this is a mark. A call that dispatches a script of marks is not one.
    pub fn tag(&self) -> Option<&str> {
        let (_, rest) = self
            .arguments
            .strip_prefix(r#"{"command":"#)?
            .rsplit_once(DONE)?;
        rest.split('"').next()
    }
}

/// Whether a mark's output says that it ran to its end.
pub fn finished(output: &str) -> bool {
    output.contains(DONE)
}
