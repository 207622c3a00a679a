//! The agent's tools beside what they stand in for. It needs `rg`, and the test servers that `deploy/test.sh` installs.

use std::{
    io::{BufRead, BufReader, Write},
    path::Path,
    process::{Command, Stdio},
    time::Instant,
};

use outrigger_tests::{
    model::{Step, script},
    rig::{Project, Rig, shell_word},
};
use serde_json::json;

use crate::{
    fixtures,
    probe::{millis, turn},
    report::{Report, Target, median},
    turns::steps,
};

const SERVERS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/mcp");
/// No file has this, so that neither side can stop early.
const ABSENT: &str = "absent_[0-9]+_everywhere";

pub async fn measure(report: &mut Report, runs: u32, tree: Option<&Path>) {
    let rig = Rig::new().await;
    let server = format!("{SERVERS}/node_modules/.bin/mcp-server-everything");
    rig.configure(&format!(
        "models.lab.context_window = 4000000\nprofiles.sandbox.settings.mounts = ['{SERVERS}']"
    ));
    rig.serve().await;
    searches(report, &rig, runs, tree).await;

    let small = fixtures::repository(&rig, "small", 10);
    rig.run("s", &small, "sandbox", "hello").await;
    let read = |file| Step::tool("read", json!({"path": fixtures::path(file), "limit": 40}));
    let (one, _) = steps(&rig, "s", read(0)).await;
    let (eight, _) = steps(&rig, "s", Step::tools((0..8).map(read))).await;
    report.row(
        "eight_reads",
        eight,
        "ms",
        Target::Within {
            times: 2.0,
            of: one,
        },
    );

    rig.configure(&format!(
        "mcp.box.command = ['node', '{server}']\n\
         mcp.gateway = {{ command = ['node', '{server}'], on = 'gateway', approval = 'allow' }}"
    ));
    rig.restart().await;
    rig.run("m", &small, "sandbox", "hello").await;
    let direct = direct_call(&rig, &server);
    report.row("mcp_direct", direct, "ms", Target::None);
    for site in ["box", "gateway"] {
        let echo = Step::tool(&format!("mcp__{site}__echo"), json!({"message": "hello"}));
        let (step, _) = steps(&rig, "m", echo).await;
        report.row(
            &format!("mcp_step_on_{site}"),
            step,
            "ms",
            Target::AtMost(direct + 3.0),
        );
    }
}

async fn searches(report: &mut Report, rig: &Rig, runs: u32, tree: Option<&Path>) {
    let project = match tree {
        Some(tree) => {
            let copy = rig.empty_project("large");
            copy.sh(&format!("cp -a {}/. .", shell_word(tree)));
            copy
        }
        None => fixtures::sources(rig, "large", 100_000, 2000),
    };
    rig.run("large", &project, "local", "hello").await;
    let anchor = rig.anchor("large").await;
    anchor.sh("sync");

    let rows = [
        ("grep", json!({"pattern": ABSENT}), vec![ABSENT]),
        (
            "glob",
            json!({"pattern": "*.absent"}),
            vec!["--files", "--glob", "*.absent"],
        ),
    ];
    for (tool, arguments, options) in rows {
        let mut ours = Vec::new();
        let mut theirs = Vec::new();
        for _ in 0..=runs {
            turn(rig, "large", &script([Step::tool(tool, arguments.clone())])).await;
            let requests = rig.model.requests();
            let [.., asked, answered] = &requests[..] else {
                unreachable!("a step has two requests")
            };
            ours.push(millis(asked.answered.expect("a reply"), answered.arrived));
            theirs.push(ripgrep(&anchor, &options));
        }
        report.row(
            tool,
            median(ours),
            "ms",
            Target::Within {
                times: 1.1,
                of: median(theirs),
            },
        );
    }
}

/// Times `rg` with the options that make it cover the same files.
fn ripgrep(folder: &Project, options: &[&str]) -> f64 {
    let mut command = Command::new("rg");
    command
        .args(["--hidden", "--no-require-git", "--glob", "!.git"])
        .args(options)
        .arg(".");
    let began = Instant::now();
    command
        .current_dir(folder.dir())
        .output()
        .expect("rg is installed");
    began.elapsed().as_secs_f64() * 1000.0
}

/// The median time of a call that is written straight to the server's input.
fn direct_call(rig: &Rig, server: &str) -> f64 {
    let mut node = rig.scratch.command_as_caller("node");
    node.arg(server)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::null());
    let mut child = node.spawn().expect("Node is installed");
    let mut input = child.stdin.take().expect("a pipe");
    let mut lines = BufReader::new(child.stdout.take().expect("a pipe")).lines();
    let mut request = |id: u32, method: &str, params: serde_json::Value| {
        let line = format!(
            "{}\n",
            json!({"jsonrpc": "2.0", "id": id, "method": method, "params": params})
        );
        let began = Instant::now();
        input.write_all(line.as_bytes()).expect("the server reads");
        lines
            .find(|line| line.as_ref().is_ok_and(|line| line.contains("\"result\"")))
            .expect("an answer")
            .ok();
        began.elapsed().as_secs_f64() * 1000.0
    };

    let client = json!({"name": "benchmark", "version": "1"});
    request(
        0,
        "initialize",
        json!({"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": client}),
    );
    let echo = json!({"name": "echo", "arguments": {"message": "hello"}});
    let time = median((1..=30).map(|id| request(id, "tools/call", echo.clone())));
    child.kill().ok();
    child.wait().ok();
    time
}
