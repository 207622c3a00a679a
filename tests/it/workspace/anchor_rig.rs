//! An anchor and its boxes, with no Gateway around them.

use std::{
    collections::BTreeMap,
    fs,
    ops::Deref,
    os::{fd::OwnedFd, unix::net::UnixStream},
    path::{Path, PathBuf},
    sync::Arc,
};

use futures_util::TryStreamExt;
use gateway_anchor::{
    Anchor, Anchors, BoxChanges, CheckpointOutcome, CheckpointReason, CheckpointStamp,
    ProgressCallback, SendOutcome, WorkspaceClient,
};
use gateway_config::{LiveConfig, workspace::SyncRules};
use gateway_domain::{Epoch, advice::Problem, entry::EntryId};
use gateway_store::{Store, workspaces::WorkspaceUpdate};
use outrigger_protocol::{
    control::{ApplyRequest, ApplyResponse, DiffRequest},
    ids::SessionId,
};
use outrigger_tests::rig::{Project, Rig, Scratch, built, tree};
use tokio::{
    io::{AsyncReadExt, copy},
    process::Child,
};

/// What every checkpoint records, unless a test needs something else.
pub const STAMP: CheckpointStamp = CheckpointStamp {
    epoch: Epoch::new(1),
    leaf: EntryId::new(1),
    reason: CheckpointReason::Turn,
    keep: 50,
};

/// The Gateway's anchors and their database, in a scratch home.
pub struct AnchorRig {
    pub anchors: Anchors,
    pub store: Store,
    pub rig: Rig,
}

/// A session's anchor.
pub struct GatewaySide {
    pub id: SessionId,
    pub anchor: Arc<Anchor>,
    /// The anchor's working files.
    pub files: Project,
    /// The user notices of the survey and of the first send.
    pub notices: Vec<String>,
}

/// A box, which derefs to its workspace.
pub struct BoxSide {
    pub remote: WorkspaceClient,
    /// The workspace server's own folder.
    pub state: PathBuf,
    files: Project,
    scratch: Arc<Scratch>,
    server: Child,
}

/// What most tests need: the user's folder, its anchor, and a box that has been sent it.
pub struct RoundTrip {
    pub project: Project,
    pub gateway_side: GatewaySide,
    pub box_side: BoxSide,
    pub anchor_rig: AnchorRig,
}

pub fn no_progress() -> ProgressCallback {
    Arc::new(|_, _| {})
}

impl AnchorRig {
    pub async fn new() -> Self {
        let rig = Rig::new().await;
        let store = Store::open(&rig.home().join("gateway.db")).await.unwrap();
        Self {
            anchors: Anchors::new(
                rig.home().join("workspaces"),
                store.clone(),
                LiveConfig::new(Arc::default()),
            ),
            store,
            rig,
        }
    }

    /// A git project of the rig's, changed by a script.
    pub fn git(&self, script: &str) -> Project {
        let project = self.rig.git_project("app");
        // The anchor runs in this process, so it does not see the settings in the rig's home.
        project.sh("git config user.name Tester; git config core.excludesFile /dev/null");
        project.sh(script);
        project
    }

    /// Creates the anchor of a new session from a folder.
    pub async fn gateway_side(&self, name: &str, dir: &Path, rules: &SyncRules) -> GatewaySide {
        let id = SessionId::random();
        let survey = gateway_anchor::survey(dir, rules).await.unwrap();
        let notices = survey.notices().to_vec();
        let anchor = self
            .anchors
            .create(id, name, survey, no_progress())
            .await
            .unwrap();
        GatewaySide {
            id,
            files: self.rig.folder(anchor.root()),
            anchor,
            notices,
        }
    }

    /// Starts a workspace server on an empty folder.
    pub async fn box_side(&self, name: &str) -> BoxSide {
        let scratch = self.rig.scratch.clone();
        let state = self.rig.scratch.path(name).join("state");
        let files = self.rig.folder(scratch.path(name).join("work"));
        let (server, remote) = serve(
            scratch.command(built("worker-svc")),
            &files.path,
            &state,
            u64::MAX,
        )
        .await;
        BoxSide {
            remote,
            state,
            files,
            scratch,
            server,
        }
    }

    /// Makes an anchor of the project, and sends it to a new box.
    pub async fn trip(self, project: Project) -> RoundTrip {
        self.trip_with(project, &SyncRules::default()).await
    }

    pub async fn trip_with(self, project: Project, rules: &SyncRules) -> RoundTrip {
        let gateway_side = self.gateway_side("s", &project.path, rules).await;
        let box_side = self.box_side("box").await;
        let mut trip = RoundTrip {
            project,
            gateway_side,
            box_side,
            anchor_rig: self,
        };
        let notices = trip.send().await.notices;
        trip.gateway_side
            .notices
            .extend(notices.iter().map(Told::told));
        trip
    }

    /// Forgets everything in memory, as a restart does.
    pub async fn reopen(&mut self, gateway_side: &mut GatewaySide) {
        self.anchors = Anchors::new(
            self.rig.home().join("workspaces"),
            self.store.clone(),
            LiveConfig::new(Arc::default()),
        );
        gateway_side.anchor = self.anchors.open(gateway_side.id).await.unwrap().unwrap();
    }
}

impl GatewaySide {
    pub async fn send(&self, box_side: &BoxSide) -> SendOutcome {
        self.anchor
            .send(&box_side.remote, BoxChanges::Undo, no_progress())
            .await
            .unwrap()
    }

    pub async fn collect(&self, box_side: &BoxSide) -> CheckpointOutcome {
        self.anchor
            .collect(&box_side.remote, STAMP, no_progress())
            .await
            .unwrap()
    }

    pub async fn diff(&self, paths: &[&str], binary: bool) -> Vec<u8> {
        let request = DiffRequest {
            paths: paths.iter().map(|&path| path.into()).collect(),
            binary,
            ..Default::default()
        };
        self.anchor
            .diff(&request)
            .await
            .unwrap()
            .try_collect::<Vec<_>>()
            .await
            .unwrap()
            .concat()
    }

    pub async fn apply(&self, allow_flagged: bool) -> ApplyResponse {
        self.anchor
            .apply(&ApplyRequest {
                allow_flagged,
                ..Default::default()
            })
            .await
            .unwrap()
    }

    /// The session's folder, which holds the anchor.
    pub fn folder(&self) -> &Path {
        self.anchor.root().parent().unwrap()
    }
}

impl BoxSide {
    /// Connects to a new server process.
    pub async fn reconnect(&mut self) {
        self.reconnect_for(u64::MAX).await;
    }

    /// Connects to a new server process, over a link that breaks once this many bytes have gone one
    /// way.
    pub async fn reconnect_for(&mut self, bytes: u64) {
        self.server.kill().await.unwrap();
        (self.server, self.remote) = serve(
            self.scratch.command(built("worker-svc")),
            &self.files.path,
            &self.state,
            bytes,
        )
        .await;
    }

    /// Connects to a new server process, on a machine that has this boot id.
    pub async fn boot(&mut self, id: &str) {
        let file = self.scratch.path(format!("boot-{id}"));
        let mut machine = self.scratch.command("bwrap");
        fs::write(&file, id).unwrap();
        machine
            .args(["--die-with-parent", "--dev-bind", "/", "/", "--ro-bind"])
            .arg(file);
        machine
            .arg("/proc/sys/kernel/random/boot_id")
            .arg(built("worker-svc"));
        self.server.kill().await.unwrap();
        (self.server, self.remote) = serve(machine, &self.files.path, &self.state, u64::MAX).await;
    }
}

impl Deref for BoxSide {
    type Target = Project;

    fn deref(&self) -> &Project {
        &self.files
    }
}

impl RoundTrip {
    /// A git project, changed by a script before it is sent.
    pub async fn git(script: &str) -> Self {
        let anchor_rig = AnchorRig::new().await;
        let project = anchor_rig.git(script);
        anchor_rig.trip(project).await
    }

    /// A plain folder, changed by a script before it is sent.
    pub async fn plain(script: &str) -> Self {
        let anchor_rig = AnchorRig::new().await;
        let project = anchor_rig.rig.plain_project("app");
        project.sh(script);
        anchor_rig.trip(project).await
    }

    pub async fn send(&self) -> SendOutcome {
        self.gateway_side.send(&self.box_side).await
    }

    pub async fn collect(&self) -> CheckpointOutcome {
        self.gateway_side.collect(&self.box_side).await
    }

    /// Appends fields to the stored ledger, where they win over those before, and reopens the
    /// anchor.
    pub async fn reopen_with_ledger(&mut self, append: impl FnOnce(&mut Vec<u8>)) {
        let (_, mut ledger) = self
            .anchor_rig
            .store
            .workspace(self.gateway_side.id)
            .await
            .unwrap()
            .unwrap();
        append(&mut ledger);
        let update = WorkspaceUpdate {
            ledger,
            ..Default::default()
        };
        self.anchor_rig
            .store
            .update_workspace("test", self.gateway_side.id, None, update)
            .await
            .unwrap();
        self.anchor_rig.reopen(&mut self.gateway_side).await;
    }

    /// Runs a script on the box, and collects its work, which must be adopted.
    pub async fn turn(&self, script: &str) -> CheckpointOutcome {
        self.box_side.sh(script);
        let collected = self.collect().await;
        assert_eq!(
            (&collected.diverged, &collected.uncollected_files),
            (&None, &None)
        );
        collected
    }
}

/// Starts a workspace server, over a link that breaks once `limit` bytes have gone one way.
async fn serve(
    worker: std::process::Command,
    root: &Path,
    state: &Path,
    limit: u64,
) -> (Child, WorkspaceClient) {
    let (ours, theirs) = UnixStream::pair().unwrap();
    let mut command = tokio::process::Command::from(worker);
    command
        .args(["workspace", "--root"])
        .arg(root)
        .arg("--state")
        .arg(state)
        .kill_on_drop(true)
        .stderr(std::process::Stdio::null());
    let server = command
        .stdin(OwnedFd::from(theirs.try_clone().unwrap()))
        .stdout(OwnedFd::from(theirs))
        .spawn()
        .unwrap();
    ours.set_nonblocking(true).unwrap();
    let (client_end, relay_end) = tokio::io::duplex(256 << 10);
    tokio::spawn(async move {
        let (from_box, mut to_box) = tokio::net::UnixStream::from_std(ours).unwrap().into_split();
        let (from_gateway, mut to_gateway) = tokio::io::split(relay_end);
        let mut from_box = from_box.take(limit);
        let mut from_gateway = from_gateway.take(limit);
        tokio::select! {
            _ = copy(&mut from_box, &mut to_gateway) => {}
            _ = copy(&mut from_gateway, &mut to_box) => {}
        }
    });
    (
        server,
        WorkspaceClient::new(
            outrigger_protocol::transport::dial_bulk(client_end)
                .await
                .unwrap(),
        ),
    )
}

/// Every path outside any `.git`, as "folder", "link" or "file".
pub fn kinds(root: &Path) -> BTreeMap<PathBuf, String> {
    let mut found = BTreeMap::new();
    let mut folders = vec![PathBuf::new()];
    while let Some(folder) = folders.pop() {
        for entry in fs::read_dir(root.join(&folder))
            .unwrap()
            .map(Result::unwrap)
            .filter(|entry| entry.file_name() != ".git")
        {
            let path = folder.join(entry.file_name());
            let kind = entry.file_type().unwrap();
            let word = if kind.is_dir() {
                folders.push(path.clone());
                "folder"
            } else if kind.is_symlink() {
                "link"
            } else {
                "file"
            };
            found.insert(path, word.into());
        }
    }
    found
}

/// Like [`tree`], with the folders too.
pub fn contents(root: &Path) -> BTreeMap<PathBuf, String> {
    kinds(root).into_iter().chain(tree(root)).collect()
}

/// The paths of a tree's files and links.
pub fn names(project: &Project) -> Vec<String> {
    tree(&project.path)
        .into_keys()
        .map(|path| path.to_string_lossy().into())
        .collect()
}

/// `git status`, with the ids and modes of everything that differs.
pub fn status(project: &Project) -> String {
    project.git(["status", "--porcelain=v2", "--untracked-files=all"])
}

/// Incompressible bytes.
pub fn noise(size: usize, seed: u64) -> Vec<u8> {
    let mut data = vec![0; size];
    blake3::Hasher::new()
        .update(&seed.to_le_bytes())
        .finalize_xof()
        .fill(&mut data);
    data
}

/// Something that the command line shows to a user.
pub trait Told {
    /// The text, with the words for its advice.
    fn told(&self) -> String;
}

impl Told for str {
    fn told(&self) -> String {
        self.into()
    }
}

impl Told for String {
    fn told(&self) -> String {
        self.clone()
    }
}

impl Told for Problem {
    fn told(&self) -> String {
        gateway_control::advice::worded(self)
    }
}

impl Told for gateway_anchor::Error {
    fn told(&self) -> String {
        Problem::of(self).told()
    }
}

impl<T: Told + ?Sized> Told for &T {
    fn told(&self) -> String {
        T::told(self)
    }
}

/// Checks that one of the texts has all of the words.
#[track_caller]
pub fn assert_says(texts: impl IntoIterator<Item = impl Told>, words: &[&str]) {
    let texts: Vec<String> = texts.into_iter().map(|text| text.told()).collect();
    assert!(
        texts
            .iter()
            .any(|text| words.iter().all(|word| text.contains(word))),
        "{words:?} not in {texts:?}"
    );
}
