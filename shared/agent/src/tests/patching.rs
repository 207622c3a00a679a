//! `apply_patch`.

use std::{fs, os::unix::fs::PermissionsExt};

use serde_json::{Value, json};

use super::bench::{AgentBench, assert_has};
use crate::{MachineKind, tool_specs};

fn patch(body: &str) -> Value {
    json!({"input": format!("*** Begin Patch\n{body}\n*** End Patch\n")})
}

#[test]
fn only_models_that_know_the_format_are_offered_it() {
    let has_it = |id| tool_specs(id).iter().any(|spec| spec.name == "apply_patch");
    assert!(has_it("gpt-6-luna") && has_it("openai/gpt-5-codex"));
    assert!(!has_it("claude-opus-5-6") && !has_it("gpt-4o"));
}

#[tokio::test]
async fn a_patch_adds_changes_moves_and_deletes() {
    let mut bench = AgentBench::new();
    bench.write("run", "one\ntwo\n");
    fs::set_permissions(bench.path("run"), fs::Permissions::from_mode(0o755)).unwrap();
    bench.write("target", "stays\n");
    bench.link("link", "target");
    let body = "*** Update File: run\n*** Move to: bin/run\n@@\n one\n-two\n+2\n\n\
        *** Add File: new/file\n+a\n+\n+b\n*** Delete File: link";

    let report = bench.ok("apply_patch", patch(body)).await;
    assert_eq!(
        report,
        "Moved run to bin/run.\nCreated new/file.\nDeleted link.\n"
    );
    assert_eq!(bench.read("bin/run"), "one\n2\n");
    assert_eq!(bench.read("new/file"), "a\n\nb\n");
    assert_eq!(bench.read("target"), "stays\n");
    assert!(!bench.path("run").exists() && !bench.path("link").is_symlink());
    let mode = bench
        .path("bin/run")
        .metadata()
        .unwrap()
        .permissions()
        .mode();
    assert_eq!(mode & 0o777, 0o755);
}

#[tokio::test]
async fn each_chunk_goes_to_its_place_and_all_other_bytes_stay() {
    let mut bench = AgentBench::new();
    let twice = b"fn a()\n x\nfn b()\n x\n";
    let cases: [(&[u8], &str, &[u8]); 9] = [
        (twice, "@@ fn b\n- x\n+ y", b"fn a()\n x\nfn b()\n y\n"),
        (twice, "@@ fn b()\n fn b()\n- x", b"fn a()\n x\nfn b()\n"),
        (twice, "- x\n*** End of File", b"fn a()\n x\nfn b()\n"),
        (twice, "@@\n- x\n@@ -4 +3 @@\n- x", b"fn a()\nfn b()\n"),
        (b"a", "+b", b"a\nb"),
        (b"", "+b", b"b\n"),
        (b"a \nb\n", " a\n-b\n+c", b"a \nc\n"),
        (
            b"\xef\xbb\xbfa\r\nb\n",
            "-a\n+1\n+2",
            b"\xef\xbb\xbf1\r\n2\r\nb\n",
        ),
        (b"caf\xe9\nb\n", " caf\u{fffd}\n-b\n+c", b"caf\xe9\nc\n"),
    ];
    for (before, chunks, after) in cases {
        bench.write("f", before);
        bench
            .ok(
                "apply_patch",
                patch(&format!("*** Update File: f\n{chunks}")),
            )
            .await;
        assert_eq!(bench.read("f"), after, "{chunks}");
    }
}

#[tokio::test]
async fn a_patch_with_any_fault_changes_nothing() {
    let mut bench = AgentBench::at(MachineKind::Gateway, "");
    bench.write("first", "a\n");
    bench.write("f", "let total = 1;\n");
    bench.write("latin", b"\xe9\n");
    bench.write(".git/config", "");
    bench.link("alias", "first");
    let cases = [
        ("*** Update File: f\n-let total = 2;", "1\tlet total = 1;"),
        ("*** Update File: f\n@@ fn main\n+x", "`fn main`"),
        (
            "*** Update File: f\nlet",
            "Line 6 of the patch must start with a space",
        ),
        ("*** Update File: f\n*** Move to: latin", "exists already"),
        ("*** Update File: latin\n+é", "not UTF-8"),
        ("*** Update File: alias\n+b", "names it twice"),
        (
            "*** Add File: n\n+x\n*** Add File: ./n\n+y",
            "names it twice",
        ),
        ("*** Add File: f\n+x", "exists already"),
        ("*** Add File: ../out\n+x", "outside"),
        ("*** Delete File: .git/config", "git metadata"),
        ("*** Delete File: missing", "does not exist"),
    ];
    for (fault, cause) in cases {
        let body = format!("*** Update File: first\n-a\n+b\n{fault}");
        let text = bench.error("apply_patch", patch(&body)).await;
        assert_has(&text, cause);
        assert!(text.starts_with("Nothing was changed."), "{text}");
        assert_eq!(bench.read("first"), "a\n");
    }

    let cut_short = json!({"input": "*** Begin Patch\n*** Update File: first\n-a"});
    assert_has(
        &bench.error("apply_patch", cut_short).await,
        "*** End Patch",
    );
    assert_eq!(bench.read("first"), "a\n");
}

#[tokio::test]
async fn a_patch_of_random_lines_gives_the_text_that_it_was_made_for() {
    let mut bench = AgentBench::new();
    for seed in 0..50 {
        let mut random = fastrand::Rng::with_seed(seed);
        let ending = random.choice(["\n", "\r\n"]).unwrap();
        let mut before = format!("top{ending}");
        let mut after = before.clone();
        let mut body = String::from("*** Update File: f");
        for number in 0..random.usize(1..30) {
            let line = format!("line {number}");
            let mark = random.choice([" ", "-", "+", "@@"]).unwrap();
            match mark {
                // The next chunk needs a line of the file to find its place by.
                "@@" => body += &format!("\n@@\n {line}"),
                _ if number == 0 => body += &format!("\n top\n{mark}{line}"),
                _ => body += &format!("\n{mark}{line}"),
            }
            if mark != "+" {
                before.extend([&line, ending]);
            }
            if mark != "-" {
                after.extend([&line, ending]);
            }
        }
        bench.write("f", before);
        bench.ok("apply_patch", patch(&body)).await;
        assert_eq!(bench.read("f"), after, "seed {seed}");
    }
}
