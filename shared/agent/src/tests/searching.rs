//! `grep` and `glob`.

use std::{ffi::OsStr, os::unix::ffi::OsStrExt};

use serde_json::json;

use super::bench::{AgentBench, assert_has};
use crate::MachineKind;

fn project(site: MachineKind, working_directory: &str) -> AgentBench {
    let bench = AgentBench::at(site, working_directory);
    bench.write(".gitignore", "\u{feff}target/\r\n*.log\r\n/src/made.rs\r\n");
    bench.write("src/.gitignore", "!keep.log\n");
    for name in [
        "b.rs",
        "a.rs",
        ".ci/run",
        ".git/config",
        "target/x.rs",
        "x.log",
    ] {
        bench.write(name, "needle\n");
    }
    for name in [
        "src/made.rs",
        "src/keep.log",
        "src/drop.log",
        "src/deep/c.rs",
        "src/d.h",
    ] {
        bench.write(name, "needle\n");
    }
    bench.link("loop", ".");
    bench
}

#[tokio::test]
async fn glob_is_sorted_and_follows_gitignore() {
    let mut bench = project(MachineKind::Box, "");
    let cases = [
        (json!({"pattern": "*.rs"}), "a.rs\nb.rs\nsrc/deep/c.rs\n"),
        (json!({"pattern": "./*.rs"}), "a.rs\nb.rs\n"),
        (
            json!({"pattern": "src/**/*.{h,log}"}),
            "src/d.h\nsrc/keep.log\n",
        ),
        (
            json!({"pattern": "*.rs", "path": "./src/"}),
            "src/deep/c.rs\n",
        ),
        (json!({"pattern": "*", "path": "target"}), "target/x.rs\n"),
        (
            json!({"pattern": "x.*", "include_ignored": true}),
            "target/x.rs\nx.log\n",
        ),
        (json!({"pattern": "src/deep/"}), "src/deep/c.rs\n"),
        (
            json!({"pattern": "config", "include_ignored": true}),
            "[No files match.]",
        ),
    ];
    for (arguments, expected) in cases {
        assert_eq!(
            bench.ok("glob", arguments.clone()).await,
            expected,
            "{arguments}"
        );
    }
    assert_has(
        &bench.error("glob", json!({"pattern": "[a"})).await,
        "unclosed",
    );
    assert_has(
        &bench.error("glob", json!({"pattern": "/src/*"})).await,
        "give its folder there",
    );
}

#[tokio::test]
async fn both_sites_search_alike_from_a_subfolder() {
    for site in [MachineKind::Box, MachineKind::Gateway] {
        let mut bench = project(site, "src");
        assert_eq!(
            bench
                .ok("grep", json!({"pattern": "needle", "files_only": true}))
                .await,
            "d.h\ndeep/c.rs\nkeep.log\n"
        );
        let above = bench
            .ok(
                "grep",
                json!({"pattern": "needle", "path": "..", "glob": "!*.{rs,log}"}),
            )
            .await;
        assert_eq!(above, "../.ci/run\n1:needle\n\n../src/d.h\n1:needle\n");
    }
}

#[tokio::test]
async fn grep_options_work_on_any_line_ending() {
    for ending in ["\n", "\r\n"] {
        let mut bench = AgentBench::new();
        bench.write(
            "f",
            "\u{feff}one\nTwo (2)\nthree\nfour\nfive\nsix\ntwo\n".replace('\n', ending),
        );
        let cases = [
            (json!({"pattern": "^(one|two)$"}), "f\n1:one\n7:two\n"),
            (
                json!({"pattern": "two", "ignore_case": true, "context": 1}),
                "f\n1-one\n2:Two (2)\n3-three\n--\n6-six\n7:two\n",
            ),
            (json!({"pattern": "(2", "literal": true}), "f\n2:Two (2)\n"),
            (
                json!({"pattern": "four\\s+five", "multiline": true}),
                "f\n4:four\n5:five\n",
            ),
            (
                json!({"pattern": "e", "limit": 1}),
                "f\n1:one\n[Stopped after 1; there is more. Narrow the search.]",
            ),
            (json!({"pattern": "six", "limit": 1}), "f\n6:six\n"),
        ];
        for (arguments, expected) in cases {
            assert_eq!(
                bench.ok("grep", arguments.clone()).await,
                expected,
                "{arguments}"
            );
        }
        assert_has(
            &bench.error("grep", json!({"pattern": "(2"})).await,
            "Set literal",
        );
    }
}

#[tokio::test]
async fn odd_files_are_clipped_skipped_or_named() {
    let mut bench = AgentBench::new();
    bench.write("binary", "\0needle");
    bench.write("giant", "x".repeat(9 << 20));
    bench.write("minified", format!("{0}needle{0}", "é".repeat(10_000)));
    bench.write(OsStr::from_bytes(b"odd\n\xff"), "needle");
    let text = bench.ok("grep", json!({"pattern": "needle"})).await;
    assert!(
        text.starts_with("minified\n1:…éé") && text.contains("éneedleé") && text.len() < 600,
        "{text}"
    );
    assert_has(
        &text,
        "é…\n\nodd\\n\u{fffd}\n1:needle\n[Skipped 1 file, first giant:",
    );
}

#[tokio::test]
async fn long_lists_are_cut_and_say_so() {
    let mut bench = AgentBench::new();
    for number in 0..1005 {
        bench.write(format!("{number:04}"), "x".repeat(300));
    }
    assert_has(
        &bench.ok("glob", json!({"pattern": "*"})).await,
        "\n0999\n[5 more are not shown.",
    );
    let text = bench
        .ok("grep", json!({"pattern": "x", "limit": 5000}))
        .await;
    assert!(text.len() < 51_000 && text.ends_with("Narrow the search.]"));
}

#[tokio::test]
async fn grep_of_many_files_keeps_their_order_and_stops_at_its_limit() {
    let mut bench = AgentBench::at(MachineKind::Box, "");
    let mut with_match = Vec::new();
    for number in 0..3000 {
        // The first folder holds half of the files, and the last ones hold one each.
        let name = format!("{:04}/{number:04}", 3000 / (3000 - number));
        let has_match = number % 7 == 0;
        bench.write(&name, if has_match { "needle\n" } else { "hay\n" });
        if has_match {
            with_match.push(name + "\n");
        }
    }
    with_match.sort();

    let all = json!({"pattern": "needle", "files_only": true, "limit": 3000});
    assert_eq!(bench.ok("grep", all).await, with_match.concat());
    let some = json!({"pattern": "needle", "files_only": true, "limit": 50});
    let text = bench.ok("grep", some).await;
    assert!(text.starts_with(&with_match[..50].concat()), "{text}");
    assert_has(&text, "Stopped after 50");
}
