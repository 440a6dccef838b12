//! A subscription's chunks and turns, for the steps of `crate::backlog`.

use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::chunks::{self, select_chunks};
use super::connections::SqliteSession;
use crate::backlog::Backlog;
use crate::convert::to_i64;
use crate::queue::chunk::JobChunk;
use crate::queue::demand::Demand;
use crate::queue::limits::TenantUsage;
use crate::queue::turns::{Line, Turn};
use crate::store::error::{Result, StoreError};
use crate::store::sql::{Value, flag, values};

pub(super) struct StoredBacklog<'t, 'c> {
    pub tx: &'t mut SqliteSession<'c>,
    pub demand: Demand<'t>,
    pub has_turns: bool,
}

impl StoredBacklog<'_, '_> {
    fn subscription(&self) -> i64 {
        self.demand.request.subscription
    }

    /// Of a query whose one column is called `value`.
    async fn column<T>(&mut self, sql: &'static str, values: &[Value]) -> Result<Vec<T>>
    where
        T: DeserializeOwned,
    {
        #[derive(Deserialize)]
        struct Row<T> {
            value: T,
        }
        let rows: Vec<Row<T>> = self.tx.fetch(sql, values).await?;
        Ok(rows.into_iter().map(|row| row.value).collect())
    }

    /// When the next claim is worth making.
    pub async fn next_due(&mut self, takes_turns: bool) -> Result<Option<i64>> {
        let (subscription, request) = (self.subscription(), self.demand.request);
        let first = if takes_turns && !request.is_for_suspects() {
            let first_turn = "
                SELECT min((SELECT min(due_at) FROM outbox_turns
                            WHERE subscription_id = $1 AND priority = level.value)) AS value
                FROM json_each('[1, 0, -1]') AS level";
            self.column(first_turn, values![subscription]).await?
        } else {
            let first_chunk = "SELECT min(due_at) AS value FROM outbox_jobs WHERE state = $1 AND subscription_id = $2";
            self.column(first_chunk, values![request.source_state().name(), subscription]).await?
        };
        Ok(first.into_iter().next().flatten())
    }
}

impl Backlog for StoredBacklog<'_, '_> {
    type Error = StoreError;

    async fn due_chunks(&mut self, line: Option<Line<'_>>, most: usize) -> Result<Vec<JobChunk>> {
        let Demand { request, now, .. } = self.demand;
        let (subscription, most) = (request.subscription, to_i64(most));
        if let Some(Line { tenant, priority }) = line.filter(|_| !request.is_for_suspects()) {
            let of_line = select_chunks!(
                "FROM outbox_jobs j
                 WHERE state || '' = 'ready' AND subscription_id = $1 AND tenant = $2 AND priority = $3
                   AND due_at <= $4
                 ORDER BY due_at, id LIMIT $5"
            );
            return chunks::read(
                self.tx,
                of_line,
                values![subscription, tenant, priority, now, most],
            )
            .await;
        }
        let in_state = select_chunks!(
            "FROM outbox_jobs j
             WHERE state = $1 AND subscription_id = $2 AND due_at <= $3 AND ($4 IS NULL OR crashes <= $4)
               AND ($5 IS NULL OR tenant = $5 AND priority = $6)
             ORDER BY due_at, id LIMIT $7"
        );
        let (state, crashes) = (request.source_state().name(), request.max_crashes);
        let (tenant, priority) = line.map(|line| (line.tenant, line.priority)).unzip();
        let values = values![state, subscription, now, crashes, tenant, priority, most];
        chunks::read(self.tx, in_state, values).await
    }

    async fn write(&mut self, chunks: &[JobChunk]) -> Result<()> {
        chunks::write(self.tx, chunks).await
    }

    async fn has_turns(&mut self) -> Result<bool> {
        Ok(self.has_turns)
    }

    async fn add_plain_turn(&mut self) -> Result<()> {
        let add = "
            INSERT INTO outbox_turns (subscription_id, tenant, priority, due_at, first_due)
            SELECT $1, '', 0, head, head
            FROM (SELECT min(due_at) AS head FROM outbox_jobs
                  WHERE state || '' = 'ready' AND subscription_id = $1 AND tenant = '' AND priority = 0)
            WHERE head IS NOT NULL AND NOT EXISTS (
                SELECT 1 FROM outbox_turns
                WHERE subscription_id = $1 AND tenant = '' AND priority = 0 AND first_due <= head)";
        self.tx.execute(add, values![self.subscription()]).await
    }

    async fn due_tenants(&mut self, priority: i64, most: usize) -> Result<Vec<String>> {
        let Demand { request, now, .. } = self.demand;
        let values =
            values![request.subscription, priority, now, to_i64(most), request.max_crashes];
        if request.is_for_suspects() {
            let of_suspects = "
                SELECT tenant AS value FROM outbox_jobs
                WHERE state = 'suspect' AND subscription_id = $1 AND priority = $2 AND due_at <= $3
                  AND crashes <= $5
                ORDER BY due_at, id LIMIT $4";
            return self.column(of_suspects, values).await;
        }
        let of_turns = "SELECT tenant AS value FROM outbox_turns
                        WHERE subscription_id = $1 AND priority = $2 AND due_at <= $3
                        ORDER BY due_at, id LIMIT $4";
        self.column(of_turns, &values[..4]).await
    }

    async fn usage(&mut self, tenant: &str) -> Result<TenantUsage> {
        #[derive(Deserialize)]
        struct Row {
            #[serde(deserialize_with = "flag")]
            paused: bool,
            running_calls: i64,
            rate_next_ns: Option<i64>,
        }
        let usage = "
            SELECT EXISTS (SELECT 1 FROM outbox_paused_tenants
                           WHERE tenant = $2 AND subscription_id IN (0, $1)) AS paused,
                   (SELECT count(DISTINCT coalesce(owner || ' ' || call, id)) FROM outbox_jobs
                    WHERE state = 'running' AND subscription_id = $1 AND tenant = $2
                      AND (owner = $3 AND call = $4) IS NOT TRUE) AS running_calls,
                   (SELECT max(rate_next_ns) FROM outbox_turns
                    WHERE subscription_id = $1 AND tenant = $2 AND rate_next_ns IS NOT NULL) AS rate_next_ns";
        let Demand { claim, request, .. } = self.demand;
        let filling = request.batch.map(|filling| filling.call);
        let mut rows = self
            .tx
            .fetch(usage, values![request.subscription, tenant, claim.worker, filling])
            .await?;
        let Row { paused, running_calls, rate_next_ns } =
            rows.pop().ok_or(sqlx::Error::RowNotFound)?;
        Ok(TenantUsage { paused, running_calls, rate_next_ns })
    }

    async fn end_turns(&mut self, line: Line<'_>) -> Result<Option<i64>> {
        let end = "
            DELETE FROM outbox_turns WHERE id IN (
                SELECT id FROM outbox_turns WHERE subscription_id = $1 AND tenant = $2 AND priority = $3
                ORDER BY due_at LIMIT 1000);
            SELECT min(due_at) AS value FROM outbox_jobs
            WHERE state || '' = 'ready' AND subscription_id = $1 AND tenant = $2 AND priority = $3";
        let values = values![self.subscription(), line.tenant, line.priority];
        Ok(self.column(end, values).await?.pop().flatten())
    }

    async fn add_turn(&mut self, line: Line<'_>, turn: Turn) -> Result<()> {
        let add = "INSERT INTO outbox_turns (subscription_id, tenant, priority, due_at, first_due, rate_next_ns)
                   VALUES ($1, $2, $3, $4, $5, $6)";
        let (Line { tenant, priority }, Turn { due_at, first_due, rate_next_ns }) = (line, turn);
        let values =
            values![self.subscription(), tenant, priority, due_at, first_due, rate_next_ns];
        self.tx.execute(add, values).await
    }
}

/// A call of each subscription's tenant has ended. If it was at its `tenant_concurrency`, its turns were
/// put off, so each of its lines gets one now.
pub(super) async fn wake_tenants(
    tx: &mut SqliteSession<'_>,
    tenants: &[(i64, &str)],
) -> Result<()> {
    if tenants.is_empty() {
        return Ok(());
    }
    let wake = "
        INSERT INTO outbox_turns (subscription_id, tenant, priority, due_at)
        SELECT DISTINCT s.id, ended.value ->> 1, level.value, {now}
        FROM json_each($1) AS ended CROSS JOIN outbox_subscriptions s ON s.id = ended.value ->> 0
        CROSS JOIN json_each('[1, 0, -1]') AS level
        WHERE s.tenant_concurrency IS NOT NULL AND EXISTS (
            SELECT 1 FROM outbox_turns
            WHERE subscription_id = s.id AND tenant = ended.value ->> 1 AND priority = level.value
              AND due_at > {now})";
    tx.execute(wake, values![serde_json::to_string(tenants)?.as_str()]).await
}
