//! Changing files that are not plain UTF-8 with LF.

use bstr::BStr;
use serde_json::{Value, json};

use super::bench::{AgentBench, assert_has};

const LATIN_1: &[u8] = b"caf\xe9\nna\xefve\n";

#[tokio::test]
async fn a_change_that_would_damage_another_encoding_is_refused() {
    let mut bench = AgentBench::new();
    bench.write("f", LATIN_1);
    let calls = [
        ("edit", edit_hidden("caf?\nna?ve\n", "na?ve\ncaf?\n")),
        ("edit", json!({"path": "f", "old": "ve", "new": "veté"})),
        (
            "edit",
            json!({"path": "f", "old": "caf\u{fffd}", "new": "café"}),
        ),
        (
            "write",
            json!({"path": "f", "content": "caf\u{fffd}\nna\u{fffd}ve\n"}),
        ),
        ("write", json!({"path": "f", "content": "café\nnaïve\n"})),
    ];
    for (tool, arguments) in calls {
        let refusal = bench.error(tool, arguments).await;
        assert_has(&refusal, "not UTF-8");
        assert_has(&refusal, "iconv");
        assert_eq!(bench.read("f"), BStr::new(LATIN_1));
    }
    bench
        .ok(
            "edit",
            json!({"path": "f", "old": "caf\u{fffd}\n", "new": "un caf\u{fffd}\n"}),
        )
        .await;
    assert_eq!(bench.read("f"), BStr::new(b"un caf\xe9\nna\xefve\n"));
    bench
        .ok("write", json!({"path": "f", "content": "plain\n"}))
        .await;

    bench.write("wide", b"\xff\xfea\0b\0");
    assert_has(
        &bench
            .error("write", json!({"path": "wide", "content": "ab"}))
            .await,
        "UTF-16",
    );
    assert_has(
        &bench
            .error("edit", json!({"path": "wide", "old": "a", "new": "cd"}))
            .await,
        "UTF-16",
    );
}

/// An edit of the file `f`, with `?` for each U+FFFD.
fn edit_hidden(old: &str, new: &str) -> Value {
    let old = old.replace('?', "\u{fffd}");
    let new = new.replace('?', "\u{fffd}");
    json!({"path": "f", "old": old, "new": new})
}

#[tokio::test]
async fn bytes_that_read_shows_alike_are_never_mixed_up() {
    let mut bench = AgentBench::new();
    let content = b"name=Ren\xe9\nname=Zo\xeb\na=\xe0\nb=\xe1\n";
    bench.write("f", content);
    let edits = [
        edit_hidden("name=Ren?\nname=Zo?", "name=Zo?\nname=Ren?"),
        edit_hidden("Ren?\nname=Zo?", "x Ren?"),
        edit_hidden("Ren?", "Zo?"),
        edit_hidden("a=?\nb=?", "b=?\na=?"),
    ];
    for edit in edits {
        assert_has(&bench.error("edit", edit).await, "not UTF-8");
        assert_eq!(bench.read("f"), BStr::new(content));
    }

    let swapped = "name=Zo\u{fffd}\nname=Ren\u{fffd}\n";
    let refusal = bench
        .error("write", json!({"path": "f", "content": swapped}))
        .await;
    assert_has(&refusal, "not UTF-8");
}

#[tokio::test]
async fn hidden_bytes_are_kept_in_a_word_or_a_line_that_does_not_change() {
    let mut bench = AgentBench::new();
    bench.write("f", b"name=Ren\xe9\nname=Zo\xeb\na=\xe0\nb=\xe1\nend\n");
    let same_words = edit_hidden("name=Ren?\nname=Zo?", "first=Ren?\nsecond=Zo?");
    bench.ok("edit", same_words).await;
    let same_lines = edit_hidden("a=?\nb=?\nend", "a=?\nnew\nb=?\nlast");
    bench.ok("edit", same_lines).await;
    let expected = b"first=Ren\xe9\nsecond=Zo\xeb\na=\xe0\nnew\nb=\xe1\nlast\n";
    assert_eq!(bench.read("f"), BStr::new(expected));

    // With one kind of hidden byte, there is nothing to mix up.
    bench.write("f", b"Ren\xe9\n");
    bench.ok("edit", edit_hidden("Ren?", "Zo?")).await;
    assert_eq!(bench.read("f"), BStr::new(b"Zo\xe9\n"));
}

#[tokio::test]
async fn writing_back_what_read_showed_changes_no_byte() {
    let mut bench = AgentBench::new();
    for stored in ["\u{feff}é\nb\n", "é\r\nb\r\n", "\u{feff}é\r\nb\r\n"] {
        bench.write("f", stored);
        assert_has(
            &bench
                .ok("write", json!({"path": "f", "content": "é\nb\n"}))
                .await,
            "keeps",
        );
        assert_eq!(bench.read("f"), stored);
        bench
            .ok("write", json!({"path": "f", "content": stored}))
            .await;
        assert_eq!(bench.read("f"), stored);
    }
    bench.write("mixed", "a\r\nb\n");
    bench
        .ok("write", json!({"path": "mixed", "content": "a\nb\n"}))
        .await;
    assert_eq!(bench.read("mixed"), "a\nb\n");
}
