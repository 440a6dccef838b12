//! Tenants take turns and priorities go in order, beside order per key, backfill and dead letters.

use outbox_core::{DomainEvent, Priority, publish_all};
use serde::Serialize;

use crate::support::*;

cases![
    every case: dispatch;
    a_small_tenant_runs_before_the_backlog_of_a_large_one,
    high_goes_first_and_low_keeps_one_start_in_twenty,
    a_key_keeps_its_order_across_tenants_and_priorities,
    a_tenant_gets_a_spare_slot_while_others_hang_in_all,
    a_batch_of_one_tenant_waits_for_no_other_tenants: slow,
    a_worker_that_does_not_relay_hears_of_a_tenant_behind_a_paused_one: slow,
    jobs_that_come_back_have_their_turn_again: slow,
    lost_turns_are_made_again_and_spent_ones_deleted: slow,
];

/// Publishes in one transaction. An empty tenant stands for none.
pub async fn publish_as<E: DomainEvent + Serialize>(
    outbox: &Outbox,
    (tenant, priority): (&str, Priority),
    events: impl IntoIterator<Item = E>,
) -> Result<()> {
    let events = Vec::from_iter(events);
    let mut tx = outbox.database().begin().await?;
    let events = publish_all(tx.open(), &events).priority(priority);
    if tenant.is_empty() { events.await } else { events.tenant(tenant).await }?;
    Ok(tx.commit().await?)
}

pub fn of(tenant: &str) -> (&str, Priority) {
    (tenant, Priority::Normal)
}

/// Their labels are `name-0000` and so on.
pub fn scripts(name: &str, count: usize) -> impl Iterator<Item = Script> {
    labels(count).into_iter().map(move |label| Script::new(format!("{name}-{label}")))
}

pub fn until_go(script: Script) -> Script {
    script.then(Step::WaitAt("go".into()))
}

/// The names of the handler's starts, as `scripts` has them.
pub fn names_started(outbox: &Outbox, handler: &str) -> Result<Vec<String>> {
    let name = |label: String| label.split('-').next().unwrap_or_default().to_owned();
    Ok(outbox.journal().labels(handler)?.into_iter().map(name).collect())
}

async fn drain_in_one_slot(outbox: &Outbox) -> Result<()> {
    outbox.worker(WORKER).env("OUTBOX_CONCURRENCY", "1").drain().await.map(drop)
}

async fn a_small_tenant_runs_before_the_backlog_of_a_large_one(outbox: &Outbox) -> Result<()> {
    publish_as(outbox, of("large"), scripts("large", 400).map(Basic)).await?;
    publish_as(outbox, of(""), scripts("none", 400).map(Basic)).await?;
    publish_as(outbox, of("small"), scripts("small", 1).map(Basic)).await?;
    drain_in_one_slot(outbox).await?;

    let started = names_started(outbox, "basic")?;
    for name in ["large", "none", "small"] {
        assert!(started[..40].iter().any(|first| first == name), "{name}: {started:?}");
    }
    assert_eq!(started.len(), 801);
    assert_eq!(outbox.database().count("outbox_turns").await?, 0);
    Ok(())
}

async fn high_goes_first_and_low_keeps_one_start_in_twenty(outbox: &Outbox) -> Result<()> {
    // A limited handler's jobs are not claimed ahead, so the order of starts is that of claims.
    publish_as(outbox, ("", Priority::Low), scripts("low", 20).map(Limited)).await?;
    publish_as(outbox, of("a"), scripts("normal", 20).map(Limited)).await?;
    publish_as(outbox, ("a", Priority::High), scripts("high", 100).map(Limited)).await?;
    drain_in_one_slot(outbox).await?;

    let mut high = outbox.journal().labels("limited")?;
    high.retain(|label| label.starts_with("high"));
    assert!(high.len() == 100 && high.is_sorted(), "a line goes oldest first: {high:?}");
    let started = names_started(outbox, "limited")?;
    let count = |name| started[..100].iter().filter(|first| *first == name).count();
    assert_eq!(started[..5], ["high"; 5]);
    assert!(count("high") >= 85 && count("normal") >= 5 && count("low") >= 5, "{started:?}");
    assert_eq!(started.last().map(String::as_str), Some("low"));
    Ok(())
}

async fn a_key_keeps_its_order_across_tenants_and_priorities(outbox: &Outbox) -> Result<()> {
    let lines = [
        ("a", Priority::Low),
        ("b", Priority::High),
        of(""),
        ("a", Priority::High),
        ("a", Priority::Low),
    ];
    let mut expected = Vec::new();
    for (place, line) in lines.into_iter().enumerate() {
        let name = place.to_string();
        expected.extend(scripts(&name, 3).map(|script| script.label));
        let stumbles = |script: Script| keyed("k", script.then(fail()).through_attempt(1));
        publish_as(outbox, line, scripts(&name, 3).map(stumbles)).await?;
    }
    outbox.worker(WORKER).drain().await?;
    outbox.cli(["backfill", "--since", "1d", "--handler", "ordered"]).run().await?;
    outbox.worker(WORKER).drain().await?;

    let mut started = outbox.journal().labels("ordered")?;
    started.dedup();
    assert_eq!(started, [expected.clone(), expected].concat());
    Ok(())
}

async fn a_tenant_gets_a_spare_slot_while_others_hang_in_all(outbox: &Outbox) -> Result<()> {
    let _worker = outbox.worker(WORKER).env("OUTBOX_CONCURRENCY", "3").start().await?;
    publish_as(outbox, of(""), scripts("none", 700).map(until_go).map(Basic)).await?;
    outbox.journal().wait_for_runs("basic", 3).await?;
    publish_as(outbox, of("hung"), scripts("hung", 20).map(until_go).map(Basic)).await?;
    publish_as(outbox, of("well"), scripts("well", 5).map(Basic)).await?;
    outbox.journal().wait_for(Phase::Succeeded, "basic", "well-0004").await?;
    outbox.journal().wait_for(Phase::Started, "basic", "hung-0000").await?;

    let mut started = names_started(outbox, "basic")?;
    started.sort();
    assert_eq!(started, [["hung"].as_slice(), &["none"; 3], &["well"; 5]].concat());
    Ok(())
}

async fn a_batch_of_one_tenant_waits_for_no_other_tenants(outbox: &Outbox) -> Result<()> {
    publish_as(outbox, of("hung"), scripts("hung", 2).map(until_go).map(Batched)).await?;
    publish_as(outbox, of("well"), scripts("well", 2).map(Batched)).await?;
    let _worker = full_worker(outbox).start().await?;
    outbox.journal().wait_for(Phase::Succeeded, "batch", "well-0000 well-0001").await?;
    outbox.journal().wait_for(Phase::Started, "batch", "hung-0000 hung-0001").await.map(drop)
}

async fn a_worker_that_does_not_relay_hears_of_a_tenant_behind_a_paused_one(
    outbox: &Outbox,
) -> Result<()> {
    outbox.cli(["pause", "--tenant", "paused"]).run().await?;
    let _worker = outbox.worker(WORKER).args(["--no-relay"]).start().await?;
    let _relay = outbox.cli(["relay"]).start().await?;
    publish_as(outbox, of("paused"), scripts("paused", 3000).map(Basic)).await?;
    for (tenant, script) in ["a", "", "a"].into_iter().zip(scripts("other", 3)) {
        let label = script.label.clone();
        publish_as(outbox, of(tenant), [Basic(script)]).await?;
        outbox.journal().wait_for(Phase::Succeeded, "basic", &label).await?;
    }
    assert_eq!(names_started(outbox, "basic")?, ["other"; 3]);
    Ok(())
}

async fn jobs_that_come_back_have_their_turn_again(outbox: &Outbox) -> Result<()> {
    let line = ("a", Priority::Low);
    publish_as(outbox, line, [Once(Script::new("dead").then(Step::FailUntil("go".into())))])
        .await?;
    publish_as(outbox, line, [Renamed(Script::new("renamed").then(Step::WaitAt("go".into())))])
        .await?;
    let worker = outbox.worker(WORKER).env("OUTBOX_SHUTDOWN_GRACE", "1ms").start().await?;
    outbox.journal().wait_for_runs("name.old", 1).await?;
    outbox.wait_for_status("a dead job", |status| status.jobs.dead == 1).await?;
    worker.stop().await?;
    outbox.cli(["dead", "retry", "--all"]).run().await?;
    outbox.cli(["backfill", "--since", "1d", "--handler", "once"]).run().await?;

    // Before any worker could make up for a turn that is missing.
    assert_eq!(
        outbox
            .database()
            .count("(SELECT DISTINCT subscription_id FROM outbox_turns) AS lines")
            .await?,
        2
    );
    outbox.journal().open_gate("go")?;
    outbox.worker(NEXT).drain().await?;
    assert_eq!(outbox.journal().successes("once")?, ["dead"]);
    assert_eq!(outbox.journal().successes("name.new")?, ["renamed"]);
    Ok(())
}

async fn lost_turns_are_made_again_and_spent_ones_deleted(outbox: &Outbox) -> Result<()> {
    // Other turns, here of a paused tenant, keep claims from taking the oldest jobs whatever their line.
    outbox.cli(["pause", "--tenant", "paused"]).run().await?;
    for tenant in ["a", "erased"] {
        publish_as(outbox, of(tenant), [Mail(Script::new(tenant))]).await?;
    }
    outbox.worker(WORKER).drain().await?;
    let spoil = "DELETE FROM outbox_turns WHERE tenant = 'a';
                 DELETE FROM outbox_jobs WHERE tenant = 'erased';
                 UPDATE outbox_turns SET due_at = 0";
    outbox.database().execute(spoil).await?;

    let _worker = outbox.worker(WORKER).start().await?;
    let turns = async || outbox.database().texts("SELECT tenant FROM outbox_turns").await;
    wait_until("the turns to be mended", async || Ok(turns().await? == ["a"])).await?;
    outbox.worker(WORKER).env("OUTBOX_QUEUE", "mail").drain().await?;
    assert_eq!(outbox.journal().successes("mail")?, ["a"]);
    Ok(())
}
