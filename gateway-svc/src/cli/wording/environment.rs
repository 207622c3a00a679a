//! Boxes, their snapshots and their audit trail.

use outrigger_protocol::control::{
    AuditRow, AuditTotal, DebugCredential, DropSnapshotResponse, Environment, ListAuditResponse,
    SetUpSnapshot,
};

use super::format::{self, FieldList};

/// How much of a set-up command a table shows.
const MAX_COMMAND_CHARS: usize = 60;

pub fn table(environments: &[Environment]) -> String {
    let headings = [
        "ID", "PROFILE", "PROVIDER", "LEASE", "STATE", "AGE", "IDLE", "SESSION",
    ];
    format::table(headings, environments.iter().map(table_row))
}

fn table_row(environment: &Environment) -> [String; 8] {
    let mut provider = environment.provider.clone();
    if !environment.not_isolated.is_empty() {
        provider += " (not isolated)";
    }
    [
        environment.id.clone(),
        environment.profile.clone(),
        provider,
        environment.lease.clone(),
        environment.state.clone(),
        format::age(environment.created_at_ms),
        format::age(environment.idle_since_ms),
        environment.session_name.clone(),
    ]
}

pub fn details(environment: &Environment) -> String {
    let mut fields = FieldList::default();
    fields.add("Id", &environment.id);
    fields.add("Profile", &environment.profile);
    fields.add("Provider", &environment.provider);
    fields.add("Not isolated", &environment.not_isolated);
    fields.add("Lease", &environment.lease);
    fields.add("State", &environment.state);
    fields.add("Error", &environment.error);
    fields.add("Age", format::age(environment.created_at_ms));
    fields.add("Idle", format::age(environment.idle_since_ms));
    fields.add("Expires", format::relative_time(environment.expires_at_ms));
    fields.add("Session", &environment.session_name);
    for limit in &environment.limits {
        let label = if limit.name == "wall" {
            "Wall"
        } else {
            "Limit"
        };
        fields.add(label, format!("{} ({})", limit.text, limit.mechanism));
    }
    fields.render()
}

pub fn snapshot_table(snapshots: &[SetUpSnapshot]) -> String {
    let headings = [
        "ID", "PROFILE", "PROJECT", "SIZE", "USED", "STATE", "SET-UP",
    ];
    format::table(headings, snapshots.iter().map(snapshot_row))
}

fn snapshot_row(snapshot: &SetUpSnapshot) -> [String; 7] {
    [
        snapshot.id.clone(),
        snapshot.profile.clone(),
        snapshot.project.clone(),
        gateway_text::bytes(snapshot.bytes),
        format::relative_time(snapshot.used_at_ms),
        snapshot.state.clone(),
        gateway_text::one_line(&snapshot.command, MAX_COMMAND_CHARS),
    ]
}

pub fn dropped_snapshot(dropped: &DropSnapshotResponse) -> String {
    let fate = if dropped.removed {
        "is removed"
    } else if dropped.boxes > 0 {
        "is given to no further box, and goes when the boxes that use it have ended"
    } else {
        "is given to no further box, and its removal will be tried again"
    };
    format!("Snapshot {} {fate}.", dropped.id)
}

/// A table of the rows, and then one of the totals.
pub fn audit_tables(audit: &ListAuditResponse) -> String {
    let headings = [
        "ROW", "WHEN", "BOX", "KIND", "SUBJECT", "OUT", "IN", "USED", "OUTCOME",
    ];
    let rows = format::table(headings, audit.rows.iter().map(audit_row));

    let headings = ["TOTAL", "CALLS", "OUT", "IN", "USED"];
    let totals = format::table(headings, audit.totals.iter().map(audit_total_row));
    format!("{rows}\n{totals}")
}

fn audit_row(row: &AuditRow) -> [String; 9] {
    [
        row.id.to_string(),
        format::relative_time(row.at_ms),
        format!("{:.8}", row.environment_id),
        row.kind.clone(),
        row.subject.clone(),
        gateway_text::bytes(row.bytes_out),
        gateway_text::bytes(row.bytes_in),
        format::usage(row.usage),
        row.outcome.clone(),
    ]
}

fn audit_total_row(total: &AuditTotal) -> [String; 5] {
    [
        total.kind.clone(),
        total.count.to_string(),
        gateway_text::bytes(total.bytes_out),
        gateway_text::bytes(total.bytes_in),
        format::usage(total.usage),
    ]
}

/// A shell command that calls the Gateway through a box's tunnel.
pub fn grpcurl_command(debug: &DebugCredential) -> String {
    let socket = if debug.host_socket.is_empty() {
        &debug.socket
    } else {
        &debug.host_socket
    };
    let header = format::shell_word(&format!("authorization: Bearer {}", debug.credential));
    let address = format::shell_word(&format!("unix://{socket}"));
    format!("grpcurl -plaintext -H {header} {address} outrigger.worker.v1.WorkerService/Status")
}
