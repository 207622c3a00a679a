//! What a very long reply costs the Gateway, with a command and a tab watching.

use outrigger_tests::{
    model::{Api, Step, script},
    rig::Rig,
};

const LINES: usize = 2000;
const LINE_BYTES: usize = 10_000;
const REPLY_KIB: usize = LINES * LINE_BYTES / 1024;

fn status_kib(rig: &Rig, field: &str) -> usize {
    let status = std::fs::read_to_string(format!("/proc/{}/status", rig.gateway().pid())).unwrap();
    let line = status
        .lines()
        .find_map(|line| line.strip_prefix(field))
        .unwrap();
    line.trim_end_matches("kB").trim().parse().unwrap()
}

#[tokio::test]
async fn a_reply_of_twenty_megabytes_is_held_only_a_few_times_over() {
    let mut copies = Vec::new();
    for api in Api::ALL {
        let rig = Rig::new().await;
        rig.configure(&format!("models.lab.api = '{}'", api.word()));
        // Otherwise glibc keeps freed blocks of this size, and the peak depends on which thread held each.
        let mut serve = rig.command(["serve"]);
        serve.env("MALLOC_MMAP_THRESHOLD_", "1048576");
        rig.serve_with(serve).await.unwrap();
        let browser = rig.browser().await;
        let project = rig.plain_project("app");
        let text = format!("{}\n ", Step::FILLER).repeat(LINES) + "\n\nThe end.";
        let prompt = script([Step::say(text).filled(LINE_BYTES).gate("watched")]);
        let run = rig.spawn([
            "run",
            "--on",
            "local",
            "--name",
            "s",
            "--dir",
            project.dir(),
            &prompt,
        ]);
        rig.model.reached("watched").await;
        browser.visit("/s/s").await;
        browser.sees("#dock").await;

        let before = status_kib(&rig, "VmHWM:");
        rig.model.open_gate("watched");
        assert!(run.finish().await.ok().ends_with("The end.\n"));
        browser.sees("#entries .prose p | The end.").await;
        let streamed = status_kib(&rig, "VmHWM:");
        browser.reload().await;
        browser.sees("#entries .prose p | The end.").await;
        let peak = status_kib(&rig, "VmHWM:");
        println!(
            "{api:?}: {before} KiB before, at most {streamed} KiB while streaming, {peak} KiB after a reload"
        );
        copies.push((peak - before) / REPLY_KIB);
    }
    assert!(copies.iter().all(|&copies| copies < 10), "{copies:?}");
}
