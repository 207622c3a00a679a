//! On the Gateway, file tools stay inside the root and out of its git metadata.

use std::{
    fs,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    thread,
};

use outrigger_protocol::worker::{ToolCall, ToolOutcome, terminal::Reason};
use rustix::fs::{CWD, RenameFlags, renameat_with};
use serde_json::json;

use super::bench::{AgentBench, assert_has, call};
use crate::MachineKind;

/// The folders that no file tool may touch on the Gateway. Each holds a file called `private`.
const OFF_LIMITS: [&str; 4] = ["../outside", "../root-beside", ".git", "module/.git"];

/// A call of each file tool on this folder.
fn every_tool(folder: &str) -> Vec<ToolCall> {
    vec![
        call("read", json!({"path": format!("{folder}/private")})),
        call(
            "edit",
            json!({"path": format!("{folder}/private"), "old": "secret", "new": "changed"}),
        ),
        call(
            "write",
            json!({"path": format!("{folder}/made/file"), "content": ""}),
        ),
        call("grep", json!({"path": folder, "pattern": "s"})),
        call("glob", json!({"path": folder, "pattern": "*"})),
    ]
}

/// A workspace with secrets in [`OFF_LIMITS`], and links to them.
fn guarded(site: MachineKind) -> AgentBench {
    let bench = AgentBench::at(site, "");
    for folder in OFF_LIMITS {
        bench.write(format!("{folder}/private"), "secret");
    }
    bench.link("out", "../outside");
    bench.link("absolute", bench.scratch.path().join("outside"));
    bench.link("meta", ".git");
    bench
}

#[track_caller]
fn assert_untouched(bench: &AgentBench) {
    for folder in OFF_LIMITS {
        assert_eq!(bench.read(&format!("{folder}/private")), "secret");
        assert_eq!(fs::read_dir(bench.path(folder)).unwrap().count(), 1);
    }
}

#[tokio::test]
async fn no_path_or_link_leads_out_or_into_git_metadata() {
    let mut bench = guarded(MachineKind::Gateway);
    let beside = bench.scratch.path().join("root-beside");
    let outside = [
        "../outside",
        "module/../../outside",
        "out",
        "absolute",
        beside.to_str().unwrap(),
    ];
    let metadata = [".git", ".GIT", "meta", "module/.git", "module/../.git"];
    for (folders, cause) in [
        (outside, "outside the workspace"),
        (metadata, "git metadata"),
    ] {
        for folder in folders {
            bench.start([every_tool(folder)]).await;
            for result in bench.ends(Reason::Ended).await {
                assert_eq!(result.outcome(), ToolOutcome::Error);
                assert_has(&result.text, cause);
            }
        }
    }
    bench.link("dangling", "../outside/new");
    bench.link("circle", "circle");
    for path in [
        "dangling",
        "circle",
        "new/.git",
        "new/.git/config",
        "new/../../outside/x",
    ] {
        bench
            .error("write", json!({"path": path, "content": ""}))
            .await;
    }
    assert!(!bench.path("new").exists());
    assert_eq!(
        bench
            .ok(
                "grep",
                json!({"pattern": "secret", "include_ignored": true})
            )
            .await,
        "[No matches.]"
    );
    assert_untouched(&bench);
}

#[tokio::test]
async fn paths_and_links_that_stay_inside_work() {
    let mut bench = AgentBench::at(MachineKind::Gateway, "sub");
    bench.write("top", "text");
    bench.link("sub/relative", "../top");
    bench.link("sub/absolute", bench.path("top"));
    for path in [
        "../top",
        "relative",
        "absolute",
        bench.path("top").to_str().unwrap(),
    ] {
        assert_eq!(bench.ok("read", json!({"path": path})).await, "1\ttext\n");
    }
}

#[tokio::test]
async fn a_box_is_not_confined() {
    let mut bench = guarded(MachineKind::Box);
    for folder in ["absolute", ".git"] {
        bench.start([every_tool(folder)]).await;
        assert!(
            bench
                .ends(Reason::Ended)
                .await
                .iter()
                .all(|result| result.outcome() == ToolOutcome::Ok)
        );
    }
}

#[tokio::test]
async fn swapping_a_folder_for_a_link_during_a_call_leads_nowhere() {
    let mut bench = guarded(MachineKind::Gateway);
    bench.write("folder/private", "public");
    let done = Arc::new(AtomicBool::new(false));
    let folder = bench.path("folder");
    let link = bench.path("out");
    let swapping = done.clone();
    let swapper = thread::spawn(move || {
        while !swapping.load(Relaxed)
            && renameat_with(CWD, &folder, CWD, &link, RenameFlags::EXCHANGE).is_ok()
        {}
    });
    let calls = [
        every_tool("folder"),
        vec![call("grep", json!({"pattern": "secret"}))],
    ]
    .concat();
    bench.start(vec![calls; 150]).await;
    let results = bench.ends(Reason::Ended).await;
    done.store(true, Relaxed);
    swapper.join().unwrap();
    assert!(results.iter().all(|result| !result.text.contains("secret")));
    assert_untouched(&bench);
}
