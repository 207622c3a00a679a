//! `exec` and `process`, on real processes.

use std::{fs, process::Command};

use outrigger_protocol::worker::{ToolOutcome, live_event::Event, order::Order, terminal::Reason};
use serde_json::json;

use super::bench::{AgentBench, assert_has, call, eventually, outcomes, within};
use crate::{MachineKind, end_leftovers};

/// Starts a process that leaves its group, its session, its parent, its environment and its
/// descriptors.
const DETACH: &str = "\
    (setsid env -i /bin/sh -c 'echo $$ >pid; exec sleep 600' </dev/null >/dev/null 2>&1 &); \
    until [ -s pid ]; do sleep 0.01; done";

/// Whether the process whose id a command wrote to this file still runs.
fn is_alive(bench: &AgentBench, file: &str) -> bool {
    let pid = bench.read(file).to_string();
    fs::read_to_string(format!("/proc/{}/stat", pid.trim()))
        .is_ok_and(|stat| !stat.contains(") Z "))
}

fn output_len(event: &Event) -> usize {
    match event {
        Event::ToolOutput(output) => output.text.len(),
        _ => 0,
    }
}

/// Starts a command in the background, and gives its id.
async fn background(bench: &mut AgentBench, command: &str) -> String {
    let text = bench
        .ok("exec", json!({"command": command, "background": true}))
        .await;
    text.strip_prefix("Started in the background with id ")
        .unwrap()
        .trim_end_matches('.')
        .into()
}

#[tokio::test]
async fn a_result_is_the_output_in_order_and_how_it_ended() {
    let mut bench = AgentBench::at(MachineKind::Box, "sub");
    assert_eq!(
        bench
            .sh("echo a; echo b >&2; basename $PWD; echo $# $0")
            .await,
        "a\nb\nsub\n0 bash\n"
    );
    assert_eq!(bench.sh("true").await, "[no output]");
    assert_eq!(
        bench
            .error("exec", json!({"command": "printf a; exit 3"}))
            .await,
        "a\n[exit code 3]"
    );
    assert_eq!(
        bench.error("exec", json!({"command": "kill -9 $$"})).await,
        "[ended by signal 9]"
    );
    assert_has(
        &bench.error("exec", json!({"command": "\nnonesuch"})).await,
        "line 2: nonesuch: command not found",
    );
    assert_eq!(
        bench.sh("cat; [ -p /dev/stdin ] || echo no input").await,
        "no input\n"
    );
    assert_eq!(bench.sh("rmdir $PWD").await, "[no output]");
    assert_eq!(bench.sh("basename $PWD").await, "sub\n");
    assert_eq!(
        bench.ok("process", json!({"action": "list"})).await,
        "There are no background commands."
    );
}

#[tokio::test]
async fn commands_get_only_the_allowed_variables() {
    assert!(std::env::var_os("CARGO_MANIFEST_DIR").is_some());
    let variables = AgentBench::new().sh("env").await;
    assert_has(&variables, "GIVEN=yes\n");
    assert_has(&variables, "GIT_TERMINAL_PROMPT=0\n");
    assert!(
        !variables.contains("CARGO_MANIFEST_DIR") && !variables.contains("_command"),
        "{variables}"
    );
}

#[tokio::test]
async fn a_command_that_leaves_a_process_returns_and_close_ends_it() {
    let mut bench = AgentBench::new();
    let text = bench.sh("sleep 600 & echo $! >plain; echo ok").await;
    assert!(text.starts_with("ok\n[It left processes running"), "{text}");
    assert_has(&bench.sh(DETACH).await, "It left processes running");
    background(
        &mut bench,
        "trap '' TERM; echo $$ >stubborn; echo up; sleep 600",
    )
    .await;
    eventually(|| fs::metadata(bench.path("stubborn")).is_ok_and(|file| file.len() > 0)).await;
    assert_eq!(bench.agent.background_processes(), 3);
    let ended = bench.close().await;
    assert_eq!(
        ended
            .iter()
            .map(|command| &command[..5])
            .collect::<Vec<_>>(),
        ["sleep", "(sets", "trap "]
    );
    assert!(
        ["plain", "pid", "stubborn"]
            .iter()
            .all(|file| !is_alive(&bench, file))
    );
    assert_eq!(bench.agent.background_processes(), 0);
}

#[tokio::test]
async fn a_left_process_is_followed_and_killed_by_its_id() {
    let mut bench = AgentBench::new();
    bench
        .sh("(until [ -e go ]; do sleep 0.01; done; echo late; exec sleep 600) & echo $! >pid")
        .await;
    bench.write("go", "");
    let text = bench
        .ok(
            "process",
            json!({"action": "output", "until": "late", "wait_secs": 100}),
        )
        .await;
    assert_eq!(
        text,
        "late\n[exit code 0, and processes that it started are running]"
    );
    assert_eq!(
        bench.ok("process", json!({"action": "kill"})).await,
        "[exit code 0]"
    );
    assert!(!is_alive(&bench, "pid"));
}

#[tokio::test]
async fn a_timeout_kills_a_pipeline_that_ignores_term_and_keeps_its_output() {
    let mut bench = AgentBench::new();
    let command = "trap '' TERM; echo partial; sh -c 'echo $$ >pid; exec sleep 600' | cat";
    let text = bench
        .error("exec", json!({"command": command, "timeout_secs": 5}))
        .await;
    assert!(
        text.starts_with("partial\n") && text.contains("[timed out after 5 s and was killed"),
        "{text}"
    );
    assert!(!is_alive(&bench, "pid"));
}

#[tokio::test]
async fn a_wait_finds_text_amid_long_output_and_lasts_as_long_as_what_a_shell_left() {
    let mut bench = AgentBench::new();
    let id = background(
        &mut bench,
        "seq 5000; echo READY; seq 200000; touch printed; sleep 600",
    )
    .await;
    bench
        .ok(
            "exec",
            json!({"command": "until [ -e printed ]; do sleep 0.05; done"}),
        )
        .await;
    let found = bench
        .ok(
            "process",
            json!({"action": "output", "id": id, "until": "READY", "wait_secs": 600}),
        )
        .await;
    assert!(found.ends_with("[running]"), "{found}");

    let id = background(&mut bench, "(sleep 1; echo finished) &").await;
    let text = bench
        .ok(
            "process",
            json!({"action": "output", "id": id, "wait_secs": 600}),
        )
        .await;
    assert!(
        text.starts_with("finished\n") && !text.contains("running"),
        "{text}"
    );
}

#[tokio::test]
async fn cancel_spares_background_commands_and_cuts_a_wait_short() {
    let mut bench = AgentBench::new();
    background(&mut bench, "sleep 600").await;
    let run = bench
        .start([vec![call(
            "process",
            json!({"action": "output", "wait_secs": 600}),
        )]])
        .await;
    bench
        .until(|state| state.events.contains(&Event::ToolStart("call-2-0".into())))
        .await;
    bench.order(Order::Cancel(run)).await;
    assert_eq!(
        outcomes(&bench.ends(Reason::Cancelled).await),
        [ToolOutcome::Cancelled]
    );
    assert_eq!(bench.close().await, ["sleep 600"]);
}

#[tokio::test]
async fn processes_end_when_the_orders_do_or_serving_is_dropped() {
    for dropped in [false, true] {
        let mut bench = AgentBench::new();
        bench.sh(DETACH).await;
        if dropped {
            bench.serving.abort()
        } else {
            bench.orders = None
        }
        assert_eq!(within(&mut bench.serving).await.is_err(), dropped);
        assert!(!is_alive(&bench, "pid"));
    }
}

#[tokio::test]
async fn end_leftovers_ends_one_loops_processes_and_no_others() {
    let mut lost = AgentBench::new();
    let mut other = AgentBench::new();
    lost.sh(DETACH).await;
    other.sh(DETACH).await;
    background(&mut lost, "touch up; sleep 601; true").await;
    eventually(|| lost.path("up").exists()).await;
    let mut stranger = Command::new("sleep")
        .arg("600")
        .current_dir(lost.path(""))
        .spawn()
        .unwrap();
    let state = lost.scratch.path().join("state");
    // Neither a process id nor the usual limit can pass for a tag.
    for planted in [
        stranger.id().to_string(),
        u64::MAX.to_string(),
        "0".into(),
        "junk".into(),
    ] {
        fs::write(state.join("process-tags").join(planted), "").unwrap();
    }
    let ended = end_leftovers(&state);
    let stranger_lives = stranger.try_wait().unwrap().is_none();
    stranger.kill().and_then(|()| stranger.wait()).unwrap();
    assert!(
        ended.len() == 2 && ended.iter().all(|command| command.contains("sleep 60")),
        "{ended:?}"
    );
    assert!(stranger_lives && is_alive(&other, "pid") && !is_alive(&lost, "pid"));
    assert_eq!(end_leftovers(&state), [""; 0]);
}

#[tokio::test]
async fn a_background_command_takes_input_and_gives_new_output() {
    let mut bench = AgentBench::new();
    let command = "while read -r line; do echo \"got $line\"; done; exit 4";
    let id = background(&mut bench, command).await;
    assert_eq!(
        bench.ok("process", json!({"action": "list"})).await,
        format!("{id}\trunning\t{command}")
    );
    let input =
        json!({"action": "input", "id": id, "text": "one\n", "until": "one\n", "wait_secs": 100});
    assert_eq!(bench.ok("process", input).await, "got one\n[running]");
    bench.state().refusal = Some("no".into());
    let refused = bench
        .tool("process", json!({"action": "input", "text": "refused\n"}))
        .await;
    assert_eq!(refused.outcome(), ToolOutcome::Denied);
    bench.state().refusal = None;
    let last = json!({"action": "input", "text": "two\n", "close": true, "wait_secs": 100});
    assert_eq!(bench.ok("process", last).await, "got two\n[exit code 4]");
    assert_eq!(
        bench.state().approval_requests[1],
        format!("Send to `{command}`:\none\n")
    );
    assert_has(
        &bench
            .error("process", json!({"action": "input", "text": "x"}))
            .await,
        "input is closed",
    );
    assert_eq!(
        bench
            .ok("read", json!({"path": format!("output:{id}")}))
            .await,
        "1\tgot one\n2\tgot two\n"
    );
    assert_eq!(bench.close().await, [""; 0]);
}

#[tokio::test]
async fn a_character_split_between_two_reads_arrives_whole() {
    let mut bench = AgentBench::new();
    background(&mut bench, r"printf 'a\303'; read -r; printf '\251'").await;
    assert_eq!(
        bench
            .ok(
                "process",
                json!({"action": "output", "until": "a", "wait_secs": 100})
            )
            .await,
        "a\n[running]"
    );
    let rest = bench
        .ok(
            "process",
            json!({"action": "input", "close": true, "wait_secs": 100}),
        )
        .await;
    assert_eq!(rest, "é\n[exit code 0]");
}

#[tokio::test]
async fn background_commands_are_limited() {
    let mut bench = AgentBench::new();
    bench
        .start([vec![
            call(
                "exec",
                json!({"command": "read", "background": true})
            );
            33
        ]])
        .await;
    let results = bench.ends(Reason::Ended).await;
    assert_has(&results[32].text, "32 background commands are running");
    assert_eq!(bench.close().await.len(), 32);
}

#[tokio::test]
async fn long_output_keeps_both_ends_and_stays_readable() {
    let mut bench = AgentBench::new();
    let mut elsewhere = AgentBench::at(MachineKind::Gateway, "");
    let text = bench.sh("seq 100000").await;
    assert_eq!(text, elsewhere.sh("seq 100000").await);
    assert!(text.starts_with("1\n2\n") && text.ends_with("\n100000\n") && text.len() < 31_000);
    let (head, rest) = text.split_once('[').unwrap();
    let (remark, tail) = rest.split_once("]\n").unwrap();
    assert!(
        remark.starts_with(&format!(
            "{} of 588895 bytes left out.",
            588_895 - head.len() - tail.len()
        )),
        "{remark}"
    );
    let path = remark
        .split(' ')
        .find(|word| word.starts_with("output:"))
        .unwrap();
    assert_has(
        &bench
            .ok("read", json!({"path": path, "offset": 50_000, "limit": 1}))
            .await,
        "50000\t50000\n",
    );
    assert_eq!(
        bench
            .ok("grep", json!({"path": path, "pattern": "^77777$"}))
            .await,
        format!("{path}\n77777:77777\n")
    );
}

#[tokio::test]
async fn floods_give_bounded_text_and_few_events() {
    let mut bench = AgentBench::new();
    let random = bench.sh("head -c 1000000 /dev/urandom").await;
    assert!(
        random.len() < 100_000
            && random.contains(" of 1000000 bytes left out")
            && !random.contains('\0')
    );
    let line = bench
        .sh("head -c 50000000 /dev/zero | tr '\\0' x; printf end")
        .await;
    assert!(line.len() < 31_000 && line.ends_with("xend") && line.contains("for all of it"));
    bench.state().events.clear();
    let flood = bench.sh("yes | head -c 100000000").await;
    assert_has(&flood, "for the first 67108864.");
    let sizes: Vec<_> = bench.state().events.iter().map(output_len).collect();
    assert!(sizes.iter().all(|&size| size < 9000) && sizes.iter().sum::<usize>() < 20_000_000);
    assert_has(
        &bench
            .error("exec", json!({"command": "yes", "timeout_secs": 1}))
            .await,
        "timed out",
    );
    assert_eq!(bench.sh("echo next").await, "next\n");
}

#[tokio::test]
async fn the_oldest_saved_output_is_forgotten_and_running_commands_are_not() {
    let mut bench = AgentBench::new();
    let running = background(&mut bench, "read").await;
    bench
        .start([vec![call("exec", json!({"command": "printf %40000s"})); 70]])
        .await;
    bench.ends(Reason::Ended).await;
    let list = bench.ok("process", json!({"action": "list"})).await;
    assert!(
        list.starts_with(&format!("{running}\trunning")) && list.lines().count() == 64,
        "{list}"
    );
}
