//! All three transports against aimock, a server that we did not write.

use std::{path::Path, process::Command};

use futures_util::future::join_all;
use outrigger_tests::{model::Api, rig::eventually};

use super::Lab;

const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/aimock");

#[tokio::test]
async fn every_transport_works_against_aimock() {
    let program = Path::new(FOLDER).join("node_modules/.bin/llmock");
    if !program.exists() {
        let installed = Command::new("npm")
            .args(["ci", "--ignore-scripts", "--no-audit"])
            .current_dir(FOLDER)
            .output();
        assert!(
            installed.as_ref().is_ok_and(|npm| npm.status.success()),
            "this test needs Node 20: {installed:?}"
        );
    }
    let lab = Lab::new("").await;
    let mut node = lab.scratch.command_as_caller("node");
    node.env("PATH", std::env::var_os("PATH").unwrap())
        .arg(program);
    node.args([
        "-h",
        "127.0.0.1",
        "-p",
        "0",
        "--strict",
        "--validate-on-load",
        "-f",
        &format!("{FOLDER}/fixtures.json"),
    ]);
    let server = lab.scratch.spawn(node);
    let listening = async || {
        Some(
            server
                .stdout()
                .split_once("listening on ")?
                .1
                .split_once('\n')?
                .0
                .to_owned(),
        )
    };
    let url = eventually("aimock listens", listening).await;
    for api in Api::ALL.map(Api::word) {
        // The header gives each API its own count of requests.
        lab.configure(&format!(
            "[models.{api}]\nbase_url = '{url}/v1'\nheaders.x-test-id = '{api}'"
        ));
    }
    lab.serve().await;

    let check = async |api: Api| {
        let name = |case| format!("{}-{case}", api.word());
        let greeting = name("greeting");
        lab.complete(&greeting, api, "greeting").await;
        assert!(
            lab.texts(&greeting, "tool_result").await[1].starts_with("hé"),
            "{greeting}"
        );
        assert_eq!(
            lab.entries(&greeting).await[1].thinking,
            "Two files are needed.",
            "{greeting}"
        );
        assert_eq!(
            lab.texts(&greeting, "assistant").await[1],
            "The greeting is written."
        );

        for (case, reply) in [
            ("crowded", "There is room now."),
            ("severed", "This one is whole."),
        ] {
            lab.complete(&name(case), api, case).await;
            assert_eq!(lab.texts(&name(case), "assistant").await, [reply]);
            assert_eq!(
                lab.audited(&name(case), "model").await.len(),
                2,
                "{}",
                name(case)
            );
        }
        lab.start(&name("lengthy"), api, "lengthy").await;
        assert_eq!(
            lab.settled(&name("lengthy")).await.last_outcome,
            "paused",
            "{api:?}"
        );
    };
    join_all(Api::ALL.map(check)).await;
}
