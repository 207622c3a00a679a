//! Audit rows, their sums and their retention.

use futures_util::FutureExt;
use gateway_domain::{
    audit::{Audit, AuditKind},
    session::{EgressPhase, RefusedHost},
};
use gateway_support::clock::{self, Millis};
use outrigger_protocol::{
    control::{AuditRow, AuditTotal, ListAuditResponse, Usage},
    ids::{EnvironmentId, SessionId},
};
use sea_orm::{
    ActiveValue::{self, NotSet, Set},
    ColumnTrait, Condition, DatabaseTransaction, DbErr, EntityTrait, IdenStatic, QueryFilter,
    QueryOrder, QuerySelect, QueryTrait, Select,
    sea_query::{Expr, Query, SelectStatement},
};

use crate::{
    Error, Store,
    entities::{audit, audit_hour, model_call, session},
};

/// Subjects and outcomes can come from a box, so they are cut to this many characters.
const MAX_TEXT_CHARS: usize = 300;
/// Far above any real call, and low enough that a provider's wild figure cannot overflow a sum.
const MAX_FIGURE: u64 = 1 << 42;
/// The sums by the hour go back one week.
const CHART_SPAN: Millis = 7 * 24 * 3_600_000;
/// Rows removed in one transaction, so that retention never holds up a step for long.
const PRUNE_BATCH: u64 = 2000;

/// The most refused hosts that are listed for a project.
const MAX_REFUSED_HOSTS: u64 = 32;

/// Which audit rows to list.
#[derive(Clone, Copy, Debug)]
pub struct AuditFilter {
    /// Only the rows of this box.
    pub environment: Option<EnvironmentId>,
    /// Only the rows of this session.
    pub session: Option<SessionId>,
    /// Only the rows with a lower id than this.
    pub before: Option<u64>,
    /// The most rows to give. It does not affect the sums.
    pub limit: u64,
}

impl Store {
    /// Stores an audit row that is no part of a session's change.
    pub async fn audit(&self, audit: Audit) -> Result<(), Error> {
        let insert = audit::Entity::insert(new_row(&audit, clock::now()));
        self.write("audit", |transaction| {
            insert.exec_without_returning(transaction).boxed()
        })
        .await?;
        Ok(())
    }

    /// Rows, newest first, with the sums of the filter's box, or else its session, or else of all.
    pub async fn list_audit(&self, filter: AuditFilter) -> Result<ListAuditResponse, Error> {
        let environment = filter.environment.map(String::from);
        let session = filter.session.map(String::from);
        let owner = environment.or(session).unwrap_or_default();

        let rows = matching_rows(filter).all(&self.readers).await;
        let rows = rows.map_err(Error::read)?;
        Ok(ListAuditResponse {
            rows: rows.into_iter().map(row_view).collect(),
            totals: self.read_sums(sums_by_kind(&owner)).await?,
            hours: self.read_sums(sums_by_hour(&owner)).await?,
        })
    }

    /// The hosts that were refused to the sessions in a project's folder or below it, the latest
    /// first. Some may have been allowed since.
    pub async fn refused_hosts(&self, project_root: &str) -> Result<Vec<RefusedHost>, Error> {
        let is_of_project =
            audit::Column::SessionId.in_subquery(sessions_below(project_root).into_query());
        self.read_refusals(refusals().filter(is_of_project)).await
    }

    /// The same, for one session.
    pub async fn hosts_refused_to(&self, session: SessionId) -> Result<Vec<RefusedHost>, Error> {
        let is_of_session = audit::Column::SessionId.eq(String::from(session));
        self.read_refusals(refusals().filter(is_of_session)).await
    }

    async fn read_refusals(&self, query: Select<audit::Entity>) -> Result<Vec<RefusedHost>, Error> {
        let query = query.into_tuple::<(String, String)>();
        let rows = query.all(&self.readers).await.map_err(Error::read)?;
        let hosts = rows.into_iter().filter_map(|(host, outcome)| {
            let mut phases = EgressPhase::ALL.iter().copied();
            let phase = phases.find(|phase| phase.refusal_outcome() == outcome)?;
            Some(RefusedHost { host, phase })
        });
        Ok(hosts.collect())
    }

    /// Removes the audit rows and the rows of model calls from before a time. The sums stay.
    pub async fn prune(&self, before: Millis) -> Result<(), Error> {
        loop {
            let oldest = oldest_rows().one(&self.readers).await;
            if oldest
                .map_err(Error::read)?
                .is_none_or(|row| row.at >= before)
            {
                return Ok(());
            }
            self.write("audit.prune", move |transaction| {
                prune_batch(transaction, before).boxed()
            })
            .await?;
        }
    }

    async fn read_sums(&self, query: Select<audit_hour::Entity>) -> Result<Vec<AuditTotal>, Error> {
        let sums = query.all(&self.readers).await.map_err(Error::read)?;
        Ok(sums.into_iter().map(sum_view).collect())
    }
}

/// The row for an audit, with its texts and figures bounded.
pub(crate) fn new_row(audit: &Audit, at: Millis) -> audit::ActiveModel {
    audit::ActiveModel {
        id: NotSet,
        at: Set(at),
        environment_id: Set(audit.environment.map(String::from).unwrap_or_default()),
        session_id: Set(audit.session.map(String::from).unwrap_or_default()),
        kind: Set(audit.kind.word().into()),
        subject: Set(gateway_text::one_line(&audit.subject, MAX_TEXT_CHARS)),
        outcome: Set(gateway_text::one_line(&audit.outcome, MAX_TEXT_CHARS)),
        bytes_out: bounded(audit.bytes_out),
        bytes_in: bounded(audit.bytes_in),
        input_tokens: bounded(audit.usage.input_tokens),
        output_tokens: bounded(audit.usage.output_tokens),
        cache_read_tokens: bounded(audit.usage.cache_read_tokens),
        cache_write_tokens: bounded(audit.usage.cache_write_tokens),
        cost_micros: bounded(audit.usage.cost_micros),
    }
}

/// A figure as it is stored, which is at most [`MAX_FIGURE`].
pub(crate) fn bounded(figure: u64) -> ActiveValue<i64> {
    Set(figure.min(MAX_FIGURE) as i64)
}

fn matching_rows(filter: AuditFilter) -> Select<audit::Entity> {
    let mut query = audit::Entity::find();
    if let Some(id) = filter.environment {
        query = query.filter(audit::Column::EnvironmentId.eq(id.to_string()));
    }
    if let Some(id) = filter.session {
        query = query.filter(audit::Column::SessionId.eq(id.to_string()));
    }
    if let Some(id) = filter.before {
        query = query.filter(audit::Column::Id.lt(id as i64));
    }
    query.order_by_desc(audit::Column::Id).limit(filter.limit)
}

/// The subject and the outcome of each different refusal of a host.
fn sessions_below(folder: &str) -> Select<session::Entity> {
    // `0` follows `/`, so this range is the paths below the folder. `LIKE` would ignore case.
    let parent = folder.trim_end_matches('/');
    let is_below = Condition::all()
        .add(session::Column::Dir.gte(format!("{parent}/")))
        .add(session::Column::Dir.lt(format!("{parent}0")));
    let is_inside = Condition::any()
        .add(session::Column::Dir.eq(folder))
        .add(is_below);
    session::Entity::find()
        .select_only()
        .column(session::Column::Id)
        .filter(is_inside)
}

/// Each refused host once for each phase, the latest first.
fn refusals() -> Select<audit::Entity> {
    let outcomes = EgressPhase::ALL.iter().map(|phase| phase.refusal_outcome());

    audit::Entity::find()
        .select_only()
        .columns([audit::Column::Subject, audit::Column::Outcome])
        .filter(audit::Column::Kind.eq(AuditKind::Refusal.word()))
        .filter(audit::Column::Outcome.is_in(outcomes))
        .group_by(audit::Column::Subject)
        .group_by(audit::Column::Outcome)
        .order_by_desc(audit::Column::Id.max())
        .limit(MAX_REFUSED_HOSTS)
}

/// One sum for each kind, over all time. Its hour is 0.
fn sums_by_kind(owner: &str) -> Select<audit_hour::Entity> {
    sums(owner)
        .column(audit_hour::Column::Kind)
        .expr_as(Expr::value(0_i64), "hour")
        .group_by(audit_hour::Column::Kind)
}

/// One sum for each recent hour, over all kinds. Its kind is empty.
fn sums_by_hour(owner: &str) -> Select<audit_hour::Entity> {
    sums(owner)
        .column(audit_hour::Column::Hour)
        .expr_as(Expr::value(""), "kind")
        .filter(audit_hour::Column::Hour.gt(clock::now() - CHART_SPAN))
        .group_by(audit_hour::Column::Hour)
        .order_by_asc(audit_hour::Column::Hour)
}

/// Selects the sum of each figure under the figure's own name, so that a sum reads as a row.
fn sums(owner: &str) -> Select<audit_hour::Entity> {
    use audit_hour::Column;
    const FIGURES: [Column; 8] = [
        Column::Count,
        Column::BytesOut,
        Column::BytesIn,
        Column::InputTokens,
        Column::OutputTokens,
        Column::CacheReadTokens,
        Column::CacheWriteTokens,
        Column::CostMicros,
    ];

    let mut query = audit_hour::Entity::find()
        .select_only()
        .column(Column::Owner)
        .filter(Column::Owner.eq(owner));
    for figure in FIGURES {
        query = query.expr_as(figure.sum(), figure.as_str());
    }
    query
}

fn oldest_rows() -> Select<audit::Entity> {
    audit::Entity::find().order_by_asc(audit::Column::Id)
}

async fn prune_batch(transaction: &DatabaseTransaction, before: Millis) -> Result<(), DbErr> {
    // Model calls have no index by time, so the expired audit rows say which sessions to look in.
    let sessions = expired_in_batch(audit::Column::SessionId, before);
    model_call::Entity::delete_many()
        .filter(model_call::Column::At.lt(before))
        .filter(model_call::Column::SessionId.in_subquery(sessions))
        .exec(transaction)
        .await?;

    let ids = expired_in_batch(audit::Column::Id, before);
    audit::Entity::delete_many()
        .filter(audit::Column::Id.in_subquery(ids))
        .exec(transaction)
        .await?;
    Ok(())
}

/// Selects one column of the expired rows among the oldest batch. Ids rise with time, so no other
/// row needs a look.
fn expired_in_batch(column: audit::Column, before: Millis) -> SelectStatement {
    let batch = oldest_rows().limit(PRUNE_BATCH).into_query();
    Query::select()
        .column(column)
        .from_subquery(batch, audit::Entity)
        .and_where(audit::Column::At.lt(before))
        .to_owned()
}

fn row_view(row: audit::Model) -> AuditRow {
    AuditRow {
        id: row.id as u64,
        at_ms: row.at,
        environment_id: row.environment_id,
        session_id: row.session_id,
        kind: row.kind,
        subject: row.subject,
        outcome: row.outcome,
        bytes_out: row.bytes_out as u64,
        bytes_in: row.bytes_in as u64,
        usage: Some(Usage {
            input_tokens: row.input_tokens as u64,
            output_tokens: row.output_tokens as u64,
            cache_read_tokens: row.cache_read_tokens as u64,
            cache_write_tokens: row.cache_write_tokens as u64,
            cost_micros: row.cost_micros as u64,
        }),
    }
}

fn sum_view(sum: audit_hour::Model) -> AuditTotal {
    AuditTotal {
        kind: sum.kind,
        hour_ms: sum.hour,
        count: sum.count as u64,
        bytes_out: sum.bytes_out as u64,
        bytes_in: sum.bytes_in as u64,
        usage: Some(Usage {
            input_tokens: sum.input_tokens as u64,
            output_tokens: sum.output_tokens as u64,
            cache_read_tokens: sum.cache_read_tokens as u64,
            cache_write_tokens: sum.cache_write_tokens as u64,
            cost_micros: sum.cost_micros as u64,
        }),
    }
}
