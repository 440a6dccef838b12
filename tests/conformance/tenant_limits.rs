//! `tenant_concurrency` and `tenant_rate`.

use std::collections::HashMap;

use outbox_core::Priority;
use outbox_tests::fixture::Entry;
use outbox_tests::{Process, Signal};

use crate::support::*;
use crate::turns::{names_started, of, publish_as, scripts, until_go};

cases![
    every case: dispatch;
    both_limits_hold_over_four_workers_with_one_killed: slow,
    a_tenant_at_its_limit_holds_up_no_other_and_the_handlers_limit_holds_too,
    a_tenants_limit_counts_calls_of_batches_and_of_keys: slow,
];

const HOOKS: &str = env!("CARGO_BIN_EXE_fixture-hooks");

async fn start_workers(outbox: &Outbox, count: usize) -> Result<Vec<Process>> {
    let mut workers = Vec::new();
    for _ in 0..count {
        workers.push(outbox.worker(HOOKS).start().await?);
    }
    Ok(workers)
}

/// The most jobs with labels of this name that ran at once.
fn most_at_once(entries: &[Entry], handler: &str, name: &str) -> i32 {
    let own =
        entries.iter().filter(|entry| entry.handler == handler && entry.label.starts_with(name));
    let running = own.scan(0, |now, entry| {
        *now += if entry.phase == Phase::Started { 1 } else { -1 };
        Some(*now)
    });
    running.max().unwrap_or(0)
}

fn brief(script: Script) -> Script {
    until_go(script).then(Step::Work(Duration::from_millis(10)))
}

async fn both_limits_hold_over_four_workers_with_one_killed(outbox: &Outbox) -> Result<()> {
    let mut workers = start_workers(outbox, 4).await?;
    let published = std::time::SystemTime::now();
    for (tenant, name) in [("a", "a"), ("", "none")] {
        for priority in [Priority::Low, Priority::High] {
            publish_as(outbox, (tenant, priority), scripts(name, 15).map(brief).map(Limited))
                .await?;
            publish_as(outbox, (tenant, priority), scripts(name, 10).map(Rated)).await?;
        }
    }
    outbox.journal().wait_for_runs("hook", 4).await?;
    let killed = outbox.journal().runs("hook")?[0].pid;
    workers
        .iter_mut()
        .find(|worker| worker.pid() == killed)
        .context("its worker")?
        .signal(Signal::KILL)?;
    outbox.journal().open_gate("go")?;
    outbox.settled().await?;

    // The killed worker's calls never end in the journal.
    let mut entries = outbox.journal().entries()?;
    entries.retain(|entry| entry.pid != killed);
    let mut starts = HashMap::new();
    let mut rated = outbox.journal().runs("hook.rated")?;
    rated.sort_by_key(|run| run.at);
    for run in rated {
        let earlier: &mut u32 = starts.entry(run.label.starts_with('a')).or_default();
        // Measured from the publish, because a loaded machine can make a start late but never early.
        assert!(
            run.at.duration_since(published)? + Duration::from_millis(5)
                >= Duration::from_millis(100) * *earlier
        );
        *earlier += 1;
    }
    for name in ["a", "none"] {
        assert_eq!(most_at_once(&entries, "hook", name), 2, "{name}");
    }
    assert!(outbox.journal().successes("hook")?.len() >= 60);
    assert!(starts.values().all(|&starts| starts >= 20), "{starts:?}");
    Ok(())
}

async fn a_tenant_at_its_limit_holds_up_no_other_and_the_handlers_limit_holds_too(
    outbox: &Outbox,
) -> Result<()> {
    let _workers = start_workers(outbox, 2).await?;
    publish_as(outbox, of("full"), scripts("full", 30).map(brief).map(Limited)).await?;
    outbox.journal().wait_for_runs("hook", 2).await?;
    let stumbles = |script: Script| Limited(script.then(fail()).through_attempt(1));
    publish_as(outbox, of("well"), scripts("well", 10).map(stumbles)).await?;
    wait_until("the other tenant", async || Ok(outbox.journal().successes("hook")?.len() == 10))
        .await?;
    assert_eq!(names_started(outbox, "hook")?.iter().filter(|name| *name == "full").count(), 2);

    for tenant in ["b", "c", "d"] {
        publish_as(outbox, of(tenant), scripts(tenant, 4).map(brief).map(Limited)).await?;
    }
    outbox.journal().wait_for_runs("hook", 25).await?;
    outbox.journal().open_gate("go")?;
    outbox.settled().await?;
    let entries = outbox.journal().entries()?;
    assert_eq!(
        [most_at_once(&entries, "hook", "full"), most_at_once(&entries, "hook", "")],
        [2, 5]
    );
    assert_eq!(outbox.journal().successes("hook")?.len(), 52);
    Ok(())
}

async fn a_tenants_limit_counts_calls_of_batches_and_of_keys(outbox: &Outbox) -> Result<()> {
    let _workers = start_workers(outbox, 2).await?;
    for tenant in ["a", "b"] {
        publish_as(outbox, of(tenant), scripts(tenant, 25).map(brief).map(Batched)).await?;
        let of_key = |(place, script)| keyed(&format!("{tenant}{}", place % 3), brief(script));
        publish_as(outbox, of(tenant), (0..).zip(scripts(tenant, 12)).map(of_key)).await?;
    }
    for handler in ["hook.batch", "hook.ordered"] {
        outbox.journal().wait_for_runs(handler, 2).await?;
    }
    outbox.journal().open_gate("go")?;
    outbox.settled().await?;

    let entries = outbox.journal().entries()?;
    for (handler, jobs) in [("hook.batch", 50), ("hook.ordered", 24)] {
        assert_eq!(
            ["a", "b", ""].map(|name| most_at_once(&entries, handler, name)),
            [1, 1, 2],
            "{handler}"
        );
        assert_eq!(outbox.journal().successes(handler)?.len(), jobs);
    }
    let started = outbox.journal().labels("hook.ordered")?;
    let first_key = started
        .iter()
        .filter(|label| ["a-0000", "a-0003", "a-0006", "a-0009"].contains(&label.as_str()));
    assert!(first_key.is_sorted(), "{started:?}");
    Ok(())
}
