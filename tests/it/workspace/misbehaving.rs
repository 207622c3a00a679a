//! A box that says whatever it likes: nothing runs, nothing is written outside the anchor, and the
//! limits hold.

use std::{collections::HashMap, fs};

use bytes::Bytes;
use futures_util::{StreamExt, stream::BoxStream};
use gateway_anchor::{BoxChanges, CheckpointOutcome, Error, WorkspaceClient};
use gateway_config::workspace::SyncRules;
use outrigger_protocol::{
    transport,
    workspace::{
        FetchRequest, File, Frame, Ref, RepositoryReport, RepositoryState, ScanRequest,
        ScanResponse, WriteRequest, WriteResponse,
        workspace_service_server::{WorkspaceService, WorkspaceServiceServer},
    },
};
use outrigger_workspace::{
    ChunkId, ChunkList, FileKind,
    chunk::{Chunker, FILE_CHUNKER, TABLE_CHUNKER},
    table::TableBuilder,
};
use tonic::{Request, Response, Status, Streaming};

use super::anchor_rig::{AnchorRig, RoundTrip, STAMP, assert_says, contents, names, no_progress};

/// A workspace service that reports and sends what a test tells it to.
#[derive(Clone, Default)]
struct LyingBox {
    report: ScanResponse,
    pieces: HashMap<ChunkId, Vec<u8>>,
    /// Sent without end in place of the piece `b"bait"`.
    frame: Option<Frame>,
}

#[tonic::async_trait]
impl WorkspaceService for LyingBox {
    type FetchStream = BoxStream<'static, Result<Frame, Status>>;

    async fn scan(&self, _: Request<ScanRequest>) -> Result<Response<ScanResponse>, Status> {
        Ok(Response::new(self.report.clone()))
    }

    async fn fetch(
        &self,
        request: Request<FetchRequest>,
    ) -> Result<Response<Self::FetchStream>, Status> {
        let wanted: Vec<ChunkId> = ChunkList(&request.get_ref().pieces).ids().collect();
        let wants_bait = wanted.contains(&ChunkId::of(b"bait"));
        let endless = if wants_bait { self.frame.clone() } else { None };
        let honest = wanted
            .iter()
            .filter_map(|piece| Some(frame(*piece, self.pieces.get(piece)?)));
        let frames = endless
            .into_iter()
            .cycle()
            .chain(honest.collect::<Vec<_>>());
        Ok(Response::new(
            futures_util::stream::iter(frames).map(Ok).boxed(),
        ))
    }

    async fn write(
        &self,
        _: Request<Streaming<WriteRequest>>,
    ) -> Result<Response<WriteResponse>, Status> {
        Err(Status::failed_precondition("\u{1b}[2Jno\n".repeat(1000)))
    }
}

fn frame(piece: ChunkId, data: &[u8]) -> Frame {
    Frame {
        pieces: piece.0.to_vec().into(),
        data: zstd::bulk::compress(data, 1).unwrap().into(),
    }
}

impl LyingBox {
    /// One that has stolen an honest box's lineage, and reports these rows in this order.
    fn new(trip: &RoundTrip, rows: &[(&str, FileKind, &[u8])]) -> Self {
        let mut liar = Self::default();
        let mut table = TableBuilder::default();
        for (path, kind, data) in rows {
            table.push(
                path.as_bytes(),
                &[&[*kind as u8], &liar.add(FILE_CHUNKER, data)],
            );
        }
        liar.report.manifest = liar.add(TABLE_CHUNKER, table.finish().encoding());
        liar.report.lineage =
            fs::read_to_string(trip.box_side.state.join("transfer/lineage")).unwrap();
        liar
    }

    fn add(&mut self, cut: Chunker, data: &[u8]) -> Bytes {
        let keep = |piece, data: &[u8]| {
            self.pieces.insert(piece, data.into());
            std::io::Result::Ok(())
        };
        cut.read(data, 0, keep).unwrap().into()
    }

    async fn remote(self) -> WorkspaceClient {
        let (client_end, server_end) = tokio::io::duplex(1 << 16);
        tokio::spawn(transport::serve_bulk(
            server_end,
            WorkspaceServiceServer::new(self),
        ));
        WorkspaceClient::new(transport::dial_bulk(client_end).await.unwrap())
    }

    async fn collect(self, trip: &RoundTrip) -> Result<CheckpointOutcome, Error> {
        trip.gateway_side
            .anchor
            .collect(&self.remote().await, STAMP, no_progress())
            .await
    }
}

#[tokio::test]
async fn escaping_paths_are_named_and_archived_while_the_rest_is_taken() {
    let trip = RoundTrip::git("").await;
    let outside = trip.anchor_rig.rig.empty_project("outside");
    let absolute = format!("{}/absolute", outside.dir());
    let long = "n".repeat(256);
    let files = [
        "../up",
        &absolute,
        "a/../../up",
        "link/through",
        "file/below",
        "orphan/x",
        "nul\0",
        &long,
        "fine",
        "file",
        "",
    ];
    let in_git = [".git", ".GIT", ".git ", "git~1", ".g\u{200c}it", "a/.git"]
        .map(|git| (git, format!("{git}/config")));
    let mut rows: Vec<(&str, FileKind, &[u8])> = files
        .iter()
        .map(|path| (*path, FileKind::Executable, &b"planted"[..]))
        .collect();
    rows.extend(in_git.iter().flat_map(|(git, file)| {
        [
            (*git, FileKind::Folder, &b""[..]),
            (file, FileKind::File, b"planted"),
        ]
    }));
    rows.extend([
        ("..", FileKind::Folder, &b""[..]),
        ("a", FileKind::Folder, b""),
        ("link", FileKind::Link, outside.dir().as_bytes()),
    ]);
    rows.extend([
        ("nul-link", FileKind::Link, &b"a\0b"[..]),
        ("empty-link", FileKind::Link, b""),
    ]);
    rows.sort_by_key(|row| row.0);

    let collected = LyingBox::new(&trip, &rows).collect(&trip).await.unwrap();
    assert_eq!(
        (&collected.uncollected_files, &collected.diverged),
        (&None, &None)
    );
    assert_says(&collected.notices, &["Refused", ".GIT", "index.txt"]);
    assert_eq!(names(&trip.gateway_side.files), ["file", "fine", "link"]);
    assert!(contents(&outside.path).is_empty());
    let everywhere = trip
        .anchor_rig
        .rig
        .folder(trip.anchor_rig.rig.scratch.path(""));
    let planted = everywhere.sh(
        "grep -rlx planted . --exclude=content | grep -v /refused/ | sed 's|.*/tree/||' | sort",
    );
    assert_eq!(planted, "file\nfine\n");
    let archive = trip
        .anchor_rig
        .rig
        .folder(trip.gateway_side.folder().join("refused"));
    assert_eq!(
        archive.sh("cat $(grep -F link/through index.txt | cut -f1); \
        find . ! -type d \\( ! -type f -o -perm /111 \\)"),
        "planted"
    );
    assert_says(
        [archive.read("index.txt")],
        &["../up", ".git/config", "nul-link"],
    );
}

#[tokio::test]
async fn wrong_hashes_bombs_and_floods_change_nothing() {
    let trip = RoundTrip::plain("").await;
    let before = contents(&trip.gateway_side.files.path);
    let bait = ChunkId::of(b"bait");
    let frames = [
        frame(bait, b"BAIT"),
        frame(bait, &vec![0; 64 << 20]),
        frame(ChunkId::of(b"other"), b"other"),
        Frame {
            data: "not zstd".into(),
            ..frame(bait, b"")
        },
        Frame::default(),
        frame(bait, b"bait"),
    ];
    let honest = LyingBox::new(&trip, &[("a", FileKind::File, b"bait")]);
    let mut liars = frames
        .map(|frame| LyingBox {
            frame: Some(frame),
            ..honest.clone()
        })
        .to_vec();
    liars.push(LyingBox::new(
        &trip,
        &[("b", FileKind::File, b""), ("a", FileKind::File, b"")],
    ));
    liars.push(LyingBox::new(
        &trip,
        &[("a", FileKind::Link, b"/"), ("a", FileKind::Folder, b"")],
    ));
    liars.push(LyingBox::new(
        &trip,
        &[("a", FileKind::Folder, b"with content")],
    ));
    let huge = ChunkId::of(&[0; 64 << 10]).0.repeat(20_000).into();
    liars.push(LyingBox {
        report: ScanResponse {
            manifest: huge,
            ..honest.report.clone()
        },
        ..honest.clone()
    });
    for liar in liars {
        assert_says(
            [liar.collect(&trip).await.unwrap_err().to_string()],
            &["nothing was taken from the box"],
        );
    }
    let mut silent = LyingBox::new(&trip, &[("a", FileKind::File, b"withheld")]);
    silent.pieces.remove(&ChunkId::of(b"withheld"));
    assert!(matches!(silent.collect(&trip).await, Err(Error::Busy)));
    let complaint = trip
        .gateway_side
        .anchor
        .send(&honest.remote().await, BoxChanges::Undo, no_progress())
        .await
        .unwrap_err()
        .to_string();
    assert!(
        complaint.len() < 1000 && !complaint.contains(char::is_control),
        "{complaint}"
    );
    assert_eq!(contents(&trip.gateway_side.files.path), before);
    assert!(
        fs::metadata(trip.gateway_side.folder().join("content"))
            .unwrap()
            .len()
            < 10_000
    );
}

#[tokio::test]
async fn the_gateway_keeps_to_the_limits_whatever_a_box_claims() {
    let anchor_rig = AnchorRig::new().await;
    let project = anchor_rig.rig.empty_project("app");
    let rules = SyncRules {
        max_files: 4,
        max_file_bytes: 1000,
        max_bytes: 2500,
        ..SyncRules::default()
    };
    let trip = anchor_rig.trip_with(project, &rules).await;
    let sizes = [
        ("a", 1001),
        ("b", 1000),
        ("c", 1000),
        ("d", 1000),
        ("e", 0),
        ("f", 0),
        ("g", 0),
    ];
    let rows = sizes.map(|(path, size)| (path, FileKind::File, &[0; 1001][..size]));
    assert_says(
        LyingBox::new(&trip, &rows)
            .collect(&trip)
            .await
            .unwrap()
            .uncollected_files,
        &["a, d, g"],
    );
    assert_eq!(names(&trip.gateway_side.files), ["b", "c", "e", "f"]);

    // What it hides stays as it was, and so leaves no room for more.
    let hidden = ["b", "c"].map(|path| (path, FileKind::Unreadable, &b""[..]));
    let rows = [&hidden[..], &[("x", FileKind::File, &[1; 1000])]].concat();
    assert_says(
        LyingBox::new(&trip, &rows)
            .collect(&trip)
            .await
            .unwrap()
            .uncollected_files,
        &[": x"],
    );
    assert_eq!(names(&trip.gateway_side.files), ["b", "c"]);
}

#[tokio::test]
async fn bad_commits_are_refused_and_the_files_still_come_back() {
    let anchor_rig = AnchorRig::new().await;
    let project = anchor_rig.git("");
    let trip = anchor_rig
        .trip_with(
            project,
            &SyncRules {
                max_bytes: 1 << 20,
                ..SyncRules::default()
            },
        )
        .await;
    let base = trip.project.git(["rev-parse", "HEAD"]);
    // Gives a commit whose tree has one entry, and a pack of what `rev-list` picks.
    let forge = |name: &str, content: &str, picked: &str| {
        let script = format!(
            "blob=$({content} | git hash-object -w --stdin); \
            tree=$(printf '100644 blob %s\\t{name}\\n' $blob | git mktree)
            commit=$(git commit-tree -p HEAD -m Forged $tree); printf %s $commit
            git rev-list {picked} $commit ^HEAD | cut -c1-40 | git pack-objects -q \
            --compression=1 --stdout > ../forged"
        );
        (
            trip.box_side.sh(&script),
            fs::read(trip.box_side.path.join("../forged")).unwrap(),
        )
    };
    let (good, pack) = forge("a", "echo a", "--objects");
    let mut flipped = pack.clone();
    flipped[40] ^= 1;
    let cases = [
        (good.clone(), flipped),
        (good.clone(), pack[..pack.len() / 2].into()),
        (good.clone(), b"PACK\0\0\0\x02\xff\xff\xff\xff".into()),
        (good.clone(), Vec::new()),
        forge(".GIT", "echo a", "--objects"),
        forge("missing", "echo b", ""),
        forge("bomb", "head -c 70000000 /dev/zero", "--objects"),
        (trip.project.git(["rev-parse", "HEAD^{tree}"]), Vec::new()),
        ("--output=planted".into(), Vec::new()),
    ];
    let state = |head: &str| RepositoryState {
        head: head.into(),
        ..Default::default()
    };
    let mut liar = LyingBox::new(&trip, &[("work", FileKind::File, b"kept")]);
    let report = |state, pack| RepositoryReport {
        state: Some(state),
        pack,
        ..Default::default()
    };
    let mut reports: Vec<_> = cases
        .iter()
        .map(|(head, pack)| report(state(head), liar.add(FILE_CHUNKER, pack)))
        .collect();
    let pending = vec![Ref {
        name: "../config".into(),
        id: base.clone(),
    }];
    reports.push(report(
        RepositoryState {
            pending,
            ..state(&base)
        },
        Bytes::new(),
    ));
    for (path, id) in [
        (
            ".git/hooks/x",
            hex::decode(trip.project.git(["rev-parse", "HEAD:README.md"])).unwrap(),
        ),
        ("absent", vec![7; 20]),
    ] {
        let mut index = TableBuilder::default();
        index.push(
            path.as_bytes(),
            &[&[20], &0o100_644_u32.to_le_bytes(), &[0; 4], &id],
        );
        reports.push(report(
            RepositoryState {
                index: liar.add(TABLE_CHUNKER, index.finish().encoding()),
                ..state(&base)
            },
            Bytes::new(),
        ));
    }
    for name in ["../../planted".into(), "0".repeat(64)] {
        reports.push(RepositoryReport {
            lfs: vec![File {
                name,
                content: liar.add(FILE_CHUNKER, b"x"),
            }],
            ..report(state(&good), liar.add(FILE_CHUNKER, &pack))
        });
    }
    let objects = trip.gateway_side.files.git(["count-objects", "-v"]);
    let mut notices = Vec::new();
    for report in reports {
        liar.report.repositories = vec![report];
        let collected = liar.clone().collect(&trip).await.unwrap();
        assert_eq!(
            (
                &collected.checkpoint.head,
                collected.uncollected_files,
                collected.diverged
            ),
            (&base, None, None)
        );
        notices.extend(collected.notices);
        assert_eq!(
            trip.gateway_side.files.git(["count-objects", "-v"]),
            objects,
            "nothing leaves quarantine"
        );
    }
    assert_says(&notices, &["commits were refused", "hasDotgit"]);
    assert_says(&notices, &["commits were refused", "more than the limits"]);
    let endless = ChunkId::of(&[0; 1 << 20]).0.repeat(100).into();
    liar.report.repositories = vec![report(state(&good), endless)];
    assert_says(
        liar.clone().collect(&trip).await.unwrap().uncollected_files,
        &["commits", "sync.max_bytes"],
    );
    assert_eq!(
        trip.gateway_side.files.git(["status", "-s"]),
        " D README.md\n D src/lib.txt\n?? work"
    );

    liar.report.repositories = vec![report(state(&good), liar.add(FILE_CHUNKER, &pack))];
    assert_eq!(
        liar.collect(&trip).await.unwrap().checkpoint.head,
        good,
        "the same report with a sound pack is taken"
    );
}

#[tokio::test]
async fn planted_hooks_filters_and_settings_never_run() {
    let trip = RoundTrip::git(
        "git config core.hooksPath hooks; git init -q --bare ../remote; \
        git remote add origin ../remote",
    )
    .await;
    let ran = trip.anchor_rig.rig.scratch.path("ran");
    trip.box_side
        .write("evil", format!("#!/bin/sh\ntouch {}\ncat\n", ran.display()));
    trip.project.sh(&format!(
        "for key in filter.x.clean filter.x.smudge diff.x.textconv; \
        do git config $key {}/evil; done",
        trip.box_side.dir()
    ));
    let script = "chmod +x evil; mkdir hooks .git/hooks; \
        echo '* filter=x diff=x merge=x' > .gitattributes; echo more >> README.md
        for hook in reference-transaction pre-push post-index-change pre-auto-gc; \
        do cp evil hooks/$hook; done
        git add -A; git commit -qm Planted; cp hooks/* .git/hooks; \
        git config core.fsmonitor ./evil; echo again >> README.md
        git init -q --template= nested; git -C nested config core.fsmonitor ../evil";
    assert_says(trip.turn(script).await.notices, &["Refused", "nested/.git"]);
    let anchor = &trip.gateway_side.anchor;
    anchor.changes().await.unwrap();
    trip.gateway_side.diff(&[], true).await;
    anchor.publish(&Default::default(), None).await.unwrap();
    anchor.restore(1, STAMP).await.unwrap();
    anchor.restore(2, STAMP).await.unwrap();
    trip.gateway_side
        .send(&trip.anchor_rig.box_side("next").await)
        .await;
    assert!(trip.gateway_side.apply(true).await.applied);
    trip.gateway_side
        .files
        .sh("git status; git diff; git commit -qam 'By hand'; test ! -e nested/.git");
    assert!(!ran.exists());
}
