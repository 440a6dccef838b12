//! What taking turns costs: a drain over many tenants, and a claim beside a tenant that is at its limit.

use anyhow::{Context, Result};
use sqlx::Executor;

use crate::lab::{Lab, Setup};
use crate::probes::{Line, TenantWorker};
use crate::report::Report;
use crate::work::Work;
use crate::worker::Job;
use crate::workload::{Created, HANDLERS, Numbered};

const FEW_WAITING: usize = 1000;

/// Runs a second. Neighbouring events differ in their tenant, which is the worst for filling chunks.
async fn drain_over(lab: &Lab, setup: Setup, events: usize, tenants: i64) -> Result<f64> {
    let site = lab.site(setup).await?;
    let insert = r#"
        INSERT INTO outbox_events (event_type, tenant, payload)
        SELECT 'transaction.created', 'tenant-' || n % nullif($2, 0), format('{"n":%s,"note":"%s"}', n, $3)
        FROM generate_series(0, $1 - 1) AS n"#;
    let insert = sqlx::query(insert).bind(i64::try_from(events)?).bind(tenants);
    site.pool.execute(insert.bind(Created::numbered(0).note)).await?;
    site.pool.execute("VACUUM ANALYZE").await?;
    Ok(Job::at(&site, events).drain(HANDLERS)?.rate())
}

pub async fn drain(
    lab: &Lab,
    setups: &[Setup],
    sizes: &[usize],
    report: &mut Report,
) -> Result<()> {
    for &events in sizes {
        for &setup in setups {
            let usual = drain_over(lab, setup, events, 0).await?;
            report.add(
                &format!("drain of {events} events over no tenant, runs/s"),
                setup.name(),
                usual,
            );
            for tenants in [10, 10_000] {
                let rate = drain_over(lab, setup, events, tenants).await?;
                let measure = format!("drain of {events} events over {tenants} tenants ÷ none");
                report.add(&measure, setup.name(), rate / usual);
            }
        }
    }
    Ok(())
}

/// The mean time in microseconds and the pages read of the claims that serve a small tenant's trickle,
/// as Postgres counts them.
async fn claim_cost(lab: &Lab, setup: Setup, waiting: usize) -> Result<[f64; 2]> {
    let site = lab.site(setup).await?;
    let mut worker = TenantWorker::start(&site).await?;
    Line::of("export.due", Some("full")).publish(&site.pool, &Work::Hang, waiting + 2).await?;
    worker.wait_until("outbox_events WHERE status = 'pending'", false).await?;
    worker.wait_until("outbox_jobs WHERE state = 'running' HAVING sum(size) = 2", true).await?;
    // Neither may start by itself in the midst of the measurement.
    site.pool.execute("VACUUM ANALYZE").await?;
    site.pool.execute("CHECKPOINT").await?;

    site.pool
        .execute("CREATE EXTENSION pg_stat_statements; SELECT pg_stat_statements_reset()")
        .await?;
    worker.probe(Line::of("export.due", Some("small")), None).await?;
    let cost = "
        SELECT 1000 * sum(total_exec_time) / sum(calls)::float8,
               sum(shared_blks_hit + shared_blks_read)::float8 / sum(calls)::float8
        FROM pg_stat_statements WHERE query ~ 'outbox_v[0-9]+_claim[(]' HAVING count(*) > 0";
    let cost = sqlx::query_as(cost).fetch_optional(&site.pool).await?;
    let (microseconds, pages) = cost.context("Postgres counted no claim")?;
    Ok([microseconds, pages])
}

pub async fn full_tenant(
    lab: &Lab,
    setups: &[Setup],
    many: usize,
    report: &mut Report,
) -> Result<()> {
    for &setup in setups {
        let usual = claim_cost(lab, setup, FEW_WAITING).await?;
        let costs = claim_cost(lab, setup, many).await?;
        for ((unit, usual), cost) in ["µs", "pages"].into_iter().zip(usual).zip(costs) {
            let measure = format!("a claim beside {FEW_WAITING} jobs of a full tenant, {unit}");
            report.add(&measure, setup.name(), usual);
            let measure = format!("the same beside {many} ÷ {FEW_WAITING}, in {unit}");
            report.add(&measure, setup.name(), cost / usual);
        }
    }
    Ok(())
}
