//! `env snapshots` and `env drop-snapshot`: the kept results of set-up commands.

use outrigger_protocol::control::{
    DropSnapshotRequest, ListSnapshotsRequest, ListSnapshotsResponse,
};

use crate::cli::{
    connection::rpc,
    context::CommandContext,
    error::{Error, Result},
    terminal::{TextStyle, explain_if_slow, screen},
    wording::environment::{dropped_snapshot, snapshot_table},
};

pub async fn list(context: &CommandContext) -> Result {
    let listed = read(context).await?;
    if context.wants_json {
        screen::json(&listed);
    } else if listed.snapshots.is_empty() {
        screen::note(TextStyle::Plain, "No snapshots.");
    } else {
        screen::line(&snapshot_table(&listed.snapshots));
        for snapshot in listed.snapshots {
            if !snapshot.error.is_empty() {
                let problem = format!("Snapshot {}: {}", snapshot.id, snapshot.error);
                screen::note(TextStyle::Plain, &problem);
            }
        }
    }
    Ok(())
}

/// Drops one snapshot, or with `None` all of them.
pub async fn drop(context: &CommandContext, id: Option<String>) -> Result {
    let ids = match id {
        Some(id) => vec![id],
        None => {
            let snapshots = read(context).await?.snapshots.into_iter();
            snapshots.map(|snapshot| snapshot.id).collect()
        }
    };
    if ids.is_empty() {
        screen::note(TextStyle::Plain, "No snapshots.");
    }

    let mut failures = Vec::new();
    for snapshot in ids {
        let request = DropSnapshotRequest { snapshot };
        let dropping = rpc!(context.gateway, environments.drop_snapshot(request));
        let dropped = explain_if_slow("Removing a snapshot.", dropping).await?;
        context.print_result(&dropped, &dropped_snapshot(&dropped));
        if !dropped.error.is_empty() {
            failures.push(dropped.error);
        }
    }
    if failures.is_empty() {
        return Ok(());
    }
    Err(Error::Failed(failures.join("; ")))
}

async fn read(context: &CommandContext) -> Result<ListSnapshotsResponse> {
    let request = ListSnapshotsRequest {};
    rpc!(context.gateway, environments.list_snapshots(request)).await
}
