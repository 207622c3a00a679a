//! `write` and `edit`.

use std::{
    fs::{self, Permissions},
    os::unix::fs::PermissionsExt,
    time::SystemTime,
};

use bstr::{BStr, ByteSlice};
use fastrand::Rng;
use serde_json::json;

use super::bench::{AgentBench, assert_has};

async fn edited(bench: &mut AgentBench, before: &[u8], old: &str, new: &str) -> bstr::BString {
    bench.write("f", before);
    bench
        .ok("edit", json!({"path": "f", "old": old, "new": new}))
        .await;
    bench.read("f")
}

#[tokio::test]
async fn a_large_write_makes_its_folders() {
    let mut bench = AgentBench::new();
    let content = "0123456789".repeat(500_000);
    let text = bench
        .ok("write", json!({"path": "a/b/c.txt", "content": content}))
        .await;
    assert_eq!(text, "Created a/b/c.txt (5000000 bytes).");
    assert!(bench.read("a/b/c.txt") == content);
    assert_eq!(
        bench
            .error("write", json!({"path": "a/b", "content": ""}))
            .await,
        "Cannot write a/b: it is a folder."
    );
    assert_has(
        &bench
            .error("write", json!({"path": "a/b/c.txt/d", "content": ""}))
            .await,
        "Not a directory",
    );
}

#[tokio::test]
async fn modes_links_and_other_names_of_a_file_are_left_alone() {
    let mut bench = AgentBench::new();
    bench.write("script", "old");
    fs::set_permissions(bench.path("script"), Permissions::from_mode(0o751)).unwrap();
    fs::hard_link(bench.path("script"), bench.path("cached")).unwrap();
    bench.link("link", "script");
    assert_eq!(
        bench
            .ok("write", json!({"path": "link", "content": "a"}))
            .await,
        "Replaced link (1 byte)."
    );
    bench
        .ok("edit", json!({"path": "link", "old": "a", "new": "b"}))
        .await;
    assert_eq!([bench.read("script"), bench.read("cached")], ["b", "old"]);
    assert_eq!(
        fs::metadata(bench.path("script"))
            .unwrap()
            .permissions()
            .mode()
            & 0o7777,
        0o751
    );
    assert!(bench.path("link").is_symlink() && fs::read_dir(bench.path("")).unwrap().count() == 3);
    fs::set_permissions(bench.path("script"), Permissions::from_mode(0o444)).unwrap();
    assert_has(
        &bench
            .error("write", json!({"path": "script", "content": ""}))
            .await,
        "read-only",
    );
}

#[tokio::test]
async fn an_edit_changes_no_other_byte() {
    let mut bench = AgentBench::new();
    let cases: [(&[u8], &str, &str, &[u8]); 9] = [
        (
            b"a\r\nb\r\nlf\nx\ry\r\ncaf\xe9\r\n",
            "a\nb",
            "A\nB",
            b"A\r\nB\r\nlf\nx\ry\r\ncaf\xe9\r\n",
        ),
        (
            b"a\r\nlf\nb\r\n",
            "a\nlf\nb\n",
            "1\n2\n3\n",
            b"1\r\n2\n3\r\n",
        ),
        (b"a\r\nb\r\n", "a", "a\nnew", b"a\r\nnew\r\nb\r\n"),
        (b"a\r\nb", "b", "b\nc\n", b"a\r\nb\r\nc\r\n"),
        (b"a\r\nb\r\nc\r\n", "\nb", "", b"a\r\nc\r\n"),
        (
            b"1\ncaf\xe9\n2\n",
            "1\ncaf\u{fffd}\n2",
            "one\ncaf\u{fffd}\ntwo\n3",
            b"one\ncaf\xe9\ntwo\n3\n",
        ),
        (b"\xef\xbb\xbfa\n", "a", "é", b"\xef\xbb\xbf\xc3\xa9\n"),
        (b"a\r\nb\r\n", "a\r\n", "a\n", b"a\nb\r\n"),
        (b"a\nb\n", "a\r\nb", "b\r\na", b"b\na\n"),
    ];
    for (before, old, new, after) in cases {
        assert_eq!(
            edited(&mut bench, before, old, new).await,
            BStr::new(after),
            "{old:?} to {new:?}"
        );
    }
}

/// A few random pieces, joined.
fn noise(rng: &mut Rng, pieces: &[&[u8]]) -> Vec<u8> {
    (0..rng.usize(..14))
        .flat_map(|_| rng.choice(pieces).unwrap().to_vec())
        .collect()
}

/// What `read` shows of these bytes.
fn shown(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).replace("\r\n", "\n")
}

#[tokio::test]
async fn any_edit_reads_as_a_plain_replacement_and_keeps_the_bytes_around_it() {
    let stored: [&[u8]; 8] = [
        b"a",
        b"b",
        b"\n",
        b"\r\n",
        b"\r.",
        b"\xe9.",
        b"\xe2\x82.",
        "é".as_bytes(),
    ];
    let mut bench = AgentBench::new();
    for seed in 0..400 {
        let rng = &mut Rng::with_seed(seed);
        let head = noise(rng, &stored);
        let middle = noise(rng, &stored);
        let tail = noise(rng, &stored);
        let added = noise(rng, &stored);
        let middle = [b"<", &*middle, b">"].concat();
        let before = [&*head, &middle, &tail].concat();
        let old = shown(&middle);
        let mut new = format!("{}{}", if rng.bool() { "<" } else { "" }, shown(&added));
        if !before.is_utf8() {
            // Other letters cannot be added to such a file.
            new.retain(|c| c.is_ascii());
        }
        let after = edited(&mut bench, &before, &old, &new).await;
        assert_eq!(
            shown(&after),
            shown(&head) + &new + &shown(&tail),
            "seed {seed}"
        );
        assert!(
            after.starts_with_str(&head) && after.ends_with_str(&tail),
            "seed {seed}"
        );
    }
}

#[tokio::test]
async fn several_matches_need_replace_all() {
    let mut bench = AgentBench::new();
    bench.write("f", "x\r\naaa\r\nx x\r\n");
    assert_has(
        &bench
            .error("edit", json!({"path": "f", "old": "x", "new": "y"}))
            .await,
        "more than once, at lines 1, 3.",
    );
    assert_has(
        &bench
            .error("edit", json!({"path": "f", "old": "aa", "new": "y"}))
            .await,
        "more than once, at line 2.",
    );
    let text = bench
        .ok(
            "edit",
            json!({"path": "f", "old": "x", "new": "y\nz", "replace_all": true}),
        )
        .await;
    assert_has(&text, "Replaced 3 matches in f, at lines 1, 3.\n1\t");
    assert_eq!(bench.read("f"), "y\r\nz\r\naaa\r\ny\r\nz y\r\nz\r\n");
    bench.write("f", "x".repeat(100_000));
    let blow_up = json!({"path": "f", "old": "x", "new": "y".repeat(100_000), "replace_all": true});
    assert_has(&bench.error("edit", blow_up).await, "over 32 MiB");
}

#[tokio::test]
async fn a_miss_changes_nothing_and_shows_what_is_there() {
    let mut bench = AgentBench::new();
    let content =
        "fn one() {\n\treturn 1;\n}\nfn two() {\n\tlet total = price * count;\n\treturn 1;\n}\n";
    bench.write("f", content);
    let cases = [
        (
            "fn one() {\n    return 1;",
            "",
            "only in white space:\n1\tfn one() {\n2\t\treturn 1;\n",
        ),
        (
            "fn two() {\n\tlet sum = 0;\n\treturn 1;",
            "",
            "closest lines are:\n4\tfn two() {\n5\t\tlet total",
        ),
        (
            "let total = price + count;",
            "",
            "closest lines are:\n5\t\tlet total = price * count;\n",
        ),
        ("1\tfn one() {", "", "Leave out the line numbers"),
        (
            "let sum = 0;",
            "let total = price * count;",
            "may already have been made",
        ),
        ("elsewhere", "", "Nothing is close"),
        ("", "a", "use write"),
        ("one", "one", "are the same"),
    ];
    for (old, new, expected) in cases {
        assert_has(
            &bench
                .error("edit", json!({"path": "f", "old": old, "new": new}))
                .await,
            expected,
        );
    }
    assert_eq!(bench.read("f"), content);
}

#[tokio::test]
async fn python_imports_each_of_several_quick_edits_and_no_file_is_dated_ahead() {
    let mut bench = AgentBench::new();
    let import = "/usr/bin/python3 -c 'import value; print(value.N)'";
    bench.write("value.py", "N = 0\n");
    for round in 1..=6 {
        if round % 2 == 0 {
            bench
                .ok(
                    "write",
                    json!({"path": "value.py", "content": format!("N = {round}\n")}),
                )
                .await;
        } else {
            // The size changes and changes back, so the cache cannot tell by that either.
            bench
                .ok(
                    "edit",
                    json!({"path": "value.py", "old": (round - 1).to_string(), "new": "None"}),
                )
                .await;
            bench
                .ok(
                    "edit",
                    json!({"path": "value.py", "old": "None", "new": round.to_string()}),
                )
                .await;
        }
        let modified = fs::metadata(bench.path("value.py"))
            .unwrap()
            .modified()
            .unwrap();
        assert!(
            modified <= SystemTime::now(),
            "make would warn of a clock skew"
        );
        assert_eq!(bench.sh(import).await.trim(), round.to_string());
    }
    assert!(bench.path("__pycache__").is_dir());
}
