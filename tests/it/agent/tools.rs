//! What the tools tell the model, and do to files.

use std::fs;

use outrigger_tests::{
    model::{Step, script},
    rig::{MODEL_KEY, Rig},
};
use serde_json::json;

use super::{PLACEMENTS, outcomes, trusting_rig};

/// One grey pixel.
const PNG: &[u8] = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR\0\0\0\x01\0\0\0\x01\x08\0\0\0\0\x3a\x7e\x9b\x55\
    \0\0\0\nIDAT\x78\x9c\x63\x60\0\0\0\x02\0\x01\x48\xaf\xa4\x71\0\0\0\0IEND\xae\x42\x60\x82";

#[tokio::test]
async fn every_tool_gives_the_model_the_same_bytes_on_a_box_and_locally() {
    let rig = Rig::new().await;
    rig.configure("gateway.local_exec = 'allow'");
    rig.serve().await;
    let project = rig.git_project("app");
    project.write("AGENTS.md", "Indent with tabs.\n");
    project.write(
        ".agents/skills/release/SKILL.md",
        "---\ndescription: Cut a release.\n---\n",
    );
    project.write("mixed.txt", b"a\r\nb\r\nlf\nx\ry\r\ncaf\xe9\r\n");
    project.write("dot.png", PNG);
    let prompt = script([
        Step::tools([
            ("glob", json!({"pattern": "*"})),
            ("grep", json!({"pattern": "^t", "context": 1})),
            ("read", json!({"path": "mixed.txt"})),
            ("read", json!({"path": "dot.png"})),
            (
                "edit",
                json!({"path": "mixed.txt", "old": "a\nb", "new": "A\nB"}),
            ),
            (
                "write",
                json!({"path": "new/file.txt", "content": "made\n"}),
            ),
        ]),
        Step::exec("seq 50000"),
        Step::tool("grep", json!({"path": "output:", "pattern": "^25000$"})),
        Step::tool(
            "exec",
            json!({"command": "cat new/file.txt", "background": true}),
        ),
        Step::tools([
            ("read", json!({"path": "missing"})),
            ("exec", json!({"command": "cat missing"})),
        ]),
        Step::say("done"),
    ]);
    let mut last_requests = Vec::new();
    for placement in PLACEMENTS {
        rig.run(placement, &project, placement, &prompt).await;
        let results = rig.tool_results(placement).await;
        assert_eq!(
            outcomes(&results),
            [["ok"; 9].as_slice(), &["error"; 2]].concat(),
            "{results:?}"
        );
        assert_eq!(
            (results[3].images, &*results[7].text),
            (1, "output:\n25000:25000\n")
        );
        let anchor = rig.anchor(placement).await;
        assert_eq!(
            fs::read(format!("{}/mixed.txt", anchor.dir())).unwrap(),
            b"A\r\nB\r\nlf\nx\ry\r\ncaf\xe9\r\n"
        );
        assert_eq!(anchor.read("new/file.txt"), "made\n");
        last_requests.push(rig.model.requests().pop().unwrap().without_facts());
    }
    assert_eq!(last_requests[0], last_requests[1]);
    assert!(
        last_requests[0].contains("Indent with tabs.")
            && last_requests[0].contains("Cut a release.")
    );
    assert_eq!(rig.model.violations(), [""; 0]);
}

#[tokio::test]
async fn a_large_write_and_floods_of_output_leave_a_box_working() {
    let rig = trusting_rig().await;
    let project = rig.plain_project("app");
    let floods = [
        Step::exec("head -c 1000000 /dev/urandom"),
        Step::exec("head -c 50000000 /dev/zero | tr '\\0' x"),
        Step::tool("exec", json!({"command": "yes", "timeout_secs": 1})),
    ];
    rig.run("s", &project, "sandbox", &script([Step::say("ready")]))
        .await;
    let worker = rig.worker().await;
    let peak_kb = || -> u64 {
        let status = fs::read_to_string(worker.file("status")).unwrap();
        status
            .lines()
            .find_map(|line| {
                line.strip_prefix("VmHWM:")?
                    .trim()
                    .strip_suffix(" kB")?
                    .parse()
                    .ok()
            })
            .unwrap()
    };
    let before = peak_kb();
    rig.turn("s", &script([Step::tools(floods), Step::say("done")]))
        .await;
    assert!(
        peak_kb() < before + 10_000,
        "the worker grew from {before} to {} kB",
        peak_kb()
    );

    let write =
        Step::tool("write", json!({"path": "big.txt", "content": Step::FILLER})).filled(5_000_000);
    rig.turn("s", &script([write, Step::say("done")])).await;
    let results = rig.tool_results("s").await;
    assert_eq!(outcomes(&results), ["ok", "ok", "error", "ok"]);
    assert!(results.iter().all(|result| result.text.len() < 100_000));
    assert!(results[1].text.contains(" of 50000000 bytes left out"));
    assert_eq!(rig.anchor("s").await.read("big.txt").len(), 5_000_000);
}

#[tokio::test]
async fn commands_get_no_key_and_local_ones_keep_their_toolchain() {
    let rig = Rig::new().await;
    rig.configure("gateway.local_exec = 'allow'");
    rig.scratch.set_variable("CARGO_HOME", "/opt/cargo");
    rig.serve().await;
    let project = rig.plain_project("app");
    for placement in PLACEMENTS {
        rig.run(
            placement,
            &project,
            placement,
            &script([Step::exec("env"), Step::say("done")]),
        )
        .await;
        let variables = rig.tool_results(placement).await.remove(0).text;
        assert!(
            !variables.contains(MODEL_KEY) && !variables.contains("SSH_"),
            "{variables}"
        );
        assert_eq!(
            variables.contains("CARGO_HOME=/opt/cargo\n"),
            placement == "local",
            "{variables}"
        );
    }
}
