//! How long an event waits for somebody else's burst, or for tenants whose jobs hang.

use std::time::Duration;

use anyhow::Result;
use sqlx::Executor;
use tokio::time::sleep;

use crate::lab::{Lab, Setup};
use crate::probes::{Line, TenantWorker};
use crate::report::{Report, percentile};
use crate::work::Work;
use crate::workload::{Created, Numbered};

const HOOK: Line = Line::of("hook.due", None);
const SMALL_TENANT: Line = Line::of("hook.due", Some("small"));

/// Who waits, their line, and the line of the burst.
const CASES: [(&str, Line, Line); 3] = [
    ("a small tenant", SMALL_TENANT, Line::of("hook.due", Some("large"))),
    ("a High event", Line { priority: 1, ..HOOK }, Line { priority: -1, ..HOOK }),
    ("another type", Line::of("reset.due", None), HOOK),
];

/// Far more jobs than a worker has slots, spare ones included.
const HANG: &str = r#"
    INSERT INTO outbox_events (event_type, tenant, payload)
    SELECT 'hook.due', 'hanging-' || n % 50, '"Hang"' FROM generate_series(1, 10000) AS n"#;

#[derive(Clone, Copy, PartialEq)]
pub enum Neighbours {
    Healthy,
    Hanging,
}

pub async fn measure(
    lab: &Lab,
    setups: &[Setup],
    neighbours: Neighbours,
    events: usize,
    report: &mut Report,
) -> Result<()> {
    let mut cases = Vec::new();
    let mut beside = "";
    if neighbours == Neighbours::Hanging {
        beside = " beside 50 hanging tenants";
        cases.push((format!("a small tenant{beside}"), SMALL_TENANT, None));
    }
    for (who, line, burst) in CASES {
        cases.push((format!("{who} behind {events} events{beside}"), line, Some(burst)));
    }
    for (name, line, burst) in cases {
        for &setup in setups {
            let site = lab.site(setup).await?;
            let mut worker = TenantWorker::start(&site).await?;
            if neighbours == Neighbours::Hanging {
                site.pool.execute(HANG).await?;
                worker.wait_until("outbox_jobs WHERE state = 'running'", true).await?;
                // Spare slots come once all the others have been held for a second.
                sleep(Duration::from_secs(2)).await;
            }
            let mut last_of_burst = None;
            if let Some(burst) = burst {
                let work = Work::Brief(Created::numbered(0).note);
                last_of_burst = Some(burst.publish(&site.pool, &work, events).await?);
            }
            let waits = worker.probe(line, last_of_burst).await?;
            for (figure, value) in [
                ("p50, ms", percentile(&waits, 0.5)),
                ("p99, ms", percentile(&waits, 0.99)),
                ("longest, ms", percentile(&waits, 1.0)),
                ("events timed", waits.len() as f64),
            ] {
                report.add(&format!("{name}, {figure}"), setup.name(), value);
            }
        }
    }
    Ok(())
}
