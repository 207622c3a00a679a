//! Commands, calls and pages on a Gateway that has stored a lot, beside one that has not.

use outrigger_tests::{
    browser::Browser,
    model::{Step, script},
    rig::Rig,
};
use serde_json::json;

use crate::{
    probe::timed,
    report::{Report, Target, median},
    rpcs,
};

const COMMANDS: [&[&str]; 15] = [
    &["sessions", "list"],
    &["sessions", "show", "small"],
    &["sessions", "show", "long"],
    &["env", "list"],
    &["env", "audit"],
    &["diff", "small"],
    &["path", "small"],
    &["checkpoint", "small", "--list"],
    &["checkpoint", "long"],
    &["sessions", "list", "--search", "wide"],
    &["sessions", "export", "small"],
    &["env", "audit", "--session", "long"],
    &["watch", "long"],
    &["cancel", "long"],
    &["apply", "long", "--dry-run"],
];

/// Copies one session's rows. Making 10,000 through the product would time nothing more, and take an hour.
const MULTIPLY: &str = "
    CREATE TEMP TABLE copies AS WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 10000)
        SELECT i, lower(hex(randomblob(8))) AS copy, (SELECT id FROM sessions WHERE name = 'small') AS original FROM n;
    INSERT INTO sessions SELECT copy, 'copy-' || i, title, parent_id, dir, created_at, NULL, sync_rules, prefix
        FROM copies JOIN sessions ON id = original;
    INSERT INTO placements SELECT copy, version, listed_at - i, 0, state, owner_epoch, words, data
        FROM copies JOIN placements ON session_id = original;
    INSERT INTO entries SELECT copy, id, data FROM copies JOIN entries ON session_id = original;
    INSERT INTO audit SELECT NULL, at, environment_id, copy, kind, subject, outcome, bytes_out, bytes_in, input_tokens,
        output_tokens, cache_read_tokens, cache_write_tokens, cost_micros FROM copies JOIN audit ON session_id = original;";

pub async fn measure(report: &mut Report) {
    let rig = Rig::new().await;
    rig.configure("default_placement = 'local'\ngateway.local_exec = 'allow'\nmodels.lab.context_window = 100000000");
    rig.model.forget_bodies();
    rig.serve().await;
    let project = rig.git_project("app");
    project.sh("git init -q --bare ../remote.git && git remote add origin ../remote.git");
    let files = |count| {
        script([
            Step::exec(format!(
                "for n in $(seq {count}); do seq $n $((n + 20)) > f$n; done"
            )),
            Step::say("the end"),
        ])
    };
    for name in ["small", "long", "wide"]
        .into_iter()
        .map(String::from)
        .chain((3..10).map(|n| format!("s{n}")))
    {
        rig.run(
            &name,
            &project,
            "local",
            &files(if name == "wide" { 1000 } else { 1 }),
        )
        .await;
    }
    let few = commands(&rig).await;
    let few_rpcs = rpcs::time_all(&rig, &project).await;
    let calls = Step::tools((0..99).map(|_| Step::tool("glob", json!({"pattern": "*.md"}))));
    rig.turn("long", &script([calls.times(500), Step::say("the end")]))
        .await;
    rig.stop().await;
    rig.scratch.run(
        rig.scratch
            .command("sqlite3")
            .arg(rig.home().join("gateway.db"))
            .arg(MULTIPLY),
    );
    report.row(
        "gateway_start_10000_sessions",
        timed(rig.serve()).await,
        "ms",
        Target::None,
    );
    for ((command, many), few) in COMMANDS.iter().zip(commands(&rig).await).zip(few) {
        report.row(
            &format!("cli_{}", command.join("_").replace('-', "")),
            many,
            "ms",
            Target::Within {
                times: 2.0,
                of: few,
            },
        );
    }

    let browser = rig.browser().await;
    let pages = [
        ("50000_entries", "/s/long", "/s/small", ".prose | the end"),
        (
            "diff_1000_files",
            "/s/wide/changes",
            "/s/small/changes",
            ".file ins",
        ),
        (
            "usage_of_50000_entries",
            "/s/long/usage",
            "/s/small/usage",
            "td",
        ),
        ("environments", "/environments", "/s/small/usage", "td"),
        ("new_session", "/", "/s/small", "textarea"),
    ];
    for (row, large, small, shown) in pages {
        let of = open(&browser, small, shown).await;
        let took = open(&browser, large, shown).await;
        report.row(
            &format!("ui_{row}"),
            took,
            "ms",
            Target::Within { times: 3.0, of },
        );
    }
    drop(browser);
    for ((rpc, many), (_, of)) in rpcs::time_all(&rig, &project)
        .await
        .into_iter()
        .zip(few_rpcs)
    {
        report.row(
            &format!("rpc_{rpc}"),
            many,
            "ms",
            Target::Within { times: 2.0, of },
        );
    }
}

async fn commands(rig: &Rig) -> Vec<f64> {
    let mut medians = Vec::new();
    for command in COMMANDS {
        let mut samples = Vec::new();
        for _ in 0..15 {
            samples.push(timed(async { rig.scratch.run(&mut rig.command(command)) }).await);
        }
        medians.push(median(samples));
    }
    medians
}

async fn open(browser: &Browser, path: &str, shown: &str) -> f64 {
    let mut samples = Vec::new();
    for _ in 0..5 {
        let opened = timed(async {
            browser.visit(path).await;
            browser.sees(shown).await;
        });
        samples.push(opened.await);
    }
    median(samples)
}
