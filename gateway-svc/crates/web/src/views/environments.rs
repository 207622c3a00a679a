//! The page of all boxes, and the page of one. Both are polled.

use gateway_ops::{Error, Ops};
use outrigger_protocol::control::{EnvironmentRef, ListEnvironmentsRequest, ListSnapshotsRequest};

use super::{
    POLL_INTERVAL,
    reads::{AuditScope, read_audit_page},
};
use crate::{frame::ViewSender, page_route::AuditCursor, patch::SentRegions, render::environments};

pub async fn show_all(
    ops: &Ops,
    cursor: AuditCursor,
    sender: &mut ViewSender,
) -> Result<(), Error> {
    let mut regions = SentRegions::default();
    loop {
        let live = ops
            .list_environments(ListEnvironmentsRequest { ended: false })
            .await?;
        let kept = ops.list_snapshots(ListSnapshotsRequest {}).await?;
        let gateway = ops.gateway();
        let audit = read_audit_page(ops, AuditScope::Gateway, cursor).await?;

        let page = environments::page_of_all(&gateway, &live.environments, &kept.snapshots, &audit);
        sender.send(regions.update("page", page)).await;
        sender.wait_for_action(POLL_INTERVAL).await;
    }
}

pub async fn show_one(
    ops: &Ops,
    id: &str,
    cursor: AuditCursor,
    sender: &mut ViewSender,
) -> Result<(), Error> {
    let mut regions = SentRegions::default();
    loop {
        let request = EnvironmentRef {
            environment: id.into(),
        };
        let environment = ops.get_environment(request).await?;
        let audit = read_audit_page(ops, AuditScope::Environment(&environment.id), cursor).await?;

        let page = environments::page_of_one(&environment, &audit);
        sender.send(regions.update("page", page)).await;
        sender.wait_for_action(POLL_INTERVAL).await;
    }
}
