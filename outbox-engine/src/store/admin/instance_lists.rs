//! Lists of instances, and erasing a tenant's.

use std::cmp::Reverse;

use serde::Deserialize;

use super::{AdminStore, BATCH, IDLE_AFTER, InstanceSummary, Page, TenantEvents};
use crate::convert::millis;
use crate::queue::process::InstanceStatus;
use crate::store::Result;
use crate::store::sql::{Access, values};

const STATUSES: [InstanceStatus; 4] = [
    InstanceStatus::Waiting,
    InstanceStatus::Open,
    InstanceStatus::Finished,
    InstanceStatus::Cancelled,
];

/// The default admits every instance.
#[derive(Clone, Debug, Default)]
pub(crate) struct InstanceFilter {
    pub id: Option<String>,
    pub status: Option<InstanceStatus>,
    pub trouble: Option<Trouble>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Trouble {
    Stuck,
    Idle,
}

/// The newest `$3` instances with the process `$1` and the status `$2`, among those in a table `i`.
/// `$4` is an id or NULL, and `$5` how long an idle one has been idle, or 0.
macro_rules! newest {
    ($table:expr, $condition:literal) => {
        concat!(
            "SELECT process, id, status, outcome, tenant, status_since, updated_at,
                    EXISTS (SELECT 1 FROM outbox_instance_jobs j WHERE j.process = i.process
                            AND instance_id = i.id AND j.state || '' = 'dead') AS stuck
             FROM (SELECT * FROM ", $table, " WHERE process = $1 AND status = $2 AND ", $condition,
            "        AND (CAST($4 AS text) IS NULL OR id = $4) AND ($5 = 0 OR updated_at <= {now} - $5)
                   ORDER BY status_since DESC, id DESC LIMIT $3) AS i"
        )
    };
}

/// Those that have a job which waits or has failed. One whose start has failed has no row of its own.
macro_rules! with_jobs {
    ($condition:literal) => {
        concat!(
            "(SELECT j.process, instance_id AS id, coalesce(status, 'waiting') AS status, outcome, tenant,
                     own.id IS NULL AS has_no_row,
                     coalesce(status_since, first_due) AS status_since, coalesce(updated_at, first_due) AS updated_at
              FROM (SELECT process, instance_id, min(due_at) AS first_due FROM outbox_instance_jobs
                    WHERE process = $1 AND ", $condition, " GROUP BY process, instance_id) AS j
              LEFT JOIN outbox_instances own ON own.process = j.process AND own.id = instance_id) AS found"
        )
    };
}

impl AdminStore {
    /// Newest first, by when each got its status.
    pub async fn instances(
        &self,
        processes: &[String],
        filter: &InstanceFilter,
        page: Page,
    ) -> Result<Vec<InstanceSummary>> {
        let InstanceFilter { id, status, trouble } = filter;
        let list = match (trouble, id) {
            (Some(Trouble::Stuck), _) => newest!(with_jobs!("state || '' = 'dead'"), "TRUE"),
            (Some(Trouble::Idle), _) => {
                newest!(
                    "outbox_instances",
                    "status = 'open' AND timers = '{}' AND status_since <= {now} - $5"
                )
            }
            (None, Some(_)) => newest!("outbox_instances", "id = $4"),
            (None, None) => newest!("outbox_instances", "status <> ''"),
        };
        let failed_starts = match id {
            Some(_) => newest!(with_jobs!("instance_id = $4"), "has_no_row"),
            None => newest!(with_jobs!("place IS NULL"), "has_no_row"),
        };
        let idle_for = if *trouble == Some(Trouble::Idle) { millis(IDLE_AFTER) } else { 0 };
        let [limit, offset] = page.limit_and_offset();
        let (mut tx, mut found) = (self.sql.begin(Access::Snapshot).await?, Vec::new());
        for process in processes {
            for status in
                STATUSES.into_iter().filter(|&own| status.is_none_or(|status| status == own))
            {
                let values = values![
                    process.as_str(),
                    status.as_str(),
                    limit + offset,
                    id.as_deref(),
                    idle_for
                ];
                found.extend(tx.fetch::<InstanceSummary>(list, values).await?);
                if status == InstanceStatus::Waiting && trouble.is_none() {
                    found.extend(tx.fetch(failed_starts, values).await?);
                }
            }
        }
        tx.commit().await?;
        found.sort_by(|one, other| {
            let key = |instance: &InstanceSummary| Reverse(instance.status_since());
            key(one).cmp(&key(other)).then_with(|| other.id.cmp(&one.id))
        });
        Ok(found.into_iter().skip(page.skip).take(page.take).collect())
    }

    /// No index has their tenant, so without a key this walks the primary key, a batch at a time.
    pub(super) async fn erase_tenant_instances(
        &self,
        TenantEvents { tenant, key }: TenantEvents<'_>,
    ) -> Result<()> {
        #[derive(Deserialize)]
        struct Place {
            process: String,
            id: String,
        }
        let mut after = Place { process: String::new(), id: String::new() };
        loop {
            let (mut tx, rows) =
                self.sql.begin_batch_with(Access::DurableWrite, "erasing instances", BATCH).await?;
            if let Some(key) = key {
                let delete = "DELETE FROM outbox_instances WHERE ordering_key = $1 AND tenant = $2";
                tx.execute(delete, values![key, tenant]).await?;
                return tx.commit().await;
            }
            let last = "SELECT process, id FROM (SELECT process, id FROM outbox_instances WHERE (process, id) > ($1, $2)
                                                 ORDER BY process, id LIMIT $3) AS batch
                        ORDER BY process DESC, id DESC LIMIT 1";
            let (process, id) = (after.process.as_str(), after.id.as_str());
            let Some(last) = tx.fetch::<Place>(last, values![process, id, rows]).await?.pop()
            else {
                return tx.commit().await;
            };
            let delete = "DELETE FROM outbox_instances
                          WHERE (process, id) > ($1, $2) AND (process, id) <= ($3, $4) AND tenant = $5";
            tx.execute(
                delete,
                values![process, id, last.process.as_str(), last.id.as_str(), tenant],
            )
            .await?;
            tx.commit().await?;
            after = last;
        }
    }
}
