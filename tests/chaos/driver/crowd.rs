//! One tenant's backlog and the others' trickle, for the handlers `capped` and `crowded`.
//!
//! The large tenant is then erased, among the faults, so its backlog never makes the run longer.

use std::collections::HashSet;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use outbox_chaos::checker::Kind;
use outbox_chaos::database::Connection;
use outbox_chaos::events::Task;
use outbox_chaos::tenancy::Tenancy;
use outbox_worker::Admin;
use sqlx::{PgPool, SqlitePool};
use tokio::time::{Instant, sleep, sleep_until};

use crate::options::{Plan, Setup};
use crate::publisher::Publisher;

/// The number of its publisher, which decides the range of its ids.
pub const PUBLISHER: u8 = 9;

/// A backlog comes at the start of each period.
const PERIOD: Duration = Duration::from_secs(35);
const BACKLOG: usize = 500;
const LARGE: Tenancy = Tenancy { tenant: Tenancy::ERASED, priority: 0 };
/// The large tenant is here too, as its limits hold across priorities.
const TRICKLING: [Tenancy; 4] = [
    Tenancy { tenant: 2, priority: 0 },
    Tenancy { tenant: 0, priority: 0 },
    Tenancy { tenant: 3, priority: -1 },
    Tenancy { priority: 1, ..LARGE },
];
/// Far longer than any fault lasts.
const DEADLINE: Duration = Duration::from_secs(120);

/// Returns the ids of the events that were erased before all of their jobs were done.
pub async fn play(plan: &Plan, url: &str, publisher: &mut Publisher) -> Result<HashSet<i64>> {
    let mut withdrawn = HashSet::new();
    if plan.upgrade {
        return Ok(withdrawn);
    }
    let (started, period) = (Instant::now(), PERIOD.min(plan.duration));
    // On SQLite each job of a limited handler takes two turns at the write lock.
    let (lasts, gap) = match plan.setup {
        Setup::Sqlite => (period / 4, Duration::from_secs(2)),
        Setup::Postgres | Setup::Redis => (period / 2, Duration::from_secs(1)),
    };
    // Runs of quick jobs meet the rate, and runs of slow ones the concurrency.
    let work_ms = |n| if n / 10 % 6 == 1 { 200 } else { 0 };
    let backlog: Vec<_> = (0..BACKLOG).map(|n| (LARGE, work_ms(n))).collect();
    let trickle = TRICKLING.map(|tenancy| (tenancy, 0));

    for number in 0..u32::try_from(plan.duration.as_secs() / period.as_secs())? {
        let start = started + period * number;
        sleep_until(start).await;
        publisher.publish_one(|workload| workload.of_tenants(Kind::Shared, &backlog)).await?;
        loop {
            publisher.publish_one(|workload| workload.of_tenants(Kind::Shared, &trickle)).await?;
            sleep(gap).await;
            if start.elapsed() >= lasts {
                break;
            }
        }
        let deadline = Instant::now() + DEADLINE;
        while let Err(error) = erase(plan.setup, url, &mut withdrawn).await {
            ensure!(Instant::now() < deadline, "cannot erase the large tenant: {error:#}");
            sleep(Duration::from_millis(200)).await;
        }
    }
    Ok(withdrawn)
}

/// First notes which of the large tenant's events are unfinished.
async fn erase(setup: Setup, url: &str, withdrawn: &mut HashSet<i64>) -> Result<()> {
    let (admin, unfinished) = match setup {
        Setup::Sqlite => (
            Admin::new(SqlitePool::connect_lazy(url)?),
            "SELECT tenant, payload FROM outbox_events
             WHERE status = 'pending' OR id IN (SELECT value FROM outbox_jobs, json_each(events))",
        ),
        Setup::Postgres | Setup::Redis => (
            Admin::new(PgPool::connect_lazy(url)?),
            // With OR, a backlog too large to hash would be searched once for each event.
            "SELECT tenant::text, payload::text FROM outbox_events WHERE status = 'pending' AND tenant IS NOT NULL
             UNION ALL SELECT tenant, payload FROM outbox_events
             WHERE id = ANY (ARRAY(SELECT DISTINCT unnest(events) FROM outbox_jobs)) AND tenant IS NOT NULL",
        ),
    };
    let large = LARGE.name().context("the large tenant has no name")?;
    let events: Vec<(Option<String>, String)> =
        Connection::open(url).await?.rows(unfinished).await?;
    for (_, payload) in events.iter().filter(|(tenant, _)| tenant.as_ref() == Some(&large)) {
        withdrawn.insert(serde_json::from_str::<Task>(payload)?.id);
    }
    admin.erase_tenant(large).await?;
    Ok(())
}
