//! Audit rows, their sums and their retention.

use futures_util::FutureExt;
use outrigger_protocol::{
    control::{AuditRow, AuditTotal, ListAuditResponse, Usage},
    ids::{EnvironmentId, SessionId},
};
use sea_orm::{
    ActiveValue::{NotSet, Set},
    ColumnTrait, ConnectionTrait, DbErr, EntityTrait, QueryFilter, QueryOrder, QuerySelect,
    QueryTrait, Value,
};

use super::{Error, Store, execute, sql, tables::audit, unreadable};
use gateway_domain::audit::Audit;
use gateway_support::clock::{self, Millis};

/// Subjects and outcomes can come from a box, so their length is ours to set.
const MAX_TEXT: usize = 300;
/// Far above any real call, and low enough that a provider's wild figure cannot overflow a sum.
const MAX_FIGURE: u64 = 1 << 42;
const CHART_SPAN: Millis = 168 * 3_600_000;
/// Rows removed in one transaction, so that retention never holds up a step for long.
const PRUNE_BATCH: u64 = 2000;

const SUMS: &str = "sum(count), sum(bytes_out), sum(bytes_in), sum(input_tokens), sum(output_tokens), \
    sum(cache_read_tokens), sum(cache_write_tokens), sum(cost_micros) FROM audit_hours WHERE owner = ?";

#[derive(Clone, Copy, Debug)]
pub struct Filter {
    pub environment: Option<EnvironmentId>,
    pub session: Option<SessionId>,
    pub before: Option<u64>,
    pub limit: u64,
}

impl Store {
    pub async fn audit(&self, audit: Audit) -> Result<(), Error> {
        let insert = audit::Entity::insert(row(&audit, clock::now()));
        self.write("audit", |transaction| {
            insert.exec_without_returning(transaction).boxed()
        })
        .await
        .map(drop)
    }

    /// Rows, newest first, with the sums of the box or else of the session.
    pub async fn list_audit(&self, filter: Filter) -> Result<ListAuditResponse, Error> {
        let environment = filter.environment.map(String::from);
        let session = filter.session.map(String::from);
        let owner = Value::from(environment.clone().or(session.clone()).unwrap_or_default());
        let rows = audit::Entity::find()
            .apply_if(environment, |query, id| {
                query.filter(audit::Column::EnvironmentId.eq(id))
            })
            .apply_if(session, |query, id| {
                query.filter(audit::Column::SessionId.eq(id))
            })
            .apply_if(filter.before, |query, id| {
                query.filter(audit::Column::Id.lt(id as i64))
            })
            .order_by_desc(audit::Column::Id)
            .limit(filter.limit);
        let by_kind = format!("SELECT kind, 0, {SUMS} GROUP BY kind");
        let by_hour = format!("SELECT '', hour, {SUMS} AND hour > ? GROUP BY hour ORDER BY hour");
        let read = async {
            Ok(ListAuditResponse {
                rows: rows
                    .all(&self.readers)
                    .await?
                    .into_iter()
                    .map(view)
                    .collect(),
                totals: self.sums(&by_kind, vec![owner.clone()]).await?,
                hours: self
                    .sums(&by_hour, vec![owner, (clock::now() - CHART_SPAN).into()])
                    .await?,
            })
        };
        read.await.map_err(unreadable)
    }

    /// Removes audit rows and records of model calls from before a time. The sums stay.
    pub async fn prune(&self, before: Millis) -> Result<(), Error> {
        // Ids rise with time, so only the oldest rows need a look; they also name the sessions with old calls.
        const OLD: &str = "FROM (SELECT * FROM audit ORDER BY id LIMIT ?2) WHERE at < ?1";
        let oldest = audit::Entity::find().order_by_asc(audit::Column::Id);
        while oldest
            .clone()
            .one(&self.readers)
            .await
            .map_err(unreadable)?
            .is_some_and(|row| row.at < before)
        {
            self.write("audit.prune", move |transaction| {
                async move {
                    let values = || [before.into(), (PRUNE_BATCH as i64).into()];
                    let calls =
                        format!("DELETE FROM model_calls WHERE at < ?1 AND session_id IN (SELECT session_id {OLD})");
                    execute(transaction, &calls, values()).await?;
                    execute(transaction, &format!("DELETE FROM audit WHERE id IN (SELECT id {OLD})"), values()).await
                }
                .boxed()
            })
            .await?;
        }
        Ok(())
    }

    async fn sums(&self, query: &str, values: Vec<Value>) -> Result<Vec<AuditTotal>, DbErr> {
        let rows = self.readers.query_all_raw(sql(query, values)).await?;
        rows.iter()
            .map(|row| {
                let sum = |index: usize| row.try_get_by_index::<i64>(index).map(|sum| sum as u64);
                Ok(AuditTotal {
                    kind: row.try_get_by_index(0)?,
                    hour_ms: row.try_get_by_index(1)?,
                    count: sum(2)?,
                    bytes_out: sum(3)?,
                    bytes_in: sum(4)?,
                    usage: Some(Usage {
                        input_tokens: sum(5)?,
                        output_tokens: sum(6)?,
                        cache_read_tokens: sum(7)?,
                        cache_write_tokens: sum(8)?,
                        cost_micros: sum(9)?,
                    }),
                })
            })
            .collect()
    }
}

pub(super) fn row(audit: &Audit, at: Millis) -> audit::ActiveModel {
    let figure = |value: u64| Set(value.min(MAX_FIGURE) as i64);
    audit::ActiveModel {
        id: NotSet,
        at: Set(at),
        environment_id: Set(audit.environment.map(String::from).unwrap_or_default()),
        session_id: Set(audit.session.map(String::from).unwrap_or_default()),
        kind: Set(audit.kind.word().into()),
        subject: Set(gateway_text::one_line(&audit.subject, MAX_TEXT)),
        outcome: Set(gateway_text::one_line(&audit.outcome, MAX_TEXT)),
        bytes_out: figure(audit.bytes_out),
        bytes_in: figure(audit.bytes_in),
        input_tokens: figure(audit.usage.input_tokens),
        output_tokens: figure(audit.usage.output_tokens),
        cache_read_tokens: figure(audit.usage.cache_read_tokens),
        cache_write_tokens: figure(audit.usage.cache_write_tokens),
        cost_micros: figure(audit.usage.cost_micros),
    }
}

fn view(row: audit::Model) -> AuditRow {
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
