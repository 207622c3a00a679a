//! The stored JSON, pinned. A snapshot that changes here means that the format has changed.

use std::sync::Arc;

use gateway_config::workspace::SyncRules;
use gateway_domain::{
    Epoch, Generation,
    entry::{
        Api, Assistant, Entry, EntryBody, EntryId, Image, NoticeLevel, Prefix, ReplyStop, ToolCall,
        ToolOutcome, ToolResult, ToolSpec, Usage,
    },
    placement::{MoveMode, MoveStep},
    session::{ApprovalDecision, SessionState, TurnPhase},
};
use insta::assert_snapshot;
use serde_json::{Value, json};

use super::*;

const ID: &str = "0123456789abcdef";

/// A state as release 0.1.0 wrote it, in the middle of a move and of a turn.
fn released_state() -> Value {
    let seat = json!({
        "environment": ID, "profile": "a", "hosted": true,
        "worker": {"key": vec![7; 32], "bundle_hash": "hash"}, "not_isolated": null
    });
    let placement = json!({
        "owner": {"box": seat}, "generation": 2, "arrived": 1, "epoch": 3, "profile": "a",
        "not_isolated": "why", "last_profile": "a",
        "moving": {"to": {"profile": "b"}, "step": "stop_admission", "seat": seat, "manner": "forced"},
        "reusable": ID, "error": "failed", "unreachable": "silent"
    });
    let turn = json!({
        "run": ID, "model": "p/m", "started_at": 10, "steps": 4, "retries": 1, "parked": false,
        "epoch": 3, "revision": 1, "transcript_ack": [2, 8], "inference_ack": 5, "calling": true,
        "attempts": 6, "calls_entry": 7,
        "open": [{"id": "c", "tool": "publish", "on_gateway": true, "started": false}],
        "approval": {"id": 9, "call_id": "c", "tool": "publish", "summary": "s", "decision": "denied"},
        "cancel_through": 4, "interrupted": true
    });
    let work = json!({
        "turns_ended": 2, "turns_saved": 1, "checkpoint_at": 11, "checkpoint_error": "error",
        "diverged": "paths", "held": "files", "aside": "stash", "lost": "all", "unsent": true
    });
    let usage = json!({
        "input_tokens": 1, "output_tokens": 2, "cache_read_tokens": 3, "cache_write_tokens": 4,
        "cost_micros": 5
    });
    let scope = json!({"revision": 1, "run": ID, "epoch": 3, "seq": 4});
    json!({
        "version": 20, "active_at": 12, "keepalive_until": 13, "model": "p/m",
        "placement": placement, "anchored": true, "leaf": 8, "last_entry": 9, "summary": 2,
        "usage": usage, "notes": ["note"],
        "messages": {"sent": 4, "delivered": 3, "answered": 2, "saved": 1},
        "turn": turn, "last_turn": {"outcome": "paused", "error": "limit"},
        "last_call": {"scope": scope, "next": "drain", "leaf": 7},
        "work": work, "children": [ID], "owes_report": true
    })
}

/// The top-level fields of a JSON object, one to a line and in their stored order.
fn fields(json: &str) -> String {
    let object: serde_json::Map<String, Value> = serde_json::from_str(json).unwrap();
    let lines: Vec<_> = object
        .iter()
        .map(|(name, value)| format!("{name}: {value}"))
        .collect();
    lines.join("\n")
}

fn one_body_of_each_kind() -> [EntryBody; 6] {
    let image = Image {
        media_type: "image/png".into(),
        base64: "AA==".into(),
    };
    let reply = Assistant {
        model: "p/m".into(),
        api: Api::OpenAiChat,
        text: "t".into(),
        thinking: "h".into(),
        calls: vec![ToolCall {
            id: "c".into(),
            name: "exec".into(),
            arguments: "{}".into(),
        }],
        stop: ReplyStop::ToolUse,
        usage: Usage::default(),
        opaque: "[]".into(),
    };
    let result = ToolResult {
        call_id: "c".into(),
        tool: "exec".into(),
        outcome: ToolOutcome::Unknown,
        text: "t".into(),
        images: Vec::new(),
    };
    [
        EntryBody::User {
            text: "t".into(),
            images: vec![image],
        },
        EntryBody::Assistant(Arc::new(reply)),
        EntryBody::ToolResult(result),
        EntryBody::ModelNote { text: "t".into() },
        EntryBody::Summary { text: "t".into() },
        EntryBody::UserNotice {
            level: NoticeLevel::Warning,
            text: "t".into(),
            advice: None,
        },
    ]
}

fn entry_with(body: EntryBody) -> Entry {
    Entry {
        id: EntryId::new(2),
        parent: EntryId::new(1),
        run: Some(ID.parse().unwrap()),
        epoch: Epoch::new(3),
        at: 4,
        is_helper: false,
        body,
    }
}

#[test]
fn a_new_state_is_stored_like_this() {
    let state = SessionState::new("p/m".into(), Some("a".into()), 5);
    let json = encode_state(&state);
    assert_eq!(decode_state(json.as_bytes()).unwrap(), state);
    assert_snapshot!(fields(&json), @r#"
    version: 0
    active_at: 5
    keepalive_until: 0
    model: "p/m"
    placement: {"owner":"nobody","generation":0,"arrived":0,"epoch":1,"profile":"a","not_isolated":null,"last_profile":"a","moving":null,"reusable":null,"error":null,"unreachable":null}
    anchored: false
    leaf: 0
    last_entry: 0
    summary: 0
    usage: {"input_tokens":0,"output_tokens":0,"cache_read_tokens":0,"cache_write_tokens":0,"cost_micros":0}
    notes: []
    messages: {"sent":0,"delivered":0,"answered":0,"saved":0,"lost":0}
    turn: null
    last_turn: null
    last_call: null
    work: {"turns_ended":0,"turns_saved":0,"checkpoint_at":0,"checkpoint_error":null,"diverged":null,"held":null,"aside":null,"ignored_files_stayed":false,"lost":null,"unsent":false}
    children: []
    owes_report: false
    "#);
}

#[test]
fn a_released_state_is_read_whole_and_written_back_with_only_the_newer_fields_added() {
    let mut expected = released_state();
    let state = decode_state(expected.to_string().as_bytes()).unwrap();

    let moving = state.placement.moving.as_ref().unwrap();
    assert_eq!(moving.step, MoveStep::StopAdmission);
    assert_eq!(moving.mode, MoveMode::Forced);
    let turn = state.turn.as_ref().unwrap();
    assert_eq!(turn.phase, TurnPhase::CallingModel);
    assert_eq!(turn.generation, Generation::new(1));
    assert_eq!(turn.transcript_ack.leaf, EntryId::new(8));
    assert_eq!(
        turn.approval.as_ref().unwrap().decision,
        Some(ApprovalDecision::Denied)
    );
    assert_eq!(state.workspace.uncollected_files.as_deref(), Some("files"));

    expected["placement"]["moving"]["hosted"] = json!(false);
    expected["messages"]["lost"] = json!(0);
    expected["turn"]["losses"] = json!({"in_a_row": 0, "at_step": 0});
    expected["turn"]["unapproved"] = json!([]);
    expected["turn"]["prompt_entry"] = json!(0);
    expected["turn"]["cost_micros"] = json!(0);
    expected["turn"]["worker_restarts"] = json!(0);
    expected["work"]["ignored_files_stayed"] = json!(false);
    let written: Value = serde_json::from_str(&encode_state(&state)).unwrap();
    assert_eq!(written, expected);
}

#[test]
fn each_kind_of_body_is_stored_like_this() {
    let mut lines = Vec::new();
    for body in one_body_of_each_kind() {
        let json = encode_message(&body);
        assert_eq!(decode_message(json.as_bytes()).unwrap(), body);
        lines.push(json);

        let entry = entry_with(body);
        assert_eq!(
            decode_entry(encode_entry(&entry).as_bytes()).unwrap(),
            entry
        );
    }
    assert_snapshot!(lines.join("\n"), @r#"
    {"kind":"user","text":"t","images":[{"media_type":"image/png","base64":"AA=="}]}
    {"kind":"assistant","model":"p/m","api":"openai-chat","text":"t","thinking":"h","calls":[{"id":"c","name":"exec","arguments":"{}"}],"stop":"tool_use","usage":{"input_tokens":0,"output_tokens":0,"cache_read_tokens":0,"cache_write_tokens":0,"cost_micros":0},"opaque":"[]"}
    {"kind":"tool_result","call_id":"c","tool":"exec","outcome":"unknown","text":"t","images":[]}
    {"kind":"note","text":"t"}
    {"kind":"summary","text":"t"}
    {"kind":"notice","level":"warning","text":"t"}
    "#);
}

#[test]
fn an_entry_is_stored_as_its_own_fields_and_then_its_body() {
    let entry = entry_with(EntryBody::Summary { text: "t".into() });
    assert_snapshot!(
        encode_entry(&entry),
        @r#"{"id":2,"parent":1,"run":"0123456789abcdef","epoch":3,"at":4,"kind":"summary","text":"t"}"#
    );
}

#[test]
fn a_prefix_and_sync_rules_are_stored_like_this() {
    let prefix = Prefix {
        system: "s".into(),
        tools: vec![ToolSpec {
            name: "n".into(),
            description: "d".into(),
            schema: json!({"z": 1, "a": 2}),
            on_gateway: true,
        }],
    };
    let json = encode_prefix(&prefix);
    assert_eq!(decode_prefix(json.as_bytes()).unwrap(), prefix);
    assert_snapshot!(
        json,
        @r#"{"system":"s","tools":[{"name":"n","description":"d","schema":{"z":1,"a":2},"on_gateway":true}]}"#
    );

    let rules = SyncRules::default();
    let json = encode_sync_rules(&rules);
    assert_eq!(decode_sync_rules(json.as_bytes()).unwrap(), rules);
    assert_snapshot!(
        json,
        @r#"{"include":[],"exclude":[],"history":20,"max_files":1000000,"max_file_bytes":8589934592,"max_bytes":53687091200}"#
    );
}

#[test]
fn the_record_of_a_box_is_written_back_byte_for_byte() {
    let host = json!({
        "name": "h", "port": 22, "user": "u", "identity_file": "/key", "host_key": "k",
        "ssh_config": "/config"
    });
    let dials = [
        json!({"Tcp": {"host": "h", "port": 22}}),
        json!({"Unix": "/ssh.sock"}),
        json!({"Command": ["nc", "h"]}),
        json!({"Through": {"host": host, "script": "s"}}),
    ];
    let endpoints = dials.map(|dial| {
        json!({"Endpoint": {"dial": dial, "user": "u", "identity": {"Key": "k"}, "host_key": "k"}})
    });

    for route in endpoints.into_iter().chain([json!({"Host": host})]) {
        let lease = json!({
            "id": "l", "route": route, "directory": "/d", "worker": "/w", "sockets": ["/a", "/b"],
            "renew_every": {"secs": 60, "nanos": 0}, "expires_at": 9, "needs_seal": true,
            "instance_role": "r", "made_in": "m"
        });
        let stored = json!({
            "id": ID, "profile_name": "a", "profile": "{}", "provider": "p", "state": "attached",
            "seed": "00", "lease_id": "l", "lease": lease, "claim": {"session": ID, "generation": 1},
            "project": "/app", "pooled": false, "was_ready": true, "set_up": true,
            "set_up_changed_files": false, "prepared": true, "created_at": 1, "idle_since": 2,
            "expires_at": 3, "not_isolated": "n", "findings": ["f"], "error": "e", "cause": "c",
            "renewal_error": "r", "damaged": false
        })
        .to_string();
        let record = environment::decode(stored.as_bytes()).unwrap();
        assert_eq!(environment::encode(&record), stored);
    }
}

#[test]
fn a_record_may_say_that_it_is_version_1_and_a_newer_one_is_named_as_such() {
    assert!(decode_message(br#"{"format":1,"kind":"note","text":"t"}"#).is_ok());

    let same_shape = r#"{"kind":"note","text":"t","format":2}"#;
    let other_shape = r#"{"kind":7,"format":2}"#;
    for newer in [same_shape, other_shape] {
        assert_eq!(
            decode_message(newer.as_bytes()).unwrap_err().to_string(),
            "a newer Outrigger wrote it, in format 2; upgrade this program"
        );
    }
    assert!(matches!(decode_message(b"{"), Err(DecodeError::Damaged(_))));
}
