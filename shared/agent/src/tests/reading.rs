//! `read`.

use serde_json::json;

use super::bench::{AgentBench, assert_has, png};

#[tokio::test]
async fn lines_are_numbered_and_paged() {
    let mut bench = AgentBench::new();
    bench.write("a", "one\n\nthree\nfour");
    assert_eq!(
        bench.ok("read", json!({"path": "a"})).await,
        "1\tone\n2\t\n3\tthree\n4\tfour\n"
    );
    let page = bench
        .ok("read", json!({"path": "a", "offset": 2, "limit": 2}))
        .await;
    assert_eq!(
        page,
        "2\t\n3\tthree\n[More lines follow. Continue with offset 4.]"
    );
    assert_eq!(
        bench
            .ok("read", json!({"path": "a", "offset": 4, "limit": u64::MAX}))
            .await,
        "4\tfour\n"
    );
    assert_eq!(
        bench.error("read", json!({"path": "a", "offset": 5})).await,
        "Cannot read a: it has only 4 lines."
    );
    bench.write("empty", "");
    assert_eq!(
        bench.ok("read", json!({"path": "empty"})).await,
        "[It is empty.]"
    );
}

#[tokio::test]
async fn files_as_people_save_them_read_cleanly_or_name_the_cause() {
    let mut bench = AgentBench::new();
    bench.write("dos", b"\xef\xbb\xbfa\r\ncaf\xe9\r\n");
    let expected = "1\ta\n2\tcaf\u{fffd}\n\
        [The file has CRLF line endings, which edit and write keep.]\n\
        [The file is not UTF-8. Each \u{fffd} stands for bytes that edit keeps in place, and \
        cannot add or move.]";
    assert_eq!(bench.ok("read", json!({"path": "dos"})).await, expected);
    bench.write("wide", b"\xff\xfea\0");
    assert_has(
        &bench.error("read", json!({"path": "wide"})).await,
        "UTF-16",
    );
    bench.write("program", b"\x7fELF\0\0");
    assert_has(
        &bench.error("read", json!({"path": "program"})).await,
        "it is binary",
    );
}

#[tokio::test]
async fn huge_lines_and_files_give_one_page() {
    let mut bench = AgentBench::new();
    bench.write("wide", format!("a{}\nnext\n", "é".repeat(5_000_000)));
    let text = bench.ok("read", json!({"path": "wide"})).await;
    assert!(
        text.len() < 2100 && text.ends_with("é… [line cut; it has 10000002 bytes]\n2\tnext\n"),
        "{text}"
    );
    assert!(
        bench
            .ok("read", json!({"path": "wide", "limit": 1}))
            .await
            .len()
            > 50_000
    );
    bench.write("long", format!("{}\n", "x".repeat(999)).repeat(1000));
    assert!(
        bench
            .ok("read", json!({"path": "long"}))
            .await
            .ends_with("Continue with offset 51.]")
    );
}

#[tokio::test]
async fn nothing_waits_on_a_pipe_or_a_device() {
    let mut bench = AgentBench::new();
    bench.fifo("pipe");
    bench.fifo(".gitignore");
    bench.link("zero", "/dev/zero");
    for path in ["pipe", "zero"] {
        let calls = [
            ("read", json!({"path": path})),
            ("grep", json!({"path": path, "pattern": "a"})),
            ("edit", json!({"path": path, "old": "a", "new": "b"})),
        ];
        for (tool, arguments) in calls {
            assert_has(&bench.error(tool, arguments).await, "not a regular file");
        }
    }
    assert_has(
        &bench
            .error("write", json!({"path": "pipe", "content": ""}))
            .await,
        "not a regular file",
    );
    assert_eq!(
        bench.ok("grep", json!({"pattern": "a"})).await,
        "[No matches.]"
    );
}

#[tokio::test]
async fn a_folder_is_listed_and_a_near_miss_is_named() {
    let mut bench = AgentBench::new();
    for name in [
        "src/b/c",
        "src/my_file.tsx",
        "src/new\nline",
        "src/.git/HEAD",
    ] {
        bench.write(name, "");
    }
    assert_eq!(
        bench.ok("read", json!({"path": "src"})).await,
        "1\tb/\n2\tmy_file.tsx\n3\tnew\\nline\n"
    );
    let missing = bench.error("read", json!({"path": "src/My-File.ts"})).await;
    assert_eq!(
        missing,
        "Cannot read src/My-File.ts: it does not exist, but its folder has my_file.tsx."
    );
}

#[tokio::test]
async fn images_are_shown_only_if_a_provider_would_take_them() {
    let mut bench = AgentBench::new();
    let jpeg =
        b"\xff\xd8\xff\xc0\0\x0b\x08\0\x02\0\x03\x01\x01\x11\0\xff\xda\0\x02\xff\xd9".to_vec();
    let gif = b"GIF89a\x03\0\x02\0\0\0\0;".to_vec();
    let webp = b"RIFF\x16\0\0\0WEBPVP8X\x0a\0\0\0\0\0\0\0\x02\0\0\x01\0\0".to_vec();
    for (kind, data) in [
        ("png", png(3, 2, 10)),
        ("jpeg", jpeg),
        ("gif", gif),
        ("webp", webp),
    ] {
        bench.write("misnamed.txt", &data);
        let result = bench.tool("read", json!({"path": "misnamed.txt"})).await;
        assert_eq!(result.text, format!("image/{kind}, 3x2 pixels"));
        assert_eq!(
            (&*result.images[0].media_type, &*result.images[0].data),
            (&*format!("image/{kind}"), &*data)
        );
        bench.write("cut", &data[..data.len() - 1]);
        assert_has(
            &bench.error("read", json!({"path": "cut"})).await,
            "damaged or cut short",
        );
    }
    for (data, cause) in [
        (png(8001, 1, 0), "8000 pixels"),
        (png(1, 1, 3_750_000), "3750000 bytes"),
    ] {
        bench.write("big.png", data);
        assert_has(
            &bench.error("read", json!({"path": "big.png"})).await,
            cause,
        );
    }
}
