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
    Anchor, Anchors, BoxChanges, Collected, Progress, Reason, Remote, Sent, Stamp,
};
use gateway_config::workspace::{Publish, SyncRules};
use gateway_store::{Store, workspaces::Update};
use outrigger_protocol::{
    control::{ApplyRequest, ApplyResponse, DiffRequest},
    ids::SessionId,
};
use outrigger_tests::rig::{Project, Rig, Scratch, built, tree};
use tokio::{
    io::{AsyncReadExt, copy},
    process::Child,
};

pub const STAMP: Stamp = Stamp {
    epoch: 1,
    leaf: 1,
    reason: Reason::Turn,
    keep: 50,
};

pub struct Site {
    pub anchors: Anchors,
    pub store: Store,
    pub rig: Rig,
}

/// A session's anchor.
pub struct Near {
    pub id: SessionId,
    pub anchor: Arc<Anchor>,
    pub files: Project,
    pub notices: Vec<String>,
}

/// A box, which derefs to its workspace.
pub struct Far {
    pub remote: Remote,
    pub state: PathBuf,
    files: Project,
    scratch: Arc<Scratch>,
    server: Child,
}

/// The usual cast: the user's folder, its anchor, and a box that has been sent it.
pub struct Trip {
    pub project: Project,
    pub near: Near,
    pub far: Far,
    pub site: Site,
}

pub fn unwatched() -> Progress {
    Arc::new(|_, _| {})
}

impl Site {
    pub async fn new() -> Self {
        let rig = Rig::new().await;
        let store = Store::open(&rig.home().join("gateway.db")).await.unwrap();
        Self {
            anchors: Anchors::new(
                rig.home().join("workspaces"),
                store.clone(),
                Publish::default(),
                Vec::new(),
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

    pub async fn near(&self, name: &str, dir: &Path, rules: &SyncRules) -> Near {
        let id = SessionId::random();
        let survey = gateway_anchor::survey(dir, rules).await.unwrap();
        let notices = survey.notices().to_vec();
        let anchor = self
            .anchors
            .create(id, name, survey, unwatched())
            .await
            .unwrap();
        Near {
            id,
            files: self.rig.folder(anchor.root()),
            anchor,
            notices,
        }
    }

    pub async fn far(&self, name: &str) -> Far {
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
        Far {
            remote,
            state,
            files,
            scratch,
            server,
        }
    }

    pub async fn trip(self, project: Project) -> Trip {
        self.trip_with(project, &SyncRules::default()).await
    }

    pub async fn trip_with(self, project: Project, rules: &SyncRules) -> Trip {
        let near = self.near("s", &project.path, rules).await;
        let far = self.far("box").await;
        let mut trip = Trip {
            project,
            near,
            far,
            site: self,
        };
        let notices = trip.send().await.notices;
        trip.near.notices.extend(notices);
        trip
    }

    /// Forgets everything in memory, as a restart does.
    pub async fn reopen(&mut self, near: &mut Near) {
        self.anchors = Anchors::new(
            self.rig.home().join("workspaces"),
            self.store.clone(),
            Publish::default(),
            Vec::new(),
        );
        near.anchor = self.anchors.open(near.id).await.unwrap().unwrap();
    }
}

impl Near {
    pub async fn send(&self, far: &Far) -> Sent {
        self.anchor
            .send(&far.remote, BoxChanges::Undo, unwatched())
            .await
            .unwrap()
    }

    pub async fn collect(&self, far: &Far) -> Collected {
        self.anchor
            .collect(&far.remote, STAMP, unwatched())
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

impl Far {
    /// Connects to a new server process.
    pub async fn reconnect(&mut self) {
        self.reconnect_for(u64::MAX).await;
    }

    /// The same, over a link that breaks once this many bytes have gone one way.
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

impl Deref for Far {
    type Target = Project;

    fn deref(&self) -> &Project {
        &self.files
    }
}

impl Trip {
    /// A git project, changed by a script before it is sent.
    pub async fn git(script: &str) -> Self {
        let site = Site::new().await;
        let project = site.git(script);
        site.trip(project).await
    }

    pub async fn plain(script: &str) -> Self {
        let site = Site::new().await;
        let project = site.rig.plain_project("app");
        project.sh(script);
        site.trip(project).await
    }

    pub async fn send(&self) -> Sent {
        self.near.send(&self.far).await
    }

    pub async fn collect(&self) -> Collected {
        self.near.collect(&self.far).await
    }

    /// Appends fields to the stored ledger, where they win over those before, and reopens the anchor.
    pub async fn reopen_with_ledger(&mut self, append: impl FnOnce(&mut Vec<u8>)) {
        let (_, mut ledger) = self
            .site
            .store
            .workspace(self.near.id)
            .await
            .unwrap()
            .unwrap();
        append(&mut ledger);
        let update = Update {
            ledger,
            ..Default::default()
        };
        self.site
            .store
            .update_workspace("test", self.near.id, None, update)
            .await
            .unwrap();
        self.site.reopen(&mut self.near).await;
    }

    /// Runs a script on the box, and collects its work, which must be adopted.
    pub async fn turn(&self, script: &str) -> Collected {
        self.far.sh(script);
        let collected = self.collect().await;
        assert_eq!((&collected.diverged, &collected.held), (&None, &None));
        collected
    }
}

async fn serve(
    worker: std::process::Command,
    root: &Path,
    state: &Path,
    limit: u64,
) -> (Child, Remote) {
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
    let (near, far) = tokio::io::duplex(256 << 10);
    tokio::spawn(async move {
        let (from_box, mut to_box) = tokio::net::UnixStream::from_std(ours).unwrap().into_split();
        let (from_gateway, mut to_gateway) = tokio::io::split(far);
        let mut from_box = from_box.take(limit);
        let mut from_gateway = from_gateway.take(limit);
        tokio::select! {
            _ = copy(&mut from_box, &mut to_gateway) => {}
            _ = copy(&mut from_gateway, &mut to_box) => {}
        }
    });
    (
        server,
        Remote::new(
            outrigger_protocol::transport::dial_bulk(near)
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
            folders.extend(kind.is_dir().then(|| path.clone()));
            found.insert(
                path,
                if kind.is_dir() {
                    "folder"
                } else if kind.is_symlink() {
                    "link"
                } else {
                    "file"
                }
                .into(),
            );
        }
    }
    found
}

/// Like [`tree`], with the folders too.
pub fn whole(root: &Path) -> BTreeMap<PathBuf, String> {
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

#[track_caller]
pub fn says(texts: impl IntoIterator<Item = impl AsRef<str>>, words: &[&str]) {
    let texts: Vec<String> = texts.into_iter().map(|text| text.as_ref().into()).collect();
    assert!(
        texts
            .iter()
            .any(|text| words.iter().all(|word| text.contains(word))),
        "{words:?} not in {texts:?}"
    );
}
