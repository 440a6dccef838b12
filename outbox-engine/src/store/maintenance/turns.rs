//! Keeps turns and lines in step, where something other than this release's workers has changed either:
//! a worker of protocol 1, an erasure, a discard, or a person.

use serde::{Deserialize, Serialize};

use super::{BATCH, Maintenance};
use crate::store::error::Result;
use crate::store::sql::{flag, values};

/// A turn that has been due for this long is one that no claim comes to.
const UNCLAIMED_FOR_MS: i64 = 60_000;

/// How far the check has got. It goes round the lines and the turns, a batch at a time.
#[derive(Default)]
pub(crate) struct TurnCheck {
    after_line: Line,
    after_turn: i64,
}

#[derive(Clone, Default, Deserialize, Serialize)]
struct Line {
    subscription_id: i64,
    tenant: String,
    priority: i64,
    first_due: i64,
    #[serde(deserialize_with = "flag", skip_serializing)]
    lacks_turn: bool,
}

impl Maintenance {
    /// Returns how many lines were given a turn. It writes nothing unless something is amiss.
    pub async fn check_turns(&self, check: &mut TurnCheck) -> Result<u64> {
        self.delete_spent_turns(&mut check.after_turn).await?;
        self.add_missing_turns(&mut check.after_line).await
    }

    async fn add_missing_turns(&self, after: &mut Line) -> Result<u64> {
        let next_lines = "
            SELECT *, (tenant <> '' OR priority <> 0) AND NOT EXISTS (
                       SELECT 1 FROM outbox_turns t
                       WHERE t.subscription_id = lines.subscription_id AND t.tenant = lines.tenant
                         AND t.priority = lines.priority AND t.first_due <= lines.first_due) AS lacks_turn
            FROM (SELECT subscription_id, tenant, CAST(priority AS bigint) AS priority, min(due_at) AS first_due
                  FROM (SELECT subscription_id, tenant, priority, due_at FROM outbox_jobs
                        WHERE state || '' = 'ready' AND (subscription_id, tenant, priority) > ($1, $2, $3)
                        ORDER BY subscription_id, tenant, priority, due_at LIMIT $4) AS chunks
                  GROUP BY 1, 2, 3) AS lines
            ORDER BY 1, 2, 3";
        let values = values![after.subscription_id, after.tenant.as_str(), after.priority, BATCH];
        let mut lines: Vec<Line> = self.sql.read(next_lines, values).await?;
        *after = lines.last().cloned().unwrap_or_default();
        lines.retain(|line| line.lacks_turn);
        if lines.is_empty() {
            return Ok(0);
        }
        let add = "
            INSERT INTO outbox_turns (subscription_id, tenant, priority, due_at, first_due)
            SELECT CAST(value ->> 'subscription_id' AS bigint), value ->> 'tenant',
                   CAST(value ->> 'priority' AS smallint), {now}, CAST(value ->> 'first_due' AS bigint)
            FROM {json_rows:$1}";
        self.sql.write(add, values![serde_json::to_string(&lines)?.as_str()]).await
    }

    /// A chunk that becomes ready meanwhile brings a turn of its own.
    async fn delete_spent_turns(&self, after: &mut i64) -> Result<()> {
        #[derive(Deserialize)]
        struct Turn {
            id: i64,
            #[serde(deserialize_with = "flag")]
            is_spent: bool,
        }
        let next_turns = "
            SELECT id, due_at < {now} - $2 AND coalesce(rate_next_ns, 0) / 1000000 < {now} AND (
                       SELECT due_at FROM outbox_jobs j
                       WHERE state || '' = 'ready' AND j.subscription_id = t.subscription_id
                         AND j.tenant = t.tenant AND j.priority = t.priority
                       ORDER BY due_at LIMIT 1) IS NULL AS is_spent
            FROM outbox_turns t WHERE id > $1 ORDER BY id LIMIT $3";
        let turns: Vec<Turn> =
            self.sql.read(next_turns, values![*after, UNCLAIMED_FOR_MS, BATCH]).await?;
        *after = turns.last().map_or(0, |turn| turn.id);
        let spent: Vec<i64> =
            turns.iter().filter(|turn| turn.is_spent).map(|turn| turn.id).collect();
        if !spent.is_empty() {
            let delete = "DELETE FROM outbox_turns WHERE id IN (
                              SELECT id FROM outbox_turns WHERE id IN (SELECT value FROM {each:$1}) {skip_locked})";
            self.sql.write(delete, values![spent.as_slice()]).await?;
        }
        Ok(())
    }
}
