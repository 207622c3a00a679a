//! What models expect of the tools from other agents: loose arguments, plans, and a look at an edit.

use outrigger_protocol::worker::terminal::Reason;
use serde_json::json;

use super::bench::{AgentBench, assert_has, call, exec};

#[tokio::test]
async fn arguments_with_one_meaning_are_understood() {
    let mut bench = AgentBench::new();
    bench.write("it's here/f", "a\nb\nc\n");
    let path = "it's here/f";
    let plain = json!({"path": path, "offset": 2, "limit": 1});
    let expected = bench.ok("read", plain.clone()).await;
    let loose = json!({"path": path, "offset": "2", "limit": 1.0});
    assert_eq!(bench.ok("read", loose).await, expected);
    assert_eq!(bench.ok("read", plain.to_string().into()).await, expected);

    let arguments = json!({
        "command": "cat f",
        "description": "Print it",
        "workdir": "it's here",
        "timeout_secs": 30.0,
        "background": "False",
    });
    assert_eq!(bench.ok("exec", arguments).await, "a\nb\nc\n");
    assert_has(&bench.state().approval_requests[0], " here' || exit; cat f");
}

#[tokio::test]
async fn an_argument_without_one_meaning_is_named() {
    let mut bench = AgentBench::new();
    for offset in [json!("two"), json!(1.5), json!("-1"), json!("inf")] {
        let arguments = json!({"path": "f", "offset": offset});
        assert_has(&bench.error("read", arguments).await, "in `offset`");
    }
    let elsewhere = json!({"command": "true\ntouch made", "workdir": "missing"});
    assert_has(&bench.error("exec", elsewhere).await, "missing");
    assert!(!bench.path("made").exists());
}

#[tokio::test]
async fn an_edit_shows_the_lines_around_both_of_its_ends() {
    let mut bench = AgentBench::new();
    bench.write("f", "a\r\nb\r\nc\r\nd\r\nX\r\ne\r\nf\r\ng\r\nh\r\n");
    let arguments = json!({"path": "f", "old": "X", "new": "1\n2\n3\n4\n5\n6\n7\n8\n9"});
    let text = bench.ok("edit", arguments).await;
    let expected = "Replaced 1 match in f, at line 5. 2:b 3:c 4:d 5:1 6:2 7:3 8:4 … \
        10:6 11:7 12:8 13:9 14:e 15:f 16:g";
    assert_eq!(text.replace('\n', " ").replace('\t', ":"), expected);
}

#[tokio::test]
async fn an_accent_that_is_written_the_other_way_is_a_near_miss() {
    let mut bench = AgentBench::new();
    for (in_file, old) in [("cafe\u{301}", "café"), ("café", "cafe\u{301}")] {
        bench.write("f", format!("tea\nun {in_file}\n"));
        let arguments = json!({"path": "f", "old": old, "new": "bar"});
        let text = bench.error("edit", arguments).await;
        assert_has(&text, "accent");
        assert_has(&text, &format!("2\tun {in_file}"));
    }
}

#[tokio::test]
async fn a_plan_is_a_checklist_with_a_line_for_each_step() {
    let mut bench = AgentBench::new();
    let steps = json!([
        {"text": "Read", "status": "completed"},
        {"step": "Fix\n[x] it", "status": "in_progress"},
        {"text": "Test", "status": "pending"},
    ]);
    for steps in [steps.to_string().into(), steps] {
        let text = bench
            .ok("plan", json!({"title": "Fix", "steps": steps}))
            .await;
        assert_eq!(text, "[x] Read\n[>] Fix [x] it\n[ ] Test");
    }

    let wrong = json!({"steps": [{"text": "Read", "status": "later"}]});
    assert_has(&bench.error("plan", wrong).await, "`steps[0].status`");
    assert_has(&bench.error("plan", json!({"steps": []})).await, "1 to 50");
}

#[tokio::test]
async fn reads_that_run_together_keep_their_order_and_never_pass_a_change() {
    let mut bench = AgentBench::new();
    let read = |number: usize| call("read", json!({"path": number.to_string()}));
    let mut calls = Vec::new();
    let mut expected = Vec::new();
    for number in 0..20 {
        bench.write(number.to_string(), format!("old {number}"));
        calls.push(read(number));
        expected.push(format!("old {number}"));
    }
    calls.extend([exec("echo new | tee 0 1"), read(0), read(1)]);
    expected.extend(["new"; 3].map(String::from));

    bench.start([calls]).await;
    let results = bench.ends(Reason::Ended).await;
    assert_eq!(results.len(), expected.len());
    for (result, part) in results.iter().zip(&expected) {
        assert!(result.text.trim_end().ends_with(part), "{}", result.text);
    }
}
